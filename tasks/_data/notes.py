"""Notes for the user on what a dataset holds, and on what looks like a mistake in it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.formats.cells import MISSING
from marginbench.tasks._data.formats.table import quoted_list
from marginbench.tasks._data.spelling import loose_spelling

# A rule of thumb: a label with more whole numbers than this may be a quantity, such as an age, and gets a note.
MANY_CLASSES = 30
NO_FEATURES_NOTE = "there are labels and no features, which suits only precomputed kernels"


def table_notes(dataset: Dataset) -> list[str]:
    notes = []
    names, classes = dataset.feature_names, dataset.class_names
    if not (names or dataset.holds_kernel):
        notes.append(NO_FEATURES_NOTE)
    if dataset.categories:
        notes.append(f"categorical, and one-hot encoded: {quoted_list([names[at] for at in dataset.categories])}")
    if (missing := np.isnan(dataset.features)).any():
        where = quoted_list([names[at] for at in np.flatnonzero(missing.any(axis=0))])
        notes.append(f"missing cells: {missing.sum():,}, in {where}")
    # A column repeats the label if it is constant within each class and differs between all classes.
    by_class = dataset.features[np.unique(dataset.labels, return_index=True)[1]]
    constant = np.flatnonzero((dataset.features == by_class[dataset.labels]).all(axis=0))
    if copies := [names[at] for at in constant if len(np.unique(by_class[:, at])) == len(classes)]:
        notes.append(f"these columns repeat the label under other names, so consider drop: {quoted_list(copies)}")
    if marks := [name for name in classes if name in MISSING]:
        notes.append(f"taken as classes, not as missing labels: {quoted_list(marks)}")
    if alike := _spelt_alike(classes):
        notes.append(f"kept as separate classes, though spelt almost alike: {quoted_list(alike)}")
    for at, words in dataset.categories.items():
        if alike := _spelt_alike(words):
            notes.append(
                f"kept as separate categories of {names[at]!r}, though spelt almost alike: {quoted_list(alike)}"
            )
    if len(classes) > MANY_CLASSES and all(name.isdigit() for name in classes):
        notes.append(f"the label's {len(classes)} whole numbers are taken as classes, though they may be a quantity")
    return notes


def _spelt_alike(words: Sequence[str]) -> list[str]:
    keys = list(map(loose_spelling, words))
    counts = Counter(keys)
    return [word for word, key in zip(words, keys, strict=True) if counts[key] > 1]
