"""The solves still to run: long ones first, and those that share a fold's kernels side by side."""

import random
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from marginbench._run.cluster.task import BATCH_SECONDS
from marginbench.tasks._worker.job import Job

_LONG_SECONDS = 1.0  # solves that take this long start first, so that none is left to run alone at the end
_MOST_IN_BATCH = 500
_LEAST_BATCHES_PER_SLOT = 2  # what is left must make this many batches for every slot, so that all finish together
_MISJUDGED_FACTOR = 2  # an estimate that was further off than this may have put solves in the wrong order
_SORTING_SHARE = 0.02  # the most of the driver's time that sorting again may take


def kind(job: Job) -> Hashable:
    """Equal for the folds of one configuration, which take about as long as each other."""
    return job.protocol, job.method


def _group(job: Job) -> Hashable:
    """Equal for the jobs that can share a prepared fold and its kernels."""
    return job.protocol.identity, job.fold, job.method.kernels_identity


class Backlog:
    """``estimates`` gives the seconds for each ``kind``, until one has been measured."""

    def __init__(self, jobs: Sequence[Job], estimates: Mapping[Hashable, float], *, shuffle: bool = False) -> None:
        self._jobs = deque(jobs)
        self._seconds = dict(estimates)
        self._shuffled = shuffle
        self._misjudged = False
        self._next_sort = 0.0
        if shuffle:  # so that a machine's drift cannot follow the sizes
            self._jobs = deque(random.Random(0).sample(jobs, len(jobs)))
        else:
            self._sort()

    def __len__(self) -> int:
        return len(self._jobs)

    def take(self, slots: int) -> list[Job]:
        """The next batch: enough to be worth a task, but never so much that other slots would run out of work."""
        if self._misjudged and time.monotonic() > self._next_sort:
            self._sort()
        most = min(_MOST_IN_BATCH, max(1, len(self._jobs) // (_LEAST_BATCHES_PER_SLOT * slots)))
        batch = [self._jobs.popleft()]
        seconds = self._seconds[kind(batch[0])]
        while self._jobs and len(batch) < most and (job := self._jobs[0]).data == batch[0].data:
            # A group stays together, so that what a worker hands back returns to the kernels that it has cached.
            if seconds + self._seconds[kind(job)] > BATCH_SECONDS and _group(job) != _group(batch[-1]):
                break
            seconds += self._seconds[kind(job)]
            batch.append(self._jobs.popleft())
        return batch

    def put_back(self, jobs: Sequence[Job]) -> None:
        self._jobs.extendleft(reversed(jobs))

    def remove(self, matches: Callable[[Job], bool]) -> list[Job]:
        kept: deque[Job] = deque()
        removed: list[Job] = []
        for job in self._jobs:
            (removed if matches(job) else kept).append(job)
        self._jobs = kept
        return removed

    def observe(self, job: Job, seconds: float) -> None:
        """Learn how long this kind of job takes. If the estimate for a long one was far off, sort again soon."""
        expected = self._seconds[kind(job)]
        self._seconds[kind(job)] = seconds
        shorter, longer = sorted((expected, seconds))
        self._misjudged |= not self._shuffled and longer >= _LONG_SECONDS and longer > _MISJUDGED_FACTOR * shorter

    def _sort(self) -> None:
        start = time.monotonic()
        groups: dict[Hashable, list[Job]] = defaultdict(list)
        longest: dict[str, float] = defaultdict(float)
        for job in self._jobs:
            groups[_group(job)].append(job)
            longest[job.data] = max(longest[job.data], self._seconds[kind(job)])

        def cost(job: Job) -> float:
            return self._seconds[kind(job)]

        def rank(jobs: Iterable[Job]) -> tuple[object, ...]:
            job = max(jobs, key=cost)
            # Short solves keep to the order of their folds, which saves more than sorting them would.
            long = cost(job) if cost(job) >= _LONG_SECONDS else 0
            fold = (job.fold.repeat, job.fold.index or 0, job.fold.inner or ())
            return -long, -longest[job.data], job.data, job.protocol.identity, fold

        ordered = sorted(groups.values(), key=rank)
        self._jobs = deque(job for jobs in ordered for job in sorted(jobs, key=cost, reverse=True))
        self._misjudged = False
        self._next_sort = start + (time.monotonic() - start) / _SORTING_SHARE
