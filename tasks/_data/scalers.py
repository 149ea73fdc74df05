"""The scalers. Each maps a feature x to z = (x - centre) / spread, and ``robust`` then bends z towards a bound.

They are plain NumPy because scikit-learn's transformers spend longer checking their input than a small solve takes.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from marginbench.tasks._common.types import Features, Floats

Scaler = Literal["robust", "range", "standard"]

_BOUND = 3.0  # the robust curve stays within this many interquartile ranges of the median
_BENT_TO_ONE = _BOUND / np.sqrt(_BOUND**2 - 1)  # the z that the curve takes to 1
# Quartiles that differ by no more than this share of the median differ only by rounding.
_ROUNDING = 64 * np.finfo(np.float64).eps
_LARGEST_FLOAT = np.finfo(np.float64).max
_LARGEST_Z = 1e150  # kernels and the curve square it, and floats end near 1e308
_BLOCK_CELLS = 10**6  # how many cells of sparse columns are made dense at a time


def fit_scaler(raw: Features, summary: Floats, scaler: Scaler) -> tuple[Floats, Floats]:
    """Each column's centre and spread, from the cells that are not missing. A constant one has an infinite spread.

    ``summary`` is their ``quartiles``. Under ``robust`` and ``standard``, a column's only two values become 0 and 1.
    """
    least, lower, median, upper, greatest = summary
    low, high = least / 2, greatest / 2  # halved first, so that nothing overflows
    middle, half_range = low + high, np.where(high > low, high - low, np.inf)
    if scaler == "range":
        return middle, half_range
    has_third_value = _column_means(raw, lambda x, at: (least[at] < x) & (x < greatest[at])) > 0
    with np.errstate(over="ignore"):
        step = greatest - least
        if scaler == "robust":
            step, interquartile = step / _BENT_TO_ONE, upper - lower
            centre, spread = median, np.where(interquartile > _ROUNDING * abs(median), interquartile, half_range)
        else:  # in units of the range, so that no square overflows or vanishes
            mean = _column_means(raw, lambda x, at: (x - middle[at]) / half_range[at])
            variance = _column_means(raw, lambda x, at: ((x - middle[at]) / half_range[at] - mean[at]) ** 2)
            centre, spread = middle + (high - low) * mean, (high - low) * np.sqrt(variance)
    spread = np.minimum(np.where(has_third_value, spread, step), _LARGEST_FLOAT)
    return np.where(has_third_value, centre, least), np.where(spread > 0, spread, np.inf)


def scaled(values: Floats, centre: Floats, spread: Floats, *, bounded: bool) -> Floats:
    """A new array of z, or if it is ``bounded``, of z / sqrt(1 + (z / 3)^2). It is finite however far out x lies."""
    with np.errstate(over="ignore"):
        z = values - centre
        z.clip(-_LARGEST_FLOAT, _LARGEST_FLOAT, out=z)  # or a constant feature could give infinity over infinity
        z /= spread
    z.clip(-_LARGEST_Z, _LARGEST_Z, out=z)
    if bounded:
        z /= np.sqrt(1 + (z / _BOUND) ** 2)
    return z


def quartiles(raw: Features) -> Floats:
    """Five rows: each column's least value, its three quartiles and its greatest. They are 0 if all cells are missing.

    Missing cells are left out, as by ``nanquantile``, which is far slower.
    """
    if not isinstance(raw, np.ndarray):
        found = np.zeros((5, raw.shape[1]))
        found[0], found[-1] = raw.min(axis=0).toarray().ravel(), raw.max(axis=0).toarray().ravel()
        # In a column that is less than a quarter full, all three quartiles are 0.
        filled = np.flatnonzero(4 * np.bincount(raw.indices, minlength=raw.shape[1]) >= raw.shape[0])
        by_column, width = raw[:, filled].tocsc(), 1 + _BLOCK_CELLS // raw.shape[0]
        for block in (slice(start, start + width) for start in range(0, len(filled), width)):
            found[:, filled[block]] = quartiles(by_column[:, block].toarray())
        return found
    ordered = np.sort(raw, axis=0)  # NaN goes last
    present, columns = len(raw) - np.isnan(raw).sum(axis=0), np.arange(raw.shape[1])
    place, quarters = np.divmod(np.arange(5)[:, None] * np.maximum(present - 1, 0), 4)
    below, above = ordered[place, columns], ordered[place + (quarters > 0), columns]
    between = below * (1 - quarters / 4) + above * (quarters / 4)
    return np.where(present, np.where(below == above, below, between), 0.0)


def _column_means(raw: Features, term: Callable[[Any, Any], Any]) -> Floats:
    """Each column's mean of ``term(cells, their columns)``, without its missing cells."""
    if isinstance(raw, np.ndarray):
        present = ~np.isnan(raw)
        return term(raw, slice(None)).sum(axis=0, where=present) / np.maximum(present.sum(axis=0), 1)
    rows, width = raw.shape
    zeros = rows - np.bincount(raw.indices, minlength=width)
    return (np.bincount(raw.indices, term(raw.data, raw.indices), width) + zeros * term(0.0, slice(None))) / rows
