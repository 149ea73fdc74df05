"""Settling whether a file's points and commas mark decimals or thousands."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marginbench.tasks._data.doubts import in_doubt
from marginbench.tasks._data.formats.cells import Notation, any_with, infer_notation, mark_evidence, read_numbers
from marginbench.tasks._data.formats.options import LABEL_NAMES, ColumnHints
from marginbench.tasks._data.formats.table import DataTable

_NAMES = {".": "point", ",": "comma"}


def with_notation(table: DataTable, decimal: str | None, hints: ColumnHints) -> DataTable:
    """The table with the user's ``decimal`` mark, or else the one that its cells show. If none does, it is a doubt."""
    notation = infer_notation(table.columns, decimal)
    if not notation.thousands:
        named = (hints.label, hints.groups, *hints.drop, *LABEL_NAMES)
        no_features = {table.look_up(column) for column in named if column is not None}
        features = [at for at in range(len(table.names)) if at not in no_features]
        # Between commas a point is always a decimal one.
        for mark in ",." if table.separator != "," or notation.decimal == "," else ",":
            _check_mark(table, features, mark, notation, hints.markers)
    notes = ["numbers are read with a decimal comma"] if notation.decimal == "," and decimal is None else []
    return replace(table, notation=notation, notes=(*table.notes, *notes))


def _check_mark(
    table: DataTable, features: Sequence[int], mark: str, notation: Notation, markers: Sequence[str]
) -> None:
    """Stop at a number such as 1,234 or 1.234, unless another cell shows that ``mark`` is the decimal one."""
    other = "," if mark == "." else "."
    is_assumed = mark == notation.decimal
    if not any_with(mark, table.columns):
        return
    if is_assumed and any(mark_evidence(mark, [column]).cells for column in table.columns):
        return
    for at in (at for at in features if any_with(mark, [table.columns[at]])):
        column = table.columns[at]
        grouped = _matches(column, rf"[1-9]\d{{0,2}}([{mark}]\d{{3}})+")
        values, is_word = read_numbers(column, Notation(decimal=other, thousands=True), markers)
        if not grouped.any() or is_word.sum() > np.isfinite(values).sum():
            continue
        # A program that writes three decimals writes 310.000 too. Semicolons suggest a decimal comma by themselves.
        beside_whole = _matches(column, r"\d{1,3}").any()
        if is_assumed and not (beside_whole or table.separator == ";"):
            continue
        row = int(grouped.argmax())
        groups = beside_whole or (not is_assumed and (mark == "." or table.separator != ";"))
        raise in_doubt(
            f"{table.place(row)}, {table.title(at)}: {column[row].as_py()!r} may be a fraction or a whole number; set "
            f"decimal to {_NAMES[mark]} for the fraction, or to {_NAMES[other]} if the {_NAMES[mark]} groups thousands",
            decimal=_NAMES[other if groups else mark],
        )


def _matches(column: pa.Array, digits: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(column, f"^[-+\u2212]?{digits}$"))
