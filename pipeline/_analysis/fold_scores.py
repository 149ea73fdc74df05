"""One configuration's scores fold by fold, as the paired tests take them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from marginbench._analysis.statistics import UNSEEN_ROWS
from marginbench._store.columns import FIXED_TEST
from marginbench._store.row_table import Rows, parts_of
from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._declarations.class_totals import TRUE, class_totals, row_step, stacked
from marginbench.tasks._declarations.measures import Measure

_FOLD_BITS = 32  # a fold's id has its repeat above these


@dataclass(frozen=True, kw_only=True, eq=False)
class FoldScores:
    """The scores of some folds by one metric. Every array has one entry for each fold.

    Attributes:
        ids: Equal for the same fold of the same repeat, in any sweep.
        n_train: From ``whole_training_rows``.
        n_test_groups: NaN in a dataset without groups, and where they were not recorded.
        totals: Each fold's class totals, if the metric is pooled from them.
        row_outcomes: On a fixed test set, each repeat's ``RowOutcomes`` as text, or None where it recorded none.
    """

    metric: Measure
    ids: Ints
    values: Floats
    n_train: Floats
    n_test: Floats
    n_test_groups: Floats
    on_fixed_test: Bools
    totals: np.ndarray
    row_outcomes: np.ndarray

    @classmethod
    def of(cls, rows: Rows, metric: Measure, chosen: Bools) -> Self:
        """The scores in the ``chosen`` rows of the results, in their order."""
        names = ["repeat", "fold", "split", "n_train", "n_test", "n_test_groups", "row_outcomes", metric.name]
        folds = rows.loc[chosen, [*names, "train_share"]]
        totals = np.empty(len(folds), dtype=object)
        if metric.pooled:
            each = (fold for _, part in fold_totals(rows, chosen) for fold in part)
            totals = np.fromiter(each, dtype=object, count=len(folds))
        return cls(
            metric=metric,
            ids=(folds["repeat"].to_numpy(dtype=int) << _FOLD_BITS) + folds["fold"].to_numpy(dtype=int),
            values=folds[metric.name].to_numpy(dtype=float),
            n_train=whole_training_rows(folds),
            n_test=folds["n_test"].to_numpy(dtype=float),
            n_test_groups=folds["n_test_groups"].to_numpy(dtype=float),
            on_fixed_test=(folds["split"] == FIXED_TEST).to_numpy(dtype=bool),
            totals=totals,
            row_outcomes=folds["row_outcomes"].to_numpy(dtype=object),
        )

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, positions: Ints) -> Self:
        arrays = ("ids", "values", "n_train", "n_test", "n_test_groups", "on_fixed_test", "totals", "row_outcomes")
        return replace(self, **{name: getattr(self, name)[positions] for name in arrays})

    @cached_property
    def stacked_totals(self) -> Floats:
        return stacked(list(self.totals))

    @property
    def score(self) -> float:
        """The score of all these folds together."""
        pooled = self.metric.pooled
        return float(pooled(self.stacked_totals.sum(axis=0)) if pooled else self.values.mean())

    @property
    def tested(self) -> Floats:
        """An average fold's test rows of each class, if the metric is pooled."""
        return self.stacked_totals[:, TRUE].mean(axis=0)

    def step(self, among: Bools | bool = True) -> float:
        """How far one test row can move an average fold's score. Only the classes marked in ``among`` count."""
        pooled = self.metric.pooled
        return float(row_step(pooled, self.tested, among) if pooled else 1 / self.n_test.mean())

    def classes_unlike(self, other: "FoldScores") -> Bools | bool:
        """The classes in which the same folds of another model differ from these, or True for all if none does."""
        if not self.metric.pooled:
            return True
        first, second = np.split(stacked([*self.totals, *other.totals]), 2)
        unlike = (first != second).any(axis=(0, 1))[: len(self.tested)] & (self.tested > 0)
        return unlike if unlike.any() else True


class ScoreTable:
    """The ``FoldScores`` of each configuration among a sweep's rows, or among the ``chosen`` ones."""

    def __init__(self, rows: Rows, metric: Measure, chosen: Bools | bool = True) -> None:
        scored = (rows["has_model"] & rows[metric.name].notna()).to_numpy(dtype=bool, na_value=False) & chosen
        self._all = FoldScores.of(rows, metric, scored)
        self._positions = rows.loc[scored, ["configuration"]].groupby("configuration").indices

    def __getitem__(self, configuration: str) -> FoldScores:
        return self._all.take(np.asarray(self._positions.get(configuration, ()), dtype=int))


def whole_training_rows(rows: Rows) -> Floats:
    """Each fold's training rows before ``train_share`` is taken of them.

    The tests allow for overlap by the ratio of test rows to these. Samples of them overlap less, and need no more.
    """
    return rows["n_train"].to_numpy(dtype=float) / rows["train_share"].fillna(1).to_numpy(dtype=float)


def fold_totals(rows: Rows, chosen: Bools) -> Iterator[tuple[pd.Index, Floats]]:
    """The index and the class totals of the chosen rows, a few thousand at a time."""
    names = ["confusion", "class_areas"]
    for part in parts_of(rows, names, chosen):
        yield part.index, class_totals(*([lines or () for lines in part[name]] for name in names))


def fold_steps(score: Callable[[Floats], Floats], tested: Floats, fresh: Any, among: Bools | bool = True) -> Floats:
    """The ``test_rows`` of ``corrected_error`` for a pooled score: one over the most that a row moves a fold's score.

    ``tested`` has an average fold's rows of each class, and ``fresh`` is from ``fresh_folds``. Only the classes marked
    in ``among`` count. Each is taken to be a few rows larger, as in Wilson's interval. Otherwise a class of one row
    would widen the interval by more than that class can change the score.
    """
    rows = tested * np.asarray(fresh)[..., None]
    return 1 / (fresh * row_step(score, rows + UNSEEN_ROWS * (rows > 0), among))
