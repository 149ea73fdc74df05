"""The weighted sum of the kernels, as ``mkl_newton`` reads it."""

import numpy as np

from marginbench.tasks._kernels.stack import DenseStack, KernelStack
from marginbench.tasks._types import Floats, Ints


class KernelCache:
    """Sums each row once for each set of weights if the whole matrix fits in ``budget`` bytes, else at each use."""

    def __init__(self, kernels: KernelStack, budget: float) -> None:
        count, order, _ = kernels.shape
        self._kernels = kernels
        self._weights = np.zeros(count)
        self._filled = np.zeros(order, dtype=bool)
        self._rows = DenseStack(np.empty((1, order, order))) if 8 * order**2 <= budget else None

    def reweigh(self, weights: Floats) -> None:
        if not np.array_equal(weights, self._weights):
            self._weights = weights
            self._filled[:] = False

    def source(self, rows: Ints) -> tuple[KernelStack, Floats]:
        """Kernels and weights whose sum is right in those rows."""
        if self._rows is None:
            return self._kernels, self._weights
        missing = rows[~self._filled[rows]]
        if len(missing):
            self._kernels.fill_rows(self._weights, missing, self._rows.matrices[0])
            self._filled[missing] = True
        return self._rows, np.ones(1)
