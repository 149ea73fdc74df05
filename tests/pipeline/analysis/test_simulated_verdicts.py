"""A quick, seeded part of reports/benchmarks/verdicts.py: whole sweeps whose truth is known."""

from pathlib import Path

import pandas as pd
import pytest

TRIALS = 100
KINDS = (
    *("10 folds, unstable", "10 holdouts of 0.2", "60 groups", "fixed test of 3,000 rows, 3 seeds"),
    *("rare classes, balanced", "2 near copies"),
)


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[3] / "reports" / "benchmarks")
    import verdict_trials
    import verdicts

    monkeypatch.setattr(verdict_trials, "CALIBRATION_FITS", 60)
    return verdicts


@pytest.mark.slow
def test_false_verdicts_are_rare_though_true_ones_are_given(benchmark):
    rates = pd.DataFrame([benchmark.measure(kind, TRIALS) for kind in benchmark.SCENARIOS if kind.name in KINDS])
    errors = rates[list(benchmark.ERRORS)]
    assert len(rates) == len(KINDS)
    assert errors.max(axis=None) <= benchmark.most_by_chance(TRIALS)
    assert errors.mean().max() <= 0.05
    assert rates[["true real", "true equivalent"]].min(axis=None) > 0
    assert (rates["corrected"].abs() < rates["winner"]).all()


@pytest.mark.slow
def test_a_lead_of_five_points_is_found_among_sixteen_methods(benchmark):
    (scenario,) = (scenario for scenario in benchmark.LEADS if scenario.likeness == 0.9)
    rates = benchmark.measure_lead(scenario, 40)
    assert rates["found"] >= 0.95
    assert rates["baseline"] < 0.5
