import numpy as np
import pandas as pd
import pytest

from marginbench._analysis.forecast import forecast
from marginbench._cli.plan import _prediction
from marginbench._store.columns import LABELS

DRIFT, CREEP = 1.25, 0.35


def plan(*rows):
    base = {"dataset": "iris", "formulation": "qcqp_unfolded", "n_train": 90, "n_classes": 3, "n_kernels": 3}
    base |= {"n_features": 4, "n_test": 10, "planned": 1, "attacks": 0, "total": 1, "to_run": 1, "configurations": 1}
    frame = pd.DataFrame([{**dict.fromkeys(LABELS), **base, **row} for row in rows])
    return frame.assign(train_least=frame["n_train"])


def ends(predicted, name="seconds"):
    return predicted[[f"{name}_low", f"{name}_high"]].to_numpy()


@pytest.fixture
def measured(results_of, series):
    rows = [*series(float), *series(float, axis="classes", sizes=(2, 4, 8, 16, 32))]
    for row in rows:
        examples, classes = row.get("n_train", 90), row.get("n_classes", 3)
        row |= {"solve_seconds": 1e-6 * examples**3 * classes**2, "build_seconds": 1e-3 * examples * classes}
        row |= {"prepare_seconds": 1e-5 * examples**2 * classes, "certify_seconds": 1e-4 * examples**2 * classes}
        row |= {"rise_mb": 1e-3 * examples**2}
        row["peak_mb"] = 200 + row["rise_mb"] + 3 * 8e-6 * examples**2
    return results_of(rows)


def test_a_larger_sweep_follows_each_step_s_own_exponents(measured):
    predicted = forecast(measured, plan({"n_train": 1280, "planned": 5}, {}).set_axis([7, 3]))
    truth = 5 * (9e-6 * 1280**3 + 3e-3 * 1280 + 3e-5 * 1280**2 + 3e-4 * 1280**2)
    assert ends(predicted)[0] == pytest.approx([truth / DRIFT / 4**CREEP, truth * DRIFT * 4**CREEP], rel=1e-3)
    assert ends(predicted, "peak")[0, 0] == pytest.approx(200 + (1e-3 / 4**CREEP + 2.4e-5) * 1280**2)
    assert predicted.loc[7, "beyond"] == pytest.approx(4)
    low, high = ends(predicted)[1]
    assert low < 9e-6 * 90**3 + 0.27 + 3.3e-4 * 90**2 < high < 2 * low


def test_what_was_never_measured_is_unknown(measured, results_of):
    planned = plan({"formulation": "silp_compact"}, {"solver": "clarabel"}, {"n_kernels": 30})
    assert np.isnan(ends(forecast(measured, planned))).all()
    assert np.isnan(ends(forecast(results_of([]), planned))).all()
    assert forecast(measured, planned.iloc[:0]).empty


def test_the_same_size_needs_no_exponent_and_other_data_widens_the_range(results_of):
    results = results_of([{"solve_seconds": 2, "peak_mb": 300, "rise_mb": 10}])
    predicted = forecast(results, plan({"n_train": 91, "planned": 10}, {"n_train": 900}, {"dataset": "wine"}))
    assert ends(predicted).ravel() == pytest.approx([16, 25, np.nan, np.nan, 0.8, 5], nan_ok=True)
    assert list(predicted["peak_high"]) == pytest.approx([300, np.nan, 300], nan_ok=True, abs=0.01)


def test_the_range_is_as_wide_as_the_repeats_vary(results_of):
    results = results_of([{"solve_seconds": seconds, "repeat": at} for at, seconds in enumerate([1, 4, 1, 4])])
    ((low, high),) = ends(forecast(results, plan({})))
    assert low < 1.2 and high > 4


def test_a_classifier_has_no_kernels_and_may_grow_with_the_features(results_of, series):
    labels = {"formulation": "knn", "family": "classifier", "status": "uncertified", "n_kernels": None, "n_features": 4}
    planned = plan(*({"formulation": "knn", "n_train": 320, "n_kernels": 0, "n_features": count} for count in (4, 40)))
    same, wider = ends(forecast(results_of(series(float, **labels)), planned))
    assert same == pytest.approx([320 / DRIFT, 320 * DRIFT])
    assert wider[0] <= same[0] and wider[1] >= 10 * 320


@pytest.mark.parametrize("seed", range(4))
def test_the_range_holds_the_truth_whatever_the_overhead(results_of, series, seed):
    rng = np.random.default_rng(seed)
    overhead, exponent = 10 ** rng.uniform(-3, 0.5), rng.uniform(1, 3)

    def seconds(size):
        return overhead + (size / 340) ** exponent

    rows = series(lambda size: seconds(size) * rng.lognormal(0, 0.05), sizes=(40, 70, 120, 200, 340))
    ((low, high),) = ends(forecast(results_of(rows), plan({"n_train": 5000})))
    assert low < seconds(5000) < high


@pytest.mark.parametrize("milliseconds", [(3, 3, 3, 3, 3), (3, 3, 3, 3, 4), (9, 4, 3, 4, 9), (3, 4, 3, 2, 4)])
def test_the_shape_of_a_step_that_is_all_overhead_does_not_widen_the_range(results_of, series, milliseconds):
    rows = series(lambda size: 0.4 * (size / 320) ** 2)
    by_size = dict(zip(sorted({row["size"] for row in rows}), milliseconds, strict=True))
    for row in rows:
        row["prepare_seconds"] = by_size[row["size"]] / 1000
    ((_, high),) = ends(forecast(results_of(rows), plan({"n_train": 3200})))
    assert high == pytest.approx(DRIFT * 40 * 10**CREEP, rel=0.02)


def test_a_solver_of_the_mean_kernel_does_not_depend_on_their_number(results_of):
    results = results_of([{"formulation": "qp_unfolded", "solve_seconds": 2, "prepare_seconds": 1}])
    predicted = forecast(results, plan({"formulation": "qp_unfolded", "n_kernels": 30}))
    assert ends(predicted)[0] == pytest.approx([12 / DRIFT, 12 * DRIFT])


def test_the_attack_and_the_command_count_and_what_is_missing_is_named(results_of):
    rows = [
        {"solve_seconds": 10, "score_seconds": 100, "attack_radius": 0.1},
        {"formulation": "svc", "solve_seconds": 1, "score_seconds": 0, "attack_radius": 0},
    ]
    planned = plan({"attacks": 2, "n_test": 40}, {"formulation": "svc", "attacks": 1})
    predicted = forecast(results_of(rows), planned)
    assert ends(predicted, "attack")[0] == pytest.approx([400 / DRIFT, 800 * DRIFT])
    (whole,) = _prediction(predicted[:1], "old", 0, is_tracked=False)
    assert "0:05:33 to 0:17:13 of CPU time" in whole  # 8 + 320 + 5, and 12.5 + 1000 + 20
    partly, missing = _prediction(predicted, "old", 0, is_tracked=False)
    assert "over 0:05:34" in partly and "Not counted: the attack on svc" in missing
