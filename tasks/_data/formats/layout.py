"""Finding the table among the rows of a text file or a sheet, without the titles and remarks around it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.wording import listing
from marginbench.tasks._data.doubts import DoubtError, in_doubt
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.cells import is_numeral
from marginbench.tasks._data.formats.header import RowJudge
from marginbench.tasks._data.formats.options import SEPARATORS, ColumnHints, Dialect
from marginbench.tasks._data.formats.orange import orange_lines, orange_names
from marginbench.tasks._data.formats.rows import TextRows, is_filled, rows_equal_to
from marginbench.tasks._data.formats.table import DataTable, Declarations, unique_names

# Data loggers write a row of units and a row of remarks.
_MOST_UNITS_ROWS = 2
# The most rows below a table that are taken for remarks.
_MOST_REMARKS = 30
_DECIMAL_COMMA = "a decimal comma outside quotes splits a number in two, so save such a file with semicolons"


def table_of_rows(given: TextRows, source: str, dialect: Dialect, hints: ColumnHints, separator: str = "") -> DataTable:
    """The table that the rows hold, with its cells as text."""
    header_line = None if isinstance(dialect.header, bool) else dialect.header
    rows = given[(given.filled > 0) & (given.lines >= (header_line or 1))]
    if not len(rows):
        raise InputError(f"{source} has no rows of data")
    if header_line not in (None, rows.lines[0]):
        raise InputError(f"{source}: header is {header_line}, but that line is empty")
    columns, fits = _columns(rows, source)
    width, judge = len(columns), RowJudge(rows, columns, fits, hints)
    if width == 1 and not dialect.separator:
        _check_not_joined(columns[0], source)
    header = 0 if header_line else _header(rows, columns, judge, source, dialect.header, separator)
    names, declared, orange, start = None, Declarations(), None, 0
    if header is None:
        while start < len(rows) and (judge.is_remark(start) or _is_short_header(rows, start, width)):
            start += 1
    elif fits[header] or _is_short_header(rows, header, width):
        names = ([] if fits[header] else [""]) + rows.row(header)[:width]
        orange = orange_lines(rows, columns, header)
        units = takewhile(judge.is_units, range(header + 1, len(rows))[: _MOST_UNITS_ROWS * hints.units])
        count, declared = orange or (len(list(units)), orange_names(names))
        start = header + 1 + count
    else:
        raise _uneven(rows, header, width, source, separator)
    end, earliest = len(rows), max(start + 1, len(rows) - _MOST_REMARKS)
    while end > earliest and judge.is_remark(end - 1) and _is_phrase(rows.row(end - 1)):
        end -= 1
    if not fits[start:end].all():
        raise _uneven(rows, start + int(fits[start:end].argmin()), width, source, separator)
    titles, described = (rows[:start], rows[:0]) if header is None else (rows[:header], rows[header + 1 : start])
    skipped = {"a title": titles, "Orange's types and roles" if orange else "units": described, "a remark": rows[end:]}
    notes = [f"skipped as {what}: {_lines(found)}" for what, found in skipped.items() if len(found)]
    if header is None and dialect.header is None:
        notes.append("no header was found, so the columns are numbered from 1")
    body, columns = rows[start:end], [column[start:end] for column in columns]
    if orange:  # its mark of a missing cell
        columns = [pc.if_else(pc.equal(column, "~"), "", column) for column in columns]
    elif hints.new_rows:  # empty rows count, and without a header so do empty columns at the end
        is_inside = (given.lines > (rows.lines[start - 1] if start else 0)) & (given.lines <= rows.lines[end - 1])
        body = given[is_inside & (given.lengths >= width)]
        columns = body.columns(width if names else rows.usual_length())
    table = DataTable(
        source=source,
        names=unique_names(names or map(str, range(1, len(columns) + 1))),
        columns=tuple(columns),
        lines=body.lines.tolist(),
        header=header is not None,
        has_units=len(described) > 0,
        separator=separator,
        declared=declared,
        notes=tuple(notes),
    )
    # A header of numbers can equal a row of data by chance. Any other repeat means that files were joined.
    if names and any(name and not is_numeral(name) for name in names) and len(again := rows_equal_to(names, columns)):
        raise InputError(f"{table.place(again[0])}: the header again; remove it, or set header to false")
    return _with_margin(table, names)


def _columns(rows: TextRows, source: str) -> tuple[list[pa.Array], np.ndarray]:
    """The usual number of columns, less any that a separator at the end of each line adds; and which rows fit them."""
    usual = rows.usual_length()
    limits.check_shape(len(rows), usual, source)
    columns = rows.columns(usual)
    while not is_filled(columns[-1])[rows.lengths == usual].any():
        columns.pop()
    return columns, (rows.lengths >= len(columns)) & (sum(map(is_filled, columns)) == rows.filled)


def _check_not_joined(column: pa.Array, source: str) -> None:
    for mark in SEPARATORS:
        if len(column) > 1 and pc.all(pc.match_substring(column, mark)).as_py():
            raise InputError(
                f"{source}: each whole row is one cell, with {mark!r} inside it; remove the quotes around each line, "
                "or split the column in your spreadsheet. If the cells are labels, set separator"
            )


def _header(
    rows: TextRows, columns: Sequence[pa.Array], judge: RowJudge, source: str, is_there: int | None, separator: str
) -> int | None:
    """The header's position among the rows, where no key gives its line."""
    if is_there is False:
        return None
    at = judge.find_header(source, is_there=bool(is_there))
    if not (at and _is_short_header(rows, at - 1, len(columns))):
        return at if is_there or judge.is_header(at, source) else None
    with suppress(DoubtError):
        if judge.is_header(at, source):
            return at
    _check_row_names(rows[at - 1 :], columns[0][at:].to_pylist(), source, separator, is_there=bool(is_there))
    return at - 1


def _check_row_names(rows: TextRows, first: Sequence[str], source: str, separator: str, *, is_there: bool) -> None:
    """Doubt a header that is one name short, unless the ``first`` column holds row names, which R leaves unnamed."""
    line, names = int(rows.lines[0]), rows.lengths[0]
    are_names = len(set(first)) == len(first) and all(cell.isdigit() or not is_numeral(cell) for cell in first)
    may_be_split = all(_may_be_split(rows.row(row), separator) for row in range(1, len(rows)))
    numbers_rows = set(first) <= set(map(str, range(len(first) + 1))) or not all(map(str.isdigit, first))
    if (are_names or is_there) and (numbers_rows or not may_be_split):
        return
    problem = f"{source}, line {line}: the header has {names} names, and the rows have {names + 1} cells"
    remedy = f"set header to {line} if the first column has no name, or to false to skip the line"
    if may_be_split and not are_names:
        raise InputError(f"{problem}; {_DECIMAL_COMMA}. Otherwise {remedy}")
    raise in_doubt(f"{problem}; {remedy}" + f"; {_DECIMAL_COMMA}" * may_be_split, header=line)


def _is_short_header(rows: TextRows, at: int, width: int) -> bool:
    return width > 2 and rows.lengths[at] == rows.filled[at] == width - 1 and not any(map(is_numeral, rows.row(at)))


def _may_be_split(cells: Sequence[str], separator: str) -> bool:
    """Whether two of the cells could be the halves of a number with a decimal comma."""
    has_halves = any(whole.lstrip("-").isdigit() and part.isdigit() for whole, part in pairwise(cells))
    return separator == "," and has_halves and not any("." in cell and is_numeral(cell) for cell in cells)


def _is_phrase(cells: Sequence[str]) -> bool:
    """A lone word at the end may be what is left of a row in a file that was cut short, or an id. A phrase is not."""
    text = "".join(cells)
    return " " in text or not text[0].isalnum()


def _uneven(rows: TextRows, at: int, width: int, source: str, separator: str) -> InputError:
    advice = "set separator or header"
    if separator == "\t":
        advice = "set separator: whitespace if any run of tabs and spaces is one separator"
    elif _may_be_split(rows.row(at if rows.lengths[at] > width else int(rows.lengths.argmax())), separator):
        advice += f"; {_DECIMAL_COMMA}"
    return InputError(
        f"{source}, line {rows.lines[at]}: {rows.lengths[at]} cells where the table has {width} columns, starting with "
        f"{rows.row(at)[0][:40]!r}; fix or remove the line, or {advice}"
    )


def _with_margin(table: DataTable, names: Sequence[str] | None) -> DataTable:
    """The table with notes in its right margin declared unused: a few words, in or beyond a column without a name."""
    start, cells = len(table.columns), []
    for at in range(len(table.columns) - 1, 0, -1):
        if 2 * (filled := is_filled(table.columns[at])).sum() >= len(table):
            break
        cells += table.columns[at].filter(filled).to_pylist()
        is_unnamed = not (names[at] if names else filled.any())
        # Categories repeat, and measurements are all numbers.
        if is_unnamed and 2 * len(set(cells)) > len(cells) and not all(map(is_numeral, cells)):
            start = at
    if start == len(table.columns):
        return table
    unused = dict.fromkeys(range(start, len(table.columns)), "it holds notes in the margin")
    inside, beside = (sum(map(is_filled, part)) for part in (table.columns[:start], table.columns[start:]))
    table = table.take(np.flatnonzero((inside > 0) | (beside == 0)))
    return replace(table, declared=replace(table.declared, unused={**unused, **table.declared.unused}))


def _lines(rows: TextRows) -> str:
    return f"line{'s' * (len(rows) > 1)} {listing(map(str, rows.lines), 10)}"
