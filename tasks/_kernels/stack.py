"""Several training kernels behind one interface, whether they are stored or computed on demand."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import DTypeLike

from marginbench.tasks._jit import in_threads, jit
from marginbench.tasks._types import Floats, Ints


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
        """Shape (p, n)."""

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
        parts = [rows[start : start + 256] for start in range(0, len(rows), 256)]
        work = np.count_nonzero(weights) * len(rows) * len(out)
        in_threads(lambda part: _fill_rows(self.matrices, weights, part, out), parts, work=work)


@jit
def _add_product(matrix: Floats, coef: Floats, out: Floats) -> None:
    """``out += (matrix @ coef).T`` for a symmetric matrix, reading only the rows that a non-zero of ``coef`` needs."""
    for i in range(coef.shape[0]):
        for u in range(coef.shape[1]):
            factor = coef[i, u]
            if factor != 0:
                for j in range(out.shape[1]):
                    out[u, j] += factor * matrix[i, j]


@jit
def _fill_rows(matrices: Floats, weights: Floats, rows: Ints, out: Floats) -> None:
    for i in rows:
        for j in range(out.shape[1]):
            out[i, j] = 0.0
        for k in range(len(weights)):
            weight = weights[k]
            if weight != 0:
                for j in range(out.shape[1]):
                    out[i, j] += weight * matrices[k, i, j]


@jit
def _gather(matrices: Floats, weights: Floats, rows: Ints, columns: Ints, out: Floats) -> None:
    for a, i in enumerate(rows):
        for b in range(len(columns)):
            out[a, b] = weights[0] * matrices[0, i, np.uintp(columns[b])]
        for k in range(1, len(weights)):
            weight = weights[k]
            if weight != 0:
                for b in range(len(columns)):
                    out[a, b] += weight * matrices[k, i, np.uintp(columns[b])]
