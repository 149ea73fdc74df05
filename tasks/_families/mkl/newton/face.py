"""Linear systems on a face of the working set, where the loose entries move and the others stay at their bounds."""

import numpy as np
from scipy.linalg import lapack

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.memory import FLOAT_BYTES
from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._families.mkl.newton.conjugate_gradients import (
    conjugate_gradients,
    rough_inverse_form,
    within_class_sums,
)
from marginbench.tasks._families.mkl.newton.layout import WorkingSetLayout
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
# When J's Hessian comes from a factor, this share of the mean diagonal makes a singular kernel definite, and this
# multiple of the penalty stands in for the constraints on the class sums.
_FORM_RIDGE_SHARE = 1e-9
_FORM_PENALTY_FACTOR = 100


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
            system = self._qp.layout, self._qp.flat_blocks, self._loose, vector.reshape(-1, 1)
            return conjugate_gradients(*system, ridge, penalty, _STEP_RESIDUAL_RATIO, _STEP_ITERATIONS)[0][:, 0]
        if not self._size:
            return np.zeros(len(vector))
        reduced, _ = lapack.dpotrs(self._factor(ridge, penalty), vector[self._entries] - vector[self._pivots], lower=1)
        move = np.zeros(len(vector))
        move[self._entries] = reduced
        return move - np.bincount(self._pivots, reduced, len(vector))

    def inverse_form(self, vectors: Floats, ill_conditioned: bool) -> Floats:
        """``vectors' H^-1 vectors``, with the Hessian H restricted to the moves that keep the classes' sums too.

        Every entry must be loose.
        """
        qp = self._qp
        if not (self._factorable and (ill_conditioned or self._size <= _CHEAP_FACTOR_SIZE)):
            return rough_inverse_form(qp.layout, qp.flat_blocks, vectors, ill_conditioned)
        vectors = within_class_sums(qp.layout, vectors)
        factor = self._factor(_FORM_RIDGE_SHARE * np.median(qp.diagonal), _FORM_PENALTY_FACTOR * qp.penalty)
        root, _ = lapack.dtrtrs(factor, vectors[self._entries] - vectors[self._pivots], lower=1)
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
