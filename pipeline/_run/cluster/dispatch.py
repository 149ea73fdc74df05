"""Feeding a backlog to the cluster until every solve has an answer, whatever happens to the workers."""

import pickle
import queue
import time
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from distributed import KilledWorker

from marginbench._run.cluster.backlog import Backlog
from marginbench._run.cluster.connection import Cluster
from marginbench._run.cluster.deliveries import Deliveries
from marginbench._run.cluster.roster import Roster
from marginbench._run.cluster.scheduler import RemoteTask, TaskLostError
from marginbench._run.cluster.task import Batch, Reply, receive, run_batch
from marginbench.tasks._common.errors import MarginbenchError
from marginbench.tasks._declarations.axes import Stage
from marginbench.tasks._declarations.keys import digest
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.answer import Answer
from marginbench.tasks._worker.host import release
from marginbench.tasks._worker.job import Job
from marginbench.tasks._worker.messages import Phase
from marginbench.tasks._worker.supervisor import Attempt, Limits

_TICK_SECONDS = 0.25
# A solve whose task has failed or been lost so often travels alone, to show whether it is the cause.
_TRIES_IN_COMPANY = 2
_TRIES = 5  # after which it is recorded as crashed
_ERRORS_IN_A_ROW = 3  # of one worker's tasks, before the worker is avoided. Fewer than _TRIES, to spare the solves
_LOST = "its worker died or fell silent"
Answered = list[tuple[Job, Answer]]


@dataclass(frozen=True, kw_only=True)
class SweepInputs:
    """What every batch of a sweep has in common."""

    payloads: Mapping[str, bytes]
    code: str | None
    limits: Limits


@dataclass(frozen=True, kw_only=True)
class _Assignment:
    """What a task was given to do, and when. A delivery has no jobs.

    Attributes:
        jobs: The jobs that are set aside for this worker.
        keys: Of the first of them, which were sent.
        seconds: How long those should take.
    """

    worker: str
    time: float
    jobs: Sequence[Job] = ()
    keys: Sequence[str] = ()
    seconds: float = 0.0


class Dispatcher:
    """Sends out a backlog, with one task on each worker thread so that the driver's memory stays small.

    A job is in the backlog or in one open task, and only an open task's reply is read. So none is answered twice.
    """

    def __init__(
        self, cluster: Cluster, inputs: SweepInputs, backlog: Backlog, say: Callable[[str], None], *, exclusive: bool
    ) -> None:
        self._cluster, self._scheduler = cluster, cluster.scheduler
        self._inputs, self._backlog, self._exclusive = inputs, backlog, exclusive
        self._roster, self._deliveries = Roster(cluster, say, exclusive=exclusive), Deliveries(inputs.payloads)
        self._open: dict[RemoteTask, _Assignment] = {}
        self._done: queue.SimpleQueue[RemoteTask] = queue.SimpleQueue()
        self._held: list[str] = []  # a worker for each thread that waits for a delivery
        self._failures: Counter[str] = Counter()  # by key
        self._errors: Counter[str] = Counter()  # by worker
        self._unstartable: set[str] = set()

    def answers(self) -> Generator[Answered, None, None]:
        """The solves that have just ended. Yields a few times a second, even when none has."""
        try:
            answered: Answered = []
            while True:
                try:
                    answered += self._follow_cluster()
                    self._fill()  # first, so that workers do not wait while the ledger is written
                finally:
                    yield answered
                if not self._backlog and not any(assignment.jobs for assignment in self._open.values()):
                    return
                try:
                    answered = self._collect(self._done.get(timeout=_TICK_SECONDS))
                except queue.Empty:
                    answered = []
        finally:
            self._cluster.demand(0)
            for task in self._open:
                task.close()

    def _follow_cluster(self) -> Answered:
        """Take back the tasks of workers that have gone, and those on silent workers if any other could run them."""
        roster = self._roster
        if not roster.refresh():
            return []
        listed, answered = roster.listed, []
        for task, assignment in list(self._open.items()):
            stranded = assignment.worker in listed.silent or task.key in listed.stranded
            if (assignment.worker not in listed.threads or (stranded and roster.threads)) and not task.ended:
                answered += self._retry(self._close(task), _LOST)
        self._free_held_threads()
        assigned = sum(len(assignment.jobs) for assignment in self._open.values())
        unusable = sum(listed.threads.values()) - sum(roster.threads.values())
        self._cluster.demand(len(self._backlog) + assigned + unusable)
        return answered

    def _fill(self) -> None:
        """Give every free thread a task."""
        while self._backlog and self._scheduler.connected and (worker := self._roster.free_worker()):
            if (delivery := self._deliveries.awaited.get(worker)) is None:
                self._submit_batch(worker)
            elif self._deliveries.begin(worker):
                self._submit(receive, delivery, _Assignment(worker=worker, time=time.monotonic()))
            else:
                self._held.append(worker)

    def _free_held_threads(self) -> None:
        while self._held:
            self._roster.release(self._held.pop())

    def _submit_batch(self, worker: str) -> None:
        now = time.monotonic()
        under_way = sum(left for other in self._open.values() if (left := other.time + other.seconds - now) > 0)
        reserved = self._backlog.take(self._roster.slots, under_way)
        jobs, keys = reserved.jobs, [job.key for job in reserved.jobs[: reserved.count]]
        suspects = (at for at, key in enumerate(keys) if self._failures[key] >= _TRIES_IN_COMPANY)
        if self._failures and (position := next(suspects, None)) is not None:
            keys = keys[: position or 1]
            self._backlog.retry(jobs[len(keys) :])
            jobs = jobs[: len(keys)]
        batch = Batch(
            release=release(),
            jobs=pickle.dumps(jobs[: len(keys)]),
            keys=keys,
            data=jobs[0].data,
            code=self._inputs.code,
            limits=self._inputs.limits,
            host_threads=self._roster.listed.host_threads,
            seconds=reserved.deadline,
        )
        seconds = min(reserved.seconds, reserved.deadline)
        self._submit(run_batch, batch, _Assignment(worker=worker, time=now, jobs=jobs, keys=keys, seconds=seconds))

    def _submit(self, function: Callable[[Any], Any], argument: object, assignment: _Assignment) -> None:
        # Dask moves a task to whichever worker looks idle, such as an avoided one, or one beside a timed solve.
        movable = not (self._exclusive or self._roster.avoids_some)
        task = self._scheduler.submit(function, argument, assignment.worker, movable=movable, done=self._done.put)
        self._open[task] = assignment

    def _close(self, task: RemoteTask) -> _Assignment:
        assignment = self._open.pop(task)
        task.close()
        if not assignment.jobs:
            self._deliveries.end(assignment.worker)
            self._free_held_threads()
        self._roster.release(assignment.worker)
        return assignment

    def _collect(self, task: RemoteTask) -> Answered:
        """The answers in a finished task. Its other jobs go back to the backlog."""
        if task not in self._open:  # it was taken back just as it ended
            return []
        reply: Reply = task.result
        assignment = self._close(task)
        if isinstance(task.error, TaskLostError | KilledWorker):
            return self._retry(assignment, _LOST)
        if task.error is not None:
            return self._retry_after_error(assignment, f"{type(task.error).__name__}: {task.error}")
        if not assignment.jobs:
            return []
        if [attempt.key for attempt in reply.attempts] != assignment.keys[: len(reply.attempts)]:
            return self._retry_after_error(assignment, f"worker {reply.worker} answered for other jobs")
        if reply.missing:
            needed = [name for name in (assignment.jobs[0].data, self._inputs.code) if name]
            self._deliveries.request(reply.worker, reply.missing, needed, since=assignment.time)
        else:
            del self._errors[assignment.worker]
        self._backlog.put_back(assignment.jobs[len(reply.attempts) :])
        answered: Answered = []
        for job, attempt in zip(assignment.jobs, reply.attempts, strict=False):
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

    def _retry_after_error(self, assignment: _Assignment, cause: str) -> Answered:
        """Try again after the Dask task itself raised. Solves run in a child, so they are unlikely to be the cause."""
        if self._roster.has_other_release(assignment.worker):
            self._backlog.retry(assignment.jobs)
            return []
        self._errors[assignment.worker] += 1
        if self._errors[assignment.worker] >= _ERRORS_IN_A_ROW:
            self._roster.exclude_unfit(assignment.worker, cause)
        if (
            not assignment.jobs
            and self._errors[assignment.worker] >= _TRIES
            and assignment.worker in self._roster.threads
        ):
            raise MarginbenchError(f"the data cannot be sent to worker {assignment.worker}: {cause}")
        return self._retry(assignment, cause)

    def _retry(self, assignment: _Assignment, cause: str) -> Answered:
        """Put back the jobs of a task that gave no reply, unless it was the last try of a single one."""
        self._failures.update(assignment.keys)
        if len(assignment.keys) == 1 and self._failures[assignment.keys[0]] >= _TRIES:
            self._backlog.retry(assignment.jobs[1:])
            message = f"its Dask task failed {_TRIES} times: {cause}"
            return [(assignment.jobs[0], Answer(status=Status.CRASHED, message=message))]
        self._backlog.retry(assignment.jobs)
        return []


def _preparation(job: Job) -> str:
    """Equal for the jobs on one fold that prepare the same kernels in the same way."""
    method, formulation = job.method, job.method.formulation
    kernels = (method.kernels_identity, method.key_part(Stage.KERNELS))
    return digest(job.protocol.identity, kernels, formulation.family, formulation.mean_kernel)
