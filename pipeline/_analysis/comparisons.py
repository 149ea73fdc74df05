"""Which method is best by a metric on one dataset, by paired tests on its folds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.fold_scores import ScoreTable
from marginbench._analysis.frames import records
from marginbench._analysis.labels import (
    COMPARISON_LABELS,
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
from marginbench._analysis.pairing import Verdict, cost_of_picking, paired, verdict
from marginbench._analysis.statistics import ALPHA, TIE_DECIMALS, Difference, detectable, holm
from marginbench._analysis.summary import depends_on_attack, once_for_all_attacks, summarize_for_metric
from marginbench._store.results import Results
from marginbench._store.row_table import Rows
from marginbench.tasks._declarations.measures import (
    ACCURACY,
    ATTACKED_ACCURACY,
    CERTIFIED_ACCURACY,
    WORST_CASE,
    Measure,
)
from marginbench.tasks._worst_case.bracket import weakness


@dataclass(frozen=True, kw_only=True, eq=False)
class Rival:
    """A method that is not the leader, with its score minus the leader's on the folds where both have one.

    Attributes:
        summary: The method's row of the summary.
        p_value: With Holm's correction over the leader's rivals. ``difference.p_value()`` has none.
        equivalent: Whether the difference is shown to be below the sweep's ``equivalence``, likewise corrected.
        sign: 1 if a higher score is better, and -1 if a lower one is.
    """

    summary: Mapping[Any, Any]
    difference: Difference
    n_folds: int
    p_value: float
    equivalent: bool
    sign: int

    @property
    def advantage(self) -> float:
        """How far this method is ahead of the leader, rounded so that ties are 0. -inf if they share no fold."""
        return round(self.sign * self.difference.value, TIE_DECIMALS) if self.n_folds else -np.inf

    @property
    def significantly_worse(self) -> bool:
        return self.p_value < ALPHA and self.sign * self.difference.value < 0

    @property
    def verdict(self) -> Verdict:
        """The verdict on the leader's lead over this rival alone, as one of many claims."""
        return verdict(-self.sign * self.difference.value, self.p_value, equivalent=self.equivalent)


@dataclass(frozen=True, kw_only=True, eq=False)
class PairedComparison:
    """Methods that ran on the same folds, each tested against the leader: the one with the best score.

    A method that lacks some folds cannot lead one that has them all.

    Attributes:
        others: The runner-up first, which does best against the leader on the folds that they share. It is empty if
            only one method has a score.
        corrected_score: The leader's score less what it gained by being picked on these folds. NaN if not known.
    """

    leader: Mapping[Any, Any]
    others: list[Rival]
    metric: Measure
    corrected_score: float

    @property
    def best(self) -> list[Mapping[Any, Any]]:
        """The leader, and the methods that tie with it."""
        return [self.leader, *(other.summary for other in self.others if other.summary["is_best"])]

    @cached_property
    def closest(self) -> Rival:
        """The rival that the verdict rests on: the runner-up, or if that is beaten, the one that is least clearly so.

        That the leader beats every rival is one claim, which needs all their tests to reject. So none is corrected.
        """
        if self._verdict_on(self.others[0]) is not Verdict.REAL:
            return self.others[0]
        return max(self.others, key=lambda other: np.nan_to_num(other.difference.p_value(), nan=ALPHA))

    @property
    def verdict(self) -> Verdict:
        return self._verdict_on(self.closest)

    @property
    def detectable_lead(self) -> float:
        """The least true lead over the runner-up that every rival's test would usually find."""
        needed = [detectable(other.difference) + other.advantage - self.others[0].advantage for other in self.others]
        return float(np.fmax.reduce(needed))

    def _verdict_on(self, other: Rival) -> Verdict:
        # That any one of the rivals is ahead is many claims.
        p_value = other.p_value if other.advantage > 0 else other.difference.p_value()
        return verdict(-other.advantage, p_value, equivalent=other.equivalent and other is self.others[0])


def competitors(results: Results) -> pd.DataFrame:
    """The rows of the summary that compete by the sweep's metric, with the names of ``with_conditions``."""
    return with_conditions(comparable(summarize_for_metric(results), results.metric), results.metric)


def comparable(summary: pd.DataFrame, metric: Measure) -> pd.DataFrame:
    """The rows that compete by the metric: none of a scaling series, none that is only a bound, and each model once."""
    summary = once_for_all_attacks(summary[summary["axis"].isna() & ~label_aware(summary)], metric)
    # Methods that were attacked differently still compare by a metric that no attack changes.
    summary = summary if depends_on_attack(summary, metric) else summary.assign(attack_radius=np.nan)
    return with_proofs(summary) if metric in WORST_CASE else summary


def with_proofs(summary: pd.DataFrame) -> pd.DataFrame:
    """The summary with two more columns on whether a method is the safest on its test rows.

    ``rivals_at_most`` is the highest worst-case accuracy that another method on the same data may have, and
    ``proved_safest`` is true where the certified accuracy, over every fold, is no lower.
    """
    scored, group = summary["models"] / summary["planned"].astype(float), group_numbers(summary, DATA_LABELS)
    # On the folds that it lacks, a rival might be always right.
    at_most = summary[ATTACKED_ACCURACY.name].fillna(summary[ACCURACY.name]) * scored + 1 - scored
    is_top = at_most.groupby(group).rank(method="first", ascending=False) == 1
    rivals = at_most.groupby(group).transform("max").mask(is_top, at_most.mask(is_top).groupby(group).transform("max"))
    proved = summary["complete"] & ((summary[CERTIFIED_ACCURACY.name] - rivals).round(TIE_DECIMALS) >= 0)
    return summary.assign(rivals_at_most=rivals, proved_safest=proved)


def clear_lead(summary: Mapping[Any, Any], metric: Measure) -> float:
    """How far the worse end of a row's interval is ahead of its ``largest_class_score``."""
    worse_end = summary[metric.name + ("_low" if metric.sign > 0 else "_high")]
    return metric.sign * (worse_end - summary["largest_class_score"])


def has_unlike_attacks(summary: pd.DataFrame, metric: Measure) -> bool:
    """Whether the rows' scores come from several kinds of attack. A weaker one leaves a higher attacked accuracy."""
    return metric is ATTACKED_ACCURACY and summary["attack"].nunique() > 1


def with_conditions(summary: pd.DataFrame, metric: Measure = ACCURACY, *, by_kernel: bool = False) -> pd.DataFrame:
    """The summary with three more columns of names: ``condition``, ``method`` and ``data``.

    The rows to compare share a condition, which is the data's settings that were varied, such as its noise. With
    ``by_kernel`` it has the kernel too, and a classifier that uses no kernel appears under every kernel. ``data`` is
    the dataset, with any noise, or scaler under noise or attack, that only some datasets have. Where attacks are
    unlike, their kind is part of the condition.
    """
    names = varying(summary)
    # Each scaler measures moves in its own units. Without any moves, scalers compete as methods do.
    is_moved = (summary[["noise", "attack_radius"]] > 0).any(axis=None)
    conditions = [name for name in names if name in (DATA_LABELS if is_moved else COMPARISON_LABELS)]
    difficulty = (*DIFFICULTY_LABELS, "scaler") if is_moved else DIFFICULTY_LABELS
    by_dataset = [name for name in difficulty if name not in (*names, "attack_radius") and summary[name].nunique() > 1]
    if has_unlike_attacks(summary, metric):
        # A method without that score stands with those under the strongest attack.
        strongest = min(summary["attack"].dropna(), key=weakness)
        unscored = summary[metric.name].isna() & (summary["attack_radius"] > 0)
        summary = summary.assign(attack=summary["attack"].mask(unscored, strongest))
        conditions.append("attack")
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


def best_first(summary: pd.DataFrame, metric: Measure) -> pd.DataFrame:
    """A summary from ``with_conditions`` by dataset and condition, each group with its best mean first.

    A mean over only the folds that finished may be biased, so it comes after the complete ones. So does a mean that is
    only a bound. Ties keep the grid's order. The new column ``comparison`` numbers the groups, and ``is_best`` marks
    the first of each and any that tie with it.
    """
    scores = metric.sign * summary[metric.name].round(TIE_DECIMALS)
    ranked = scores.notna() & ~label_aware(summary)
    group = group_numbers(summary, COMPARISON_LABELS)
    order = pd.DataFrame({"group": group, "ranked": ranked, "complete": summary["complete"], "score": scores})
    order = order.sort_values(list(order), ascending=[True, False, False, False], kind="stable")
    firsts = order.groupby("group").transform("first")
    is_best = order["ranked"] & (order[firsts.columns] == firsts).all(axis=1)
    return summary.loc[order.index].assign(comparison=order["group"], is_best=is_best)


def paired_comparisons(
    summary: pd.DataFrame, rows: Rows, metric: Measure = ACCURACY, equivalence: float | None = None
) -> Iterator[PairedComparison]:
    """A comparison for each dataset and condition in which a method has a score.

    ``summary`` comes from ``with_conditions``.
    """
    scores = ScoreTable(rows, metric)
    summary = best_first(summary[summary[metric.name].notna()], metric)
    for _, (leader, *rivals) in groupby(records(summary), key=itemgetter("comparison")):
        leading = scores[leader["configuration"]]
        pairs = [paired(scores[rival["configuration"]], leading) for rival in rivals]
        p_values = holm([pair.difference.p_value() for pair in pairs])
        others = [
            Rival(
                summary=rival,
                difference=pair.difference,
                n_folds=pair.n_folds,
                p_value=float(p_value),
                equivalent=pair.is_within(equivalence, claims=len(rivals)),
                sign=metric.sign,
            )
            for rival, pair, p_value in zip(rivals, pairs, p_values, strict=True)
        ]
        others.sort(key=lambda other: -other.advantage)
        cost = cost_of_picking([pair for pair in pairs if pair.n_folds == len(leading)], metric.sign)
        yield PairedComparison(leader=leader, others=others, metric=metric, corrected_score=leader[metric.name] - cost)
