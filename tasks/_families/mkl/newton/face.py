"""Linear systems on a face of the working set, where the loose entries move and the others stay at their bounds."""

import numpy as np
from scipy.linalg import lapack

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.memory import FLOAT_BYTES
from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._families.mkl.newton.balancing import cancel_class_sums
from marginbench.tasks._families.mkl.newton.layout import WorkingSetLayout
from marginbench.tasks._families.mkl.newton.numerics import TINY
from marginbench.tasks._families.mkl.newton.subproblem import WorkingSetQP

# Up to this many unknowns, factoring is cheap enough to prefer to conjugate gradients, which are inexact.
_CHEAP_FACTOR_SIZE = 300
# Factoring takes cubic time, so it is never used beyond this many unknowns, nor beyond this share of the blocks' bytes.
_MAX_FACTOR_SIZE = 5000
_FACTOR_SHARE_OF_BUDGET = 0.25
# Rounding can leave a singular kernel slightly indefinite. Each new attempt to factor it multiplies the ridge by the
# growth, starting from this share of the largest diagonal value.
_MAX_FACTOR_ATTEMPTS = 30
_RIDGE_GROWTH = 10
_ROUNDING_RIDGE_SHARE = 1e-14

# Conjugate gradients for a semismooth Newton step, whose line search makes up for an inexact direction.
_STEP_RESIDUAL_RATIO = 1e-3
_STEP_ITERATIONS = 300
# Conjugate gradients for J's Hessian. A rough one is enough, and takes few iterations unless the QP is ill-conditioned.
_FORM_RESIDUAL_RATIO = 0.03
_FORM_ITERATIONS = 4
_FORM_ITERATIONS_ILL_CONDITIONED = 200
# When J's Hessian comes from a factor, this share of the mean diagonal makes a singular kernel definite, and this
# multiple of the penalty stands in for the constraints on the class sums.
_FORM_RIDGE_SHARE = 1e-9
_FORM_PENALTY_FACTOR = 100
# Eigenvalues below this share of the largest are rounding, and come from moves that are linearly dependent.
_EIGENVALUE_CUTOFF = 1e-13
# A squared residual is at least TINY, so with a goal above that a zero column counts as solved.
_MIN_SQUARED_GOAL = 1e-299


class WorkingSetFace:
    """The subspace of moves that change only the ``loose`` entries and keep each example's sum.

    The first loose entry of each example is its pivot. Each basis vector raises another of the example's loose entries
    by 1 and lowers the pivot by 1.
    """

    def __init__(self, qp: WorkingSetQP, loose: Bools) -> None:
        self._qp, self._loose = qp, loose.astype(np.float64)
        entries = qp.layout.by_example[loose[qp.layout.by_example]]
        is_pivot = np.ones(len(entries), dtype=bool)
        is_pivot[1:] = qp.rows[entries[1:]] != qp.rows[entries[:-1]]
        self._entries, self._pivots = entries[~is_pivot], entries[is_pivot][is_pivot.cumsum()[~is_pivot] - 1]
        self._size = size = len(self._entries)
        self._factorable = size <= _MAX_FACTOR_SIZE and FLOAT_BYTES * size**2 <= _FACTOR_SHARE_OF_BUDGET * qp.budget

    def solve(self, vector: Floats, ridge: float, penalty: float) -> Floats:
        """The move x that minimises ``x'Hx / 2 - vector'x``, with ``ridge`` and ``penalty`` added to the Hessian H."""
        if not self._factorable:
            moves = self._conjugate_gradients(vector[:, None], ridge, penalty, _STEP_RESIDUAL_RATIO, _STEP_ITERATIONS)
            return moves[:, 0]
        if not self._size:
            return np.zeros(len(vector))
        reduced, _ = lapack.dpotrs(self._factor(ridge, penalty), vector[self._entries] - vector[self._pivots], lower=1)
        move = np.zeros(len(vector))
        move[self._entries] = reduced
        return move - np.bincount(self._pivots, reduced, len(vector))

    def inverse_form(self, vectors: Floats, ill_conditioned: bool) -> Floats:
        """``vectors' H^-1 vectors``, with the Hessian H restricted to the moves that keep the classes' sums too."""
        qp = self._qp
        vectors = _project_on_face(qp.layout, vectors, self._loose)
        cancel_class_sums(qp.layout, self._loose, vectors, np.zeros(len(qp.imbalance)))
        if self._factorable and (ill_conditioned or self._size <= _CHEAP_FACTOR_SIZE):
            factor = self._factor(_FORM_RIDGE_SHARE * qp.diagonal.mean(), _FORM_PENALTY_FACTOR * qp.penalty)
            root, _ = lapack.dtrtrs(factor, vectors[self._entries] - vectors[self._pivots], lower=1)
            return root.T @ root
        iterations = _FORM_ITERATIONS_ILL_CONDITIONED if ill_conditioned else _FORM_ITERATIONS
        moves = self._conjugate_gradients(vectors, 0.0, 0.0, _FORM_RESIDUAL_RATIO, iterations)
        # Solving exactly in the span of the moves keeps the result positive semidefinite, however rough they are.
        eigenvalues, eigenvectors = np.linalg.eigh(moves.T @ qp.multiply(moves))
        kept = eigenvalues > _EIGENVALUE_CUTOFF * eigenvalues[-1]
        root = (eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])).T @ (moves.T @ vectors)
        return root.T @ root

    def _factor(self, ridge: float, penalty: float) -> Floats:
        """The lower Cholesky factor of the Hessian in the face's basis."""
        qp = self._qp
        for _ in range(_MAX_FACTOR_ATTEMPTS):
            matrix = _reduced_hessian(qp.layout, qp.flat_blocks, self._entries, self._pivots, ridge, penalty)
            factor, failed = lapack.dpotrf(matrix.T, lower=1, clean=0, overwrite_a=1)
            if not failed:
                return factor
            ridge = max(_RIDGE_GROWTH * ridge, _ROUNDING_RIDGE_SHARE * (qp.diagonal.max() + penalty))
        raise InputError("a kernel is far from positive semidefinite")

    def _conjugate_gradients(
        self, vectors: Floats, ridge: float, penalty: float, residual_ratio: float, iterations: int
    ) -> Floats:
        """``solve`` for each column, until each residual is ``residual_ratio`` of what it was.

        ``ridge`` and ``penalty`` must both be zero if there are several columns.
        """
        qp = self._qp
        residuals = _project_on_face(qp.layout, np.ascontiguousarray(vectors), self._loose)
        moves, directions = np.zeros_like(residuals), residuals.copy()
        squares = np.einsum("ek,ek->k", residuals, residuals) + TINY
        goal = residual_ratio**2 * squares + _MIN_SQUARED_GOAL
        for _ in range(iterations):
            products = qp.multiply(directions)
            if penalty:
                products += ridge * directions + penalty * qp.class_sums(directions[:, 0])[qp.classes, None]
            products = _project_on_face(qp.layout, products, self._loose)
            curvatures = np.einsum("ek,ek->k", directions, products)
            active = (curvatures > 0) & (squares > goal)
            steps = np.divide(squares, curvatures, out=np.zeros_like(curvatures), where=active)
            moves += steps * directions
            residuals -= steps * products
            previous, squares = squares, np.einsum("ek,ek->k", residuals, residuals) + TINY
            if (squares <= goal).all():
                break
            directions = residuals + squares / previous * directions
        return moves


@jit
def _project_on_face(layout: WorkingSetLayout, vectors: Floats, loose: Floats) -> Floats:
    """Each column with the mean of each example's loose entries subtracted from them, and its other entries zero."""
    out, sums = np.empty(vectors.shape), np.empty(vectors.shape[1])
    for r in range(len(layout.example_starts) - 1):
        entries = layout.by_example[layout.example_starts[r] : layout.example_starts[r + 1]]
        count = 0.0
        for k in range(len(sums)):
            sums[k] = 0.0
        for e in entries:
            count += loose[e]
            for k in range(len(sums)):
                sums[k] += loose[e] * vectors[e, k]
        share = 1 / max(count, 1.0)
        for e in entries:
            for k in range(len(sums)):
                out[e, k] = loose[e] * (vectors[e, k] - share * sums[k])
    return out


@jit
def _reduced_hessian(
    layout: WorkingSetLayout, flat_blocks: Floats, entries: Ints, pivots: Ints, ridge: float, penalty: float
) -> Floats:
    """The upper triangle of the Hessian in the face's basis."""
    classes, class_starts, row_starts = layout.classes, layout.class_starts, layout.row_starts
    matrix, product = np.empty((len(entries), len(entries))), np.zeros(len(classes))
    for a in range(len(entries)):
        # The Hessian times basis vector a, which is zero outside the classes of its entry and its pivot.
        for e, sign in ((entries[a], 1.0), (pivots[a], -1.0)):
            first = class_starts[classes[e]]
            for j in range(class_starts[classes[e] + 1] - first):
                product[first + j] = sign * (flat_blocks[row_starts[e] + j] + penalty)
            product[e] += sign * ridge
        for b in range(a, len(entries)):
            matrix[a, b] = product[entries[b]] - product[pivots[b]]
        for e in (entries[a], pivots[a]):
            for j in range(class_starts[classes[e]], class_starts[classes[e] + 1]):
                product[j] = 0.0
    return matrix
