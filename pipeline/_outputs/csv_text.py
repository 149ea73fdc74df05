"""Writing a table as CSV in which users' text stays text when a spreadsheet opens it."""

import re
from collections.abc import Iterable
from typing import TextIO

import pandas as pd

_SIGNED_NUMBER = re.compile(r"[-+][0-9]+(\.[0-9]+)?")


def write_rows(parts: Iterable[pd.DataFrame], file: TextIO, *, bare_numbers: bool = False) -> None:
    """Write a table's parts under one header, with an apostrophe before any text that would be taken for a formula.

    With ``bare_numbers``, a text such as the class -1 gets none, so that a program finds it as it was.
    """
    for number, part in enumerate(parts):
        header = number == 0 and [_guarded(name) for name in part.columns]
        columns = {place: _guarded_column(column, bare_numbers) for place, (_, column) in enumerate(part.items())}
        pd.DataFrame(columns, copy=False).to_csv(file, index=False, header=header, lineterminator="\n")


def _guarded_column(column: pd.Series, bare_numbers: bool) -> pd.Series:
    if not pd.api.types.is_string_dtype(column.dtype):  # which is true of objects too
        return column
    values = column.tolist()
    texts = (value for value in set(values) if isinstance(value, str))
    guarded = {text: _guarded(text) for text in texts if not (bare_numbers and _SIGNED_NUMBER.fullmatch(text))}
    return pd.Series([guarded.get(value, value) for value in values], index=column.index, dtype=object)


def _guarded(value: object) -> str:
    """Text that no spreadsheet runs as a formula, and in which no lone carriage return starts a new row."""
    text = str(value).replace("\r\n", "\n").replace("\r", "\n")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
