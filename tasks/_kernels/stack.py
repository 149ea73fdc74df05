"""Several training kernels behind one interface, whether they are stored or computed on demand."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import DTypeLike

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
        total = np.zeros((len(rows), len(columns)))
        for k in np.flatnonzero(weights):
            total += weights[k] * self.matrices[k][np.ix_(rows, columns)]
        return total

    def products(self, coef: Floats) -> Floats:
        support = np.flatnonzero(coef.any(axis=1))
        return np.stack([matrix[support].T @ coef[support] for matrix in self.matrices])
