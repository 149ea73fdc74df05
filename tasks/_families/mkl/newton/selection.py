"""Choosing the working set: the entries of alpha that the SVM's next pass may change."""

from typing import NamedTuple

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.memory import FLOAT_BYTES
from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._families.mkl.newton.numerics import TINY

# Most examples end with few non-zero entries, so a pass adds only this many wrong classes to one that has few.
_NEW_WRONG_CLASSES = 3
# An entry this close to moving, in units of the margin, is likely to move once others have.
_NEAR_VIOLATION = 0.02
# The entries that any pass may add: a few for each pair of classes, within these limits. A smaller set would cost
# more in passes than it saves in each.
_ALLOWANCE_PER_CLASS_PAIR = 3
_MIN_ALLOWANCE = 600
_MAX_ALLOWANCE = 5000
# Violations are perturbed by this share, so that ties (all of them, at a cold start) do not follow the rows' order.
_TIE_BREAKING = 1e-3
# Each round of trimming keeps this share of the examples, so that the set ends only a little below its budget.
_TRIM_RATIO = 0.95
# A set that is cut down to fit has about this many examples from a sample for each of the worst.
_SAMPLED_PER_WORST = 3
# The fractional part of the golden ratio, whose multiples spread evenly modulo 1.
_GOLDEN_FRACTION = 0.6180339887498949


class DualQuadratic(NamedTuple):
    """Minus the SVM's dual objective, as a quadratic about ``alpha``. The first three have shape (n, K).

    Attributes:
        curvatures: What the loss adds to the Hessian's diagonal at each example's own entry.
    """

    alpha: Floats
    gradient: Floats
    upper: Floats
    curvatures: Floats


class OptimalityCheck(NamedTuple):
    """How far alpha is from the SVM's optimum, where every loose entry has the greatest gradient of its row.

    Attributes:
        error: An estimate of the relative duality gap.
        wanted: The entries that are worth optimising, shape (n, K).
        violations: By how much each example violates the condition. It is negative if it has room to spare.
        free: Whether each example has at least two loose entries.
    """

    error: float
    wanted: Bools
    violations: Floats
    free: Bools


def check_optimality(point: DualQuadratic, near: float = _NEAR_VIOLATION) -> OptimalityCheck:
    """Check the point's alpha. Entries within ``near`` of violating the condition are wanted too."""
    alpha = point.alpha
    wanted, violations, free = np.empty(alpha.shape, bool), np.empty(len(alpha)), np.empty(len(alpha), bool)
    return OptimalityCheck(_check(point, near, wanted, violations, free), wanted, violations, free)


class WorkingSetSelector:
    """The working set of one solve. It only grows, which rules out cycling, until its blocks fill ``budget`` bytes.

    Attributes:
        growing: Whether the latest set left violating examples for a later pass.
        trimmed: Whether the latest set was cut down to fit in the budget.
    """

    def __init__(self, shape: tuple[int, ...], budget: float) -> None:
        self._budget, self._chosen = budget, np.zeros(shape, dtype=bool)
        n_classes = shape[1]
        self._allowance = max(_MIN_ALLOWANCE, min(_ALLOWANCE_PER_CLASS_PAIR * n_classes**2, _MAX_ALLOWANCE), n_classes)
        self._passes = 0
        self.growing = self.trimmed = False

    def choose(self, check: OptimalityCheck, point: DualQuadratic) -> Bools:
        """The next working set, shape (n, K). It at most doubles, since fixing the worst violations removes most."""
        chosen = self._chosen | check.wanted
        self._passes += 1
        self.growing = self.trimmed = False
        size = np.count_nonzero(chosen)
        if size > max(self._allowance, int(np.count_nonzero(point.alpha))):
            self._postpone_mildest(chosen, check)
        # The first test is a cheap upper bound on the second.
        if FLOAT_BYTES * size**2 > self._budget and _block_bytes(chosen) > self._budget:
            self._fit_budget(chosen, check_optimality(point, near=0.0))
        if not chosen.any():
            chosen[check.violations.argmax()] = True
        self._chosen = chosen
        return chosen

    def _postpone_mildest(self, chosen: Bools, check: OptimalityCheck) -> None:
        """Leave out the new examples with the least violations, if the new have more entries than the known ones."""
        ones = np.ones(chosen.shape[1])
        sizes, known = chosen @ ones, check.free | (self._chosen @ ones > 0)
        known_size = sizes @ known
        room = max(self._allowance, known_size)
        if sizes.sum() - known_size > room:
            order = _worst_first(check.violations)
            new = order[~known[order]]
            postponed = new[sizes[new].cumsum() > room]
            chosen[postponed] = False
            self.growing = check.violations[postponed[0]] > 0

    def _fit_budget(self, chosen: Bools, check: OptimalityCheck) -> None:
        """Keep only the entries that ``check`` wants, and of those only as many as fit in memory."""
        chosen &= check.wanted
        # The worst examples alone would overshoot, since those that would hold them back are fixed. So they take only
        # a part of the room, and a sample of all the wanted examples takes the rest.
        ranks = np.argsort(_worst_first(check.violations)) / max(int(chosen.any(axis=1).sum()), 1)
        sampled_ranks = np.random.default_rng(self._passes).random(len(chosen))
        trim(chosen, np.argsort(np.minimum(_SAMPLED_PER_WORST * ranks, sampled_ranks)), self._budget)
        self.growing, self.trimmed = False, True


def quasi_random(count: int) -> Floats:
    """A sequence in [0, 1), of which any run of consecutive terms is spread evenly."""
    return np.arange(count, dtype=np.float64) * _GOLDEN_FRACTION % 1


def trim(chosen: Bools, order: Ints, budget: float) -> None:
    """Drop examples from the end of ``order`` until the blocks fit in ``budget`` bytes, or at most two are left."""
    kept = len(order)
    while _block_bytes(chosen) > budget and kept > 2:
        kept = int(_TRIM_RATIO * kept)
        chosen[order[kept:]] = False


def _worst_first(violations: Floats) -> Ints:
    return np.argsort(-violations * (1 + _TIE_BREAKING * quasi_random(len(violations))), kind="stable")


def _block_bytes(chosen: Bools) -> float:
    sizes = np.ones(len(chosen)) @ chosen
    return FLOAT_BYTES * float(sizes @ sizes)


@jit
def _check(point: DualQuadratic, near: float, wanted: Bools, violations: Floats, free: Bools) -> float:
    """Fill in the arrays of an ``OptimalityCheck``, and return its error."""
    alpha, gradient, upper, curvatures = point
    n_classes = alpha.shape[1]
    own_sum = wrong_gap = own_gap = own_violation = 0.0
    largest = np.zeros(n_classes + _NEW_WRONG_CLASSES)
    for i in range(len(alpha)):
        greatest, least_loose, n_loose = -np.inf, np.inf, 0
        for u in range(n_classes):
            greatest = max(greatest, gradient[i, u])
            if alpha[i, u] < upper[i, u]:
                least_loose = min(least_loose, gradient[i, u])
                n_loose += 1

        # Of the wrong-class entries at zero, those with the largest gradients enter: a few, or twice as many as are
        # in use. An insertion sort finds the least gradient that qualifies.
        entering = max(_NEW_WRONG_CLASSES, 2 * n_loose - 2) if 2 * n_loose < n_classes else n_classes
        for rank in range(entering):
            largest[rank] = least_loose - near
        for u in range(n_classes):
            value = gradient[i, u]
            if value > largest[entering - 1] and alpha[i, u] == upper[i, u] == 0:
                for rank in range(entering):
                    largest[rank], value = max(largest[rank], value), min(largest[rank], value)
        threshold = largest[entering - 1]

        # The duality gap is the sum, over the entries, of the slack times the gradient's shortfall. A loss with
        # curvature stops an own entry before its bound.
        greatest_at_bound = -np.inf
        for u in range(n_classes):
            slack, shortfall = upper[i, u] - alpha[i, u], greatest - gradient[i, u]
            if slack <= 0:
                greatest_at_bound = max(greatest_at_bound, gradient[i, u])
            if upper[i, u] == 0:
                wrong_gap += slack * shortfall
            else:
                own_sum += alpha[i, u]
                own_gap += min(slack, shortfall / (2 * curvatures[i] + TINY)) * shortfall
                own_violation = max(own_violation, shortfall * (slack > 0))

        free[i] = n_loose > 1
        violations[i] = greatest - least_loose if free[i] else greatest_at_bound - least_loose
        for u in range(n_classes):
            needed = upper[i, u] > 0 or alpha[i, u] < 0 or gradient[i, u] >= threshold
            wanted[i, u] = needed and violations[i] >= -near
    own_sum = max(own_sum, TINY)
    # An own entry's slack is about C, which can be huge. But scaling the model by 1 + own_violation removes that
    # part of the gap, and raises the quadratic regulariser by a share of only twice as much.
    return wrong_gap / own_sum + min(own_gap / own_sum, 2 * own_violation)
