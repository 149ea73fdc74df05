"""Subsamples of a dataset, and problems of an exact size for scaling exponents."""

from dataclasses import replace

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.content import content_digest
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.streams import Seed, stream
from marginbench.tasks._data.synthetic import FEATURES, check_synthetic, synthetic

# The test rows of a problem of an exact size. Few suffice, since such problems measure time and not accuracy.
TEST_ROWS = 20


def stratified_order(labels: Ints, rng: np.random.Generator) -> Ints:
    """The rows in a random order that starts with one of each class, and keeps the classes' shares from then on."""
    shuffled = rng.permutation(len(labels))
    classes = labels[shuffled]
    counts = np.bincount(classes)
    ranks = np.empty(len(labels))
    ranks[np.argsort(classes, kind="stable")] = np.arange(len(labels)) - np.repeat(counts.cumsum() - counts, counts)
    # ranks is each row's position within its class. Sorting by it as a share of the class interleaves the classes.
    priority = np.where(ranks == 0, 0, (ranks + 0.5) / counts[classes])
    return shuffled[np.argsort(priority, kind="stable")]


def in_order_of_appearance(values: Ints | Floats) -> Ints:
    """The distinct values, as whole numbers, without NaN."""
    distinct, first = np.unique(values[~np.isnan(values)], return_index=True)
    return distinct[np.argsort(first)].astype(np.intp)


def subsample(dataset: Dataset, count: int) -> Dataset:
    """``count`` of the rows, stratified and the same on every run. A fixed test set is kept whole, beside them."""
    available = len(dataset.labels) - dataset.n_test
    if count >= available:
        return replace(dataset, notes=(*dataset.notes, f"rows is {count:,}, so all {available:,} rows are used"))
    labels = dataset.labels[:available]
    if count < (classes := len(np.unique(labels))):
        raise InputError(f"dataset {dataset.name!r} has {classes} classes, so rows must be at least that, not {count}")
    chosen = np.sort(stratified_order(labels, stream("rows", 0))[:count])
    sample = take_rows(dataset, np.concatenate([chosen, np.arange(available, len(dataset.labels))]))
    note = f"a stratified sample of {count:,} of the {available:,} rows"
    return replace(sample, sample_of=content_digest(dataset), notes=(*dataset.notes, note))


def sized(dataset: Dataset | None, *, examples: int, classes: int, features: int | None = None, seed: Seed) -> Dataset:
    """Exactly ``examples`` training rows of ``classes`` classes, then a few test rows; synthetic without a dataset.

    Of a dataset, it has that many ``features`` at random, or all.
    """
    check_sized(dataset, examples=examples, classes=classes, features=features)
    # Each size has its own draw, because an exponent's interval takes its points to be independent.
    rng = stream("rows", seed, examples, classes)
    if dataset is None:
        own_seed = int(rng.integers(2**63))
        drawn = synthetic(examples=examples + TEST_ROWS, classes=classes, features=features or FEATURES, seed=own_seed)
        return replace(drawn, n_test=TEST_ROWS)
    counts = np.bincount(dataset.labels)
    # Choose at random among the classes that have enough rows for an equal share, and then take the largest others.
    usable = np.minimum(counts, np.ceil((examples + TEST_ROWS) / classes))
    chosen = np.lexsort((rng.random(len(counts)), -usable))[:classes]
    if counts[chosen].sum() <= examples:  # no row would be left to test on
        chosen = np.argsort(-counts, kind="stable")[:classes]
    pool = np.flatnonzero(np.isin(dataset.labels, chosen))
    rows = pool[stratified_order(dataset.labels[pool], rng)[: examples + TEST_ROWS]]
    sample = replace(take_rows(dataset, rows), groups=None, tied=None, n_test=len(rows) - examples)
    if features is None:
        return sample
    columns = np.sort(rng.permutation(sample.features.shape[1])[:features]).tolist()
    return replace(
        sample,
        features=sample.features[:, columns],
        feature_names=tuple(sample.feature_names[column] for column in columns),
        categories={new: sample.categories[old] for new, old in enumerate(columns) if old in sample.categories},
    )


def check_sized(dataset: Dataset | None, *, examples: int, classes: int, features: int | None = None) -> None:
    """Raise InputError if ``sized`` cannot make this size."""
    if classes < 2 or examples < classes:
        raise InputError(
            f"{examples} examples of {classes} classes: a size needs two classes, and an example of each; "
            "ask for more examples, or for fewer classes, as by sizes.base.classes"
        )
    if dataset is None:
        check_synthetic(examples=examples + TEST_ROWS, classes=classes, features=features or FEATURES)
        return
    if (features or 0) > (own := dataset.features.shape[1]):
        raise InputError(f"dataset {dataset.name!r} has {own:,} features, and the sizes ask for {features:,}")
    counts = np.bincount(dataset.labels)
    if classes > len(counts):
        raise InputError(f"dataset {dataset.name!r} has {len(counts)} classes, and the sizes ask for {classes}")
    if examples > (most := np.sort(counts)[-classes:].sum() - 1):  # one row is left to test on
        raise InputError(
            f"dataset {dataset.name!r} can give at most {most:,} training examples of {classes} classes, "
            f"and the sizes ask for {examples:,}"
        )


def take_rows(dataset: Dataset, rows: Ints) -> Dataset:
    """These rows, with classes, groups and categories numbered afresh."""
    features = dataset.features[rows]
    categories = {}
    for column, names in dataset.categories.items():
        present = ~np.isnan(features[:, column])
        features[present, column], kept = _renumber(features[present, column].astype(np.intp))
        categories[column] = tuple(names[code] for code in kept)
    labels, kept = _renumber(dataset.labels[rows])
    return replace(
        dataset,
        features=features,
        categories=categories,
        labels=labels,
        class_names=tuple(dataset.class_names[code] for code in kept),
        groups=None if dataset.groups is None else _renumber(dataset.groups[rows])[0],
        sequences=None if dataset.sequences is None else tuple(dataset.sequences[row] for row in rows),
        sampled_from=rows if dataset.sampled_from is None else dataset.sampled_from[rows],
    )


def _renumber(codes: Ints) -> tuple[Ints, Ints]:
    """The new codes, and the old code behind each new one."""
    kept = in_order_of_appearance(codes)
    new = np.zeros(codes.max(initial=0) + 1, dtype=np.intp)
    new[kept] = np.arange(len(kept))
    return new[codes], kept
