"""Recognising a column of dates, and reading one as numbers where the user asks for that."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import islice

import numpy as np
import pandas as pd
from dateutil import parser

from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.formats.table import DataTable

# pandas' name for the spelling that starts with the year, as in 2024-03-10 or 2024-03-10T12:00.
ISO = "ISO8601"

# A column is judged by its first filled cells, most of which must be dates. The others may be like "unknown" or
# 0000-00-00, but few may hold other numbers: a spreadsheet turns some ranges, such as 3-5, into dates.
_JUDGED_CELLS = 100
_OTHERS_SHARE = 0.1
_LONGEST_DATE = 60  # characters
_YEARS = range(1500, 2200)  # outside these, a code or a measurement is more likely
# The dates that count when they are written as eight digits.
_COMPACT_RANGE = (1900_01_01, 2099_12_31)
# The parser takes what a text leaves out from a default. So two defaults show which parts the text gives.
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 3))
# What the parser does not know, each with a spelling that it does.
_PLAIN_SPELLINGS = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        (r"^([0-9]{4})\s?[:_\u5e74\ub144]\s?([0-9]{1,2})[:_\u6708\uc6d4]\s?([0-9]{0,2})[\u65e5\uc77c]?", r"\1-\2-\3"),
        # A word between a day and a year is a month, in whatever language.
        (r"^([0-9]{1,2})\.?[ -](?:de )?[^\W\d]{3,}\.?[ -](?:de )?((19|20)[0-9]{2})\b.*", r"\1 Jan \2"),
        # The time is of no interest, and has many spellings.
        (r"(?<=[0-9])(:|,? )[0-9]{1,2}([:.])[0-9]{2}\2[0-9]{2}\b.*|-$", ""),
    )
]
_DAY_AND_MONTH = re.compile(r"[A-Za-z]{3}\W+[0-9]|[0-9](st|nd|rd|th)?\W+[A-Za-z]{3}")


def holds_dates(table: DataTable, column: int) -> bool:
    if column in table.declared.dates:
        return True
    values, is_word = table.numbers(column)
    if not is_word.any():
        return not table.sparse and _are_compact_dates(values[~np.isnan(values)])
    if 2 * is_word.sum() < np.count_nonzero(is_word | ~np.isnan(values)):
        return False
    cells = Counter(islice(filter(None, table.words_without_markers(column)), _JUDGED_CELLS))
    filled = cells.total()
    cells = Counter({cell: count for cell, count in cells.items() if re.search("[1-9]", cell)})
    others = 0
    for cell, count in cells.items():
        others += count * (not _is_date(cell))
        if others > _OTHERS_SHARE * cells.total():
            return False
    return 2 * (cells.total() - others) > filled


def checked_days(table: DataTable, column: int, spellings: Sequence[str]) -> Floats:
    """The days since 1970 of a column's dates, each read in the first of the ``spellings`` that fits it."""
    cells = pd.Series(table.words_without_markers(column), dtype=object)
    days = np.full(len(cells), np.nan)
    for spelling in spellings:
        dates = pd.to_datetime(cells, format=spelling, errors="coerce", utc=True).dt.tz_localize(None).to_numpy()
        days = np.where(np.isnan(days), (dates - np.datetime64(0, "s")) / np.timedelta64(1, "D"), days)
    # pandas reads these two words in any spelling, as the time of the call.
    if (unread := ((np.isnan(days) & (cells != "")) | cells.isin(["now", "today"])).to_numpy()).any():
        example = f"dates: {{{table.names[column]}: '%d/%m/%Y'}}"
        problem = f"is no date in the spelling {spellings[0]}; fix the cell, or give the spelling, as in {example}"
        raise table.bad_cell(int(unread.argmax()), column, problem)
    return days


def _are_compact_dates(numbers: Floats) -> bool:
    """Whether all are like 20240310."""
    if not len(numbers) or numbers.min() < _COMPACT_RANGE[0] or numbers.max() > _COMPACT_RANGE[1]:
        return False
    distinct = np.unique(numbers)
    dates = pd.to_datetime([f"{number:.12g}" for number in distinct], format="%Y%m%d", errors="coerce")
    return len(distinct) > 1 and bool(dates.notna().all())


def _is_date(cell: str) -> bool:
    """Whether the text gives a month with its year, or with its day if the month is a word apart from it.

    10-19 may be a range, and SEPT2 a gene.
    """
    if len(cell) > _LONGEST_DATE:
        return False
    text = cell
    for pattern, plain in _PLAIN_SPELLINGS:
        text = pattern.sub(plain, text)
    try:
        one, other = (parser.parse(text, default=default, ignoretz=True) for default in _DEFAULTS)
    except (ValueError, ArithmeticError):
        return False
    has_year = one.year == other.year and one.year in _YEARS and f"{one.year % 100:02}" in cell
    complete = has_year and (one.day == other.day or str(one.year) in cell)
    return one.month == other.month and (complete or _DAY_AND_MONTH.search(text) is not None)
