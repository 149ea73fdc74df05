"""The solves still to run: long ones first, and those that share a fold's kernels side by side."""

import random
import time
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from marginbench._run.pace import SolveTimes
from marginbench.tasks._worker.job import Job

# A task costs the driver and the scheduler some milliseconds each. Batches last long enough that a whole cluster asks
# for about this many in a second. Their length is also the most finished work that a kill can lose on a thread.
_TASKS_PER_SECOND = 25
_LEAST_BATCH_SECONDS, _MOST_BATCH_SECONDS = 0.5, 30.0
_SHORTEST_SHARE = 0.5  # batches last between this share of that length and all of it, so that they do not end together
_LONG_SECONDS = 1.0  # solves that take this long start first, so that none is left to run alone at the end
_MOST_IN_BATCH = 500
_MOST_ON_A_GUESS = 20  # sent in one batch while no solve like them has been measured
_LEAST_BATCHES_PER_SLOT = 2  # what is left must make this many for every slot, where their time is unknown
_MISJUDGED_FACTOR = 2  # an estimate that was further off than this may have put solves in the wrong order
_SORTING_SHARE = 0.02  # the most of the driver's time that sorting again may take


def batch_seconds(slots: int) -> float:
    """After how long, at most, a batch hands back its unstarted solves, when that many run at a time."""
    return min(max(slots / _TASKS_PER_SECOND, _LEAST_BATCH_SECONDS), _MOST_BATCH_SECONDS)


def _group(job: Job) -> Hashable:
    """Equal for the jobs that can share a prepared fold and its kernels."""
    return job.protocol.identity, job.fold, job.method.scaler, job.method.kernels_identity


@dataclass(frozen=True, kw_only=True)
class Reservation:
    """The jobs for one task, which should take ``seconds``. Those not started by ``deadline`` come back."""

    jobs: list[Job]
    seconds: float
    deadline: float


class Backlog:
    """The waiting jobs, in the order of their predicted ``times``, or in a random one."""

    def __init__(self, jobs: Sequence[Job], times: SolveTimes, *, shuffle: bool = False) -> None:
        self._jobs = deque[Job]()
        self._times, self._shuffled = times, shuffle
        self._misjudged, self._next_sort = False, 0.0
        self._random = random.Random(0)
        self.add(jobs)
        if not shuffle:
            self._sort()

    def __len__(self) -> int:
        return len(self._jobs)

    def take(self, slots: int, under_way: float = 0.0) -> Reservation:
        """The next jobs for one slot: enough to be worth a task, but no more than its share of all that is left.

        ``under_way`` is the seconds of work that the other slots still have, so that all can finish together.
        """
        if self._misjudged and time.monotonic() > self._next_sort:
            self._sort()
        waiting, remaining = self._jobs, len(self)
        jobs = [first := waiting.popleft()]
        cautious = min(_MOST_IN_BATCH, remaining // (_LEAST_BATCHES_PER_SLOT * slots))
        most = _MOST_IN_BATCH if self._times.is_calibrated(first) else min(cautious, _MOST_ON_A_GUESS)
        seconds = self._times.of_job(first)
        deadline = max(batch_seconds(slots) * self._random.uniform(_SHORTEST_SHARE, 1), _LEAST_BATCH_SECONDS)
        # An equal share of all the work that is left, rounded to the nearest whole solve.
        length = min(deadline, (remaining * seconds + under_way) / slots + seconds / 2)
        while waiting and waiting[0].data == first.data:
            longer = seconds + self._times.of_job(waiting[0])
            fits = len(jobs) < most and longer <= length
            # A group stays together, so that the rest of it comes to the worker that has its kernels cached.
            if not (fits or (len(jobs) < cautious and _group(waiting[0]) == _group(jobs[-1]))):
                break
            seconds = longer
            jobs.append(waiting.popleft())
        return Reservation(jobs=jobs, seconds=min(seconds, deadline), deadline=deadline)

    def add(self, jobs: Sequence[Job]) -> None:
        """New jobs go last, so that searches advance together and none is left to run its rounds alone."""
        self._jobs.extend(jobs)
        if self._shuffled and jobs:  # so that a machine's drift cannot follow the sizes
            self._jobs = deque(self._random.sample(list(self._jobs), len(self._jobs)))

    def put_back(self, jobs: Sequence[Job]) -> None:
        self._jobs.extendleft(reversed(jobs))

    def observe(self, job: Job, seconds: float) -> None:
        """Learn how long a job took. If the estimate for a long one was far off, sort again soon."""
        shorter, longer = sorted((self._times.of_job(job), seconds))
        self._misjudged |= not self._shuffled and longer >= _LONG_SECONDS and longer > _MISJUDGED_FACTOR * shorter
        self._times.observe(job, seconds)

    def _sort(self) -> None:
        start = time.monotonic()
        jobs = sorted(self._jobs, key=self._times.of_job, reverse=True)
        by_length: dict[str, int] = {}
        long_groups: dict[Hashable, float] = {}
        for job in jobs:
            by_length.setdefault(job.data, len(by_length))
            if (seconds := self._times.of_job(job)) >= _LONG_SECONDS:
                long_groups.setdefault(_group(job), seconds)
        # From the least important order to the most. One key for all of them would take far more memory.
        jobs.sort(key=lambda job: (job.method.scaler, job.method.kernels_identity))
        jobs.sort(key=lambda job: (job.fold.repeat, job.fold.index or 0, job.fold.inner or ()))
        jobs.sort(key=lambda job: (by_length[job.data], job.protocol.identity))
        if long_groups:  # short solves keep to the order of their folds, which saves more than sorting them would
            jobs.sort(key=lambda job: long_groups.get(_group(job), 0.0), reverse=True)
        self._jobs = deque(jobs)
        self._misjudged = False
        self._next_sort = start + (time.monotonic() - start) / _SORTING_SHARE
