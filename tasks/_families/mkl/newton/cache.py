"""The weighted sum of the kernels, as ``mkl_newton`` reads it."""

import numpy as np

from marginbench.tasks._common.memory import FLOAT_BYTES
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._kernels.stack import DenseStack, KernelStack

# Summed rows are kept only if the whole matrix fits this many times in the budget, since they come on top of it.
_BUDGET_PER_CACHED_BYTE = 3
# The workspace is allocated this many times too large, so that a growing working set can reuse it. Touching new
# memory costs more than filling the blocks, while memory that is never touched costs nothing.
_WORKSPACE_HEADROOM = 8


class WeightedKernelCache:
    """Blocks and products of ``sum_k weights[k] * K_k``.

    If the whole matrix is small, each row is summed once and kept until the weights change. Otherwise it is summed at
    each use. ``budget`` is the bytes allowed for a working set's blocks.
    """

    def __init__(self, kernels: KernelStack, budget: float) -> None:
        n_kernels, n_examples, _ = kernels.shape
        self._kernels, self.budget = kernels, budget
        self._weights = np.zeros(n_kernels)
        self._filled = np.zeros(n_examples, dtype=bool)
        self._workspace = np.empty(0)
        fits = FLOAT_BYTES * n_examples**2 <= budget / _BUDGET_PER_CACHED_BYTE
        self._rows = DenseStack(np.empty((1, n_examples, n_examples))) if fits else None

    def blocks(self, weights: Floats, groups: list[Ints]) -> tuple[Floats, list[Floats]]:
        """The square block on each group of rows, as one flat array and as views of it, valid until the next call."""
        size = sum(len(rows) ** 2 for rows in groups)
        if size > len(self._workspace):
            self._workspace = np.empty(max(size, min(_WORKSPACE_HEADROOM * size, int(self.budget) // FLOAT_BYTES)))
        kernels, weights = self._source(weights, np.concatenate(groups))
        blocks, start = [], 0
        for rows in groups:
            blocks.append(self._workspace[start : start + len(rows) ** 2].reshape(len(rows), len(rows)))
            kernels.fill_block(weights, rows, blocks[-1])
            start += len(rows) ** 2
        return self._workspace[:size], blocks

    def product(self, weights: Floats, coef: Floats, rows: Ints) -> Floats:
        """The weighted sum times ``coef``, which is zero outside ``rows``."""
        kernels, weights = self._source(weights, rows)
        return kernels.weighted_product(weights, coef)

    def _source(self, weights: Floats, rows: Ints) -> tuple[KernelStack, Floats]:
        """Where to read those rows: the cached sum with a weight of 1, or else the kernels with ``weights``."""
        if self._rows is None:
            return self._kernels, weights
        if weights is not self._weights:
            if not np.array_equal(weights, self._weights):
                self._filled[:] = False
            self._weights = weights
        if not self._filled[rows].all():
            before = self._filled.copy()
            self._filled[rows] = True
            self._kernels.fill_rows(weights, np.flatnonzero(self._filled > before), self._rows.matrices[0])
        return self._rows, np.ones(1)
