"""Features that are constant but for rounding. Scaling would make a full feature of that noise."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.formats.table import quoted_list

# How far rounding moves a value, as a share of it: enough for a sum of thousands of terms in double precision, or for
# a file with 15 digits. Single precision gets less room, since measurements come much nearer to its last digit.
_DOUBLE_ERROR = 64 * float(np.finfo(np.float64).eps)
_SINGLE_ERROR = 4 * float(np.finfo(np.float32).eps)
# A larger difference counts however large the values are, since it may be exact, as between two time stamps.
_LARGEST_ERROR = 1e-3
# Where a result should be 0, rounding leaves a small multiple of the terms' last bit. A measurement that is as tiny
# has digits far below that bit.
_LARGEST_REMAINDER = 1e-12
_LAST_BIT = 2.0**-64
_WRITTEN_ERROR = 1e-14  # of a value that was written with 15 digits, as spreadsheets do
# The share of rows that must be constant. A few others do not help, since a training part may lack them.
_CONSTANT_SHARE = 0.9


def without_rounding_noise(dataset: Dataset, keep: Collection[str]) -> Dataset:
    """The dataset with such features made exactly constant, in place, unless they are named in ``keep``."""
    features = dataset.features
    constant = []
    for at, values in _dense_columns(dataset):
        if at in dataset.categories or (name := dataset.feature_names[at]) in keep:
            continue
        training = values[: len(values) - dataset.n_test]
        if not len(training := training[~np.isnan(training)]):
            continue
        middle = np.partition(training, len(training) // 2)[len(training) // 2]
        low, high = _rounding_range(training, middle)
        near = training[(low <= training) & (training <= high)]
        if len(near) >= _CONSTANT_SHARE * len(training) and near.min() < near.max():
            exact = 0.0 if low <= 0 <= high else min(np.unique(near).tolist(), key=lambda value: len(repr(value)))
            features[np.flatnonzero((low <= values) & (values <= high) & (values != exact)), at] = exact
            constant.append(name)
    if constant and isinstance(features, sparse.csr_array):
        features.eliminate_zeros()
    note = f"constant but for rounding, and made constant: {quoted_list(constant)}; list them under keep to use them"
    return replace(dataset, notes=(*dataset.notes, note)) if constant else dataset


def _dense_columns(dataset: Dataset) -> Iterator[tuple[int, Floats]]:
    """Each column that could be such a feature. A sparse one could only if it is mostly filled, or tiny throughout."""
    if isinstance(features := dataset.features, np.ndarray):
        yield from enumerate(features.T)
    elif features.nnz:
        columns = features.tocsc()
        filled, largest = np.diff(columns.indptr), abs(columns).max(axis=0).toarray().ravel()
        mostly_filled = filled >= _CONSTANT_SHARE * (len(dataset.labels) - dataset.n_test)
        for at in np.flatnonzero(mostly_filled | ((largest > 0) & (largest <= _LARGEST_REMAINDER))).tolist():
            yield at, columns[:, [at]].toarray().ravel()


def _rounding_range(values: Floats, middle: float) -> tuple[float, float]:
    """The least and the greatest of what rounding could make of ``middle``."""
    if np.abs(values).max() <= _LARGEST_REMAINDER:
        bits = values / _LAST_BIT
        if (np.abs(bits - bits.round()) <= _WRITTEN_ERROR * np.abs(bits)).all():
            return -_LARGEST_REMAINDER, _LARGEST_REMAINDER
    with np.errstate(over="ignore"):
        single = (values.astype(np.float32) == values).all() or _is_written_single(values, middle)
    error = min((_SINGLE_ERROR if single else _DOUBLE_ERROR) * abs(middle), _LARGEST_ERROR)
    return middle - error, middle + error


def _is_written_single(values: Floats, middle: float) -> bool:
    """Whether the values are nearly all so close to ``middle``, and spelt as a text file spells single precision."""
    near = values[np.abs(values - middle) <= _SINGLE_ERROR * abs(middle)]
    if len(near) < _CONSTANT_SHARE * len(values):
        return False
    distinct = np.unique(near)
    return bool((distinct.astype(np.float32).astype(str).astype(float) == distinct).all())
