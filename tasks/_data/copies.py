"""Copies: identical rows that chance does not explain. They inflate every score if one is trained on and one tested."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import bdtrc

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Bools, Features, Floats, Ints
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.doubts import in_doubt
from marginbench.tasks._data.kinds import FEW_VALUES
from marginbench.tasks._data.sampling import take_rows
from marginbench.tasks._data.spec import DatasetSpec

# A wider table's columns are compared in this many bands of neighbours, which bounds the time.
_BANDS = 16
# Columns that depend on each other repeat more often than is estimated, so chance is granted this many times the odds.
_ALLOWANCE = 4
_SIGNIFICANCE = 0.01


def with_copies(dataset: Dataset, spec: DatasetSpec) -> Dataset:
    """The dataset with its copies tied together. Where the entry says ``together``, all identical rows are copies."""
    if spec.copies == "apart" or not (dataset.sequences or dataset.features.size):
        return dataset
    bands, labels = _band_hashes(dataset), dataset.labels
    # Identical rows get one code.
    row_codes, n_train = _codes(bands.sum(axis=1)), len(labels) - dataset.n_test
    if spec.copies is None:
        row_codes = _codes(np.where(_are_blank(dataset, bands), -1 - np.arange(len(row_codes)), row_codes))
    if not (repeats := len(row_codes) - row_codes.max() - 1):
        return dataset
    recurs = np.isin(row_codes[n_train:], row_codes[:n_train])
    if recurs.any() and spec.copies == "together":
        return with_copies(_without_training_rows(dataset, np.isin(row_codes[:n_train], row_codes[n_train:])), spec)
    if recurs.any() and _beyond_chance(recurs, labels[n_train:], bands, n_train / len(labels)):
        raise in_doubt(
            f"{dataset.source}: {recurs.sum():,} of the {dataset.n_test:,} test rows are also training rows, which is "
            "more than chance explains. copies: together leaves them out of training; copies: apart keeps them",
            copies="together",
        )
    if spec.copies is None and not _beyond_chance(np.bincount(row_codes)[row_codes] > 1, labels, bands, 1):
        note = f"rows that repeat an earlier one, as chance explains: {repeats:,}"
        return dataset if spec.shipped else replace(dataset, notes=(*dataset.notes, note))
    tied = row_codes if dataset.groups is None else _joined(row_codes, dataset.groups)
    if dataset.groups is not None and tied.max() + 1 == len(np.unique(dataset.groups)):
        return dataset  # the groups keep them together already
    note = f"rows that repeat an earlier one, and stay in one fold with it: {repeats:,}"
    return replace(dataset, tied=tied, notes=(*dataset.notes, note))


def _are_blank(dataset: Dataset, bands: np.ndarray) -> Bools:
    """The rows of only zeros or only missing cells. They hold no measurement that could have been copied."""
    are_blank = ~bands.any(axis=1) & (not dataset.categories)
    if isinstance(dataset.features, np.ndarray) and not dataset.sequences:
        are_blank |= np.isnan(dataset.features).all(axis=1)
    return np.asarray(are_blank)


def _without_training_rows(dataset: Dataset, left_out: Bools) -> Dataset:
    if len(np.unique(dataset.labels[: len(left_out)][~left_out])) < 2:
        raise InputError(
            f"{dataset.source}: without the rows that are also test rows, too few are left to train on; "
            "give another test file, or set copies: apart"
        )
    kept = take_rows(dataset, np.delete(np.arange(len(dataset.labels)), np.flatnonzero(left_out)))
    return replace(kept, notes=(*dataset.notes, f"training rows left out, as they are test rows: {left_out.sum():,}"))


def _beyond_chance(has_twin: Bools, labels: Ints, bands: np.ndarray, share: float) -> bool:
    """Whether more rows have a twin than chance explains, in all or in one class, which may have been oversampled.

    ``has_twin`` and ``labels`` are of the table's last rows, and twins were sought in that ``share`` of all its rows.
    """
    _, first, row_codes, counts = np.unique(
        bands.sum(axis=1), return_index=True, return_inverse=True, return_counts=True
    )
    # One column has no others to be judged by. Nor can a few different rows be told from categories.
    if bands.shape[1] == 1 or len(counts) <= FEW_VALUES:
        return False

    def by_class(values: Floats | Bools) -> Floats:
        return np.append(np.bincount(labels, values), values.sum())

    chances = (-np.expm1(-share * twins)[row_codes[-len(labels) :]] for twins in _expected_twins(bands[first], counts))
    expected, found, rows = np.max(list(map(by_class, chances)), axis=0), by_class(has_twin), by_class(labels >= 0)
    granted = _ALLOWANCE * expected / np.maximum(rows + (_ALLOWANCE - 1) * expected, 1)
    # A binomial test of pairs, since rows gain their twins two at a time.
    p_values = bdtrc(np.ceil(found / 2) - 1, np.ceil(rows / 2).astype(int), np.minimum(granted, 1))
    return bool((p_values < _SIGNIFICANCE / len(p_values)).any())


def _expected_twins(bands: np.ndarray, counts: Ints) -> Iterator[Floats]:
    """How many twins chance would give each distinct row, judged by each of several parts of the columns.

    Chance also makes near twins, which differ from a row only within the part, and copying makes none. So the estimate
    is the near twins times the odds, among the remaining rows, of agreeing with it within the part. The other columns
    may depend on each other in any way. A part is one band, or all bands up to one, which suits one-hot indicators.
    """
    whole = bands.sum(axis=1)
    for at, part in enumerate((*bands.T, *bands.cumsum(axis=1).T[1:-1])):
        agreeing, near = (np.bincount(codes, counts)[codes] - counts for codes in map(_codes, (part, whole - part)))
        # A single band is granted one more pair. In a small table none may agree in it, though the odds are not 0.
        unseen = 2 / counts.sum() if at < bands.shape[1] else 0
        yield near * (agreeing + unseen) / np.maximum(counts.sum() - counts - near - agreeing, 1)


def _band_hashes(dataset: Dataset) -> np.ndarray:
    """A 64-bit hash of each row in each band of columns. The hash of several bands is their sum, and of zeros 0."""
    features = _letters(dataset.sequences) if dataset.sequences else dataset.features
    weights = pd.util.hash_array(np.arange(1, features.shape[1] + 1)) | np.uint64(1)
    ends = np.linspace(0, len(weights), min(len(weights), _BANDS) + 1).astype(int)
    return np.column_stack([_cell_hashes(features[:, start:end]) @ weights[start:end] for start, end in pairwise(ends)])


def _cell_hashes(cells: Features) -> np.ndarray | sparse.csr_array:
    if not isinstance(cells, np.ndarray):
        return sparse.csr_array((_cell_hashes(cells.data), cells.indices, cells.indptr), shape=cells.shape)
    # Equal values must have equal bytes: adding zero turns -0.0 into 0.0, and every kind of NaN becomes inf.
    return pd.util.hash_array(np.where(np.isnan(cells), np.inf, cells + 0.0).ravel()).reshape(cells.shape)


def _letters(sequences: tuple[str, ...]) -> sparse.csr_array:
    """The sequences as a table, with a column for each position."""
    letters = np.frombuffer("".join(sequences).encode("utf-32-le"), "<u4")
    positions = np.concatenate([np.arange(len(sequence)) for sequence in sequences])
    return sparse.csr_array((letters.astype(float), positions, np.cumsum([0, *map(len, sequences)])))


def _codes(values: np.ndarray) -> Ints:
    """The values numbered in order of first appearance."""
    return pd.factorize(values)[0]


def _joined(row_codes: Ints, groups: Ints) -> Ints:
    """The groups, with those that share a row made one."""
    links = sparse.coo_array(
        (np.ones(len(row_codes)), (row_codes, len(row_codes) + groups)), shape=(2 * len(row_codes),) * 2
    )
    return _codes(connected_components(links, directed=False)[1][row_codes])
