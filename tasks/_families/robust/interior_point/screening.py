"""The working set: the constraints whose margin is near enough to 1 to take part in the Newton step.

The others have their multiplier held at 0, if they are well satisfied, or at their cost, if they are well violated.
Every margin is still computed in every iteration, so a wrong guess costs time but cannot change the answer.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.robust.interior_point.constraints import MarginConstraints
from marginbench.tasks._families.robust.interior_point.hinges import (
    SHARE,
    SLACK,
    SURPLUS,
    on_central_path,
    typical_share,
)
from marginbench.tasks._families.robust.interior_point.iterate import InteriorPointIterate

# The states of a constraint. One that has had to return stays in for good, so that the set cannot cycle.
_OUT, _IN, _IN_FOR_GOOD = range(3)
# The column of a returning constraint in the old iterate's hinges, where it has none.
_NO_COLUMN = -1

# The three values below are empirical.
# A constraint leaves when its margin is further from 1 than this plus width * sqrt(mu). Without this term, the last
# iterations would drop constraints that a small step can violate.
_MIN_LEAVING_DISTANCE = 0.05
# It returns at this share of that distance, so that a small move does not bring it straight back.
_RETURNING_SHARE = 0.5
# It returns as if its margin were at least this many mu from 1, on the side where it left. Its multiplier then starts
# near the value at which it was held, even if the margin has crossed 1 since.
_RETURNING_OFFSET = 3


class ConstraintWorkingSet:
    """Tracks which constraints are in the working set. At first, all are.

    Attributes:
        active: The members, in the order of the columns of an iterate's ``hinges``.
    """

    def __init__(self, constraints: MarginConstraints) -> None:
        self.active = self._all = constraints
        self._members = np.arange(len(constraints.rows))
        self._states = np.full(len(constraints.rows), _IN, dtype=np.int8)
        # Outside the set, a constraint's entry is the 0 or 1 at which its share is held.
        self._shares = np.zeros(len(constraints.rows))

    def alpha(self, point: InteriorPointIterate) -> Floats:
        """The multipliers of all the constraints, in the set or not."""
        self._shares[self._members] = point.hinges[SHARE]
        return self._shares * self._all.costs

    def select(self, values: Floats) -> Floats:
        """The members' entries of an array that has one for every constraint."""
        return values[self._members]

    def update(self, point: InteriorPointIterate, margins: Floats, mu: float, width: float) -> InteriorPointIterate:
        """Choose the set anew from all the ``margins``, and return the point with its ``hinges`` to match."""
        # A support vector's surplus is about mu / share, so where all shares are small it needs a wider band.
        relative_mu = mu / typical_share(point.hinges[SHARE])
        above, below = _MIN_LEAVING_DISTANCE + width * np.sqrt([relative_mu, mu])
        members, old_columns = _choose_members(
            self._states, self._shares, point.hinges, margins, self._all.starts, above, below
        )
        hinges = point.hinges.take(old_columns, axis=1)
        if (returning := np.flatnonzero(old_columns == _NO_COLUMN)).size:
            actual, was_satisfied = margins[members[returning]], self._shares[members[returning]] == 0
            assumed = np.where(
                was_satisfied,
                np.maximum(actual, 1 + _RETURNING_OFFSET * relative_mu),
                np.minimum(actual, 1 - _RETURNING_OFFSET * mu),
            )
            hinges[:, returning] = on_central_path(assumed, mu)
        self._members, self.active = members, self._all.subset(members).compacted()
        return replace(point, hinges=hinges)


@jit
def _choose_members(
    states: NDArray[np.int8],
    shares: Floats,
    hinges: Floats,
    margins: Floats,
    starts: Ints,
    above: float,
    below: float,
) -> tuple[Ints, Ints]:
    """The new members, and the column of ``hinges`` that each had. Updates ``states`` and ``shares`` in place.

    A member leaves when its margin is more than ``above`` over 1 or ``below`` under it, and its own surplus or slack
    says the same.
    """
    members, old_columns = np.empty(len(states), np.intp), np.empty(len(states), np.intp)
    count = column = 0
    for pair in range(len(starts) - 1):
        start, stop = starts[pair], starts[pair + 1]
        # Each pair keeps the constraint nearest to a margin of 1. With none, its intercepts and its t_ij could be
        # left undetermined.
        nearest, least_distance = start, np.inf
        for c in range(start, stop):
            if abs(margins[c] - 1) < least_distance:
                nearest, least_distance = c, abs(margins[c] - 1)
        for c in range(start, stop):
            excess = margins[c] - 1
            if states[c] == _OUT:
                is_near = excess < _RETURNING_SHARE * above if shares[c] == 0 else -excess < _RETURNING_SHARE * below
                if c == nearest or is_near:
                    states[c] = _IN if c == nearest else _IN_FOR_GOOD
                    members[count], old_columns[count] = c, _NO_COLUMN
                    count += 1
                continue
            may_leave = states[c] == _IN and c != nearest
            if may_leave and min(excess, hinges[SURPLUS, column]) > above:
                states[c], shares[c] = _OUT, 0.0
            elif may_leave and min(-excess, hinges[SLACK, column]) > below:
                states[c], shares[c] = _OUT, 1.0
            else:
                members[count], old_columns[count] = c, column
                count += 1
            column += 1
    return members[:count], old_columns[:count]
