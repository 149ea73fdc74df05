"""The paired test of two configurations' scores, whatever the metric and the split. Every verdict rests on it."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from marginbench._analysis.fixed_test import row_difference
from marginbench._analysis.fold_scores import FoldScores, fold_steps
from marginbench._analysis.statistics import (
    ALPHA,
    TIE_DECIMALS,
    UNSEEN_ROWS,
    Difference,
    Estimate,
    corrected_mean,
    fresh_folds,
)
from marginbench.tasks._common.types import Floats
from marginbench.tasks._declarations.class_totals import slopes, stacked


class Verdict(StrEnum):
    """What the data say of a lead."""

    REAL = "real"
    EQUIVALENT = "equivalent"
    UNCLEAR = "unclear"
    TIE = "tie"
    UNTESTED = "untested"
    REVERSED = "reversed"


def verdict(lead: float, p_value: float, *, equivalent: bool) -> Verdict:
    """A difference that is shown to be too small to matter is ``equivalent``, even if it is significant."""
    if equivalent:
        return Verdict.EQUIVALENT
    if round(lead, TIE_DECIMALS) == 0:
        return Verdict.TIE
    if np.isnan(p_value):
        return Verdict.UNTESTED
    return Verdict.UNCLEAR if p_value >= ALPHA else Verdict.REAL if lead > 0 else Verdict.REVERSED


@dataclass(frozen=True, kw_only=True, eq=False)
class PairedScores:
    """One configuration's score less another's, on the ``n_folds`` folds where both have one.

    Attributes:
        parts: The difference on each of those folds, or on each block of a fixed test set. Their mean is the whole
            difference. None if they are not known.
        share: The share of the data's rows that one part is tested on.
        unseen: How large a true difference could leave no trace in the test rows: what ``UNSEEN_ROWS`` rows of the
            smallest class, or as many groups, can change.
    """

    difference: Difference
    n_folds: int
    parts: Floats | None = None
    share: float = np.nan
    unseen: float = np.nan

    def is_within(self, margin: float | None, claims: int = 1) -> bool:
        """Whether the difference is shown to be below ``margin``, with Bonferroni's correction for several claims."""
        if margin is None:
            return False
        return all(abs(size) < margin for size in (*self.difference.interval(ALPHA / claims), self.unseen))


def paired(first: FoldScores, second: FoldScores) -> PairedScores:
    """The first's score less the second's, on the folds that both have."""
    _, in_first, in_second = np.intersect1d(first.ids, second.ids, assume_unique=True, return_indices=True)
    return paired_in_order(first.take(in_first), second.take(in_second))


def paired_in_order(first: FoldScores, second: FoldScores) -> PairedScores:
    """``paired`` for scores that list the same folds in one order. A fold listed several times is one observation."""
    _, fold, occurrences = np.unique(first.ids, return_inverse=True, return_counts=True)
    if not (n_folds := len(occurrences)):
        return PairedScores(difference=Estimate(value=np.nan), n_folds=0)
    test_ratio, is_fixed = first.n_test.sum() / first.n_train.sum(), first.on_fixed_test.all()
    fresh = 1 if is_fixed else fresh_folds(n_folds, test_ratio)
    unseen = UNSEEN_ROWS * np.fmax(first.step(), 1 / first.n_test_groups.mean()) / fresh
    if is_fixed:
        difference, blocks = row_difference(first, second)
        return PairedScores(difference=difference, n_folds=n_folds, parts=blocks, share=0.0, unseen=unseen)
    differences, steps = first.values - second.values, first.n_test.mean()
    if score := first.metric.pooled:
        # Linearised at the mean of both, so that a fold on which they agree makes no difference.
        totals = stacked([*first.totals, *second.totals])
        added = slopes(score, totals.mean(axis=0), totals[: len(first)] - totals[len(first) :])
        differences = first.score - second.score + added - added.mean()
        steps = fold_steps(score, first.tested, fresh, first.classes_unlike(second))
    parts = np.bincount(fold, differences) / occurrences
    estimate, share = corrected_mean(parts, test_ratio, steps), test_ratio / (1 + test_ratio)
    return PairedScores(difference=estimate, n_folds=n_folds, parts=parts, share=share, unseen=unseen)


def cost_of_picking(rivals: list[PairedScores], sign: int = 1) -> float:
    """How far the leader's score falls if each fold is scored by the method that does best on the other rows.

    ``rivals`` are the other methods' scores less the leader's, on all its folds, and ``sign`` is -1 if a lower
    score is better. The result is NaN if it cannot be known, and below 0 where a loss rises.
    """
    known = [rival.parts for rival in rivals if rival.parts is not None and len(rival.parts) > 1]
    if not rivals or len(known) < len(rivals):
        return np.nan
    parts = np.array([np.zeros_like(known[0]), *known])
    # Repeats and holdouts test a fold's rows again, so its whole share of the data is taken out of the mean.
    share = max(rivals[0].share, 1 / parts.shape[1])
    elsewhere = sign * (parts.mean(axis=1, keepdims=True) - share * parts).round(TIE_DECIMALS)
    return -float(np.average(parts, axis=0, weights=elsewhere == elsewhere.max(axis=0)).mean())
