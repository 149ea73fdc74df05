"""Reading a column's cells as numbers, words or missing values.

Columns are Arrow arrays, which hold text compactly and round numbers correctly; ``pandas.to_numeric`` does not.
"""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from marginbench.tasks._common.types import Bools, Floats
from marginbench.tasks._data.spelling import PLAIN_WIDTH, canonical

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
MISSING = ("", "?", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", *_SPREADSHEET_ERRORS)
# In a column of numbers, any case counts, and so do a few more marks. Among words those can name categories.
MISSING_NUMBER = (*(mark.lower() for mark in MISSING), "none", "-nan", "\\n", "<null>")

# What Arrow can convert to a float, once the notation has been made plain.
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
# Invisible, but they shape emoji and the words of some scripts.
_JOINERS = "\u200c\u200d"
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


def plain(cell: str) -> str:
    """A cell without the spaces around it and its invisible characters, and in ASCII if it differs only in width."""
    if cell.isascii():
        return cell.strip()
    visible = "".join(
        character for character in cell if unicodedata.category(character) != "Cf" or character in _JOINERS
    )
    narrow = re.sub(f"[{_JOINERS}]", "", visible).translate(PLAIN_WIDTH).replace("\u3000", " ").strip()
    return narrow if narrow.replace("\u2212", "-").isascii() else visible.strip().strip(_JOINERS)


def plain_cells(cells: pa.Array) -> pa.Array:
    """``plain`` for each cell."""
    cells = pc.ascii_trim_whitespace(cells)
    if not (special := pc.invert(pc.string_is_ascii(cells))).true_count:
        return cells
    distinct = cells.filter(special).dictionary_encode()
    spelt = pa.array(map(plain, distinct.dictionary.to_pylist()), pa.large_string())
    return pc.replace_with_mask(cells, special, spelt.take(distinct.indices))


def infer_notation(columns: Sequence[pa.Array], decimal: str | None) -> Notation:
    """The notation with the user's ``decimal`` mark, or else the one that most cells can only be read in.

    A cell such as 1,234 can be read in both. If no other cell decides, ``read_numbers`` takes it as a word.
    """
    if decimal is not None:
        return Notation(decimal=decimal, thousands=True)
    if not any_with(",", columns):
        return Notation()
    point, comma = mark_evidence(".", columns), mark_evidence(",", columns)
    return Notation(decimal="," if comma > point else ".", thousands=max(point, comma).grouped_cells > 0)


def any_with(mark: str, columns: Sequence[pa.Array]) -> bool:
    return bool(pc.any(pc.match_substring(_text_cells(columns), mark)).as_py())


def mark_evidence(mark: str, columns: Sequence[pa.Array]) -> _Evidence:
    """The cells that are numbers only if ``mark`` is the decimal one."""
    other, cells = "," if mark == "." else ".", _text_cells(columns)

    def count(pattern: str) -> int:
        return pc.sum(pc.match_substring_regex(cells, f"^[-+\u2212]?{pattern}$")).as_py() or 0

    grouped = count(rf"[1-9]\d{{0,2}}(([{other}]\d{{3}})+[{mark}]\d+|([{other}]\d{{3}}){{2,}})")
    simple = count(rf"(\d+{_SPACES})*\d*[{mark}]\d+([eE][-+]?\d+)?") - count(rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}")
    return _Evidence(cells=simple + grouped, grouped_cells=grouped)


def _text_cells(columns: Sequence[pa.Array]) -> pa.ChunkedArray:
    return pa.chunked_array(filter(_is_text, columns), pa.large_string())


def read_numbers(column: pa.Array, notation: Notation, markers: Sequence[str] = ()) -> tuple[Floats, Bools]:
    """The cells' values, and which cells are words. Words and missing cells are NaN.

    ``markers`` stand for a missing cell as well as the usual ones, none of which could be a number.
    """
    values, is_word = _read_numbers(column, notation)
    if not markers:
        return values, is_word
    if is_word.any():
        is_word &= np.array(without_markers(read_words(column), markers), dtype=object) != ""
    marked = _read_numbers(pa.array(map(plain, markers), pa.large_string()), Notation())[0]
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
    missing = set(map(plain, markers))
    if numbers := {canonical(marker) for marker in markers if is_numeral(marker)}:  # -999 also marks -999.0
        missing.update(word for word in set(words) if canonical(word) in numbers)
    return ["" if word in missing else word for word in words]


def as_column(values: np.ndarray | pd.Series) -> pa.Array:
    """Numbers as they are, and anything else as the text that a CSV file would hold."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iuf":
        return pa.array(np.asarray(values, dtype={"i": np.int64, "u": np.uint64, "f": np.float64}[values.dtype.kind]))
    present = ~np.asarray(pd.isna(values))
    return pa.array(
        [_text(value) if there else "" for value, there in zip(values, present, strict=True)], pa.large_string()
    )


def _text(value: object) -> str:
    return plain(value.decode() if isinstance(value, bytes) else str(value))


def _is_text(column: pa.Array) -> bool:
    return pa.types.is_large_string(column.type)


def _floats(column: pa.Array) -> Floats:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
