"""Accuracy, F1 and Matthews correlation of each class against the rest, from the ``confusion`` column."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from marginbench.tasks._declarations.class_totals import CORRECT, PREDICTED, TRUE, class_totals, widened

SCORES = ("accuracy", "F1", "MCC")


def class_scores(confusions: Iterable[list[list[int]]], n_classes: int) -> pd.DataFrame:
    """A row for each class, over the pooled folds. ``accuracy`` is the share of the class's own rows that are right.

    The scores of a class with no test rows are NaN. A correlation with a constant is 0, as in scikit-learn.
    """
    totals = widened(class_totals(list(confusions)).sum(axis=0), n_classes)
    n_correct, n_true, n_predicted, total = totals[CORRECT], totals[TRUE], totals[PREDICTED], totals[TRUE].sum()
    spread = np.sqrt(n_true * n_predicted * (total - n_true) * (total - n_predicted))
    n_true = np.where(n_true > 0, n_true, np.nan)
    correlation = (n_correct * total - n_true * n_predicted) / np.where(spread > 0, spread, np.inf)
    return pd.DataFrame(
        dict(zip(SCORES, (n_correct / n_true, 2 * n_correct / (n_true + n_predicted), correlation), strict=True))
    )
