"""Splitting a text file's lines into cells, so that no row is lost inside a quote.

The standard library splits the cells, since ``pandas.read_csv`` pads a short row silently and forgets line numbers.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.cells import MISSING, is_numeral
from marginbench.tasks._data.formats.files import lines_of
from marginbench.tasks._data.formats.options import WHITESPACE
from marginbench.tasks._data.formats.table import TextRow

_ENCLOSED = re.compile(r'"((?:[^"]|"")*+)" *')


class CellSplitter:
    """The rows of a text, with one separator.

    Attributes:
        spanning: The first and last line of each row so far that a quoted cell spreads over several.
    """

    def __init__(self, text: str, path: Path, separator: str, quotes: bool | None) -> None:
        self._text, self._path, self._separator = text, path, separator
        self._delimiter = " " if separator == WHITESPACE else separator
        self._trust_quotes = quotes is True
        self._quoting = not (separator == "\t" and self._quotes_join_nothing()) if quotes is None else quotes
        self.spanning: list[tuple[int, int]] = []

    def rows(self, *, strict: bool) -> Iterator[TextRow]:
        """Every row. Unless ``strict``, a misplaced quote is no error, so that a separator can be tried."""
        taken: list[str] = []  # the lines of the current row

        def lines() -> Iterator[str]:
            for line in self._lines():
                taken.append(line)
                yield line + "\n"

        reader = self._reader(lines(), quoting=self._quoting, strict=strict)
        start = 1
        try:
            for cells in reader:
                if strict and len(taken) > 1:
                    self._note_spanning(start, taken, cells)
                if not self._quoting and '"' in taken[0]:
                    cells = list(map(_unenclosed, cells))
                # numpy.savetxt writes its header as a comment.
                if start == 1 and len(cells) > 1:
                    cells = cells[1:] if self._separator == WHITESPACE and cells[0] == "#" else cells
                    cells[0] = cells[0].removeprefix("# ")
                yield TextRow(line=start, cells=cells)
                start += len(taken)
                taken.clear()
        except csv.Error:
            if strict:
                raise InputError(
                    f"{self._path}, line {start}: a quote opens a cell, and no quote closes it at the cell's end; "
                    "fix the line, or set quotes to false if quotes are ordinary text in this file"
                ) from None

    def _reader(self, lines: Iterable[str], *, quoting: bool, strict: bool) -> Iterator[list[str]]:
        return csv.reader(
            lines,
            delimiter=self._delimiter,
            skipinitialspace=True,
            strict=strict,
            quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        )

    def _lines(self) -> Iterator[str]:
        lines = lines_of(self._text, self._path)
        if self._separator == WHITESPACE:
            return (line.replace("\t", " ").strip() for line in lines)
        return (line.rstrip(" ") for line in lines)

    def _quotes_join_nothing(self) -> bool:
        """Whether every line with a quote has the usual number of separators, and so is a whole row as it stands."""
        if '"' not in self._text:
            return False
        counts = Counter((line.count(self._delimiter), '"' in line) for line in self._lines() if line)
        usual = max(counts, key=lambda kind: counts[kind[0], True] + counts[kind[0], False])[0]
        return usual > 0 and all(count == usual for count, has_quote in counts if has_quote)

    def _note_spanning(self, start: int, lines: list[str], joined: list[str]) -> None:
        """Record a row of several lines. Refuse it if those look like rows of their own."""
        end = start + len(lines) - 1
        self.spanning.append((start, end))
        apart = [cells for cells in self._reader(lines, quoting=False, strict=True) if cells]
        if not self._trust_quotes and _are_rows(apart, joined):
            raise InputError(
                f"{self._path}, lines {start} to {end}: a quote on the first and one on the last would make one row of "
                "these; set quotes to false if they are ordinary text, or to true if they enclose one cell"
            )


@contextmanager
def long_cells() -> Iterator[None]:
    """Let a cell be as long as a line may be. The standard library keeps one limit for the whole process."""
    before = csv.field_size_limit(limits.MAX_LINE)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _unenclosed(cell: str) -> str:
    return enclosed[1].replace('""', '"') if (enclosed := _ENCLOSED.fullmatch(cell)) else cell


def _are_rows(lines: Sequence[list[str]], joined: list[str]) -> bool:
    """Whether lines are rows, judged by their cells when quotes are text. As one row they would be ``joined``.

    Two lines of an address can have a row's length by chance, so two need more: a ditto mark, or the same columns of
    numbers.
    """
    width = len(joined) - (joined[-1] == "")  # a separator may end the line
    fits = [len(cells) >= width and not any(cells[len(joined) :]) for cells in lines]
    if not (fits[0] and fits[-1]):
        return False
    first, last = ([cell.strip() for cell in cells] for cells in (lines[0], lines[-1]))
    pairs = (
        pair for pair in zip(first, last, strict=False) if not any(cell in MISSING or '"' in cell for cell in pair)
    )
    kinds = {tuple(map(is_numeral, pair)) for pair in pairs} - {(False, False)}
    return (len(lines) > 2 and all(fits)) or '"' in first or kinds == {(True, True)}
