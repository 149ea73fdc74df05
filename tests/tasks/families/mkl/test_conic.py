"""Tightening and timing a conic solver. The clock is a fake that only the steps under test advance."""

import subprocess
import sys
import time
from types import SimpleNamespace

import clarabel
import cvxpy as cp
import numpy as np
import pytest
import scs

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._declarations import conic_solvers
from marginbench.tasks._declarations.conic_solvers import check_solver, installed_solvers
from marginbench.tasks._families._base import cvxpy_runner
from marginbench.tasks._families._base.cvxpy_runner import (
    SolverFailedError,
    solve_until_certified,
)
from marginbench.tasks._families._base.solution import Certificate, Solution


def run(gaps, solver="scs", *, floor=0, on_read=lambda: None, on_certify=lambda: None):
    """Solve a small QP whose attempts are certified at ``gaps``. The model returned is (attempt, status)."""
    started, x = time.process_time(), cp.Variable(3)
    model = cp.Problem(cp.Minimize(cp.quad_form(x, np.eye(3) + 1) - x[0]), [x >= floor, cp.sum(x) <= 1])
    attempts = iter(range(len(gaps)))

    def read():
        on_read()
        return Solution(model=(next(attempts), model.status))

    def certify(solution):
        on_certify()
        return Certificate.from_bounds(1.0, 1 - gaps[solution.model[0]], 1e-3)

    return solve_until_certified(model, read, certify, solver=solver, tol=1e-3, started=started)


@pytest.fixture
def scs_calls(monkeypatch):
    """Records each call of SCS, and overrides its status at the attempts listed in ``statuses``."""
    spy, solve = SimpleNamespace(calls=[], statuses={}, on_call=lambda: None), scs.solve

    def record(data, cones, **options):
        spy.on_call()
        raw = solve(data, cones, **options)
        raw["info"].update(spy.statuses.get(len(spy.calls), {}))
        spy.calls.append(SimpleNamespace(eps=options["eps_rel"], warm="x" in data, iterations=raw["info"]["iter"]))
        return raw

    monkeypatch.setattr(scs, "solve", record)
    return spy


@pytest.mark.parametrize("solver", installed_solvers())
def test_it_stops_at_the_first_certified_attempt(solver):
    solution = run([0.1, 1e-4, 0], solver)
    assert (solution.model, solution.attempts) == ((1, "optimal"), 2)
    assert (solution.variables, solution.nonzeros) == (3, 6 + 6)


def test_it_tightens_three_times_warm_and_returns_the_best_attempt(scs_calls):
    solution = run([0.5, 0.01, -0.3, 0.2])
    assert (solution.model[0], solution.attempts) == (1, 4)
    assert [call.eps for call in scs_calls.calls] == pytest.approx([1e-5, 1e-6, 1e-7, 1e-8])
    assert [call.warm for call in scs_calls.calls] == [False, True, True, True]
    assert solution.iterations == sum(call.iterations for call in scs_calls.calls)


def test_only_the_solver_counts_as_solving(scs_calls, monkeypatch):
    ticks, compile_model = [], cp.Problem.get_problem_data
    monkeypatch.setattr(time, "process_time", lambda: sum(ticks))
    monkeypatch.setattr(cp.Problem, "get_problem_data", lambda *a, **k: ticks.append(1000) or compile_model(*a, **k))
    scs_calls.on_call = lambda: ticks.append(100)
    solution = run([0.1, 0.1, 0], on_read=lambda: ticks.append(10), on_certify=lambda: ticks.append(1))
    assert (solution.build_seconds, solution.check_seconds, sum(ticks)) == (1030, 3, 1333)


@pytest.mark.parametrize("solver", installed_solvers())
def test_an_infeasible_model_is_still_read(solver):
    assert run([0], solver, floor=5).model == (0, "infeasible")


def test_a_later_failure_keeps_the_earlier_answer_and_says_so(scs_calls):
    scs_calls.statuses = {attempt: {"status_val": scs.FAILED, "status": "failure"} for attempt in (1, 2, 3)}
    solution = run([0.1])
    assert solution.model == (0, "optimal")
    assert "scs failed (failure)" in solution.message


def test_failure_at_every_attempt_is_an_error(scs_calls):
    scs_calls.statuses = {attempt: {"status_val": scs.FAILED} for attempt in range(4)}
    with pytest.raises(SolverFailedError, match="scs failed"):
        run([0])


def test_an_interrupt_that_scs_caught_is_raised_again(scs_calls):
    scs_calls.statuses = {0: {"status_val": scs.SIGINT}}
    with pytest.raises(KeyboardInterrupt):
        run([0])


def test_clarabel_has_one_thread_and_one_more_try_with_short_steps_when_stuck(monkeypatch):
    seen, make = [], clarabel.DefaultSolver

    def stuck(*arguments):
        settings = arguments[-1]
        settings.max_iter = 1
        seen.append((settings.max_threads, settings.max_step_fraction))
        return make(*arguments)

    monkeypatch.setattr(clarabel, "DefaultSolver", stuck)
    assert run([0.5] * 4, "clarabel").attempts == 2
    assert seen == [(1, 0.99), (1, 0.8)]


def test_a_missing_solver_is_refused_with_those_installed(monkeypatch):
    assert installed_solvers()[:2] == ["scs", "clarabel"]
    monkeypatch.setattr(conic_solvers, "find_spec", lambda name: object() if name == "scs" else None)
    with pytest.raises(InputError, match=r"'clarabel' is not installed; installed: scs$"):
        check_solver("clarabel")
    with pytest.raises(InputError, match=r"'scs_mkl' is not installed"):
        check_solver("scs_mkl")


@pytest.mark.parametrize(("solver", "words"), [("scs", "qdldl"), ("scs_mkl", "mkl")])
def test_the_solvers_name_decides_the_linear_solver_of_scs(solver, words, monkeypatch):
    if solver not in installed_solvers():
        pytest.skip("this build of SCS has no MKL")
    if not hasattr(scs, "LinearSolver"):
        pytest.skip("this release of SCS does not name its linear solver")
    solve, used = scs.solve, []

    def spy(*arguments, **settings):
        used.append((raw := solve(*arguments, **settings))["info"]["lin_sys_solver"])
        return raw

    monkeypatch.setattr(scs, "solve", spy)
    run([0], solver)
    assert [words in name.lower() for name in used] == [True]


def test_checking_a_name_does_not_import_cvxpy():
    code = f"import sys, {cvxpy_runner.__name__} as c; c.check_solver('scs'); sys.exit('cvxpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
