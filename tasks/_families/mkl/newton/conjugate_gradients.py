"""Conjugate gradients on a face, for several right-hand sides at once. ``face.py`` defines a face.

``flat_blocks`` holds the Hessian's blocks as ``layout.py`` describes, in double or single precision. ``loose`` is 1 at
each entry that may move, and 0 at the others.
"""

import numpy as np
from scipy.linalg import lapack

from marginbench.tasks._common.jit import jit, jit_reordering
from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.mkl.newton.balancing import cancel_class_sums
from marginbench.tasks._families.mkl.newton.layout import WorkingSetLayout
from marginbench.tasks._families.mkl.newton.numerics import TINY

# J's Hessian may be rough, and then takes few iterations unless the QP is ill-conditioned.
_FORM_RESIDUAL_RATIO = 0.03
_FORM_ITERATIONS = 4
_FORM_ITERATIONS_ILL_CONDITIONED = 200
# Eigenvalues below this many roundings of the largest come from moves that are linearly dependent.
_EIGENVALUE_ROUNDINGS = 400
# A squared residual is at least TINY, so with a goal above that a zero column counts as solved.
_MIN_SQUARED_GOAL = 1e-299


def within_class_sums(layout: WorkingSetLayout, vectors: Floats) -> Floats:
    """Each column's part that keeps the sums of the examples and of the classes, with every entry loose."""
    loose = np.ones(len(vectors))
    vectors = project_on_face(layout, vectors.copy(), loose)
    cancel_class_sums(layout, loose, vectors, np.zeros(len(layout.class_starts) - 1))
    return vectors


def rough_inverse_form(
    layout: WorkingSetLayout, flat_blocks: np.ndarray, vectors: Floats, ill_conditioned: bool
) -> Floats:
    """About ``vectors' H^-1 vectors``, with the Hessian H restricted to the moves that keep all those sums."""
    vectors = within_class_sums(layout, vectors)
    iterations = _FORM_ITERATIONS_ILL_CONDITIONED if ill_conditioned else _FORM_ITERATIONS
    loose = np.ones(len(vectors))
    moves, products = conjugate_gradients(
        layout, flat_blocks, loose, vectors, 0.0, 0.0, _FORM_RESIDUAL_RATIO, iterations
    )
    # Solving exactly in the span of the moves keeps the result positive semidefinite, however rough they are.
    eigenvalues, eigenvectors, _ = lapack.dsyev(moves.T @ products)
    kept = eigenvalues > max(_EIGENVALUE_ROUNDINGS * np.finfo(flat_blocks.dtype).eps * eigenvalues[-1], 0)
    root = (eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])).T @ (moves.T @ vectors)
    return root.T @ root


@jit
def conjugate_gradients(
    layout: WorkingSetLayout,
    flat_blocks: np.ndarray,
    loose: Floats,
    vectors: Floats,
    ridge: float,
    penalty: float,
    residual_ratio: float,
    iterations: int,
) -> tuple[Floats, Floats]:
    """For each column v, the move x that minimises ``x'Hx / 2 - v'x``, and H x on the face.

    ``ridge`` and ``penalty`` are added to H. It stops when each residual is ``residual_ratio`` of what it was.
    """
    # Each column is one row here, so that the long loops read memory in order.
    residuals = np.ascontiguousarray(project_on_face(layout, vectors.copy(), loose).T)
    moves, directions, first = np.zeros(residuals.shape), residuals.copy(), residuals.copy()
    squares = np.empty(len(residuals))
    for k in range(len(squares)):
        squares[k] = _dot(residuals[k], residuals[k]) + TINY
    goals = residual_ratio**2 * squares + _MIN_SQUARED_GOAL
    for _ in range(iterations):
        products = _multiply(layout, flat_blocks, loose, directions, ridge, penalty)
        for k in range(len(squares)):
            move, direction, residual, product = moves[k], directions[k], residuals[k], products[k]
            curvature = _dot(direction, product)
            if curvature > 0 and squares[k] > goals[k]:
                step, previous = squares[k] / curvature, squares[k]
                for e in range(len(move)):
                    move[e] += step * direction[e]
                    residual[e] -= step * product[e]
                squares[k] = _dot(residual, residual) + TINY
                for e in range(len(move)):
                    direction[e] = residual[e] + squares[k] / previous * direction[e]
        if (squares <= goals).all():
            break
    return moves.T, (first - residuals).T


@jit
def _multiply(
    layout: WorkingSetLayout, flat_blocks: np.ndarray, loose: Floats, rows: Floats, ridge: float, penalty: float
) -> Floats:
    """H times each of ``rows``, on the face."""
    columns, out = np.empty(rows.shape[::-1], flat_blocks.dtype), np.empty(rows.shape[::-1])
    for e in range(len(columns)):
        for k in range(len(rows)):
            columns[e, k] = rows[k, e]
    for u in range(len(layout.class_starts) - 1):
        start, stop = layout.class_starts[u], layout.class_starts[u + 1]
        if stop > start:
            block = flat_blocks[layout.row_starts[start] : layout.row_starts[start] + (stop - start) ** 2]
            product = np.dot(block.reshape(stop - start, stop - start), columns[start:stop])
            for k in range(len(rows)):
                class_sum = rows[k, start:stop].sum() if penalty else 0.0
                for e in range(start, stop):
                    out[e, k] = product[e - start, k] + ridge * rows[k, e] + penalty * class_sum
    return np.ascontiguousarray(project_on_face(layout, out, loose).T)


@jit
def project_on_face(layout: WorkingSetLayout, vectors: Floats, loose: Floats) -> Floats:
    """In each column, in place, subtract from each example's loose entries their mean, and set the others to zero."""
    starts, by_example, width = layout.example_starts, layout.by_example, np.uintp(vectors.shape[1])
    sums = np.empty(width)
    for r in range(len(starts) - 1):
        count = 0.0
        for k in range(width):
            sums[k] = 0.0
        for m in range(starts[r], starts[r + 1]):
            e = np.uintp(by_example[m])
            count += loose[e]
            for k in range(width):
                sums[k] += loose[e] * vectors[e, k]
        share = 1 / max(count, 1.0)
        for m in range(starts[r], starts[r + 1]):
            e = np.uintp(by_example[m])
            for k in range(width):
                vectors[e, k] = loose[e] * (vectors[e, k] - share * sums[k])
    return vectors


@jit_reordering
def _dot(one: Floats, other: Floats) -> float:
    total = 0.0
    for e in range(len(one)):
        total += one[e] * other[e]
    return total
