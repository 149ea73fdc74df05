"""A fold's confusion matrix, from which its scores follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._declarations.class_totals import TRUE, class_totals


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

    def n_test_balanced(self) -> int:
        """The examples that there would be if every class had as few as the smallest."""
        true = self.totals[TRUE]
        return int(np.count_nonzero(true) * true[true > 0].min())

    @cached_property
    def totals(self) -> Floats:
        """What the scores in ``class_totals`` take."""
        return class_totals([self.cells])[0]
