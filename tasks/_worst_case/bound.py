"""Proving that a contest's margin is positive throughout its ball."""

import numpy as np

from marginbench.tasks._common.types import Bools, Floats
from marginbench.tasks._worst_case.contests import Contests, Margins
from marginbench.tasks._worst_case.groups.base import Effort
from marginbench.tasks._worst_case.quadratic import BallMinimum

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


def proved(contests: Contests, effort: Effort) -> Bools:
    """Which of the claims hold, as far as this effort can show."""
    if contests.balls.points.shape[1] > MOST_FEATURES:
        effort = Effort(order=1, rounds=effort.rounds)
    result = np.zeros(len(contests), dtype=bool)
    for rows, points, radius, margins in contests.blocks():
        result[rows] = _positive_throughout(margins, points, radius, effort)
    return result


def _positive_throughout(margins: Margins, points: Floats, radius: Floats, effort: Effort) -> Bools:
    """Bound each margin below by a quadratic. Where that is not positive, go on with only the part where it is not.

    That part lies in a smaller ball, the *suspect* one, on which the next quadratic is closer to the margin.
    """
    result, unsettled = np.zeros(len(points), dtype=bool), np.arange(len(points))
    suspect_centre, suspect_radius = np.zeros(points.shape), radius
    for rounds_left in reversed(range(effort.rounds)):
        quadratic = margins.lower_quadratic(points + suspect_centre, suspect_radius, effort)
        minimum = BallMinimum(quadratic.moved_to(suspect_centre), radius)
        result[unsettled] = positive = minimum.bound > 0
        if positive.all() or not rounds_left:
            break
        centre, smaller = minimum.ball_with_nonpositive_part()
        rounded = (points + centre) - points  # far from the origin, a float cannot hold every small move
        centre, smaller = rounded, smaller + _WIDENING * radius + np.linalg.norm(rounded - centre, axis=1)
        if not (again := ~positive & (smaller < _SHRINKAGE * suspect_radius)).any():
            break
        margins, points, radius, unsettled = margins.take(again), points[again], radius[again], unsettled[again]
        suspect_centre, suspect_radius = centre[again], smaller[again]
    return result
