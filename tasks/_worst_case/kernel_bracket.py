"""Both sides of the bracket for a model on smooth kernels. Attacks and proofs take turns, the cheapest first."""

from collections.abc import Callable

import numpy as np

from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._worst_case.bound import FIRST_ORDER, LOCAL, SECOND_ORDER, cleared_radii
from marginbench.tasks._worst_case.contests import Contests
from marginbench.tasks._worst_case.expansion import KernelExpansion
from marginbench.tasks._worst_case.gradient_attack import QUICK_STEPS, THOROUGH_STEPS, descend
from marginbench.tasks._worst_case.groups.base import Effort
from marginbench.tasks._worst_case.moves import unit_rows

_RANDOM_STARTS = 4  # for each contest that no proof settled

# From the numbers of some examples and a point for each, whether the model itself gives it the example's class.
Judge = Callable[[Ints, Floats], Bools]


def certify_and_attack(
    model: KernelExpansion, points: Floats, classes: Ints, radius: float, judge: Judge, rng: np.random.Generator
) -> tuple[Bools, Bools]:
    """Which points provably keep their class within ``radius``, and which kept it under attack.

    The model's own predictions decide the second, also for the points that were certified. So a false proof can show.
    """
    every = Contests.against_rivals(model, points, classes, np.full(len(points), radius))
    attack, unproved = _Attack(points, judge), ~(every.safety > 1)
    likeliest = np.isin(np.arange(len(every)), every.lowest(every.safety))

    def open_contests(among: Bools | bool = True) -> Ints:
        return np.flatnonzero(among & unproved & attack.survived[every.examples])

    def prove(effort: Effort, rows: Ints) -> None:
        unproved[rows] = cleared_radii(every.take(rows), effort) < radius

    attack.run(every.take(likeliest), QUICK_STEPS)
    prove(FIRST_ORDER, open_contests())
    attack.run(every.take(open_contests(~likeliest)), QUICK_STEPS)
    prove(SECOND_ORDER, open_contests())
    again = every.take(np.repeat(open_contests(), 1 + _RANDOM_STARTS))
    starts = unit_rows(rng.standard_normal((len(again), points.shape[1])))
    starts[:: 1 + _RANDOM_STARTS] = 0
    attack.run(again, THOROUGH_STEPS, starts)
    prove(LOCAL, open_contests())
    attack.judge_survivors()
    return np.bincount(every.examples[unproved], minlength=len(points)) == 0, attack.survived


class _Attack:
    """Which examples have survived so far, and the worst point that was found for each."""

    def __init__(self, points: Floats, judge: Judge) -> None:
        self.survived = np.ones(len(points), dtype=bool)
        self._judge, self._worst, self._least = judge, points.copy(), np.full(len(points), np.inf)

    def run(self, contests: Contests, steps: tuple[float, ...], starts: Floats | None = None) -> None:
        if not len(contests):
            return
        least, worst = descend(contests, steps, starts)
        self._try(contests.examples[least <= 0], worst[least <= 0])
        np.fmin.at(self._least, contests.examples, least)
        lowest = least == self._least[contests.examples]
        self._worst[contests.examples[lowest]] = worst[lowest]

    def judge_survivors(self) -> None:
        self._try(np.flatnonzero(self.survived), self._worst[self.survived])

    def _try(self, examples: Ints, points: Floats) -> None:
        if len(examples):
            self.survived[examples[~self._judge(examples, points)]] = False
