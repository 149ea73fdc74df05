"""Feeding a backlog to the cluster until every solve has an answer, whatever happens to the workers."""

import pickle
import queue
import time
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

from distributed import KilledWorker

from marginbench._plan.plan import Plan
from marginbench._run.cluster.backlog import Backlog
from marginbench._run.cluster.connection import Cluster
from marginbench._run.cluster.roster import Roster
from marginbench._run.cluster.scheduler import RemoteTask, TaskLostError
from marginbench._run.cluster.task import Batch, Reply, receive, run_batch
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.answer import Answer, Phase
from marginbench.tasks._worker.host import release
from marginbench.tasks._worker.job import Job
from marginbench.tasks._worker.supervisor import Attempt

_TICK_SECONDS = 0.25
# A solve whose task has been lost so often travels alone, to show whether it is the cause.
_TRIES_IN_COMPANY = 2
_TRIES = 5  # after which it is recorded as crashed
_ERRORS_IN_A_ROW = 3  # of one worker's tasks, before the worker is avoided
# The scheduler holds a copy for each delivery under way. One delivery may be larger than this, and then travels alone.
_DELIVERY_BYTES = 200 * 10**6
Answered = list[tuple[Job, Answer]]


@dataclass(frozen=True, kw_only=True)
class _Assignment:
    """What a task was given to do, and when it should ``end`` by the monotonic clock. A delivery has no jobs."""

    worker: str
    jobs: Sequence[Job] = ()
    end: float = 0.0


class Dispatcher:
    """Sends out a backlog, with one task on each worker thread so that the driver's memory stays small.

    A job is in the backlog or in one open task, and only an open task's reply is read. So none is answered twice.
    """

    def __init__(
        self, cluster: Cluster, plan: Plan, backlog: Backlog, say: Callable[[str], None], *, exclusive: bool
    ) -> None:
        self._cluster, self._scheduler = cluster, cluster.scheduler
        self._plan, self._backlog = plan, backlog
        self._roster = Roster(cluster, say, exclusive=exclusive)
        self._open: dict[RemoteTask, _Assignment] = {}
        self._done: queue.SimpleQueue[RemoteTask] = queue.SimpleQueue()
        self._lacking: dict[str, Sequence[str]] = {}  # the names of the payloads that each worker has asked for
        self._delivering: dict[str, int] = {}  # the bytes on their way to each worker
        self._held: list[str] = []  # a worker for each thread that waits for a delivery
        self._losses: Counter[str] = Counter()  # by key
        self._errors: Counter[str] = Counter()  # by worker
        self._unstartable: set[str] = set()  # the formulations that no worker could start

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
                self._fill()  # with whatever the answers have led to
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
            stranded = assignment.worker in listed.silent and roster.threads
            if (stranded or assignment.worker not in listed.threads) and not task.ended:
                answered += self._retry_lost(self._close(task))
        self._free_held_threads()
        assigned = sum(len(assignment.jobs) for assignment in self._open.values())
        unusable = sum(listed.threads.values()) - sum(roster.threads.values())
        self._cluster.demand(len(self._backlog) + assigned + unusable)
        return answered

    def _fill(self) -> None:
        """Give every free thread a task."""
        while self._backlog and self._scheduler.connected and (worker := self._roster.free_worker()):
            if worker in self._lacking:
                self._deliver(worker)
            else:
                self._submit_batch(worker)

    def _deliver(self, worker: str) -> None:
        """Send a worker what it lacks, or hold its thread until another delivery has ended."""
        payloads = {name: self._plan.payloads[name] for name in self._lacking[worker]}
        size, under_way = sum(map(len, payloads.values())), sum(self._delivering.values())
        if worker in self._delivering or (under_way and under_way + size > _DELIVERY_BYTES):
            self._held.append(worker)
        else:
            self._delivering[worker] = size
            self._submit(receive, payloads, _Assignment(worker=worker))

    def _free_held_threads(self) -> None:
        while self._held:
            self._roster.release(self._held.pop())

    def _submit_batch(self, worker: str) -> None:
        now = time.monotonic()
        under_way = sum(other.end - now for other in self._open.values() if other.end > now)
        reserved = self._backlog.take(self._roster.slots, under_way)
        jobs = reserved.jobs
        suspects = (at for at, job in enumerate(jobs) if self._losses[job.key] >= _TRIES_IN_COMPANY)
        if self._losses and (position := next(suspects, None)) is not None:
            self._backlog.put_back(jobs[position or 1 :])
            jobs = jobs[: position or 1]
        batch = Batch(
            release=release(),
            jobs=pickle.dumps(jobs),
            keys=[job.key for job in jobs],
            data=jobs[0].data,
            code=self._plan.code,
            limits=self._plan.settings.limits,
            host_threads=self._roster.listed.host_threads,
            seconds=reserved.deadline,
        )
        self._submit(run_batch, batch, _Assignment(worker=worker, jobs=jobs, end=now + reserved.seconds))

    def _submit(self, function: Callable[[Any], Any], argument: object, assignment: _Assignment) -> None:
        self._open[self._scheduler.submit(function, argument, assignment.worker, self._done.put)] = assignment

    def _close(self, task: RemoteTask) -> _Assignment:
        assignment = self._open.pop(task)
        task.close()
        if not assignment.jobs:
            # If the delivery failed, the worker will ask again.
            del self._lacking[assignment.worker], self._delivering[assignment.worker]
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
            return self._retry_lost(assignment)
        worker, jobs = assignment.worker, assignment.jobs
        if task.error is not None:
            self._blame_worker(assignment, f"{type(task.error).__name__}: {task.error}")
        elif not jobs:
            pass  # a delivery has no reply
        elif reply.missing:
            self._lacking.setdefault(worker, reply.missing)
            self._backlog.put_back(jobs)
        elif [attempt.key for attempt in reply.attempts] != [job.key for job in jobs[: len(reply.attempts)]]:
            self._blame_worker(assignment, "it answered for other jobs")
        else:
            del self._errors[worker]
            self._backlog.put_back(jobs[len(reply.attempts) :])
            attempts = zip(jobs, reply.attempts, strict=False)
            return [(job, attempt.answer) for job, attempt in attempts if self._accept(job, attempt, worker)]
        return []

    def _accept(self, job: Job, attempt: Attempt, worker: str) -> bool:
        """Whether the attempt's answer stands. If the worker may be at fault, the job goes back to the backlog."""
        answer = attempt.answer
        if answer.instruments is not None:
            self._cluster.note_software(worker, answer.instruments.software)
        # A broken worker fails at once, so it is always the free one, and would use up the whole backlog.
        if attempt.phase is Phase.STARTING and (name := job.method.formulation.name) not in self._unstartable:
            if self._roster.threads.keys() - {worker}:
                self._roster.avoid(worker, answer.message or "")
                self._backlog.put_back([job])
                return False
            # No other worker is left to try, so the fault lies with the solve.
            self._roster.avoid_none()
            self._unstartable.add(name)
        self._backlog.observe(job, answer.wall_seconds or 0.0)
        return True

    def _blame_worker(self, assignment: _Assignment, cause: str) -> None:
        """Put back the jobs of a Dask task that raised. Solves run in a child, so they are not the cause."""
        self._backlog.put_back(assignment.jobs)
        self._errors[assignment.worker] += 1
        if self._errors[assignment.worker] >= _ERRORS_IN_A_ROW:
            self._roster.avoid(assignment.worker, cause)

    def _retry_lost(self, assignment: _Assignment) -> Answered:
        """Put back the jobs of a task that was lost, unless it was the last try of a single one."""
        self._losses.update(keys := [job.key for job in assignment.jobs])
        if len(keys) == 1 and self._losses[keys[0]] >= _TRIES:
            message = f"its Dask task failed {_TRIES} times: its worker died or fell silent"
            return [(assignment.jobs[0], Answer(status=Status.CRASHED, message=message))]
        self._backlog.put_back(assignment.jobs)
        return []
