"""Several training kernels behind one interface, whether they are stored or computed on demand."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import DTypeLike

from marginbench.tasks._common.jit import in_threads, jit
from marginbench.tasks._common.types import Floats, Ints

# The rows that a thread fills at a time: enough to repay handing them over, and few enough to share the work evenly.
_ROWS_PER_PART = 256
# The non-zeros that a column of coefficients gathers before they are applied. A multiple of the four rows that
# _add_rows takes at once, and small, so that the rows stay in the processor's cache.
_BATCH = 8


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

    def fill_block(self, weights: Floats, rows: Ints, out: Floats) -> None:
        """Write the square ``block`` on ``rows`` to ``out``."""
        out[:] = self.block(weights, rows, rows)

    def fill_rows(self, weights: Floats, rows: Ints, out: Floats) -> None:
        """Write those rows of the weighted sum of the kernels to the same rows of ``out``, shape (n, n)."""
        out[rows] = self.block(weights, rows, np.arange(len(out)))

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
        out = np.empty((len(rows), len(columns)))
        _gather(self.matrices, weights, rows, columns, out)
        return out

    def products(self, coef: Floats) -> Floats:
        count, order, _ = self.shape
        coef = np.ascontiguousarray(coef, dtype=np.float64)
        out = np.zeros((count, coef.shape[1], order))
        work = count * order * np.count_nonzero(coef)
        in_threads(lambda k: _add_product(self.matrices[k], coef, out[k]), range(count), work=work)
        return out.transpose(0, 2, 1)

    def weighted_product(self, weights: Floats, coef: Floats) -> Floats:
        out = np.zeros(coef.shape[::-1])
        for k in weights.nonzero()[0]:
            _add_product(self.matrices[k], np.ascontiguousarray(weights[k] * coef), out)
        return out.T

    def fill_block(self, weights: Floats, rows: Ints, out: Floats) -> None:
        _gather(self.matrices, weights, rows, rows, out)

    def fill_rows(self, weights: Floats, rows: Ints, out: Floats) -> None:
        parts = [rows[start : start + _ROWS_PER_PART] for start in range(0, len(rows), _ROWS_PER_PART)]
        used, stacked = weights.nonzero()[0], self.matrices.reshape(-1, len(out))
        work = len(used) * len(rows) * len(out)
        in_threads(lambda part: _fill_rows(stacked, used * len(out), weights[used], part, out), parts, work=work)


@jit
def _add_rows(matrix: Floats, rows: Ints, factors: Floats, count: int, out: Floats) -> None:
    """Add to ``out`` the first ``count`` of ``rows`` times their factors, four at once to save loads and stores."""
    for a in range(0, count - 3, 4):
        i0, i1, i2, i3 = rows[a], rows[a + 1], rows[a + 2], rows[a + 3]
        f0, f1, f2, f3 = factors[a], factors[a + 1], factors[a + 2], factors[a + 3]
        for j in range(len(out)):
            out[j] = out[j] + f0 * matrix[i0, j] + f1 * matrix[i1, j] + f2 * matrix[i2, j] + f3 * matrix[i3, j]
    for a in range(count - count % 4, count):
        i0, f0 = rows[a], factors[a]
        for j in range(len(out)):
            out[j] += f0 * matrix[i0, j]


@jit
def _add_product(matrix: Floats, coef: Floats, out: Floats) -> None:
    """``out += (matrix @ coef).T`` for a symmetric matrix, reading only the rows that a non-zero of ``coef`` needs.

    The columns of ``coef`` advance together in small batches of non-zeros, so that a row of the matrix that one
    column has read is still in the processor's cache when the others need it.
    """
    width = coef.shape[1]
    rows, factors, counts = np.zeros((width, _BATCH), np.intp), np.zeros((width, _BATCH)), np.zeros(width, np.intp)
    for i in range(len(coef)):
        for u in range(width):
            # Always write, and count only a non-zero. That avoids a branch which would be hard to predict.
            rows[u, counts[u]], factors[u, counts[u]] = i, coef[i, u]
            counts[u] += coef[i, u] != 0
            if counts[u] == _BATCH:
                _add_rows(matrix, rows[u], factors[u], counts[u], out[u])
                counts[u] = 0
    for u in range(width):
        _add_rows(matrix, rows[u], factors[u], counts[u], out[u])


@jit
def _fill_rows(stacked: Floats, starts: Ints, weights: Floats, rows: Ints, out: Floats) -> None:
    """Write those ``rows`` of a weighted sum of kernels to ``out``.

    ``stacked`` holds the kernels one below another. The kernel with ``weights[k]`` begins at its row ``starts[k]``.
    """
    sources = np.zeros(len(starts), np.intp)
    for i in rows:
        for j in range(out.shape[1]):
            out[i, j] = 0.0
        for k in range(len(starts)):
            sources[k] = starts[k] + i
        _add_rows(stacked, sources, weights, len(starts), out[i])


@jit
def _gather(matrices: Floats, weights: Floats, rows: Ints, columns: Ints, out: Floats) -> None:
    """Write a block of the weighted sum of ``matrices`` to ``out``. Unsigned indices skip Numba's test for < 0."""
    for a, i in enumerate(rows):
        for b in range(len(columns)):
            out[a, b] = weights[0] * matrices[0, i, np.uintp(columns[b])]
        for k in range(1, len(weights)):
            weight = weights[k]
            if weight != 0:
                for b in range(len(columns)):
                    out[a, b] += weight * matrices[k, i, np.uintp(columns[b])]
