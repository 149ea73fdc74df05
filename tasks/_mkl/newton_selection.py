"""Which multipliers ``mkl_newton`` works on: pairs of an example and a class."""

import numpy as np

from marginbench.tasks._jit import jit
from marginbench.tasks._types import Bools, Floats

_FIRST_ENTRIES = 600
_NEW_RIVALS = 3
# An entry this close to moving, in units of the margin, is likely to move once others have.
_NEARLY = 0.1


class Selector:
    """The working set of one solve. It only grows, which rules out cycling, until its blocks fill ``budget`` bytes."""

    def __init__(self, upper: Floats, budget: float) -> None:
        self._upper, self._budget = upper, budget
        self._chosen = np.zeros(upper.shape, dtype=bool)
        self._wanted = np.zeros(upper.shape, dtype=bool)
        self._violations = np.zeros(len(upper))
        self._free = np.zeros(len(upper), dtype=bool)
        self.growing = False

    def survey(self, alpha: Floats, gradient: Floats) -> float:
        """Note which entries could move, and return the relative error of ``alpha``."""
        return _survey(alpha, gradient, self._upper, self._wanted, self._violations, self._free)

    def choose(self) -> Bools:
        """The next working set, shape (n, K). It at most doubles, since most violations vanish with the worst."""
        known = self._free | self._chosen.any(axis=1)
        chosen = self._chosen | self._wanted
        # Multiples of the golden ratio break ties evenly over the rows, however those are sorted.
        spread = np.arange(len(chosen)) * 0.6180339887498949 % 1
        order = np.argsort(-self._violations * (1 + 1e-3 * spread), kind="stable")
        sizes = chosen.sum(axis=1)
        new = order[~known[order]]
        late = new[np.cumsum(sizes[new]) > max(_FIRST_ENTRIES, sizes[known].sum(), chosen.shape[1])]
        chosen[late] = False
        self.growing = bool(len(late)) and self._violations[late[0]] > 0
        kept = len(order)
        while self._bytes(chosen) > self._budget and kept > 2:
            kept = int(0.9 * kept)
            chosen[order[kept:]] = False
            self.growing = False
        chosen[order[0]] |= not chosen.any()
        self._chosen = chosen
        return chosen

    @staticmethod
    def _bytes(chosen: Bools) -> float:
        return 8.0 * np.square(chosen.sum(axis=0)).sum()


@jit
def _survey(alpha: Floats, gradient: Floats, upper: Floats, wanted: Bools, violations: Floats, free: Bools) -> float:
    """At the optimum, every entry below its bound has the greatest gradient of its row."""
    classes = alpha.shape[1]
    mass = rival_gap = own_gap = own_violation = 0.0
    best = np.empty(_NEW_RIVALS)
    for i in range(len(alpha)):
        top, bottom, loose = -np.inf, np.inf, 0
        for rank in range(_NEW_RIVALS):
            best[rank] = -np.inf
        for u in range(classes):
            value = gradient[i, u]
            top = max(top, value)
            if alpha[i, u] < upper[i, u]:
                bottom = min(bottom, value)
                loose += 1
            elif upper[i, u] == 0:
                for rank in range(_NEW_RIVALS):
                    best[rank], value = max(best[rank], value), min(best[rank], value)
        threshold = max(best[-1], bottom - _NEARLY)
        nearest = -np.inf
        for u in range(classes):
            slack, shortfall = upper[i, u] - alpha[i, u], top - gradient[i, u]
            if slack <= 0:
                nearest = max(nearest, gradient[i, u])
            if upper[i, u] == 0:
                rival_gap += slack * shortfall
            else:
                mass += alpha[i, u]
                own_gap += slack * shortfall
                own_violation = max(own_violation, shortfall * (slack > 0))
        free[i] = loose > 1
        violations[i] = top - bottom if free[i] else nearest - bottom
        for u in range(classes):
            needed = upper[i, u] > 0 or alpha[i, u] < 0 or gradient[i, u] >= threshold
            wanted[i, u] = needed and violations[i] > -_NEARLY
    mass = max(mass, 1e-300)
    return rival_gap / mass + min(own_gap / mass, 2 * own_violation)
