"""Recognising a column of dates, and reading one as numbers where the user asks for that."""

import re
from collections.abc import Sequence
from datetime import datetime
from itertools import accumulate

import numpy as np
import pandas as pd
from dateutil import parser

from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.doubts import in_doubt
from marginbench.tasks._data.formats.table import DataTable
from marginbench.tasks._data.kinds import ColumnContent

# pandas' name for the spelling that starts with the year, as in 2024-03-10 or 2024-03-10T12:00.
ISO = "ISO8601"

# The words in a name that say "date", those that may, and those that make it a span, a part of a date or an amount.
_DATE_WORDS = {"date", "dates", "dated", "datetime", "timestamp", "dob", "birthdate", "birthday", "datum", "fecha"}
_TIME_WORDS = {"time", "day", "week", "month", "when", "ts", "dt", "epoch"}
_TIME_WORDS |= {"created", "updated", "sampled", "collected"}
_SPAN_WORDS = {"to", "per", "since", "until", "days", "diff", "delta", "count", "total", "age", "year", "hour"}
_SPAN_WORDS |= {"amount", "balance", "price"}
_DIGITS_UNDER_A_DATES_NAME = 3  # as in 0110, for the tenth of January, read as a number
_DIGITS_OF_A_SERIAL_DATE = 5
_SERIALS = (18_000, 55_000)  # a spreadsheet's numbers for 1950 to 2050

# A column is judged by a spread of its different cells, most of which must be dates. The others may be like "unknown"
# or 0000-00-00, but few may hold other numbers: a spreadsheet turns some ranges, such as 3-5, into dates.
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


def holds_dates(column: ColumnContent) -> bool:
    """Whether the file declares dates, the cells are spelt as dates, or the name says so and the cells allow it."""
    if column.position in column.table.declared.dates:
        return True
    if _is_named(column, _DATE_WORDS) and _has_digits(column, _DIGITS_UNDER_A_DATES_NAME):
        # Fractions are more likely amounts, unless they are the times of serial numbers or the name says nothing else.
        is_serial = (
            not column.distinct_words
            and _SERIALS[0] <= column.distinct_numbers[0]
            and column.distinct_numbers[-1] <= _SERIALS[1]
        )
        if column.distinct_words or column.holds_whole_numbers or is_serial or len(column.name_words) == 1:
            return True
    if not column.distinct_words:
        return not column.table.sparse and _are_compact_dates(column.distinct_numbers)
    if len(column.distinct_words) < len(column.distinct_numbers):
        return False
    with_digits = sorted(filter(re.compile("[1-9]").search, column.cell_counts))
    if 2 * sum(column.cell_counts[cell] for cell in with_digits) <= column.cell_counts.total():
        return False
    judged = {cell: column.cell_counts[cell] for cell in with_digits[:: len(with_digits) // _JUDGED_CELLS + 1]}
    allowed = _OTHERS_SHARE * sum(judged.values())
    return all(others <= allowed for others in accumulate(n * (not _is_date(cell)) for cell, n in judged.items()))


def check_times(column: ColumnContent) -> None:
    """Doubt long numbers under a name that dates often have, but that a duration may have too."""
    signs = ((_DATE_WORDS, _DIGITS_UNDER_A_DATES_NAME), (_TIME_WORDS, _DIGITS_OF_A_SERIAL_DATE))
    if any(_is_named(column, words) and _has_digits(column, digits) for words, digits in signs):
        raise in_doubt(
            f"{column.title} may hold dates, which can tell the batch that a class was collected in; "
            "list it under drop, or under keep if it is a measurement",
            drop=[column.key()],
        )


def _is_named(column: ColumnContent, words: set[str]) -> bool:
    return not words.isdisjoint(column.name_words) and _SPAN_WORDS.isdisjoint(column.name_words)


def _has_digits(column: ColumnContent, digits: int) -> bool:
    """Whether nearly all the filled cells have that many, not counting a number's decimals."""
    if column.distinct_words:
        long = sum(count for cell, count in column.cell_counts.items() if len(re.findall("[0-9]", cell)) >= digits)
    else:
        long = int(np.count_nonzero(column.values >= 10 ** (digits - 1)))
    return long > (1 - _OTHERS_SHARE) * column.cell_counts.total()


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
    """Whether these different numbers are all like 20240310."""
    if not len(numbers) or numbers.min() < _COMPACT_RANGE[0] or numbers.max() > _COMPACT_RANGE[1]:
        return False
    dates = pd.to_datetime([f"{number:.12g}" for number in numbers], format="%Y%m%d", errors="coerce")
    return len(numbers) > 1 and bool(dates.notna().all())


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
