"""Reading a file of new rows as a model's training file was read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.doubts import DoubtError
from marginbench.tasks._data.file_layout import FEATURE, ID, LABEL, UNUSED, FileLayout, names_of_kind
from marginbench.tasks._data.formats.cells import MISSING, is_numeral, read_words
from marginbench.tasks._data.formats.dispatch import read_table
from marginbench.tasks._data.formats.options import ColumnHints, Dialect, stem
from marginbench.tasks._data.formats.table import DataTable, column_positions, quoted_list
from marginbench.tasks._data.ids import has_id_name
from marginbench.tasks._data.joining import paired_rows
from marginbench.tasks._data.raw import NewRows, RawFeatures

_DIALECT_KEYS = tuple(item.name for item in fields(Dialect) if item.name != "sparse")
# The keys of a dataset's entry that a user can set for a file of new rows.
KEYS = (*_DIALECT_KEYS, "missing", "dates", "drop", "join")


@dataclass(frozen=True, kw_only=True, eq=False)
class NewFile:
    """A file's rows, the text of its id columns by name, and the reader's notes."""

    rows: NewRows
    ids: Mapping[str, Sequence[str]]
    notes: Sequence[str]


def read_new_rows(paths: Sequence[Path], raw: RawFeatures, layout: FileLayout, keys: Mapping[str, Any]) -> NewFile:
    """Read one table, or a file for each view. ``keys`` are the user's, checked, and go before the layout's."""
    raw, files = _with_keys(raw, keys), {stem(path): path for path in paths}
    views = {view: columns for view, columns in layout.views.items() if names_of_kind(columns, FEATURE)}
    if len(paths) == 1 and files.keys().isdisjoint(views):
        views = {stem(paths[0]): layout.columns}
    elif not views:
        raise InputError(f"the new rows must be one file, and {len(paths)} were given")
    elif absent := [view for view in views if view not in files]:
        raise InputError(f"no file is named after the view {absent[0]!r}; the views are {quoted_list([*views])}")
    parts, ids, start = {}, {}, 0
    for view, columns in views.items():
        features = dict(enumerate(names_of_kind(columns, FEATURE), start))
        table, rows, id_columns = _read(files[view], raw, layout, columns, features, keys)
        parts[table], ids[table], start = rows, id_columns, start + len(features)
    first = next(iter(parts))
    orders = {table: paired_rows(table, first, ids, keys.get("join", layout.join)) for table in parts}
    blocks = [parts[table].features[order] for table, order in orders.items()]
    categories = {at: words for part in parts.values() for at, words in part.categories.items()}
    return NewFile(
        rows=NewRows(features=np.hstack(blocks) if blocks[1:] else blocks[0], categories=categories),
        ids={
            table.names[at]: read_words(table.columns[at].take(order))
            for table, order in orders.items()
            for at in ids[table]
        },
        notes=[f"{table.source}: {note}" for table in parts for note in table.notes],
    )


def _with_keys(raw: RawFeatures, keys: Mapping[str, Any]) -> RawFeatures:
    """The features with the user's further missing markers and other spellings of dates."""

    def by_position(key: str, given: Mapping[Any, Any]) -> dict[int, Any]:
        positions = column_positions([*map(str, given)], raw.names)
        if absent := [str(column) for column in given if str(column) not in positions]:
            raise InputError(f"{key}: the model has no feature {absent[0]!r}; it has {quoted_list(raw.names)}")
        return {positions[str(column)]: value for column, value in given.items()}

    markers, spellings, missing = dict(raw.markers or {}), dict(raw.date_spellings or {}), keys.get("missing", {})
    missing = missing if isinstance(missing, Mapping) else dict.fromkeys(raw.names, missing)
    markers |= {at: (*markers.get(at, MISSING), *more) for at, more in by_position("missing", missing).items()}
    for at, spelling in by_position("dates", keys.get("dates", {})).items():
        if at not in spellings:
            raise InputError(f"dates: the model was not trained on {raw.names[at]!r} as a column of dates")
        spellings[at] = spelling
    return replace(raw, markers=markers, date_spellings=spellings)


def _read(
    path: Path,
    raw: RawFeatures,
    layout: FileLayout,
    columns: Mapping[str, str],
    features: Mapping[int, str],
    keys: Mapping[str, Any],
) -> tuple[DataTable, NewRows, list[int]]:
    """A file that should have these of a layout's ``columns``: its table, its ``features``, and its columns of ids.

    The training file's keys apply. If the file cannot be read with them, it was saved in another way, and gets none.
    """
    # The columns of a file without a header are called 1, 2 and so on.
    has_names = bool(layout.dialect.header) or any(name != str(at) for at, name in enumerate(columns, 1))
    given = {key: keys[key] for key in _DIALECT_KEYS if key in keys}
    markers = tuple({marker for markers in (raw.markers or {}).values() for marker in markers})
    drop, groups = (
        (*names_of_kind(columns, UNUSED), *keys.get("drop", ())),
        next(iter(names_of_kind(columns, ID)), None),
    )
    hints = ColumnHints(label=None, groups=groups, drop=drop, markers=markers, new_rows=True, units=layout.has_units)
    errors: dict[bool, InputError] = {}  # by whether it is about the cells, which says more
    # Left to itself, the reader would take a header of numbers, such as wavelengths, for data.
    is_numbered = has_names and any(map(is_numeral, features.values()))
    for dialect in (replace(layout.dialect, header=has_names), Dialect(header=is_numbered or None)):
        places = {}
        try:
            table = read_table(path, replace(dialect, **given, sparse=True), hints, columns)
            if table.sparse_features is not None:
                return _from_sparse(table, table.sparse_features, raw)
            places = _by_name(table, columns) if table.header and has_names else _by_position(table, columns)
            rows = raw.read_columns(table, {at: places[name] for at, name in features.items()})
        except InputError as error:
            errors.setdefault(bool(places) or isinstance(error, DoubtError), error)
        else:
            kinds = dict.fromkeys(range(len(table.names)), UNUSED) | {at: columns[name] for name, at in places.items()}
            ids = [at for at, kind in kinds.items() if kind == ID or (kind == UNUSED and has_id_name(table.names[at]))]
            return table, rows, ids
    raise errors[max(errors)]


def _by_name(table: DataTable, columns: Mapping[str, str]) -> dict[str, int]:
    places = column_positions(columns, table.names)
    if absent := [name for name in names_of_kind(columns, FEATURE) if name not in places]:
        raise InputError(
            f"{table.source} lacks the columns {quoted_list(absent)}; it has {quoted_list(table.names)}. "
            "If those are data, set header to false, and the columns are matched by position"
        )
    return places


def _by_position(table: DataTable, columns: Mapping[str, str]) -> dict[str, int]:
    """The file may have all the training file's columns, all but the label, or only the features."""
    features, width = names_of_kind(columns, FEATURE), len(table.names)
    if not table.header and width > 2 and [str(cells[0]) for cells in table.columns] == [*map(str, range(width))]:
        raise InputError(f"{table.place(0)} holds the numbers of the columns, as pandas writes them; remove it")
    choices = ([*columns], [name for name, kind in columns.items() if kind != LABEL], features)
    # An empty last column may be a stray separator at the end of each line.
    for count in (width, width - (not any(table.words(width - 1)))):
        if names := next((names for names in choices if len(names) == count), None):
            return {name: at for at, name in enumerate(names)}
    raise InputError(
        f"{table.source} has {width} columns, which are matched by position. It needs the training file's "
        f"{len(columns)}, those without the label, or the {len(features)} features alone"
    )


def _from_sparse(table: DataTable, matrix: sparse.csr_array, raw: RawFeatures) -> tuple[DataTable, NewRows, list[int]]:
    """A LIBSVM file's features are named by their indices, and one that it lacks is 0."""
    if not all(map(str.isdecimal, raw.names)):
        raise InputError(f"{table.source} is a LIBSVM file, and the model needs the columns {quoted_list(raw.names)}")
    indices = np.array(raw.names, dtype=int)
    if len(infinite := np.isinf(matrix.data).nonzero()[0]):
        row = int(np.searchsorted(matrix.indptr, infinite[0], side="right")) - 1
        raise InputError(f"{table.place(row)}: a value is not finite")
    if len(extra := np.setdiff1d(matrix.indices, indices)):
        table = replace(table, notes=(f"indices that the model lacks are left out: {len(extra):,}",))
    matrix.resize(len(table), max(matrix.shape[1], indices.max() + 1))
    return table, raw.read(matrix[:, indices]), []
