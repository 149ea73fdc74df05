"""Ranking methods across datasets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.statistics import ALPHA, holm, mean_ranks, signed_rank_p_value
from marginbench.tasks._common.types import Bools, Floats
from marginbench.tasks._declarations.measures import ACCURACY, Measure

_MOST_PAIRED_SETS = 100  # `shared_scores` tries pairs of at most this many sets of methods, to bound its time


@dataclass(frozen=True, kw_only=True, eq=False)
class RankComparison:
    """Methods ranked across datasets under one ``condition``, the best mean rank first, and each tested against it.

    Attributes:
        formulations, ranks: Those of each method.
        p_values: Wilcoxon's test that the first is ahead of each of the others, on that pair's scores alone.
        left_out: The datasets that repeat an earlier one's table, and the datasets and methods that ``shared_scores``
            could not keep.
    """

    condition: str
    methods: list[str]
    formulations: list[str]
    ranks: Floats
    p_values: Floats
    n_datasets: int
    left_out: list[str]

    @property
    def corrected_p_values(self) -> Floats:
        return holm(self.p_values)

    @property
    def behind(self) -> list[str]:
        """The methods that are significantly behind the first, with Holm's correction."""
        return [name for name, p in zip(self.methods[1:], self.corrected_p_values, strict=True) if p < ALPHA]


def claims_across_conditions(ranked: Sequence[RankComparison]) -> tuple[Bools, Bools]:
    """Whether each ranking's first beats all the others, and whether some, with Holm's correction over the rankings."""
    beats_all = holm([comparison.p_values.max() for comparison in ranked]) < ALPHA
    return beats_all, holm([comparison.corrected_p_values.min() for comparison in ranked]) < ALPHA


def rankable(summary: pd.DataFrame, metric: Measure) -> pd.DataFrame:
    """The rows of the conditions with several datasets and methods, without methods that cannot give the metric.

    ``summary`` comes from ``with_conditions``.
    """
    summary = summary[summary[metric.name].notna() | (summary["models"] == 0)]
    by_condition = summary.groupby("condition", sort=False)
    several = (by_condition["dataset"].transform("nunique") > 1) & (by_condition["method"].transform("nunique") > 1)
    columns = ["condition", "dataset", "dataset_content", "method", "formulation", "models", "planned", "recorded"]
    return summary.loc[several, [*columns, metric.name]]


def rank_comparisons(summary: pd.DataFrame, metric: Measure = ACCURACY) -> Iterator[RankComparison]:
    """A ranking for each condition in which two methods have finished on the same two datasets.

    ``summary`` comes from ``with_conditions``. Noise levels and seeds of one dataset never count as further datasets.
    """
    for condition, rows in rankable(summary, metric).groupby("condition", sort=False):
        every = ranking_scores(rows, metric)
        scores = shared_scores(every)
        if min(scores.shape) < 2 or not scores.to_numpy().any():
            continue
        values = scores.to_numpy(dtype=float)
        ranks = mean_ranks(values)
        first, *others = order = np.lexsort((-values.mean(axis=0), ranks))
        formulations = dict(zip(rows["method"], rows["formulation"], strict=True))
        lacking = every.columns.difference(scores.columns, sort=False)
        yield RankComparison(
            condition=str(condition),
            methods=list(scores.columns[order]),
            formulations=[formulations[name] for name in scores.columns[order]],
            ranks=ranks[order],
            p_values=np.array([signed_rank_p_value(values[:, first] - values[:, other]) for other in others]),
            n_datasets=len(scores),
            left_out=[*rows["dataset"][~rows["dataset"].isin(scores.index)].unique(), *lacking],
        )


def ranking_scores(summary: pd.DataFrame, metric: Measure) -> pd.DataFrame:
    """How much better one condition's scores are than the metric's worst, with datasets down and methods across.

    A fold that gave no model has that worst value. A method that has not finished on a dataset, or that cannot give
    the metric there, has NaN. Datasets that hold the same table share the line of the first, with their mean.
    """
    above_worst = (metric.sign * (summary[metric.name] - metric.worst)).mask(summary["models"] == 0, 0)
    score = above_worst * summary["models"] / summary["planned"].astype(float)
    finished = score.where(summary["recorded"] >= summary["planned"])
    table = summary["dataset"].groupby(summary["dataset_content"]).transform("first").fillna(summary["dataset"])
    return finished.groupby([table, summary["method"]]).mean().unstack()


def shared_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """The largest part of (datasets, methods) scores in which every method has a score on every dataset.

    A part with at least two datasets and two methods is preferred to any other. Only some sets of methods are tried:
    those that two datasets share, and those that ran wherever one method did.
    """
    known = scores.notna().to_numpy()
    if known.all():
        return scores
    sets = np.unique(known, axis=0)
    candidates = [first & second for first, second in combinations_with_replacement(sets[-_MOST_PAIRED_SETS:], 2)]
    candidates += [known[column].all(axis=0) for column in known.T if column.any()]

    def size(methods: Any) -> tuple[bool, bool, int, int]:
        across, down = int(methods.sum()), int(known[:, methods].all(axis=1).sum())
        return min(across, down) > 1, across > 1, across * down, across

    methods = max(candidates, key=size)
    return scores.loc[known[:, methods].all(axis=1), methods]
