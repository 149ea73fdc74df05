"""The rows of a text file or a sheet, of any lengths, before a table is found among them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marginbench.tasks._common.types import Bools, Ints
from marginbench.tasks._data.formats.cells import plain_cells

# The cells that are converted to Arrow at a time. As Python strings they take several times the memory.
_BLOCK_CELLS = 100_000


@dataclass(frozen=True, kw_only=True, eq=False)
class TextRows:
    """All ``cells`` in one array. Each row has a start and a length in it, a line, and a count of filled cells."""

    cells: pa.Array
    starts: Ints
    lengths: Ints
    lines: Ints
    filled: Ints

    @classmethod
    def of_cells(cls, cells: pa.Array, lengths: Ints, lines: Ints) -> Self:
        cells, starts = plain_cells(cells), np.cumsum(lengths) - lengths
        filled = np.add.reduceat(is_filled(cells), starts, dtype=np.int32)
        return cls(cells=cells, starts=starts, lengths=lengths, lines=lines, filled=filled)

    @classmethod
    def of(cls, rows: Iterable[tuple[int, Sequence[str]]]) -> Self:
        """From each row's line and its cells, of which there is at least one."""
        lines, lengths, blocks = [], [], []
        block: list[str] = []
        for line, cells in rows:
            lines.append(line)
            lengths.append(len(cells))
            block += cells
            if len(block) > _BLOCK_CELLS:
                blocks.append(pa.array(block, pa.large_string()))
                block = []
        joined = pa.concat_arrays([*blocks, pa.array(block, pa.large_string())])
        return cls.of_cells(joined, np.array(lengths, dtype=np.intp), np.array(lines, dtype=np.intp))

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: Bools | slice) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in ("starts", "lengths", "lines", "filled")})

    def row(self, at: int) -> list[str]:
        return self.cells.slice(self.starts[at], self.lengths[at]).to_pylist()

    def columns(self, width: int) -> list[pa.Array]:
        """The first columns, with empty cells where a row is too short."""
        return [
            self.cells.take(pa.array(self.starts + at, mask=self.lengths <= at)).fill_null("") for at in range(width)
        ]

    def usual_length(self) -> int:
        """The most common number of cells in a row that is not empty; the larger one in a tie."""
        counts = np.bincount(self.lengths[self.filled > 0], minlength=1)
        return int(np.flatnonzero(counts == counts.max())[-1])

    def even_rows(self) -> int:
        """How many rows have the usual length."""
        return int((self.lengths[self.filled > 0] == self.usual_length()).sum())


def is_filled(cells: pa.Array) -> Bools:
    return np.asarray(pc.not_equal(cells, ""))


def rows_equal_to(cells: Sequence[str], columns: Sequence[pa.Array]) -> Ints:
    """The positions of the rows that start with these cells."""
    rows = np.arange(len(columns[0]))
    for cell, column in zip(cells, columns, strict=False):
        rows = rows[np.asarray(pc.equal(column.take(rows), cell))] if len(rows) else rows
    return rows
