"""Tables in text: CSV, TSV, and columns set apart by spaces.

Arrow splits the cells, unless quotes hold separators or line ends. Then the standard library does, since
``pyarrow.csv`` and ``pandas.read_csv`` pass over a misplaced quote silently and do not count lines.
"""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.doubts import in_doubt
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.cells import MISSING, is_numeral
from marginbench.tasks._data.formats.decimals import with_notation
from marginbench.tasks._data.formats.layout import table_of_rows
from marginbench.tasks._data.formats.options import SEPARATORS, WHITESPACE, ColumnHints, Dialect
from marginbench.tasks._data.formats.rows import TextRows, is_filled
from marginbench.tasks._data.formats.table import DataTable

# The separator is judged from the first lines. A very wide file gets fewer of them, to keep that quick.
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 500_000
_MIN_SAMPLE_LINES = 10


def read_delimited(text: str, path: Path, dialect: Dialect, hints: ColumnHints) -> DataTable:
    text = text.removeprefix("# ")  # numpy.savetxt writes its header as a comment
    limit = csv.field_size_limit(limits.MAX_LINE)  # one for the whole process
    try:
        separator = dialect.separator or _separator(_first_lines(text), dialect.quotes, hints.header_names)
        rows = _split(text, path, separator, dialect.quotes)
    finally:
        csv.field_size_limit(limit)
    table = table_of_rows(rows, str(path), dialect, hints, separator)
    return with_notation(table, dialect.decimal, hints)


def _first_lines(text: str) -> list[str]:
    count = min(_SAMPLE_LINES, max(_MIN_SAMPLE_LINES, text.count("\n", 0, _SAMPLE_CHARACTERS)))
    return [line[0] for line in islice(re.finditer(r"(?m)^[^\S\n]*+\S.*", text), count)]


def _sample(lines: Sequence[str], separator: str, quotes: bool | None) -> TextRows:
    """The lines, each split on its own so that a stray quote spoils no other."""
    return TextRows.of((0, next(_reader([line], separator, quotes=quotes is not False))) for line in lines)


def _separator(lines: Sequence[str], quotes: bool | None, header_names: Collection[str]) -> str:
    """The mark that gives the most rows one length, with ties going to the one that gives the most numbers.

    If no mark splits the rows, they are set apart by spaces or hold a single column.
    """

    def share_of_numbers(rows: TextRows) -> float:
        return sum(map(is_numeral, rows.cells.to_pylist())) / max(1, rows.filled.sum())

    splitting = {mark: rows for mark in SEPARATORS if (rows := _sample(lines, mark, quotes)).usual_length() > 1}
    if splitting.keys() <= {","} and (spaced := _sample(lines, WHITESPACE, quotes)).usual_length() > 1:
        if splitting:  # commas that stand only inside numbers, in rows that spaces split, are decimal commas
            later = spaced.cells[spaced.starts[len(spaced) // 2] :].to_pylist()
            numbers = [is_numeral(cell) and cell.count(",") == 1 for cell in later if "," in cell]
            return WHITESPACE if numbers and all(numbers) else ","
        is_label = lines[0].strip().casefold() in header_names  # of a single column, with spaces in its cells
        return WHITESPACE if not is_label and (spaced.usual_length() > 2 or share_of_numbers(spaced)) else ","
    return max(
        splitting, key=lambda mark: (splitting[mark].even_rows(), share_of_numbers(splitting[mark])), default=","
    )


def _split(text: str, path: Path, separator: str, quotes: bool | None) -> TextRows:
    lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
    numbers = np.flatnonzero(is_filled(pc.ascii_trim(lines, " "))) + 1
    lines = lines.take(numbers - 1)
    if len(text) > limits.MAX_CELLS:  # refuse too many cells before they are allocated
        marks = pc.count_substring_regex(lines, r"\S\s+" if separator == WHITESPACE else rf"\Q{separator}\E")
        limits.check_shape(len(lines), int(pc.mean(marks).as_py() or 0), path)
    if separator == WHITESPACE:
        split = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
    else:
        split = pc.split_pattern(lines, separator)
    cells, stray_quotes = _unquoted(split.flatten()) if '"' in text else (split.flatten(), False)
    plain = TextRows.of_cells(cells, np.diff(split.offsets).astype(np.intp), numbers)
    if quotes is False or not stray_quotes:
        return plain
    if quotes or separator != "\t":
        return TextRows.of(_quoted_rows(text.split("\n"), path, separator, trusted=bool(quotes)))
    # Many programs write tab-separated files without quoting, so there quotes count only if the rows stay even.
    with suppress(InputError):
        quoted = TextRows.of(_quoted_rows(text.split("\n"), path, separator, trusted=True))
        if quoted.even_rows() >= plain.even_rows():
            return quoted
    return plain


def _unquoted(cells: pa.Array) -> tuple[pa.Array, bool]:
    """The cells without the quotes that enclose them, and whether any opens a quote that it does not close."""
    cells = pc.ascii_trim_whitespace(cells)
    opens = pc.starts_with(cells, '"')
    quoted = cells.filter(opens)
    closes = pc.match_substring_regex(quoted, '^"([^"]|"")*"$')
    inside = pc.replace_substring(pc.utf8_slice_codeunits(quoted, 1, -1), '""', '"')
    return pc.replace_with_mask(cells, opens, pc.if_else(closes, inside, quoted)), closes.false_count > 0


def _reader(lines: Sequence[str], separator: str, *, quotes: bool, strict: bool = False) -> Any:
    spaced = separator == WHITESPACE
    return csv.reader(
        ((line.replace("\t", " ") if spaced else line).strip(" ") + "\n" for line in lines),
        delimiter=" " if spaced else separator,
        skipinitialspace=True,
        strict=strict,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
    )


def _quoted_rows(lines: list[str], path: Path, separator: str, *, trusted: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row with its first line. Unless the quotes are ``trusted``, they must not join lines that look like rows."""
    reader, start = _reader(lines, separator, quotes=True, strict=True), 1
    try:
        for cells in reader:
            end = reader.line_num
            if end > start and not trusted and _are_rows(lines[start - 1 : end], separator, cells):
                raise in_doubt(
                    f"{path}, lines {start} to {end}: a quote on the first and one on the last would make one row of "
                    "these; set quotes to false if they are ordinary text, or to true if they enclose one cell",
                    quotes=False,
                )
            if cells:
                yield start, cells
            start = end + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {start}: a quote opens a cell, and no quote closes it at the cell's end; "
            "fix the line, or set quotes to false if quotes are ordinary text in this file"
        ) from None


def _are_rows(lines: Sequence[str], separator: str, joined: list[str]) -> bool:
    """Whether lines could be rows if quotes are text. As one row they would be ``joined``.

    Two lines of an address can have a row's length by chance. A number above a word tells them from rows.
    """
    rows = [[cell.strip() for cell in cells] for cells in _reader(lines, separator, quotes=False) if cells]
    width = len(joined) - (joined[-1] == "")  # a separator may end the line
    fits = [len(cells) >= width and not any(cells[len(joined) :]) for cells in rows]
    pairs = (pair for pair in zip(rows[0], rows[-1], strict=False) if not any(c in MISSING or '"' in c for c in pair))
    alike = all(is_numeral(upper) == is_numeral(lower) for upper, lower in pairs)
    return fits[0] and fits[-1] and (alike or '"' in rows[0] or (len(rows) > 2 and all(fits)))
