"""Several training kernels behind one interface, whether they are stored or computed on demand."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import DTypeLike

from marginbench.tasks._common.jit import in_threads, jit, thread_parts
from marginbench.tasks._common.types import Floats, Ints

# The rows of a matrix that are added to a product at once, which saves loads and stores.
_BATCH = 4
# A block with more than this share of the columns is quicker to take from the sum of whole rows.
_WHOLE_ROW_SHARE = 0.25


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
        out = np.empty((len(rows), len(columns)))
        _gather(self.matrices, weights, rows, columns, out)
        return out

    def products(self, coef: Floats) -> Floats:
        count, order, _ = self.shape
        coef = np.ascontiguousarray(coef, dtype=np.float64)
        out = np.zeros((count, coef.shape[1], order))
        work = count * order * np.count_nonzero(coef)
        in_threads(lambda part: _products(self.matrices[part], coef, out[part]), thread_parts(count, work), work=work)
        return out.transpose(0, 2, 1)

    def weighted_product(self, weights: Floats, coef: Floats) -> Floats:
        return _weighted_product(self.matrices, weights, np.ascontiguousarray(coef, dtype=np.float64)).T

    def fill_block(self, weights: Floats, rows: Ints, out: Floats) -> None:
        _gather(self.matrices, weights, rows, rows, out)

    def subset(self, rows: Ints) -> "DenseStack":
        return DenseStack(self.matrices[:, rows[:, None], rows])


@jit
def _products(matrices: Floats, coef: Floats, out: Floats) -> None:
    """Add ``(matrices[k] @ coef).T`` to ``out[k]``, for each kernel."""
    columns, rows, factors = _batches(coef)
    for k in range(len(matrices)):
        _add_batches(matrices[k], columns, rows, factors, 1.0, out[k])


@jit
def _weighted_product(matrices: Floats, weights: Floats, coef: Floats) -> Floats:
    columns, rows, factors = _batches(coef)
    out = np.zeros((coef.shape[1], len(coef)))
    for k in range(len(matrices)):
        if weights[k] != 0:
            _add_batches(matrices[k], columns, rows, factors, weights[k], out)
    return out


@jit
def _batches(coef: Floats) -> tuple[Ints, Ints, Floats]:
    """The non-zeros of ``coef`` in batches from one column: each batch's column, and its rows and values.

    The columns advance together, so that a row of a matrix that one of them has read is still in the processor's cache
    when the others need it. A column's last batch is filled up with zeros.
    """
    width = coef.shape[1]
    most = np.count_nonzero(coef) // _BATCH + width
    columns, rows, factors = np.zeros(most, np.intp), np.zeros((most, _BATCH), np.intp), np.zeros((most, _BATCH))
    open_batch, filled, count = np.zeros(width, np.intp), np.zeros(width, np.intp), 0
    for i in range(len(coef)):
        for u in range(width):
            if coef[i, u] != 0:
                if not filled[u]:
                    open_batch[u], columns[count] = count, u
                    count += 1
                rows[open_batch[u], filled[u]], factors[open_batch[u], filled[u]] = i, coef[i, u]
                filled[u] = (filled[u] + 1) % _BATCH
    return columns[:count], rows, factors


@jit
def _add_batches(matrix: Floats, columns: Ints, rows: Ints, factors: Floats, weight: float, out: Floats) -> None:
    """``out += weight * (matrix @ coef).T`` for a symmetric matrix, reading only the rows that ``coef`` needs.

    Unsigned indices skip Numba's test for negative ones.
    """
    for b in range(len(columns)):
        u = np.uintp(columns[b])
        i0, i1, i2, i3 = np.uintp(rows[b, 0]), np.uintp(rows[b, 1]), np.uintp(rows[b, 2]), np.uintp(rows[b, 3])
        f0, f1, f2, f3 = weight * factors[b, 0], weight * factors[b, 1], weight * factors[b, 2], weight * factors[b, 3]
        for j in range(np.uintp(len(matrix))):
            out[u, j] += (f0 * matrix[i0, j] + f1 * matrix[i1, j]) + (f2 * matrix[i2, j] + f3 * matrix[i3, j])


@jit
def _gather(matrices: Floats, weights: Floats, rows: Ints, columns: Ints, out: Floats) -> None:
    """Write a block of the weighted sum of ``matrices`` to ``out``."""
    used, order = np.flatnonzero(weights), matrices.shape[2]
    whole_rows, total = len(used) > 1 and len(columns) > _WHOLE_ROW_SHARE * order, np.zeros(order)
    for a in range(np.uintp(len(rows))):
        i = np.uintp(rows[a])
        if whole_rows:
            total.fill(0.0)
            for k in used:
                weight = weights[k]
                for j in range(np.uintp(order)):
                    total[j] += weight * matrices[np.uintp(k), i, j]
            for b in range(np.uintp(len(columns))):
                out[a, b] = total[np.uintp(columns[b])]
        else:
            for b in range(np.uintp(len(columns))):
                out[a, b] = 0.0
            for k in used:
                weight = weights[k]
                for b in range(np.uintp(len(columns))):
                    out[a, b] += weight * matrices[np.uintp(k), i, np.uintp(columns[b])]
