"""Several training kernels behind one interface, whether they are stored or computed on demand."""

from abc import ABC, abstractmethod
from itertools import combinations_with_replacement, product

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from marginbench.tasks._common.jit import in_threads, jit
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._kernels.pairwise import slices

# The rows of a matrix that are added to a product at once, which saves loads and stores.
_BATCH = 4
# The rows, or the rows and columns, that one thread fills at a time. A tile stays in the processor's cache.
_TILE = 320
# The columns of a stored matrix that one thread multiplies at a time.
_STRIP = 2048


class KernelStack(ABC):
    """p symmetric positive semidefinite matrices of order n. ``numpy.asarray`` gives all of them."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int, int]:
        """(p, n, n)."""

    @abstractmethod
    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats: ...

    @abstractmethod
    def diagonals(self) -> Floats:
        """Each kernel's diagonal, shape (p, n)."""

    @abstractmethod
    def block(self, weights: Floats, rows: Ints, columns: Ints) -> Floats:
        """Those rows and columns of the weighted sum of the kernels."""

    @abstractmethod
    def products(self, coef: Floats) -> Floats:
        """``K_k @ coef`` for each kernel, shape (p, n, K). Zero rows of ``coef`` cost nothing."""

    def weighted_product(self, weights: Floats, coef: Floats) -> Floats:
        """The weighted sum of the kernels times ``coef``, shape (n, K)."""
        return np.tensordot(weights, self.products(coef), axes=1)

    def fill_centred(self, weights: Floats, rows: Ints, offsets: Floats, out: np.ndarray) -> None:
        """Write the square ``block`` on ``rows``, less its row's and its column's offset, to ``out``.

        Only the result is rounded to the type of ``out``.
        """

        def fill(tile: tuple[slice, slice]) -> None:
            down, across = tile
            values = self.block(weights, rows[down], rows[across])
            values -= offsets[down, None]
            np.subtract(values, offsets[across], out=out[tile], casting="same_kind")
            if down != across:
                out[across, down] = out[tile].T

        tiles = list(combinations_with_replacement(slices(len(rows), _TILE), 2))
        in_threads(fill, tiles, work=out.size * (1 + np.count_nonzero(weights)))

    def sparse_features(self, weights: Floats) -> sparse.csr_array | None:
        """Sparse rows whose inner products are the weighted sum of the kernels about some origin, if there are any."""
        return None

    @abstractmethod
    def subset(self, rows: Ints) -> "KernelStack":
        """The kernels on those examples."""

    def __len__(self) -> int:
        return self.shape[0]


class DenseStack(KernelStack):
    """Kernels held in memory as one array."""

    def __init__(self, matrices: Floats) -> None:
        self.matrices = np.ascontiguousarray(matrices, dtype=np.float64)

    @property
    def shape(self) -> tuple[int, int, int]:
        count, order, _ = self.matrices.shape
        return count, order, order

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        return np.array(self.matrices, dtype=dtype, copy=copy)

    def diagonals(self) -> Floats:
        return np.einsum("kii->ki", self.matrices)

    def block(self, weights: Floats, rows: Ints, columns: Ints) -> Floats:
        return np.tensordot(weights, self.matrices[:, rows[:, None], columns], axes=1)

    def products(self, coef: Floats) -> Floats:
        return self._products(np.ones(len(self)), coef).transpose(0, 2, 1)

    def weighted_product(self, weights: Floats, coef: Floats) -> Floats:
        return self._products(weights, coef).sum(axis=0).T

    def fill_centred(self, weights: Floats, rows: Ints, offsets: Floats, out: np.ndarray) -> None:
        indices = rows.astype(np.uintp)

        def fill(part: slice) -> None:
            _gather(self.matrices, weights, indices, offsets, part.start, np.empty(len(rows)), out[part])

        in_threads(fill, slices(len(rows), _TILE), work=out.size * (2 + np.count_nonzero(weights)))

    def subset(self, rows: Ints) -> "DenseStack":
        matrices = np.empty((len(self), len(rows), len(rows)))
        for k, matrix in enumerate(matrices):
            DenseStack(self.matrices[k : k + 1]).fill_centred(np.ones(1), rows, np.zeros(len(rows)), matrix)
        return DenseStack(matrices)

    def _products(self, weights: Floats, coef: Floats) -> Floats:
        """``weights[k] * (K_k @ coef).T``, for each kernel whose weight is not zero."""
        used, (order, width) = np.flatnonzero(weights).tolist(), coef.shape
        out, n_batches = np.zeros((len(used), width, order)), np.count_nonzero(coef) // _BATCH + width
        columns, rows = np.zeros(n_batches, np.uintp), np.zeros((n_batches, _BATCH), np.uintp)
        factors, (open_batch, filled) = np.zeros((n_batches, _BATCH)), np.zeros((2, width), np.intp)
        count = _batch(np.ascontiguousarray(coef.T, dtype=np.float64), open_batch, filled, columns, rows, factors)

        def add(task: tuple[int, slice]) -> None:
            layer, strip = task
            k, batches = used[layer], (columns[:count], rows, factors)
            _add_batches(self.matrices[k], weights[k], *batches, strip.start, strip.stop, out[layer])

        in_threads(add, list(product(range(len(used)), slices(order, _STRIP))), work=len(used) * order * count * _BATCH)
        return out


@jit
def _batch(coef: Floats, open_batch: Ints, filled: Ints, columns: np.ndarray, rows: np.ndarray, factors: Floats) -> int:
    """Put the non-zeros of ``coef``, shape (K, n), in batches of one class each, and return their number.

    The classes advance together, so that a row of a matrix that one of them has read is still in the processor's cache
    when the others need it. A class's last batch is left filled up with zeros.
    """
    count = 0
    for i in range(coef.shape[1]):
        for u in range(coef.shape[0]):
            if coef[u, i] != 0:
                if not filled[u]:
                    open_batch[u], columns[count] = count, u
                    count += 1
                rows[open_batch[u], filled[u]], factors[open_batch[u], filled[u]] = i, coef[u, i]
                filled[u] = (filled[u] + 1) % _BATCH
    return count


@jit
def _add_batches(
    matrix: Floats,
    weight: float,
    columns: np.ndarray,
    rows: np.ndarray,
    factors: Floats,
    start: int,
    stop: int,
    out: Floats,
) -> None:
    """Add ``weight * (matrix @ coef).T`` to those columns of ``out``, reading only the rows that ``coef`` needs.

    The matrix is symmetric. Unsigned indices skip Numba's test for negative ones.
    """
    for b in range(columns.shape[0]):
        u, i0, i1, i2, i3 = columns[b], rows[b, 0], rows[b, 1], rows[b, 2], rows[b, 3]
        f0, f1, f2, f3 = weight * factors[b, 0], weight * factors[b, 1], weight * factors[b, 2], weight * factors[b, 3]
        for j in range(np.uintp(start), np.uintp(stop)):
            out[u, j] += (f0 * matrix[i0, j] + f1 * matrix[i1, j]) + (f2 * matrix[i2, j] + f3 * matrix[i3, j])


@jit
def _gather(
    matrices: Floats, weights: Floats, indices: np.ndarray, offsets: Floats, first: int, total: Floats, out: np.ndarray
) -> None:
    """Write the rows of ``fill_centred`` from ``first`` on to ``out``."""
    for a in range(out.shape[0]):
        i, offset = indices[first + a], offsets[first + a]
        for b in range(total.shape[0]):
            total[b] = -offset - offsets[b]
        for k in range(matrices.shape[0]):
            weight = weights[k]
            for b in range(total.shape[0] if weight != 0 else 0):
                total[b] += weight * matrices[k, i, indices[b]]
        for b in range(total.shape[0]):
            out[a, b] = total[b]
