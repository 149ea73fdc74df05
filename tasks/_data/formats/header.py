"""Telling a header, units and remarks from data, by comparing a row's cells with the columns below them."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marginbench.tasks._data.doubts import in_doubt
from marginbench.tasks._data.formats.cells import MISSING, MISSING_NUMBER, Notation, is_numeral, read_numbers
from marginbench.tasks._data.formats.options import ColumnHints
from marginbench.tasks._data.formats.orange import orange_lines
from marginbench.tasks._data.formats.rows import TextRows, is_filled, rows_equal_to
from marginbench.tasks._data.formats.table import quoted_list

# A column's kind is judged from this many cells, spread evenly so that the order of the rows hardly matters.
_SAMPLE_CELLS = 200
# Of a wider table, this many columns at each end are judged.
_END_COLUMNS = 100
# The most rows of the table's width that are tried as its header.
_HEADER_ROWS = 30
# The fewest cells 0, 1, 2, ... that are taken for pandas' default column names. Fewer occur in data by chance.
_MIN_COUNTING_NAMES = 3
# It takes this many values to show what is rare among them, or far from them.
_ENOUGH_VALUES = 10
_DIGITS = re.compile("[0-9]+")


class CellKind(Enum):
    """How a cell compares with the column below it."""

    UNTELLING = auto()  # missing, or in a column of ids, where every word is new
    NUMBER = auto()  # or a date or a code that differs from the others only in its digits
    ODD_NUMBER = auto()  # far from all the others, or the only whole one
    WORD_OVER_NUMBERS = auto()
    KNOWN_WORD = auto()
    NEW_WORD = auto()  # in a column of categories


class RowJudge:
    """Judges rows by their positions. ``columns`` are the rows' cells, and ``fits`` tells which have their width."""

    def __init__(self, rows: TextRows, columns: Sequence[pa.Array], fits: np.ndarray, hints: ColumnHints) -> None:
        self._rows, self._columns, self._fits, self._hints = rows, columns, fits, hints
        self._markers = {*MISSING, *hints.markers}
        self._judged = [at for at in range(len(columns)) if min(at, len(columns) - 1 - at) < _END_COLUMNS]
        filled = {at: is_filled(columns[at]).sum() for at in self._judged}
        self._dense = [at for at in self._judged if 2 * filled[at] > max(filled.values())]
        self._kinds: dict[int, dict[int, CellKind]] = {}

    def find_header(self, source: str, *, is_there: bool) -> int:
        """The only row that can be the header. Rows above it that leave names out or repeat them are titles."""
        rows = self._rows
        mostly_filled = 2 * rows.filled > np.sort(rows.filled)[len(rows) // 2]
        if len(self._columns) == 2:  # a saved index has no name
            mostly_filled |= ~is_filled(self._columns[0])
        found, *later = np.flatnonzero(self._fits & mostly_filled)[:_HEADER_ROWS].tolist() or [0]
        for at in [] if self._is_data(found) else takewhile(lambda at: not self._is_data(at), later):
            if orange_lines(rows, self._columns, found):
                break
            is_plausible = self._is_complete(found) or self._has_label_name(found)
            if rows.row(at) == rows.row(found) or (is_plausible and self.is_units(at)):
                continue
            if self._is_names(at) and self._is_complete(found) and not is_there:
                first, second = rows.lines[[found, at]].tolist()
                raise in_doubt(
                    f"{source}: line {first} and line {second} ({quoted_list(rows.row(at), 5)}) both look like the "
                    f"header; set header to {second}, or to {first} if line {second} is data. If it is a row of units, "
                    "remove it",
                    header=second,
                )
            if not self._is_complete(found) and (self._is_names(at) or (self._has_label_name(at) and not is_plausible)):
                found = at
        return found

    def is_header(self, at: int, source: str) -> bool:
        """Words above numbers and new categories suggest a header; numbers and known categories suggest data."""
        cells, count = self._rows.row(at), Counter(self._kinds_of(at).values())
        if self._has_label_name(at) or orange_lines(self._rows, self._columns, at):
            return True
        numerals = list(filter(is_numeral, cells))
        if at == len(self._rows) - 1:
            has_known_name = not self._hints.header_names.isdisjoint(map(str.casefold, cells))
            return not numerals and (has_known_name or not self._hints.new_rows)
        known, new, odd = count[CellKind.KNOWN_WORD], count[CellKind.NEW_WORD], count[CellKind.ODD_NUMBER]
        words, numbers = count[CellKind.WORD_OVER_NUMBERS], count[CellKind.NUMBER] + odd
        counts_up = len(numerals) >= _MIN_COUNTING_NAMES and numerals == list(map(str, range(len(numerals))))
        if counts_up and not known and len(rows_equal_to(cells[: len(numerals)], self._columns)) == 1:
            return True
        if not (numbers or known) or (words > numbers and words + new > known):
            return True
        is_odd = 2 * odd > numbers and not known
        if not (words or is_odd) and new <= known:
            return False
        raise in_doubt(
            f"{source}, line {self._rows.lines[at]}: cannot tell whether this is a header or data "
            f"({', '.join(cells)[:80]}); set header to true or false",
            header=is_odd or not known,
        )

    def is_units(self, at: int) -> bool:
        """Whether the row cannot be data: it has words above numbers, no number, and no word that could be a label."""
        cells, kinds = self._cells(at), self._kinds_of(at)
        others = [cells[column] for column, kind in kinds.items() if kind is not CellKind.WORD_OVER_NUMBERS]
        present = [cell for cell in others if cell not in self._markers and cell.lower() not in MISSING_NUMBER]
        return len(others) < len(kinds) and not any(cell[0].isalnum() or is_numeral(cell) for cell in present)

    def is_remark(self, at: int) -> bool:
        """Whether the row is a comment of another length, or a lone word that no other row has in that column."""
        column, first = next((column, cell) for column, cell in enumerate(self._rows.row(at)) if cell)
        if self._rows.filled[at] > 1 or len(self._columns) == 1:
            return first.startswith("#") and not self._fits[at]
        if is_numeral(first) or first in self._markers or (self._hints.new_rows and self._fits[at]):
            return False
        return column >= len(self._columns) or len(rows_equal_to([first], [self._columns[column]])) == 1

    def _is_data(self, at: int) -> bool:
        kinds = set(self._kinds_of(at).values())
        if CellKind.WORD_OVER_NUMBERS in kinds or self._has_label_name(at):
            return False
        cells = self._cells(at)
        return CellKind.KNOWN_WORD in kinds or (CellKind.NUMBER in kinds and all(cells[at] for at in self._dense))

    def _is_complete(self, at: int) -> bool:
        """Whether the row could give each column a name of its own. A saved index, which comes first, needs none."""
        cells = self._cells(at)
        names = [cells[column] for column in self._dense if column or cells[column]]
        return len(set(names)) == len(names) and all(any(map(str.isalnum, name)) for name in names)

    def _is_names(self, at: int) -> bool:
        """Whether the row is complete, and plainly unlike the data."""
        count = Counter(self._kinds_of(at).values())
        is_unlike = count[CellKind.WORD_OVER_NUMBERS] or count[CellKind.NEW_WORD] > 1
        is_like = count[CellKind.KNOWN_WORD] or count[CellKind.NUMBER]
        return bool(is_unlike and not is_like and self._is_complete(at))

    def _has_label_name(self, at: int) -> bool:
        """Whether a cell is a label's usual name or one that the user gave, and not a value of its column."""
        for cell, column in zip(self._rows.row(at), self._columns, strict=False):
            if cell.casefold() in self._hints.header_names:
                repeats = len(rows_equal_to([cell], [column[at + 1 :]]))
                if repeats < 2 and _ENOUGH_VALUES * repeats < len(column) - at - 1:
                    return True
        return False

    def _cells(self, at: int) -> list[str]:
        return self._rows.row(at) + [""] * (len(self._columns) - self._rows.lengths[at])

    def _kinds_of(self, at: int) -> dict[int, CellKind]:
        if at not in self._kinds:
            below = np.flatnonzero(self._fits[at + 1 :])
            spread = below[np.linspace(0, len(below) - 1, min(len(below), _SAMPLE_CELLS), dtype=int)]
            cells, columns = self._cells(at), self._columns
            self._kinds[at] = {j: self._kind(cells[j], columns[j][at + 1 :], spread) for j in self._judged}
        return self._kinds[at]

    def _kind(self, cell: str, below: pa.Array, spread: np.ndarray) -> CellKind:
        sample = [value for value in below.take(spread).to_pylist() if value not in self._markers]
        if cell in self._markers or not sample:
            return CellKind.UNTELLING
        if 2 * sum(map(is_numeral, sample)) < len(sample):
            if pc.index(below, cell).as_py() >= 0:
                return CellKind.KNOWN_WORD
            if _DIGITS.search(cell) and _DIGITS.sub("0", cell) in {_DIGITS.sub("0", value) for value in sample}:
                return CellKind.NUMBER
            return CellKind.NEW_WORD if 2 * len(set(sample)) <= len(sample) else CellKind.UNTELLING
        if is_numeral(cell):
            return CellKind.ODD_NUMBER if _is_odd(cell, sample) else CellKind.NUMBER
        if cell.lower() in MISSING_NUMBER:
            return CellKind.UNTELLING
        is_common = sample.count(cell) > max(1, len(sample) / _ENOUGH_VALUES)
        return CellKind.KNOWN_WORD if is_common else CellKind.WORD_OVER_NUMBERS


def _is_odd(numeral: str, sample: Sequence[str]) -> bool:
    """Whether a number is the only whole one, or further from the others than their range is wide."""
    cells = pc.replace_substring(pa.array([numeral, *sample], pa.large_string()), ",", ".")
    numbers = read_numbers(cells, Notation())[0]
    others = numbers[1:][np.isfinite(numbers[1:])]
    if len(others) < _ENOUGH_VALUES:
        return False
    number, low, high = float(numbers[0]), float(others.min()), float(others.max())
    is_only_whole = numeral.isdigit() and number > 0 and (others != others.round()).all()
    return bool(is_only_whole or (low < high and max(low - number, number - high) > high - low))
