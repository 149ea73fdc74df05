"""A fold's confusion matrix, which the ledger stores so that new measures can be computed for old results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from marginbench.tasks._common.types import Ints


@dataclass(frozen=True, kw_only=True, eq=False)
class Confusion:
    """The cells that are not zero: ``counts[i]`` test examples of class ``true[i]`` were called ``predicted[i]``.

    Classes are numbered as the dataset's ``class_names``. A scikit-learn metric takes these three arrays as ``y_true``,
    ``y_pred`` and ``sample_weight``.
    """

    true: Ints
    predicted: Ints
    counts: Ints

    @classmethod
    def of_labels(cls, true: Ints, predicted: Ints) -> Self:
        width = int(predicted.max()) + 1
        pairs, counts = np.unique(true * width + predicted, return_counts=True)
        return cls(true=pairs // width, predicted=pairs % width, counts=counts)

    @classmethod
    def of_cells(cls, cells: Sequence[Sequence[int]]) -> Self:
        true, predicted, counts = np.array(cells).T
        return cls(true=true, predicted=predicted, counts=counts)

    @property
    def cells(self) -> list[list[int]]:
        """[true, predicted, count] for each cell, as the ledger stores them."""
        return np.column_stack([self.true, self.predicted, self.counts]).tolist()

    def accuracy(self) -> float:
        return np.average(self.true == self.predicted, weights=self.counts)

    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have test examples."""
        correct, true, _ = self._totals
        return float(np.mean(correct[true > 0] / true[true > 0]))

    def f1_macro(self) -> float:
        """The mean F1 score of the classes that have test examples or were predicted."""
        correct, true, predicted = self._totals
        seen = true + predicted > 0
        return float(np.mean(2 * correct[seen] / (true + predicted)[seen]))

    def matthews_corrcoef(self) -> float:
        """The correlation of the true and the predicted classes. It is 0 if either is constant."""
        correct, true, predicted = self._totals
        total = true.sum()
        variances = (total**2 - true @ true) * (total**2 - predicted @ predicted)
        return (correct.sum() * total - true @ predicted) / np.sqrt(variances) if variances else 0.0

    def n_test_balanced(self) -> int:
        """The examples that there would be if every class had as few as the smallest."""
        true = self._totals[1]
        return int(np.count_nonzero(true) * true[true > 0].min())

    @cached_property
    def _totals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: its examples that were predicted correctly, all its examples, and all its predictions."""
        width = int(max(self.true.max(), self.predicted.max())) + 1
        return (
            np.bincount(self.true, self.counts * (self.true == self.predicted), width),
            np.bincount(self.true, self.counts, width),
            np.bincount(self.predicted, self.counts, width),
        )
