"""For each example, the largest radius within which the bound can prove that its prediction stays."""

from dataclasses import replace

import numpy as np

from marginbench.tasks._common.blas_threads import numpy_on_one_thread
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._kernels.pairwise import slices
from marginbench.tasks._worst_case.bound import FIRST_ORDER, LOCAL, SECOND_ORDER, cleared_radii
from marginbench.tasks._worst_case.contests import Contests
from marginbench.tasks._worst_case.expansion import KernelExpansion
from marginbench.tasks._worst_case.gradient_attack import nearest_rivals
from marginbench.tasks._worst_case.moves import inner_radius

# Radii are searched for between these, whose squares still fit in a float. Beyond them they count as 0 and infinite.
_LEAST, _MOST = 2.0**-400, 2.0**400
# A trial passes once this share of its radius is proved. The search ends within this share of a radius that failed,
# which has to be below the square of the first.
_PASS, _CLOSE = 0.998, 0.995
# The most that the second trial differs from the first by. It grows, so that a poor start costs few trials.
_STRIDE = 1.3
# How far from a trial that failed towards what it did prove to try next. The bound is tighter on the smaller ball.
_RETREAT = 0.3
_MOST_NUMBERS = 2**22  # in the moves that are kept at one time, one for each point and rival


@numpy_on_one_thread  # its products are too small for more
@np.errstate(all="ignore")  # a value that overflows proves nothing
def certified_radii(model: KernelExpansion, points: Floats, classes: Ints) -> Floats:
    """A radius for each point within which its class beats all others.

    The search is for the rival that an attack finds nearest. The others then mostly take one proof, of that radius.
    """
    radii = np.empty(len(points))
    for rows in slices(len(points), 1 + _MOST_NUMBERS // (points.shape[1] * len(model.rule.needed))):
        contests = Contests.against_rivals(model, points[rows], classes[rows], np.full(len(radii[rows]), _LEAST))
        by_norm = np.minimum(contests.safety * _LEAST, _MOST)  # roughly the norm bound's radius
        nearest, estimate, found = nearest_rivals(contests, by_norm)
        high = np.where(by_norm[contests.lowest(by_norm)] > _LEAST, np.minimum(found, _MOST), 0)
        radii[rows] = _search(contests.take(nearest), np.where(high < _MOST, high, np.minimum(estimate, _MOST)), high)
        high, others = np.minimum(radii[rows], _MOST), np.delete(np.arange(len(contests)), nearest)
        radii[rows] = np.minimum(radii[rows], _search(contests.take(others), high, high))
    return inner_radius(points, radii)


def _search(contests: Contests, trial: Floats, high: Floats) -> Floats:
    """For each example, about the largest radius up to ``high`` at which all its contests, equally many, are proved."""
    cleared = np.where(replace(contests, radius=np.full(len(high), _MOST)).safety > 1, np.inf, 0)
    searching, stride = high > 0, _STRIDE
    while True:
        contests, radius = replace(contests, radius=trial), trial[contests.examples]
        cleared = np.where(contests.safety > 1, np.maximum(cleared, radius), cleared)
        for efforts in ([FIRST_ORDER], [SECOND_ORDER, LOCAL]):
            rows = np.flatnonzero(searching[contests.examples] & (cleared < _PASS * radius))
            cleared[rows] = np.maximum(cleared[rows], cleared_radii(contests.take(rows), *efforts, enough=_PASS))
        proved = cleared.reshape(len(high), -1).min(axis=1, initial=np.inf)
        passed, low = proved >= _PASS * trial, np.maximum(proved, _LEAST)
        high = np.where(passed | ~searching, high, trial)
        if not (searching := searching & (low < _CLOSE * high)).any():
            return proved
        middle, lower = np.sqrt(low * high), high * np.maximum((low / high) ** _RETREAT, 1 / stride)
        trial = np.minimum(np.where(passed, np.minimum(middle, low * stride), np.maximum(middle, lower)), high)
        stride = min(stride**1.5, _MOST)
