"""The tests and summaries that the report and ``compare`` use, on plain arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from marginbench.tasks._common.types import Floats

ALPHA = 0.05  # the significance level of every test, and one minus the level of every interval
# Means of equal accuracies can differ in their last bits. Rounding to this many decimals makes them tie.
TIE_DECIMALS = 12


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A value, its standard error, and the degrees of freedom of its t distribution; NaN where they are unknown."""

    value: float
    error: float = np.nan
    freedom: float = np.nan

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval."""
        return float(special.stdtrit(self.freedom, 1 - ALPHA / 2) * self.error)

    def p_value(self, beyond: float = 0.0) -> float:
        """Student's two-sided test that the true value is no further than ``beyond`` from zero."""
        excess = max(abs(self.value) - beyond, 0.0)
        if self.error == 0:
            return float(excess == 0)
        return float(2 * special.stdtr(self.freedom, -excess / self.error))


@dataclass(frozen=True, kw_only=True, eq=False)
class Ranking:
    """Methods ranked across datasets.

    Attributes:
        ranks: Each method's mean rank; 1 is best.
        p_value: Friedman's test that all methods rank alike.
        pairwise: (methods, methods) Holm-corrected p-values of the differences in mean rank.
    """

    ranks: Floats
    p_value: float
    pairwise: Floats


def corrected_error(std: Any, count: Any, test_ratio: Any, test_rows: Any = np.inf) -> Any:
    """Nadeau and Bengio's standard error of a mean over folds whose training rows overlap.

    ``test_ratio`` is the number of test rows over the number of training rows. A score moves in steps of
    1 / ``test_rows``, so a few folds often agree exactly by chance. That must not give an error of zero, so ``std``
    is raised to the standard deviation of rounding to such a step, which is the step over sqrt(12).
    """
    return np.maximum(std, 1 / (np.sqrt(12) * test_rows)) * np.sqrt(1 / count + test_ratio)


def corrected_margin(std: Any, count: Any, test_ratio: Any, test_rows: Any = np.inf) -> Any:
    """Half the width of the 95% interval that goes with ``corrected_error``; NaN for one fold."""
    return stats.t.ppf(1 - ALPHA / 2, count - 1) * corrected_error(std, count, test_ratio, test_rows)


def corrected_mean(differences: ArrayLike, test_ratio: float, test_rows: float = np.inf) -> Estimate:
    """The mean of paired differences, one for each fold, ready for the corrected resampled t-test."""
    values = np.asarray(differences, dtype=float)
    if len(values) < 2:
        return Estimate(value=float(values[0]) if len(values) else np.nan)
    error = corrected_error(values.std(ddof=1), len(values), test_ratio, test_rows)
    return Estimate(value=float(values.mean()), error=float(error), freedom=len(values) - 1)


def independent_difference(first: Estimate, second: Estimate) -> Estimate:
    """The first less the second, with the error and degrees of freedom of Welch's test."""
    variance = first.error**2 + second.error**2
    spread = first.error**4 / first.freedom + second.error**4 / second.freedom
    freedom = variance**2 / spread if spread else first.freedom + second.freedom
    return Estimate(value=first.value - second.value, error=float(np.sqrt(variance)), freedom=freedom)


def trimmed_mean(values: ArrayLike) -> Estimate:
    """The mean without the lowest and highest tenth, with Tukey and McLaughlin's standard error."""
    ordered = np.sort(np.asarray(values, dtype=float))
    kept = ordered[len(ordered) // 10 : len(ordered) - len(ordered) // 10]
    if len(kept) < 2:
        return Estimate(value=float(kept.mean()))
    winsorized = np.clip(ordered, kept[0], kept[-1])
    error = winsorized.std(ddof=1) * np.sqrt(len(ordered)) / len(kept)
    return Estimate(value=float(kept.mean()), error=float(error), freedom=len(kept) - 1)


def holm(p_values: ArrayLike, *, unseen: int = 0) -> Floats:
    """Holm's step-down correction of p-values. ``unseen`` counts further tests whose p-values are not given.

    A NaN is a test that could not be made, and does not count.
    """
    values = np.asarray(p_values, dtype=float)
    count = np.count_nonzero(~np.isnan(values))
    order = np.argsort(values)[:count]
    adjusted = np.full(len(values), np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(values[order] * (unseen + np.arange(count, 0, -1))))
    return adjusted


def ranks_by_row(scores: Floats) -> Floats:
    """The rank of each score in its row, 1 for the highest. Equal scores share the mean of their ranks."""
    return stats.rankdata(-scores.round(TIE_DECIMALS), axis=1)


def rank_methods(scores: Floats) -> Ranking:
    """Friedman's test and its post-hoc z-tests on (datasets, methods) scores, higher being better."""
    datasets, methods = scores.shape
    ranks = ranks_by_row(scores)
    mean = ranks.mean(axis=0)
    first, second = np.triu_indices(methods, 1)
    error = np.sqrt(methods * (methods + 1) / (6 * datasets))
    pairwise = np.ones((methods, methods))
    pairwise[first, second] = pairwise[second, first] = holm(2 * stats.norm.sf(abs(mean[first] - mean[second]) / error))
    p_value = _friedman(ranks)
    if methods == 2:  # the one pair has had its exact test, which the z-test would contradict on few datasets
        pairwise[first, second] = pairwise[second, first] = p_value
    return Ranking(ranks=mean, p_value=p_value, pairwise=pairwise)


def _friedman(ranks: Floats) -> float:
    if np.ptp(ranks) == 0:
        return 1.0
    if ranks.shape[1] == 2:  # with two methods it is the sign test, which SciPy's Friedman test leaves to binomtest
        return float(stats.binomtest(int((ranks[:, 0] == 1).sum()), int((ranks[:, 0] != 1.5).sum())).pvalue)
    return float(stats.friedmanchisquare(*ranks.T).pvalue)


def shifted_geometric_mean(values: ArrayLike, shift: float) -> float:
    return float(stats.gmean(np.asarray(values, dtype=float) + shift) - shift)


def performance_ratios(seconds: Floats) -> Floats:
    """Dolan and More's ratios of (problems, solvers) times to each problem's best. A failure, inf, stays inf."""
    best = seconds.min(axis=1, keepdims=True)
    return seconds / np.where(np.isfinite(best), best, 1.0)
