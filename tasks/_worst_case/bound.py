"""Proving that a contest's margin is positive throughout its ball."""

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._worst_case.contests import Contests
from marginbench.tasks._worst_case.groups.base import Effort
from marginbench.tasks._worst_case.quadratic import narrow_down

# Each effort is spent only on the contests that the one before it left open.
FIRST_ORDER = Effort(order=1)
SECOND_ORDER = Effort(order=2, rounds=12)
LOCAL = Effort(order=2, local=True, rounds=12)

# The second order takes a d x d matrix for each contest. With more features than this, the first order stands in.
MOST_FEATURES = 200
# Another round is tried only if it is on a ball of at most this share of the last one's radius.
_SHRINKAGE = 0.995
# A smaller ball is widened by this share of the first one, which covers the rounding in finding it.
_WIDENING = 1e-6


def cleared_radii(contests: Contests, *efforts: Effort, enough: float = 1.0) -> Floats:
    """For each contest, a radius up to its own within which its claim holds. It stops at ``enough`` times its own.

    Each margin is bounded below by a quadratic. The points where that is not positive lie in a smaller ball, the
    *suspect* one, on which the next quadratic is closer to the margin. Each effort goes on where the last one stopped.
    """
    radius, cleared = contests.radius[contests.examples], np.zeros(len(contests))
    centres, suspect = np.zeros((len(contests), contests.points.shape[1])), radius.copy()
    for effort in efforts:
        if contests.points.shape[1] > MOST_FEATURES:
            effort = Effort(order=1, rounds=effort.rounds)
        going = cleared < enough * radius
        for _ in range(effort.rounds):
            for rows, points, block in contests.blocks(np.flatnonzero(going)):
                quadratic = block.lower_quadratic(points + centres[rows], suspect[rows], effort).moved_to(centres[rows])
                reach, centre, smaller = narrow_down(quadratic, radius[rows], centres[rows], suspect[rows])
                cleared[rows] = np.maximum(cleared[rows], reach)
                rounded = (points + centre) - points  # far from the origin, a float cannot hold every small move
                smaller += _WIDENING * radius[rows] + np.linalg.norm(rounded - centre, axis=1)
                going[rows] = again = (reach < enough * radius[rows]) & (smaller < _SHRINKAGE * suspect[rows])
                centres[rows[again]], suspect[rows[again]] = rounded[again], smaller[again]
    return cleared
