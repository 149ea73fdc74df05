import io
from itertools import product

import numpy as np
import pytest
from rich.console import Console

from marginbench._outputs.compare import compare
from marginbench.tasks._common.errors import InputError


def grid(seed, *, seconds=0.003, drift=1.0, slow=lambda row: 1, cs=6):
    """A noisy machine: each solve jitters, each configuration meets its own load, and now and then a solve stalls."""
    rng, rows = np.random.default_rng(seed), []
    for formulation, c in product(("robust_ipm", "mkl_newton", "svc"), range(cs)):
        load = rng.lognormal(0, 0.08) * (1.7 if cs > 1 and rng.random() < 0.05 else 1)
        for fold in range(10):
            row = {"formulation": formulation, "c": c, "fold": fold, "accuracy": 0.8 + fold / 100}
            noise = load * rng.lognormal(0, 0.15) * (20 if rng.random() < 0.02 else 1)
            rows.append({**row, "solve_seconds": seconds * (1 + c) * drift * slow(row) * noise})
    return rows


@pytest.fixture
def run(results_of):
    def both(before, after, **later):
        console = Console(file=io.StringIO(), width=200)
        return compare(results_of(before), results_of(after, **later), console), console.file.getvalue()

    return both


@pytest.mark.parametrize(
    ("seed", "drift", "cs"), [(seed, *case) for seed, case in enumerate(product((0.77, 1, 1.3), (1, 6)))]
)
def test_the_same_code_raises_no_alarm(run, seed, drift, cs):
    status, output = run(grid(seed, cs=cs), grid(100 + seed, drift=drift, cs=cs))
    assert status == 0
    assert "No significant change" in output


@pytest.mark.parametrize("cs", [1, 6])
def test_one_formulation_twice_as_slow(run, cs):
    slower = grid(1, cs=cs, seconds=0.005, slow=lambda row: 2 if row["formulation"] == "svc" else 1)
    status, output = run(grid(0, cs=cs, seconds=0.005), slower)
    assert (status, output.count("slower")) == (1, 1)
    assert "svc" in output
    assert "robust_ipm" not in output


def test_everything_twice_as_slow_and_the_reverse(run):
    status, output = run(grid(0), grid(1, drift=2))
    assert (status, output.count("slower")) == (1, 3)
    status, output = run(grid(1, drift=2), grid(0))
    assert (status, output.count("faster")) == (0, 3)


def test_one_configuration_slower(run):
    slower = grid(1, seconds=1, slow=lambda row: 3 if (row["formulation"], row["c"]) == ("svc", 2) else 1)
    status, output = run(grid(0, seconds=1), slower)
    assert status == 1
    assert "svc dataset=iris c=2" in output


def test_exponents(run, series):
    rng = np.random.default_rng(0)

    def timed(power, sizes=(20, 40, 80, 160, 320)):
        return series(lambda size: (size / 80) ** power * rng.lognormal(0, 0.1), sizes=sizes)

    assert run(timed(2), timed(2, sizes=(40, 80, 160, 320, 640)))[0] == 0
    status, output = run(timed(2), timed(2.6))
    assert status == 1
    assert "exponent" in output
    assert run(timed(2.6), timed(2))[0] == 0


@pytest.mark.parametrize(("step", "expected"), [(-0.1, 1), (-0.002, 0), (0.1, 0)])
def test_accuracy(run, step, expected):
    rng = np.random.default_rng(0)
    after = [{**row, "accuracy": row["accuracy"] + step * rng.uniform(0.5, 1.5)} for row in grid(0)]
    status, output = run(grid(0), after)
    assert status == expected
    assert ("84.5% ->" in output) == (abs(step) > 0.01)


@pytest.mark.parametrize("status", ["error", "inaccurate", "timeout", "uncertified"])
def test_a_worse_status(run, status):
    before = [{"fold": fold, "wall_seconds": 1, "limit_seconds": 60} for fold in range(3)]
    after = [before[0] | {"status": status}, *before[1:]]
    code, output = run(before, after)
    assert code == 1
    assert f"solved -> {status} in 1 fold-solve" in output
    assert run(after, before)[0] == 0


def test_a_solve_that_was_already_near_its_limit(run):
    status, output = run([{"wall_seconds": 55, "limit_seconds": 60}], [{"status": "timeout", "limit_seconds": 60}])
    assert status == 0
    assert "hit a limit" in output


def test_other_data_and_hardware_are_named(run):
    timed = {"solve_seconds": 1}
    _, output = run([timed], [{**timed, "cpu": "[bold]Epyc"}, {"c": 5}], datasets={"iris": {"digest": "new"}})
    assert "the data differ: iris" in output
    assert "Xeon -> [bold]Epyc" in output
    assert "left out 1 fold-solve" in output


def test_nothing_in_common(run):
    with pytest.raises(InputError, match="seed is 0 in one and 1 in the other"):
        run([{"seed": 0}], [{"seed": 1}])
    with pytest.raises(InputError, match="finish both"):
        run([{}], [{"status": None}])
    with pytest.raises(InputError, match="no configuration in common"):
        run([], [{}])


def test_a_change_in_accuracy_that_cannot_be_tested_is_named(run):
    after = [{"dataset": "a"}, {"dataset": "b", "accuracy": 0.3}, {"dataset": "c", "accuracy": 1.0}]
    status, output = run([{"dataset": name} for name in "abc"], after)
    assert status == 0
    assert "2 configurations with one fold" in output
    assert "dataset=b, by -60.0 points" in output


@pytest.mark.parametrize(("axis", "values"), [("attack_radius", range(8)), ("ties", ("lowest", "correct", "wrong"))])
def test_rows_that_share_a_solve_count_its_time_once(run, axis, values):
    def rows(seconds):
        return [
            {axis: value, "fold": fold, "solve_seconds": seconds + fold / 1e5} for value in values for fold in (0, 1)
        ]

    assert run(rows(0.002), rows(0.008))[0] == 0  # 12 ms in all is too little to report
