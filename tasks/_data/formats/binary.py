"""Formats whose columns carry their types: Parquet and NPZ."""

import math
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.lib import format as npy

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.doubts import in_doubt
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.cells import as_column
from marginbench.tasks._data.formats.decimals import with_notation
from marginbench.tasks._data.formats.files import open_archive, read_bytes, read_npy_header, reading
from marginbench.tasks._data.formats.options import LABEL_NAMES, ColumnHints, Dialect
from marginbench.tasks._data.formats.table import DataTable, Declarations, quoted_list, unique_names

_MATRIX_NAMES = ("x", "features", "data")


def read_parquet(path: Path, dialect: Dialect, hints: ColumnHints) -> DataTable:
    with reading(path, "Parquet"):
        file = pq.ParquetFile(pa.BufferReader(read_bytes(path)))
        about = file.metadata
        limits.check_shape(about.num_rows, about.num_columns, path)
        groups = [about.row_group(at) for at in range(about.num_row_groups)]
        limits.check_bytes(sum(group.total_byte_size for group in groups), path)
        nested = [field.name for field in file.schema_arrow if pa.types.is_nested(field.type)]
        if kept := [name for name in nested if name not in hints.drop]:
            raise InputError(f"{path}: column {kept[0]!r} holds lists or records; spread it over columns, or drop it")
        # pandas stores a frame's index last, where it would pass for the label.
        index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        names = sorted(file.schema_arrow.names, key=lambda name: name not in index)
        read = file.read([name for name in names if name not in nested], use_threads=False)
        columns = [as_column(column.to_pandas()) for column in read.columns]
    categorical = [at for at, field in enumerate(read.schema) if pa.types.is_dictionary(field.type)]
    table = DataTable(
        source=str(path),
        names=unique_names([*read.column_names, *nested]),
        columns=(*columns, *(pa.nulls(len(read), pa.float64()) for _ in nested)),
        declared=Declarations.of_categories(categorical),
    )
    table = _with_index(table, [at for at, name in enumerate(read.column_names) if name in index], hints)
    return with_notation(table, dialect.decimal, hints)


def _with_index(table: DataTable, index: Sequence[int], hints: ColumnHints) -> DataTable:
    """The table with a pandas index declared as no feature. It may still be the label, if its values repeat."""
    taken = {table.look_up(column) for column in (*hints.drop, hints.groups) if column is not None}
    others = [at for at in range(len(index), len(table.names)) if at not in taken]
    rivals = [at for at in index if at not in taken and 2 * len(table.columns[at].unique()) <= len(table)]
    rivals = [at for at in rivals if not table.names[at].startswith("__index")]  # pandas' name for one without
    if hints.label is not None or hints.new_rows or _named([table.names[at] for at in others], LABEL_NAMES):
        rivals = []
    labels = [at for at in rivals if table.names[at].casefold() in LABEL_NAMES]
    if rivals and not labels:
        if possible := [at for at in others if not (table.numbers(at)[0] % 1 > 0).any()]:
            raise in_doubt(
                f"{table.source}: the label may be the index, {table.title(rivals[-1])}, or a column; set label",
                label=table.names[possible[-1] if possible[-1] == others[-1] else rivals[-1]],
            )
        labels = rivals
    unused = {at: "it is the pandas index" for at in index if at not in labels}
    return replace(table, declared=replace(table.declared, labels=tuple(labels), unused=unused))


def read_npz(path: Path, hints: ColumnHints) -> DataTable:
    """A matrix of features with a vector of labels, or a vector for each column."""
    with reading(path, "NPZ"):
        archive = open_archive(read_bytes(path), path)
        arrays = [member.removesuffix(".npy") for member in archive.namelist() if member.endswith(".npy")]
        shapes = {name: _shape(archive, name, path) for name in arrays}
        vectors = [name for name, shape in shapes.items() if shape and math.prod(shape[1:]) == 1]
        matrices = [name for name, shape in shapes.items() if shape and name not in vectors]
        used = _choose_arrays(matrices, vectors, hints, path) if matrices else vectors
        if len({shapes[name][0] for name in used}) != 1:
            found = ", ".join(f"{name} {shapes[name]}" for name in used) or "none"
            raise InputError(f"{path}: expected arrays with one row for each example, found {found}")
        rows = shapes[used[0]][0]
        limits.check_shape(rows, sum(math.prod(shapes[name][1:]) for name in used), path)
        names, columns = [], []
        for name in used:
            values = _array(archive, name, path).reshape(rows, math.prod(shapes[name][1:]))
            names += [name] if name in vectors else [f"{name}{at + 1}" for at in range(values.shape[1])]
            columns += [as_column(column) for column in values.T]
    unused = [name for name in shapes if name not in used]
    return DataTable(
        source=str(path),
        names=unique_names(names),
        columns=tuple(columns),
        notes=(f"arrays not used: {quoted_list(unused)}",) if unused else (),
    )


def _choose_arrays(matrices: list[str], vectors: list[str], hints: ColumnHints, path: Path) -> list[str]:
    """The features, any groups, and the labels."""
    groups = [name for name in vectors if name == hints.groups]
    others = [name for name in vectors if name not in groups]
    features = _named(matrices, _MATRIX_NAMES) or matrices
    labels = _named(others, LABEL_NAMES if hints.label is None else [str(hints.label).casefold()])
    if not labels and hints.label is None:
        labels = others
    if len(features) != 1:
        raise InputError(f"{path}: cannot tell which of {quoted_list(features)} holds the features; name that array X")
    if len(labels) > 1 or not (labels or isinstance(hints.label, int) or hints.new_rows):
        raise InputError(f"{path}: set label to the vector of labels; the vectors are {quoted_list(others) or 'none'}")
    return [*features, *groups, *labels]


def _named(names: list[str], wanted: Collection[str]) -> list[str]:
    return [name for name in names if name.casefold() in wanted]


def _shape(archive: zipfile.ZipFile, name: str, path: Path) -> tuple[int, ...]:
    with archive.open(f"{name}.npy") as stream:
        shape, dtype = read_npy_header(stream)
    limits.check_bytes(math.prod(shape) * dtype.itemsize, f"{path}, array {name!r},")
    return shape


def _array(archive: zipfile.ZipFile, name: str, path: Path) -> np.ndarray:
    with reading(path, f"NPZ with plain numbers or text in {name!r} (pickles are never loaded)"):
        with archive.open(f"{name}.npy") as stream:
            array = npy.read_array(stream, allow_pickle=False)
        if array.dtype.kind not in "biufSU":
            raise TypeError(f"its type is {array.dtype}")
    return array
