"""Columns that give the label away: those that identify the rows or groups of them, and copies of the label."""

import re
from functools import cache

import numpy as np
import pandas as pd
from scipy import sparse

from marginbench.tasks._common.types import Ints
from marginbench.tasks._data.doubts import in_doubt
from marginbench.tasks._data.formats.table import quoted_list
from marginbench.tasks._data.kinds import FEW_VALUES, ColumnContent
from marginbench.tasks._data.spelling import loose_spelling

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
_GROUP_NAME = re.compile(
    r"(?i)(group|u?subj(ect)?|speaker|patient|participant|respondent|donor|specimen)s?"
    r"[ _.-]?(id|no|nr|number|name|code|#)?|mrn"
)
# Whole numbers can be a measurement, or ids that were issued class by class. Only their name tells which.
_MEASURES = {"mass", "weight", "length", "width", "height", "depth", "size", "area", "volume", "distance", "duration"}
_MEASURES |= {"age", "count", "total", "amount", "price", "cost", "income", "salary", "population", "score", "dose"}

# These thresholds are rules of thumb. The user overrides what they decide with keep and drop.
# In fewer rows than this, a column can look like an id by chance.
_MIN_ID_ROWS = 10
# An id has more different values than this share of the rows. It is below 1 to allow for a few repeated rows.
_ID_SHARE = 0.9
# In the order of a column that sorts the classes, the class changes at most this share as often as by chance.
_CHANGES_SHARE = 0.2
# Where chance gives fewer changes than this, beyond the unavoidable ones, it may well give none.
_MIN_CHANCE_CHANGES = 4
# What is less likely than this is not put down to chance.
_CHANCE = 1e-4
# With fewer values, a column called group or site_id is more likely a treatment or a category than a unit of sampling.
_MIN_GROUPS = 5
# The rows of a group agree in their class this often, which allows for a few whose class has changed.
_GROUPS_AGREEMENT = 0.9
# A category that is right on 97% of all rows is right on every one of this many in one table of 20.
_FEW_ROWS = 100


def has_id_name(name: str) -> bool:
    return _ID_NAME.fullmatch(name) is not None


def is_row_id(column: ColumnContent) -> bool:
    """Whether a column is plainly an id, whatever the label is."""
    rows, named = len(column.table), has_id_name(column.name)
    if rows < _MIN_ID_ROWS and not named:
        return False
    if column.distinct_words:
        return (named or column.holds_text) and _is_distinct(column)
    if not column.holds_whole_numbers:
        return False
    if named:
        # A saved pandas index repeats values after frames are joined or resampled, but it still identifies rows.
        return _is_distinct(column) or _INDEX_NAME.fullmatch(column.name) is not None
    counts_rows = column.n_distinct == rows == np.ptp(column.distinct_numbers) + 1
    leads_unnamed = column.position == 0 and not column.table.header
    return (counts_rows and not _is_measure(column)) or (leads_unnamed and _avoids_repeats(column))


def may_name_rows(column: ColumnContent) -> bool:
    """Whether a column that is left out for another reason is worth showing beside a prediction."""
    named = has_id_name(column.name) or _GROUP_NAME.fullmatch(column.name)
    return bool(named) or (_is_distinct(column) and (column.holds_text or column.holds_whole_numbers))


def is_id_given_classes(column: ColumnContent, labels: Ints, *, grouped: bool) -> bool:
    """Whether a column is an id of rows, by itself or because it sorts the classes. Lesser signs are a doubt."""
    if (
        not grouped
        and _GROUP_NAME.fullmatch(column.name)
        and _MIN_GROUPS <= column.n_distinct < column.cell_counts.total()
    ):
        return False  # however few of them repeat, they may be groups
    if is_row_id(column):
        return True
    if len(column.table) < _MIN_ID_ROWS or not (_is_distinct(column) and column.holds_whole_numbers):
        return False
    named, sorts = _NUMBER_NAME.fullmatch(column.name) is not None, _sorts_classes(column, labels)
    if named and sorts:
        return True
    if sorts and not _is_measure(column):
        sign = "its distinct whole numbers alone sort the classes"
    elif named or _GROUP_NAME.fullmatch(column.name):
        sign = "it has distinct whole numbers under such a name"
    elif _avoids_repeats(column):
        sign = "its whole numbers lie close together and never repeat"
    else:
        return False
    question = f"{column.title} may be an id, since {sign}; list it under drop, or under keep if it is a measurement"
    raise in_doubt(question, drop=[column.key()])


def check_feature(column: ColumnContent, label: ColumnContent, labels: Ints, *, text: bool, grouped: bool) -> None:
    """Doubt a column that may copy the label or name groups of rows. ``grouped`` says that the dataset has groups."""
    classes = labels.max() + 1
    may_be_groups = column.n_distinct >= _MIN_GROUPS and (text or column.holds_whole_numbers)
    keep = "or under keep if it is a feature that new rows will have"
    counts = cache(lambda: _class_counts(column, labels, text=text))  # most columns need none
    if may_be_groups and (has_id_name(column.name) or _GROUP_NAME.fullmatch(column.name)):
        sign = "its name suggests"
    elif (
        may_be_groups and column.n_distinct > max(2 * classes, FEW_VALUES) and _marks_groups(counts(), ordered=not text)
    ):
        sign = "its values each have one class"
    elif _may_be_copy(column, label, classes, text=text) and _gives_the_class(counts()):
        question = f"{column.title} may copy the label, as each of its values has one class; list it under drop, {keep}"
        raise in_doubt(question, drop=[column.key()])
    else:
        return
    question = f"{column.title} may mark related rows, as {sign}; name it under groups, list it under drop, {keep}"
    raise in_doubt(question, **({"drop": [column.key()]} if grouped else {"groups": column.key()}))


def _may_be_copy(column: ColumnContent, label: ColumnContent, classes: int, *, text: bool) -> bool:
    """A measurement with several values in a class may well separate them, and so may a good category in few rows."""
    if not text:
        return column.n_distinct == classes
    if len(column.table) >= _FEW_ROWS or column.is_named_like_a_label or {*label.name_words} & {*column.name_words}:
        return True
    names = [loose_spelling(name) for name in label.cell_counts]
    return all(any(word in name or name in word for name in names) for word in map(loose_spelling, column.cell_counts))


def check_one_hot(label: ColumnContent, free: set[int]) -> None:
    """Doubt a label of 0 and 1 that, with the ``free`` columns beside it, has a single 1 in each row."""
    if not _is_indicator(label) or len(label.table) < _MIN_ID_ROWS:
        return
    total, others = label.values, []
    for step in (-1, 1):
        at = label.position + step
        while (
            at in free and _is_indicator(other := ColumnContent(label.table, at)) and (total + other.values).max() < 2
        ):
            total, at = total + other.values, at + step
            others.append(other)
    if len(others) > 1 and (total == 1).all():  # a single other column is a copy
        raise in_doubt(
            f"the label, {label.title}, and {quoted_list([other.name for other in others])} may be one column for each "
            "class, and would give each other away; make one column of the classes' names, or list the others under "
            "drop to tell this class from the rest, or under keep if they are features",
            drop=[other.key() for other in others],
        )


def _is_indicator(column: ColumnContent) -> bool:
    return column.distinct_numbers.tolist() == [0, 1] and not column.distinct_words


def _is_distinct(column: ColumnContent) -> bool:
    return column.n_distinct > _ID_SHARE * len(column.table)


def _is_measure(column: ColumnContent) -> bool:
    return not _MEASURES.isdisjoint(column.name_words)


def _avoids_repeats(column: ColumnContent) -> bool:
    """Whether no number repeats, though so many draws from so narrow a range would."""
    rows = len(column.table)
    return (
        column.n_distinct == rows and np.exp(-rows * (rows - 1) / 2 / (np.ptp(column.distinct_numbers) + 1)) < _CHANCE
    )


def _sorts_classes(column: ColumnContent, labels: Ints) -> bool:
    """Whether the rows come almost class by class when they are put in the order of the values."""
    values = column.values
    single = ~np.isnan(values) & ~pd.Series(values).duplicated(keep=False).to_numpy()  # ties have no order
    ordered = labels[single][np.argsort(values[single])]
    counts = np.bincount(ordered)
    unavoidable = np.count_nonzero(counts) - 1
    by_chance = len(ordered) - np.square(counts).sum() / len(ordered) - unavoidable
    changes = np.count_nonzero(np.diff(ordered)) - unavoidable
    return bool(by_chance >= _MIN_CHANCE_CHANGES and changes <= _CHANGES_SHARE * by_chance)


def _gives_the_class(counts: sparse.csr_array) -> bool:
    """Whether rows with equal values always have the same class, and too many of them for chance."""
    rows, values = counts.sum(), counts.shape[0]
    same_class = np.square(counts.sum(axis=0) / max(rows, 1)).sum()  # the chance that two rows have
    return bool(0 < values == counts.nnz and same_class ** (rows - values) < _CHANCE)


def _marks_groups(counts: sparse.csr_array, *, ordered: bool) -> bool:
    """Whether many repeated values nearly always have one class each. If they are ``ordered``, neighbours must not."""
    counts = counts[counts.sum(axis=1) > 1]
    if len(sizes := counts.sum(axis=1)) <= FEW_VALUES:
        return False
    shares = sparse.diags_array(1 / sizes) @ counts
    # How often two rows have one class: by chance, with equal values, and with neighbouring ones.
    chance = np.square(shares.mean(axis=0)).sum()
    equal = np.mean(((counts * counts).sum(axis=1) - sizes) / (sizes * (sizes - 1)))
    nearby = (shares[1:] * shares[:-1]).sum(axis=1).mean() if ordered else chance
    is_grouped = equal - chance >= _GROUPS_AGREEMENT * (1 - chance) and nearby < (equal + chance) / 2
    return bool(is_grouped and chance ** len(sizes) < _CHANCE)


def _class_counts(column: ColumnContent, labels: Ints, *, text: bool) -> sparse.csr_array:
    """The rows of each class for each of the column's values, in their order. Empty if most cells are missing."""
    cells = np.array(column.table.words_without_markers(column.position), dtype=object) if text else column.values
    present = cells != "" if text else ~np.isnan(cells)
    present &= 2 * present.sum() >= len(cells)
    codes, values = pd.factorize(cells[present], sort=True)
    return sparse.csr_array((np.ones(len(codes)), (codes, labels[present])), shape=(len(values), labels.max() + 1))
