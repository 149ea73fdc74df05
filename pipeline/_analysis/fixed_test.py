"""Intervals and paired tests on a fixed test set, which is one sample of rows however many repeats there are.

A score's variance is that of those rows, or of their groups, plus that of its mean over the repeats. Results that
recorded no ``RowOutcomes`` get the greatest variance that the rows could have, as if no two models were paired.
"""

from functools import lru_cache

import numpy as np

from marginbench._analysis.fold_scores import FoldScores
from marginbench._analysis.statistics import Difference, Discordance, Estimate, student_allowance, wilson_interval
from marginbench.tasks._common.types import Floats
from marginbench.tasks._declarations.class_totals import class_totals, slopes, stacked
from marginbench.tasks._declarations.measures import ATTACKED_ACCURACY, CERTIFIED_ACCURACY, LOSSES, ROC_AUC, Measure
from marginbench.tasks._worker.row_outcomes import INFLUENCE_STEPS, RowOutcomes

_BLOCKS = 10  # of rows, which stand in for folds where the winner's score is corrected
_row_outcomes = lru_cache(maxsize=64)(RowOutcomes.from_text)  # each is read for several metrics, or several rivals


def fixed_test_interval(scores: FoldScores) -> tuple[float, float]:
    """Wilson's interval, for as many rows of equal weight as would give the score's variance. For a loss, Student's."""
    if (groups := scores.n_test_groups.mean()) == 1:
        return np.nan, np.nan
    if (metric := scores.metric) in LOSSES:
        low, high = _mean_of_rows(_contributions(scores, None), scores.values, scores).interval()
        return float(np.maximum(low, metric.least)), float(np.minimum(high, metric.most))
    least, variance = scores.metric.least, _greatest_variance(scores)
    if all(scores.row_outcomes):
        contributions = _contributions(scores, scores.stacked_totals.mean(axis=0) if scores.metric.pooled else None)
        units = _by_group(contributions - contributions.mean(), scores)
        variance = float(units @ units)
    share, step = float(np.clip((scores.score - least) / (1 - least), 0, 1)), scores.step() / (1 - least)
    variance = (variance + _variance_of_mean(scores.values)) / (1 - least) ** 2
    # One more row of the smallest class is added to both, or a score that no row has lowered would seem certain.
    rows = min((share * (1 - share) + step) / (variance + step**2), scores.n_test.mean())
    if groups > 1:  # Korn and Graubard's allowance for a variance from few groups
        rows *= (1 - 1 / groups) / student_allowance(groups - 1)
    low, high = wilson_interval(share, rows)
    return least + (1 - least) * low, least + (1 - least) * high


def row_difference(first: FoldScores, second: FoldScores) -> tuple[Difference, Floats | None]:
    """The first's score less the second's on the same repeats, and that difference on each block of the rows."""
    value, step = first.score - second.score, first.step(first.classes_unlike(second))
    variance = _variance_of_mean(first.values - second.values)
    if first.n_test_groups.mean() == 1 or (first.metric in LOSSES and not _have_the_same_rows(first, second)):
        return Estimate(value=value), None
    if not _have_the_same_rows(first, second):
        return Discordance.of(value, variance + _greatest_variance(first) + _greatest_variance(second), step), None
    # Both at the mean of their totals, so that a row on which they agree makes no difference.
    at = stacked([*first.totals, *second.totals]).mean(axis=0) if first.metric.pooled else None
    rows = _contributions(first, at) - _contributions(second, at)
    units = _by_group(rows + (value - rows.sum()) / len(rows), first)
    variance += float(units @ units)
    # The typical size of a row's difference. One row of the smallest class is added, in case no row differs.
    weight = (variance + step**2) / (abs(units).sum() + step)
    blocks = np.bincount(np.arange(len(units)) % _BLOCKS, units).astype(float)
    if first.metric in LOSSES:
        return _mean_of_rows(rows, first.values - second.values, first), len(blocks) * blocks
    return Discordance.of(value, variance, weight), len(blocks) * blocks


def _mean_of_rows(contributions: Floats, repeats: Floats, scores: FoldScores) -> Estimate:
    """A loss, or a difference of two, from what each row adds to it and from its value in each repeat."""
    units = _by_group(contributions - contributions.mean(), scores)
    if (count := len(units)) < 2:
        return Estimate(value=float(repeats.mean()))
    variance = float(units @ units) * count / (count - 1) + _variance_of_mean(repeats)
    return Estimate(value=float(repeats.mean()), error=np.sqrt(variance), freedom=count - 1)


def _have_the_same_rows(first: FoldScores, second: FoldScores) -> bool:
    texts = [*first.row_outcomes, *second.row_outcomes]
    return all(texts) and len({_row_outcomes(text).true.tobytes() for text in texts}) == 1


def _contributions(scores: FoldScores, at: Floats | None) -> Floats:
    """What each row adds to the score, as a mean over the repeats. A pooled score is linearised ``at`` these totals."""
    return np.mean(
        [_contributions_in_repeat(_row_outcomes(text), scores.metric, at) for text in scores.row_outcomes], axis=0
    )


def _contributions_in_repeat(rows: RowOutcomes, metric: Measure, at: Floats | None) -> Floats:
    if metric in LOSSES and rows.losses is not None:
        return rows.losses[LOSSES.index(metric)] / len(rows.true)
    if metric is ROC_AUC:
        return rows.area_influence / (INFLUENCE_STEPS * len(rows.true))
    if metric.pooled and at is not None:
        cells, cell_of_row = np.unique(rows.true * at.shape[-1] + rows.predicted, return_inverse=True)
        one_row_each = class_totals([[(*divmod(cell, at.shape[-1]), 1)] for cell in cells.tolist()])
        return slopes(metric.pooled, at, one_row_each)[cell_of_row]
    worst_cases = {CERTIFIED_ACCURACY: rows.certified, ATTACKED_ACCURACY: rows.survived}
    return worst_cases.get(metric, rows.true == rows.predicted) / len(rows.true)


def _by_group(contributions: Floats, scores: FoldScores) -> Floats:
    """The rows' contributions summed within each group, since only groups are independent. As they are without any."""
    group = _row_outcomes(scores.row_outcomes[0]).group
    return (
        contributions
        if group[0] < 0
        else np.bincount(np.unique(group, return_inverse=True)[1], contributions).astype(float)
    )


def _greatest_variance(scores: FoldScores) -> float:
    """The score's variance if every row weighed as much as one of the smallest class. For accuracy it is exact."""
    least = scores.metric.least
    return (scores.score - least) * (1 - scores.score) * scores.step() / (1 - least)


def _variance_of_mean(repeats: Floats) -> float:
    """The variance of the mean over repeats, enlarged because it is estimated from so few of them."""
    count = len(repeats)
    return float(repeats.var(ddof=1) / count * student_allowance(count - 1)) if count > 1 else 0.0
