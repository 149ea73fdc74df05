"""Norms of any order, and the constants that several modules of ``mkl_newton`` share."""

import math

from marginbench.tasks._common.types import Floats

# Keeps a divisor from being zero, and is too small to change any other value.
TINY = 1e-300
# A ridge of this share of a matrix's size outweighs the rounding in factoring it.
ROUNDING = 1e-13
# Class sums below this share of the own entries' sum are rounding, and count as balanced.
BALANCE_TOLERANCE = 1e-10
# One compiled call does about this much work at most, a fraction of a second, so that Ctrl-C is heard.
CALL_WORK = 10**9


def norm(values: Floats, order: float) -> float:
    """The norm of non-negative values, scaled so that a large order cannot overflow."""
    largest = float(values.max())
    if largest == 0 or order == math.inf:
        return largest
    if order == 1:
        return float(values.sum())
    return largest * float(((values / largest) ** order).sum()) ** (1 / order)


def normalise(weights: Floats, order: float) -> Floats:
    return weights / norm(weights, order)


def dual_order(order: float) -> float:
    """The order of the dual norm."""
    return math.inf if order == 1 else 1 / (1 - 1 / order)
