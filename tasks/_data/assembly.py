"""Building a dataset from a file's table, and from the test file's if there is one."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.classes import encode_classes, encode_words, labelled, unfilled
from marginbench.tasks._data.dataset import ColumnUse, Dataset, Role
from marginbench.tasks._data.dates import checked_days
from marginbench.tasks._data.doubts import Doubt, DoubtError, gathering
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.cells import MISSING, as_column
from marginbench.tasks._data.formats.table import DataTable, Declarations, column_positions, quoted_list
from marginbench.tasks._data.ids import check_one_hot
from marginbench.tasks._data.kinds import ColumnContent
from marginbench.tasks._data.missing import check_na_category, check_sentinels
from marginbench.tasks._data.roles import EMPTY, NamedColumns, column_use, find_label, named_columns
from marginbench.tasks._data.rounding import without_rounding_noise
from marginbench.tasks._data.spec import DatasetSpec

NO_FEATURES_NOTE = "there are labels and no features, which suits only precomputed kernels"


def assemble(table: DataTable, test: DataTable | None, spec: DatasetSpec) -> Dataset:
    """The dataset of ``table``'s rows, then ``test``'s. Only ``table`` decides the columns' roles and types."""
    named, markers = named_columns(table, spec), _given_markers(table, spec)
    whole = table.with_markers(markers)
    contents = ColumnContent.each_of(whole)
    label, reason = find_label(contents, spec, named)
    table, rows = labelled(whole, label, spec, vouched=label in named.kept)
    contents = contents if table is whole else ColumnContent.each_of(table)
    doubts: list[Doubt] = []
    uses, notes = _uses(contents, label, reason, named, spec, doubts)

    test_words = []
    if test is not None:
        test = _aligned(test, table, [column for column, use in uses.items() if use.role is not Role.LEFT_OUT])
        test, test_rows = labelled(test.with_markers(markers), label, spec, vouched=label in named.kept)
        rows, test_words = np.append(rows, len(whole) + test_rows), test.words(label)
        notes = [*(f"test file: {note}" for note in test.notes if note not in table.notes), *notes]
    columns = [column for column, use in uses.items() if use.is_feature]
    limits.check_shape(len(rows), len(columns), f"dataset {spec.name!r}")
    by_column, categories, groups = np.empty((len(columns), len(rows))), {}, None
    for at, column in enumerate(columns):
        with gathering(doubts):
            if uses[column].role is Role.CATEGORY:
                by_column[at], categories[at] = _categories(contents[column], test, spec)
            else:
                by_column[at] = _numbers(contents[column], test, named)
    with gathering(doubts):
        groups = None if named.groups is None else _groups(table, test, named.groups, spec)
    if doubts:
        raise DoubtError(*doubts)
    del contents  # or the values would be held three times over

    labels, class_names = encode_classes(table.words(label), test_words, spec)
    dialect = replace(spec.dialect, separator=table.separator or None)
    if table.separator and (table.notation.thousands or any((values % 1 > 0).any() for values in by_column)):
        dialect = replace(dialect, decimal=table.notation.decimal)
    dataset = Dataset(
        name=spec.name,
        features=np.ascontiguousarray(by_column.T),
        labels=labels,
        class_names=class_names,
        feature_names=tuple(table.names[column] for column in columns),
        categories=categories,
        groups=groups,
        n_test=len(test_words),
        views={name: _view(name, table, columns, spec) for name in spec.view_columns},
        sampled_from=None if rows[-1] == len(rows) - 1 else rows,
        source=table.source,
        columns=tuple(uses.values()),
        markers={at: markers[column] for at, column in enumerate(columns) if column in markers},
        date_spellings={at: named.dates[column] for at, column in enumerate(columns) if column in named.dates},
        dialect=dialect,
        has_units=table.has_units,
        exact_spelling=spec.spelling == "exact",
        holds_kernel=table.holds_kernel,
        notes=(*table.notes, *notes),
    )
    dataset = without_rounding_noise(dataset, keep={table.names[table.find(column, "keep")] for column in spec.keep})
    return replace(dataset, notes=(*dataset.notes, *_feature_notes(dataset)))


def _uses(
    columns: Sequence[ColumnContent],
    label: int,
    reason: str,
    named: NamedColumns,
    spec: DatasetSpec,
    doubts: list[Doubt],
) -> tuple[dict[int, ColumnUse], list[str]]:
    """The use of each column that is not in doubt, and notes on those that are no features."""
    table = columns[label].table
    classes = encode_words(table.words(label), [], spec.spelling, "classes")[0].astype(np.intp)
    with gathering(doubts):
        check_one_hot(columns[label], set(range(len(table.names))) - named.dropped - named.kept)
    uses, notes = {}, [f"the label is {table.title(label)}, {reason}"]
    for column, name in enumerate(table.names):
        if column == label:
            uses[column] = ColumnUse(name=name, role=Role.LABEL, remark=reason)
            continue
        with gathering(doubts):
            uses[column], note = column_use(columns[column], named, columns[label], classes)
            notes += [note] if note else []
    # In a file, an empty column without a name is only a stray separator. A function returned it as a feature.
    empty = [use.name for use in uses.values() if use.remark == EMPTY and table.header]
    if empty := [name for name in empty if not table.from_file or not name.startswith("Unnamed")]:
        notes.append(f"empty columns are left out: {quoted_list(empty)}")
    return uses, notes


def _given_markers(table: DataTable, spec: DatasetSpec) -> dict[int, tuple[str, ...]]:
    """The user's missing markers for each column that has any."""
    if isinstance(spec.missing, Mapping):
        return {table.find(column, "missing"): markers for column, markers in spec.missing.items()}
    return {} if spec.missing is None else dict.fromkeys(range(len(table.names)), spec.missing)


def _aligned(test: DataTable, table: DataTable, used: Collection[int]) -> DataTable:
    """The test table with the training table's columns, matched by name if both have names."""
    if not (test.header and table.header):
        if len(test.names) != len(table.names):
            raise InputError(f"{test.source} has {len(test.names)} columns, and {table.source} has {len(table.names)}")
        return replace(test, declared=_test_declarations(test.declared.markers, table))
    positions = column_positions(table.names, test.names)
    if (absent := [table.names[at] for at in used if table.names[at] not in positions]) and not test.sparse:
        raise InputError(f"{test.source} lacks columns that {table.source} has: {quoted_list(absent)}")
    extra = sorted(set(test.names) - {test.names[at] for at in positions.values()})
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


def _categories(column: ColumnContent, test: DataTable | None, spec: DatasetSpec) -> tuple[Floats, tuple[str, ...]]:
    table, at = column.table, column.position
    if table.from_file and at not in table.markers:
        check_na_category(column)
    test_words = [] if test is None else test.words_without_markers(at)
    return encode_words(table.words_without_markers(at), test_words, spec.spelling, f"categories of {column.title}")


def _numbers(column: ColumnContent, test: DataTable | None, named: NamedColumns) -> Floats:
    at = column.position
    parts = [column] if test is None else [column, ColumnContent(test, at)]
    if at in named.dates:
        return np.concatenate([checked_days(part.table, at, [named.dates[at]]) for part in parts])
    values = np.concatenate([part.checked_numbers() for part in parts])
    if column.table.from_file and at not in named.kept:
        check_sentinels(column, values)
    return values


def _groups(table: DataTable, test: DataTable | None, column: int, spec: DatasetSpec) -> Ints:
    for part in [table] if test is None else [table, test]:
        if (lacking := unfilled(part, column)).any():
            problem = "leaves the row without a group; fill it in, or remove the row"
            raise part.bad_cell(int(lacking.argmax()), column, problem)
    test_words = [] if test is None else test.words(column)
    return encode_words(table.words(column), test_words, spec.spelling, "groups")[0].astype(np.intp)


def _feature_notes(dataset: Dataset) -> Iterator[str]:
    names = dataset.feature_names
    if not (names or dataset.holds_kernel):
        yield NO_FEATURES_NOTE
    if dataset.categories:
        yield f"categorical, and one-hot encoded: {quoted_list([names[at] for at in dataset.categories])}"
    if (missing := np.isnan(dataset.features)).any():
        where = quoted_list([names[at] for at in np.flatnonzero(missing.any(axis=0))])
        yield f"missing cells: {missing.sum():,}, in {where}"


def _view(name: str, table: DataTable, features: Sequence[int], spec: DatasetSpec) -> tuple[int, ...]:
    """The positions of a view's columns among the features."""
    positions = {column: position for position, column in enumerate(features)}
    columns = dict.fromkeys(table.find(column, "views") for column in spec.view_columns[name])
    if unusable := [column for column in columns if column not in positions]:
        raise InputError(f"view {name!r}: {table.title(unusable[0])} of {table.source} is not a feature")
    return tuple(positions[column] for column in columns)
