"""The Hessian of J: ``v_k' H^-1 v_l``, for v_k = K_k alpha and the SVM's Hessian H on its loose entries."""

import numpy as np
from scipy.linalg import lapack

from marginbench.tasks._common.jit import in_threads
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.mkl.newton.active_set import PENALTY_FACTOR
from marginbench.tasks._families.mkl.newton.centred_kernel import CentredKernel
from marginbench.tasks._families.mkl.newton.minimise import MAX_UNKNOWNS
from marginbench.tasks._families.mkl.newton.numerics import TINY
from marginbench.tasks._families.mkl.newton.quadratic import DualQuadratic, cancelling_move
from marginbench.tasks._kernels.pairwise import slices

# This share of the diagonal makes a singular kernel definite.
_RIDGE_SHARE = 1e-9
# A rough Hessian is enough for a Newton step, and takes this many iterations of conjugate gradients.
# It takes more where it stands in for an exact one.
_ITERATIONS, _CAREFUL_ITERATIONS = 4, 20
# Eigenvalues below this share of the largest come from moves that are linearly dependent, in single precision.
_LEAST_EIGENVALUE_SHARE = 5e-5
# The columns of the kernel that one thread multiplies at a time.
_STRIP = 512
# BLAS does this many multiply-adds in the time of one unit of work, for deciding whether threads pay.
_BLAS_SPEEDUP = 16


def inverse_form(
    point: DualQuadratic, kernel: CentredKernel, examples: Ints, vectors: Floats, exact: bool, budget: float
) -> Floats:
    """That form of ``vectors``, shape (p, K, m). ``point`` is the quadratic on ``examples``, which must all be free.

    If it should be ``exact``, H is factored wherever that is possible at all.
    """
    loose = (point.alpha < point.upper).astype(np.float64)
    vectors = _within_examples(vectors, loose)
    vectors += cancelling_move(loose, vectors.sum(axis=2))
    unknowns, root = point.unknowns(), None
    # Factoring holds about three matrices at once.
    if exact and unknowns <= MAX_UNKNOWNS and 3 * vectors.itemsize * unknowns**2 <= budget:
        root = _factored_root(point, kernel.matrix(examples, np.float64), vectors)
    if root is None:
        iterations = _CAREFUL_ITERATIONS if exact else _ITERATIONS
        root = _rough_root(point, kernel.matrix(examples, np.float32, point.penalty), vectors, iterations)
    return root.T @ root


def _within_examples(vectors: np.ndarray, loose: np.ndarray) -> np.ndarray:
    """In place, each vector's part that changes only loose entries and keeps each example's sum."""
    vectors *= loose
    vectors -= loose * (vectors.sum(axis=1) / loose.sum(axis=0))[:, None]
    return vectors


def _factored_root(point: DualQuadratic, matrix: Floats, vectors: Floats) -> Floats | None:
    """A root of the form, in the basis of moves that ``active_set.py`` describes; None if H is indefinite."""
    slack = point.upper - point.alpha
    pivots = slack.argmax(axis=0)
    slack[pivots, np.arange(len(matrix))] = 0
    raised, examples = np.nonzero(slack > 0)
    lowered, units = pivots[examples], np.eye(len(slack))
    signs = units[raised] - units[lowered]
    matrix += PENALTY_FACTOR * point.penalty  # which stands in for the constraints on the class sums
    matrix.flat[:: len(matrix) + 1] += _RIDGE_SHARE * matrix.trace() / len(matrix)
    reduced = matrix.take(examples, axis=0).take(examples, axis=1)
    reduced *= signs @ signs.T
    if point.curvatures.any():
        own = signs[np.arange(len(signs)), point.labels[examples]]
        one, other = np.nonzero(examples == examples[:, None])
        reduced[one, other] += own[one] * own[other] * point.curvatures[examples[one]]
    factor, failed = lapack.dpotrf(reduced.T, lower=1, clean=0, overwrite_a=1)
    along = vectors[:, raised, examples] - vectors[:, lowered, examples]
    return None if failed else lapack.dtrtrs(factor, along.T, lower=1)[0]


def _rough_root(point: DualQuadratic, matrix: np.ndarray, vectors: Floats, iterations: int) -> Floats:
    """About a root of the form, by conjugate gradients in single precision. ``matrix`` is in units of the penalty."""
    loose = (point.alpha < point.upper).astype(np.float32)
    stiffness = (point.curvatures * (point.upper > 0) / point.penalty).astype(np.float32)

    def multiply(directions: np.ndarray) -> np.ndarray:
        tables, rows = directions.reshape(vectors.shape), directions.reshape(-1, len(matrix))
        products = stiffness * tables + tables.sum(axis=2, keepdims=True)

        def add(strip: slice) -> None:
            products.reshape(rows.shape)[:, strip] += rows @ matrix[strip].T

        in_threads(add, slices(len(matrix), _STRIP), work=matrix.size * len(rows) / _BLAS_SPEEDUP)
        return _within_examples(products, loose).reshape(directions.shape)

    size = np.abs(vectors).max() + TINY
    first = (vectors / size).astype(np.float32).reshape(len(vectors), -1)
    residuals, directions, moves = first.copy(), first.copy(), np.zeros_like(first)
    squares = np.vecdot(residuals, residuals)
    for _ in range(iterations):
        products = multiply(directions)
        steps = _ratios(squares, np.vecdot(directions, products))
        moves += steps * directions
        residuals -= steps * products
        previous, squares = squares, np.vecdot(residuals, residuals)
        directions = residuals + _ratios(squares, previous) * directions
    # Solving exactly in the span of the moves keeps the result positive semidefinite, however rough they are.
    eigenvalues, eigenvectors, _ = lapack.dsyev(moves @ (first - residuals).T)
    kept = eigenvalues > max(_LEAST_EIGENVALUE_SHARE * eigenvalues[-1], 0)
    return size * (eigenvectors[:, kept] / np.sqrt(eigenvalues[kept] * point.penalty)).T @ (moves @ first.T)


def _ratios(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """The ratios as a column, with 0 for a vector that has converged or has no curvature."""
    return (numerators / np.where(denominators > 0, denominators, np.inf))[:, None]
