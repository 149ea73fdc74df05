"""Deciding what each column of a table is used as: the label, the groups, a feature of some kind, or nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Ints
from marginbench.tasks._data.dataset import ColumnUse, Role
from marginbench.tasks._data.dates import check_times, holds_dates
from marginbench.tasks._data.formats.table import DataTable
from marginbench.tasks._data.ids import check_feature, is_id_given_classes, may_name_rows
from marginbench.tasks._data.kinds import ColumnContent
from marginbench.tasks._data.labels import TRANSPOSE, choose_label
from marginbench.tasks._data.spec import DatasetSpec

EMPTY = "it is empty"
_KEEP = "list it under keep to use it"


@dataclass(frozen=True, kw_only=True)
class NamedColumns:
    """The positions of the columns that a dataset's keys name. ``kept`` are those that any key asks to use."""

    groups: int | None
    dropped: frozenset[int]
    categorical: frozenset[int]
    dates: Mapping[int, str]
    kept: frozenset[int]


def named_columns(table: DataTable, spec: DatasetSpec) -> NamedColumns:
    categorical = frozenset(table.find(column, "categorical") for column in spec.categorical)
    dates = {table.find(column, "dates"): spelling for column, spelling in spec.dates.items()}
    if both := sorted(categorical & set(dates)):
        raise InputError(f"{table.source}: {table.title(both[0])} is under both categorical and dates; choose one")
    kept = {table.find(column, "keep") for column in spec.keep}
    kept |= {table.find(column, "views") for columns in spec.view_columns.values() for column in columns}
    return NamedColumns(
        groups=None if spec.groups is None else table.find(spec.groups, "groups"),
        dropped=frozenset(table.find(column, "drop") for column in spec.drop),
        categorical=categorical,
        dates=dates,
        kept=categorical.union(kept, dates),
    )


def find_label(columns: Sequence[ColumnContent], spec: DatasetSpec, named: NamedColumns) -> tuple[int, str]:
    """The label's column, and the reason to give the user."""
    table = columns[0].table
    if spec.label is None:
        taken = {*named.dropped, *named.dates, named.groups, *table.declared.unused}
        label, reason = choose_label(table, [column for column in columns if column.position not in taken])
    else:
        label, reason = table.find(spec.label, "label"), "the function's y" if spec.function else "as asked"
    if label == named.groups or label in named.dropped:
        raise InputError(f"{table.source}: {table.title(label)} is the label, so it cannot be under groups or drop")
    if label not in named.categorical | table.declared.nominal and (problem := columns[label].why_not_classes):
        raise InputError(
            f"{table.source}: the label, {table.title(label)} ({reason}), {problem}; set label to the column of "
            f"classes, or list this one under categorical if these are classes; {TRANSPOSE}"
        )
    return label, reason


def column_use(column: ColumnContent, named: NamedColumns, label: ColumnContent, labels: Ints) -> tuple[ColumnUse, str]:
    """The use of any column but the label, and a note if it is left out unasked. Raises DoubtError."""
    table, at = column.table, column.position

    def left_out(why: str, remedy: str = "", *, is_id: bool = False) -> tuple[ColumnUse, str]:
        note = remedy and f"{column.title} {why}, and is left out; {remedy}"
        return ColumnUse(name=column.name, role=Role.LEFT_OUT, remark=f"it {why}", is_id=is_id), note

    if at == named.groups:
        return ColumnUse(name=column.name, role=Role.GROUP, remark="as asked", is_id=True), ""
    if at in named.dropped:
        return left_out("is under drop", is_id=may_name_rows(column))
    if column.is_empty:
        return left_out("is empty")
    if at in named.dates:
        return ColumnUse(name=column.name, role=Role.FEATURE, remark="dates, as days since 1970"), ""
    dated = holds_dates(column)
    text = (
        at in named.categorical
        or at in table.declared.nominal
        or column.holds_text
        or (dated and bool(column.distinct_words))
    )
    if at not in named.kept:
        if why := "the file marks it as a target" if at in table.declared.labels else table.declared.unused.get(at):
            use = ColumnUse(name=column.name, role=Role.LEFT_OUT, remark=why, is_id=may_name_rows(column))
            return use, f"{column.title} is left out, since {why}; {_KEEP}"
        if dated:
            as_numbers = "list it under dates to use them as days" if table.from_file else "return them as numbers"
            return left_out("holds dates", f"{as_numbers}, or list it under categorical" if text else _KEEP)
        if is_id_given_classes(column, labels, grouped=named.groups is not None):
            return left_out("looks like a row id", _KEEP, is_id=True)
        check_times(column)
        if not table.sparse:  # LIBSVM's columns have no names, and are read alike whether they stay sparse or not
            check_feature(column, label, labels, text=text, grouped=named.groups is not None)
    return ColumnUse(name=column.name, role=Role.CATEGORY if text else Role.FEATURE), ""
