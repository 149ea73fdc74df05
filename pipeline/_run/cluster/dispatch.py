"""Feeding a backlog to the cluster until every solve has a record, whatever happens to the workers."""

import math
import pickle
import queue
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass

from distributed import KilledWorker

from marginbench._run.cluster.backlog import Backlog
from marginbench._run.cluster.connection import Cluster
from marginbench._run.cluster.roster import Roster
from marginbench._run.cluster.task import Batch, Reply, run_batch
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.host import release
from marginbench.tasks._worker.job import Job, Record
from marginbench.tasks._worker.supervisor import Limits

_TICK_SECONDS = 0.25
_TRIES = 3
Ended = list[tuple[Job, Record]]


@dataclass(frozen=True, kw_only=True)
class Shipment:
    """What every batch of a sweep has in common."""

    payloads: Mapping[str, bytes]
    code: str | None
    limits: Limits


@dataclass(frozen=True, kw_only=True)
class _Flight:
    """A task under way, the workers that it prefers, and the payloads that it carries to them."""

    jobs: Sequence[Job]
    workers: Sequence[str]
    payloads: Sequence[str]
    submitted: float


class Dispatcher:
    """Keeps one task for each worker thread at the scheduler, so the driver's memory does not grow with the sweep."""

    def __init__(
        self, cluster: Cluster, shipment: Shipment, backlog: Backlog, say: Callable[[str], None], *, exclusive: bool
    ) -> None:
        self._client, self._roster = cluster.client, Roster(cluster, say)
        self._shipment, self._backlog, self._exclusive = shipment, backlog, exclusive
        self._flying: dict[Future[Reply], _Flight] = {}
        self._landed: queue.SimpleQueue[Future[Reply]] = queue.SimpleQueue()
        self._failures: Counter[str] = Counter()
        # When each (worker, payload)'s delivery ended: infinite while it is under way.
        self._delivered: dict[tuple[str, str], float] = {}
        self._unstartable: set[str] = set()

    def __iter__(self) -> Iterator[Ended]:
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
        roster = self._roster
        if roster.count():
            self._recall_stranded()
        slots = roster.slots(exclusive=self._exclusive)
        while self._backlog and len(self._flying) < slots:
            self._submit(self._backlog.take(slots), workers=list(roster.threads) if roster.choosy else [])

    def _recall_stranded(self) -> None:
        """Once a task has had no worker at all, Dask waits for those that it prefers, even if they are dead."""
        for future, flight in list(self._flying.items()):
            if flight.workers and self._roster.threads.keys().isdisjoint(flight.workers) and future.cancel():
                self._backlog.put_back(self._close(future).jobs)

    def _submit(self, jobs: Sequence[Job], *, workers: Sequence[str], payloads: Sequence[str] = ()) -> None:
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
        self._flying[future] = _Flight(jobs=jobs, workers=workers, payloads=payloads, submitted=time.monotonic())
        self._delivered.update({(workers[0], name): math.inf for name in payloads})
        future.add_done_callback(self._landed.put)

    def _close(self, future: Future[Reply]) -> _Flight:
        flight = self._flying.pop(future)
        self._delivered.update({(flight.workers[0], name): time.monotonic() for name in flight.payloads})
        return flight

    def _land(self, future: Future[Reply]) -> Ended:
        if future not in self._flying:  # it was recalled
            return []
        flight = self._close(future)
        try:
            reply = future.result()
        except (Exception, CancelledError) as error:
            return self._retry(flight.jobs, error)
        # An answer from before a delivery ended is out of date, and its batch need only try again.
        wanted = [name for name in reply.missing if self._delivered.get((reply.worker, name), 0) <= flight.submitted]
        if wanted:
            self._submit(flight.jobs, workers=[reply.worker], payloads=wanted)
            return []
        self._backlog.put_back(flight.jobs[len(reply.records) :])
        ended: Ended = []
        for job, record in zip(flight.jobs, reply.records, strict=False):
            ended += self._accept(job, record, reply.worker)
        return ended

    def _accept(self, job: Job, record: Record, worker: str) -> Ended:
        phase = record.pop("phase")
        # A broken worker fails at once, so it is always the free one, and would use up the whole backlog.
        if phase == "starting" and (name := job.method.formulation.name) not in self._unstartable:
            if self._roster.blame(worker, record["message"]):
                self._backlog.put_back([job])
                return []
            self._unstartable.add(name)
        self._backlog.observe(job, record.get("wall_seconds", 0.0))
        if phase != "preparing" or record["status"] != Status.TIMEOUT or job.method.kernels is None:
            return [(job, record)]
        # The solves that need the same kernels would each wait as long.
        doomed = self._backlog.remove(lambda other: _preparation(other) == _preparation(job))
        shared = {**record, "message": f"{record['message']}, in a solve with the same kernels", "wall_seconds": None}
        return [(job, record), *((other, shared) for other in doomed)]

    def _retry(self, jobs: Sequence[Job], error: BaseException) -> Ended:
        """The task itself failed. Solves run in a child, so they are the last thing to blame."""
        first = jobs[0]
        if not self._roster.find_strangers() or isinstance(error, KilledWorker):
            self._failures[first.key] += 1
        if self._failures[first.key] < _TRIES:
            self._backlog.put_back(jobs)
            return []
        self._backlog.put_back(jobs[1:])
        message = f"its Dask task failed {_TRIES} times: {type(error).__name__}: {error}"
        return [(first, {"status": Status.CRASHED.value, "message": message})]


def _preparation(job: Job) -> Hashable:
    method, formulation = job.method, job.method.formulation
    kernels = (method.kernels_identity, method.components_from, method.r_a, method.n_components)
    return job.protocol.identity, job.fold, kernels, formulation.family, formulation.mean_kernel
