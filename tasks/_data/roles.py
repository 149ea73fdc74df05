"""Deciding which column of a table is the label, which are features, and which are row ids to leave out."""

import re
from dataclasses import dataclass

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.cells import MISSING, is_numeral
from marginbench.tasks._data.formats.options import LIKELY_LABELS, SURE_LABELS
from marginbench.tasks._data.formats.table import DataTable, quoted_list
from marginbench.tasks._data.spec import DatasetSpec

# What pandas and readr call a frame's index once it has been saved, maybe more than once.
_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1")
_ID_NAME = re.compile(
    rf"(?i:(.*[ _.-])?(id|uid|uuid)|id[ _.-].*|index|idx|row|no\.?|nr\.?|#|{_INDEX_NAME.pattern})|.*[a-z]I[dD]"
)
_GROUP_NAME = re.compile(r"(?i)groups?|subject|speaker|patient|participant")
_QUANTITY = re.compile(r"[(<>~=$\u20ac\u00a3\u00a5 +'-]*[0-9][0-9.,' ]*[^0-9]{0,6}")

# These thresholds are rules of thumb. The user overrides what they decide with label, categorical and keep.
# A column with up to this many different values may well hold categories.
_FEW_VALUES = 10
# In fewer rows than this, a column can look like an id by chance.
_MIN_ID_ROWS = 10
# An id has more different values than this share of the rows. It is below 1 to allow for a few repeated rows.
_ID_SHARE = 0.9
# A column is meant as numbers if more than this share of its different words are quantities, such as 5.1 cm.
_QUANTITY_SHARE = 0.9


@dataclass(frozen=True, kw_only=True)
class ColumnRoles:
    """The positions in a table of the columns with each role, and notes for the user on how they were chosen."""

    label: int
    groups: int | None
    features: tuple[int, ...]
    categorical: frozenset[int]
    notes: tuple[str, ...]


def assign_roles(table: DataTable, spec: DatasetSpec) -> ColumnRoles:
    dropped = {table.find(column, "drop") for column in spec.drop}
    forced = {table.find(column, "categorical") for column in spec.categorical}
    kept = forced | {table.find(column, "keep") for column in spec.keep}
    kept |= {table.find(column, "views") for columns in spec.view_columns.values() for column in columns}
    groups = None if spec.groups is None else table.find(spec.groups, "groups")
    candidates = [at for at in range(len(table.names)) if at not in dropped and at != groups]
    # An empty column with a label's name stays a candidate, so that it is reported and no other is taken for it.
    empty = {at for at in candidates if table.names[at].casefold() not in SURE_LABELS and _is_empty(table, at)}
    candidates = [at for at in candidates if at not in empty]
    if spec.label is None:
        label, reason = _choose_label(table, candidates)
    else:
        label, reason = table.find(spec.label, "label"), "the function's y" if spec.function else "as asked"
    if label == groups or label in dropped:
        raise InputError(f"{table.source}: {table.title(label)} is the label, so it cannot be under groups or drop")
    if label not in forced | table.nominal and (problem := why_not_classes(table, label)):
        raise InputError(
            f"{table.source}: the label, {table.title(label)} ({reason}), {problem}; "
            "set label to the column of classes, or list this one under categorical if these are classes"
        )
    notes = [f"the label is {table.title(label)}, {reason}"]
    # In a file, an empty column without a name is only a stray separator. A function returned it as a feature.
    named = [table.names[at] for at in sorted(empty) if table.header]
    if named := [name for name in named if spec.function or not name.startswith("Unnamed")]:
        notes.append(f"empty columns are left out: {quoted_list(named)}")
    features, categorical = [], set()
    for at in candidates:
        if at == label:
            continue
        text = at in forced | table.nominal or _holds_text(table, at)
        if at not in kept and _is_id(table, at, text=text):
            notes.append(
                f"{table.title(at)} looks like a row id, which can give the label away, and is left out; "
                "list it under keep to use it"
            )
            continue
        if at not in kept and (_ID_NAME.fullmatch(table.names[at]) or _GROUP_NAME.fullmatch(table.names[at])):
            notes.append(f"{table.title(at)} is used as a feature; if it marks related rows, name it under groups")
        features.append(at)
        if text:
            categorical.add(at)
    return ColumnRoles(
        label=label, groups=groups, features=tuple(features), categorical=frozenset(categorical), notes=tuple(notes)
    )


def checked_numbers(table: DataTable, column: int) -> Floats:
    """A numeric column's values. Any other cell, unless it is missing, is an error."""
    values, is_word = table.numbers(column)
    if is_word.any():
        row = int(is_word.argmax())
        if is_numeral(table.words(column)[row]):
            problem = "has a comma or a point that could mean two things; set decimal to point or comma"
        else:
            problem = "is not a number; fix or empty the cell"
        raise table.bad_cell(row, column, f"{problem}, or list the column under categorical or drop")
    if np.isinf(values).any():
        raise table.bad_cell(int(np.isinf(values).argmax()), column, "is not finite; fix or empty the cell")
    return values


def _is_empty(table: DataTable, column: int) -> bool:
    return bool(np.isnan(table.numbers(column)[0]).all()) and set(table.words(column)) <= set(MISSING)


def _holds_text(table: DataTable, column: int) -> bool:
    """Whether a column holds categories. False if it is meant to be numbers, however badly they are written."""
    values, is_word = table.numbers(column)
    if column in table.numeric or not is_word.any():
        return False
    numbers = values[~np.isnan(values)]
    words = {word for word, stray in zip(table.words(column), is_word, strict=True) if stray}
    if len(numbers) >= is_word.sum() or len(np.unique(numbers)) > _FEW_VALUES or all(map(is_numeral, words)):
        return False
    quantities = [word for word in words if _QUANTITY.fullmatch(word)]  # such as 5.1 cm, $12 or 40%
    return len(quantities) <= max(_FEW_VALUES, _QUANTITY_SHARE * len(words))


def _is_id(table: DataTable, column: int, *, text: bool) -> bool:
    """Whether a column identifies the rows, which gives the label away in a file that is sorted by class."""
    rows = len(table)
    named = _ID_NAME.fullmatch(table.names[column]) is not None
    if rows < _MIN_ID_ROWS and not named:
        return False
    values, is_word = table.numbers(column)
    if text or (named and is_word.any()):
        return len(set(table.words(column))) > _ID_SHARE * rows
    values = values[~np.isnan(values)] if named else values
    if not np.isfinite(values).all() or (values != np.round(values)).any():
        return False
    distinct = len(np.unique(values))
    if named:
        # A saved pandas index repeats values after frames are joined or resampled, but it still identifies rows.
        return distinct > _ID_SHARE * rows or _INDEX_NAME.fullmatch(table.names[column]) is not None
    counts_rows = distinct == rows and np.ptp(values) == rows - 1
    return bool(counts_rows or (column == 0 and (np.diff(values) > 0).all()))


def _choose_label(table: DataTable, candidates: list[int]) -> tuple[int, str]:
    """The label's column, and the reason to give the user."""
    if not candidates:
        raise InputError(f"{table.source}: no column is left to be the label")
    named = [at for at in candidates if table.names[at].casefold() in SURE_LABELS]
    if not named:
        likely = [at for at in candidates if table.names[at].casefold() in LIKELY_LABELS]
        # Beside an x, y is a coordinate.
        coordinate = table.look_up("y") if table.look_up("x") is not None else None
        named = [at for at in likely if at != coordinate and not why_not_classes(table, at)]
    if len(named) == 1:
        return named[0], "by its name"
    last = candidates[-1]
    texts = [at for at in candidates if _holds_text(table, at) and not why_not_classes(table, at)]
    if len(texts) == 1 and why_not_classes(table, last):
        return texts[0], "the only one with text"
    alternatives = [table.names[at] for at in named or (texts if len(texts) == 1 else []) if at != last]
    return last, "the last one" + (f"; set label if it should be {quoted_list(alternatives)}" if alternatives else "")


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
