"""Minimising over a working set: coordinate descent, then semismooth Newton if that is slow (low rank, a large C)."""

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.mkl.newton.balancing import balanced_alpha
from marginbench.tasks._families.mkl.newton.duplicates import step_duplicates
from marginbench.tasks._families.mkl.newton.semismooth import semismooth_newton
from marginbench.tasks._families.mkl.newton.subproblem import WorkingSetQP

# The epochs before the rate is first looked at, which are enough for most working sets. Each later run doubles them.
_FIRST_EPOCHS = 50
# Descent stops here however costly Newton's method looks, since that cost is only an estimate.
_MAX_EPOCHS = 5000
# The rate is noisy at first, so even a slow descent may use this share of the cost of Newton's method.
_SLOW_DESCENT_SHARE = 0.2
# If descent reaches its goal and the classes still cannot be balanced, the goal is divided by this.
_GOAL_TIGHTENING = 4

# A rough model of running time, in about the time of one multiply-add. Only the ratio of the two methods matters.
_TYPICAL_NEWTON_STEPS = 80
_STEP_OVERHEAD = 1e6  # Python's share of a Newton step
_STEP_COST_PER_VALUE = 4  # its products with the blocks
_FACTORING_SPEEDUP = 20  # LAPACK factors a system of m unknowns at a cost of m^3 over this
_ITERATIVE_OVERHEAD = 5e9  # conjugate gradients only take over from a factorisation of about this cost
_ITERATIVE_COST_PER_VALUE = 200  # their products with the blocks
_EPOCH_COST_PER_VALUE = 0.5  # an epoch skips many steps, and so many rows of the blocks
_EPOCH_COST_PER_ENTRY = 100  # its projections


def minimise(qp: WorkingSetQP, accuracy: float) -> tuple[Floats, bool]:
    """The minimiser to ``accuracy``, with balanced classes if possible, and whether it took Newton's method.

    Coordinate descent goes on while its rate suggests that it is the cheaper. Costs are counted, not timed, so that
    results do not depend on the machine's load.
    """
    step_duplicates(qp.layout, qp.alpha, qp.gradient, qp.flat_blocks, qp.upper)
    spent, epochs, error, goal = 0, _FIRST_EPOCHS, np.inf, accuracy
    while True:
        if qp.descend(goal, epochs):
            if (alpha := balanced_alpha(qp)) is not None:
                return alpha, False
            goal /= _GOAL_TIGHTENING
        spent, previous, error = spent + epochs, error, qp.error()
        allowed = min(_newton_cost(qp), _MAX_EPOCHS)
        # Would the last run's linear rate reach the goal within the allowed epochs?
        fast_enough = 0 < error < previous and np.log(error / goal) * epochs <= np.log(previous / error) * allowed
        if spent >= allowed * (1 if fast_enough else _SLOW_DESCENT_SHARE):
            break
        epochs = spent
    semismooth_newton(qp, accuracy)
    alpha = balanced_alpha(qp)
    return qp.alpha if alpha is None else alpha, True


def _newton_cost(qp: WorkingSetQP) -> float:
    """Roughly what Newton's method would cost, in epochs of coordinate descent."""
    values, unknowns = len(qp.flat_blocks), int(np.count_nonzero(qp.alpha < qp.upper)) - len(qp.examples)
    factoring = unknowns**3 / _FACTORING_SPEEDUP
    iterating = _ITERATIVE_OVERHEAD + _ITERATIVE_COST_PER_VALUE * values
    step = _STEP_OVERHEAD + _STEP_COST_PER_VALUE * values + min(factoring, iterating)
    epoch = _EPOCH_COST_PER_VALUE * values + _EPOCH_COST_PER_ENTRY * len(qp.alpha)
    return _TYPICAL_NEWTON_STEPS * step / epoch
