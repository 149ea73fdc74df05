"""The weighted sum of the kernels, as ``mkl_newton`` reads it."""

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._kernels.stack import DenseStack, KernelStack


class KernelCache:
    """Sums each row once for each set of weights if the whole matrix is small, and otherwise at each use.

    ``budget`` is the bytes allowed for a working set's blocks.
    """

    def __init__(self, kernels: KernelStack, budget: float) -> None:
        count, order, _ = kernels.shape
        self._kernels, self.budget = kernels, budget
        self._weights = np.zeros(count)
        self._filled = np.zeros(order, dtype=bool)
        self._workspace = np.empty(0)
        self._rows = DenseStack(np.empty((1, order, order))) if 8 * order**2 <= budget / 3 else None

    def reweigh(self, weights: Floats) -> None:
        if not np.array_equal(weights, self._weights):
            self._weights = weights
            self._filled[:] = False

    def blocks(self, groups: list[Ints]) -> tuple[Floats, list[Floats]]:
        """The square block on each group of rows, as one flat array and as views of it, valid until the next call."""
        size = sum(len(rows) ** 2 for rows in groups)
        # Fresh pages cost more than filling them, and those never touched cost nothing.
        if size > len(self._workspace):
            self._workspace = np.empty(max(size, min(8 * size, int(self.budget) // 8)))
        kernels, weights = self._source(np.concatenate(groups))
        blocks, start = [], 0
        for rows in groups:
            blocks.append(self._workspace[start : start + len(rows) ** 2].reshape(len(rows), len(rows)))
            kernels.fill_block(weights, rows, blocks[-1])
            start += len(rows) ** 2
        return self._workspace[:size], blocks

    def product(self, coef: Floats, rows: Ints) -> Floats:
        """The weighted sum times ``coef``, which is zero outside ``rows``."""
        kernels, weights = self._source(rows)
        return kernels.weighted_product(weights, coef)

    def _source(self, rows: Ints) -> tuple[KernelStack, Floats]:
        """Kernels and weights whose sum is right in those rows."""
        if self._rows is None:
            return self._kernels, self._weights
        if not self._filled[rows].all():
            before = self._filled.copy()
            self._filled[rows] = True
            self._kernels.fill_rows(self._weights, np.flatnonzero(self._filled > before), self._rows.matrices[0])
        return self._rows, np.ones(1)
