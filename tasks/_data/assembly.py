"""Building a dataset from a file's table, and from the test file's if there is one."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Ints
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.cells import MISSING, as_column, encode_words, is_numeral
from marginbench.tasks._data.formats.table import DataTable, quoted_list
from marginbench.tasks._data.roles import ColumnRoles, assign_roles, checked_numbers
from marginbench.tasks._data.spec import DatasetSpec

# A rule of thumb: a label with more whole numbers than this may be a quantity, such as an age, and gets a note.
MANY_CLASSES = 30
NO_FEATURES_NOTE = "there are labels and no features, which suits only precomputed kernels"


def assemble(table: DataTable, test: DataTable | None, spec: DatasetSpec) -> Dataset:
    """The dataset of ``table``'s rows, then ``test``'s. Only ``table`` decides the columns' roles and types."""
    roles = assign_roles(table, spec)
    parts = [table] if test is None else [table, _aligned(test, table, roles)]
    rows = sum(map(len, parts))
    limits.check_shape(rows, len(roles.features), f"dataset {spec.name!r}")
    labels, class_names = _codes(parts, roles.label, "label")
    features = np.empty((rows, len(roles.features)))
    categories = {}
    for position, column in enumerate(roles.features):
        if column in roles.categorical:
            features[:, position], categories[position] = encode_words(_words(parts, column), MISSING)
        else:
            features[:, position] = np.concatenate([checked_numbers(part, column) for part in parts])
    dataset = Dataset(
        name=spec.name,
        features=features,
        labels=labels,
        class_names=class_names,
        feature_names=tuple(table.names[column] for column in roles.features),
        categories=categories,
        groups=None if roles.groups is None else _codes(parts, roles.groups, "group")[0],
        n_test=rows - len(table),
        views={name: _view(name, table, roles, spec) for name in spec.view_columns},
        source=table.source,
    )
    test_notes = [f"test file: {note}" for part in parts[1:] for note in part.notes if note not in table.notes]
    return replace(dataset, notes=(*table.notes, *test_notes, *roles.notes, *_data_notes(dataset)))


def _aligned(test: DataTable, table: DataTable, roles: ColumnRoles) -> DataTable:
    """The test table with the training table's columns, matched by name if both have names."""
    if not (test.header and table.header):
        if len(test.names) != len(table.names):
            raise InputError(f"{test.source} has {len(test.names)} columns, and {table.source} has {len(table.names)}")
        return test
    columns = dict(zip(test.names, test.columns, strict=True))
    used = [table.names[at] for at in (*roles.features, roles.label, roles.groups) if at is not None]
    if (absent := [name for name in used if name not in columns]) and not test.sparse:
        raise InputError(f"{test.source} lacks columns that {table.source} has: {quoted_list(absent)}")
    extra = sorted(set(test.names) - set(table.names))
    notes = (f"columns that the training file lacks are left out: {quoted_list(extra)}",) if extra else ()
    zeros = as_column(np.zeros(len(test)))
    return replace(
        test,
        names=table.names,
        columns=tuple(columns.get(name, zeros) for name in table.names),
        notes=test.notes + notes,
    )


def _words(parts: Sequence[DataTable], column: int) -> list[str]:
    return [word for part in parts for word in part.words(column)]


def _codes(parts: Sequence[DataTable], column: int, what: str) -> tuple[Ints, tuple[str, ...]]:
    """Each row's code in the column of labels or groups, and each code's text. No cell may be missing.

    ``NA`` can name a class in a column of words, but is a missing cell in a column of numbers.
    """
    words = _words(parts, column)
    numbers = all(word in MISSING or is_numeral(word) for word in set(words))
    codes, names = encode_words(words, MISSING if numbers else ("", "?", "NaN", "nan"))
    if np.isnan(codes).any():
        row = int(np.isnan(codes).argmax())
        part, row = (parts[0], row) if row < len(parts[0]) else (parts[1], row - len(parts[0]))
        raise part.bad_cell(row, column, f"leaves the row without a {what}; fill it in, or remove the row")
    return codes.astype(np.intp), names


def _view(name: str, table: DataTable, roles: ColumnRoles, spec: DatasetSpec) -> tuple[int, ...]:
    """The positions of a view's columns among the features."""
    positions = {column: position for position, column in enumerate(roles.features)}
    columns = dict.fromkeys(table.find(column, "views") for column in spec.view_columns[name])
    if unusable := [column for column in columns if column not in positions]:
        raise InputError(f"view {name!r}: {table.title(unusable[0])} of {table.source} is not a feature")
    return tuple(positions[column] for column in columns)


def _data_notes(dataset: Dataset) -> list[str]:
    """Notes for the user on what the data holds, and on what looks like a mistake in it."""
    notes = []
    names, classes = dataset.feature_names, dataset.class_names
    if not names:
        notes.append(NO_FEATURES_NOTE)
    if dataset.categories:
        notes.append(f"categorical, and one-hot encoded: {quoted_list([names[at] for at in dataset.categories])}")
    if (missing := np.isnan(dataset.features)).any():
        where = quoted_list([names[at] for at in np.flatnonzero(missing.any(axis=0))])
        notes.append(f"missing cells: {missing.sum():,}, in {where}")
    # A column repeats the label if it is constant within each class and differs between all classes.
    by_class = dataset.features[np.unique(dataset.labels, return_index=True)[1]]
    constant = np.flatnonzero((dataset.features == by_class[dataset.labels]).all(axis=0))
    if copies := [names[at] for at in constant if len(np.unique(by_class[:, at])) == len(classes)]:
        notes.append(f"these columns repeat the label under other names, so consider drop: {quoted_list(copies)}")
    if marks := [name for name in classes if name in MISSING]:
        notes.append(f"taken as classes, not as missing labels: {quoted_list(marks)}")
    if alike := _spelt_alike(classes):
        notes.append(f"kept as separate classes, though spelt almost alike: {quoted_list(alike)}")
    for at, words in dataset.categories.items():
        if alike := _spelt_alike(words):
            notes.append(
                f"kept as separate categories of {names[at]!r}, though spelt almost alike: {quoted_list(alike)}"
            )
    if len(classes) > MANY_CLASSES and all(name.isdigit() for name in classes):
        notes.append(f"the label's {len(classes)} whole numbers are taken as classes, though they may be a quantity")
    return notes


def _spelt_alike(words: Sequence[str]) -> list[str]:
    """The words that differ from another only in case, spaces, a final dot or the form of a character."""
    keys = [unicodedata.normalize("NFKC", word).casefold().replace(" ", "").rstrip(".") for word in words]
    counts = Counter(keys)
    return [word for word, key in zip(words, keys, strict=True) if counts[key] > 1]
