"""Reading a column's cells as numbers, words or missing values.

Columns are Arrow arrays, which hold text compactly and round numbers correctly; ``pandas.to_numeric`` does not.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from marginbench.tasks._common.types import Bools, Floats
from marginbench.tasks._data.spelling import canonical

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
# In a column of numbers, any case counts, and so do a few more marks. Among words those can name categories.
MISSING_NUMBER = (*(mark.lower() for mark in MISSING), "none", "-nan", "\\n", "<null>")

# What Arrow can convert to a float, once the notation has been made plain.
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
# The spaces and apostrophes that may group digits.
_SPACES = "[ '\u2019\u00a0\u202f]"
_NUMERAL = re.compile(f"[-+\u2212]?[.,]?[0-9]+(([.,]|{_SPACES}(?=[0-9]{{3}}))[0-9]+)*\\.?([eE][-+]?[0-9]+)?")


@dataclass(frozen=True, kw_only=True)
class Notation:
    """How a file writes numbers. With ``thousands``, the mark that is not ``decimal`` may group digits."""

    decimal: str = "."
    thousands: bool = False


class _Evidence(NamedTuple):
    """How many cells are numbers only with a certain decimal mark, and how many of those group their thousands."""

    cells: int
    grouped_cells: int


def is_numeral(cell: str) -> bool:
    """Whether this is a number in any notation."""
    return _NUMERAL.fullmatch(cell) is not None


def infer_notation(columns: Sequence[pa.Array], decimal: str | None) -> Notation:
    """The notation with the user's ``decimal`` mark, or else the one that most cells can only be read in.

    A cell such as 1,234 can be read in both. If no other cell decides, ``read_numbers`` takes it as a word.
    """
    if decimal is not None:
        return Notation(decimal=decimal, thousands=True)
    cells = pa.chunked_array([column for column in columns if _is_text(column)], pa.large_string())
    if not pc.any(pc.match_substring(cells, ",")).as_py():
        return Notation()

    def count(pattern: str) -> int:
        return pc.sum(pc.match_substring_regex(cells, f"^[-+\u2212]?{pattern}$")).as_py() or 0

    def evidence(mark: str, other: str) -> _Evidence:
        grouped = count(rf"[1-9]\d{{0,2}}(([{other}]\d{{3}})+[{mark}]\d+|([{other}]\d{{3}}){{2,}})")
        plain = count(rf"(\d+{_SPACES})*\d*[{mark}]\d+([eE][-+]?\d+)?") - count(rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}")
        return _Evidence(cells=plain + grouped, grouped_cells=grouped)

    point, comma = evidence(".", ","), evidence(",", ".")
    return Notation(decimal="," if comma > point else ".", thousands=max(point, comma).grouped_cells > 0)


def read_numbers(column: pa.Array, notation: Notation, markers: Sequence[str] = ()) -> tuple[Floats, Bools]:
    """The cells' values, and which cells are words. Words and missing cells are NaN.

    ``markers`` stand for a missing cell as well as the usual ones, none of which could be a number.
    """
    values, is_word = _read_numbers(column, notation)
    if not markers:
        return values, is_word
    if is_word.any():
        is_word &= np.array(without_markers(read_words(column), markers), dtype=object) != ""
    marked = _read_numbers(pa.array(markers, pa.large_string()), Notation())[0]
    return np.where(np.isin(values, marked), np.nan, values), is_word


def _read_numbers(column: pa.Array, notation: Notation) -> tuple[Floats, Bools]:
    # Arrow is slow to give up on a whole column of words, so look at the first cell.
    if not _is_text(column) or (notation.decimal == "." and not str(column[0] if len(column) else "")[:1].isalpha()):
        with suppress(pa.ArrowInvalid):
            return _floats(column), np.zeros(len(column), dtype=bool)
    distinct = column.fill_null("").dictionary_encode()
    values, is_word = _read_text(distinct.dictionary, notation)
    positions = distinct.indices.to_numpy()
    return values[positions], is_word[positions]


def _read_text(cells: pa.Array, notation: Notation) -> tuple[Floats, Bools]:
    text = pc.replace_substring(cells, "\u2212", "-")
    missing = pc.is_in(pc.utf8_lower(text), pa.array(MISSING_NUMBER))
    other = "," if notation.decimal == "." else "."
    group = f"({_SPACES}|[{other}])" if notation.thousands else _SPACES
    grouped = pc.match_substring_regex(text, rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{notation.decimal}]\d*)?$")
    text = pc.if_else(grouped, pc.replace_substring_regex(text, group, ""), text)
    has_other_mark = pc.match_substring(text, other)
    text = pc.replace_substring(text, notation.decimal, ".")
    number = pc.and_not(pc.match_substring_regex(text, _NUMBER), has_other_mark)
    return _floats(pc.if_else(number, text, None)), ~pc.or_(number, missing).to_numpy(zero_copy_only=False)


def read_words(column: pa.Array) -> list[str]:
    """The cells as text; empty where there is none."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    return column.cast(pa.large_string()).fill_null("").to_pylist()


def without_markers(words: Sequence[str], markers: Sequence[str]) -> list[str]:
    """The words, with an empty one in place of each that is one of the missing ``markers``."""
    missing = set(markers)
    if numbers := {canonical(marker) for marker in markers if is_numeral(marker)}:  # -999 also marks -999.0
        missing.update(word for word in set(words) if canonical(word) in numbers)
    return ["" if word in missing else word for word in words]


def encode_words(words: Sequence[str]) -> tuple[Floats, tuple[str, ...]]:
    """A code for each word in order of first appearance, NaN for an empty one, and each code's first spelling."""
    positions, distinct = pd.factorize(np.array(words, dtype=object))
    spellings: dict[str, str] = {}
    for word in distinct:
        if word:
            spellings.setdefault(canonical(word), word)
    codes = {key: code for code, key in enumerate(spellings)}
    numbered = np.array([codes.get(canonical(word), np.nan) for word in distinct], dtype=float)
    return numbered[positions], tuple(spellings.values())


def as_column(values: np.ndarray | pd.Series) -> pa.Array:
    """Numbers as they are, and anything else as the text that a CSV file would hold."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iuf":
        return pa.array(np.asarray(values, dtype={"i": np.int64, "u": np.uint64, "f": np.float64}[values.dtype.kind]))
    present = ~np.asarray(pd.isna(values))
    return pa.array(
        [_text(value) if there else "" for value, there in zip(values, present, strict=True)], pa.large_string()
    )


def _text(value: object) -> str:
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def _is_text(column: pa.Array) -> bool:
    return pa.types.is_large_string(column.type)


def _floats(column: pa.Array) -> Floats:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
