"""Ranking methods across datasets."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.statistics import ALPHA, Ranking, rank_methods
from marginbench.tasks._families._base.measure import Measure
from marginbench.tasks._worker.measures import ACCURACY

_MOST_PAIRED_SETS = 100  # `shared_scores` tries pairs of at most this many sets of methods, to bound its time


@dataclass(frozen=True, kw_only=True, eq=False)
class RankComparison:
    """Methods ranked across datasets under one ``condition``. ``formulations`` is parallel to ``methods``.

    The datasets and methods that are left out are those that ``shared_scores`` could not keep.
    """

    condition: str
    methods: list[str]
    formulations: list[str]
    n_datasets: int
    ranking: Ranking
    datasets_left_out: list[str]
    methods_left_out: list[str]


def rankable(summary: pd.DataFrame, metric: Measure[Any]) -> pd.DataFrame:
    """The rows of the conditions with several datasets and methods, without methods that cannot give the metric.

    ``summary`` comes from ``with_conditions``.
    """
    summary = summary[summary[metric.name].notna() | (summary["models"] == 0)]
    by_condition = summary.groupby("condition", sort=False)
    several = (by_condition["dataset"].transform("nunique") > 1) & (by_condition["method"].transform("nunique") > 1)
    columns = ["condition", "dataset", "method", "formulation", metric.name, "models", "planned", "recorded"]
    return summary.loc[several, columns]


def rank_comparisons(summary: pd.DataFrame, metric: Measure[Any] = ACCURACY) -> Iterator[RankComparison]:
    """A ranking for each condition in which two methods have finished on the same two datasets.

    ``summary`` comes from ``with_conditions``. Noise levels and seeds of one dataset never count as further datasets.
    """
    for condition, own in rankable(summary, metric).groupby("condition", sort=False):
        every = ranking_scores(own, metric)
        scores = shared_scores(every)
        if min(scores.shape) < 2 or not scores.to_numpy().any():
            continue
        formulations = dict(zip(own["method"], own["formulation"], strict=True))
        yield RankComparison(
            condition=str(condition),
            methods=list(scores.columns),
            formulations=[formulations[name] for name in scores.columns],
            n_datasets=len(scores),
            ranking=rank_methods(scores.to_numpy(dtype=float)),
            datasets_left_out=list(every.index.difference(scores.index, sort=False)),
            methods_left_out=list(every.columns.difference(scores.columns, sort=False)),
        )


def ranking_scores(summary: pd.DataFrame, metric: Measure[Any]) -> pd.DataFrame:
    """One condition's scores above the metric's worst value, with datasets down and methods across.

    A fold that gave no model has that worst value. A method that has not finished on a dataset, or that cannot give
    the metric there, has NaN.
    """
    above_worst = (summary[metric.name] - metric.least).mask(summary["models"] == 0, 0)
    score = above_worst * summary["models"] / summary["planned"].astype(float)
    finished = score.where(summary["recorded"] >= summary["planned"])
    return finished.groupby([summary["dataset"], summary["method"]]).mean().unstack()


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


def cliques(ranking: Ranking) -> list[tuple[float, float]]:
    """The bars of a critical-difference diagram, as (lowest, highest) mean ranks.

    Each spans a maximal group of neighbouring methods among which no difference is significant.
    """
    order = np.argsort(ranking.ranks, kind="stable")
    alike = (ranking.pairwise[np.ix_(order, order)] >= ALPHA) | (ranking.p_value >= ALPHA)
    intervals, reached = [], 0
    for start in range(len(order)):
        end = max(start, reached)
        while end + 1 < len(order) and alike[end + 1, start : end + 1].all():
            end += 1
        if end > max(start, reached):
            intervals.append((float(ranking.ranks[order[start]]), float(ranking.ranks[order[end]])))
        reached = end
    return intervals
