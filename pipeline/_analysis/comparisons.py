"""Which method is best by a metric: paired tests on one dataset's folds, and ranks across datasets."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.frames import records
from marginbench._analysis.labels import DATA_LABELS, group_numbers, method_names, settings, varying
from marginbench._analysis.statistics import ALPHA, Estimate, Ranking, corrected_mean, holm, rank_methods
from marginbench._store.row_table import Rows
from marginbench.tasks._families._base.measure import Measure
from marginbench.tasks._worker.measures import ACCURACY


@dataclass(frozen=True, kw_only=True, eq=False)
class PairedDifference:
    """One method's score minus the leader's, on the folds where both have one.

    ``summary`` is the method's row of the summary. ``p_value`` has Holm's correction.
    """

    summary: Mapping[Any, Any]
    difference: Estimate
    n_folds: int
    p_value: float

    @property
    def significantly_worse(self) -> bool:
        return self.p_value < ALPHA and self.difference.value < 0


@dataclass(frozen=True, kw_only=True, eq=False)
class PairedComparison:
    """Methods that ran on the same folds, each tested against the leader: the one with the best mean score."""

    leader: Mapping[Any, Any]
    others: list[PairedDifference]

    @property
    def leader_beats_all(self) -> bool:
        return all(other.significantly_worse for other in self.others)


@dataclass(frozen=True, kw_only=True, eq=False)
class RankComparison:
    """Methods ranked across datasets under one ``condition``. ``formulations`` is parallel to ``methods``."""

    condition: str
    methods: list[str]
    formulations: list[str]
    n_datasets: int
    ranking: Ranking


def with_conditions(summary: pd.DataFrame) -> pd.DataFrame:
    """The summary with two more columns: ``condition``, shared by the rows to compare, and ``method``, their names.

    A condition is the data's settings, and the kernel too if each kernel was given to several methods. A classifier
    that uses no kernel then appears under every kernel.
    """
    names = varying(summary)
    conditions = [name for name in names if name in DATA_LABELS]
    on_kernels = summary[summary["kernel"].notna()]
    formulations_per_kernel = (
        on_kernels["formulation"].groupby(group_numbers(on_kernels, [*DATA_LABELS, "kernel"])).nunique()
    )
    if "kernel" in names and (formulations_per_kernel > 1).all():
        kernels = on_kernels[[*DATA_LABELS, "kernel"]].drop_duplicates()
        under_each_kernel = (
            summary[summary["kernel"].isna()].drop(columns="kernel").merge(kernels, on=list(DATA_LABELS), how="left")
        )
        summary, conditions = (
            pd.concat([on_kernels, under_each_kernel[summary.columns]], ignore_index=True),
            [*conditions, "kernel"],
        )
    return summary.assign(
        condition=[settings(row, conditions) for row in records(summary)],
        method=method_names(summary, [name for name in names if name not in conditions]),
    )


def paired_comparisons(
    summary: pd.DataFrame, rows: Rows, metric: Measure[Any] = ACCURACY
) -> Iterator[PairedComparison]:
    """A comparison for each dataset and condition in which at least two methods have scores.

    ``summary`` comes from ``with_conditions``.
    """
    scored = rows.loc[rows["has_model"] & rows[metric.name].notna(), ["configuration", "repeat", "fold", metric.name]]
    fold_numbers = group_numbers(scored, ["repeat", "fold"]).to_numpy()
    positions, scores = scored.groupby("configuration").indices, scored[metric.name].to_numpy()
    summary = summary[summary[metric.name].notna()]
    summary = summary.assign(comparison=group_numbers(summary, [*DATA_LABELS, "condition"]))
    # Prefer a complete configuration as the leader: a mean over only the folds that finished may be biased.
    summary = summary.sort_values(
        ["comparison", "complete", metric.name], ascending=[True, False, False], kind="stable"
    )
    for _, (leader, *other_rows) in groupby(records(summary), key=itemgetter("comparison")):
        if not other_rows:
            continue
        ours, differences = positions[leader["configuration"]], []
        for other in other_rows:
            theirs = positions[other["configuration"]]
            _, first, second = np.intersect1d(fold_numbers[ours], fold_numbers[theirs], return_indices=True)
            differences.append(scores[theirs[second]] - scores[ours[first]])
        test_ratio = leader["n_test"] / leader["n_train"]
        estimates = [corrected_mean(values, test_ratio, leader[metric.steps]) for values in differences]
        # The data chose the leader, so Holm's correction counts every pair of methods, not only the leader's.
        p_values = holm(
            [estimate.p_value() for estimate in estimates], unseen=len(other_rows) * (len(other_rows) - 1) // 2
        )
        others = [
            PairedDifference(summary=other, difference=estimate, n_folds=len(values), p_value=p_value)
            for other, estimate, values, p_value in zip(other_rows, estimates, differences, p_values, strict=True)
        ]
        yield PairedComparison(leader=leader, others=others)


def rank_comparisons(summary: pd.DataFrame, metric: Measure[Any] = ACCURACY) -> Iterator[RankComparison]:
    """A ranking for each condition, of the methods planned on all its datasets, over the datasets that finished.

    ``summary`` comes from ``with_conditions``. A fold that gave no model has the metric's worst value, and a method
    that cannot give the metric is left out. Noise levels and seeds of one dataset never count as further datasets.
    """
    summary = summary[summary[metric.name].notna() | (summary["models"] == 0)]
    above_worst = (summary[metric.name] - metric.least).fillna(0)
    score = above_worst * summary["models"] / summary["planned"].astype(float)
    summary = summary.assign(score=score.where(summary["recorded"] >= summary["planned"]))
    by_condition = summary.groupby("condition", sort=False)
    # Left out here and not one by one, since a sweep over seeds has very many conditions.
    several = (by_condition["dataset"].transform("nunique") > 1) & (by_condition["method"].transform("nunique") > 1)
    rankable = summary.loc[several, ["condition", "dataset", "method", "formulation", "score"]]
    for condition, own in rankable.groupby("condition", sort=False):
        everywhere = own[own.groupby("method")["dataset"].transform("nunique") == own["dataset"].nunique()]
        scores = everywhere.groupby(["dataset", "method"])["score"].mean().unstack().dropna()
        if min(scores.shape) < 2 or not scores.to_numpy().any():
            continue
        formulations = dict(zip(own["method"], own["formulation"], strict=True))
        yield RankComparison(
            condition=condition,
            methods=list(scores.columns),
            formulations=[formulations[name] for name in scores.columns],
            n_datasets=len(scores),
            ranking=rank_methods(scores.to_numpy(dtype=float)),
        )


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
