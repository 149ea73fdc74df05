"""Gradient searches: for the least margin in each contest's ball, and for the nearest point where it is 0."""

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._worst_case.contests import Contests
from marginbench.tasks._worst_case.moves import inner_radius, unit_rows, within_unit_ball

# The length of each step, in radii. The first ones are long enough to cross the ball, since the worst point is nearly
# always on its surface, and the last ones refine the position there. The schedules are empirical.
QUICK_STEPS = (2.0, 2.0, 1.0)
THOROUGH_STEPS = tuple(np.geomspace(2.0, 0.2, 8))
# The steps towards the nearest rival, and the most that one multiplies the distance by where a margin is flat.
_NEAREST_STEPS, _MOST_GROWTH = 8, 3.0
_ARRIVED = 0.002  # the share of the distance that may be left to go
_BEHIND = 0.6  # after step k, a rival goes on only if it seems less than this share over k further than the nearest


def descend(contests: Contests, steps: tuple[float, ...], starts: Floats | None = None) -> tuple[Floats, Floats]:
    """The least margin that was found for each contest, and the point that has it.

    Each search begins at its ball's centre, or at the move ``starts[b]`` from there, in radii. On a linear model the
    first step from the centre reaches the exact worst case.
    """
    least, worst = np.full(len(contests), np.inf), contests.points[contests.examples]
    for rows, centres, block in contests.blocks(np.arange(len(contests))):
        move = np.zeros(centres.shape) if starts is None else starts[rows]
        reach = inner_radius(centres, block.radius[block.examples])[:, None]
        tried = np.empty((len(steps) + 1, *centres.shape))
        found = np.empty(tried.shape[:2])
        for step, length in enumerate((*steps, 0.0)):
            tried[step] = centres + reach * move
            found[step], gradient = block.evaluate(tried[step])
            move = within_unit_ball(move - length * unit_rows(gradient))
        best = np.nan_to_num(found, nan=np.inf).argmin(axis=0), np.arange(len(rows))
        least[rows], worst[rows] = found[best], tried[best]
    return least, worst


def nearest_rivals(contests: Contests, least: Floats) -> tuple[Ints, Floats, Floats]:
    """For each example: the contest that seems lost soonest, at what distance, and one at which some contest was.

    It is Newton's method on the length of the move, which turns down the slope meanwhile. ``least`` is a distance
    within which each contest is safe. The last result is infinite if the search got nowhere.
    """
    estimates, lengths, found = least.copy(), np.zeros(len(contests)), np.full(len(contests.points), np.inf)
    directions, going = np.zeros((len(contests), contests.points.shape[1])), np.arange(len(contests))
    for step in range(1, _NEAREST_STEPS + 1):
        for rows, centres, block in contests.blocks(going):
            value, gradient = block.evaluate(centres + lengths[rows, None] * directions[rows])
            length, ahead = lengths[rows], value / np.linalg.norm(gradient, axis=1)
            arrived = ahead < _ARRIVED * length
            np.minimum.at(found, block.examples[arrived], (length + 2 * np.maximum(ahead, 0))[arrived])
            estimates[rows] = np.fmax(length + ahead, np.maximum(length / 2, least[rows]))
            lengths[rows] = np.minimum(estimates[rows], _MOST_GROWTH * np.maximum(length, least[rows]))
            directions[rows] = unit_rows(directions[rows] - 2 * unit_rows(gradient))
        nearest = contests.lowest(estimates)
        going = np.flatnonzero(estimates <= (1 + _BEHIND / step) * estimates[nearest[contests.examples]])
    return nearest, lengths[nearest], found
