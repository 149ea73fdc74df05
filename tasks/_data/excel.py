"""A sheet of an Excel workbook."""

import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import openpyxl
import pandas as pd

from marginbench.tasks._data import limits
from marginbench.tasks._data.cells import Notation
from marginbench.tasks._data.files import open_archive, read_bytes, reading
from marginbench.tasks._data.layout import table_of_rows
from marginbench.tasks._data.spec import Dialect
from marginbench.tasks._data.table import Row, Table, listed
from marginbench.tasks._errors import InputError

_Values = Iterable[Sequence[object]]


def read_excel(path: Path, dialect: Dialect, expected: Collection[str]) -> Table:
    """The sheet that the dialect names, or else the first that is not empty."""
    with reading(path, "an Excel workbook"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, never about values
        names, values_of = _open(path)
        for name in names if dialect.sheet is None else [_find_sheet(names, dialect.sheet, path)]:
            source = f"{path}, sheet {name!r}"
            if rows := _rows(values_of(name), dialect.decimal or ".", source):
                break
        else:
            raise InputError(f"{path} has no rows of data")
    table = table_of_rows(rows, source, dialect, expected)
    if dialect.decimal is None:  # the sheet's true numbers were written with points, whatever its text holds
        table = replace(table, notation=Notation())
    if len(names) > 1 and dialect.sheet is None:
        table = replace(table, notes=(f"read sheet {name!r} of {listed(names)}; set sheet for another", *table.notes))
    return table


def _open(path: Path) -> tuple[list[str], Callable[[str], _Values]]:
    content = read_bytes(path)
    if not content.startswith(b"PK"):  # the old format, whose sheets are too small to pass a limit
        old = pd.ExcelFile(BytesIO(content), engine="xlrd")
        return old.sheet_names, lambda name: old.parse(name, header=None, dtype=object, na_filter=False).to_numpy()
    open_archive(content, path)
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
    raise InputError(f"{path} has no sheet {sheet!r}; its sheets, counted from 1, are {listed(names)}")


def _rows(values: _Values, decimal: str, source: str) -> list[Row]:
    rows: list[Row] = []
    width = 0
    for line, row in enumerate(values, 1):
        cells = [_text(value, decimal) for value in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(Row(line=line, cells=cells))
            width = max(width, len(cells))
        limits.check_shape(line, width, f"{source}, up to line {line},")
    for kept in rows:
        kept.cells.extend([""] * (width - len(kept.cells)))
    return rows


def _text(value: object, decimal: str) -> str:
    if isinstance(value, float):
        return str(value).replace(".", decimal)
    return "" if value is None else str(value).strip()
