"""Choosing a table's label, and reading its classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Bools, Ints
from marginbench.tasks._data.dates import holds_dates
from marginbench.tasks._data.formats.cells import (
    MISSING,
    encode_words,
    is_numeral,
    without_markers,
)
from marginbench.tasks._data.formats.options import LIKELY_LABELS, SURE_LABELS
from marginbench.tasks._data.formats.table import DataTable, quoted_list
from marginbench.tasks._data.kinds import holds_text, why_not_classes
from marginbench.tasks._data.spec import DatasetSpec
from marginbench.tasks._data.spelling import canonical, loose_spelling

# What is missing among words. NA can name a class there.
_MISSING_AMONG_WORDS = ("?", "NaN", "nan")
# The most pairs that a message's example of test_labels has.
_EXAMPLE_PAIRS = 20


def choose_label(table: DataTable, candidates: Sequence[int]) -> tuple[int, str]:
    """The label's column, and the reason to give the user, which names any other that could be the label."""
    if not candidates:
        raise InputError(f"{table.source}: no column is left to be the label")
    if marked := [at for at in table.declared.labels if at in candidates]:
        return marked[-1], "as the file marks it" + _naming_rivals(table, marked, marked[-1])
    found = _Contenders.among(table, candidates)
    label, reason = found.best(table)
    return label, reason + _naming_rivals(table, found.rivals(table, label), label)


@dataclass(frozen=True, kw_only=True)
class _Contenders:
    """The columns that could be the label of a table that marks none.

    Attributes:
        sure, likely: Those with a sure name for a label, and those of classes with a likely one.
        texts, nominal: Those of classes in words, and those that the file declares as categories.
        last: The last one, not counting dates unless nothing else could be the label.
        very_last: The last one of all.
    """

    sure: list[int]
    likely: list[int]
    texts: list[int]
    nominal: list[int]
    last: int
    very_last: int

    @classmethod
    def among(cls, table: DataTable, candidates: Sequence[int]) -> Self:
        # Beside an x, y is a coordinate.
        coordinate = table.look_up("y") if table.look_up("x") is not None else None
        likely = [at for at in candidates if table.names[at].casefold() in LIKELY_LABELS and at != coordinate]
        texts = [at for at in candidates if holds_text(table, at) and _could_be_label(table, at)]
        undated = next((at for at in reversed(candidates) if not holds_dates(table, at)), candidates[-1])
        return cls(
            sure=[at for at in candidates if table.names[at].casefold() in SURE_LABELS],
            likely=[at for at in likely if not why_not_classes(table, at)],
            texts=texts,
            nominal=[at for at in candidates if at in table.declared.nominal],
            last=undated if texts or _could_be_label(table, undated) else candidates[-1],
            very_last=candidates[-1],
        )

    def best(self, table: DataTable) -> tuple[int, str]:
        last_holds_classes = not why_not_classes(table, self.last)
        if len(self.sure) == 1:
            return self.sure[0], "by its name"
        if not self.sure and len(self.likely) == 1:
            # Weka takes the last attribute, so a feature in the middle may well be called outcome.
            in_the_middle = self.likely[0] not in (0, self.last)
            if not (table.declared.label_comes_last and in_the_middle and self.last in self.nominal):
                return self.likely[0], "by its name"
        if not last_holds_classes and len(self.texts) == 1:
            return self.texts[0], "the only one with text"
        if not last_holds_classes and len(self.nominal) == 1 and self.last not in self.nominal:
            return self.nominal[0], "the only nominal one"
        return self.last, "the last one" if self.last == self.very_last else "the last one but for dates"

    def rivals(self, table: DataTable, label: int) -> list[int]:
        rivals = [*self.sure, *self.likely, *_if_single(self.nominal)]
        if self.last in self.texts or self.last in self.nominal:
            rivals.append(self.last)
        if label in (*self.sure, *self.likely) and len(self.sure or self.likely) == 1:
            return rivals
        if why_not_classes(table, self.last):
            return [*rivals, *self.texts, *self.nominal]
        return [*rivals, *_if_single(self.texts), *([] if why_not_classes(table, self.very_last) else [self.very_last])]


def unfilled(table: DataTable, column: int) -> Bools:
    """The rows that lack a label or a group. ``NA`` can name a class among words, but is missing among numbers."""
    values = table.words_without_markers(column, _MISSING_AMONG_WORDS)
    if column not in table.declared.markers and all(word in MISSING or is_numeral(word) for word in set(values)):
        values = without_markers(values, MISSING)
    return np.array(values, dtype=object) == ""


def encode_classes(train: Sequence[str], test: Sequence[str], spec: DatasetSpec) -> tuple[Ints, tuple[str, ...]]:
    """The codes of the training rows' labels and then the test rows', and each code's text."""
    renamed = {canonical(old): new for old, new in spec.test_labels.items()}
    spellings = {word: renamed.get(canonical(word), word) for word in dict.fromkeys(test)}
    present = set(map(canonical, spellings))
    if absent := [old for old in spec.test_labels if canonical(old) not in present]:
        raise InputError(
            f"dataset {spec.name!r}: test_labels names {quoted_list(absent)}, and the test rows' labels are "
            f"{quoted_list(list(spellings))}"
        )
    codes, names = encode_words([*train, *map(spellings.__getitem__, test)])
    labels = codes.astype(np.intp)
    classes = names[: labels[: len(train)].max() + 1]
    if test and labels[len(train) :].min() >= len(classes):
        raise InputError(
            f"dataset {spec.name!r}: the test file shares no class with the training file. Its labels are "
            f"{quoted_list(list(spellings))}, and the classes are {quoted_list(classes)}; pair them in a sweep file, "
            f"as in test_labels: {_example(list(spellings), classes)}"
        )
    known = set(map(canonical, classes))
    if strangers := [new for new in spec.test_labels.values() if canonical(new) not in known]:
        raise InputError(
            f"dataset {spec.name!r}: test_labels gives {quoted_list(strangers)}, and the training file's classes are "
            f"{quoted_list(classes)}"
        )
    return labels, names


def _if_single(columns: list[int]) -> list[int]:
    return columns if len(columns) == 1 else []


def _could_be_label(table: DataTable, column: int) -> bool:
    return not why_not_classes(table, column) and not holds_dates(table, column)


def _naming_rivals(table: DataTable, columns: Sequence[int], label: int) -> str:
    names = [table.names[at] for at in dict.fromkeys(columns) if at != label]
    return f"; set label if it should be {quoted_list(names)}" if names else ""


def _example(test_labels: Sequence[str], classes: Sequence[str]) -> str:
    """A value for ``test_labels``, which pairs the labels that are spelt almost alike."""
    alike = {loose_spelling(name): name for name in classes}
    pairs = (f"{word!r}: {alike.get(loose_spelling(word), 'CLASS')!r}" for word in test_labels[:_EXAMPLE_PAIRS])
    return f"{{{', '.join(pairs)}}}"
