"""Telling what a column holds: nothing, numbers, categories or something that could be classes."""

import re

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.cells import is_numeral
from marginbench.tasks._data.formats.table import DataTable

_QUANTITY = re.compile(r"[(<>~=$\u20ac\u00a3\u00a5 +'-]*[0-9][0-9.,' ]*[^0-9]{0,6}")

# These thresholds are rules of thumb. The user overrides what they decide with label and categorical.
# A column with up to this many different values may well hold categories.
_FEW_VALUES = 10
# A column is meant as numbers if more than this share of its different words are quantities, such as 5.1 cm.
_QUANTITY_SHARE = 0.9


def checked_numbers(table: DataTable, column: int) -> Floats:
    """A numeric column's values. Any other cell, unless it is missing, is an error."""
    values, is_word = table.numbers(column)
    remedy = "fix or empty the cell" + (", or name it under missing" if table.from_file else "")
    if is_word.any():
        row = int(is_word.argmax())
        if is_numeral(table.words(column)[row]):
            problem = "has a comma or a point that could mean two things; set decimal to point or comma"
        else:
            problem = f"is not a number; {remedy}"
        raise table.bad_cell(row, column, f"{problem}, or list the column under categorical or drop")
    if np.isinf(values).any():
        raise table.bad_cell(int(np.isinf(values).argmax()), column, f"is not finite; {remedy}")
    return values


def is_empty(table: DataTable, column: int) -> bool:
    return bool(np.isnan(table.numbers(column)[0]).all()) and not any(table.words_without_markers(column))


def holds_text(table: DataTable, column: int) -> bool:
    """Whether a column holds categories. False if it is meant to be numbers, however badly they are written."""
    if column in table.declared.numeric:
        return False
    values, is_word = table.numbers(column)
    numbers = values[~np.isnan(values)]
    if not is_word.any():
        return not len(numbers) and column in table.markers  # NA is then a category, where the user says so
    words = {word for word, stray in zip(table.words(column), is_word, strict=True) if stray}
    if len(numbers) >= is_word.sum() or len(np.unique(numbers)) > _FEW_VALUES or all(map(is_numeral, words)):
        return False
    quantities = [word for word in words if _QUANTITY.fullmatch(word)]  # such as 5.1 cm, $12 or 40%
    return len(quantities) <= max(_FEW_VALUES, _QUANTITY_SHARE * len(words))


def why_not_classes(table: DataTable, column: int) -> str | None:
    """The reason why a column cannot hold classes; None if it can."""
    distinct = len(set(table.words(column)))
    values, is_word = table.numbers(column)
    numbers = values[np.isfinite(values)]
    mostly_distinct = distinct > len(table) / 2
    has_fractions = (numbers != np.round(numbers)).any()
    if has_fractions and len(numbers) > is_word.sum() and (distinct > _FEW_VALUES or mostly_distinct):
        return f"is continuous, with {distinct:,} different values"
    if distinct > limits.MAX_CLASSES or (mostly_distinct and distinct > _FEW_VALUES):
        return f"looks continuous or like an id, with {distinct:,} different values in {len(table):,} rows"
    return None
