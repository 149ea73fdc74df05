"""Which method is most accurate: paired tests on one dataset's folds, and ranks across datasets."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.labels import DATA_LABELS, group_numbers, method_names, settings, varying
from marginbench._analysis.statistics import ALPHA, Estimate, Ranking, corrected_mean, holm, rank_methods


@dataclass(frozen=True, kw_only=True, eq=False)
class Rival:
    """A row of the summary, and its accuracy less the leader's on the ``pairs`` folds where both have a model."""

    summary: Mapping[Any, Any]
    difference: Estimate
    pairs: int
    p_value: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Contest:
    """The methods that ran on the same folds, against the one with the highest mean accuracy."""

    leader: Mapping[Any, Any]
    rivals: list[Rival]

    @property
    def decided(self) -> bool:
        return all(rival.p_value < ALPHA and rival.difference.value < 0 for rival in self.rivals)


@dataclass(frozen=True, kw_only=True, eq=False)
class League:
    """Methods ranked across datasets under one ``condition``. ``formulations`` is parallel to ``methods``."""

    condition: str
    methods: list[str]
    formulations: list[str]
    datasets: int
    ranking: Ranking


def like_with_like(summary: pd.DataFrame) -> pd.DataFrame:
    """The summary with a ``condition``, shared by the configurations to compare, and a ``method`` naming each.

    A condition is the data's settings, and the kernel too if each kernel was given to several methods. A classifier
    that uses no kernel then appears under every kernel.
    """
    names = varying(summary)
    conditions = [name for name in names if name in DATA_LABELS]
    on_kernels = summary[summary["kernel"].notna()]
    entrants = on_kernels["formulation"].groupby(group_numbers(on_kernels, [*DATA_LABELS, "kernel"])).nunique()
    if "kernel" in names and (entrants > 1).all():
        kernels = on_kernels[[*DATA_LABELS, "kernel"]].drop_duplicates()
        spread = (
            summary[summary["kernel"].isna()].drop(columns="kernel").merge(kernels, on=list(DATA_LABELS), how="left")
        )
        summary, conditions = (
            pd.concat([on_kernels, spread[summary.columns]], ignore_index=True),
            [*conditions, "kernel"],
        )
    return summary.assign(
        condition=[settings(row, conditions) for row in summary.to_dict("records")],
        method=method_names(summary, [name for name in names if name not in conditions]),
    )


def contests(entries: pd.DataFrame, rows: pd.DataFrame) -> Iterator[Contest]:
    """A contest for each dataset and condition of ``like_with_like`` in which two methods have models."""
    scored = rows[rows["accuracy"].notna()]
    fold_numbers = group_numbers(scored, ["repeat", "fold"]).to_numpy()
    positions, accuracy = scored.groupby("configuration").indices, scored["accuracy"].to_numpy()
    entries = entries[entries["models"] > 0]
    entries = entries.assign(contest=group_numbers(entries, [*DATA_LABELS, "condition"]))
    # A mean over only the folds that happened to finish does not earn the lead.
    entries = entries.sort_values(["contest", "complete", "accuracy"], ascending=[True, False, False], kind="stable")
    for _, (leader, *others) in groupby(entries.to_dict("records"), key=itemgetter("contest")):
        if not others:
            continue
        ours, differences = positions[leader["configuration"]], []
        for other in others:
            theirs = positions[other["configuration"]]
            _, first, second = np.intersect1d(fold_numbers[ours], fold_numbers[theirs], return_indices=True)
            differences.append(accuracy[theirs[second]] - accuracy[ours[first]])
        test_ratio = leader["n_test"] / leader["n_train"]
        estimates = [corrected_mean(values, test_ratio, leader["n_test"]) for values in differences]
        # The data chose the leader, so the family is every pair of methods, not only the leader's.
        p_values = holm([estimate.p_value() for estimate in estimates], unseen=len(others) * (len(others) - 1) // 2)
        rivals = [
            Rival(summary=other, difference=estimate, pairs=len(values), p_value=p_value)
            for other, estimate, values, p_value in zip(others, estimates, differences, p_values, strict=True)
        ]
        yield Contest(leader=leader, rivals=rivals)


def leagues(entries: pd.DataFrame) -> Iterator[League]:
    """A league for each condition, of the methods planned on all its datasets and the datasets that they finished.

    A fold that gave no model scores zero. Noise levels and seeds of one dataset never count as further datasets.
    """
    score = entries["accuracy"].fillna(0) * entries["models"] / entries["planned"].astype(float)
    entries = entries.assign(score=score.where(entries["recorded"] >= entries["planned"]))
    for condition, own in entries.groupby("condition", sort=False):
        everywhere = own[own.groupby("method")["dataset"].transform("nunique") == own["dataset"].nunique()]
        scores = everywhere.groupby(["dataset", "method"])["score"].mean().unstack().dropna()
        if min(scores.shape) < 2 or not scores.to_numpy().any():
            continue
        formulations = dict(zip(own["method"], own["formulation"], strict=True))
        yield League(
            condition=condition,
            methods=list(scores.columns),
            formulations=[formulations[name] for name in scores.columns],
            datasets=len(scores),
            ranking=rank_methods(scores.to_numpy(dtype=float)),
        )


def cliques(ranking: Ranking) -> list[tuple[float, float]]:
    """The rank intervals of the longest runs of methods that cannot be told apart: a diagram's bars."""
    order = np.argsort(ranking.ranks, kind="stable")
    alike = (ranking.pairwise[np.ix_(order, order)] >= ALPHA) | (ranking.p_value >= ALPHA)
    runs, reached = [], 0
    for start in range(len(order)):
        end = max(start, reached)
        while end + 1 < len(order) and alike[end + 1, start : end + 1].all():
            end += 1
        if end > max(start, reached):
            runs.append((float(ranking.ranks[order[start]]), float(ranking.ranks[order[end]])))
        reached = end
    return runs
