"""Telling that two datasets are one table, so that a test across datasets counts it once."""

import hashlib

import numpy as np

from marginbench.tasks._data.dataset import Dataset


def content_digest(dataset: Dataset) -> str:
    """A hash of each class's examples. Unlike ``Dataset.digest``, it ignores their order, groups and split."""
    features = dataset.features
    if isinstance(features, np.ndarray):
        features = np.nan_to_num(features)
        for column in dataset.categories:  # their codes follow the order of the rows, and their counts do not
            codes = features[:, column].astype(int)
            features[:, column] = np.bincount(codes)[codes] * ~np.isnan(dataset.features[:, column])
    # One number stands for each row. Single precision drops the last bits, which may depend on the row's position.
    with np.errstate(over="ignore"):
        rows = (features @ np.sin(np.arange(1, features.shape[1] + 1))).astype("<f4")
    if dataset.sequences is not None:
        rows = np.array([hashlib.sha256(sequence.encode()).digest() for sequence in dataset.sequences])
    classes = (np.sort(rows[dataset.labels == code]) for code in range(len(dataset.class_names)))
    digests = sorted(hashlib.sha256(examples.tobytes()).digest() for examples in classes)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]
