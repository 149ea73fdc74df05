"""Predicting how long a solve takes, which orders the backlog, sizes its batches and gives a run's time left."""

import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from marginbench._plan.configuration import Configuration
from marginbench.tasks._declarations.axes import SOLVER
from marginbench.tasks._worker.job import Job

# A rough model of a solve's seconds, until one like it has been measured. Only the ratios of the guesses matter.
_OVERHEAD_SECONDS = 1e-3
_SECONDS_PER_KERNEL_VALUE = 3e-8
_SECONDS_PER_UNKNOWN = 1e-6  # the tuned solvers and classifiers grow about linearly
_CONIC_SECONDS, _CONIC_EXPONENT = 1e-7, 2.3  # a conic solver grows a little faster than the square


class SolveTimes:
    """The predicted wall seconds of the jobs that were given to ``expect``.

    A job takes as long as the latest solve of its method on another fold. Without one, the guess for its configuration
    is corrected by how far the guesses were off in the narrowest of its ``_groups`` that has a measurement.
    """

    def __init__(self) -> None:
        self._configurations: dict[Hashable, Configuration] = {}
        self._latest: dict[Hashable, float] = {}
        self._measured: dict[Hashable, float] = defaultdict(float)
        self._guessed: dict[Hashable, float] = defaultdict(float)

    def expect(self, configuration: Configuration, job: Job, stored_seconds: float | None = None) -> None:
        self._configurations[job.protocol, job.method] = configuration
        if stored_seconds is not None:
            self._latest[job.protocol, job.method] = stored_seconds

    def configuration_of(self, job: Job) -> Configuration:
        return self._configurations[job.protocol, job.method]

    def observe(self, job: Job, seconds: float) -> None:
        self._latest[job.protocol, job.method] = seconds
        guess = _guess(configuration := self.configuration_of(job))
        for group in _groups(configuration):
            self._measured[group] += seconds
            self._guessed[group] += guess

    def is_calibrated(self, job: Job) -> bool:
        """Whether this run has measured the job's formulation on its dataset."""
        return _groups(self.configuration_of(job))[1] in self._measured

    def of_job(self, job: Job) -> float:
        latest = self._latest.get((job.protocol, job.method))
        return self.of_configuration(self.configuration_of(job)) if latest is None else latest

    def of_configuration(self, configuration: Configuration) -> float:
        for group in _groups(configuration) if self._measured else ():
            if group in self._measured:
                return _guess(configuration) * self._measured[group] / self._guessed[group]
        return _guess(configuration)


class Pace:
    """The solves that a run has left, and the time that they will take.

    ``budget_seconds`` is what the series with ``auto`` sizes have left. It stands for all their solves.
    """

    def __init__(self, configurations: Sequence[Configuration]) -> None:
        self.times = SolveTimes()
        self._left = Counter({configuration: len(configuration.folds) for configuration in configurations})
        self._began = self._worked = self.budget_seconds = 0.0

    def add(self, configurations: Iterable[Configuration]) -> None:
        """Expect one more solve of each. At first, one is expected for every fold."""
        self._left.update(configurations)

    def forget(self, configurations: Iterable[Configuration]) -> None:
        """Expect no solve of these, before ``add`` says which are really due."""
        for configuration in configurations:
            self._left.pop(configuration, None)

    def observe(self, configuration: Configuration, seconds: float) -> None:
        self._began = self._began or time.monotonic() - seconds  # so that the wait for workers does not count
        self._left[configuration] -= 1
        self._worked += seconds

    def seconds_left(self, further: Counter[Configuration] | None = None) -> float | None:
        """By the clock, with any ``further`` solves, and as many at a time as so far. None until one has ended."""
        if not self._worked:
            return None
        left = self._left + (further or Counter())
        work = sum(
            count * self.times.of_configuration(configuration)
            for configuration, count in left.items()
            if not configuration.auto_seconds
        )
        return (work + self.budget_seconds) * (time.monotonic() - self._began) / self._worked


def _groups(configuration: Configuration) -> tuple[Hashable, ...]:
    """The configuration, its formulation on its dataset, its formulation, and None for all."""
    formulation = configuration.label("formulation")
    return configuration, (formulation, configuration.data), formulation, None


def _guess(configuration: Configuration) -> float:
    shape = configuration.shape
    unknowns = shape.n_train * shape.n_classes
    solving = _SECONDS_PER_UNKNOWN * unknowns
    if configuration.template.first_method.get(SOLVER) is not None:
        solving = _CONIC_SECONDS * unknowns**_CONIC_EXPONENT * max(shape.n_kernels, 1)
    return _OVERHEAD_SECONDS + _SECONDS_PER_KERNEL_VALUE * shape.n_kernels * shape.n_train**2 + solving
