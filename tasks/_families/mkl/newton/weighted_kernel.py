"""The weighted sum of the kernels, as ``mkl_newton`` reads it."""

import numpy as np

from marginbench.tasks._common.jit import in_threads, jit
from marginbench.tasks._common.memory import FLOAT_BYTES
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.mkl.newton.layout import WorkingSetLayout
from marginbench.tasks._kernels.pairwise import slices
from marginbench.tasks._kernels.stack import DenseStack, KernelStack

# Up to this many examples, the whole sum stays in the processor's cache.
_STORED_ORDER = 600
# The workspace is allocated this many times too large, so that a growing working set can reuse it. Touching new
# memory costs more than filling the blocks, while memory that is never touched costs nothing.
_WORKSPACE_HEADROOM = 8
# The kernel is computed on this many of the set's examples at a time, and then dealt out to the classes' blocks.
_TILE_ROWS = 128
# If the blocks have fewer values than this share of the kernel on all the set's examples, as with many classes, each
# block is computed by itself. So it is if the values need only be looked up in the processor's cache.
_SEPARATE_SHARE = 0.7
# Roughly the arithmetic operations for each value, for deciding whether threads pay.
_VALUE_WORK = 10


class WeightedKernel:
    """Blocks and products of ``sum_k weights[k] * K_k``. ``budget`` is the bytes allowed for a working set's blocks."""

    def __init__(self, kernels: KernelStack, budget: float) -> None:
        self._kernels, self.budget = kernels, budget
        self._source, self._source_weights = kernels, np.zeros(len(kernels))
        self.weights = self._source_weights
        self._memory = np.empty(0)

    def set_weights(self, weights: Floats) -> None:
        """A small sum is stored. Otherwise it is summed at each use, and only where it is needed."""
        if np.array_equal(weights, self.weights):
            return
        self.weights = self._source_weights = weights
        if (order := self._kernels.shape[1]) <= _STORED_ORDER and len(weights) > 1:
            everything = np.arange(order)
            self._source = DenseStack(self._kernels.block(weights, everything, everything)[None])
            self._source_weights = np.ones(1)

    def product(self, coef: Floats) -> Floats:
        return self._source.weighted_product(self._source_weights, coef)

    def blocks(self, layout: WorkingSetLayout, rows: Ints, examples: Ints) -> Floats:
        """Each class's block of a working set, in one flat array, which is valid until the next call."""
        sizes = np.diff(layout.class_starts)
        size = int(sizes @ sizes)
        if size > len(self._memory):
            self._memory = np.empty(0)  # the old memory goes before the new is taken
            self._memory = np.empty(max(size, min(_WORKSPACE_HEADROOM * size, int(self.budget) // FLOAT_BYTES)))
        flat, kernels, weights = self._memory[:size], self._source, self._source_weights
        looked_up = isinstance(kernels, DenseStack) and kernels.shape[1] <= _STORED_ORDER
        if looked_up or size < _SEPARATE_SHARE * len(examples) ** 2:
            for first, block in zip(layout.class_starts, split_blocks(layout, flat), strict=False):
                kernels.fill_block(weights, rows[first : first + len(block)], block)
            return flat
        return self.dealt_blocks(layout, rows, examples, flat)

    def dealt_blocks(self, layout: WorkingSetLayout, rows: Ints, examples: Ints, flat: Floats) -> Floats:
        """Fill ``flat`` with the blocks, computing the kernel only once for each two of the set's examples."""
        kernels, weights = self._source, self._source_weights
        positions = np.searchsorted(examples, rows).astype(np.uint32)

        def fill(tile: slice) -> None:
            _deal_rows(layout, positions, tile.start, kernels.block(weights, examples[tile], examples), flat)

        in_threads(fill, slices(len(examples), _TILE_ROWS), work=_VALUE_WORK * len(flat))
        return flat


def split_blocks(layout: WorkingSetLayout, flat: Floats) -> list[Floats]:
    """Each class's block, as a view of ``flat``."""
    blocks, start = [], 0
    for size in np.diff(layout.class_starts).tolist():
        blocks.append(flat[start : start + size**2].reshape(size, size))
        start += size**2
    return blocks


@jit
def _deal_rows(layout: WorkingSetLayout, positions: np.ndarray, first: int, tile: Floats, flat: Floats) -> None:
    """Copy a ``tile`` of the kernel's rows, from the set's example number ``first`` on, to its entries' rows.

    ``positions`` holds each entry's example, numbered within the set.
    """
    for r in range(np.uintp(len(tile))):
        for m in range(layout.example_starts[first + np.intp(r)], layout.example_starts[first + np.intp(r) + 1]):
            e = layout.by_example[m]
            u = layout.classes[e]
            class_start, row_start = np.uintp(layout.class_starts[u]), np.uintp(layout.row_starts[e])
            for j in range(np.uintp(layout.class_starts[u + 1] - layout.class_starts[u])):
                flat[row_start + j] = tile[r, positions[class_start + j]]
