"""Which workers are there, and which of them have fallen silent.

Dask gives up on a silent worker only after five minutes, or never, as the scheduler's owner has set it.
"""

import asyncio
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from distributed.comm import get_address_host

from marginbench._run.cluster.scheduler import Scheduler, WorkerStatus

# Without a word for this long, a worker or the scheduler counts as silent. Heartbeats come every few seconds.
SILENT_SECONDS = 30.0
_LEAST_POLL_SECONDS = 0.5
_WORKERS_PER_SECOND = 100  # a larger cluster is listed less often, since each listing holds up its scheduler
_MOST_POLL_SECONDS = 5.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Census:
    """The cluster at one moment.

    Attributes:
        threads: Of every worker that the scheduler lists, by address.
        silent: Those of them whose heartbeats have stopped, or that have been paused for as long.
        not_running: Those that are paused or closing.
        stranded: The keys of the tasks on silent workers.
    """

    threads: Mapping[str, int] = field(default_factory=dict)
    silent: frozenset[str] = frozenset()
    not_running: frozenset[str] = frozenset()
    stranded: Collection[str] = ()

    @property
    def answering(self) -> set[str]:
        return self.threads.keys() - self.silent

    def threads_by_host(self) -> dict[str, int]:
        """The threads on each host, under the address of one of its workers."""
        first: dict[str, str] = {}
        totals: dict[str, int] = {}
        for address, count in self.threads.items():
            own = first.setdefault(get_address_host(address), address)
            totals[own] = totals.get(own, 0) + count
        return totals


class Silences:
    """For how many seconds each worker has sent no heartbeat, or been paused. It compares no two machines' clocks."""

    def __init__(self) -> None:
        self._last_seen: dict[str, float] = {}
        self._seconds: dict[str, float] = {}

    def update(self, workers: Mapping[str, WorkerStatus], elapsed: float) -> frozenset[str]:
        """Take in a listing made ``elapsed`` seconds after the one before, and return the silent workers."""
        # After a long gap it may be the driver or the scheduler that stood still, and not the workers.
        elapsed = min(elapsed, 2 * _MOST_POLL_SECONDS)
        newest = max((worker.last_seen for worker in workers.values()), default=0.0)

        def seconds(address: str, worker: WorkerStatus) -> float:
            if not self._last_seen:  # at first, only the other workers can tell how old a heartbeat is
                return newest - worker.last_seen
            stalled = worker.last_seen == self._last_seen.get(address) or not worker.running
            return self._seconds.get(address, 0.0) + elapsed if stalled else 0.0

        self._seconds = {address: seconds(address, worker) for address, worker in workers.items()}
        self._last_seen = {address: worker.last_seen for address, worker in workers.items()}
        return frozenset(address for address, silence in self._seconds.items() if silence >= SILENT_SECONDS)


class Heartbeats:
    """Keeps ``census`` up to date until it is closed.

    ``unanswered`` is for how many seconds the scheduler has failed to list its workers.
    """

    def __init__(self, scheduler: Scheduler, connect_seconds: float) -> None:
        self._scheduler, self._silences, self._listed = scheduler, Silences(), time.monotonic()
        self.census = scheduler.start(asyncio.wait_for(self._count(), connect_seconds)).result()
        self.unanswered = 0.0
        self._watching = scheduler.start(self._watch())

    def close(self) -> None:
        self._watching.cancel()

    async def _watch(self) -> None:
        while True:
            pause = min(max(_LEAST_POLL_SECONDS, len(self.census.threads) / _WORKERS_PER_SECOND), _MOST_POLL_SECONDS)
            await asyncio.sleep(pause)
            try:
                self.census = await asyncio.wait_for(self._count(), SILENT_SECONDS)
                self.unanswered = 0.0
            except TimeoutError:
                self.unanswered += SILENT_SECONDS
            except Exception:  # whatever the cause, the watch must go on, so that its deadline can pass
                self.unanswered += pause

    async def _count(self) -> Census:
        workers = await self._scheduler.workers()
        before, self._listed = self._listed, time.monotonic()
        silent = self._silences.update(workers, self._listed - before)
        return Census(
            threads={address: worker.threads for address, worker in workers.items()},
            silent=silent,
            not_running=frozenset(address for address, worker in workers.items() if not worker.running),
            stranded=await self._scheduler.keys_on(silent),
        )
