"""Deciding what each column of a table is used as: the label, the groups, a feature of some kind, or nothing."""

from collections.abc import Mapping
from dataclasses import dataclass

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Ints
from marginbench.tasks._data.dataset import ColumnUse, Role
from marginbench.tasks._data.dates import holds_dates
from marginbench.tasks._data.formats.cells import MISSING
from marginbench.tasks._data.formats.options import SURE_LABELS
from marginbench.tasks._data.formats.table import DataTable, quoted_list
from marginbench.tasks._data.ids import id_warning, is_id
from marginbench.tasks._data.kinds import holds_text, is_empty, why_not_classes
from marginbench.tasks._data.labels import choose_label
from marginbench.tasks._data.spec import DatasetSpec

_EMPTY = "it is empty"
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


def find_label(table: DataTable, spec: DatasetSpec, named: NamedColumns) -> tuple[int, str]:
    """The label's column, and the reason to give the user."""
    if spec.label is None:
        taken = {*named.dropped, *named.dates, named.groups, *table.declared.unused}
        # An empty column that is marked or named as the label stays a candidate, so that no other is taken for it.
        marked = {*table.declared.labels, *(at for at, n in enumerate(table.names) if n.casefold() in SURE_LABELS)}
        free = (at for at in range(len(table.names)) if at not in taken)
        return choose_label(table, [at for at in free if at in marked or not is_empty(table, at)])
    label = table.find(spec.label, "label")
    if label == named.groups or label in named.dropped:
        raise InputError(f"{table.source}: {table.title(label)} is the label, so it cannot be under groups or drop")
    return label, "the function's y" if spec.function else "as asked"


def check_label(table: DataTable, label: int, reason: str, named: NamedColumns) -> None:
    if label not in named.categorical | table.declared.nominal and (problem := why_not_classes(table, label)):
        raise InputError(
            f"{table.source}: the label, {table.title(label)} ({reason}), {problem}; "
            "set label to the column of classes, or list this one under categorical if these are classes"
        )


def column_use(table: DataTable, column: int, named: NamedColumns, labels: Ints) -> tuple[ColumnUse, str | None]:
    """The use of any column but the label, and a note on it if the user should check that before a run."""
    name, title = table.names[column], table.title(column)

    def left_out(why: str, note: str | None = None) -> tuple[ColumnUse, str | None]:
        return ColumnUse(name=name, role=Role.LEFT_OUT, remark=why), note

    if column == named.groups:
        return ColumnUse(name=name, role=Role.GROUP, remark="as asked", is_id=True), None
    if column in named.dropped:
        return left_out("it is under drop")
    if is_empty(table, column):
        return left_out(_EMPTY)
    if column in named.dates:
        return ColumnUse(name=name, role=Role.FEATURE, remark="dates, as days since 1970"), None
    text = column in named.categorical or column in table.declared.nominal or holds_text(table, column)
    role = Role.CATEGORY if text else Role.FEATURE
    if column in named.kept and text and column not in named.categorical and holds_dates(table, column):
        return ColumnUse(name=name, role=role, remark="dates"), f"{title} holds dates, and each becomes a category"
    if column in named.kept:
        return ColumnUse(name=name, role=role), None
    if why := "the file marks it as a target" if column in table.declared.labels else table.declared.unused.get(column):
        return left_out(why, f"{title} is left out, since {why}; {_KEEP}")
    if holds_dates(table, column):
        as_numbers = "list it under dates to use them as days" if table.from_file else "return them as numbers"
        note = f"{title} holds dates, and is left out; {as_numbers}, or list it under categorical"
        return left_out("it holds dates", note)
    if is_id(table, column, labels, text=text):
        note = f"{title} looks like a row id, which can give the label away, and is left out; {_KEEP}"
        return ColumnUse(name=name, role=Role.LEFT_OUT, remark="it looks like a row id", is_id=True), note
    warning = id_warning(table, column, labels)
    return ColumnUse(name=name, role=role, remark=warning or ""), warning and f"{title} is used as a feature; {warning}"


def marker_notes(table: DataTable, uses: Mapping[int, ColumnUse]) -> list[str]:
    """A note on words such as NA that count as missing among categories, where the user has not set the markers."""
    words = {marker for marker in MISSING if marker.isalpha()} - {"NaN", "nan"}
    usual = [at for at, use in uses.items() if use.role is Role.CATEGORY and at not in table.markers]
    found = {table.names[at]: matches for at in usual if (matches := words.intersection(table.words(at)))}
    remedy = "set missing to [] or to the file's own markers" if table.from_file else "return a categorical column"
    markers, names = quoted_list(sorted(set().union(*found.values()))), quoted_list(list(found))
    return [f"{markers} in {names} is taken as a missing cell; if it is a category, {remedy}"] if found else []


def empty_columns_notes(table: DataTable, uses: Mapping[int, ColumnUse]) -> list[str]:
    # In a file, an empty column without a name is only a stray separator. A function returned it as a feature.
    names = [use.name for use in uses.values() if use.remark == _EMPTY and table.header]
    names = [name for name in names if not table.from_file or not name.startswith("Unnamed")]
    return [f"empty columns are left out: {quoted_list(names)}"] if names else []
