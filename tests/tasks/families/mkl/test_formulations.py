"""What the CVXPY formulations build, report and refuse."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import InputError, TooLargeError
from marginbench.tasks._declarations.conic_solvers import installed_solvers
from marginbench.tasks._families._base import cvxpy_runner
from marginbench.tasks._families._base.cvxpy_runner import CompiledModel, SolverFailedError
from marginbench.tasks._families.mkl.certificate import certify
from marginbench.tasks._families.mkl.conic import silp
from marginbench.tasks._families.mkl.conic.multipliers import DualVariableLayout
from marginbench.tasks._families.mkl.conic.scaled import scale_problem
from marginbench.tasks._kernels.on_demand import OnDemandRBF
from marginbench.tasks._kernels.stack import DenseStack

HINGE_ONLY = ("qp_unfolded", "qp_compact", "qcqp_unfolded", "qcqp_compact", "silp_unfolded", "silp_compact")
ALL = (*HINGE_ONLY, "mkl_primal", "block_norm_primal", "conjugate_dual")


@pytest.mark.parametrize(("family", "extra"), [("qp", 0), ("silp", 0), ("qcqp", 1)])
def test_compact_has_fewer_variables_and_denser_data(family, extra, random_problem, mean_kernel, solve):
    problem = mean_kernel(random_problem(0, examples=40, classes=4))
    unfolded, compact = (solve(f"{family}_{layout}", problem).solution for layout in ("unfolded", "compact"))
    assert (unfolded.variables, compact.variables) == (40 * 4 + extra, 40 * 3 + extra)
    assert compact.nonzeros > unfolded.nonzeros


@pytest.mark.parametrize("classes", [2, 5])
def test_the_compact_hessian_is_the_gram_matrix_of_the_psi(classes, make_problem):
    points, labels = np.random.default_rng(0).normal(size=(9, 2)), np.arange(9) % classes
    layout, unit = DualVariableLayout.of(make_problem([points @ points.T], labels), compact=True), np.eye(classes)
    psi = np.array(
        [np.kron(unit[labels[i]] - unit[u], points[i]) for u in range(classes) for i in range(9) if u != labels[i]]
    )
    gram = layout.gram(points @ points.T)
    assert layout.features(points).toarray() == pytest.approx(psi.T)
    assert gram.toarray() == pytest.approx(psi @ psi.T)
    assert gram.nnz / 2 <= layout.gram_nonzeros <= gram.nnz


@pytest.mark.parametrize("norm", [1, 3])
def test_any_primal_point_becomes_a_model_with_its_scores_and_no_larger_objective(norm, random_problem, scores):
    problem, rng = random_problem(0, examples=8, c=5.0, norm=norm), np.random.default_rng(0)
    scaled = scale_problem(problem)
    blocks = [rng.normal(size=(factor.shape[1], 3)) for factor in scaled.factors]
    solution = scaled.solution_from_blocks(blocks, np.array([1.0, 0, -1]), np.zeros((8, 3)))
    expected = np.hstack(scaled.factors) @ np.vstack(blocks) + [1, 0, -1]
    assert np.diff(scores(problem, solution.model)) == pytest.approx(np.diff(expected), abs=1e-6)
    own = np.eye(3, dtype=bool)[problem.labels]
    loss = np.maximum(1 - expected[own] + np.where(own, -np.inf, expected).max(axis=1), 0).sum()
    regulariser = np.linalg.norm([np.linalg.norm(block) for block in blocks], 2 * norm / (norm + 1)) ** 2 / 2
    assert certify(problem, solution, 1e-3).objective <= scaled.unit * regulariser + 5 * loss


@pytest.mark.parametrize("name", HINGE_ONLY)
@pytest.mark.parametrize("fields", [{"loss": "logistic"}, {"loss": "squared_hinge"}, {"norm": 2}])
def test_an_unsupported_loss_or_norm_is_refused(name, fields, random_problem, mean_kernel, solve):
    with pytest.raises(InputError, match=f"{name} solves only .* conjugate_dual"):
        solve(name, mean_kernel(random_problem(0, **fields)))


@pytest.mark.parametrize("name", ALL)
def test_unknown_settings_are_refused(name, random_problem, mean_kernel, solve):
    problem = mean_kernel(random_problem(0))
    with pytest.raises(InputError, match="unknown loss 'huber'"):
        solve(name, replace(problem, loss="huber"))
    for norm in (0.5, np.nan):
        with pytest.raises(InputError, match="norm must be at least 1"):
            solve(name, replace(problem, norm=norm))
    with pytest.raises(InputError, match=r"unknown solver 'mosek'.*scs, clarabel"):
        solve(name, problem, "mosek")


def test_a_qp_refuses_several_kernels(random_problem, solve):
    with pytest.raises(InputError, match="one kernel, not 3"):
        solve("qp_compact", random_problem(0))


@pytest.mark.parametrize("name", ALL)
def test_a_model_that_cannot_fit_is_refused_before_it_is_built(name, random_problem, solve, monkeypatch):
    problem = random_problem(0, examples=200, classes=20)
    points = np.random.default_rng(0).normal(size=(200, 10))
    solve(name, replace(random_problem(0, examples=3), kernels=DenseStack(np.eye(3)[None])))  # imports allocate
    monkeypatch.setattr(memory, "_limit", 5_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(TooLargeError, match="examples: 200, classes: 20"):
            solve(name, replace(problem, kernels=DenseStack(rbf_kernel(points)[None])))
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("c", [1e-4, 1e-2, 1, 1e2, 1e4, 1e6])
def test_unscaled_wine_is_solved_or_says_that_it_is_not(c, shipped, make_problem, solve):
    points, labels = (part[::4] for part in shipped("wine", scaled=False))
    problem = make_problem([points @ points.T], labels, c)
    certificates = [solve(name, problem).certificate for name in ALL]
    least = min(certificate.objective for certificate in certificates)
    solved = [certificate.objective for certificate in certificates if certificate.status == "solved"]
    assert max(solved) == pytest.approx(least, rel=1.1e-3)
    assert {certificate.status for certificate in certificates} <= ({"solved", "inaccurate"} if c > 1e2 else {"solved"})


def test_a_bad_answer_that_the_solver_calls_optimal_is_inaccurate(random_problem, solve, monkeypatch):
    monkeypatch.setattr(cvxpy_runner, "tolerances", lambda tol: [0.5])
    assert solve("qcqp_unfolded", random_problem(0)).certificate.status == "inaccurate"


@pytest.mark.parametrize("name", ["qcqp_unfolded", "silp_compact"])
def test_kernels_on_demand_give_the_optimum_of_stored_ones(name, random_problem, solve):
    points = np.random.default_rng(0).normal(size=(18, 2))
    stacks = (
        OnDemandRBF(points, np.array([1.0, 4.0]), np.array([1.0, 3.0])),
        DenseStack(np.array([rbf_kernel(points, gamma=1), 3 * rbf_kernel(points, gamma=1 / 4)])),
    )
    lazy, stored = (solve(name, replace(random_problem(0), kernels=stack)).certificate for stack in stacks)
    assert lazy.status == "solved"
    assert lazy.objective == pytest.approx(stored.objective, rel=1e-3)


@pytest.mark.parametrize("solver", installed_solvers())
def test_silp_traces_a_falling_gap_down_to_the_certified_one(solver, random_problem):
    problem = random_problem(0)
    solution = silp.silp_unfolded(problem, tol=1e-6, solver=solver)
    certificate = certify(problem, solution, 1e-6)
    seconds, gaps = np.transpose(solution.trace)
    assert certificate.status == "solved"
    assert solution.iterations == len(gaps) > 5
    assert (np.diff(gaps) <= 0).all()
    assert (np.diff(seconds) >= 0).all()
    assert gaps[-1] == pytest.approx(certificate.gap, abs=1e-12)


def test_silp_tightens_subproblems_that_are_too_rough(random_problem, solve, monkeypatch):
    monkeypatch.setattr(silp, "tolerances", lambda tol: [0.3, 1e-8])
    outcome = solve("silp_compact", random_problem(0), tol=1e-5)
    assert (outcome.certificate.status, outcome.solution.attempts) == ("solved", 2)


def test_silp_out_of_rounds_is_inaccurate(random_problem, solve, monkeypatch):
    monkeypatch.setattr(silp, "MAX_ROUNDS", 2)
    outcome = solve("silp_unfolded", random_problem(0))
    assert (outcome.certificate.status, outcome.solution.iterations) == ("inaccurate", 2)
    assert "limit of rounds" in outcome.solution.message


@pytest.mark.parametrize("name", ALL)
def test_a_false_claim_of_infeasibility_is_an_error(name, random_problem, mean_kernel, solve, monkeypatch):
    run = CompiledModel._run_scs

    def claim_infeasible(self, tolerance):
        raw = run(self, tolerance)
        raw["info"]["status_val"] = -2
        return raw

    monkeypatch.setattr(CompiledModel, "_run_scs", claim_infeasible)
    with pytest.raises(SolverFailedError, match="scs called a problem with an optimum infeasible"):
        solve(name, mean_kernel(random_problem(0)), "scs")
