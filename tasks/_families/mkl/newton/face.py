"""Linear algebra on a face of the working set: the entries that are off their bounds."""

import numpy as np
from scipy.linalg import lapack

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._families.mkl.newton.subproblem import Layout, Subproblem

_SMALL_ORDER = 300
_LARGEST_ORDER = 5000


class Face:
    """The moves of the ``loose`` entries that keep each example's sum.

    One loose entry of each example is its pivot, and a basis vector raises another entry as it lowers the pivot.
    """

    def __init__(self, part: Subproblem, loose: Bools) -> None:
        self._part, self._loose = part, loose.astype(np.float64)
        entries = part.layout.members[loose[part.layout.members]]
        first = np.ones(len(entries), dtype=bool)
        first[1:] = part.rows[entries[1:]] != part.rows[entries[:-1]]
        self._entries, self._pivots = entries[~first], entries[first][first.cumsum()[~first] - 1]
        self.order = len(self._entries)
        self._factorable = self.order <= _LARGEST_ORDER and 8 * self.order**2 <= part.budget / 4

    def solve(self, vector: Floats, ridge: float, penalty: float) -> Floats:
        """The move x that minimises ``x'Hx / 2 - vector'x``, H being the Hessian with more ridge and penalty."""
        if not self._factorable:
            return self._conjugate_gradients(vector[:, None], ridge, penalty, 1e-3, 300)[:, 0]
        if not self.order:
            return np.zeros(len(vector))
        reduced, _ = lapack.dpotrs(self._factor(ridge, penalty), vector[self._entries] - vector[self._pivots], lower=1)
        move = np.zeros(len(vector))
        move[self._entries] = reduced
        return move - np.bincount(self._pivots, reduced, len(vector))

    def curvature(self, vectors: Floats, stiff: bool) -> Floats:
        """``vectors' H^-1 vectors`` over the moves that keep the classes' sums too."""
        part = self._part
        vectors = _centred(part.layout, vectors, self._loose)
        _cancel_class_sums(part.layout, self._loose, vectors, np.zeros(len(part.blocks)))
        if self._factorable and (stiff or self.order <= _SMALL_ORDER):
            factor = self._factor(1e-9 * part.diagonal.mean(), 100 * part.penalty)
            half, _ = lapack.dtrtrs(factor, vectors[self._entries] - vectors[self._pivots], lower=1)
            return half.T @ half
        moves = self._conjugate_gradients(vectors, 0.0, 0.0, 0.03, 200 if stiff else 6)
        # Exact within the span of the moves, and so positive semidefinite however early the iteration stopped.
        spectrum, axes = np.linalg.eigh(moves.T @ part.multiply(moves))
        kept = spectrum > 1e-13 * spectrum[-1]
        half = (axes[:, kept] / np.sqrt(spectrum[kept])).T @ (moves.T @ vectors)
        return half.T @ half

    def _factor(self, ridge: float, penalty: float) -> Floats:
        part = self._part
        for _ in range(30):
            matrix = _reduced(part.layout, part.values, self._entries, self._pivots, ridge, penalty)
            factor, failed = lapack.dpotrf(matrix.T, lower=1, clean=0, overwrite_a=1)
            if not failed:
                return factor
            # Rounding has left a singular kernel slightly indefinite.
            ridge = max(10 * ridge, 1e-14 * (part.diagonal.max() + penalty))
        raise InputError("a kernel is far from positive semidefinite")

    def _conjugate_gradients(self, vectors: Floats, ridge: float, penalty: float, share: float, limit: int) -> Floats:
        """``solve`` for each column, until each residual is ``share`` of what it was."""
        part = self._part
        residuals = _centred(part.layout, np.ascontiguousarray(vectors), self._loose)
        moves, directions = np.zeros_like(residuals), residuals.copy()
        squares = np.einsum("ek,ek->k", residuals, residuals) + 1e-300
        goal = share**2 * squares + 1e-299
        for _ in range(limit):
            images = part.multiply(directions)
            if penalty:
                images += ridge * directions + penalty * part.class_sums(directions[:, 0])[part.classes, None]
            images = _centred(part.layout, images, self._loose)
            bends = np.einsum("ek,ek->k", directions, images)
            steps = np.divide(squares, bends, out=np.zeros_like(bends), where=(bends > 0) & (squares > goal))
            moves += steps * directions
            residuals -= steps * images
            previous, squares = squares, np.einsum("ek,ek->k", residuals, residuals) + 1e-300
            if (squares <= goal).all():
                break
            directions = residuals + squares / previous * directions
        return moves


def balanced(part: Subproblem) -> Floats | None:
    """Alpha after the least move in proportion to the entries' slack that makes each class sum to zero, if one does."""
    slack, column = part.upper - part.alpha, np.zeros((len(part.alpha), 1))
    left = _cancel_class_sums(part.layout, slack, column, part.excess)
    change = column.ravel()
    if not (left <= 1e-11 * (part.outside + np.abs(part.alpha).sum() / 2) and (change <= slack).all()):
        return None
    return np.minimum(part.alpha + change, part.upper)


@jit
def _cancel_class_sums(layout: Layout, weights: Floats, vectors: Floats, excess: Floats) -> float:
    """Add to each column the least weighted move that keeps the examples' sums and cancels the classes' and ``excess``.

    The move is the flow of a potential on the graph of classes. Returns the largest sum left, as in a broken graph.
    """
    classes, _, _, starts, members = layout
    count, width = len(excess), vectors.shape[1]
    laplacian, sums, totals = np.zeros((count, count)), np.zeros((count, width)), np.zeros(len(starts))
    for r in range(len(starts) - 1):
        for m in range(starts[r], starts[r + 1]):
            totals[r] += weights[members[m]]
        for m in range(starts[r], starts[r + 1]):
            e = members[m]
            for k in range(width):
                sums[classes[e], k] += vectors[e, k]
            for other in range(starts[r], starts[r + 1]):
                if other != m and weights[e] > 0:
                    flow = weights[e] * weights[members[other]] / totals[r]
                    laplacian[classes[e], classes[e]] += flow
                    laplacian[classes[e], classes[members[other]]] -= flow
    potentials = np.zeros((count, width))
    for u in range(count):
        for k in range(width):
            potentials[u, k] = sums[u, k] = sums[u, k] + excess[u]
    _solve_laplacian(laplacian, potentials)
    for r in range(len(starts) - 1):
        for m in range(starts[r], starts[r + 1]):
            e = members[m]
            for other in range(starts[r], starts[r + 1] if weights[e] > 0 else 0):
                flow, u, v = weights[e] * weights[members[other]] / totals[r], classes[e], classes[members[other]]
                for k in range(width):
                    amount = flow * (potentials[u, k] - potentials[v, k])
                    vectors[e, k] -= amount
                    sums[u, k] -= amount
    left = 0.0
    for amount in sums.ravel():
        left = max(left, abs(amount))
    return left


@jit
def _solve_laplacian(matrix: Floats, vectors: Floats) -> None:
    """Gaussian elimination in place. A trace of ridge stands in for the zero pivot of each part of the graph."""
    count, ridge = len(matrix), 1e-100
    for u in range(count):
        ridge += 1e-13 * matrix[u, u]
    for u in range(count):
        matrix[u, u] += ridge
        for v in range(u + 1, count):
            factor = matrix[v, u] / matrix[u, u]
            for w in range(u + 1, count):
                matrix[v, w] -= factor * matrix[u, w]
            for k in range(vectors.shape[1]):
                vectors[v, k] -= factor * vectors[u, k]
    for u in range(count - 1, -1, -1):
        for k in range(vectors.shape[1]):
            for v in range(u + 1, count):
                vectors[u, k] -= matrix[u, v] * vectors[v, k]
            vectors[u, k] /= matrix[u, u]


@jit
def _centred(layout: Layout, vectors: Floats, loose: Floats) -> Floats:
    """Each column projected on the face."""
    out, mean = np.empty(vectors.shape), np.empty(vectors.shape[1])
    for r in range(len(layout.starts) - 1):
        entries = layout.members[layout.starts[r] : layout.starts[r + 1]]
        count = 0.0
        for k in range(len(mean)):
            mean[k] = 0.0
        for e in entries:
            count += loose[e]
            for k in range(len(mean)):
                mean[k] += loose[e] * vectors[e, k]
        share = 1 / max(count, 1.0)
        for e in entries:
            for k in range(len(mean)):
                out[e, k] = loose[e] * (vectors[e, k] - share * mean[k])
    return out


@jit
def _reduced(layout: Layout, values: Floats, entries: Ints, pivots: Ints, ridge: float, penalty: float) -> Floats:
    """The upper triangle of the Hessian in the face's basis."""
    classes, offsets, heads, _, _ = layout
    matrix, image = np.empty((len(entries), len(entries))), np.zeros(len(classes))
    for a in range(len(entries)):
        for e, sign in ((entries[a], 1.0), (pivots[a], -1.0)):
            first = offsets[classes[e]]
            for j in range(offsets[classes[e] + 1] - first):
                image[first + j] = sign * (values[heads[e] + j] + penalty)
            image[e] += sign * ridge
        for b in range(a, len(entries)):
            matrix[a, b] = image[entries[b]] - image[pivots[b]]
        for e in (entries[a], pivots[a]):
            for j in range(offsets[classes[e]], offsets[classes[e] + 1]):
                image[j] = 0.0
    return matrix
