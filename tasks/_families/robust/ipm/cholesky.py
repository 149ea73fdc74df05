"""Solving the Newton system by a dense factorisation, whose size does not depend on the number of examples."""

import numpy as np
from scipy.linalg import LinAlgError
from scipy.linalg.blas import dsyrk, dtrsv
from scipy.linalg.lapack import dpotrf

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.robust.ipm.hessian import Hessian

# Shares of the diagonal to add to it, each tried when rounding has left the matrix indefinite with the one before.
_RIDGES = (1e-15, 1e-12, 1e-9)
_CHUNK = 512


def factor_bytes(classes: int, width: int) -> int:
    return 8 * ((classes - 1) ** 2 + classes) * width**2


class Cholesky:
    """Margins see only differences between classes, so the last is held still: (K - 1)(S + 1) unknowns remain."""

    def __init__(self, classes: int, width: int) -> None:
        self._matrix = np.zeros(((classes - 1) * width,) * 2)
        self._buffer = np.empty((_CHUNK, width))
        self._block = np.empty((width, width))

    def factorise(self, hessian: Hessian) -> None:
        for ridge in _RIDGES:
            self._assemble(hessian)
            self._matrix.ravel()[:: len(self._matrix) + 1] *= 1 + ridge
            # The transpose is in Fortran's order, so LAPACK works in place.
            if dpotrf(self._matrix.T, lower=True, clean=False, overwrite_a=True)[1] == 0:
                return
        raise LinAlgError("the Newton system is not positive definite")

    def solve(self, force: Floats) -> Floats:
        factor, step = self._matrix.T, np.zeros(force.shape)
        step[:-1].flat[:] = dtrsv(factor, dtrsv(factor, force[:-1].ravel(), lower=True), lower=True, trans=True)
        return step

    def _assemble(self, hessian: Hessian) -> None:
        active, block, buffer = hessian.active, self._block, self._buffer
        diagonal = np.zeros((active.n_classes, *block.shape))
        roots, starts = np.sqrt(hessian.stiffness), active.starts.tolist()
        for pair, (i, j) in enumerate(zip(active.first.tolist(), active.second.tolist(), strict=True)):
            for start in range(starts[pair], starts[pair + 1], _CHUNK):
                count = min(_CHUNK, starts[pair + 1] - start)
                _weigh_rows(buffer, start, count, active.design, active.rows, roots)
                dsyrk(1.0, buffer[:count].T, beta=float(start > starts[pair]), c=block.T, lower=True, overwrite_c=True)
            if pair < active.cones:
                _add_cone(block, hessian.springs[pair], hessian.axes[pair], hessian.couplings[pair])
            _place_pair(self._matrix, diagonal, block, i, j)
        _place_classes(self._matrix, diagonal)


@jit
def _weigh_rows(buffer: Floats, start: int, count: int, design: Floats, rows: Ints, roots: Floats) -> None:
    """Rows of sqrt(D) A, in one pair's difference of classes, each up to its sign."""
    for k in range(count):
        source, target, root = design[rows[start + k]], buffer[k], roots[start + k]
        for s in range(len(source)):
            target[s] = root * source[s]


@jit
def _add_cone(block: Floats, spring: float, axis: Floats, coupling: Floats) -> None:
    """Add a cone's terms to the upper triangle of its pair's block."""
    width = len(axis)
    for r in range(width):
        row, added, removed = block[r], axis[r], coupling[r]
        for s in range(np.uintp(r), np.uintp(width)):
            row[s] += added * axis[s] - removed * coupling[s]
        if r < width - 1:
            row[r] += spring


@jit
def _place_pair(matrix: Floats, diagonal: Floats, block: Floats, i: int, j: int) -> None:
    """A pair's block adds to its two classes' diagonal blocks and, negated, is the block between them."""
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
    """With one class held still, the regulariser's Hessian is I - 11' / K over the classes."""
    classes, width = diagonal.shape[:2]
    for i in range(classes - 1):
        for r in range(width):
            row, target = diagonal[i, r], matrix[i * width + r, i * width : (i + 1) * width]
            for s in range(width):
                target[s] = row[s]
            if r < width - 1:
                target[r] += 1 - 1 / classes
