"""The Newton step on the kernel weights."""

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import nnls

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.mkl.newton.iterate import MKLIterate
from marginbench.tasks._families.mkl.newton.numerics import normalise

# Each candidate costs a column of the Hessian, so at most this many unused kernels may enter in one step.
_MAX_ENTERING_KERNELS = 20
# The damping is divided by beta . q, which is kept above this share of the largest q_k since it can be zero.
_MIN_SQUARE_SHARE = 1e-6
# Shares of the diagonal that are added to it, so that equal kernels and rounding leave the Hessian positive definite.
_RELATIVE_RIDGE = 1e-10
_ROUNDING_RIDGE_PER_KERNEL = 1e-14
# The penalty on leaving the tangent plane, relative to the Hessian: enough to hold the step, at a loss of few digits.
_TANGENT_PENALTY = 1e3
# Ten times SciPy's default, which raises an error when it is reached.
_NNLS_ITERATIONS_PER_KERNEL = 30
# The ends of a secant differ by at least this share, so that their difference keeps its digits.
_MIN_SECANT_WIDTH = 1e-4
# Keeps the secant's upper end and its slope positive where a weight and its best value are both zero.
_SECANT_FLOOR = 1e-12


def candidate_kernels(iterate: MKLIterate) -> Ints:
    """The kernels that the next step may use: those in use, and the unused ones with the largest q_k."""
    if len(iterate.weights) <= _MAX_ENTERING_KERNELS:
        return np.arange(len(iterate.weights))
    unused = np.flatnonzero(iterate.weights == 0)
    chosen = iterate.weights > 0
    chosen[unused[np.argsort(-iterate.squares[unused], kind="stable")[:_MAX_ENTERING_KERNELS]]] = True
    return np.flatnonzero(chosen)


def newton_target(iterate: MKLIterate, kernels: Ints, hessian: Floats, damping: float, order: float) -> Floats:
    """The non-negative weights of unit norm that minimise J's quadratic model, whose Hessian on ``kernels`` is given.

    If the model cannot be factored, they are the present weights.
    """
    weights = iterate.weights[kernels]
    matrix = _regularised_hessian(hessian, weights, iterate.squares[kernels], iterate.normal[kernels], damping, order)
    scale = 1 / np.sqrt(matrix.diagonal())
    factor, failed = lapack.dpotrf(matrix * scale * scale[:, None])
    if failed:
        return iterate.weights
    # In the variables x = beta / scale, the model is |factor @ x - right_side|^2 / 2 plus a constant.
    gradient_term, _ = lapack.dtrtrs(factor, scale * iterate.gradient[kernels], trans=1)
    right_side = factor @ (weights / scale) - gradient_term
    size = np.abs(right_side).max()
    solution, _ = nnls(factor, right_side / size, maxiter=_NNLS_ITERATIONS_PER_KERNEL * len(kernels))
    target = np.zeros(len(iterate.weights))
    target[kernels] = scale * size * solution
    return normalise(target, order)


def _regularised_hessian(
    hessian: Floats, weights: Floats, squares: Floats, normal: Floats, damping: float, order: float
) -> Floats:
    """J's Hessian plus the damping, the unit ball's curvature, and a penalty on leaving the ball's tangent plane."""
    svm_square = max(weights @ squares, _MIN_SQUARE_SHARE * squares.max())
    diagonal = damping * np.maximum(squares, svm_square * normal) ** 2 / svm_square
    diagonal += _RELATIVE_RIDGE * hessian.diagonal()
    if order > 1:
        diagonal += svm_square / 2 * _ball_curvature(weights, squares, order)
    matrix = hessian + np.diag(diagonal)
    # With a penalty in place of the equality, the signs are the only constraints left.
    matrix += _TANGENT_PENALTY * (weights @ matrix @ weights + svm_square) * np.outer(normal, normal)
    matrix.flat[:: len(weights) + 1] *= 1 + _ROUNDING_RIDGE_PER_KERNEL * len(weights)
    return matrix


def _ball_curvature(weights: Floats, squares: Floats, order: float) -> Floats:
    """The unit ball's curvature along each weight, as the slope of a secant of t^(order - 1).

    The secant runs from the weight to the value that would be best if J were linear. It stands in for the tangent,
    whose slope is infinite or zero at a weight of zero, and tends to it as the weights converge.
    """
    best = normalise((squares / squares.max()) ** (1 / (order - 1)), order)
    high = np.maximum(np.maximum(weights, best), _SECANT_FLOOR)
    low = np.minimum(np.minimum(weights, best), (1 - _MIN_SECANT_WIDTH) * high)
    return np.maximum((high ** (order - 1) - low ** (order - 1)) / (high - low), _SECANT_FLOOR)
