"""The tests and summaries that the report and ``compare`` use, on plain arrays."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from marginbench.tasks._common.types import Floats

ALPHA = 0.05  # the significance level of every test, and one minus the level of every interval
# Means of equal accuracies can differ in their last bits. Rounding to this many decimals makes them tie.
TIE_DECIMALS = 12
# Repeats test the same rows again, so they say ever less about the spread. With a degree of freedom for every fold of
# every repeat, 6 to 7% of the leads among equal nearest-neighbour classifiers came out as real.
_MOST_FREEDOM_FROM_REPEATS = 9
UNSEEN_ROWS = 3  # the rule of three: a sample that should have this many rows of some kind has none 5% of the time
POWER = 0.8  # a sweep "could find" a lead if its test finds that lead this often


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A value, its standard error, and the degrees of freedom of its t distribution; NaN where they are unknown."""

    value: float
    error: float = np.nan
    freedom: float = np.nan

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval."""
        return self._margin(ALPHA)

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        margin = self._margin(alpha)
        return self.value - margin, self.value + margin

    def _margin(self, alpha: float) -> float:
        return float(special.stdtrit(self.freedom, 1 - alpha / 2) * self.error)

    def p_value(self, beyond: float = 0.0) -> float:
        """Student's two-sided test that the true value is no further than ``beyond`` from zero."""
        excess = max(abs(self.value) - beyond, 0.0)
        if self.error == 0:
            return float(excess == 0)
        return float(2 * special.stdtr(self.freedom, -excess / self.error))


@dataclass(frozen=True, kw_only=True)
class Discordance:
    """Two models' difference on the same rows, as the rows that only the first or only the second gets right.

    Attributes:
        wins, losses: The counts of those rows. Where rows differ in weight, they are counts of rows of equal weight
            that give the same difference and variance, and need not be whole.
        weight: What one such row adds to the difference.
    """

    wins: float
    losses: float
    weight: float

    @classmethod
    def of(cls, value: float, variance: float, weight: float) -> Self:
        """The counts of rows of this weight that give a difference of this value and variance."""
        lead = value / weight
        count = max(variance / weight**2, abs(lead))
        return cls(wins=(count + lead) / 2, losses=(count - lead) / 2, weight=weight)

    @property
    def value(self) -> float:
        return self.weight * (self.wins - self.losses)

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        """From the exact Poisson limits of the two counts, whose distances from the counts add in squares."""
        counts = np.array([self.wins, self.losses])
        below = counts - np.nan_to_num(special.gammaincinv(counts, alpha / 2))
        above = special.gammaincinv(counts + 1, 1 - alpha / 2) - counts
        down, up = self.weight * np.hypot(below, above[::-1])
        return float(self.value - down), float(self.value + up)

    def p_value(self) -> float:
        """McNemar's exact test. The incomplete beta function is the binomial tail, for any counts."""
        fewer, more = sorted((self.wins, self.losses))
        return min(1.0, float(2 * special.betainc(more, fewer + 1, 0.5))) if more else 1.0


Difference = Estimate | Discordance


def detectable(difference: Difference) -> float:
    """How large a true difference must be for a test with this much data to find it with probability ``POWER``."""
    return float(sum(np.ptp(difference.interval(alpha)) for alpha in (ALPHA, 2 * (1 - POWER))) / 2)


def wilson_interval(share: float, rows: float) -> tuple[float, float]:
    """Wilson's 95% interval of a share of some rows. SciPy's takes only whole numbers of them."""
    prior = special.ndtri(1 - ALPHA / 2) ** 2 / rows
    margin = np.sqrt(prior * share * (1 - share) + prior**2 / 4)
    return (share + prior / 2 - margin) / (1 + prior), (share + prior / 2 + margin) / (1 + prior)


def student_allowance(freedom: float) -> float:
    """The factor by which a variance with these degrees of freedom must grow for a normal 95% interval to hold."""
    return float(special.stdtrit(freedom, ALPHA / 2) / special.ndtri(ALPHA / 2)) ** 2


def fresh_folds(count: Any, test_ratio: Any) -> Any:
    """How many folds' worth of distinct rows these folds test. Repeats add none once all the rows are tested."""
    return np.minimum(count, 1 + 1 / test_ratio)


def corrected_error(std: Any, count: Any, test_ratio: Any, test_rows: Any = np.inf) -> Any:
    """Nadeau and Bengio's standard error of a mean over folds whose training rows overlap.

    ``test_ratio`` is the number of test rows over the number of training rows. A score moves in steps of
    1 / ``test_rows``, so a few folds often agree exactly by chance. That must not give an error of zero, so ``std``
    is raised to the standard deviation of rounding to such a step, which is the step over sqrt(12).
    """
    return np.maximum(std, 1 / (np.sqrt(12) * test_rows)) * np.sqrt(1 / count + test_ratio)


def corrected_freedom(count: Any, test_ratio: Any) -> Any:
    """One less than the number of folds. Repeats add to that only up to ``_MOST_FREEDOM_FROM_REPEATS``."""
    return np.minimum(count - 1, np.maximum(_MOST_FREEDOM_FROM_REPEATS, np.rint(1 / test_ratio)))


def corrected_margin(std: Any, count: Any, test_ratio: Any, test_rows: Any = np.inf) -> Any:
    """Half the width of the 95% interval that goes with ``corrected_error``; NaN for one fold."""
    quantile = special.stdtrit(np.asarray(corrected_freedom(count, test_ratio), float), 1 - ALPHA / 2)
    return quantile * corrected_error(std, count, test_ratio, test_rows)


def corrected_mean(differences: ArrayLike, test_ratio: float, test_rows: float = np.inf) -> Estimate:
    """The mean of paired differences, one for each fold, ready for the corrected resampled t-test."""
    values = np.asarray(differences, dtype=float)
    if len(values) < 2:
        return Estimate(value=float(values[0]) if len(values) else np.nan)
    error = corrected_error(values.std(ddof=1), len(values), test_ratio, test_rows)
    return Estimate(value=float(values.mean()), error=float(error), freedom=corrected_freedom(len(values), test_ratio))


def trimmed_mean(values: ArrayLike) -> Estimate:
    """The mean without the lowest and highest tenth, with Tukey and McLaughlin's standard error."""
    ordered = np.sort(np.asarray(values, dtype=float))
    kept = ordered[len(ordered) // 10 : len(ordered) - len(ordered) // 10]
    if len(kept) < 2:
        return Estimate(value=float(kept.mean()))
    winsorized = np.clip(ordered, kept[0], kept[-1])
    error = winsorized.std(ddof=1) * np.sqrt(len(ordered)) / len(kept)
    return Estimate(value=float(kept.mean()), error=float(error), freedom=len(kept) - 1)


def holm(p_values: ArrayLike) -> Floats:
    """Holm's step-down correction of p-values.

    A NaN is a test that could not be made, and does not count.
    """
    values = np.asarray(p_values, dtype=float)
    count = np.count_nonzero(~np.isnan(values))
    order = np.argsort(values)[:count]
    adjusted = np.full(len(values), np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(values[order] * np.arange(count, 0, -1)))
    return adjusted


def mean_ranks(scores: Floats) -> Floats:
    """Each column's mean rank within the rows, 1 for the highest. Equal scores share the mean of their ranks."""
    return pd.DataFrame(-scores.round(TIE_DECIMALS)).rank(axis=1).to_numpy().mean(axis=0)


def signed_rank_p_value(leads: Floats) -> float:
    """Wilcoxon's two-sided exact test that a method is ahead, from its lead on each dataset. It is 1 if it is behind.

    Scores often tie, and with ties SciPy's test is either not exact or takes up to half a second.
    """
    leads = leads.round(TIE_DECIMALS)
    leads = leads[leads != 0]
    ranks = np.rint(2 * pd.Series(abs(leads)).rank().to_numpy()).astype(int)  # doubled, since ties share half ranks
    chances = np.ones(1)  # of each sum of the positive leads' ranks, if every sign is a coin's toss
    for rank in ranks:
        chances = (np.append(chances, np.zeros(rank)) + np.append(np.zeros(rank), chances)) / 2
    return min(1.0, 2 * float(chances[ranks[leads > 0].sum() :].sum()))
