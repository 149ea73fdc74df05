"""Choosing the working set: the examples that the SVM's next pass may change."""

from typing import NamedTuple

import numpy as np

from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._families.mkl.newton.numerics import TINY
from marginbench.tasks._families.mkl.newton.quadratic import DualQuadratic

# An example this close to moving, in units of the margin, is likely to move once others have.
_NEAR_VIOLATION = 0.1
# The examples that any pass may add. A smaller set would cost more in passes than it saves in each.
_ALLOWANCE = 600
# Violations are perturbed by this share, so that ties (all of them, at a cold start) do not follow the rows' order.
_TIE_BREAKING = 1e-3
# A set that is cut down to fit has about this many examples from a sample for each of the worst.
_SAMPLED_PER_WORST = 3


class OptimalityCheck(NamedTuple):
    """How far alpha is from the SVM's optimum, where every loose entry has the greatest gradient of its example.

    Attributes:
        error: An estimate of the relative duality gap.
        violations: By how much each example violates the condition. It is negative if it has room to spare.
        free: Whether each example has at least two loose entries.
    """

    error: float
    violations: Floats
    free: Bools


class WorkingSetChoice(NamedTuple):
    """A working set's examples, in order. ``growing`` and ``trimmed`` say why violating ones were left out, if any."""

    examples: Ints
    growing: bool
    trimmed: bool


def check_optimality(point: DualQuadratic) -> OptimalityCheck:
    alpha, gradient, slack = point.alpha, point.gradient, point.upper - point.alpha
    loose = slack > 0
    free, greatest = loose.sum(axis=0) > 1, gradient.max(axis=0)
    violations = np.where(free, greatest, np.where(loose, -np.inf, gradient).max(axis=0))
    violations -= np.where(loose, gradient, np.inf).min(axis=0)

    # The duality gap is the sum, over the entries, of the slack times the gradient's shortfall. A loss with curvature
    # stops an own entry before its bound.
    shortfalls, own = greatest - gradient, (point.labels, np.arange(len(greatest)))
    own_shortfalls, own_slack, own_sum = shortfalls[own], slack[own], max(alpha[own].sum(), TINY)
    shortfalls[own] = 0.0
    own_gap = np.minimum(own_slack, own_shortfalls / (2 * point.curvatures + TINY)) @ own_shortfalls
    # An own entry's slack is about C, which can be huge. But scaling the model by 1 + the largest shortfall removes
    # that part of the gap, and raises the quadratic regulariser by a share of only twice as much.
    own_gap = min(own_gap, 2 * own_sum * (own_shortfalls * (own_slack > 0)).max())
    return OptimalityCheck(float((np.vdot(slack, shortfalls) + own_gap) / own_sum), violations, free)


def choose_working_set(check: OptimalityCheck, previous: Ints, most: int, seed: int) -> WorkingSetChoice:
    """Up to ``most`` examples that violate the optimality condition, or nearly do.

    Those that are free or in the ``previous`` set at most double, since fixing the worst violations removes most.
    """
    violations, known = check.violations, check.free.copy()
    known[previous] = True
    wanted = violations >= min(-_NEAR_VIOLATION, violations.max())
    n_known = int(np.count_nonzero(wanted & known))
    size = n_known + max(_ALLOWANCE, n_known)
    if np.count_nonzero(wanted) <= min(size, most):
        return WorkingSetChoice(np.flatnonzero(wanted), growing=False, trimmed=False)

    candidates = np.flatnonzero(wanted)
    draws = np.random.default_rng(seed).random(len(candidates))
    ranks = -violations[candidates] * (1 + _TIE_BREAKING * draws)
    if trimmed := size > most:
        # The worst examples alone would overshoot, since those that would hold them back are fixed. So they take only
        # a part of the room, and a sample of those that are free or violating takes the rest.
        ranks = np.minimum(_SAMPLED_PER_WORST * ranks.argsort().argsort() / len(ranks), draws) + (ranks > 0)
    else:
        ranks[known[candidates]] = -np.inf
    chosen, postponed = np.split(candidates[ranks.argsort(kind="stable")], [min(size, most)])
    return WorkingSetChoice(np.sort(chosen), growing=not trimmed and violations[postponed[0]] > 0, trimmed=trimmed)
