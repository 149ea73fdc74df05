"""Building a dataset from a file's table, and from the test file's if there is one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.dataset import ColumnUse, Dataset, Role
from marginbench.tasks._data.dates import checked_days
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.cells import MISSING, as_column, encode_words
from marginbench.tasks._data.formats.table import DataTable, Declarations, quoted_list
from marginbench.tasks._data.kinds import checked_numbers
from marginbench.tasks._data.labels import encode_classes, unfilled
from marginbench.tasks._data.notes import table_notes
from marginbench.tasks._data.roles import (
    check_label,
    column_use,
    empty_columns_notes,
    find_label,
    marker_notes,
    named_columns,
)
from marginbench.tasks._data.rounding import without_rounding_noise
from marginbench.tasks._data.spec import DatasetSpec


def assemble(table: DataTable, test: DataTable | None, spec: DatasetSpec) -> Dataset:
    """The dataset of ``table``'s rows, then ``test``'s. Only ``table`` decides the columns' roles and types."""
    named, markers = named_columns(table, spec), _given_markers(table, spec)
    whole = table.with_markers(markers)
    label, reason = find_label(whole, spec, named)
    check_label(whole, label, reason, named)
    table, rows = _labelled(whole, label, spec)

    classes = encode_words(table.words(label))[0].astype(np.intp)
    uses, notes = {label: ColumnUse(name=table.names[label], role=Role.LABEL, remark=reason)}, []
    for column in range(len(table.names)):
        if column != label:
            uses[column], note = column_use(table, column, named, classes)
            notes += [note] if note else []
    uses = dict(sorted(uses.items()))
    notes = [f"the label is {table.title(label)}, {reason}", *empty_columns_notes(table, uses), *notes]
    notes += marker_notes(table, uses)

    parts, test_words = [table], []
    if test is not None:
        used = [column for column, use in uses.items() if use.role is not Role.LEFT_OUT]
        test, test_rows = _labelled(_aligned(test, table, used).with_markers(markers), label, spec)
        parts, rows, test_words = [table, test], np.append(rows, len(whole) + test_rows), test.words(label)
        notes = [*(f"test file: {note}" for note in test.notes if note not in table.notes), *notes]
    labels, class_names = encode_classes(table.words(label), test_words, spec)
    columns = [column for column, use in uses.items() if use.is_feature]
    limits.check_shape(len(rows), len(columns), f"dataset {spec.name!r}")
    features, categories = _features(parts, {column: uses[column].role for column in columns}, named.dates)
    dataset = Dataset(
        name=spec.name,
        features=features,
        labels=labels,
        class_names=class_names,
        feature_names=tuple(table.names[column] for column in columns),
        categories=categories,
        groups=None if named.groups is None else _groups(parts, named.groups),
        n_test=len(test_words),
        views={name: _view(name, table, columns, spec) for name in spec.view_columns},
        sampled_from=None if rows[-1] == len(rows) - 1 else rows,
        source=table.source,
        columns=tuple(uses.values()),
        markers={at: markers[column] for at, column in enumerate(columns) if column in markers},
        date_spellings={at: named.dates[column] for at, column in enumerate(columns) if column in named.dates},
        dialect=replace(spec.dialect, decimal="," if table.notation.decimal == "," else spec.dialect.decimal),
        exact_spelling=spec.spelling == "exact",
        holds_kernel=table.holds_kernel,
        notes=(*table.notes, *notes),
    )
    dataset = without_rounding_noise(dataset, keep={table.names[table.find(column, "keep")] for column in spec.keep})
    return replace(dataset, notes=(*dataset.notes, *table_notes(dataset)))


def _given_markers(table: DataTable, spec: DatasetSpec) -> dict[int, tuple[str, ...]]:
    """The user's missing markers for each column that has any."""
    if isinstance(spec.missing, Mapping):
        return {table.find(column, "missing"): markers for column, markers in spec.missing.items()}
    return {} if spec.missing is None else dict.fromkeys(range(len(table.names)), spec.missing)


def _labelled(table: DataTable, label: int, spec: DatasetSpec) -> tuple[DataTable, Ints]:
    """The rows that have a label, and their positions. Any other is an error, unless the user leaves them out."""
    lacking = unfilled(table, label)
    rows, first = np.flatnonzero(~lacking), int(lacking.argmax())
    if len(rows) == len(table):
        return table, rows
    if not len(rows):
        raise table.bad_cell(first, label, "leaves the row without a label, as is every row; is label set right?")
    if spec.unlabelled != "drop":
        remedy = "set unlabelled: drop to leave out such rows" if table.from_file else "leave out such rows"
        problem = f"leaves the row without a label; fill it in, or {remedy} ({lacking.sum():,} of {len(table):,})"
        raise table.bad_cell(first, label, problem)
    note = (
        f"rows without a label are left out: {lacking.sum():,}, the first on {table.position(first)}; "
        f"{len(rows):,} labelled rows are used"
    )
    return replace(table.take(rows), notes=(*table.notes, note)), rows


def _aligned(test: DataTable, table: DataTable, used: Collection[int]) -> DataTable:
    """The test table with the training table's columns, matched by name if both have names."""
    if not (test.header and table.header):
        if len(test.names) != len(table.names):
            raise InputError(f"{test.source} has {len(test.names)} columns, and {table.source} has {len(table.names)}")
        return replace(test, declared=_test_declarations(test.declared.markers, table))
    positions = {name: at for at, name in enumerate(test.names)}
    if (absent := [table.names[at] for at in used if table.names[at] not in positions]) and not test.sparse:
        raise InputError(f"{test.source} lacks columns that {table.source} has: {quoted_list(absent)}")
    extra = sorted(set(test.names) - set(table.names))
    notes = (f"columns that the training file lacks are left out: {quoted_list(extra)}",) if extra else ()
    zeros = as_column(np.zeros(len(test)))
    test_markers = test.declared.markers
    markers = {
        at: test_markers[positions[name]] for at, name in enumerate(table.names) if positions.get(name) in test_markers
    }
    return replace(
        test,
        names=table.names,
        columns=tuple(test.columns[positions[name]] if name in positions else zeros for name in table.names),
        declared=_test_declarations(markers, table),
        notes=test.notes + notes,
    )


def _test_declarations(markers: Mapping[int, tuple[str, ...]], table: DataTable) -> Declarations:
    """A test file's own missing markers. Where it has none, a category that ``table`` declares is not missing."""
    undeclared = table.declared.markers.keys() - markers.keys()
    usual = {at: tuple(set(MISSING) - set(table.words_without_markers(at))) for at in undeclared}
    return Declarations(markers={**usual, **markers})


def _features(
    parts: Sequence[DataTable], roles: Mapping[int, Role], dates: Mapping[int, str]
) -> tuple[Floats, dict[int, tuple[str, ...]]]:
    """The matrix of those columns, and the text of each categorical one's codes."""
    features = np.empty((sum(map(len, parts)), len(roles)))
    categories = {}
    for at, (column, role) in enumerate(roles.items()):
        if role is Role.CATEGORY:
            features[:, at], categories[at] = encode_words(
                [word for part in parts for word in part.words_without_markers(column)]
            )
        elif column in dates:
            features[:, at] = np.concatenate([checked_days(part, column, [dates[column]]) for part in parts])
        else:
            features[:, at] = np.concatenate([checked_numbers(part, column) for part in parts])
    return features, categories


def _groups(parts: Sequence[DataTable], column: int) -> Ints:
    for part in parts:
        if (lacking := unfilled(part, column)).any():
            problem = "leaves the row without a group; fill it in, or remove the row"
            raise part.bad_cell(int(lacking.argmax()), column, problem)
    return encode_words([word for part in parts for word in part.words(column)])[0].astype(np.intp)


def _view(name: str, table: DataTable, features: Sequence[int], spec: DatasetSpec) -> tuple[int, ...]:
    """The positions of a view's columns among the features."""
    positions = {column: position for position, column in enumerate(features)}
    columns = dict.fromkeys(table.find(column, "views") for column in spec.view_columns[name])
    if unusable := [column for column in columns if column not in positions]:
        raise InputError(f"view {name!r}: {table.title(unusable[0])} of {table.source} is not a feature")
    return tuple(positions[column] for column in columns)
