"""One dataset from several files that describe the same rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.assembly import assemble
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.options import Column
from marginbench.tasks._data.formats.table import DataTable, quoted_list
from marginbench.tasks._data.ids import is_row_id
from marginbench.tasks._data.joining import paired_rows
from marginbench.tasks._data.kinds import ColumnContent
from marginbench.tasks._data.spec import DatasetSpec
from marginbench.tasks._data.spelling import loose_spelling


def join_views(tables: Mapping[str, DataTable], spec: DatasetSpec) -> Dataset:
    """Put the views' features side by side. Every file holds the labels; other named columns may be in any."""
    first = next(iter(tables.values()))
    limits.check_shape(len(first), sum(len(table.names) for table in tables.values()), f"dataset {spec.name!r}")
    marked = spec.missing if isinstance(spec.missing, Mapping) else ()
    for column in (*spec.drop, *spec.keep, *spec.categorical, *spec.dates, *marked, spec.groups):
        if column is not None and all(table.look_up(column) is None for table in tables.values()):
            raise InputError(f"dataset {spec.name!r}: none of the views has a column {column!r}")
    ids = {table: [c.position for c in ColumnContent.each_of(table) if is_row_id(c)] for table in tables.values()}
    tables = {name: table.take(paired_rows(table, first, ids, spec.join)) for name, table in tables.items()}
    parts = {name: assemble(table, None, _narrowed(spec, table)) for name, table in tables.items()}
    base = next(iter(parts.values()))
    groups = next((part.groups for part in parts.values() if part.groups is not None), None)
    categories: dict[int, tuple[str, ...]] = {}
    markers: dict[int, tuple[str, ...]] = {}
    date_spellings: dict[int, str] = {}
    views, width = {}, 0
    for name, part in parts.items():
        table = tables[name] if part.sampled_from is None else tables[name].take(part.sampled_from)
        _check_rows(part, base, table)
        if part.groups is not None and (differ := part.groups != groups).any():
            raise InputError(f"{table.place(int(differ.argmax()))}: the groups differ from an earlier view's")
        if part.feature_names:  # a file of labels alone is no view
            views[name] = tuple(range(width, width + len(part.feature_names)))
        categories |= {width + column: words for column, words in part.categories.items()}
        markers |= {width + column: column_markers for column, column_markers in part.markers.items()}
        date_spellings |= {width + column: spelling for column, spelling in part.date_spellings.items()}
        width += len(part.feature_names)
    names = [column for part in parts.values() for column in part.feature_names]
    if len(set(names)) < len(names):
        names = [f"{name}.{column}" for name, part in parts.items() for column in part.feature_names]
    return replace(
        base,
        features=np.hstack([part.features for part in parts.values()]),
        feature_names=tuple(names),
        categories=categories,
        groups=groups,
        views=views,
        has_units=any(part.has_units for part in parts.values()),
        source=", ".join(table.source for table in tables.values()),
        columns=tuple(replace(use, name=f"{name}.{use.name}") for name, part in parts.items() for use in part.columns),
        markers=markers,
        date_spellings=date_spellings,
        notes=_notes(parts),
    )


def _narrowed(spec: DatasetSpec, table: DataTable) -> DatasetSpec:
    """``spec`` with only those of its named columns that ``table`` has."""

    def present(*columns: Column | None) -> tuple[Column, ...]:
        return tuple(column for column in columns if column is not None and table.look_up(column) is not None)

    missing = spec.missing
    return replace(
        spec,
        dates={column: spec.dates[column] for column in present(*spec.dates)},
        missing={column: missing[column] for column in present(*missing)} if isinstance(missing, Mapping) else missing,
        drop=present(*spec.drop),
        keep=present(*spec.keep),
        categorical=present(*spec.categorical),
        groups=spec.groups if present(spec.groups) else None,
    )


def _check_rows(part: Dataset, base: Dataset, table: DataTable) -> None:
    kept, others = (np.empty(0) if view.sampled_from is None else view.sampled_from for view in (part, base))
    if not np.array_equal(kept, others):
        raise InputError(f"{part.source} and {base.source} lack the labels of different rows")
    ours, theirs = (np.array([loose_spelling(name) for name in view.class_names])[view.labels] for view in (part, base))
    if (differ := ours != theirs).any():
        row = int(differ.argmax())
        raise InputError(
            f"{table.place(row)}: the label is {str(ours[row])!r}, and in {base.source} it is {str(theirs[row])!r}; "
            "views must hold the same rows in the same order"
        )


def _notes(parts: Mapping[str, Dataset]) -> tuple[str, ...]:
    """Each note once, with the views that it is about unless that is all of them."""
    about: dict[str, list[str]] = {}
    for name, part in parts.items():
        for note in part.notes:
            about.setdefault(note, []).append(name)
    return tuple(
        note if len(names) == len(parts) else f"view {quoted_list(names)}: {note}" for note, names in about.items()
    )
