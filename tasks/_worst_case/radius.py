"""For each example, the largest radius within which the bound can prove that its prediction stays."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._worst_case.bound import FIRST_ORDER, LOCAL, SECOND_ORDER, proved
from marginbench.tasks._worst_case.contests import Balls
from marginbench.tasks._worst_case.expansion import KernelExpansion
from marginbench.tasks._worst_case.moves import inner_radius

# The norm bound's radius is searched for from 2^-400 to 2^400, whose squares still fit in a float. Each step halves
# that range of exponents, and this many leave a relative error of about 1e-13.
_LARGEST_EXPONENT, _NORM_STEPS = 400.0, 52
# The second-order bound's radius is searched for up to 2^_DOUBLINGS times the norm bound's, to about one part in 3,000.
_DOUBLINGS, _HALVINGS = 20, 11


def _largest_radius(holds: Callable[[Floats], Bools], count: int) -> Floats:
    """For each of ``count`` examples, the largest radius that passes a cheap test, which all smaller ones pass."""
    low, high = np.full(count, -_LARGEST_EXPONENT), np.full(count, _LARGEST_EXPONENT)
    with np.errstate(all="ignore"):
        never, always = ~holds(np.exp2(low)), holds(np.exp2(high))
        for _ in range(_NORM_STEPS):
            middle = (low + high) / 2
            within = holds(np.exp2(middle))
            low, high = np.where(within, middle, low), np.where(within, high, middle)
    return np.select([never, always], [0.0, np.inf], np.exp2(low))


def certified_radii(model: KernelExpansion, points: Floats, classes: Ints) -> Floats:
    """A radius for each point within which its class beats all others.

    Each result passed the bound for its own whole ball, so it holds even where the bound fails at a smaller radius.
    """
    balls = Balls(model=model, points=points, functions=model.functions(points), radius=np.zeros(len(points)))
    everyone = np.arange(len(points))

    def holds(rows: Ints, radius: Floats, *, by_norm_alone: bool = False) -> Bools:
        chosen = replace(balls, points=points[rows], functions=balls.functions[rows], radius=radius)
        contests = chosen.against_rivals(np.arange(len(rows)), classes[rows])
        contests = contests.take(~(contests.safety > 1))
        for effort in () if by_norm_alone else (FIRST_ORDER, SECOND_ORDER, LOCAL):
            contests = contests.take(~proved(contests, effort))
        return np.bincount(contests.examples, minlength=len(rows)) == 0

    low = _largest_radius(lambda radius: holds(everyone, radius, by_norm_alone=True), len(points))
    searched = np.flatnonzero((low > 0) & np.isfinite(low))
    with np.errstate(all="ignore"):
        growing = searched
        for _ in range(_DOUBLINGS):
            if not len(growing):
                break
            growing = growing[holds(growing, 2 * low[growing])]
            low[growing] *= 2
        for halving in range(1, _HALVINGS + 1) if len(searched) else ():
            trial = low[searched] * 2 ** (0.5**halving)
            low[searched] = np.where(holds(searched, trial), trial, low[searched])
        return inner_radius(points, low)
