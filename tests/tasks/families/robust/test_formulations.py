from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn.svm import SVC

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import InputError, TooLargeError
from marginbench.tasks._families._base.formulation import shipped_formulation
from marginbench.tasks._families.registry import solve_certified
from marginbench.tasks._families.robust.certificate import certify
from marginbench.tasks._families.robust.conic.dual import msvm_dual, socp_dual
from marginbench.tasks._families.robust.conic.primal import msvm_primal, socp_compact, socp_primal
from marginbench.tasks._families.robust.tuned import robust_ipm

TOL = 1e-4
CASES = {
    "plain": lambda p: p,
    "no radius": lambda p: replace(p, radii=0 * p.radii),
    "one uncertain class": lambda p: replace(p, radii=p.radii * (p.labels == 2) * (np.arange(30) < 20)),
    "sample weights": lambda p: replace(p, sample_weight=np.geomspace(0.1, 10, 30)),
    "duplicate rows": lambda p: replace(p, features=p.features[np.arange(30) % 7]),
    "rank one": lambda p: replace(p, features=np.outer(p.features[:, 0], [1, -2, 0])),
    "constant": lambda p: replace(p, features=np.ones((30, 3)), radii=0 * p.radii),
    "a class of one": lambda p: replace(p, labels=np.append(p.labels[:-1], 3), n_classes=4),
    "two classes": lambda p: replace(p, labels=p.labels % 2, n_classes=2),
    "tiny nu": lambda p: replace(p, nu=0.001),
    "huge nu": lambda p: replace(p, nu=0.99),
    "all fused": lambda p: replace(p, radii=p.radii + 10),
}


def solvers(problem):
    functions = [socp_primal, socp_compact, socp_dual] + ([] if problem.radii.any() else [msvm_primal, msvm_dual])
    return [robust_ipm] + [partial(function, solver=name) for function in functions for name in ("scs", "clarabel")]


def assert_one_optimum(problem):
    optimum = certify(problem, robust_ipm(problem, tol=1e-8), 1e-8)
    assert optimum.status == "solved"
    for solve in solvers(problem):
        certificate = certify(problem, solve(problem, tol=TOL), TOL)
        assert certificate.status == "solved", solve
        assert certificate.objective == pytest.approx(optimum.objective, rel=1.01 * TOL), solve


@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)))
def test_all_formulations_reach_one_optimum(blobs, seed, case):
    assert_one_optimum(CASES[case](blobs(seed, radius=np.random.default_rng(seed).uniform(0, 0.5, 30))))


@pytest.mark.parametrize("radius", [0, 0.3])
def test_all_formulations_reach_one_hard_margin(blobs, radius):
    assert_one_optimum(blobs(3, spread=6, nu=1, radius=radius))


@pytest.mark.parametrize(("spread", "radius"), [(0.1, 0), (0.1, 0.2), (6, 30)])
def test_all_formulations_prove_that_there_is_no_hard_margin(blobs, spread, radius):
    problem = blobs(3, spread=spread, nu=1, radius=radius)
    for solve in solvers(problem):
        assert certify(problem, solve(problem, tol=TOL), TOL).status == "infeasible", solve


@pytest.mark.parametrize("nu", [0.05, 0.8])
def test_two_classes_are_libsvm(blobs, nu):
    # With w_1 = -w_0 = w / 2 the regulariser is 3 nu |w|^2 / 4.
    problem = blobs(1, classes=2, spread=0.7, nu=nu, sample_weight=np.linspace(0.5, 2, 30))
    svc = SVC(kernel="linear", C=(1 - nu) / (1.5 * nu), tol=1e-9)
    svc.fit(problem.features, problem.labels, sample_weight=problem.sample_weight)
    for solve in solvers(problem):
        model = solve(problem, tol=1e-6).model
        assert model.weights[1] - model.weights[0] == pytest.approx(svc.coef_[0], abs=2e-3), solve
        assert model.intercept[1] - model.intercept[0] == pytest.approx(svc.intercept_[0], abs=2e-3), solve


@pytest.mark.parametrize("function", [msvm_primal, msvm_dual])
def test_the_ordinary_svm_refuses_a_radius(blobs, function):
    with pytest.raises(InputError, match=f"{function.__name__} .* takes no radius"):
        function(blobs(radius=0.1), tol=TOL, solver="scs")


@pytest.mark.parametrize("function", [socp_primal, socp_compact, socp_dual])
def test_a_model_past_the_memory_limit_is_refused(blobs, monkeypatch, function):
    monkeypatch.setattr(memory, "_limit", 10**6)
    with pytest.raises(TooLargeError, match="3,000 examples, 10 classes and 3 components"):
        function(blobs(examples=3000, classes=10), tol=TOL, solver="scs")


@pytest.mark.parametrize("name", ["socp_primal", "socp_dual", "socp_compact", "msvm_primal", "msvm_dual"])
def test_the_catalogue_runs_each_and_records_its_size(shipped, name):
    outcome = solve_certified(shipped_formulation(name), shipped("iris"), tol=TOL, solver="clarabel")
    assert outcome.certificate.objective == pytest.approx(12.073684, rel=TOL)
    assert outcome.solution.nonzeros > outcome.solution.variables > 300
