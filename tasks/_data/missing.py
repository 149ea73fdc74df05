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


def check_sentinels(column: ColumnContent, values: Floats) -> None:
    """Doubt a run of nines that lies far from the column's other ``values``, or is the only negative one."""
    for extreme in (np.fmin.reduce(values), np.fmax.reduce(values)):
        if _SENTINEL.fullmatch(cell := f"{extreme:.12g}"):
            others = values[(values != extreme) & ~np.isnan(values)]
            if len(others) and np.ptp(others) > 0:
                low, high = others.min(), others.max()
                if extreme < 0 <= low or abs(others - extreme).min() > _FAR * (high - low):
                    raise in_doubt(
                        f"{column.title} holds {cell} beside values from {low:g} to {high:g}, so it may stand for a "
                        "missing cell; name it under missing, or list the column under keep if it is a value",
                        **column.as_missing([cell]),
                    )


def check_na_category(column: ColumnContent) -> None:
    """Doubt NA among categories if other cells are missing in another way. Alone it is one category in any case."""
    cells = set(read_words(column.table.columns[column.position].unique()))
    if "NA" in cells and (others := cells - {"NA", *column.cells}):
        raise in_doubt(
            f"{column.title} holds NA beside other missing cells, so it may be a category; "
            "list the column's markers under missing, with NA or without it",
            **column.as_missing(sorted(others - {""})),
        )
