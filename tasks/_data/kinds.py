"""Telling what a column holds: nothing, numbers, categories or something that could be classes."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np

from marginbench.tasks._common.types import Bools, Floats
from marginbench.tasks._data.doubts import in_doubt, needs_no_quotes
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.cells import MISSING, is_numeral, read_words, without_markers
from marginbench.tasks._data.formats.options import LABEL_NAMES, Column
from marginbench.tasks._data.formats.table import DataTable

# A word's shape has 0 in place of each number. These are the shapes of 5.1 cm, $12 and 40%, and of what goes on after
# a space or a colon, such as 3 mg/kg/day and 0:31:12, and of 120/80.
_NUMBER = re.compile(r"[0-9]([0-9.,' ]*[0-9])?")
_SHORT_QUANTITY = re.compile(r"[(<>~=$\u20ac\u00a3\u00a5 +'-]*0[^0]{0,6}")
_LONG_QUANTITY = re.compile(r"0([a-z]{0,3} |:0).*|0/0")
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*")
# Words that a label's name often has, but a feature's may have too. As a word, y is more often a coordinate.
_LABEL_WORDS = {*LABEL_NAMES, "kind", "type", "subtype", "category", "cultivar", "phenotype", "cls", "status"} - {"y"}
_LABEL_WORDS |= {"result", "response", "decision", "survived", "churn", "quality", "grade"}

# These thresholds are rules of thumb. The user overrides what they decide with label and categorical.
# A column with up to this many different values may well hold categories.
FEW_VALUES = 10
# A column is meant as numbers if more than this share of its different words are quantities.
_QUANTITY_SHARE = 0.9
# Up to this many different words among numbers are more likely to mark missing cells than to be categories.
_MOST_MARKERS = 3


class ColumnContent:
    """One column of a table, described by what does not depend on the order of the rows. Its cells are read once."""

    def __init__(self, table: DataTable, position: int) -> None:
        self.table, self.position = table, position
        self.name, self.title = table.names[position], table.title(position)

    @classmethod
    def each_of(cls, table: DataTable) -> list[Self]:
        return [cls(table, position) for position in range(len(table.names))]

    @cached_property
    def _read(self) -> tuple[Floats, Bools]:
        return self.table.numbers(self.position)

    @property
    def values(self) -> Floats:
        """Each row's number; NaN for a word or a missing cell."""
        return self._read[0]

    @property
    def is_word(self) -> Bools:
        return self._read[1]

    @cached_property
    def name_words(self) -> list[str]:
        """The words of its name in lower case, such as sample and date for ``SampleDate`` or ``sample_date``."""
        return [word.casefold() for word in _NAME_WORD.findall(self.name)]

    @property
    def is_named_like_a_label(self) -> bool:
        return not _LABEL_WORDS.isdisjoint(self.name_words)

    @cached_property
    def distinct_numbers(self) -> Floats:
        """Its different numbers, in order."""
        return np.unique(self.values[~np.isnan(self.values)])

    @cached_property
    def cell_counts(self) -> Counter[str]:
        """How often each text occurs that is not missing."""
        distinct, counts = self.table.columns[self.position].value_counts().flatten()
        texts = without_markers(read_words(distinct), self.table.markers.get(self.position, MISSING))
        return Counter({text: count for text, count in zip(texts, counts.to_pylist(), strict=True) if text})

    @cached_property
    def distinct_words(self) -> list[str]:
        """Its different cells that are neither numbers nor missing, in order."""
        if not self.is_word.any():
            return []
        return sorted(read_words(self.table.columns[self.position].filter(self.is_word).unique()))

    @property
    def n_distinct(self) -> int:
        return len(self.distinct_numbers) + len(self.distinct_words)

    @property
    def is_empty(self) -> bool:
        return not (len(self.distinct_numbers) or self.cell_counts)

    @property
    def holds_whole_numbers(self) -> bool:
        numbers = self.distinct_numbers
        return bool(
            len(numbers) and not self.distinct_words and np.isfinite(numbers).all() and (numbers % 1 == 0).all()
        )

    @cached_property
    def holds_text(self) -> bool:
        """Whether it holds categories. False if it is meant to be numbers, however badly they are written."""
        if self.position in self.table.declared.numeric:
            return False
        if not self.distinct_words:
            return not len(self.distinct_numbers) and self.position in self.table.markers  # NA is then a category
        if np.count_nonzero(~np.isnan(self.values)) >= self.is_word.sum() or len(self.distinct_numbers) > FEW_VALUES:
            return False
        only_marks = len(self.distinct_numbers) > 1 and not any(
            map(str.isalnum, "".join(self.distinct_words))
        )  # as "." for missing
        return not (only_marks or all(map(is_numeral, self.distinct_words)) or self._holds_quantities())

    def _holds_quantities(self) -> bool:
        shapes = Counter(_NUMBER.sub("0", word) for word in self.distinct_words)
        if len(self.distinct_words) <= FEW_VALUES:
            # Two amounts are as good as two categories, and 1st, 2nd and 3rd share no unit.
            return (
                len(self.distinct_words) > 2 and len(shapes) == 1 and _SHORT_QUANTITY.fullmatch(min(shapes)) is not None
            )
        usual, count = shapes.most_common(1)[0]
        short = sum(count for shape, count in shapes.items() if _SHORT_QUANTITY.fullmatch(shape))
        return max(short, count if _LONG_QUANTITY.fullmatch(usual) else 0) > _QUANTITY_SHARE * len(self.distinct_words)

    @cached_property
    def why_not_classes(self) -> str | None:
        """The reason why it cannot hold classes; None if it can."""
        rows, distinct = len(self.table), self.n_distinct
        mostly_numbers = np.count_nonzero(~np.isnan(self.values)) > self.is_word.sum()
        has_fractions = (self.distinct_numbers != np.round(self.distinct_numbers)).any()
        if has_fractions and mostly_numbers and (distinct > FEW_VALUES or distinct > rows / 2):
            return f"is continuous, with {distinct:,} different values"
        if distinct > limits.MAX_CLASSES or distinct > max(rows / 2, FEW_VALUES):
            return f"looks continuous or like an id, with {distinct:,} different values in {rows:,} rows"
        return None

    def key(self, *, quotable: bool = True) -> Column:
        """What a pasted entry calls it: its name, or its position where the name would not survive a shell or Hydra.

        The keys of a mapping, as under ``missing``, are not ``quotable``.
        """
        if needs_no_quotes(self.name) or (quotable and self.table.header and re.fullmatch(r"[^$\\'\n\t]+", self.name)):
            return self.name
        is_anothers_name = self.table.look_up(self.position + 1) != self.position
        return self.position - len(self.table.names) if is_anothers_name else self.position + 1

    def as_missing(self, cells: Iterable[str]) -> dict[str, Any]:
        """The answer that makes these cells missing ones, beside the column's other markers."""
        return {"missing": {self.key(quotable=False): [*self.table.markers.get(self.position, ()), *cells]}}

    def checked_numbers(self, *, is_new: bool = False) -> Floats:
        """Its values as a numeric feature. Any other cell, unless it is missing, is a doubt or an error.

        A column that ``is_new`` is a fitted model's input, and so can be neither dropped nor taken as categories.
        """
        table = self.table
        remedy = "fix or empty the cell" + (", or name it under missing" if table.from_file else "")
        if self.distinct_words:
            if all(map(is_numeral, self.distinct_words)):
                remedy = "fix the cell" + (", or set decimal to point or comma" if table.from_file else "")
            elif len(self.distinct_words) > _MOST_MARKERS and not len(self.distinct_numbers):
                remedy = "write the column as plain numbers"
            remedy += "" if is_new else ", or list the column under categorical or drop"
            error = table.bad_cell(int(self.is_word.argmax()), self.position, f"is not a number; {remedy}")
            is_bounded = (
                self.n_distinct > FEW_VALUES and self.distinct_words[0][0] in "<>"
            )  # <0.01 is low, and not missing
            may_be_answered = table.from_file and not (is_new or is_bounded)
            raise in_doubt(str(error), **self._answer_for_words()) if may_be_answered else error
        if (infinite := np.isinf(self.values)).any():
            raise table.bad_cell(int(infinite.argmax()), self.position, f"is not finite; {remedy}")
        return self.values

    def _answer_for_words(self) -> dict[str, Any]:
        few = self.n_distinct <= FEW_VALUES
        is_graded = few and any(map(str.isdigit, "".join(self.distinct_words)))  # as in 2, 4 and 5more
        if len(self.distinct_words) <= _MOST_MARKERS and not is_graded:
            return self.as_missing(self.distinct_words)
        return {"categorical" if few else "drop": [self.key()]}
