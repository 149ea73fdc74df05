"""A sheet of an Excel workbook."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.cells import infer_notation
from marginbench.tasks._data.formats.files import open_archive, read_bytes, reading
from marginbench.tasks._data.formats.layout import HeaderClues, table_of_rows
from marginbench.tasks._data.formats.options import Dialect
from marginbench.tasks._data.formats.table import DataTable, TextRow, quoted_list

_Values = Iterable[Sequence[object]]
# The filled rows by line, without their empty ends.
_Sheet = dict[int, list[object]]

# A rule of thumb: a sheet with fewer filled rows is likely a cover or remarks, and a later sheet is preferred.
_TABLE_ROWS = 10
# The first bytes of an .xls file.
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"


def read_excel(path: Path, dialect: Dialect, clues: HeaderClues) -> DataTable:
    with reading(path, "an Excel workbook"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, never about values
        names, values_of = _open(path)
        wanted = names if dialect.sheet is None else [_find_sheet(names, dialect.sheet, path)]
        name, sheet = _first_table((name, _filled(values_of(name), f"{path}, sheet {name!r}")) for name in wanted)
    # Only numbers that were typed as text show a notation. Numeric cells are then written out in the same one.
    typed = [value.strip() for row in sheet.values() for value in row if isinstance(value, str)]
    notation = infer_notation([pa.array(typed, pa.large_string())], dialect.decimal)
    width = _width(sheet)
    rows = (
        TextRow(line=line, cells=[_text(value, notation.decimal) for value in row] + [""] * (width - len(row)))
        for line, row in sheet.items()
    )
    table = table_of_rows(rows, f"{path}, sheet {name!r}", dialect, clues)
    notes = [f"read sheet {name!r} of {quoted_list(names)}; set sheet for another"] if len(wanted) > 1 else []
    return replace(table, notation=notation, notes=(*notes, *table.notes))


def _first_table(sheets: Iterable[tuple[str, _Sheet]]) -> tuple[str, _Sheet]:
    """The first sheet that is more than a few remarks, or else the fullest."""
    passed = []
    for name, sheet in sheets:
        if len(sheet) >= _TABLE_ROWS and _width(sheet) > 1:
            return name, sheet
        passed.append((name, sheet))
    return max(passed, key=lambda named: len(named[1]) * _width(named[1]))


def _open(path: Path) -> tuple[list[str], Callable[[str], _Values]]:
    """The sheets' names, and a function that gives a sheet's rows of values."""
    content = read_bytes(path)
    if content.startswith(_XLS_SIGNATURE):  # its sheets are too small to pass a limit
        old = pd.ExcelFile(BytesIO(content), engine="xlrd")
        return old.sheet_names, lambda name: old.parse(name, header=None, dtype=object, na_filter=False).to_numpy()
    open_archive(content, path)  # only to check the unpacked size
    # Row by row, because pandas would fill the whole rectangle out to one stray cell before it could be refused.
    book = openpyxl.load_workbook(BytesIO(content), read_only=True, data_only=True)

    def values_of(name: str) -> _Values:
        book[name].reset_dimensions()  # some programs record them wrongly
        return book[name].iter_rows(values_only=True)

    return [sheet.title for sheet in book.worksheets], values_of


def _find_sheet(names: list[str], sheet: str | int, path: Path) -> str:
    if str(sheet) in names:
        return str(sheet)
    if isinstance(sheet, int) and 1 <= sheet <= len(names):
        return names[sheet - 1]
    raise InputError(f"{path} has no sheet {sheet!r}; its sheets, counted from 1, are {quoted_list(names)}")


def _filled(values: _Values, source: str) -> _Sheet:
    sheet: _Sheet = {}
    width = 0
    for line, row in enumerate(values, 1):
        cells = list(row)
        while cells and cells[-1] in (None, ""):
            cells.pop()
        if cells:
            sheet[line] = cells
            width = max(width, len(cells))
            limits.check_shape(len(sheet), width, f"{source}, up to line {line},")
    return sheet


def _width(sheet: _Sheet) -> int:
    return max(map(len, sheet.values()), default=0)


def _text(value: object, decimal: str) -> str:
    if isinstance(value, float):
        return str(value).replace(".", decimal)
    return "" if value is None else str(value).strip()
