"""Which method is best by a metric on one dataset, by paired tests on its folds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.frames import records
from marginbench._analysis.labels import (
    DATA_LABELS,
    DIFFICULTY_LABELS,
    dataset_title,
    group_numbers,
    label_aware,
    method_names,
    names_by,
    settings,
    varying,
)
from marginbench._analysis.statistics import ALPHA, TIE_DECIMALS, Estimate, corrected_mean, holm
from marginbench._analysis.summary import depends_on_attack, once_for_all_attacks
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
    def advantage(self) -> float:
        """How far this method is ahead of the leader, rounded so that ties are 0. -inf if they share no fold."""
        return round(self.difference.value, TIE_DECIMALS) if self.n_folds else -np.inf

    @property
    def significantly_worse(self) -> bool:
        return self.p_value < ALPHA and self.difference.value < 0


@dataclass(frozen=True, kw_only=True, eq=False)
class PairedComparison:
    """Methods that ran on the same folds, each tested against the leader: the one with the best mean score.

    A method that lacks some folds cannot lead one that has them all. ``others`` starts with the runner-up, which does
    best against the leader on the folds that they share. It is empty if only one method has a score.
    """

    leader: Mapping[Any, Any]
    others: list[PairedDifference]
    metric: Measure[Any]

    @property
    def best(self) -> list[Mapping[Any, Any]]:
        """The leader, and the methods that tie with it."""
        return [self.leader, *(other.summary for other in self.others if other.summary["is_best"])]


def comparable(summary: pd.DataFrame, metric: Measure[Any]) -> pd.DataFrame:
    """The rows that compete by the metric: none of a scaling series, none that is only a bound, and each model once."""
    summary = once_for_all_attacks(summary[summary["axis"].isna() & ~label_aware(summary)], metric)
    # Methods that were attacked differently still compare by a metric that no attack changes.
    return summary if depends_on_attack(summary, metric) else summary.assign(attack_radius=np.nan)


def with_conditions(summary: pd.DataFrame, *, by_kernel: bool = False) -> pd.DataFrame:
    """The summary with three more columns of names: ``condition``, ``method`` and ``data``.

    The rows to compare share a condition, which is the data's settings that were varied, such as its noise. With
    ``by_kernel`` it has the kernel too, and a classifier that uses no kernel appears under every kernel. ``data`` is
    the dataset, with any noise that was set for some datasets only.
    """
    names = varying(summary)
    conditions = [name for name in names if name in DATA_LABELS]
    by_dataset = [
        name for name in DIFFICULTY_LABELS if name not in (*names, "attack_radius") and summary[name].nunique() > 1
    ]
    if by_kernel:
        on_kernels = summary[summary["kernel"].notna()]
        kernels = on_kernels[[*DATA_LABELS, "kernel"]].drop_duplicates()
        without = summary[summary["kernel"].isna()].drop(columns="kernel")
        under_each_kernel = without.merge(kernels, on=list(DATA_LABELS), how="left")
        summary = pd.concat([on_kernels, under_each_kernel[summary.columns]], ignore_index=True)
        conditions.append("kernel")
    return summary.assign(
        condition=names_by(summary, conditions, lambda row: settings(row, conditions)),
        method=method_names(summary, [name for name in names if name not in conditions]),
        data=names_by(summary, ["dataset", *by_dataset], lambda row: dataset_title(row, by_dataset)),
    )


def shares_kernels(summary: pd.DataFrame) -> bool:
    """Whether the kernel was varied, and every kernel was given to several formulations."""
    on_kernels = summary[summary["kernel"].notna()]
    formulations = on_kernels["formulation"].groupby(group_numbers(on_kernels, [*DATA_LABELS, "kernel"])).nunique()
    return bool(varying(summary, ["kernel"])) and bool((formulations > 1).all())


def best_first(summary: pd.DataFrame, metric: Measure[Any], names: tuple[str, ...] = DATA_LABELS) -> pd.DataFrame:
    """The summary in groups that are equal in ``names``, each with its highest mean first.

    A mean over only the folds that finished may be biased, so it comes after the complete ones. So does a mean that is
    only a bound. Ties keep the grid's order. The new column ``comparison`` numbers the groups, and ``is_best`` marks
    the first of each and any that tie with it.
    """
    scores = summary[metric.name].round(TIE_DECIMALS)
    ranked = scores.notna() & ~label_aware(summary)
    order = pd.DataFrame(
        {"group": group_numbers(summary, names), "ranked": ranked, "complete": summary["complete"], "score": scores}
    )
    order = order.sort_values(list(order), ascending=[True, False, False, False], kind="stable")
    firsts = order.groupby("group").transform("first")
    is_best = order["ranked"] & (order[firsts.columns] == firsts).all(axis=1)
    return summary.loc[order.index].assign(comparison=order["group"], is_best=is_best)


def paired_comparisons(
    summary: pd.DataFrame, rows: Rows, metric: Measure[Any] = ACCURACY
) -> Iterator[PairedComparison]:
    """A comparison for each dataset and condition in which a method has a score.

    ``summary`` comes from ``with_conditions``.
    """
    scored = rows.loc[rows["has_model"] & rows[metric.name].notna(), ["configuration", "repeat", "fold", metric.name]]
    fold_numbers = group_numbers(scored, ["repeat", "fold"]).to_numpy()
    positions, scores = scored.groupby("configuration").indices, scored[metric.name].to_numpy()
    summary = best_first(summary[summary[metric.name].notna()], metric, (*DATA_LABELS, "condition"))
    for _, (leader, *other_rows) in groupby(records(summary), key=itemgetter("comparison")):
        ours, differences = positions[leader["configuration"]], []
        for other in other_rows:
            theirs = positions[other["configuration"]]
            _, first, second = np.intersect1d(fold_numbers[ours], fold_numbers[theirs], return_indices=True)
            differences.append(scores[theirs[second]] - scores[ours[first]])
        test_ratio = leader["n_test"] / leader["n_train"]
        estimates = [
            corrected_mean(values, test_ratio, leader["n_test_balanced" if metric.pooled else "n_test"])
            for values in differences
        ]
        others = [
            PairedDifference(summary=other, difference=estimate, n_folds=len(values), p_value=p_value)
            for other, estimate, values, p_value in zip(
                other_rows, estimates, differences, p_values_against_best(estimates), strict=True
            )
        ]
        others.sort(key=lambda other: -other.advantage)
        yield PairedComparison(leader=leader, others=others, metric=metric)


def p_values_against_best(differences: list[Estimate]) -> list[float]:
    """The tests of each other method's difference from the best.

    The data chose the best, so Holm's correction counts every pair of methods, and not only the pairs with the best.
    """
    count = len(differences)
    return holm([difference.p_value() for difference in differences], unseen=count * (count - 1) // 2).tolist()
