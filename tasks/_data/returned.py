"""Finding the features, labels and names in what a dataset's function returned."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.cells import MISSING, as_column, read_words
from marginbench.tasks._data.formats.table import quoted_list, unique_names
from marginbench.tasks._data.spelling import canonical

_EXPECTED = "(X, y), or a Bunch or mapping with data and target"


@dataclass(frozen=True, kw_only=True, eq=False)
class ReturnedData:
    """A function's result, with one row of ``features`` for each of ``labels``.

    Attributes:
        features: Its columns have distinct names, and the categorical ones have pandas' type for that.
        entries: All of a Bunch; empty for a tuple.
        numbered_classes: The ``target_names``, if they have taken the place of numbers in ``labels``.
    """

    features: pd.DataFrame
    labels: pd.Series
    entries: Mapping[str, Any] = field(default_factory=dict)
    numbered_classes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def unpack(result: object) -> ReturnedData:
    """Check a tuple that starts with X and y, or a mapping with ``data`` and ``target``."""
    entries: Mapping[str, Any] = {}
    if isinstance(result, Mapping):
        if "data" not in result or "target" not in result:
            keys = quoted_list([str(key) for key in result]) or "none"
            raise InputError(f"expected {_EXPECTED}, and the keys of the function's result are {keys}")
        entries, data, target, extras = result, result["data"], result["target"], []
    elif isinstance(result, tuple | list) and len(result) >= 2:
        data, target, *extras = result
    else:
        raise InputError(f"expected {_EXPECTED}, and the function returned {_described(result)}")
    frame = _as_frame(data, "X")
    labels = as_vector(target, "y", rows=len(frame))
    notes = _extras_notes(extras, rows=len(frame))
    indexed = all(isinstance(part, pd.DataFrame | pd.Series) for part in (data, target))
    if indexed and not data.index.equals(target.index):
        notes.append("X and y have different indexes, and their rows are paired by position")
    names, name_notes = _feature_names(frame, entries.get("feature_names"))
    features = frame.set_axis(list(names), axis="columns")
    # Where fetch_openml returns an array, only this entry tells which columns hold categories.
    if isinstance(categories := entries.get("categories"), Mapping):
        features = features.astype({name: "category" for name in names if name in categories})
    named = _with_class_names(labels, entries.get("target_names"))
    numbered = () if named is labels else tuple(named.cat.categories)
    notes += name_notes
    return ReturnedData(features=features, labels=named, entries=entries, numbered_classes=numbered, notes=tuple(notes))


def as_vector(values: object, what: str, *, rows: int) -> pd.Series:
    """The labels or the groups, which hold one value for each of X's ``rows``. Its name is None unless it has one."""
    frame = _as_frame(values, what)
    if frame.shape[1] != 1:
        advice = "; multilabel, multi-output and one-hot targets are not supported" if what == "y" else ""
        raise InputError(f"{what} must hold one value for each row, and its shape is {frame.shape}{advice}")
    if len(frame) != rows:
        raise InputError(f"X has {rows:,} rows, and {what} has {len(frame):,}")
    name = frame.columns[0]
    return frame.iloc[:, 0].rename(name if isinstance(name, str) else None)


def _as_frame(values: Any, what: str) -> pd.DataFrame:
    """A matrix or a vector of any kind as a DataFrame. Its size is checked before a sparse one is made dense."""
    given = values
    records = isinstance(values, list) and values and all(isinstance(row, Mapping) for row in values)
    if records or isinstance(values, Mapping):
        values = pd.DataFrame(values)
    elif not hasattr(values, "shape"):
        values = np.array(values, dtype=object)  # as objects, so that one column of text leaves the others numbers
    shape = tuple(values.shape)
    if not shape:
        raise InputError(f"{what} must be an array, a list or a DataFrame, and it is {_described(given)}")
    if not shape[0]:
        raise InputError(f"{what} has no rows")
    if len(shape) > 2:
        raise InputError(f"{what} has shape {shape}; flatten each example to one row")
    limits.check_shape(shape[0], math.prod(shape[1:]), what)
    if issparse(values):
        values = values.toarray()
    elif hasattr(values, "to_pandas"):  # Arrow's and Polars' tables
        values = values.to_pandas()
    elif not isinstance(values, pd.DataFrame | pd.Series):
        values = np.asanyarray(values)
    return pd.DataFrame(values, copy=False).infer_objects()


def _described(value: object) -> str:
    return "None" if value is None else f"one {type(value).__name__}"


def _extras_notes(extras: list[Any], *, rows: int) -> list[str]:
    """A note on what follows X and y in a tuple. Refuses what could be groups, or a second X and y."""
    shapes = [(len(extra),) if isinstance(extra, list | tuple) else getattr(extra, "shape", ()) for extra in extras]
    lengths = [rows, *(shape[0] for shape in shapes if shape)]
    if len(set(lengths)) < len(lengths):
        raise InputError(
            f"the function returned {len(extras) + 2:,} values, and those after X and y could be groups or more rows; "
            "return (X, y), or a mapping with data, target and any groups"
        )
    return [f"the function returned {len(extras) + 2} values, and only the first two are used"] if extras else []


def _feature_names(frame: pd.DataFrame, given: object) -> tuple[tuple[str, ...], list[str]]:
    """The DataFrame's own names, or else the ``given`` ones, or else x1, x2 and so on; and any note about them."""
    width = frame.shape[1]
    if list(frame.columns) != list(range(width)):
        return unique_names(map(str, frame.columns)), []
    if len(names := _words(given)) == width:
        return unique_names(names), []
    notes = [] if given is None else [f"feature_names is not used: it has {len(names):,} names for {width:,} columns"]
    return tuple(f"x{at + 1}" for at in range(width)), notes


def _with_class_names(labels: pd.Series, given: object) -> pd.Series:
    """The labels as categories with the ``given`` names, if they are positions in that list.

    For ``fetch_openml`` and ``fetch_covtype`` the list holds just the name of the labels' column.
    """
    names = _words(given)
    # Names that would be read as one class, or as a missing label, must not change the classes.
    usable = len({canonical(name) for name in names} - set(MISSING)) == len(names) > 1
    if usable and labels.dtype.kind in "iuf" and labels.isin(range(len(names))).all():
        return pd.Series(pd.Categorical.from_codes(labels.to_numpy(dtype=int), names), name=labels.name)
    return labels


def _words(names: object) -> list[str]:
    """A list or array of names as text; empty for anything else."""
    array = np.array(names, dtype=object)
    return read_words(as_column(array)) if array.ndim == 1 else []
