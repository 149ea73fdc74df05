"""Numbering the words of a label, of groups and of categories, and leaving out the rows that have no label."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._data.doubts import in_doubt
from marginbench.tasks._data.formats.cells import MISSING, is_numeral, read_words, without_markers
from marginbench.tasks._data.formats.table import DataTable, quoted_list
from marginbench.tasks._data.kinds import FEW_VALUES, ColumnContent
from marginbench.tasks._data.spec import DatasetSpec
from marginbench.tasks._data.spelling import canonical, loose_spelling, matches

# What is missing among words. The other markers, such as NA, can name a class there.
_MISSING_AMONG_WORDS = ("?", "NaN", "nan")
# What a row of totals or statistics below a table is called.
_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|mean|average|median|sd|std|stdev|min|max):?")
# Words whose letter case carries meaning: it changes within the word, as in hId, or they are genotypes such as Aa.
_CASE_MATTERS = re.compile(r".*[a-z][A-Z].*|(?i:([a-z])\1)")


def encode_words(
    train: Sequence[str], test: Sequence[str], spelling: str | None, what: str
) -> tuple[Floats, tuple[str, ...]]:
    """A code for each word in order of first appearance, NaN for an empty one, and each code's text.

    Unless ``spelling`` says whether Oak is oak, both in one file are a doubt. A test file may use either for the other.
    """
    positions, distinct = pd.factorize(np.array([*train, *test], dtype=object))
    counts = dict(zip(distinct, np.bincount(positions), strict=True))
    keys = {word: loose_spelling(word) if spelling == "loose" else canonical(word) for word in distinct if word}
    if spelling is None:
        trained, tested = set(train) - {""}, set(test) - {""}
        for words in (trained, tested):
            _check_spellings(sorted({keys[word] for word in words}), what)
        keys |= {word: keys[known] for word, known in matches(tested, trained).items()}
    names: dict[str, str] = {}
    for word, key in keys.items():
        if key not in names or (spelling == "loose" and counts[word] > counts[names[key]]):
            names[key] = word
    codes = {key: code for code, key in enumerate(names)}
    return np.array([codes[keys[word]] if word else np.nan for word in distinct], float)[positions], (*names.values(),)


def _check_spellings(words: Sequence[str], what: str) -> None:
    loose = {word: loose_spelling(word) for word in words}
    counts = Counter(loose.values())
    if alike := sorted((word for word in words if counts[loose[word]] > 1), key=loose.__getitem__):
        is_alphabet = sum(len(word) == 1 for word in alike) > FEW_VALUES
        raise in_doubt(
            f"some {what} differ only in spelling: {quoted_list(alike)}; "
            "set spelling to loose if such words are the same, or to exact if they are not",
            spelling="exact" if is_alphabet or any(map(_CASE_MATTERS.fullmatch, alike)) else "loose",
        )


def encode_classes(train: Sequence[str], test: Sequence[str], spec: DatasetSpec) -> tuple[Ints, tuple[str, ...]]:
    """The codes of the training rows' labels and then the test rows', and each code's text."""
    given = list(dict.fromkeys(test))
    if absent := [old for old in spec.test_labels if not matches([old], given, exact=True)]:
        raise InputError(
            f"dataset {spec.name!r}: test_labels names {quoted_list(absent)}, and the test rows' labels are "
            f"{quoted_list(given)}"
        )
    renamed = {word: spec.test_labels[old] for word, old in matches(given, spec.test_labels, exact=True).items()}
    codes, names = encode_words(train, [renamed.get(word, word) for word in test], spec.spelling, "classes")
    labels = codes.astype(np.intp)
    classes = names[: labels[: len(train)].max() + 1]
    if test and labels[len(train) :].min() >= len(classes):
        raise InputError(
            f"dataset {spec.name!r}: the test file shares no class with the training file. Its labels are "
            f"{quoted_list(given)}, and the classes are {quoted_list(classes)}; pair them in a sweep file, "
            f"as in test_labels: {{{given[0]!r}: {classes[0]!r}}}"
        )
    if strangers := [new for new in spec.test_labels.values() if not matches([new], classes)]:
        raise InputError(
            f"dataset {spec.name!r}: test_labels gives {quoted_list(strangers)}, and the training file's classes are "
            f"{quoted_list(classes)}"
        )
    return labels, names


def unfilled(table: DataTable, column: int) -> Bools:
    """The rows that lack a label or a group. ``NA`` can name a class among words, but is missing among numbers."""
    values = table.words_without_markers(column, _MISSING_AMONG_WORDS)
    if column not in table.declared.markers and all(word in MISSING or is_numeral(word) for word in set(values)):
        values = without_markers(values, MISSING)
    return np.array(values, dtype=object) == ""


def labelled(table: DataTable, label: int, spec: DatasetSpec, *, vouched: bool) -> tuple[DataTable, Ints]:
    """The rows that have a label, and their positions. ``vouched`` says that every word there is a class."""
    lacking = unfilled(table, label)
    rows, first = np.flatnonzero(~lacking), int(lacking.argmax())
    if not len(rows):
        raise table.bad_cell(first, label, "leaves the row without a label, as is every row; is label set right?")
    if len(rows) < len(table) and spec.unlabelled != "drop":
        remedy = "set unlabelled: drop to leave out such rows" if table.from_file else "leave out such rows"
        problem = f"leaves the row without a label; fill it in, or {remedy} ({lacking.sum():,} of {len(table):,})"
        error = table.bad_cell(first, label, problem)
        raise in_doubt(str(error), unlabelled="drop") if table.from_file and spec.unlabelled is None else error
    if table.from_file and not vouched:
        _check_classes(ColumnContent(table, label), lacking)
    if len(rows) == len(table):
        return table, rows
    note = (
        f"rows without a label are left out: {lacking.sum():,}, the first on {table.position(first)}; "
        f"{len(rows):,} labelled rows are used"
    )
    return replace(table.take(rows), notes=(*table.notes, note)), rows


def _check_classes(label: ColumnContent, lacking: Bools) -> None:
    """Doubt a class that may mark a missing label, or that only rows of totals have."""
    table = label.table
    words = np.array(table.words(label.position), dtype=object)
    counts = Counter(words[~lacking])
    marks = () if label.position in table.markers else (*MISSING, "~")  # the last is Orange's
    doubtful = [word for word in counts if word in marks]
    doubtful += [word for word in counts if _SUMMARY.fullmatch(word) and ("total" in word.lower() or counts[word] == 1)]
    # In a row of totals, a label of numbers is summed too, and the word stands in the first cell.
    lone = np.flatnonzero(np.isin(words, [word for word, count in counts.items() if count == 1]))
    first_cells = read_words(table.columns[0].take(lone))
    doubtful += [word for word, cell in zip(words[lone], first_cells, strict=True) if _SUMMARY.fullmatch(cell)]
    if doubtful := list(dict.fromkeys(doubtful)):
        question = (
            f"{quoted_list(doubtful)} may be no class, but a missing label or a row of totals; name it under missing "
            "and set unlabelled: drop, or list the label under categorical if it is a class"
        )
        place = table.place(int(np.isin(words, doubtful).argmax()))
        markers = [*doubtful, *sorted(set(words[lacking]) - {""})]
        raise in_doubt(f"{place}, {label.title}: {question}", **label.as_missing(markers), unlabelled="drop")
