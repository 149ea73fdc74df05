"""The Newton step on the kernel weights."""

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import nnls

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.mkl.newton.point import Point, norm

_ENTERING = 20


def normalise(weights: Floats, order: float) -> Floats:
    return weights / norm(weights, order)


def candidates(point: Point) -> Ints:
    """The kernels that the next step may use: those in use, and the most promising of the others."""
    if len(point.weights) <= _ENTERING:
        return np.arange(len(point.weights))
    unused = np.flatnonzero(point.weights == 0)
    chosen = point.weights > 0
    chosen[unused[np.argsort(-point.squares[unused], kind="stable")[:_ENTERING]]] = True
    return np.flatnonzero(chosen)


def newton_target(point: Point, free: Ints, curvature: Floats, damping: float, order: float) -> Floats:
    """The non-negative weights of unit norm that minimise J's quadratic model, with Hessian ``curvature``."""
    weights, squares, normal = point.weights[free], point.squares[free], point.normal[free]
    level = max(weights @ squares, 1e-6 * squares.max())
    diagonal = damping * np.maximum(squares, level * normal) ** 2 / level + 1e-10 * curvature.diagonal()
    if order > 1:
        diagonal += level / 2 * _ball_curvature(weights, squares, order)
    hessian = curvature + np.diag(diagonal)
    # A stiff spring keeps the step on the ball's tangent plane, which leaves only the signs as constraints.
    hessian += 1e3 * (weights @ hessian @ weights + level) * np.outer(normal, normal)
    hessian.flat[:: len(free) + 1] *= 1 + 1e-14 * len(free)
    scale = 1 / np.sqrt(hessian.diagonal())
    factor, failed = lapack.dpotrf(hessian * scale * scale[:, None])
    if failed:
        return point.weights
    pull, _ = lapack.dtrtrs(factor, scale * point.gradient[free], trans=1)
    wanted = factor @ (weights / scale) - pull
    size = np.abs(wanted).max()
    target = np.zeros(len(point.weights))
    target[free] = scale * size * nnls(factor, wanted / size, maxiter=30 * len(free))[0]
    return normalise(target, order)


def _ball_curvature(weights: Floats, squares: Floats, order: float) -> Floats:
    """The slope of t^(order - 1) between each weight and its best value were J linear.

    The tangent's slope, which this tends to, is infinite or zero at a weight of zero.
    """
    best = normalise((squares / squares.max()) ** (1 / (order - 1)), order)
    high = np.maximum(np.maximum(weights, best), 1e-12)
    low = np.minimum(np.minimum(weights, best), (1 - 1e-4) * high)
    return np.maximum((high ** (order - 1) - low ** (order - 1)) / (high - low), 1e-12)
