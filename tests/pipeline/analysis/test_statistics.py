import numpy as np
import pytest
from scipy import stats

from marginbench._analysis.ranks import cliques
from marginbench._analysis.statistics import (
    Estimate,
    Ranking,
    corrected_margin,
    corrected_mean,
    holm,
    performance_ratios,
    rank_methods,
    shifted_geometric_mean,
    trimmed_mean,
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
    assert corrected_mean(first - second, 0).p_value() == pytest.approx(stats.ttest_rel(first, second).pvalue)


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
    assert holm([0.01, 0.4], unseen=1) == pytest.approx([0.03, 0.8])
    assert len(holm([])) == 0


def test_trimmed_mean_worked_example():
    # Without 1 and 100 the mean is 5.5. Winsorized, the sum of squares about 5.5 is 66.5.
    estimate = trimmed_mean([100, *range(1, 10)])
    assert (estimate.value, estimate.freedom) == (5.5, 7)
    assert estimate.error == pytest.approx(np.sqrt(66.5 / 9) / (0.8 * np.sqrt(10)))


def test_friedman_worked_example():
    # Rank sums 5, 8 and 11 on 4 datasets: chi-squared = (25 + 64 + 121) / 4 - 48 = 4.5, and p = exp(-4.5 / 2).
    ranking = rank_methods(np.array([[0.9, 0.8, 0.7], [0.9, 0.8, 0.7], [0.8, 0.9, 0.7], [0.9, 0.7, 0.8]]))
    assert ranking.ranks == pytest.approx([1.25, 2, 2.75])
    assert ranking.p_value == pytest.approx(np.exp(-2.25))
    # The error of a difference in rank is sqrt(1/2), so z = 2.1213 (p = 0.03389) and twice z = 1.0607 (p = 0.28884).
    assert ranking.pairwise[0] == pytest.approx([1, 2 * 0.28884, 3 * 0.03389], abs=1e-4)


def test_ranks_of_two_methods_and_of_ties():
    assert rank_methods(np.array([[0.9, 0.8]] * 6 + [[0.5, 0.5]])).p_value == pytest.approx(2 / 2**6)
    tied = rank_methods(np.array([[0.1 + 0.2, 0.3, 0.3]] * 4))
    assert tied.p_value == 1
    assert list(tied.ranks) == [2, 2, 2]


@pytest.mark.parametrize(
    ("apart", "friedman", "bars"),
    [
        ([(0, 2), (0, 3), (1, 3)], 0.01, [(1, 2), (2, 3), (3, 4)]),
        ([(0, 1), (0, 2), (0, 3)], 0.01, [(2, 4)]),
        ([(0, 3)], 0.01, [(1, 3), (2, 4)]),
        ([(0, 3)], 0.2, [(1, 4)]),
    ],
)
def test_bars_join_the_methods_that_cannot_be_told_apart(apart, friedman, bars):
    pairwise = np.ones((4, 4))
    for first, second in apart:
        pairwise[first, second] = pairwise[second, first] = 0.01
    assert cliques(Ranking(ranks=np.array([1.0, 2, 3, 4]), p_value=friedman, pairwise=pairwise)) == bars


def test_shifted_geometric_mean_and_ratios_worked_examples():
    assert shifted_geometric_mean([0, 30], 10) == pytest.approx(10)
    ratios = performance_ratios(np.array([[1, 4], [np.inf, 2], [np.inf, np.inf]]))
    assert ratios.tolist() == [[1, 4], [np.inf, 1], [np.inf, np.inf]]


def test_two_methods_have_only_the_sign_test():
    ranking = rank_methods(np.array([[0.9, 0.8]] * 4))
    assert ranking.pairwise[0, 1] == ranking.p_value == pytest.approx(2 / 2**4)
