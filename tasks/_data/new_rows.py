"""Reading a file of new rows as a model's training file was read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum, auto
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.doubts import DoubtError, in_doubt
from marginbench.tasks._data.file_layout import FEATURE, ID, LABEL, UNUSED, FileLayout, named
from marginbench.tasks._data.formats.cells import MISSING, is_numeral
from marginbench.tasks._data.formats.dispatch import read_table
from marginbench.tasks._data.formats.files import read_text
from marginbench.tasks._data.formats.options import ColumnHints, Dialect, stem
from marginbench.tasks._data.formats.table import DataTable, quoted_list
from marginbench.tasks._data.ids import has_id_name
from marginbench.tasks._data.raw import NewRows, RawFeatures, column_positions
from marginbench.tasks._data.spelling import canonical, matches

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
    raw = _with_keys(raw, keys)
    if len(paths) == 1 and not (layout.views and stem(paths[0]) in layout.views):
        return _FileReader(paths[0], raw, layout.dialect, layout.columns, 0, keys).read()
    if not layout.views:
        raise InputError(f"the new rows must be one file, and {len(paths)} were given")
    files, parts, start = {stem(path): path for path in paths}, {}, 0
    for view, columns in layout.views.items():
        if width := len(named(columns, FEATURE)):
            if view not in files:
                raise InputError(
                    f"no file is named after the view {view!r}; the views are {quoted_list([*layout.views])}"
                )
            parts[files[view]] = _FileReader(files[view], raw, layout.dialect, columns, start, keys).read()
            start += width
    return _joined(parts, keys.get("join", layout.join))


def _with_keys(raw: RawFeatures, keys: Mapping[str, Any]) -> RawFeatures:
    """The features with the user's further missing markers and other spellings of dates."""

    def by_position(key: str, given: Mapping[Any, Any]) -> dict[int, Any]:
        positions = column_positions([*map(str, given)], raw.names)
        if absent := [str(column) for column in given if str(column) not in positions]:
            raise InputError(f"{key}: the model has no feature {absent[0]!r}; it has {quoted_list(raw.names)}")
        return {positions[str(column)]: value for column, value in given.items()}

    markers, spellings, missing = dict(raw.markers or {}), dict(raw.date_spellings or {}), keys.get("missing", {})
    for at, more in by_position(
        "missing", missing if isinstance(missing, Mapping) else dict.fromkeys(raw.names, missing)
    ).items():
        markers[at] = (*markers.get(at, MISSING), *more)
    for at, spelling in by_position("dates", keys.get("dates", {})).items():
        if at not in spellings:
            raise InputError(f"dates: the model was not trained on {raw.names[at]!r} as a column of dates")
        spellings[at] = spelling
    return replace(raw, markers=markers, date_spellings=spellings)


def _joined(parts: Mapping[Path, NewFile], join: str | None) -> NewFile:
    """The views side by side, in the order of the first one's rows."""
    base = next(iter(parts.values()))
    features, ids = [], dict(base.ids)
    for path, part in parts.items():
        order = _paired_rows(path, part, base, join)
        features.append(part.rows.features[order])
        ids |= {name: [cells[row] for row in order] for name, cells in part.ids.items() if name not in ids}
    categories = {at: words for part in parts.values() for at, words in part.rows.categories.items()}
    notes = [note for part in parts.values() for note in part.notes]
    return NewFile(rows=NewRows(features=np.hstack(features), categories=categories), ids=ids, notes=notes)


def _paired_rows(path: Path, view: NewFile, base: NewFile, join: str | None) -> list[int]:
    """The view's row for each of the first view's. Ids under one name, or of the same values, must agree."""
    if (count := view.rows.features.shape[0]) != base.rows.features.shape[0]:
        raise InputError(f"{path} has {count:,} rows, and the first view has {base.rows.features.shape[0]:,}")
    for name, other in product(base.ids, view.ids) if join != "position" and view is not base else ():
        ours, theirs = [*map(canonical, base.ids[name])], [*map(canonical, view.ids[other])]
        rows = {cell: row for row, cell in enumerate(theirs)}
        can_join = len(rows) == count and rows.keys() == set(ours)
        if can_join and join == "id":
            return [rows[cell] for cell in ours]
        if ours != theirs and (can_join or name == other):
            problem = f"{path}: the ids in {other!r} disagree with the first view's"
            if can_join:
                raise in_doubt(f"{problem}; set join to id, or to position if the rows are in order", join="id")
            raise InputError(f"{problem}; give the same rows, or set join to position if they are")
    return list(range(count))


class _Step(IntEnum):
    """How far a reading of the file came before it failed."""

    SPLITTING = auto()
    MATCHING = auto()
    DOUBTING = auto()
    CONVERTING = auto()


class _FileReader:
    """Reads one file, which should have these of a layout's ``columns``. Their features are the model's from ``start``.

    The model's columns tell which reading is right. So the training file's keys apply wherever they lead to those
    columns, and a file that was saved in another way speaks for itself.
    """

    def __init__(
        self,
        path: Path,
        raw: RawFeatures,
        trained: Dialect,
        columns: Mapping[str, str],
        start: int,
        keys: Mapping[str, Any],
    ) -> None:
        self._path, self._raw, self._trained, self._columns, self._keys = path, raw, trained, columns, keys
        self._features = dict(enumerate(named(columns, FEATURE), start))
        # The columns of a file without a header are called 1, 2 and so on.
        self._has_names = bool(trained.header) or any(name != str(at) for at, name in enumerate(columns, 1))

    def read(self) -> NewFile:
        markers = tuple({marker for markers in (self._raw.markers or {}).values() for marker in markers})
        drop = (*named(self._columns, UNUSED), *self._keys.get("drop", ()))
        hints = ColumnHints(
            label=None, new_rows=True, groups=next(iter(named(self._columns, ID)), None), drop=drop, markers=markers
        )
        # The first error of each step. That of the last step which any reading reached says most.
        errors: dict[_Step, InputError] = {}
        for dialects in self._dialects():
            for dialect in dialects:
                step = _Step.SPLITTING
                try:
                    table = read_table(self._path, dialect, hints, self._columns)
                    step = _Step.MATCHING
                    if table.sparse_features is not None:
                        return self._from_sparse(table, table.sparse_features)
                    if errors and self._starts_with_names(table):
                        continue  # the fault is the one that was met with that row as the header
                    by_name = table.header and self._has_names
                    places = self._by_name(table) if by_name else self._by_position(table, dialect)
                    step = _Step.CONVERTING
                    rows = self._raw.read_columns(table, {at: places[name] for at, name in self._features.items()})
                    notes = [f"{table.source}: {note}" for note in table.notes]
                    return NewFile(rows=rows, ids=self._ids(table, places), notes=notes)
                except InputError as error:
                    errors.setdefault(_Step.DOUBTING if isinstance(error, DoubtError) else step, error)
                if step is _Step.CONVERTING:
                    break  # the header has been found
        raise errors[max(errors)]

    def _dialects(self) -> Iterable[tuple[Dialect, ...]]:
        """The training file's keys, its decimal mark alone, and none; each with the places that a header may have."""
        trained, given = self._trained, {key: value for key, value in self._keys.items() if key in _DIALECT_KEYS}
        if trained.encoding != Dialect.encoding and _is_utf8(self._path):
            trained = replace(trained, encoding=Dialect.encoding)  # cp1252 would garble it without an error
        plain = Dialect(encoding=trained.encoding)
        headers = (trained.header or True, True, None, False) if self._has_names else (False, None)
        return dict.fromkeys(
            tuple(dict.fromkeys(replace(dialect, **{"header": at, "sparse": True, **given}) for at in headers))
            for dialect in (trained, replace(plain, decimal=trained.decimal), plain)
        )

    def _by_name(self, table: DataTable) -> dict[str, int]:
        places = column_positions(self._columns, table.names)
        if absent := [name for name in self._features.values() if name not in places]:
            raise InputError(
                f"{table.source} lacks the columns {quoted_list(absent)}; it has {quoted_list(table.names)}"
            )
        return places

    def _by_position(self, table: DataTable, dialect: Dialect) -> dict[str, int]:
        """The file may have all the training file's columns, all but the label, or only the features."""
        choices = (
            self._columns,
            [name for name, kind in self._columns.items() if kind != LABEL],
            self._features.values(),
        )
        widths = [len(table.names)]
        if not any(table.words(widths[0] - 1)):  # which may be a stray separator at the end of each line
            widths.append(widths[0] - 1)
        if (names := next((names for width in widths for names in choices if len(names) == width), None)) is None:
            raise InputError(
                f"{table.source} has {len(table.names)} columns, which are matched by position. It needs the training "
                f"file's {len(self._columns)}, those without the label, or the {len(self._features)} features alone"
            )
        places = {name: at for at, name in enumerate(names)}
        if "header" not in self._keys and not self._top_row_fits(table, dialect, places):
            raise InputError(
                f"{table.source}: cannot tell whether its first row is a header; set header to true or false"
            )
        return places

    def _starts_with_names(self, table: DataTable) -> bool:
        """Whether most of the features' names, which may be numbers, are in what was taken as the first row of data."""
        found = column_positions(self._features.values(), _top_row(table))
        return self._has_names and not table.header and 2 * len(found) > len(self._features)

    def _top_row_fits(self, table: DataTable, dialect: Dialect, places: Mapping[str, int]) -> bool:
        """Whether the first row was rightly taken as a header or as data, so that no row is lost or made up."""
        top = _top_row(table)
        cells = {at: top[places[name]] for at, name in self._features.items()}
        has_category = any(matches([cells[at]], words) for at, words in self._raw.categories.items() if at in cells)
        if table.header:
            return not has_category
        may_be_data = any(map(is_numeral, cells.values())) or set(cells.values()) <= set(MISSING)
        if dialect.header is None:  # the reader found it to be data
            return has_category or may_be_data
        is_pandas_header = top == [str(at) for at in range(len(top))]
        return not is_pandas_header and (has_category or (may_be_data and not self._has_names))

    def _ids(self, table: DataTable, places: Mapping[str, int]) -> dict[str, list[str]]:
        """The training file's ids, and any other unused column that is named like one."""
        kinds = {at: self._columns[name] for name, at in places.items()}
        return {
            name: table.words(at)
            for at, name in enumerate(table.names)
            if kinds.get(at) == ID or (kinds.get(at, UNUSED) == UNUSED and has_id_name(name))
        }

    def _from_sparse(self, table: DataTable, matrix: sparse.csr_array) -> NewFile:
        """A LIBSVM file's features are named by their indices, and one that it lacks is 0."""
        if not all(name.isdecimal() for name in self._features.values()):
            raise InputError(
                f"{table.source} is a LIBSVM file, and the model needs the columns {quoted_list(self._raw.names)}"
            )
        indices = np.array([int(name) for name in self._features.values()])
        if len(infinite := np.isinf(matrix.data).nonzero()[0]):
            row = int(np.searchsorted(matrix.indptr, infinite[0], side="right")) - 1
            raise InputError(f"{table.place(row)}: a value is not finite")
        extra = np.setdiff1d(matrix.indices, indices)
        notes = [f"{table.source}: indices that the model lacks are left out: {len(extra):,}"] if len(extra) else []
        matrix.resize(len(table), max(matrix.shape[1], indices.max() + 1))
        return NewFile(rows=self._raw.read(matrix[:, indices]), ids={}, notes=notes)


def _top_row(table: DataTable) -> list[str]:
    return list(table.names) if table.header else [str(column[0]) for column in table.columns]


def _is_utf8(path: Path) -> bool:
    try:
        read_text(path, "utf-8-sig")
    except InputError:
        return False
    return True
