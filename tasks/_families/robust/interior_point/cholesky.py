"""Solving the Newton system by a dense factorisation, whose size does not depend on the number of examples."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import LinAlgError
from scipy.linalg.blas import dsyrk, dtrsv
from scipy.linalg.lapack import dpotrf

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.memory import FLOAT_BYTES
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.robust.interior_point.hessian import PairBlockHessian

# The shares by which the diagonal is raised. The first is at the level of rounding. Each larger one is tried only if
# rounding has left the matrix indefinite with the one before, since it makes the step less accurate.
_RIDGES = (1e-15, 1e-12, 1e-9)
# Constraints are added this many at a time: enough for BLAS to run at speed, with a buffer that does not grow with n.
_CHUNK_ROWS = 512


def factor_bytes(classes: int, width: int) -> int:
    """The memory for the matrix and for each class's diagonal block. ``width`` is S + 1."""
    return FLOAT_BYTES * ((classes - 1) ** 2 + classes) * width**2


class CholeskyWorkspace:
    """The arrays in which each iteration's matrix is assembled and factorised.

    Margins depend only on differences between classes, so the last class's step is fixed at 0. That leaves
    (K - 1)(S + 1) unknowns.
    """

    def __init__(self, classes: int, width: int) -> None:
        self._matrix = np.zeros(((classes - 1) * width,) * 2)
        self._buffer = np.empty((_CHUNK_ROWS, width))
        self._block = np.empty((width, width))

    def factorise(self, hessian: PairBlockHessian) -> Callable[[Floats], Floats]:
        """A function that solves ``hessian @ step = rhs``. The next factorisation overwrites the factor it uses."""
        for ridge in _RIDGES:
            self._assemble(hessian)
            self._matrix.ravel()[:: len(self._matrix) + 1] *= 1 + ridge
            # The transpose is in Fortran's order, so LAPACK works in place.
            factor, failed = dpotrf(self._matrix.T, lower=True, clean=False, overwrite_a=True)
            if not failed:
                return partial(_solve_with_factor, factor)
        raise LinAlgError("the Newton system is not positive definite")

    def _assemble(self, hessian: PairBlockHessian) -> None:
        """Fill the upper triangle of the matrix, one pair's block at a time."""
        active, block, buffer = hessian.active, self._block, self._buffer
        diagonal = np.zeros((active.n_classes, *block.shape))
        roots, starts = np.sqrt(hessian.curvatures), active.starts.tolist()
        for pair, (i, j) in enumerate(zip(active.first.tolist(), active.second.tolist(), strict=True)):
            for start in range(starts[pair], starts[pair + 1], _CHUNK_ROWS):
                count = min(_CHUNK_ROWS, starts[pair + 1] - start)
                _weigh_rows(buffer, start, count, active.design, active.rows, roots)
                keep = float(start > starts[pair])  # A pair's first chunk overwrites the block of the pair before.
                dsyrk(1.0, buffer[:count].T, beta=keep, c=block.T, lower=True, overwrite_c=True)
            if pair < active.n_cones:
                _add_cone(block, hessian.cone_diagonals[pair], hessian.cone_vectors[pair], hessian.couplings[pair])
            _place_pair(self._matrix, diagonal, block, i, j)
        _place_classes(self._matrix, diagonal)


def _solve_with_factor(factor: Floats, rhs: Floats) -> Floats:
    step = np.zeros(rhs.shape)
    step[:-1].flat[:] = dtrsv(factor, dtrsv(factor, rhs[:-1].ravel(), lower=True), lower=True, trans=True)
    return step


@jit
def _weigh_rows(buffer: Floats, start: int, count: int, design: Floats, rows: Ints, roots: Floats) -> None:
    """Fill ``buffer`` with the design's rows for ``count`` constraints, each times the root of its curvature."""
    for k in range(count):
        source, target, root = design[rows[start + k]], buffer[k], roots[start + k]
        for s in range(len(source)):
            target[s] = root * source[s]


@jit
def _add_cone(block: Floats, cone_diagonal: float, cone_vector: Floats, coupling: Floats) -> None:
    """Add a cone's terms to the upper triangle of its pair's block."""
    width = len(cone_vector)
    for r in range(width):
        row, added, removed = block[r], cone_vector[r], coupling[r]
        for s in range(np.uintp(r), np.uintp(width)):
            row[s] += added * cone_vector[s] - removed * coupling[s]
        if r < width - 1:
            row[r] += cone_diagonal


@jit
def _place_pair(matrix: Floats, diagonal: Floats, block: Floats, i: int, j: int) -> None:
    """Add a pair's block to its two classes' diagonal blocks, and write its negative between them in ``matrix``.

    Only the upper triangle of ``block`` is given. The -1 / K is the regulariser's: see ``_place_classes``.
    """
    classes, width = diagonal.shape[:2]
    for r in range(width):
        row, one, other = block[r], diagonal[i, r], diagonal[j, r]
        for s in range(r):
            row[s] = block[s, r]
        for s in range(width):
            one[s] += row[s]
            other[s] += row[s]
        if j < classes - 1:
            target = matrix[i * width + r, j * width : (j + 1) * width]
            for s in range(width):
                target[s] = -row[s]
            if r < width - 1:
                target[r] -= 1 / classes


@jit
def _place_classes(matrix: Floats, diagonal: Floats) -> None:
    """Write each class's diagonal block, with the regulariser's part.

    The step is centred over the classes afterwards, so in these unknowns the regulariser's Hessian is I - 11' / K for
    each component of the weights.
    """
    classes, width = diagonal.shape[:2]
    for i in range(classes - 1):
        for r in range(width):
            row, target = diagonal[i, r], matrix[i * width + r, i * width : (i + 1) * width]
            for s in range(width):
                target[s] = row[s]
            if r < width - 1:
                target[r] += 1 - 1 / classes
