import numpy as np
import pandas as pd
import pytest
from scipy import stats

from marginbench._analysis.exponents import close_to_lowest, series_ids
from marginbench._analysis.power_law import PowerLaw
from marginbench._outputs.annotations import annotated_exponents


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
    slopes = [PowerLaw(sizes, sizes**2.4 * rng.lognormal(0, spread)).exponent for _ in range(1500)]
    assert 0.92 <= np.mean([abs(slope.value - 2.4) <= slope.margin for slope in slopes]) <= 0.985


def test_error_and_freedom_worked_example():
    # At two sizes HC2 is Welch's error, and with equal counts the freedom is that of the two-sample t-test.
    small, large = np.array([0.0, 0.1, 0.5]), np.array([2.0, 2.9, 2.6])
    slope = PowerLaw(np.exp([0, 0, 0, 1, 1, 1]), np.exp([*small, *large])).exponent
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


def test_overhead_and_bends_are_named(results_of, series):
    row = only(results_of(series(lambda size: 0.05 + square(size))))
    assert "bends" in row["notes"]
    assert "overhead dominates the small sizes" in row["notes"]
    assert row["exponent"] < row["tail_exponent"] < 2
    assert "overhead dominates" in only(results_of(series(lambda size: 0.05)))["notes"]
    flattening = only(results_of(series(lambda size: min(size, 80) ** 2 * size)))["notes"]
    assert flattening == "the line bends, from slope 3.0 to 1.0"


def test_noise_alone_rarely_looks_like_a_bend(results_of, series):
    rng = np.random.default_rng(2)
    rows = [row for seed in range(60) for row in series(lambda size: square(size) * rng.lognormal(0, 0.3), seed=seed)]
    assert (annotated_exponents(results_of(rows))["notes"] != "").mean() <= 0.1


@pytest.mark.parametrize(
    ("sizes", "config"), [((20, 40, 80, 160), {}), ((20, 30, 40, 50, 60), {}), ((10, 20, 40, 80, 160), {"rough": True})]
)
def test_rough(results_of, series, sizes, config):
    row = only(results_of(series(square, sizes=sizes), config=config))
    assert row["rough"]
    assert row["notes"].startswith("rough")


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


def test_series_ignore_kernel_and_selected_values(results_of, series):
    banks = [{**row, "kernel": f"bank{row['size']}"} for row in series(square, axis="kernels")]
    chosen = [{**row, "c": row["size"], "selected": {"c": row["size"]}} for row in series(square, select="c=1|10")]
    results = results_of([*banks, *chosen, *series(square, solver="scs"), {}])
    table = annotated_exponents(results)
    assert list(table["points"]) == [15, 15, 15]
    assert set(series_ids(results.configurations)) == {*table["series"], None}
    assert annotated_exponents(results_of([{}])).empty
