"""The proximal method of multipliers on a working set, with each proximal step found by semismooth Newton.

A proximal step minimises the QP plus ``ridge * |alpha - qp.alpha|^2 / 2``. A smaller ridge gives a longer step, which
takes more Newton steps to find.
"""

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.mkl.newton.balancing import balanced_alpha
from marginbench.tasks._families.mkl.newton.face import WorkingSetFace
from marginbench.tasks._families.mkl.newton.numerics import PROGRESS_RATIO
from marginbench.tasks._families.mkl.newton.subproblem import WorkingSetQP

# The limits on proximal steps: in all, and in a row without progress, as when rounding limits the accuracy.
_MAX_ROUNDS = 60
_MAX_IDLE_ROUNDS = 8
# A proximal step that needs this many Newton steps was too long. It is tried again with the ridge times the growth.
_MAX_NEWTON_STEPS = 25
_RIDGE_GROWTH = 10
# The first ridge is this times the error over the size of alpha, so that the first step moves alpha by about a tenth.
_FIRST_RIDGE_FACTOR = 10
# The size of alpha is taken as at least this share of C, since alpha may be zero.
_MIN_ALPHA_SHARE = 1e-9
# A ridge below this share of the Hessian's median diagonal would be lost to rounding.
_MIN_RIDGE_SHARE = 1e-13
# The fewer Newton steps a round took, the more the ridge is divided by: (at most this many steps, the divisor).
_RIDGE_DECAYS = ((3, 10), (8, 4), (_MAX_NEWTON_STEPS, 1.5))
# Unlike descent, Newton's method is not slowed by a large penalty on the class sums, so it adds this multiple of it.
_EXTRA_PENALTY_FACTOR = 30
# A proximal step may be inexact: its error in the gradient may be this share of the proximal term's gradient.
_INEXACTNESS = 0.5

# The line search stops after this many trials, or when the slope has shrunk to this share of the first.
_MAX_TRIALS = 30
_FLAT_SLOPE_RATIO = 0.1
# Each trial lies at least this share into the bracket, since a sharp kink would hold it at the lower end.
_MIN_BRACKET_SHARE = 0.02


def semismooth_newton(qp: WorkingSetQP, accuracy: float) -> None:
    """Move ``qp`` by ever longer proximal steps, until it reaches ``accuracy`` or stops making progress."""
    error = least_error = qp.error()
    alpha_size = max(np.abs(qp.alpha).max(), _MIN_ALPHA_SHARE * qp.upper.max())
    min_ridge = _MIN_RIDGE_SHARE * np.median(qp.diagonal)
    ridge = max(_FIRST_RIDGE_FACTOR * min(error, 1.0) / alpha_size, min_ridge)
    idle_rounds = 0
    for _ in range(_MAX_ROUNDS):
        extra_penalty = _EXTRA_PENALTY_FACTOR * qp.penalty + ridge
        alpha, steps = _proximal_step(qp, ridge, extra_penalty)
        if steps == _MAX_NEWTON_STEPS:
            ridge *= _RIDGE_GROWTH
            continue
        qp.move_to(alpha)
        qp.shift_multipliers((qp.penalty + extra_penalty) * qp.imbalance)
        error = qp.error()
        if error <= accuracy and (balanced := balanced_alpha(qp)) is not None:
            qp.move_to(balanced)
            if qp.error() <= accuracy:
                return
        idle_rounds = 0 if error < PROGRESS_RATIO * least_error else idle_rounds + 1
        least_error = min(least_error, error)
        if idle_rounds >= _MAX_IDLE_ROUNDS:
            return
        for max_steps, decay in _RIDGE_DECAYS:
            if steps <= max_steps:
                ridge = max(ridge / decay, min_ridge)
                break


def _proximal_step(qp: WorkingSetQP, ridge: float, extra_penalty: float) -> tuple[Floats, int]:
    """Alpha after one proximal step, and the number of Newton steps that it took.

    With H the Hessian and g the gradient, both with the extra penalty, the move solves the piecewise linear equation
    ``qp.alpha + move = project(target)``, where ``target = qp.alpha - (g + H @ move) / ridge``.
    """

    def multiply(vector: Floats) -> Floats:
        return qp.multiply(vector) + extra_penalty * qp.class_sums(vector)[qp.classes]

    move = np.zeros(len(qp.alpha))
    target = qp.alpha - (qp.gradient + extra_penalty * qp.imbalance[qp.classes]) / ridge
    for steps in range(_MAX_NEWTON_STEPS):
        alpha = qp.project(target)
        residual = alpha - qp.alpha - move
        gradient_error = multiply(residual)
        if steps and np.abs(gradient_error).max() <= _INEXACTNESS * ridge * np.abs(alpha - qp.alpha).max():
            return alpha, steps
        loose = alpha < qp.upper
        direction = residual - WorkingSetFace(qp, loose).solve(gradient_error, ridge, extra_penalty)
        product = multiply(direction)
        length = _step_length(qp, target, qp.alpha + move, direction, product, ridge, -float(product @ residual))
        move += length * direction
        target -= length / ridge * product
        if length == 1 and np.array_equal(qp.project(target) < qp.upper, loose):
            # The same entries are loose, so the equation was linear and the step exact. Take alpha from the move,
            # since dividing by the ridge magnified the rounding in the target. The other entries go to their bounds.
            return qp.project(np.where(loose, qp.alpha + move, qp.upper + 1)), steps + 1
    return alpha, _MAX_NEWTON_STEPS


def _step_length(
    qp: WorkingSetQP,
    target: Floats,
    start: Floats,
    direction: Floats,
    product: Floats,
    ridge: float,
    first_slope: float,
) -> float:
    """A length in (0, 1] near the minimum, along ``direction``, of the convex function behind the step's equation.

    ``product`` is ``H @ direction``. The zero of the slope is found by false position. Halving the slope at the end
    that stays keeps the bracket shrinking from both sides.
    """
    low, high, low_slope, high_slope, length = 0.0, 1.0, first_slope, 0.0, 1.0
    for _ in range(_MAX_TRIALS):
        slope = float(product @ (start + length * direction - qp.project(target - length / ridge * product)))
        if first_slope >= 0 or abs(slope) <= -_FLAT_SLOPE_RATIO * first_slope or (length == 1 and slope < 0):
            break
        if slope < 0:
            low, low_slope, high_slope = length, slope, high_slope / 2
        else:
            high, high_slope, low_slope = length, slope, low_slope / 2
        length = low + (high - low) * max(low_slope / (low_slope - high_slope), _MIN_BRACKET_SHARE)
    return length
