"""A dataset from what a function returns. Its rows go through the same checks as a file's."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.assembly import assemble
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.doubts import DoubtError
from marginbench.tasks._data.formats.cells import as_column, infer_notation
from marginbench.tasks._data.formats.options import Column
from marginbench.tasks._data.formats.table import DataTable, Declarations, unique_names
from marginbench.tasks._data.function import DatasetFunction
from marginbench.tasks._data.kinds import ColumnContent
from marginbench.tasks._data.labels import MANY_CLASSES
from marginbench.tasks._data.returned import ReturnedData, as_vector, unpack
from marginbench.tasks._data.spec import RETURNED_GROUPS, DatasetSpec


def function_dataset(spec: DatasetSpec, function: DatasetFunction, call: Callable[[], object]) -> Dataset:
    """Check what the function returns on a ``call``."""
    try:
        dataset = _dataset(unpack(call()), spec, source=function.target)
    except DoubtError:
        raise
    except InputError as error:
        raise InputError(f"dataset {spec.name!r}: {error}") from error.__cause__
    except (TypeError, ValueError) as error:  # from NumPy or pandas, on an object that only looks like an array
        raise InputError(f"dataset {spec.name!r}: cannot read what {function.target} returned: {error}") from error
    return replace(dataset, notes=(*function.notes(), *dataset.notes))


def _dataset(returned: ReturnedData, spec: DatasetSpec, *, source: str) -> Dataset:
    features = tuple(returned.features.columns)
    spec = _counted_within(features, spec)
    series = [column for _, column in returned.features.items()]
    notes = returned.notes
    if (entry := _groups_entry(returned, spec)) is not None:
        series.append(as_vector(returned.entries[entry], entry, rows=len(returned.labels)).rename(entry))
        notes += (f"the function's {entry!r} are the groups, and each stays in one fold",)
    series.append(returned.labels.rename(returned.labels.name or "target"))
    # The features come first, so they keep their names where the groups or the labels have the same one.
    names = unique_names(str(column.name) for column in series)
    columns = tuple(map(_as_column, series))
    categorical = [at for at, column in enumerate(series) if isinstance(column.dtype, pd.CategoricalDtype)]
    table = DataTable(
        source=source,
        names=names,
        columns=columns,
        notation=infer_notation(columns, None),
        declared=Declarations.of_categories(categorical),
        from_file=False,
        notes=notes,
    )
    spec = replace(spec, label=names[-1], groups=spec.groups if entry is None else names[-2])
    dropped = {table.find(column, "drop") for column in spec.drop}
    for at, column in enumerate(series):
        if at not in dropped:
            _check_cells(column, table.title(at))
    _check_classes(table, returned.labels, spec)
    dataset = assemble(table, None, spec)
    if features and not dataset.feature_names and not spec.drop and spec.groups not in features:
        raise InputError(
            "no feature is left, since every column of X is empty, holds dates or looks like a row id; turn documents "
            "and dates into numbers within the function, or list a column under keep to use it as it is"
        )
    return replace(dataset, numbered_classes=returned.numbered_classes)


def _counted_within(features: tuple[str, ...], spec: DatasetSpec) -> DatasetSpec:
    """``spec`` with names for its negative positions, so that -1 is X's last column and not the labels after it."""

    def named(*columns: Column) -> tuple[Column, ...]:
        return tuple(features[at] if isinstance(at, int) and -len(features) <= at < 0 else at for at in columns)

    return replace(
        spec,
        drop=named(*spec.drop),
        keep=named(*spec.keep),
        categorical=named(*spec.categorical),
        groups=None if spec.groups is None else named(spec.groups)[0],
        view_columns={view: named(*columns) for view, columns in spec.view_columns.items()},
    )


def _groups_entry(returned: ReturnedData, spec: DatasetSpec) -> str | None:
    """The entry of the Bunch that holds the groups. None if there are no groups, or if they are a column of X."""
    if spec.groups in returned.features.columns:
        return None
    key = RETURNED_GROUPS if spec.returned_groups else spec.groups
    return key if isinstance(key, str) and returned.entries.get(key) is not None else None


def _as_column(column: pd.Series) -> pa.Array:
    return as_column(column.sparse.to_dense() if isinstance(column.dtype, pd.SparseDtype) else column)


def _check_cells(column: pd.Series, title: str) -> None:
    """Refuse cells that would otherwise be read as words."""
    if column.dtype.kind == "c":
        raise InputError(f"{title} holds complex numbers; return their two parts as columns")
    if column.dtype.kind == "O" and any(map(pd.api.types.is_list_like, column)):
        raise InputError(f"{title} holds lists or records; every row needs one value in each column")


def _check_classes(table: DataTable, labels: pd.Series, spec: DatasetSpec) -> None:
    """Refuse a regression target, unless its type or the user says that it holds classes."""
    label = len(table.names) - 1
    if label in table.declared.nominal | {table.find(column, "categorical") for column in spec.categorical}:
        return
    problem = ColumnContent(table, label).why_not_classes
    if problem is None and labels.dtype.kind == "f":
        # A file cannot show that whole numbers are held as floats, as load_diabetes' quantities are. LIBSVM's classes
        # are floats too, but they leave no gaps.
        values = np.unique(labels.dropna())
        if len(values) > MANY_CLASSES and (np.diff(values) != 1).any():
            problem = f"looks continuous, with {len(values):,} different values"
    if problem:
        raise InputError(
            f"y {problem}, and regression targets are not supported; "
            f"if these are classes, set categorical: [{table.names[label]}]"
        )
