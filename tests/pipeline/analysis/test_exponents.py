import numpy as np
import pandas as pd
import pytest
from scipy import stats

from marginbench._analysis.exponents import close_to_lowest, series_ids
from marginbench._analysis.large_end import large_end
from marginbench._analysis.power_law import PowerLaw
from marginbench._outputs.annotations import annotated_exponents, solve_exponents


def square(size):
    return 1e-5 * size**2


def only(results):
    (row,) = annotated_exponents(results).query("measure == 'solve_seconds'").to_dict("records")
    return row


@pytest.mark.parametrize(
    ("repeats", "spread"),
    [(1, [0.2] * 5), (3, [0.2] * 5), (3, [0.5, 0.3, 0.15, 0.1, 0.05]), (5, [0.5, 0.1, 0.05, 0.1, 0.5])],
)
def test_the_interval_covers_the_true_slope(repeats, spread):
    rng = np.random.default_rng(1)
    sizes, spread = np.repeat([20, 40, 80, 160, 320], repeats), np.repeat(spread, repeats)
    slopes = [PowerLaw(sizes, sizes**2.4 * rng.lognormal(0, spread)).by_points for _ in range(1500)]
    assert 0.92 <= np.mean([abs(slope.value - 2.4) <= slope.margin for slope in slopes]) <= 0.985


def test_the_interval_holds_where_each_size_has_an_offset_of_its_own():
    rng, sizes, repeats = np.random.default_rng(1), np.array([20, 40, 80, 160, 320]), [20, 10, 5, 3, 2]
    costs = [np.repeat(sizes**2.4 * rng.lognormal(0, 0.1, 5), repeats) * rng.lognormal(0, 0.03, 40) for _ in range(100)]
    ends = [large_end(np.repeat(sizes, repeats), cost) for cost in costs]
    assert np.mean([end.interval[0] <= 2.4 <= end.interval[1] for end in ends]) >= 0.9
    assert np.mean([abs(end.slope.value - 2.4) <= end.line.by_points.margin for end in ends]) < 0.8


def test_each_size_counts_once_and_the_error_of_the_means_is_the_textbooks():
    sizes, means = np.array([10, 20, 40, 90]), np.array([0.1, 1.6, 2.7, 4.5])
    slope = PowerLaw(np.repeat(sizes, [9, 1, 2, 1]), np.exp(np.repeat(means, [9, 1, 2, 1]))).by_sizes
    expected = stats.linregress(np.log(sizes), means)
    assert (slope.value, slope.error, slope.freedom) == pytest.approx((expected.slope, expected.stderr, 2))


def test_error_and_freedom_worked_example():
    # At two sizes HC2 is Welch's error, and with equal counts the freedom is that of the two-sample t-test.
    small, large = np.array([0.0, 0.1, 0.5]), np.array([2.0, 2.9, 2.6])
    slope = PowerLaw(np.exp([0, 0, 0, 1, 1, 1]), np.exp([*small, *large])).by_points
    assert slope.value == pytest.approx(2.3)
    assert slope.error == pytest.approx(np.sqrt((0.07 + 0.21) / 3))
    assert slope.freedom == pytest.approx(4)


def test_values_that_differ_only_by_rounding_have_no_r_squared():
    sizes, resident = np.array([20, 30, 45, 70]), np.array([1.1, 20.2, 300.3, 4000.4])
    one_page = (resident + 0.004096) - resident
    assert np.ptp(np.log(one_page)) > 0
    assert np.isnan(PowerLaw(sizes, one_page).r_squared)
    assert PowerLaw(sizes, sizes**1e-4).r_squared == pytest.approx(1)


def test_an_exponent_is_close_to_the_lowest_up_to_welchs_limit_with_holms_correction():
    freedom = (0.3**2 + 0.4**2) ** 2 / (0.3**4 / 4 + 0.4**4 / 2.5)
    limit = 0.5 * stats.t.ppf(1 - 0.05 / 4, freedom)  # the smaller of two p-values is doubled
    for gap, is_close in ((0.999 * limit, True), (1.001 * limit, False)):
        fits = {
            "exponent": [1, 1.1, 1 + gap, 99],
            "standard_error": [0.3, 0.4, 0.4, np.nan],
            "freedom": [4, 2.5, 2.5, np.nan],
        }
        assert close_to_lowest(pd.DataFrame(fits)).tolist() == [True, True, is_close, True]


def test_a_clean_series(results_of, series):
    rows = [{**row, "build_seconds": row["size"] / 100, "rise_mb": row["size"] ** 1.5} for row in series(square)]
    table = annotated_exponents(results_of(rows)).set_index("measure")
    assert table["exponent"].to_dict() == pytest.approx({"solve_seconds": 2, "build_seconds": 1, "rise_mb": 1.5})
    row = table.loc["solve_seconds"]
    assert (row["points"], row["sizes"], row["published"], row["notes"], row["rough"]) == (15, 5, 3.0, "", False)
    assert row["r_squared"] == pytest.approx(1)
    assert table["published"].count() == 1


def test_a_size_with_a_timeout_is_left_out_whole_and_named(results_of, series):
    rows = series(square, sizes=(10, 20, 40, 80, 160, 320))
    rows[-1]["status"] = "timeout"
    rows[-2]["solve_seconds"] /= 10
    row = only(results_of(rows))
    assert (row["exponent"], row["points"], row["largest"]) == (pytest.approx(2), 15, 160)
    assert "timed out at size 320 (1 of 3)" in row["notes"]
    assert "biased" in row["notes"]


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ({"status": "inaccurate", "solve_seconds": 99}, "not certified at size 20 (1 of 3)"),
        ({"status": "error"}, "failed with an error at size 20"),
        ({"status": "crashed"}, "crashed at size 20"),
        ({"status": "infeasible"}, "infeasible at size 20"),
        ({"status": "out_of_memory"}, "out of memory at size 20"),
        ({"status": None}, "not run yet at size 20"),
        ({"solve_seconds": 0}, "too small to measure at size 20"),
        ({"cpu": "Epyc"}, "timed with processor Epyc and Xeon (latest: Xeon)"),
        ({"status": "uncertified"}, "no multipliers"),
    ],
)
def test_nothing_is_dropped_or_mixed_silently(results_of, series, change, note):
    rows = series(square)
    rows[0] |= change
    row = only(results_of(rows))
    assert row["exponent"] == pytest.approx(2)
    assert note in row["notes"]


@pytest.mark.parametrize(
    ("seconds", "figure", "note"),
    [
        (lambda size: 0.05 + square(size), "at least 0.5, still rising", "fixed overhead still counts"),
        (lambda size: size + 1e-4 * size**3, "at least 1.2, still rising", "the line bends, from slope 1.3 to 2.4"),
        (lambda size: min(size, 80) ** 2 * size, "at most 3.0, still falling", "the line bends, from slope 3.0 to 1.0"),
        (lambda size: size**0.56, "at least 0.5, not settled", "the cost has hardly grown"),
        (lambda size: 0.05, "none", "the cost has hardly grown"),
    ],
)
def test_a_slope_that_has_not_settled_is_a_bound(results_of, series, seconds, figure, note):
    row = only(results_of(series(seconds)))
    assert (row["figure"], row["rough"]) == (figure, True)
    assert note in row["notes"]
    assert np.isnan([row["ci_low"], row["ci_high"]]).sum() == 1


def test_the_figure_is_that_of_the_large_end(results_of, series):
    sizes = [round(10 * 2 ** (step / 2)) for step in range(20)]
    row = only(results_of(series(lambda size: 0.05 + square(size), sizes=sizes)))
    assert (row["figure"], row["smallest"], row["largest"], row["points"]) == ("2.00 ± 0.01", 1280, 7241, 18)
    assert row["exponent"] < 2 < row["ci_high"]


def test_after_a_change_of_method_only_the_larger_sizes_count(results_of, series):
    sizes = (40, 50, 63, 79, 100, 130, 160, 200, 250, 320)
    row = only(results_of(series(lambda size: square(size) * (1 if size < 60 else 3), sizes=sizes)))
    assert (row["figure"], row["smallest"]) == ("2.00 ± 0.01", 100)


@pytest.mark.parametrize("jump_at", [50, 63, 79, 100, 130, 160, 200, 250, 320])
@pytest.mark.parametrize("factor", [0.7, 1.15, 1.5, 5])
def test_a_jump_in_the_cost_makes_no_figure_false(results_of, series, jump_at, factor):
    sizes = (40, 50, 63, 79, 100, 130, 160, 200, 250, 320)
    row = only(results_of(series(lambda size: square(size) * (1 if size < jump_at else factor), sizes=sizes)))
    assert not row["ci_low"] > 2 + 1e-9 and not row["ci_high"] < 2 - 1e-9


def test_a_slope_that_falls_at_the_large_end_is_not_said_to_rise():
    sizes = [32, 63, 130, 250, 500, 1000, 1300, 1600, 2000, 2500, 3200]
    end = large_end(sizes, [10, 10, 10, 10, 10, 11, 13, 48, 42, 70, 66])
    lower, upper = end.line.half_slopes
    assert upper < lower and end.trend == "unclear"


def test_no_settled_interval_reaches_further_than_the_limit():
    rng, sizes = np.random.default_rng(0), np.geomspace(100, 800, 10)
    ends = [large_end(sizes, (500 + sizes**2) * rng.lognormal(0, 0.2, 10)) for _ in range(60)]
    reaches = [end.interval[1] - end.slope.value for end in ends if end.trend == "settled"]
    assert 0.2 < max(reaches) <= 0.25


def test_a_cost_that_has_stopped_growing_has_no_figure(results_of, series):
    row = only(results_of(series(lambda size: square(min(size, 40)), sizes=[5 * 2**step for step in range(10)])))
    assert (row["figure"], row["notes"]) == ("none", "the cost has hardly grown")


@pytest.mark.parametrize("seed", range(3))
def test_a_bound_on_a_sum_of_powers_is_below_its_highest(seed):
    rng, sizes = np.random.default_rng(seed), np.repeat([20, 35, 60, 100, 180, 320], 3)
    for _ in range(20):
        powers, weights = rng.uniform(0, 3, 3), rng.lognormal(0, 2, 3)
        end = large_end(sizes, (weights * (sizes[:, None] / 100) ** powers).sum(axis=1))
        assert end.trend != "falling" and end.interval[0] <= powers.max()


def test_noise_alone_rarely_looks_like_a_bend(results_of, series):
    rng = np.random.default_rng(2)
    rows = [row for seed in range(60) for row in series(lambda size: square(size) * rng.lognormal(0, 0.3), seed=seed)]
    assert annotated_exponents(results_of(rows))["trend"].isin(["rising", "falling"]).mean() <= 0.1


@pytest.mark.parametrize(
    ("sizes", "config"), [((20, 40, 80, 160), {}), ((20, 30, 40, 50, 58), {}), ((10, 20, 40, 80, 160), {"rough": True})]
)
def test_too_few_sizes_or_the_key_rough_give_a_bound(results_of, series, sizes, config):
    row = only(results_of(series(square, sizes=sizes), config=config))
    assert (row["rough"], row["figure"]) == (True, "at least 2.0, not settled")


def test_each_kernel_has_a_series_of_its_own(results_of, series):
    rows = [*series(square, kernel="rbf_bank"), *series(float, kernel="linear")]
    table = annotated_exponents(results_of(rows)).set_index("kernel")
    assert table["exponent"].to_dict() == pytest.approx({"rbf_bank": 2, "linear": 1})
    assert table.loc["rbf_bank", "series"] == only(results_of(series(square)))["series"]  # the family's default


def test_the_whole_fit_stands_beside_the_solve(results_of, series):
    rows = [{**row, "fit_seconds": square(row["size"])} for row in series(lambda size: size / 1e4)]
    (row,) = solve_exponents(results_of(rows)).itertuples()
    assert (row.figure, row.fit_figure) == ("1.00 ± 0.01", "2.00 ± 0.01")


def test_too_little_to_fit_still_has_a_row(results_of, series):
    row = only(results_of(series(square, status="timeout")))
    assert np.isnan(row["exponent"])
    assert row["notes"].startswith("no exponent")
    row = only(results_of(series(square, sizes=(10, 20), repeats=1)))
    assert row["exponent"] == pytest.approx(2)
    assert np.isnan(row["ci_low"])


def test_classifiers_get_exponents(results_of, series):
    row = only(results_of(series(square, formulation="forest", family="classifier", status="uncertified")))
    assert (row["exponent"], row["notes"]) == (pytest.approx(2), "")


def test_series_ignore_the_size_of_a_bank_and_selected_values(results_of, series):
    banks = [{**row, "kernel": f"bank{row['size']}"} for row in series(square, axis="kernels")]
    chosen = [{**row, "c": row["size"], "selected": {"c": row["size"]}} for row in series(square, select="c=1|10")]
    results = results_of([*banks, *chosen, *series(square, solver="scs"), {}])
    table = annotated_exponents(results)
    assert list(table["points"]) == [15, 15, 15]
    assert set(series_ids(results.configurations)) == {*table["series"], None}
    assert annotated_exponents(results_of([{}])).empty
