"""A set's kernel values, computed a block of rows at a time so that no caller needs a whole matrix."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels.member import Member
from marginbench.tasks._kernels.spec import KernelSet

# Enough rows for efficient matrix products, and few enough to take little memory. It affects how sums are rounded.
_BLOCK_ROWS = 256


class Gram:
    """The kernels of a set on one training set. It holds their statistics and no matrix, so it is small to pickle.

    Some members need the row means of their raw training kernel (see ``Member``). Every public method here computes
    those that are still missing, so the methods can be called in any order. Training values always come from the
    same blocks of the lower triangle. That halves the work, and the means round alike whichever method found them.

    Attributes:
        order: n, the number of training examples.
        uniform: The weights that give the mean of the members.
    """

    def __init__(self, kernels: KernelSet, train: Examples) -> None:
        self.members = [Member(spec, train) for spec in kernels.members]
        self.order = len(train)
        self.uniform = np.full(len(self.members), 1 / len(self.members))
        # The members that still lack their row means.
        self._unmeasured = {k for k, member in enumerate(self.members) if member.needs_means}

    def only(self, k: int) -> Floats:
        """The weights that pick member k."""
        return np.eye(1, len(self.members), k)[0]

    def stack(self, chosen: Sequence[int]) -> Floats:
        """The training matrices of the chosen members, shape (len(chosen), n, n)."""
        size = memory.FLOAT_BYTES * len(chosen) * self.order**2
        memory.require(size, f"storing {len(chosen)} kernels on {self.order:,} examples")
        stack = np.empty((len(chosen), self.order, self.order))
        matrices = dict(zip(chosen, stack, strict=True))
        for k, rows, values in self._raw_lower_with_means(chosen):
            matrices[k][rows, : rows.stop] = values
        for k, matrix in matrices.items():
            for rows in _row_blocks(self.order):
                self.members[k].finish_train(matrix[rows, : rows.stop], rows, slice(rows.stop))
            _mirror(matrix)
        return stack

    def matrix(self, weights: Floats) -> Floats:
        """The weighted sum of the training matrices."""
        chosen = np.flatnonzero(weights).tolist()
        if len(chosen) == 1 and weights[chosen[0]] == 1:
            return self.stack(chosen)[0]
        memory.require(memory.FLOAT_BYTES * self.order**2, f"storing a kernel on {self.order:,} examples")
        matrix = np.empty((self.order, self.order))
        for rows, values in self._summed_lower(weights):
            matrix[rows, : rows.stop] = values
        return _mirror(matrix)

    def product(self, weights: Floats, vectors: Floats) -> Floats:
        """``matrix(weights) @ vectors``, without the matrix."""
        result = np.zeros_like(vectors)
        for rows, values in self._summed_lower(weights):
            result[rows] += values @ vectors[: rows.stop]
            result[: rows.start] += values[:, : rows.start].T @ vectors[rows]
        return result

    def diagonal(self, k: int) -> Floats:
        """The diagonal of member k's training matrix."""
        if k in self._unmeasured:
            self._ensure_means()
        return self.members[k].diagonal()

    def scales(self) -> Floats:
        """The factor that trace or variance normalisation puts on each member."""
        self._ensure_means()
        return np.array([member.scale for member in self.members])

    def cross(self, examples: Examples, weights: Floats, coef: Floats | None = None) -> Floats:
        """The weighted sum of the kernels between ``examples`` and the training set, times ``coef`` if given."""
        self._ensure_means()
        width = self.order if coef is None else coef.shape[1]
        size = memory.FLOAT_BYTES * len(examples) * width
        memory.require(size, f"a kernel between {len(examples):,} and {self.order:,} examples")
        result = np.empty((len(examples), width))
        chosen = np.flatnonzero(weights).tolist()
        points = self._points(examples, chosen)
        for rows in _row_blocks(len(examples)):
            total = np.zeros((rows.stop - rows.start, self.order))
            for k, values in self._raw_block(chosen, points, rows, slice(None)):
                member = self.members[k]
                total += weights[k] * member.finish_cross(values, points[member.raw.space][rows])
            result[rows] = total if coef is None else total @ coef
        # Refuse NaN scores here, since an argmax would silently turn them into a prediction of the first class.
        if not (finite := np.isfinite(result).all(axis=1)).all():
            raise InputError(f"a kernel overflows at new example {finite.argmin()}; look for a huge value in that row")
        return result

    def radii(self, examples: Examples, radius: float | Floats) -> Floats | None:
        """Each kernel's feature-space radius at each example, shape (p, m); None if a kernel has no bound."""
        moves = np.broadcast_to(np.asarray(radius, dtype=float), len(examples))
        radii = np.zeros((len(self.members), len(examples)))
        if not moves.any():
            return radii
        self._ensure_means()
        points = self._points(examples, range(len(self.members)))
        for k, member in enumerate(self.members):
            for rows in _row_blocks(len(examples)):
                if (bound := member.radii(points[member.raw.space][rows], moves[rows])) is None:
                    return None
                radii[k, rows] = bound
        return radii

    def mean_radii(self, examples: Examples, radius: float | Floats) -> Floats | None:
        """The mean kernel's feature-space radius at each example."""
        radii = self.radii(examples, radius)
        return None if radii is None else np.sqrt(np.mean(radii**2, axis=0))

    def _ensure_means(self) -> None:
        """Compute the row means of every member that still lacks them."""
        if self._unmeasured:
            for _ in self._raw_lower_with_means(sorted(self._unmeasured)):
                pass

    def _raw_lower_with_means(self, chosen: Sequence[int]) -> Iterator[tuple[int, slice, Floats]]:
        """Each member's raw lower triangle, block by block. After the last block, the members have their row means."""
        sums = {k: np.zeros(self.order) for k in self._unmeasured.intersection(chosen)}
        for rows in _row_blocks(self.order):
            for k, values in self._raw_lower(chosen, rows):
                if k in sums:
                    sums[k][rows] += values.sum(axis=1)
                    sums[k][: rows.start] += values[:, : rows.start].sum(axis=0)
                yield k, rows, values
        for k, total in sums.items():
            self.members[k].row_means = total / self.order
            self._unmeasured.remove(k)

    def _summed_lower(self, weights: Floats) -> Iterator[tuple[slice, Floats]]:
        """The lower triangle of the weighted sum of the finished kernels, a block of rows at a time."""
        self._ensure_means()
        chosen = np.flatnonzero(weights).tolist()
        for rows in _row_blocks(self.order):
            total = np.zeros((rows.stop - rows.start, rows.stop))
            for k, values in self._raw_lower(chosen, rows):
                self.members[k].finish_train(values, rows, slice(rows.stop))
                total += np.multiply(values, weights[k], out=values)
            yield rows, total

    def _raw_lower(self, chosen: Sequence[int], rows: slice) -> Iterator[tuple[int, Floats]]:
        """Each chosen member's raw training values in these rows, up to the diagonal block."""
        points = {self.members[k].raw.space: self.members[k].raw.train for k in chosen}
        return self._raw_block(chosen, points, rows, slice(rows.stop))

    def _raw_block(
        self, chosen: Sequence[int], points: dict[Hashable, Any], rows: slice, columns: slice
    ) -> Iterator[tuple[int, Floats]]:
        """Each chosen member's raw values in one block. Neighbours with one ``space`` share their pairwise values."""
        space = None
        for k in chosen:
            raw = self.members[k].raw
            if raw.space != space:
                space, pairwise = raw.space, raw.pairwise(points[raw.space][rows], raw.train[columns])
            yield k, raw.finish(pairwise)

    def _points(self, examples: Examples, chosen: Sequence[int]) -> dict[Hashable, Any]:
        """The examples as the chosen members' points, by ``space``."""
        kernels = {self.members[k].raw.space: self.members[k].raw for k in chosen}
        return {space: raw.points(examples) for space, raw in kernels.items()}


def _row_blocks(count: int) -> list[slice]:
    return [slice(start, min(start + _BLOCK_ROWS, count)) for start in range(0, count, _BLOCK_ROWS)]


def _mirror(matrix: Floats) -> Floats:
    """Copy the lower triangle to the upper."""
    for rows in _row_blocks(len(matrix)):
        matrix[: rows.start, rows] = matrix[rows, : rows.start].T
        square = matrix[rows, rows]
        np.copyto(square, square.T, where=~np.tri(len(square), dtype=bool))
    return matrix
