"""Which multipliers ``mkl_newton`` works on: pairs of an example and a class."""

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Bools, Floats, Ints

_NEW_RIVALS = 3
# An entry this close to moving, in units of the margin, is likely to move once others have.
_NEARLY = 0.05


class Selector:
    """The working set of one solve. It only grows, which rules out cycling, until its blocks fill ``budget`` bytes."""

    def __init__(self, upper: Floats, budget: float) -> None:
        self._upper, self._budget = upper, budget
        self._chosen = np.zeros(upper.shape, dtype=bool)
        self._wanted = np.zeros(upper.shape, dtype=bool)
        self._violations = np.zeros(len(upper))
        self._free = np.zeros(len(upper), dtype=bool)
        self._first = max(600, min(3 * upper.shape[1] ** 2, 5000), upper.shape[1])
        self._passes = 0
        self.growing = self.trimmed = False

    def survey(self, alpha: Floats, gradient: Floats, nearly: float = _NEARLY) -> float:
        """Note which entries are within ``nearly`` of moving, and return the relative error of ``alpha``."""
        return _survey(alpha, gradient, self._upper, nearly, self._wanted, self._violations, self._free)

    def choose(self, alpha: Floats, gradient: Floats) -> Bools:
        """The next working set, shape (n, K). It at most doubles, since most violations vanish with the worst."""
        chosen = self._chosen | self._wanted
        self._passes += 1
        self.growing = self.trimmed = False
        size = np.count_nonzero(chosen)
        if size > max(self._first, np.count_nonzero(alpha)):
            self._postpone(chosen)
        if 8 * size**2 > self._budget and _block_bytes(chosen) > self._budget:
            self.survey(alpha, gradient, 0.0)
            chosen &= self._wanted
            # The worst examples cannot move alone, since the classes must balance: mix in a sample of the free ones.
            ranks, spread = np.argsort(self._worst_first()) / len(chosen), scatter(len(chosen), self._passes)
            trim(chosen, np.argsort(np.where(self._free, np.minimum(ranks, spread), ranks)), self._budget)
            self.growing, self.trimmed = False, True
        if not chosen.any():
            chosen[self._violations.argmax()] = True
        self._chosen = chosen
        return chosen

    def _postpone(self, chosen: Bools) -> None:
        """Leave out the mildest new examples, if they have more entries than the known ones."""
        ones = np.ones(chosen.shape[1])
        sizes, known = chosen @ ones, self._free | (self._chosen @ ones > 0)
        old = sizes @ known
        room = max(self._first, old)
        if sizes.sum() - old > room:
            order = self._worst_first()
            new = order[~known[order]]
            late = new[sizes[new].cumsum() > room]
            chosen[late] = False
            self.growing = self._violations[late[0]] > 0

    def _worst_first(self) -> Ints:
        return np.argsort(-self._violations * (1 + 1e-3 * scatter(len(self._violations))), kind="stable")


def scatter(count: int, turn: int = 0) -> Floats:
    """Numbers that fill [0, 1) evenly over any run of examples, and differently on each turn."""
    return (np.arange(count) * 0.6180339887498949 + turn * 0.4142135623730951) % 1


def trim(chosen: Bools, order: Ints, budget: float) -> None:
    """Drop examples from the end of ``order`` until the blocks fit in ``budget`` bytes."""
    kept = len(order)
    while _block_bytes(chosen) > budget and kept > 2:
        kept = int(0.95 * kept)
        chosen[order[kept:]] = False


def _block_bytes(chosen: Bools) -> float:
    sizes = np.ones(len(chosen)) @ chosen
    return 8 * float(sizes @ sizes)


@jit
def _survey(
    alpha: Floats, gradient: Floats, upper: Floats, nearly: float, wanted: Bools, violations: Floats, free: Bools
) -> float:
    """At the optimum, every entry below its bound has the greatest gradient of its row."""
    classes = alpha.shape[1]
    mass = rival_gap = own_gap = own_violation = 0.0
    best = np.zeros(classes + _NEW_RIVALS)
    for i in range(len(alpha)):
        top, bottom, loose = -np.inf, np.inf, 0
        for u in range(classes):
            top = max(top, gradient[i, u])
            if alpha[i, u] < upper[i, u]:
                bottom = min(bottom, gradient[i, u])
                loose += 1
        # Only the strongest of the idle rivals enter: a few, or twice as many as it already has.
        entering = max(_NEW_RIVALS, 2 * loose - 2) if 2 * loose < classes else classes
        for rank in range(entering):
            best[rank] = bottom - nearly
        for u in range(classes):
            value = gradient[i, u]
            if value > best[entering - 1] and alpha[i, u] == upper[i, u] == 0:
                for rank in range(entering):
                    best[rank], value = max(best[rank], value), min(best[rank], value)
        threshold = best[entering - 1]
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
            wanted[i, u] = needed and violations[i] >= -nearly
    mass = max(mass, 1e-300)
    return rival_gap / mass + min(own_gap / mass, 2 * own_violation)
