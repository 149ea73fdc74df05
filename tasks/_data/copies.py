"""Identical rows, which inflate every score if one is trained on and another tested."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from marginbench.tasks._common.types import Features
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.spec import DatasetSpec


def with_copies(dataset: Dataset, spec: DatasetSpec) -> Dataset:
    return dataset if spec.shipped else replace(dataset, notes=(*dataset.notes, *duplicate_notes(dataset)))


def duplicate_notes(dataset: Dataset) -> Iterator[str]:
    """A note on repeated rows, such as oversampling leaves. Testing on a training row inflates every accuracy."""
    if not (dataset.sequences or dataset.features.size):
        return
    unit, rows = ("sequences", dataset.sequences) if dataset.sequences else ("rows", _row_bytes(dataset.features))
    hashes = np.fromiter(map(hash, rows), dtype=np.int64)
    if dataset.n_test:
        if shared := np.isin(hashes[-dataset.n_test :], hashes[: -dataset.n_test]).sum():
            yield f"test {unit} that are also in the training set: {shared:,}"
    elif repeats := len(hashes) - len(np.unique(hashes)):
        yield f"{unit} that repeat an earlier one, and may be both trained on and tested: {repeats:,}"


def _row_bytes(features: Features) -> Iterator[bytes]:
    if isinstance(features, np.ndarray):
        return map(np.ndarray.tobytes, features)
    rows = (slice(*ends) for ends in pairwise(features.indptr))
    return (features.indices[row].tobytes() + features.data[row].tobytes() for row in rows)
