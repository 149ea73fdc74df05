"""Choosing a table's label: by the file's mark, by its name, or as the last column if nothing contradicts that."""

import re
from collections.abc import Sequence

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.dates import holds_dates
from marginbench.tasks._data.doubts import DoubtError, in_doubt
from marginbench.tasks._data.formats.options import LIKELY_LABELS, SURE_LABELS
from marginbench.tasks._data.formats.table import DataTable, quoted_list
from marginbench.tasks._data.ids import is_row_id
from marginbench.tasks._data.kinds import FEW_VALUES, ColumnContent
from marginbench.tasks._data.spelling import canonical

# A rule of thumb: a label with more whole numbers than this may be a quantity, such as an age.
MANY_CLASSES = 30
# Words in the names of columns that are added after the label.
_BOOKKEEPING = {"split", "fold", "note", "notes", "comment", "comments", "remark", "remarks"}
TRANSPOSE = "if each column is a sample, transpose the table, so that each row is a sample and one column its class"


def choose_label(table: DataTable, candidates: Sequence[ColumnContent]) -> tuple[int, str]:
    """The label's column among the ``candidates``, and the reason to give the user."""
    if marked := [column for column in candidates if column.position in table.declared.labels]:
        return _settled(marked[::-1]), "as the file marks it"
    if sure := [column for column in candidates if _name(column) in SURE_LABELS]:
        return _settled(sure[::-1]), "by its name"
    if not (columns := [column for column in candidates if not column.is_empty]):
        raise InputError(f"{table.source}: no column is left to be the label")
    last = next((column for column in reversed(columns) if not holds_dates(column)), columns[-1])
    first = next((column for column in columns if not (is_row_id(column) or holds_dates(column))), last)
    possible = [c for c in columns if c is not last and c.n_distinct > 1 and not (c.why_not_classes or holds_dates(c))]
    why_not_last = last.why_not_classes or _why_unlike_a_label(last)
    if likely := _with_likely_names(table, [*possible, last]):
        if likely[0] is not last and not why_not_last:
            in_the_middle = likely[0] is not first and _holds_categories(last)
            if in_the_middle and table.declared.label_comes_last:  # as in Weka
                return last.position, "the last one"
            likely += [last] if in_the_middle or last.is_named_like_a_label else []
        return _settled(likely), "by its name"
    _refuse_samples_in_columns(columns, possible)
    if not why_not_last:
        reason = "the last one" if last is columns[-1] else "the last one but for dates"
        label = _settled([*_rivals_of_the_last(last, first, possible), last])
        if last.n_distinct > MANY_CLASSES and not (_holds_categories(last) or _numbers_classes(last)):
            raise _label_doubt(
                [last], f"the last column's {last.n_distinct} numbers look like a quantity, but the label"
            )
        return label, reason
    # The last column is no label, so a single column of categories is.
    categories = [column for column in possible if _holds_categories(column)]
    named_columns = [column for column in possible if column.is_named_like_a_label]
    if len(categories) == 1 and set(named_columns) <= set(categories) and last.why_not_classes:
        return categories[0].position, "the only one with text" if categories[0].holds_text else "the only nominal one"
    numbered = [column for column in possible if column is first or column.position == last.position - 1]
    if contenders := list(dict.fromkeys([*named_columns, *categories[::-1]])) or numbered:
        raise _label_doubt(contenders, f"the last column, {last.name!r}, {why_not_last}, so the label")
    return last.position, "the last one"  # to be refused with the reason


def _settled(contenders: Sequence[ColumnContent]) -> int:
    """The only one of the ``contenders``. The first of several is the likeliest."""
    if len(contenders) > 1:
        raise _label_doubt(contenders, "the label")
    return contenders[0].position


def _label_doubt(contenders: Sequence[ColumnContent], subject: str) -> DoubtError:
    names = quoted_list([column.name for column in contenders])
    question = f"{subject} may be {'any of the columns' if contenders[1:] else 'column'} {names}; set label"
    return in_doubt(question, label=contenders[0].key())


def _rivals_of_the_last(
    last: ColumnContent, first: ColumnContent, possible: Sequence[ColumnContent]
) -> list[ColumnContent]:
    """The columns that contradict the convention that the label comes last. The other one is that it comes first."""
    if last.is_named_like_a_label:
        return []
    named = [column for column in possible if column.is_named_like_a_label]
    if _name(last) in ("sex", "gender"):  # a feature far more often than a label
        return named
    if last.n_distinct == 2:  # the commonest kind of label, and blood_type is a common feature
        return [column for column in named if column is first and len(column.name_words) == 1]
    if _holds_categories(last):
        return [column for column in named if column is first and not last.table.declared.label_comes_last]
    categories = [column for column in possible if _holds_categories(column)]
    if last.n_distinct > FEW_VALUES and not _numbers_classes(last):
        return list(dict.fromkeys([*named, *categories, *(c for c in possible if c is first and _numbers_classes(c))]))
    stands_out = len(categories) == 1 and (
        categories[0] is first or categories[0].position in last.table.declared.nominal
    )
    return list(dict.fromkeys([*named, *categories * stands_out]))


def _refuse_samples_in_columns(columns: Sequence[ColumnContent], possible: Sequence[ColumnContent]) -> None:
    """Refuse a table whose first column names the rows, if the classes are a row or nothing sets the last one apart."""
    names, *others = columns
    if len(others) < 3 or not (names.holds_text and is_row_id(names)):
        return
    source = names.table.source
    if rows := [word for word in names.distinct_words if word.casefold() in SURE_LABELS]:
        raise InputError(f"{source} has a row called {rows[0]!r}; {TRANSPOSE}. Otherwise set label")
    numbered = names.table.header and all(re.search(r"\D[0-9]+$", column.name) for column in others)
    if numbered and set(others[:-1]) <= set(possible) and len({column.holds_text for column in others}) == 1:
        raise InputError(
            f"{source}: the last column is like the others, and no label; {TRANSPOSE}. Otherwise set label"
        )


def _with_likely_names(table: DataTable, columns: Sequence[ColumnContent]) -> list[ColumnContent]:
    """From the last to the first. Beside an x, y is a coordinate."""
    names = set(LIKELY_LABELS) - ({"y"} if table.look_up("x") is not None else set())
    return [c for c in reversed(columns) if _name(c) in names and not c.why_not_classes]


def _name(column: ColumnContent) -> str:
    return canonical(column.name).casefold()


def _holds_categories(column: ColumnContent) -> bool:
    return column.position in column.table.declared.nominal or column.holds_text


def _why_unlike_a_label(column: ColumnContent) -> str | None:
    if column.n_distinct < 2:
        return "has a single value"
    if column.is_named_like_a_label:
        return None
    if not _BOOKKEEPING.isdisjoint(column.name_words):
        return "is not named like a label"
    return "is mostly empty" if 2 * column.cell_counts.total() < len(column.table) else None


def _numbers_classes(column: ColumnContent) -> bool:
    """Whether it counts from 0 or 1 without a gap."""
    return (
        column.holds_whole_numbers
        and column.distinct_numbers[0] in (0, 1)
        and bool(np.ptp(column.distinct_numbers) < column.n_distinct)
    )
