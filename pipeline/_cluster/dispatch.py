"""Feeding a backlog to the cluster until every solve has a record, whatever happens to the workers."""

import math
import pickle
import queue
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass

from distributed import KilledWorker
from distributed.comm import get_address_host

from marginbench._cluster.backlog import Backlog
from marginbench._cluster.connection import Cluster
from marginbench._cluster.task import Batch, Reply, run_batch
from marginbench.tasks._errors import MarginbenchError
from marginbench.tasks._solution import Status
from marginbench.tasks._worker.host import release
from marginbench.tasks._worker.job import Job, Record
from marginbench.tasks._worker.supervisor import Limits

_TICK_SECONDS = 0.25
_CENSUS_SECONDS = 1.0
_TRIES = 3


class ClusterLostError(MarginbenchError):
    """The scheduler has gone."""


@dataclass(frozen=True, kw_only=True)
class Shipment:
    """What every batch of a sweep has in common."""

    payloads: Mapping[str, bytes]
    code: str | None
    limits: Limits


class Dispatcher:
    """Keeps one task for each worker thread at the scheduler, so the driver's memory does not grow with the sweep."""

    def __init__(
        self, cluster: Cluster, shipment: Shipment, backlog: Backlog, say: Callable[[str], None], *, exclusive: bool
    ) -> None:
        self._cluster, self._shipment, self._backlog, self._say = cluster, shipment, backlog, say
        self._exclusive = exclusive
        self._client = cluster.client
        self._flying: dict[Future[Reply], Sequence[Job]] = {}
        self._placed: dict[Future[Reply], list[str]] = {}
        self._landed: queue.SimpleQueue[Future[Reply]] = queue.SimpleQueue()
        self._failures: Counter[str] = Counter()
        self._threads: dict[str, int] = {}
        self._strangers: set[str] = set()
        self._counted = -math.inf
        self._waiting = False

    def __iter__(self) -> Iterator[list[tuple[Job, Record]]]:
        """The solves that have just ended. Yields a few times a second, even when none has."""
        try:
            self._fill()
            while self._flying or self._backlog:
                try:
                    ended = self._land(self._landed.get(timeout=_TICK_SECONDS))
                except queue.Empty:
                    ended = []
                try:
                    self._fill()  # first, so that workers do not wait while the ledger is written
                finally:
                    yield ended
        finally:
            for future in list(self._flying):
                future.cancel()

    def _fill(self) -> None:
        self._count_workers()
        slots = self._cluster.wanted_tasks(sum(self._threads.values()))
        if (
            self._exclusive
            and slots == sum(self._threads.values())
            and len(set(map(get_address_host, self._threads))) == 1
        ):
            slots = 1  # a second task would only wait for the host's lock
        while self._backlog and len(self._flying) < slots and (self._threads or not self._strangers):
            self._submit(self._backlog.take(slots), workers=list(self._threads) if self._strangers else None)

    def _count_workers(self) -> None:
        if time.monotonic() - self._counted < _CENSUS_SECONDS and self._client.status == "running":
            return
        try:
            if self._client.status != "running":
                raise OSError(f"the client is {self._client.status}")
            threads = self._client.nthreads()
        except OSError as error:
            raise ClusterLostError(f"lost the Dask scheduler ({error})") from error
        self._cluster.tend()
        self._strangers &= threads.keys()
        self._threads = {address: count for address, count in threads.items() if address not in self._strangers}
        self._counted = time.monotonic()
        self._recall_stranded()
        if not self._threads and not self._waiting:
            self._say("No workers at present. Waiting for some to join; Ctrl-C stops the sweep and keeps its results.")
        self._waiting = not self._threads

    def _recall_stranded(self) -> None:
        """Once a task has had no worker at all, Dask waits for those that it prefers, even if they are dead."""
        for future, workers in list(self._placed.items()):
            if self._threads.keys().isdisjoint(workers) and future.cancel():
                del self._placed[future]
                self._backlog.put_back(self._flying.pop(future))

    def _submit(self, jobs: Sequence[Job], *, workers: list[str] | None, payloads: Sequence[str] = ()) -> None:
        shipment = self._shipment
        batch = Batch(
            release=release(),
            jobs=pickle.dumps(jobs),
            count=len(jobs),
            data=jobs[0].data,
            code=shipment.code,
            limits=shipment.limits,
            exclusive=self._exclusive,
            payloads={name: shipment.payloads[name] for name in payloads},
        )
        placement = {"workers": workers, "allow_other_workers": True} if workers else {}
        future = self._client.get_executor(pure=False, **placement).submit(run_batch, batch)
        self._flying[future] = jobs
        if workers:
            self._placed[future] = workers
        future.add_done_callback(self._landed.put)

    def _land(self, future: Future[Reply]) -> list[tuple[Job, Record]]:
        self._placed.pop(future, None)
        if (jobs := self._flying.pop(future, None)) is None:  # it was recalled
            return []
        try:
            reply = future.result()
        except (Exception, CancelledError) as error:
            return self._retry(jobs, error)
        if reply.missing:
            self._submit(jobs, workers=[reply.worker], payloads=reply.missing)
            return []
        self._backlog.put_back(jobs[len(reply.records) :])
        ended = list(zip(jobs, reply.records, strict=False))
        for job, record in ended:
            self._backlog.observe(job, record.get("wall_seconds", 0.0))
        return ended

    def _retry(self, jobs: Sequence[Job], error: BaseException) -> list[tuple[Job, Record]]:
        """The task itself failed. Solves run in a child, so they are the last thing to blame."""
        self._counted = -math.inf
        self._count_workers()
        strangers = self._cluster.strangers(self._client)
        for address in strangers.keys() - self._strangers:
            self._say(f"{strangers[address]}: it gets no work.")
        self._strangers, self._counted = set(strangers), -math.inf
        first = jobs[0]
        if isinstance(error, KilledWorker) or not strangers:
            self._failures[first.key] += 1
        if self._failures[first.key] < _TRIES:
            self._backlog.put_back(jobs)
            return []
        self._backlog.put_back(jobs[1:])
        message = f"its Dask task failed {_TRIES} times: {type(error).__name__}: {error}"
        return [(first, {"status": Status.CRASHED.value, "message": message})]
