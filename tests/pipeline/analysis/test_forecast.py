import numpy as np
import pandas as pd
import pytest

from marginbench._analysis.forecast import forecast
from marginbench._store.columns import LABELS


def plan(*rows):
    base = {"dataset": "iris", "formulation": "qcqp_unfolded", "n_train": 90, "n_classes": 3, "n_kernels": 3}
    return pd.DataFrame([{**dict.fromkeys(LABELS), **base, "planned": 1, **row} for row in rows])


@pytest.fixture
def measured(results_of, series):
    rows = [*series(float), *series(float, axis="classes", sizes=(2, 4, 8, 16))]
    for row in rows:
        examples, classes = row.get("n_train", 90), row.get("n_classes", 3)
        row |= {"solve_seconds": 1e-6 * examples**3 * classes**2, "build_seconds": 1e-3 * examples * classes}
        row |= {"prepare_seconds": 1e-5 * examples**2, "rise_mb": 1e-3 * examples**2}
        row["peak_mb"] = 200 + row["rise_mb"] + 3 * 8e-6 * examples**2
    return results_of(rows)


def test_a_larger_sweep_follows_each_step_s_own_exponents(measured):
    planned = plan({"n_train": 1000, "n_classes": 10, "planned": 5}, {"n_train": 30}).set_axis([7, 3])
    predicted = forecast(measured, planned)
    assert predicted["seconds"].to_dict() == pytest.approx({7: 5 * (1e5 + 10 + 10), 3: 0.243 + 0.09 + 0.009})
    assert list(predicted["peak_mb"]) == pytest.approx([1224, 200.9216])


def test_what_was_never_measured_is_unknown(measured, results_of):
    planned = plan({"formulation": "silp_compact"}, {"solver": "clarabel"}, {"n_kernels": 30})
    assert forecast(measured, planned)[["seconds", "peak_mb"]].isna().all(axis=None)
    assert forecast(results_of([]), planned)["seconds"].isna().all()
    assert forecast(measured, planned.iloc[:0]).empty


def test_the_same_size_needs_no_exponent(results_of):
    results = results_of([{"solve_seconds": 2, "peak_mb": 300, "rise_mb": 10}])
    predicted = forecast(results, plan({"n_train": 91, "planned": 10}, {"n_train": 900}))
    assert list(predicted["seconds"]) == pytest.approx([20, np.nan], nan_ok=True)
    assert list(predicted["peak_mb"]) == pytest.approx([300, np.nan], nan_ok=True, abs=0.01)


def test_a_classifier_has_no_kernels(results_of, series):
    labels = {"formulation": "knn", "family": "classifier", "status": "uncertified", "n_kernels": None}
    planned = plan({"formulation": "knn", "n_train": 1000, "n_kernels": 0})
    assert forecast(results_of(series(float, **labels)), planned)["seconds"][0] == pytest.approx(1000)


def test_overhead_does_not_flatter_the_forecast(results_of, series):
    results = results_of(series(lambda size: 0.02 + 1e-5 * size**2, sizes=(10, 20, 40, 80, 160, 320, 640)))
    assert forecast(results, plan({"n_train": 2560}))["seconds"][0] == pytest.approx(1e-5 * 2560**2, rel=0.25)


def test_a_solver_of_the_mean_kernel_does_not_depend_on_their_number(results_of):
    results = results_of([{"formulation": "qp_unfolded", "solve_seconds": 2, "prepare_seconds": 1}])
    assert forecast(results, plan({"formulation": "qp_unfolded", "n_kernels": 30}))["seconds"][0] == pytest.approx(12)
