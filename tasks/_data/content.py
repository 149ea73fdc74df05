"""Telling that two datasets are one table, so that a test across datasets counts it once."""

import hashlib

import numpy as np

from marginbench.tasks._data.dataset import Dataset


def content_digest(dataset: Dataset) -> str:
    """A hash of each class's examples, whatever the order of the rows and the columns, the groups and the split.

    A sample has that of its whole table. It is empty if the dataset holds only labels.
    """
    if dataset.sample_of or not (dataset.features.shape[1] or dataset.sequences):
        return dataset.sample_of
    if dataset.sequences:
        rows = np.array([hashlib.sha256(sequence.encode()).digest() for sequence in dataset.sequences])
    else:
        rows = _row_numbers(dataset)
    classes = (np.sort(rows[dataset.labels == code]) for code in range(len(dataset.class_names)))
    digests = sorted(hashlib.sha256(examples.tobytes()).digest() for examples in classes)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]


def _row_numbers(dataset: Dataset) -> np.ndarray:
    """One number to stand for each row: a sum of its values, each weighted by what its column holds."""
    features = dataset.features
    if isinstance(features, np.ndarray):
        features = np.nan_to_num(features)
        for column in dataset.categories:  # their codes follow the order of the rows, and their counts do not
            codes = features[:, column].astype(int)
            features[:, column] = np.bincount(codes)[codes] * ~np.isnan(dataset.features[:, column])
    values = abs(np.sin(features) if isinstance(features, np.ndarray) else features.sin())
    # Single precision drops the last bits, which depend on the order of a sum.
    weights = 2 + np.sin(values.sum(axis=0).astype("<f4"))
    return (values @ np.ravel(weights).astype(float)).astype("<f4")
