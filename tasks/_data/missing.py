"""Doubts about cells that may be missing ones, or may be values."""

import re

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.doubts import in_doubt
from marginbench.tasks._data.formats.cells import read_words
from marginbench.tasks._data.kinds import ColumnContent

# What instruments and surveys write for a missing number: -9, 99, -999, 9999.9 and so on.
_SENTINEL = re.compile(r"(-9|99)9*(\.9+)?")
# A rule of thumb: the largest value of a skewed column can lie up to this many times the others' range beyond them.
_FAR = 3
_MOST_SENTINELS = 3  # at each end of a column


def check_sentinels(column: ColumnContent, values: Floats) -> None:
    """Doubt a run of nines that lies far from the column's other ``values``, or is the only negative one."""
    if not any(map(_is_nines, (np.fmin.reduce(values), np.fmax.reduce(values)))):
        return
    distinct = np.unique(values[~np.isnan(values)])
    nines = [value for value in {*distinct[:_MOST_SENTINELS], *distinct[-_MOST_SENTINELS:]} if _is_nines(value)]
    if len(others := np.setdiff1d(distinct, nines)) < 2:
        return
    low, high = others[[0, -1]]
    far = [value for value in sorted(nines) if value < 0 <= low or max(low - value, value - high) > _FAR * (high - low)]
    if cells := [f"{value:.12g}" for value in far]:
        raise in_doubt(
            f"{column.title} holds {', '.join(cells)} beside values from {low:g} to {high:g}, which may stand for a "
            "missing cell; name it under missing, or list the column under keep if it is a value",
            **column.as_missing(cells),
        )


def _is_nines(value: float) -> bool:
    return _SENTINEL.fullmatch(f"{value:.12g}") is not None


def check_na_category(column: ColumnContent) -> None:
    """Doubt NA among categories if other cells are missing in another way. Alone it is one category in any case."""
    cells = set(read_words(column.table.columns[column.position].unique()))
    if "NA" in cells and (others := cells - {"NA", *column.cell_counts}):
        raise in_doubt(
            f"{column.title} holds NA beside other missing cells, so it may be a category; "
            "list the column's markers under missing, with NA or without it",
            **column.as_missing(sorted(others - {""})),
        )
