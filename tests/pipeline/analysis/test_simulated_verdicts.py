"""A quick, seeded part of reports/benchmarks/verdicts.py: whole sweeps whose truth is known."""

from pathlib import Path

import pytest

TRIALS = 100


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[3] / "reports" / "benchmarks")
    import verdict_trials
    import verdicts

    monkeypatch.setattr(verdict_trials, "CALIBRATION_FITS", 60)
    return verdicts


@pytest.mark.parametrize(
    "name",
    [
        "10 folds, unstable",
        "10 holdouts of 0.2",
        "30 groups",
        "fixed test, 5 seeds",
        "rare classes, balanced",
        "2 near copies",
    ],
)
def test_false_verdicts_are_rare_though_true_ones_are_given(benchmark, name):
    (scenario,) = (scenario for scenario in benchmark.SCENARIOS if scenario.name == name)
    rates = benchmark.measure(scenario, TRIALS)
    assert max(rates[error] for error in benchmark.ERRORS) <= benchmark.most_by_chance(TRIALS)
    assert min(rates["true real"], rates["true equivalent"]) > 0
    assert abs(rates["corrected"]) < rates["winner"]


def test_a_lead_of_five_points_is_found_among_sixteen_methods(benchmark):
    (scenario,) = (scenario for scenario in benchmark.LEADS if scenario.likeness == 0.9)
    rates = benchmark.measure_lead(scenario, 40)
    assert rates["found"] >= 0.95
    assert rates["baseline"] < 0.5
