"""The working set: the constraints near enough to their margin to take part in the Newton step.

The others have their multiplier held at 0, if they are well satisfied, or at their cost, if they are well violated.
Every margin is still looked at in every iteration, so a wrong guess costs time and never the answer.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.robust.ipm.constraints import Constraints
from marginbench.tasks._families.robust.ipm.hinges import SHARE, SLACK, SURPLUS, centred
from marginbench.tasks._families.robust.ipm.iterate import Iterate, typical_share

# A constraint that has had to come back stays for good, so the set cannot cycle.
_OUT, _IN, _STAYING = range(3)
# A constraint leaves once its margin is _FLOOR + width * sqrt(mu) from 1, and returns at _RETURN of that distance.
_FLOOR, _RETURN = 0.05, 0.5


class WorkingSet:
    """Starts with every constraint. ``active`` holds the members, in the order of an iterate's ``hinges``."""

    def __init__(self, constraints: Constraints) -> None:
        self.active = self._all = constraints
        self._index = np.arange(len(constraints.rows))
        self._states = np.full(len(constraints.rows), _IN, dtype=np.int8)
        self._shares = np.zeros(len(constraints.rows))

    def alpha(self, point: Iterate) -> Floats:
        """The multipliers of all the constraints."""
        self._shares[self._index] = point.hinges[SHARE]
        return self._shares * self._all.costs

    def members(self, values: Floats) -> Floats:
        """Of a value for each constraint, those of the set."""
        return values[self._index]

    def update(self, point: Iterate, margins: Floats, mu: float, width: float) -> Iterate:
        """Choose the set anew from all the ``margins``, and return the point with its ``hinges`` to match."""
        relative_mu = mu / typical_share(point.hinges[SHARE])
        above, below = _FLOOR + width * np.sqrt([relative_mu, mu])
        index, source = _choose(self._states, self._shares, point.hinges, margins, self._all.starts, above, below)
        variables = point.hinges.take(source, axis=1)
        if (returning := np.flatnonzero(source < 0)).size:
            # Each returns on the side that it left, even if its margin has crossed, so that its multiplier cannot jump.
            actual, satisfied = margins[index[returning]], self._shares[index[returning]] == 0
            assumed = np.where(satisfied, np.maximum(actual, 1 + 3 * relative_mu), np.minimum(actual, 1 - 3 * mu))
            variables[:, returning] = centred(assumed, mu)
        self._index, self.active = index, self._all.subset(index).compacted()
        return replace(point, hinges=variables)


@jit
def _choose(
    states: NDArray[np.int8],
    shares: Floats,
    variables: Floats,
    margins: Floats,
    starts: Ints,
    above: float,
    below: float,
) -> tuple[Ints, Ints]:
    """The new set, and the column of ``variables`` that each member had, or -1. Updates ``states`` and ``shares``."""
    index, source = np.empty(len(states), np.intp), np.empty(len(states), np.intp)
    count = column = 0
    for pair in range(len(starts) - 1):
        first, last = starts[pair], starts[pair + 1]
        # Each pair keeps a constraint, or nothing might hold its intercepts and its cone's length.
        nearest, least = first, np.inf
        for c in range(first, last):
            if abs(margins[c] - 1) < least:
                nearest, least = c, abs(margins[c] - 1)
        for c in range(first, last):
            excess = margins[c] - 1
            if states[c] == _OUT:
                if c == nearest or (excess < _RETURN * above if shares[c] == 0 else -excess < _RETURN * below):
                    states[c] = _IN if c == nearest else _STAYING
                    index[count], source[count] = c, -1
                    count += 1
                continue
            free = states[c] == _IN and c != nearest
            if free and min(excess, variables[SURPLUS, column]) > above:
                states[c], shares[c] = _OUT, 0.0
            elif free and min(-excess, variables[SLACK, column]) > below:
                states[c], shares[c] = _OUT, 1.0
            else:
                index[count], source[count] = c, column
                count += 1
            column += 1
    return index[:count], source[:count]
