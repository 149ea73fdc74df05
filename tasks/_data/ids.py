"""Columns that identify the rows. They give the label away where the rows were sorted or numbered by class."""

import re

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.formats.table import DataTable

# What pandas and readr call a frame's index once it has been saved, maybe more than once.
_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1")
_ID_NAME = re.compile(
    rf"(?i:(.*[ _.-])?(id|uid|uuid)|id[ _.-].*|index|idx|row|no\.?|nr\.?|#|{_INDEX_NAME.pattern})|.*[a-z]I[dD]"
)
# Names that an id often has, but a count may have too.
_NUMBER_NAME = re.compile(
    r"(?i:(.*[ _.-])?(number|num|no|nr|code|key|serial|case|record|sample|accession)\.?|.*#)"
    r"|.*[a-z](Number|Num|No|Code)"
)
_GROUP_NAME = re.compile(r"(?i)groups?|subject|speaker|patient|participant")

# These thresholds are rules of thumb. The user overrides what they decide with keep and drop.
# In fewer rows than this, a column can look like an id by chance.
_MIN_ID_ROWS = 10
# An id has more different values than this share of the rows. It is below 1 to allow for a few repeated rows.
_ID_SHARE = 0.9
# In the order of a column that sorts the classes, the class changes at most this share as often as by chance.
_CHANGES_SHARE = 0.2
# Where chance gives fewer changes than this, beyond the unavoidable ones, it may well give none.
_MIN_CHANCE_CHANGES = 4


def is_id(table: DataTable, column: int, labels: Ints, *, text: bool) -> bool:
    """Whether a column is so plainly an id that it is left out."""
    rows, name = len(table), table.names[column]
    named = _ID_NAME.fullmatch(name) is not None
    if rows < _MIN_ID_ROWS and not named:
        return False
    values, is_word = table.numbers(column)
    if text or (named and is_word.any()):
        return len(set(table.words(column))) > _ID_SHARE * rows
    if _NUMBER_NAME.fullmatch(name) and _are_distinct_whole_numbers(values) and _sorts_classes(values, labels):
        return True
    values = values[~np.isnan(values)] if named else values
    if not np.isfinite(values).all() or (values != np.round(values)).any():
        return False
    distinct = len(np.unique(values))
    if named:
        # A saved pandas index repeats values after frames are joined or resampled, but it still identifies rows.
        return distinct > _ID_SHARE * rows or _INDEX_NAME.fullmatch(name) is not None
    counts_rows = distinct == rows and np.ptp(values) == rows - 1
    return bool(counts_rows or (column == 0 and (np.diff(values) > 0).all()))


def id_warning(table: DataTable, column: int, labels: Ints) -> str | None:
    """What the user should check about a column that is used, though it may identify rows or groups of them."""
    name, values = table.names[column], table.numbers(column)[0]
    if len(table) >= _MIN_ID_ROWS and _are_distinct_whole_numbers(values):
        remedy = "list it under drop, or under keep if it is a measurement"
        if _sorts_classes(values, labels):
            return f"it is a likely id or leak, since its distinct whole numbers alone sort the classes; {remedy}"
        if _NUMBER_NAME.fullmatch(name):
            return f"its name and its distinct whole numbers suggest an id; {remedy}"
    if _ID_NAME.fullmatch(name) or _GROUP_NAME.fullmatch(name):
        return "if it marks related rows, name it under groups"
    return None


def _are_distinct_whole_numbers(values: Floats) -> bool:
    present = values[~np.isnan(values)]
    return bool((present == np.round(present)).all()) and len(np.unique(present)) > _ID_SHARE * len(values)


def _sorts_classes(values: Floats, labels: Ints) -> bool:
    """Whether the rows come almost class by class when they are put in the order of the values."""
    present = ~np.isnan(values)
    ordered = labels[present][np.argsort(values[present])]
    counts = np.bincount(ordered)
    unavoidable = np.count_nonzero(counts) - 1
    by_chance = len(ordered) - np.square(counts).sum() / len(ordered) - unavoidable
    changes = np.count_nonzero(np.diff(ordered)) - unavoidable
    return bool(by_chance >= _MIN_CHANCE_CHANGES and changes <= _CHANGES_SHARE * by_chance)
