from itertools import product

import numpy as np
import pytest
from scipy import stats

from marginbench._analysis.pairing import PairedScores
from marginbench._analysis.statistics import (
    Discordance,
    Estimate,
    corrected_margin,
    corrected_mean,
    detectable,
    holm,
    signed_rank_p_value,
    trimmed_mean,
    wilson_interval,
)


def test_corrected_t_test_worked_example():
    # Mean 0.03 and variance 0.00025 over 5 folds, so the error is sqrt((1/5 + 1/4) * 0.00025) and t = 2 sqrt(2).
    estimate = corrected_mean([0.01, 0.02, 0.03, 0.04, 0.05], 1 / 4)
    assert estimate.value / estimate.error == pytest.approx(2 * np.sqrt(2))
    assert estimate.p_value() == pytest.approx(0.04742, abs=1e-5)
    assert estimate.margin == pytest.approx(2.7764 * 0.0106066, rel=1e-4)
    assert corrected_margin(np.sqrt(0.00025), 5, 1 / 4) == pytest.approx(estimate.margin)


def test_without_overlap_it_is_the_paired_t_test():
    first, second = np.random.default_rng(0).normal(size=(2, 12))
    assert corrected_mean(first - second, 1e-12).p_value() == pytest.approx(stats.ttest_rel(first, second).pvalue)


def test_degenerate_differences():
    assert corrected_mean([0, 0, 0], 0.1).p_value() == 1
    assert corrected_mean([0.25, 0.25, 0.25], 0.1).p_value() == 0
    assert np.isnan(corrected_mean([0.5], 0.1).p_value())
    assert np.isnan(corrected_mean([], 0.1).p_value())


def test_an_allowance_is_taken_off_before_testing():
    estimate = Estimate(value=-3.228, error=1, freedom=10)
    assert estimate.p_value(beyond=1) == pytest.approx(0.05, abs=1e-4)
    assert estimate.p_value(beyond=4) == 1


def test_holm_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.01, np.nan, 0.6]) == pytest.approx([0.02, np.nan, 0.6], nan_ok=True)
    assert len(holm([])) == 0


def test_trimmed_mean_worked_example():
    # Without 1 and 100 the mean is 5.5. Winsorized, the sum of squares about 5.5 is 66.5.
    estimate = trimmed_mean([100, *range(1, 10)])
    assert (estimate.value, estimate.freedom) == (5.5, 7)
    assert estimate.error == pytest.approx(np.sqrt(66.5 / 9) / (0.8 * np.sqrt(10)))


@pytest.mark.parametrize(
    ("count", "test_ratio", "freedom"),
    [(10, 1 / 9, 9), (50, 1 / 9, 9), (6, 1 / 2, 5), (50, 1 / 4, 9), (60, 1 / 29, 29)],
)
def test_repeats_add_few_degrees_of_freedom(count, test_ratio, freedom):
    assert corrected_mean(np.arange(count), test_ratio).freedom == freedom


@pytest.mark.parametrize("seed", range(20))
def test_the_signed_rank_test_is_exact_with_ties_and_zeros(seed):
    leads = np.random.default_rng(seed).integers(-2, 5, size=3 + seed % 7) / 10
    exact = stats.wilcoxon(leads, alternative="greater", method=stats.PermutationMethod()).pvalue
    assert signed_rank_p_value(leads) == pytest.approx(min(1, 2 * exact))


def test_a_method_that_is_always_ahead_needs_six_datasets():
    assert [signed_rank_p_value(np.full(count, 0.01)) for count in (0, 5, 6)] == [1, 2 / 2**5, 2 / 2**6]


def test_discordant_rows_have_mcnemars_exact_test_and_an_interval_that_nearly_agrees_with_it():
    for wins, losses in product(range(30), repeat=2):
        difference = Discordance.of((wins - losses) / 200, (wins + losses) / 200**2, 1 / 200)
        p_value = stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1
        assert difference.p_value() == pytest.approx(p_value)
        low, high = difference.interval()
        assert low < difference.value < high
        assert 0.035 < p_value < 0.07 or (low > 0 or high < 0) == (p_value < 0.05)


def test_no_discordant_row_still_leaves_room_for_a_few():
    same = Discordance(wins=0, losses=0, weight=1 / 100)
    assert same.interval() == pytest.approx((np.log(0.025) / 100, -np.log(0.025) / 100))
    pair = PairedScores(difference=same, n_folds=1, unseen=0.03)
    assert [pair.is_within(margin) for margin in (None, 0.03, 0.04)] == [False, False, True]
    assert not pair.is_within(0.04, claims=15)


@pytest.mark.parametrize(("right", "rows"), [(28, 36), (0, 5), (10, 10)])
def test_wilsons_interval_equals_scipys(right, rows):
    expected = stats.binomtest(right, rows).proportion_ci(method="wilson")
    assert wilson_interval(right / rows, rows) == pytest.approx(expected, abs=1e-12)


def test_the_lead_that_could_be_found_is_found_four_times_in_five():
    lead = detectable(Estimate(value=0, error=1, freedom=9))
    assert stats.nct.sf(stats.t.ppf(0.975, 9), 9, lead) == pytest.approx(0.8, abs=0.005)
