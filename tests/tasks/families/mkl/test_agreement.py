"""Every formulation of one problem reaches one optimum."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from marginbench.tasks._declarations.axes import LOSSES

TOL = 1e-3
GENERAL = ("mkl_primal", "block_norm_primal", "conjugate_dual")
HINGE = ("qcqp_unfolded", "qcqp_compact", "silp_unfolded", "silp_compact", *GENERAL)


@pytest.fixture
def agree(solve):
    def check(problem, names):
        runs = [(name, solver) for name in names for solver in ("scs", "clarabel")]
        if problem.loss == "hinge":
            runs.append(("mkl_newton", None))
        outcomes = {run: solve(run[0], problem, run[1], TOL) for run in runs}
        certificates = [outcome.certificate for outcome in outcomes.values()]
        assert {run: o.certificate for run, o in outcomes.items() if o.certificate.status != "solved"} == {}
        objectives = [certificate.objective for certificate in certificates]
        assert min(objectives) >= (1 - TOL) * max(objectives) > 0
        # Weak duality holds across formulations too.
        assert max(certificate.bound for certificate in certificates) <= min(objectives) * (1 + 1e-7)
        for outcome in outcomes.values():
            weights = outcome.solution.model.kernel_weights
            assert weights.min() >= 0
            assert np.linalg.norm(weights, problem.norm) == pytest.approx(1)

    return check


def awkward_cases():
    rng = np.random.default_rng(0)
    labels = np.arange(15) % 3
    points = rng.normal(size=(15, 2)) + 1.5 * np.eye(3, 2)[labels]
    rbf, linear, constant = rbf_kernel(points), points @ points.T, np.ones((15, 15))
    repeated = points[np.arange(15) % 7]  # equal rows, some with different labels
    return {
        "duplicate rows": ([rbf_kernel(repeated), repeated @ repeated.T], labels, {}),
        "a very wide RBF on repeated rows": ([rbf_kernel(repeated, gamma=1e-7)], labels, {}),
        "rank one": ([np.outer(column, column) for column in points.T], labels, {}),
        "the same kernel twice": ([rbf, rbf], labels, {}),
        "a constant kernel among others": ([constant, rbf], labels, {}),
        "only constant and zero kernels": ([constant, 0 * constant], labels, {}),
        "single precision": ([(linear + 10).astype(np.float32)], labels, {}),
        "a class of one": ([rbf, linear], np.append(labels[:-1], 3), {}),
        "two classes": ([rbf, linear], labels % 2, {}),
        "two examples": ([np.eye(2), np.diag([1.0, 2.0])], np.arange(2), {}),
        "ten classes": ([rbf, linear], np.arange(15) % 10, {}),
        "tiny C": ([rbf, linear], labels, {"c": 1e-4}),
        "huge C": ([rbf_kernel(points, gamma=4), linear], labels, {"c": 1e4}),
        "tiny kernels": ([1e-8 * rbf, 1e-8 * linear], labels, {"c": 1e8}),
        "sample weights": ([rbf, linear], labels, {"sample_weight": 10 ** rng.uniform(-2, 1, 15)}),
    }


@pytest.mark.parametrize("case", awkward_cases())
def test_awkward_problems(case, agree, make_problem, mean_kernel):
    kernels, labels, fields = awkward_cases()[case]
    problem = make_problem(kernels, labels, **fields)
    agree(problem, HINGE)
    agree(mean_kernel(problem), ("qp_unfolded", "qp_compact"))


@pytest.mark.parametrize("seed", range(3))
def test_theorem_1_the_two_primals_and_their_common_dual_agree(seed, agree, random_problem):
    agree(random_problem(seed, classes=2 + seed, c=10.0 ** (seed - 1)), HINGE)


@pytest.mark.parametrize("norm", [1, 1.01, 4 / 3, 2, np.pi, 100])
@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_and_norm(loss, norm, agree, random_problem):
    rng = np.random.default_rng([LOSSES.index(loss), int(100 * norm)])
    fields = {"c": 10 ** rng.uniform(-1, 1), "sample_weight": rng.uniform(0.5, 2, 18), "loss": loss, "norm": norm}
    agree(random_problem(rng, **fields), GENERAL)


@pytest.mark.parametrize("name", GENERAL)
def test_the_infinity_norm_is_the_sum_of_the_kernels(name, solve, random_problem, make_problem):
    problem = random_problem(0, norm=np.inf)
    summed = make_problem([np.sum(problem.kernels, axis=0)], problem.labels)
    expected = solve("qp_unfolded", summed, tol=1e-6).certificate.objective
    assert solve(name, problem, tol=1e-5).certificate.objective == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_weight_of_two_is_a_repeated_row(loss, solve, random_problem, make_problem):
    problem = random_problem(1, loss=loss)
    rows = np.append(np.arange(18), [0, 1, 2, 3])
    repeated = make_problem(np.asarray(problem.kernels)[:, rows][:, :, rows], problem.labels[rows], loss=loss)
    weighted = replace(problem, sample_weight=np.bincount(rows).astype(float))
    first, second = (solve("mkl_primal", each, tol=1e-5).certificate.objective for each in (repeated, weighted))
    assert first == pytest.approx(second, rel=2e-5)


def test_a_linear_kernel_on_100_points_in_the_plane_passes_every_convexity_check(agree, make_problem):
    labels = np.arange(100) % 3
    points = np.random.default_rng(0).normal(size=(100, 2)) + 2 * np.eye(3, 2)[labels]
    kernel = points @ points.T
    assert np.linalg.eigvalsh(kernel)[0] < 0
    agree(make_problem([kernel], labels), ("qp_unfolded", "qp_compact", *HINGE))
