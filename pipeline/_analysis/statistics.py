"""The tests and summaries that the report and ``compare`` use, on plain arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from marginbench.tasks._types import Floats

ALPHA = 0.05


@dataclass(frozen=True, kw_only=True)
class Difference:
    """A mean difference, its 95% interval, and the two-sided p-value against zero."""

    mean: float
    low: float
    high: float
    p_value: float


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


def corrected_error(std: Any, count: Any, test_ratio: Any) -> Any:
    """Nadeau and Bengio's standard error of a mean over folds whose training rows overlap.

    ``test_ratio`` is the number of test rows over the number of training rows.
    """
    return std * np.sqrt(1 / count + test_ratio)


def corrected_margin(std: Any, count: Any, test_ratio: Any) -> Any:
    """Half the width of the 95% interval that goes with ``corrected_error``; NaN for one fold."""
    return stats.t.ppf(1 - ALPHA / 2, count - 1) * corrected_error(std, count, test_ratio)


def two_sided(mean: Any, error: Any, freedom: Any) -> Any:
    """The p-value of Student's t, which is 1 for no difference at all and NaN where the error is unknown."""
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = np.where((mean == 0) & (error == 0), 0.0, np.abs(mean) / error)
    return 2 * stats.t.sf(statistic, freedom)


def corrected_t_test(differences: ArrayLike, test_ratio: float) -> Difference:
    """The corrected resampled t-test of paired differences, one for each fold."""
    values = np.asarray(differences, dtype=float)
    mean, std = values.mean(), values.std(ddof=1) if len(values) > 1 else np.nan
    margin = corrected_margin(std, len(values), test_ratio)
    p_value = two_sided(mean, corrected_error(std, len(values), test_ratio), len(values) - 1)
    return Difference(mean=float(mean), low=float(mean - margin), high=float(mean + margin), p_value=float(p_value))


def holm(p_values: ArrayLike) -> Floats:
    """Holm's step-down adjustment. A NaN is a test that could not be made, and does not count."""
    values = np.asarray(p_values, dtype=float)
    count = np.count_nonzero(~np.isnan(values))
    order = np.argsort(values)[:count]
    adjusted = np.full(len(values), np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(values[order] * np.arange(count, 0, -1)))
    return adjusted


def rank_methods(scores: Floats) -> Ranking:
    """Friedman's test and its post-hoc z-tests on (datasets, methods) scores, higher being better."""
    datasets, methods = scores.shape
    # Means of equal accuracies can differ in their last bits, and must still tie.
    ranks = stats.rankdata(-scores.round(12), axis=1)
    mean = ranks.mean(axis=0)
    first, second = np.triu_indices(methods, 1)
    error = np.sqrt(methods * (methods + 1) / (6 * datasets))
    pairwise = np.ones((methods, methods))
    pairwise[first, second] = pairwise[second, first] = holm(2 * stats.norm.sf(abs(mean[first] - mean[second]) / error))
    return Ranking(ranks=mean, p_value=_friedman(ranks), pairwise=pairwise)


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
