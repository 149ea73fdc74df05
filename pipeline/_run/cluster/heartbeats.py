"""Which workers are there, and which of them have fallen silent.

Dask gives up on a silent worker only after five minutes, or never, as the scheduler's owner has set it.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from marginbench._run.cluster.scheduler import Scheduler

# Without a word for this long, a worker or the scheduler counts as silent. Heartbeats come every few seconds.
SILENT_SECONDS = 30.0
_LEAST_POLL_SECONDS, _MOST_POLL_SECONDS = 0.5, 5.0
_WORKERS_PER_SECOND = 100  # a larger cluster is listed less often, since each listing holds up its scheduler


@dataclass(frozen=True, kw_only=True, eq=False)
class WorkerList:
    """The workers that the scheduler listed at one moment.

    Attributes:
        threads: Of each, by address.
        silent: Those whose heartbeats have stopped, or that Dask has paused for as long, for lack of memory.
    """

    threads: Mapping[str, int] = field(default_factory=dict)
    silent: frozenset[str] = frozenset()

    @property
    def answering(self) -> set[str]:
        return self.threads.keys() - self.silent

    @cached_property
    def host_threads(self) -> dict[str, int]:
        from distributed.comm import get_address_host  # slow to import

        return dict(Counter(map(get_address_host, Counter(self.threads).elements())))


class Heartbeats:
    """Keeps ``workers`` up to date while ``watch`` runs.

    ``unanswered`` is for how many seconds the scheduler has failed to list them. Silence is counted from one listing to
    the next, so no two machines' clocks are compared.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self.workers, self.unanswered = WorkerList(), 0.0
        self._scheduler, self._listed_at = scheduler, time.monotonic()
        self._last_seen: dict[str, float] = {}
        self._silence: dict[str, float] = {}

    async def watch(self) -> None:
        while True:
            pause = min(max(_LEAST_POLL_SECONDS, len(self.workers.threads) / _WORKERS_PER_SECOND), _MOST_POLL_SECONDS)
            await asyncio.sleep(pause)
            try:
                await asyncio.wait_for(self.refresh(), SILENT_SECONDS)
                self.unanswered = 0.0
            except Exception as error:  # whatever the cause, the watch must go on, so that its deadline can pass
                self.unanswered += SILENT_SECONDS if isinstance(error, TimeoutError) else pause

    async def refresh(self) -> None:
        listed = await self._scheduler.workers()
        before, self._listed_at = self._listed_at, time.monotonic()
        threads = {address: worker["nthreads"] for address, worker in listed.items()}
        self.workers = WorkerList(threads=threads, silent=self.find_silent(listed, self._listed_at - before))

    def find_silent(self, listed: Mapping[str, Mapping[str, Any]], elapsed: float) -> frozenset[str]:
        """Take in a listing made ``elapsed`` seconds after the one before, and return the silent workers."""
        # After a long gap it may be the driver or the scheduler that stood still, and not the workers.
        elapsed = min(elapsed, 2 * _MOST_POLL_SECONDS)
        last_seen = {address: worker["last_seen"] for address, worker in listed.items()}
        newest = max(last_seen.values(), default=0.0)

        def silence(address: str) -> float:
            if not self._last_seen:  # at first, only the other workers can tell how old a heartbeat is
                return newest - last_seen[address]
            stalled = last_seen[address] == self._last_seen.get(address) or listed[address]["status"] != "running"
            return self._silence.get(address, 0.0) + elapsed if stalled else 0.0

        self._silence, self._last_seen = {address: silence(address) for address in listed}, last_seen
        return frozenset(address for address, seconds in self._silence.items() if seconds >= SILENT_SECONDS)
