"""Feeding a backlog to the cluster until every solve has an answer, whatever happens to the workers."""

import math
import pickle
import queue
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, replace

from distributed import KilledWorker

from marginbench._run.cluster.backlog import Backlog
from marginbench._run.cluster.connection import Cluster
from marginbench._run.cluster.roster import Roster
from marginbench._run.cluster.task import Batch, Reply, run_batch
from marginbench.tasks._common.errors import MarginbenchError
from marginbench.tasks._families._base.axes import Stage
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.answer import Answer
from marginbench.tasks._worker.host import release
from marginbench.tasks._worker.job import Job
from marginbench.tasks._worker.keys import digest, stage_values
from marginbench.tasks._worker.messages import Phase
from marginbench.tasks._worker.supervisor import Attempt, Limits

_TICK_SECONDS = 0.25
_TRIES = 3  # of a Dask task, before its first job is recorded as crashed
Answered = list[tuple[Job, Answer]]


@dataclass(frozen=True, kw_only=True)
class SweepInputs:
    """What every batch of a sweep has in common."""

    payloads: Mapping[str, bytes]
    code: str | None
    limits: Limits


@dataclass(frozen=True, kw_only=True)
class _SubmittedBatch:
    """A task under way, the workers that it prefers, and the payloads that it carries to them."""

    jobs: Sequence[Job]
    workers: Sequence[str]
    payloads: Sequence[str]
    time: float


class Dispatcher:
    """Keeps one task for each worker thread at the scheduler, so the driver's memory does not grow with the sweep."""

    def __init__(
        self, cluster: Cluster, inputs: SweepInputs, backlog: Backlog, say: Callable[[str], None], *, exclusive: bool
    ) -> None:
        self._cluster, self._client, self._roster = cluster, cluster.client, Roster(cluster, say)
        self._inputs, self._backlog, self._exclusive = inputs, backlog, exclusive
        self._submitted: dict[Future[Reply], _SubmittedBatch] = {}
        self._done: queue.SimpleQueue[Future[Reply]] = queue.SimpleQueue()
        self._failures: Counter[str] = Counter()
        # When each (worker, payload)'s delivery ended: infinite while it is under way.
        self._delivered: dict[tuple[str, str], float] = {}
        self._unstartable: set[str] = set()

    def __iter__(self) -> Iterator[Answered]:
        """The solves that have just ended. Yields a few times a second, even when none has."""
        try:
            self._fill()
            while self._submitted or self._backlog:
                try:
                    answered = self._collect(self._done.get(timeout=_TICK_SECONDS))
                except queue.Empty:
                    answered = []
                try:
                    self._fill()  # first, so that workers do not wait while the ledger is written
                finally:
                    yield answered
        finally:
            for future in list(self._submitted):
                future.cancel()

    def _fill(self) -> None:
        """Submit batches until every slot has one."""
        roster = self._roster
        if roster.refresh():
            self._recall_from_lost_workers()
        slots = roster.slots(exclusive=self._exclusive)
        while self._backlog and len(self._submitted) < slots:
            self._submit(self._backlog.take(slots), workers=list(roster.threads) if roster.avoids_some else [])

    def _recall_from_lost_workers(self) -> None:
        """Put back the batches whose preferred workers have all gone.

        Once a task has had no worker at all, Dask waits for those that it prefers, even if they are dead.
        """
        for future, sent in list(self._submitted.items()):
            if sent.workers and self._roster.threads.keys().isdisjoint(sent.workers) and future.cancel():
                self._backlog.put_back(self._close(future).jobs)

    def _submit(self, jobs: Sequence[Job], *, workers: Sequence[str], payloads: Sequence[str] = ()) -> None:
        inputs = self._inputs
        batch = Batch(
            release=release(),
            jobs=pickle.dumps(jobs),
            keys=[job.key for job in jobs],
            data=jobs[0].data,
            code=inputs.code,
            limits=inputs.limits,
            exclusive=self._exclusive,
            payloads={name: inputs.payloads[name] for name in payloads},
        )
        placement = {"workers": workers, "allow_other_workers": True} if workers else {}
        future = self._client.get_executor(pure=False, **placement).submit(run_batch, batch)
        self._submitted[future] = _SubmittedBatch(jobs=jobs, workers=workers, payloads=payloads, time=time.monotonic())
        self._delivered.update({(workers[0], name): math.inf for name in payloads})
        future.add_done_callback(self._done.put)

    def _close(self, future: Future[Reply]) -> _SubmittedBatch:
        sent = self._submitted.pop(future)
        self._delivered.update({(sent.workers[0], name): time.monotonic() for name in sent.payloads})
        return sent

    def _collect(self, future: Future[Reply]) -> Answered:
        """The answers in a finished task. Its other jobs go back to the backlog."""
        if future not in self._submitted:  # it was recalled
            return []
        sent = self._close(future)
        try:
            reply = future.result()
        except (Exception, CancelledError) as error:
            return self._retry(sent.jobs, error)
        # If the payload reached the worker after this batch was sent, it is no longer missing: just try again.
        wanted = [name for name in reply.missing if self._delivered.get((reply.worker, name), 0) <= sent.time]
        if wanted:
            self._submit(sent.jobs, workers=[reply.worker], payloads=wanted)
            return []
        attempted = sent.jobs[: len(reply.attempts)]
        if [attempt.key for attempt in reply.attempts] != [job.key for job in attempted]:
            return self._retry(sent.jobs, MarginbenchError(f"worker {reply.worker} answered for other jobs"))
        self._backlog.put_back(sent.jobs[len(attempted) :])
        answered: Answered = []
        for job, attempt in zip(attempted, reply.attempts, strict=True):
            answered += self._accept(job, attempt, reply.worker)
        return answered

    def _accept(self, job: Job, attempt: Attempt, worker: str) -> Answered:
        """The answers that an attempt settles: none if the worker is at fault, several if it timed out on kernels."""
        answer = attempt.answer
        if answer.instruments is not None:
            self._cluster.note_software(worker, answer.instruments.software)
        # A broken worker fails at once, so it is always the free one, and would use up the whole backlog.
        if attempt.phase is Phase.STARTING and (name := job.method.formulation.name) not in self._unstartable:
            if self._roster.exclude_unfit(worker, answer.message or ""):
                self._backlog.put_back([job])
                return []
            self._unstartable.add(name)
        self._backlog.observe(job, answer.wall_seconds or 0.0)
        if attempt.phase is not Phase.PREPARING or answer.status is not Status.TIMEOUT or job.method.kernels is None:
            return [(job, answer)]
        # The solves that need the same kernels would each wait as long, so they get the same answer without running.
        preparation = _preparation(job)
        others = self._backlog.remove(lambda other: other.fold == job.fold and _preparation(other) == preparation)
        shared = replace(answer, message=f"{answer.message}, in a solve with the same kernels", wall_seconds=None)
        return [(job, answer), *((other, shared) for other in others)]

    def _retry(self, jobs: Sequence[Job], error: BaseException) -> Answered:
        """Try again after the Dask task itself failed. Solves run in a child, so they are unlikely to be the cause."""
        first = jobs[0]
        if not self._roster.find_other_releases() or isinstance(error, KilledWorker):
            self._failures[first.key] += 1
        if self._failures[first.key] < _TRIES:
            self._backlog.put_back(jobs)
            return []
        self._backlog.put_back(jobs[1:])
        message = f"its Dask task failed {_TRIES} times: {type(error).__name__}: {error}"
        return [(first, Answer(status=Status.CRASHED, message=message))]


def _preparation(job: Job) -> str:
    """Equal for the jobs on one fold that prepare the same kernels in the same way."""
    method, formulation = job.method, job.method.formulation
    kernels = (method.kernels_identity, stage_values(method, Stage.KERNELS))
    return digest(job.protocol.identity, kernels, formulation.family, formulation.mean_kernel)
