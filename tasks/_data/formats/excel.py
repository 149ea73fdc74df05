"""A sheet of an Excel workbook."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from io import BytesIO
from itertools import islice, zip_longest
from pathlib import Path
from xml.etree.ElementTree import iterparse

import pandas as pd
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import get_column_letter, range_boundaries

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.doubts import in_doubt
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.decimals import with_notation
from marginbench.tasks._data.formats.files import open_archive, read_bytes, reading
from marginbench.tasks._data.formats.layout import table_of_rows
from marginbench.tasks._data.formats.options import ColumnHints, Dialect
from marginbench.tasks._data.formats.rows import TextRows
from marginbench.tasks._data.formats.table import DataTable, quoted_list

# The filled rows by line, without their empty ends.
_Sheet = dict[int, list[object]]
# The first column and line of some cells, and the last, counted from 1.
_Range = tuple[int, int, int, int]

# A rule of thumb: beside a longer sheet, one with fewer filled rows is a cover or a summary.
_TABLE_ROWS = 10
# The rows that show what a sheet holds.
_JUDGED_ROWS = 1_000
# The first bytes of an .xls file.
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"


class _Xlsx:
    """Read row by row, because pandas would fill the whole rectangle out to one stray cell before it is refused."""

    def __init__(self, content: bytes, path: Path) -> None:
        open_archive(content, path)  # only to check the unpacked size
        self._reader = ExcelReader(BytesIO(content), read_only=True, data_only=True)
        self._reader.read()
        self.visible = {sheet.title: sheet.sheet_state == "visible" for sheet in self._reader.wb.worksheets}

    def values(self, name: str) -> Iterator[Sequence[object]]:
        sheet = self._reader.wb[name]
        sheet.reset_dimensions()  # some programs record them wrongly
        return ([None if cell.data_type == "e" else cell.value for cell in row] for row in sheet.iter_rows())

    def merged_and_unsaved(self, name: str) -> tuple[list[_Range], list[_Range]]:
        """The merged cells, and the formulas without a value. Row by row, openpyxl gives neither."""
        reader = self._reader
        part = next(link.target for sheet, link in reader.parser.find_sheets() if sheet.name == name)
        merged, formulas = [], {}
        for _, element in iterparse(reader.archive.open(part)):
            if element.tag.endswith("}mergeCell"):
                merged.append(range_boundaries(element.attrib["ref"]))
            elif element.tag.endswith("}row"):
                for cell in element.iterfind("{*}c[{*}f]"):
                    formulas[cell.get("r", "A1")] = cell.findtext("{*}v") or cell.get("t") == "str"
                element.clear()
        # Some programs save 0 for every formula, and ask for all to be calculated when the workbook is opened.
        workbook = reader.archive.read(reader.parser.workbook_part_name)
        are_stale = set(formulas.values()) == {"0"} and b"fullCalcOnLoad" in workbook
        return merged, [range_boundaries(place) for place, value in formulas.items() if are_stale or not value]


class _Xls:
    """The older format, whose sheets are too small to pass a limit."""

    def __init__(self, content: bytes) -> None:
        self._file = pd.ExcelFile(BytesIO(content), engine="xlrd", engine_kwargs={"formatting_info": True})
        self.visible = {sheet.name: not sheet.visibility for sheet in self._file.book.sheets()}

    def values(self, name: str) -> Iterator[Sequence[object]]:
        frame = self._file.parse(name, header=None, dtype=object, na_filter=False)
        return iter(frame.where(frame.notna(), None).to_numpy())  # an error cell comes as NaN

    def merged_and_unsaved(self, name: str) -> tuple[list[_Range], list[_Range]]:
        merged = self._file.book.sheet_by_name(name).merged_cells
        return [(left + 1, top + 1, right, bottom) for top, bottom, left, right in merged], []


def read_excel(path: Path, dialect: Dialect, hints: ColumnHints) -> DataTable:
    with reading(path, "an Excel workbook"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, never about values
        content = read_bytes(path)
        book = _Xls(content) if content.startswith(_XLS_SIGNATURE) else _Xlsx(content, path)
        names = list(book.visible)
        if dialect.sheet is None and len(names) > 1:
            name = _only_table(book, path, hints)
        else:
            name = _find_sheet(names, 1 if dialect.sheet is None else dialect.sheet, path)
        source = f"{path}, sheet {name!r}"
        sheet = dict(_filled(book.values(name), source))
        merged, unsaved = book.merged_and_unsaved(name)
        for column, line in {column: line for column, line, _, _ in reversed(unsaved)}.items():
            if {column, *(row[column - 1] for row in sheet.values() if len(row) >= column)}.isdisjoint(hints.drop):
                raise InputError(
                    f"{source}, cell {get_column_letter(column)}{line}: a formula whose value was never saved; open "
                    "the workbook in a spreadsheet program and save it, or list the column under drop"
                )
        width = max(map(len, sheet.values()), default=0)
        _fill_merged(sheet, merged, width)

    lines = range(min(sheet), max(sheet) + 1) if hints.new_rows and sheet else list(sheet)

    def rows(lines: Iterable[int], mark: str | None) -> TextRows:
        """With this decimal mark in the numeric cells, or with those empty."""
        cells = ((line, [_text(value, mark) for value in sheet.get(line, ())]) for line in lines)
        return TextRows.of((line, row + [""] * (width - len(row))) for line, row in cells)

    table = table_of_rows(rows(lines, "."), source, dialect, hints)
    typed = replace(table, columns=tuple(rows(table.lines or (), None).columns(len(table.names))))
    # Only numbers that were typed as text show a notation. Numeric cells are then written out in the same one.
    notation = with_notation(typed, dialect.decimal, hints).notation
    if notation.decimal == ",":
        table = replace(table, columns=tuple(rows(table.lines or (), ",").columns(len(table.names))))
    notes = [f"read sheet {name!r} of {quoted_list(names)}"] if dialect.sheet is None and len(names) > 1 else []
    return replace(table, notation=notation, notes=(*notes, *table.notes))


def _only_table(book: _Xls | _Xlsx, path: Path, hints: ColumnHints) -> str:
    """The sheet of data. Each test sets aside the sheets that fail it, unless all do."""
    sheets = {
        name: [row for _, row in islice(_filled(book.values(name), f"{path}, sheet {name!r}"), _JUDGED_ROWS)]
        for name in book.visible
    }
    columns = {
        name: [[cell for cell in cells if cell not in (None, "")] for cells in zip_longest(*rows)]
        for name, rows in sheets.items()
    }

    def describes_another(name: str) -> bool:
        """Whether it has no measurements, and one of its first columns lists the names at the top of another sheet."""
        if any(isinstance(cell, float) for row in sheets[name] for cell in row):
            return False
        lists = [set(cells) for cells in columns[name][:2] if len(set(cells)) == len(cells)]
        tops = [row for other in sheets.keys() - {name} for row in sheets[other][:_TABLE_ROWS]]
        return any(
            2 * sum(isinstance(cell, str) for cell in words.intersection(row)) > max(2, len(row))
            for words in lists
            for row in tops
        )

    tests: list[Callable[[str], object]] = [
        sheets.get,
        book.visible.get,
        lambda name: not describes_another(name),
        lambda name: hints.new_rows or len(sheets[name]) >= _TABLE_ROWS,  # new rows may be few, and have no classes
        lambda name: 2 * sum(len(row) - row.count(None) > 1 for row in sheets[name]) > len(sheets[name]),
        lambda name: hints.new_rows or any(2 * len(set(cells)) <= len(cells) for cells in columns[name] if cells),
    ]
    names = list(sheets)
    for test in tests:
        names = list(filter(test, names)) or names
    if len(names) > 1 and sheets[names[0]]:
        raise in_doubt(
            f"{path}: the sheets {quoted_list(names)} each hold a table; set sheet to the one with the data",
            sheet=max(names, key=lambda name: sum(map(len, columns[name]))),
        )
    return names[0]


def _find_sheet(names: list[str], sheet: str | int, path: Path) -> str:
    if str(sheet) in names:
        return str(sheet)
    if isinstance(sheet, int) and 1 <= sheet <= len(names):
        return names[sheet - 1]
    raise InputError(f"{path} has no sheet {sheet!r}; its sheets, counted from 1, are {quoted_list(names)}")


def _filled(values: Iterator[Sequence[object]], source: str) -> Iterator[tuple[int, list[object]]]:
    count = width = 0
    for line, row in enumerate(values, 1):
        cells = list(row)
        while cells and cells[-1] in (None, ""):
            cells.pop()
        limits.check_shape(line, 1, source)  # a damaged row number makes openpyxl fill in empty rows
        if cells:
            count, width = count + 1, max(width, len(cells))
            limits.check_shape(count, width, f"{source}, up to line {line},")
            yield line, cells


def _text(value: object, mark: str | None) -> str:
    if isinstance(value, float):
        return str(value).replace(".", mark) if mark else ""
    return "" if value is None else str(value)


def _fill_merged(sheet: _Sheet, merged: Sequence[_Range], width: int) -> None:
    """Give each merged cell the value of its range, except across a row that holds nothing else: that is a title."""
    last = max(sheet, default=0)
    for left, top, right, bottom in merged:
        first, right = sheet.get(top, []), min(right, width)
        if len(first) >= left and (left == right or sum(cell not in (None, "") for cell in first) > 1):
            for row in filter(None, map(sheet.get, range(top, min(bottom, last) + 1))):
                row += [None] * (right - len(row))
                row[left - 1 : right] = [first[left - 1]] * (right - left + 1)
