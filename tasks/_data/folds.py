"""Splitting rows into training and test parts, by the labels' codes, groups, copies, seed and repeat alone."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Ints
from marginbench.tasks._common.wording import listing
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.sampling import stratified_order
from marginbench.tasks._data.streams import Purpose, stream

# The most classes that one note names.
_NAMED_CLASSES = 20


@dataclass(frozen=True, kw_only=True)
class Split:
    """Cross-validation in ``folds`` folds, or one random split that tests on the share ``holdout``.

    A dataset's fixed test set overrides both.
    """

    # This is not the config's default. It is the fixed value that stored keys hold when folds are unused, so
    # changing it would make those results run again.
    folds: int = 10
    holdout: float | None = None


def split_rows(dataset: Dataset, split: Split, *, seed: int, repeat: int) -> list[tuple[Ints, Ints]]:
    """The training rows and the test rows of each fold, in increasing order."""
    rows = np.arange(len(dataset.labels))
    if dataset.n_test:
        return [(rows[: -dataset.n_test], rows[-dataset.n_test :])]
    if split.holdout is not None:
        return [_holdout(dataset, split.holdout, stream("folds", seed, repeat))]
    return _folds(dataset, rows, split.folds, "folds", seed, repeat)


def inner_rows(dataset: Dataset, train: Ints, folds: int, *, seed: int, repeat: int) -> list[tuple[Ints, Ints]]:
    """Folds within ``train`` for choosing a model, as positions in the dataset."""
    return _folds(dataset, train, folds, "inner folds", seed, repeat)


def share_of_rows(dataset: Dataset, train: Ints, share: float, *, seed: int, repeat: int, fold: int) -> Ints:
    """That share of the distinct training rows, stratified, or of the groups. More are kept if a class needs them.

    A larger share holds every smaller one. Each fold draws its own, so the folds' spread shows the luck of the draw.
    """
    if share == 1:
        return train
    labels, groups = dataset.labels[train], dataset.groups_of(train)
    _, first, units = np.unique(train if groups is None else groups, return_index=True, return_inverse=True)
    rng = stream("train share", seed, repeat, fold)
    order = stratified_order(labels[first], rng) if dataset.groups is None else rng.permutation(len(first))
    ranks = np.argsort(order)[units]
    first_of_class = [ranks[labels == label].min() for label in np.unique(labels)]
    return train[(ranks < round(share * len(order))) | np.isin(ranks, first_of_class)]


def check_split(dataset: Dataset, split: Split) -> list[str]:
    """What the user should know about splitting this dataset. Raises InputError if it cannot be split."""
    pairs = split_rows(dataset, split, seed=0, repeat=0)
    if any(np.ptp(dataset.labels[train]) == 0 for train, _ in pairs):
        raise InputError(
            f"dataset {dataset.name!r}: a training part would hold a single class; "
            f"two classes need more rows{'' if dataset.groups is None else ', in more than one group'}"
            + _copies_advice(dataset)
        )
    if dataset.n_test:
        return _fixed_test_notes(dataset, *pairs[0])
    counts = class_counts(dataset)
    notes = []
    if split.holdout is None:
        if len(small := np.flatnonzero(counts < split.folds)):
            notes.append(
                f"classes with fewer rows than the {split.folds} folds: {_classes_with_counts(dataset, small)}; "
                "where a class is absent from the training part, its test rows count as wrong"
            )
        if len(small) == len(counts) and dataset.groups is None:
            notes.append("every class is smaller than the number of folds, so the folds are not stratified")
    elif len(small := np.flatnonzero(counts * split.holdout < 1)):
        notes.append(f"classes too small to be in every test part: {_classes_with_counts(dataset, small)}")
    if dataset.groups is not None:
        groups_per_class = np.bincount(np.unique(np.column_stack([dataset.labels, dataset.groups]), axis=0)[:, 0])
        if len(confined := np.flatnonzero(groups_per_class == 1)):
            named = _classes_with_counts(dataset, confined)
            notes.append(f"classes within one group, never both trained on and tested: {named}")
    return notes


def class_counts(dataset: Dataset) -> Ints:
    """Each class's rows outside a fixed test set. Copies count once, unless there are groups."""
    labels = dataset.labels[: len(dataset.labels) - dataset.n_test]
    if dataset.tied is not None and dataset.groups is None:
        labels = np.unique(labels * len(dataset.tied) + dataset.tied[: len(labels)]) // len(dataset.tied)
    return np.bincount(labels, minlength=len(dataset.class_names))


def _copies_advice(dataset: Dataset) -> str:
    return "" if dataset.tied is None else ". Identical rows stay in one fold, unless you set copies: apart"


def _fixed_test_notes(dataset: Dataset, train: Ints, test: Ints) -> list[str]:
    notes = [f"the fixed test set of {len(test):,} rows takes the place of folds"]
    if len(unseen := np.setdiff1d(dataset.labels[test], dataset.labels[train])):
        named = _classes_with_counts(dataset, unseen)
        notes.append(f"classes found only in the test set, which count as wrong: {named}")
    if dataset.groups is not None and len(shared := np.intersect1d(dataset.groups[train], dataset.groups[test])):
        notes.append(f"groups with rows in both the training set and the test set: {len(shared):,}")
    return notes


def _classes_with_counts(dataset: Dataset, classes: Ints) -> str:
    counts = np.bincount(dataset.labels) if dataset.n_test else class_counts(dataset)
    return listing((f"{dataset.class_names[code]!r} ({counts[code]})" for code in classes), _NAMED_CLASSES)


def _holdout(dataset: Dataset, share: float, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Hold out that share of the distinct rows, stratified, or of the groups."""
    if not 0 < share < 1:
        raise InputError(f"holdout must lie between 0 and 1, not {share}")
    rows = np.arange(len(dataset.labels))
    units = rows if (groups := dataset.groups_of(rows)) is None else groups
    distinct, first = np.unique(units, return_index=True)
    stratified = dataset.groups is None
    order = distinct[stratified_order(dataset.labels[first], rng)] if stratified else rng.permutation(distinct)
    held = max(1, round(share * len(order)))
    if held == len(order):
        raise InputError(f"dataset {dataset.name!r}: holdout={share} leaves nothing to train on; lower it")
    tested = np.isin(units, order[-held:])
    return np.flatnonzero(~tested), np.flatnonzero(tested)


def _folds(
    dataset: Dataset, rows: Ints, folds: int, purpose: Purpose, seed: int, repeat: int
) -> list[tuple[Ints, Ints]]:
    units = np.arange(len(rows)) if (groups := dataset.groups_of(rows)) is None else groups
    if dataset.groups is not None:
        assign, unit = _assign_groups, "groups"
    else:
        assign, unit = (_assign_rows, "rows") if groups is None else (_assign_copies, "distinct rows")
    if not 2 <= folds <= (most := np.count_nonzero(np.bincount(units))):
        raise InputError(
            f"dataset {dataset.name!r}: cannot make {folds} {purpose} from {most} {unit}; "
            f"there must be at least 2, and no more than the {unit}{_copies_advice(dataset)}"
        )
    fold_of = _assign(assign, np.array([dataset.labels[rows], units], np.intp).tobytes(), folds, purpose, seed, repeat)
    return [(rows[fold_of != fold], rows[fold_of == fold]) for fold in range(folds)]


# Cached because every fold of a configuration asks for the same split, which costs more than a small solve. The
# labels and the groups are passed as bytes, which can be hashed.
@lru_cache(maxsize=16)
def _assign(assign: Callable[..., Ints], rows: bytes, folds: int, purpose: Purpose, seed: int, repeat: int) -> Ints:
    """The fold in which each row is tested."""
    return assign(*np.frombuffer(rows, np.intp).reshape(2, -1), folds, stream(purpose, seed, repeat))


def _assign_rows(labels: Ints, groups: Ints, folds: int, rng: np.random.Generator) -> Ints:
    """Deal the rows to the folds, class by class.

    Stored results need the very folds of scikit-learn's ``StratifiedKFold``, which takes half a second to import.
    """
    random, dealt = np.random.RandomState(int(rng.integers(2**32))), np.arange(len(labels)) % folds
    fold_of, start = np.empty_like(labels), 0
    if np.bincount(labels).max() < folds:  # too few to stratify, so as ``KFold`` does
        fold_of[random.permutation(len(labels))] = np.sort(dealt)
        return fold_of
    for label in dict.fromkeys(labels.tolist()):
        count = int(np.count_nonzero(rows := labels == label))
        fold_of[rows] = random.permutation(np.sort(dealt[start : start + count]))
        start += count
    return fold_of


def _assign_copies(labels: Ints, groups: Ints, folds: int, rng: np.random.Generator) -> Ints:
    """Put each row with its copies in the fold that so far has the least of its class, the most copied rows first.

    Single rows come last and level the folds. ``_assign_groups`` would leave them less even, and is far slower.
    """
    _, first, row_codes, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    order = np.lexsort((rng.random(len(sizes)), -sizes))
    fold_of, totals = np.empty_like(sizes), [0] * folds
    for label in np.unique(labels):
        emptiest = sorted((0, total, fold) for fold, total in enumerate(totals))  # a heap, by the rows of this class
        for code in order[labels[first[order]] == label].tolist():
            (count, _, fold), size = emptiest[0], int(sizes[code])
            fold_of[code], totals[fold] = fold, totals[fold] + size
            heapq.heapreplace(emptiest, (count + size, totals[fold], fold))
    return fold_of[row_codes]


def _assign_groups(labels: Ints, groups: Ints, folds: int, rng: np.random.Generator) -> Ints:
    """Put each group, in random order, in the fold that so far has the least of the group's classes.

    StratifiedGroupKFold is not used because it sorts the groups by their class counts, so unequal groups would get
    the same folds on every repeat.
    """
    members = np.split(np.argsort(groups, kind="stable"), np.unique(groups, return_counts=True)[1].cumsum()[:-1])
    totals = np.maximum(np.bincount(labels), 1)
    filled = np.zeros((folds, len(totals)))
    fold_of = np.empty_like(labels)
    for group in rng.permutation(len(members)):
        counts = np.bincount(labels[members[group]], minlength=len(totals))
        # The inner product of the group's and each fold's shares of the classes. Ties go to the smallest fold.
        overlap = (filled * counts / totals**2).sum(axis=1)
        fold = np.lexsort((filled.sum(axis=1), overlap))[0]
        filled[fold] += counts
        fold_of[members[group]] = fold
    return fold_of
