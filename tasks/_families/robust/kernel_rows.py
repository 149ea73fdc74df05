"""The rows of the mean kernel that one solve needs, each computed once."""

import numpy as np
from numpy.typing import NDArray

from marginbench.tasks._common import memory
from marginbench.tasks._common.jit import in_threads, jit
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._kernels.gram import Gram, spread_rows
from marginbench.tasks._kernels.pairwise import slices

# The rows that one thread gathers at a time, and the columns that it multiplies, whose sums stay in its cache.
_GATHERED_ROWS, _STRIP = 256, 1024


class KernelRows:
    """The matrix K of the mean kernel. A row is kept from when it is first asked for, while all such rows fit.

    ``matrix`` is the whole of it, if the caller has that.
    """

    def __init__(self, gram: Gram, matrix: Floats | None = None) -> None:
        self.gram, room = gram, min(int(memory.storable() / (memory.FLOAT_BYTES * gram.order)), gram.order)
        if matrix is None:  # memory that is never touched costs nothing
            self._kept, self._places, self._count = np.empty((room, gram.order)), np.full(gram.order, -1), 0
        else:
            self._kept, self._places, self._count = matrix, np.arange(gram.order), gram.order

    def fill_centred(self, examples: Ints, offsets: Floats, out: NDArray[np.float32]) -> None:
        """Write the square block on those examples, less its row's and its column's offset, to ``out``."""
        places = self._kept_places(examples)

        def fill(part: slice) -> None:
            if places is None:
                out[part] = self.gram.block(self.gram.uniform, examples[part], examples) - offsets[part, None] - offsets
            else:
                _gather(self._kept, places[part], offsets[part], examples, offsets, out[part])

        in_threads(fill, slices(len(examples), _GATHERED_ROWS), work=0 if places is None else 2 * out.size)

    def add_product(self, examples: Ints, coef: Floats, out: Floats) -> None:
        """Add ``(K[:, examples] @ coef).T`` to ``out``, where most of ``coef`` is zero."""
        if (places := self._kept_places(examples)) is None:
            out += self.gram.product(self.gram.uniform, spread_rows(coef, examples, self.gram.order)).T
            return
        strips, work = slices(self.gram.order, _STRIP), np.count_nonzero(coef) * self.gram.order
        in_threads(lambda strip: _add_rows(self._kept, places, coef, strip.start, strip.stop, out), strips, work=work)

    def _kept_places(self, examples: Ints) -> Ints | None:
        """Where those examples' rows are kept, computing any that are new; None if there is no room for them."""
        new = examples[self._places[examples] < 0]
        if (count := self._count + len(new)) > len(self._kept):
            self._kept = np.empty((0, self.gram.order))  # later requests would seldom fit either
            self._places[:], self._count = -1, 0
            return None
        if len(new):
            self.gram.block(self.gram.uniform, new, slice(None), out=self._kept[self._count : count])
            self._places[new], self._count = np.arange(self._count, count), count
        return self._places[examples]


@jit
def _gather(
    matrix: Floats, rows: Ints, row_offsets: Floats, columns: Ints, column_offsets: Floats, out: NDArray[np.float32]
) -> None:
    for a in range(np.uintp(len(rows))):
        row, offset = np.uintp(rows[a]), row_offsets[a]
        for b in range(np.uintp(len(columns))):
            out[a, b] = matrix[row, np.uintp(columns[b])] - offset - column_offsets[b]


@jit
def _add_rows(matrix: Floats, rows: Ints, coef: Floats, start: int, stop: int, out: Floats) -> None:
    for a in range(np.uintp(len(rows))):
        row = np.uintp(rows[a])
        for u in range(np.uintp(len(out))):
            factor = coef[a, u]
            if factor:
                for q in range(np.uintp(start), np.uintp(stop)):
                    out[u, q] += factor * matrix[row, q]
