"""How long a run's solves take, and so how long the rest of them will."""

import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from marginbench._plan.configuration import Configuration
from marginbench.tasks._declarations.axes import SOLVER

# A rough model of a solve's seconds, until one of its kind has been measured. Only the ratios of the guesses matter.
_OVERHEAD_SECONDS = 1e-3
_SECONDS_PER_KERNEL_VALUE = 3e-8
_SECONDS_PER_UNKNOWN = 1e-6  # the tuned solvers and classifiers grow about linearly
_CONIC_SECONDS, _CONIC_EXPONENT = 1e-7, 2.3  # a conic solver grows a little faster than the square


def guess_seconds(configuration: Configuration) -> float:
    shape = configuration.shape
    unknowns = shape.n_train * shape.n_classes
    solving = _SECONDS_PER_UNKNOWN * unknowns
    if configuration.methods[0].get(SOLVER) is not None:
        solving = _CONIC_SECONDS * unknowns**_CONIC_EXPONENT * max(shape.n_kernels, 1)
    return _OVERHEAD_SECONDS + _SECONDS_PER_KERNEL_VALUE * shape.n_kernels * shape.n_train**2 + solving


class Pace:
    """Estimates the time left from the solves that have ended in this run.

    A solve is taken to last as long as its configuration's others. If none has ended, its guess is corrected by how far
    the guesses were off for its formulation, or else for all.
    """

    def __init__(self, configurations: Sequence[Configuration]) -> None:
        self._left = Counter({configuration: len(configuration.folds) for configuration in configurations})
        self._seconds: dict[Hashable, float] = defaultdict(float)
        self._guessed: dict[Hashable, float] = defaultdict(float)
        self._began = 0.0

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
        guess = guess_seconds(configuration)
        for group in _groups(configuration):
            self._seconds[group] += seconds
            self._guessed[group] += guess

    def seconds_left(self) -> float | None:
        """By the clock, with as many solves at a time as so far. None until one has ended."""
        if not self._seconds.get(None):
            return None
        work = 0.0
        for configuration, count in (+self._left).items():
            group = next(group for group in _groups(configuration) if group in self._seconds)
            work += count * guess_seconds(configuration) * self._seconds[group] / self._guessed[group]
        return work * (time.monotonic() - self._began) / self._seconds[None]


def _groups(configuration: Configuration) -> tuple[Hashable, ...]:
    """From the most alike: the configuration, its formulation, and None for all."""
    return configuration, configuration.labels["formulation"], None
