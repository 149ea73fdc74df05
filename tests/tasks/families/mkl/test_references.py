"""Objectives and models against values and solvers from outside the package."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

SEVERAL = ("qcqp_unfolded", "qcqp_compact", "silp_unfolded", "silp_compact")
GENERAL = ("mkl_primal", "block_norm_primal", "conjugate_dual")


@pytest.mark.parametrize(("dataset", "objective"), [("iris", 21.9534), ("wine", 13.5179), ("glass", 145.683)])
def test_reference_objective_with_one_kernel(dataset, objective, shipped, make_problem, solve):
    points, labels = shipped(dataset)
    certificate = solve("qp_unfolded", make_problem([rbf_kernel(points, gamma=1 / 2)], labels), tol=1e-6).certificate
    assert certificate.status == "solved"
    assert certificate.objective == pytest.approx(objective, rel=5e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset", "name", "objective"),
    [("iris", "qcqp_unfolded", 15.4195), ("wine", "qcqp_compact", 12.8236), ("glass", "block_norm_primal", 111.097)],
)
def test_reference_objective_with_four_kernels(dataset, name, objective, shipped, make_problem, solve):
    points, labels = shipped(dataset)
    kernels = [*(rbf_kernel(points, gamma=1 / kappa) for kappa in (0.5, 2, 8)), points @ points.T / points.shape[1]]
    certificate = solve(name, make_problem(kernels, labels), "scs", tol=1e-5).certificate
    assert certificate.status == "solved"
    assert certificate.objective == pytest.approx(objective, rel=1.5e-5)


@pytest.mark.parametrize("name", ["qp_unfolded", "qp_compact", *SEVERAL, *GENERAL])
def test_two_classes_and_one_kernel_are_libsvm_at_twice_the_c(name, random_problem, mean_kernel, solve, scores):
    weights = np.random.default_rng(0).uniform(0.5, 2, 30)
    problem = mean_kernel(random_problem(0, examples=30, classes=2, c=3.0, sample_weight=weights))
    (kernel,) = np.asarray(problem.kernels)
    # With w = w_1 - w_0 and w_0 = -w_1, the regulariser is |w|^2 / 4.
    svm = SVC(kernel="precomputed", C=2 * problem.c, tol=1e-9).fit(kernel, problem.labels, sample_weight=weights)
    (coef,) = svm.dual_coef_
    objective = np.abs(coef).sum() - coef @ kernel[np.ix_(svm.support_, svm.support_)] @ coef / 2
    outcome = solve(name, problem, tol=1e-6)
    assert outcome.certificate.objective == pytest.approx(objective / 2, rel=2e-6)
    assert scores(problem, outcome.solution.model) @ [-1, 1] == pytest.approx(svm.decision_function(kernel), abs=2e-3)


@pytest.mark.parametrize("name", [*SEVERAL, *GENERAL])
def test_two_classes_are_lanckriets_qcqp(name, random_problem, solve):
    problem = random_problem(2, examples=24, classes=2, c=2.0)
    signs, alpha, t = 2 * problem.labels - 1, cp.Variable(24), cp.Variable()
    # Every kernel's trace is n, and so is the trace that their combination is given.
    quadratics = [
        cp.quad_form(alpha, np.outer(signs, signs) * kernel, assume_PSD=True) / 24 <= t
        for kernel in np.asarray(problem.kernels) + 1e-10 * np.eye(24)
    ]
    box = [alpha >= 0, alpha <= 2 * problem.c, signs @ alpha == 0]
    optimum = cp.Problem(cp.Maximize(2 * cp.sum(alpha) - 24 * t), quadratics + box).solve(solver="CLARABEL")
    weights = np.array([constraint.dual_value for constraint in quadratics]).ravel() / 24
    assert np.count_nonzero(weights > 0.05) > 1
    outcome = solve(name, problem, tol=1e-5)
    assert outcome.certificate.objective == pytest.approx(optimum / 4, rel=2e-5)
    assert outcome.solution.model.kernel_weights == pytest.approx(weights, abs=0.02)


@pytest.mark.parametrize("name", GENERAL)
def test_two_classes_with_the_logistic_loss_are_logistic_regression(name, make_problem, solve, scores):
    labels = np.arange(30) % 2
    points = np.random.default_rng(0).normal(size=(30, 3)) + labels[:, None]
    problem = make_problem([points @ points.T], labels, c=0.7, loss="logistic")
    expected = LogisticRegression(C=1.4, tol=1e-10).fit(points, labels).decision_function(points)
    assert scores(problem, solve(name, problem, tol=1e-6).solution.model) @ [-1, 1] == pytest.approx(expected, abs=2e-3)
