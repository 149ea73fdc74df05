"""Accuracy, F1 and Matthews correlation of each class against the rest, from the ``confusion`` column."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

SCORES = ("accuracy", "F1", "MCC")


def class_scores(confusions: Iterable[list[list[int]]], n_classes: int) -> pd.DataFrame:
    """A row for each class, over the pooled folds. ``accuracy`` is the share of the class's own rows that are right.

    The scores of a class with no test rows are NaN. A correlation with a constant is 0, as in scikit-learn.
    """
    matrix = np.zeros((n_classes, n_classes))
    for confusion in confusions:
        for true, predicted, count in confusion:
            matrix[true, predicted] += count
    n_correct, n_true, n_predicted, total = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0), matrix.sum()
    spread = np.sqrt(n_true * n_predicted * (total - n_true) * (total - n_predicted))
    n_true = np.where(n_true > 0, n_true, np.nan)
    correlation = (n_correct * total - n_true * n_predicted) / np.where(spread > 0, spread, np.inf)
    return pd.DataFrame(
        dict(zip(SCORES, (n_correct / n_true, 2 * n_correct / (n_true + n_predicted), correlation), strict=True))
    )
