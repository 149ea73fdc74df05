"""A projected-gradient search for the point of each contest's ball where its margin is least."""

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._worst_case.contests import Contests
from marginbench.tasks._worst_case.moves import inner_radius, unit_rows, within_unit_ball

# The length of each step, in radii. The first ones are long enough to cross the ball, since the worst point is nearly
# always on its surface, and the last ones refine the position there. The schedules are empirical.
QUICK_STEPS = (2.0, 2.0, 1.0)
THOROUGH_STEPS = tuple(np.geomspace(2.0, 0.2, 8))


def descend(contests: Contests, steps: tuple[float, ...], starts: Floats | None = None) -> tuple[Floats, Floats]:
    """The least margin that was found for each contest, and the point that has it.

    Each search begins at its ball's centre, or at the move ``starts[b]`` from there, in radii. On a linear model the
    first step from the centre reaches the exact worst case.
    """
    least, worst = np.full(len(contests), np.inf), contests.balls.points[contests.examples]
    for rows, centres, radius, margins in contests.blocks():
        move = np.zeros(centres.shape) if starts is None else starts[rows]
        reach = inner_radius(centres, radius)[:, None]
        tried = np.empty((len(steps) + 1, *centres.shape))
        found = np.empty(tried.shape[:2])
        for step, length in enumerate((*steps, 0.0)):
            tried[step] = centres + reach * move
            found[step], gradient = margins.evaluate(tried[step])
            move = within_unit_ball(move - length * unit_rows(gradient))
        best = np.nan_to_num(found, nan=np.inf).argmin(axis=0), np.arange(len(rows))
        least[rows], worst[rows] = found[best], tried[best]
    return least, worst
