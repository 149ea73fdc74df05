"""The dense Newton system of `robust_ipm`, whose size does not depend on the number of examples."""

import numpy as np
from scipy.linalg import LinAlgError
from scipy.linalg.blas import dsyrk, dtrsv
from scipy.linalg.lapack import dpotrf

from marginbench.tasks._jit import jit
from marginbench.tasks._robust.constraints import Constraints
from marginbench.tasks._types import Floats, Ints

# Shares of the diagonal to add to it, each tried when rounding has left the matrix indefinite with the one before.
_RIDGES = (1e-15, 1e-12, 1e-9)
_CHUNK = 512


class NewtonSystem:
    """(I + A' D A + H' N^-2 H) step = force, for the step in ``coef`` and in each cone's length t.

    Each t touches one pair only, and is eliminated. Margins see only differences between classes, so the last class
    is held still and the step is centred afterwards, which leaves (K - 1)(S + 1) unknowns.
    """

    def __init__(self, constraints: Constraints) -> None:
        self._constraints = constraints
        width = constraints.design.shape[1]
        self._matrix = np.zeros(((constraints.n_classes - 1) * width,) * 2)
        self._buffer = np.empty((_CHUNK, width + 1))
        self._block = np.empty((width + 1, width + 1))
        self._couplings = np.empty((constraints.cones, width))
        self._pivots = np.empty(constraints.cones)

    def factorise(self, active: Constraints, stiffness: Floats, points: Floats, etas: Floats) -> None:
        """``stiffness`` is the diagonal of D for the ``active`` constraints; the rest is the cones' scaling."""
        for ridge in _RIDGES:
            self._assemble(active, stiffness, points, etas)
            self._matrix.ravel()[:: len(self._matrix) + 1] *= 1 + ridge
            # The transpose is in Fortran's order, so LAPACK works in place.
            if dpotrf(self._matrix.T, lower=True, clean=False, overwrite_a=True)[1] == 0:
                return
        raise LinAlgError("the Newton system is not positive definite")

    def solve(self, force: Floats, length_force: Floats) -> tuple[Floats, Floats]:
        c = self._constraints
        force = force.copy()
        c.add_to_pairs(force, -length_force[:, None] * self._couplings)
        factor = self._matrix.T
        step = np.zeros(force.shape)
        step[:-1].flat = dtrsv(factor, dtrsv(factor, force[:-1].ravel(), lower=True), lower=True, trans=True)
        step -= step.sum(axis=0) / len(step)
        differences = step[c.first[: c.cones]] - step[c.second[: c.cones]]
        return step, length_force / self._pivots - np.vecdot(self._couplings, differences)

    def _assemble(self, c: Constraints, stiffness: Floats, points: Floats, etas: Floats) -> None:
        block, buffer = self._block, self._buffer
        width = c.design.shape[1]
        diagonal = np.zeros((c.n_classes, width, width))
        roots, starts = np.sqrt(stiffness), c.starts.tolist()
        for pair, (i, j) in enumerate(zip(c.first.tolist(), c.second.tolist(), strict=True)):
            block.fill(0.0)
            for start in range(starts[pair], starts[pair + 1], _CHUNK):
                count = min(_CHUNK, starts[pair + 1] - start)
                _weigh_rows(buffer, start, count, c.design, c.rows, c.signs, c.radii, roots)
                dsyrk(1.0, buffer[:count].T, 1.0, block.T, 0, 1, 1)
            if pair < c.cones:
                self._pivots[pair] = _eliminate_length(block, points[pair], etas[pair], self._couplings[pair])
            _place_pair(self._matrix, diagonal, block, i, j)
        _place_classes(self._matrix, diagonal)


@jit
def _weigh_rows(
    buffer: Floats, start: int, count: int, design: Floats, rows: Ints, signs: Floats, radii: Floats, roots: Floats
) -> None:
    """Rows of sqrt(D) A, in one pair's unknowns (w_i - w_j, c_i - c_j, t), each up to its sign."""
    width = design.shape[1]
    for k in range(count):
        c = start + k
        source, target, root = design[rows[c]], buffer[k], roots[c]
        for s in range(width):
            target[s] = root * source[s]
        target[width] = -root * signs[c] * radii[c]


@jit
def _eliminate_length(block: Floats, w: Floats, eta: float, coupling: Floats) -> float:
    """Add the cone's N^-2 to the upper triangle of a pair's block, and eliminate t. Returns t's pivot."""
    width, stiffness = len(coupling), 1 / eta**2
    tail = np.zeros(width)
    for s in range(width - 1):
        tail[s] = w[s + 1]
        block[s, s] += stiffness
    pivot = block[width, width] + stiffness * (2 * w[0] ** 2 - 1)
    for s in range(width):
        coupling[s] = (block[s, width] - 2 * stiffness * w[0] * tail[s]) / pivot
    for r in range(width):
        row, added, removed = block[r], 2 * stiffness * tail[r], pivot * coupling[r]
        for s in range(np.uintp(r), np.uintp(width)):
            row[s] += added * tail[s] - removed * coupling[s]
    return pivot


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
