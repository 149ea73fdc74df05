"""Proposing the points of a space that one fold tries: all of them, or those that one of Optuna's samplers draws."""

import math
import typing
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from marginbench._config.spaces import TPE, Range, Search, range_in

if typing.TYPE_CHECKING:
    from optuna import Trial

T = TypeVar("T", covariant=True)

# Alternatives, each of which gives some settings their values or range. A point has a value for the settings of one.
Spaces = Sequence[Mapping[Any, Sequence[Any]]]
Point = Mapping[Any, Any]

_RANDOM_TRIALS = 10  # with which TPE starts, as is Optuna's default. They need no scores, so they run side by side.
# A drawn number keeps this many digits, or more in a narrow range. It is then easy to quote, and alike on any machine.
_DIGITS = 3
_MOST_DRAWS = 1000  # for one trial, after which a point that has been tried is accepted again


class Sampler(typing.Protocol[T]):
    """Proposes one fold's candidates, in rounds, until its budget is spent."""

    def propose(self, scores: Sequence[float]) -> Sequence[T]:
        """The next round, given the scores of the last one. Higher is better."""


class GridSampler(Generic[T]):
    """Every candidate, in one round."""

    def __init__(self, candidates: Sequence[T]) -> None:
        self._candidates = candidates

    def propose(self, scores: Sequence[float]) -> Sequence[T]:
        return self._candidates


class OptunaSampler(Generic[T]):
    """Distinct points, each made into a candidate by ``make``.

    The sequence depends on the seed and the scores alone, so a run that was killed finds it again from the ledger, and
    a larger budget continues it.
    """

    def __init__(self, spaces: Spaces, make: Callable[[Point], T], search: Search, seed: int) -> None:
        import optuna  # slow to import

        self._spaces, self._make = spaces, make
        self._random, self._first_round = optuna.samplers.RandomSampler(seed), search.budget
        self._sampler: optuna.samplers.BaseSampler = self._random
        if search.sampler == TPE:
            self._sampler = optuna.samplers.TPESampler(seed=seed + 1, n_startup_trials=0, constant_liar=False)
            self._first_round = min(search.budget, _RANDOM_TRIALS)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # it announces every study
        self._study = optuna.create_study(direction="maximize")
        optuna.logging.set_verbosity(verbosity)
        self._unscored: list[Trial] = []
        self._tried: set[Hashable] = set()
        self._names: dict[Hashable, str] = {}

    def propose(self, scores: Sequence[float]) -> Sequence[T]:
        for trial, score in zip(self._unscored, scores, strict=True):
            self._study.tell(trial, score)
        drawn = [self._draw(learning=bool(scores)) for _ in range(1 if scores else self._first_round)]
        self._unscored = [trial for trial, _ in drawn]
        return [self._make(point) for _, point in drawn]

    def _draw(self, *, learning: bool) -> tuple["Trial", Point]:
        """A trial whose point is new. One that repeats an earlier point is left unscored, which TPE ignores."""
        for draws in range(_MOST_DRAWS):
            self._study.sampler = self._sampler if learning and not draws else self._random
            trial = self._study.ask()
            space = self._spaces[self._suggest(trial, "the space", range(len(self._spaces)))]
            point = {key: self._suggest(trial, key, values) for key, values in space.items()}
            if (identity := identity_of(point)) not in self._tried:
                break
        self._tried.add(identity)
        return trial, point

    def _suggest(self, trial: "Trial", key: Hashable, values: Sequence[Any]) -> Any:
        # Alternatives that give a setting the same values share what is learnt of it.
        name = self._names.setdefault((key, repr(values)), str(len(self._names)))
        if (span := range_in(values)) is None:
            return values[trial.suggest_categorical(name, range(len(values))) if len(values) > 1 else 0]
        if span.is_whole:
            return trial.suggest_int(name, int(span.low), int(span.high), log=span.log)
        return _rounded(trial.suggest_float(name, span.low, span.high, log=span.log), span)


def identity_of(point: Point) -> Hashable:
    return frozenset((key, repr(value)) for key, value in point.items())


def _rounded(value: float, span: Range) -> float:
    extent = min((span.high - span.low) / 10, value if span.log else math.inf)
    return min(max(round(value, _DIGITS - 1 - math.floor(math.log10(extent))), span.low), span.high)
