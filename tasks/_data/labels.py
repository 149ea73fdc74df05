"""Choosing a table's label, and reading its classes."""

from collections.abc import Sequence

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Bools, Ints
from marginbench.tasks._data.dates import holds_dates
from marginbench.tasks._data.formats.cells import MISSING, canonical, encode_words, is_numeral, loose_spelling
from marginbench.tasks._data.formats.options import LIKELY_LABELS, SURE_LABELS
from marginbench.tasks._data.formats.table import DataTable, quoted_list
from marginbench.tasks._data.kinds import holds_text, why_not_classes
from marginbench.tasks._data.spec import DatasetSpec

# What is missing among words. NA can name a class there.
_NO_WORD = ("?", "NaN", "nan")
# The most pairs that a message's example of test_labels has.
_EXAMPLE_PAIRS = 20


def choose_label(table: DataTable, candidates: Sequence[int]) -> tuple[int, str]:
    """The label's column, and the reason to give the user, which names any other that could be the label."""
    if not candidates:
        raise InputError(f"{table.source}: no column is left to be the label")
    if marked := [at for at in table.declared.labels if at in candidates]:
        return marked[-1], "as the file marks it" + _rivals(table, marked, marked[-1])
    texts = [at for at in candidates if holds_text(table, at) and _could_be_label(table, at)]
    nominal = [at for at in candidates if at in table.declared.nominal]
    last = next((at for at in reversed(candidates) if not holds_dates(table, at)), candidates[-1])
    if not (texts or _could_be_label(table, last)):
        last = candidates[-1]
    sure, likely = _named_like_labels(table, candidates)
    last_is_nominal = last in nominal and not why_not_classes(table, last)
    rivals = [*sure, *likely, *_if_single(nominal)]
    # Where the format has the label last, a name that is only likely outweighs that in the first place alone.
    last_wins = table.declared.label_comes_last and last_is_nominal and not sure and likely not in ([0], [last])
    if len(named := sure or likely) == 1 and not last_wins:
        rivals += [last] if last in texts or last_is_nominal else []
        return named[0], "by its name" + _rivals(table, rivals, named[0])
    stands_out = _if_single(texts) or _if_single(nominal)
    if not why_not_classes(table, last):
        rivals += stands_out
    elif stands_out:
        reason = "the only one with text" if stands_out == texts else "the only nominal one"
        return stands_out[0], reason + _rivals(table, [*rivals, *nominal], stands_out[0])
    else:
        rivals += [*texts, *nominal]
    reason = "the last one" if last == candidates[-1] else "the last one but for dates"
    return last, reason + _rivals(table, rivals, last)


def unfilled(table: DataTable, column: int) -> Bools:
    """The rows that lack a label or a group. ``NA`` can name a class among words, but is missing among numbers."""
    numbers = all(word in MISSING or is_numeral(word) for word in set(table.words(column)))
    return np.array(table.values(column, MISSING if numbers else _NO_WORD), dtype=object) == ""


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
            f"{quoted_list(list(spellings))}, and the classes are {quoted_list(classes)}; say which is which, as in "
            f"test_labels: {_example(list(spellings), classes)}"
        )
    return labels, names


def _named_like_labels(table: DataTable, candidates: Sequence[int]) -> tuple[list[int], list[int]]:
    """The columns with a sure name for a label, and those of classes with a likely one."""
    # Beside an x, y is a coordinate.
    coordinate = table.look_up("y") if table.look_up("x") is not None else None
    likely = [at for at in candidates if table.names[at].casefold() in LIKELY_LABELS and at != coordinate]
    sure = [at for at in candidates if table.names[at].casefold() in SURE_LABELS]
    return sure, [at for at in likely if not why_not_classes(table, at)]


def _if_single(columns: list[int]) -> list[int]:
    return columns if len(columns) == 1 else []


def _could_be_label(table: DataTable, column: int) -> bool:
    return not why_not_classes(table, column) and not holds_dates(table, column)


def _rivals(table: DataTable, columns: Sequence[int], label: int) -> str:
    names = [table.names[at] for at in dict.fromkeys(columns) if at != label]
    return f"; set label if it should be {quoted_list(names)}" if names else ""


def _example(test_labels: Sequence[str], classes: Sequence[str]) -> str:
    """A value for ``test_labels``, which pairs the labels that are spelt almost alike."""
    alike = {loose_spelling(name): name for name in classes}
    pairs = (f"{word!r}: {alike.get(loose_spelling(word), 'CLASS')!r}" for word in test_labels[:_EXAMPLE_PAIRS])
    return f"{{{', '.join(pairs)}}}"
