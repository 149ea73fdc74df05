"""The two methods that minimise a working set, each alone and together."""

import numpy as np
import pytest
from scipy import sparse

from marginbench import MKLClassifier
from marginbench.tasks._families.mkl.certificate import certify
from marginbench.tasks._families.mkl.conic.conjugate import conjugate_dual
from marginbench.tasks._families.mkl.newton import active_set, descent, minimise
from marginbench.tasks._families.mkl.newton.centred_kernel import CentredKernel
from marginbench.tasks._families.mkl.newton.quadratic import DualQuadratic
from marginbench.tasks._families.mkl.newton.selection import check_optimality
from marginbench.tasks._kernels import on_demand
from marginbench.tasks._kernels.stack import DenseStack


def quadratic(matrix, labels, costs, curvatures, alpha, mean_scores):
    own = np.arange(len(alpha))[:, None] == labels
    gradient = alpha @ matrix + mean_scores[:, None] + own * (curvatures * alpha - 1)
    return DualQuadratic(alpha, gradient, own * costs, labels, curvatures, alpha.sum(axis=1), mean_scores, 0.05)


@pytest.mark.parametrize("method", ["descent", "active set"])
@pytest.mark.parametrize("seed", range(12))
def test_each_method_alone_ends_feasible_and_optimal(bank, method, seed):
    random = np.random.default_rng(seed)
    classes, examples = random.integers(2, 7), np.arange(40)
    kernel = CentredKernel(DenseStack(bank(random.normal(size=(40, 3)), 1) + 1e3))
    kernel.set_weights(np.ones(1))
    matrix = kernel.matrix(examples, np.float64)
    fixed = matrix, examples % classes, 10 ** random.uniform(-1, 1, 40), random.random(40) * (seed % 2)
    point = quadratic(*fixed, np.zeros((classes, 40)), np.zeros(classes))
    if method == "descent":
        assert descent.CoordinateDescent(point, kernel, examples).run(1e-5, 5000) <= 1e-5
    else:
        assert active_set.ActiveSet(point, matrix, point.alpha.size).run(1e-9)
    assert point.balance() and (point.alpha <= point.upper).all()
    for axis in (0, 1):
        np.testing.assert_allclose(point.alpha.sum(axis=axis), 0, atol=1e-8)
    error = check_optimality(quadratic(*fixed, point.alpha, point.mean_scores)).error
    assert error < (1e-3 if method == "descent" else 1e-7)


@pytest.fixture
def conflicting(data, bank, problem):
    """Wine with ten of its rows repeated under another label, on which descent needs epochs in proportion to C."""
    features, labels = data("wine", 50)
    features, labels = np.concatenate([features, features[:10]]), np.concatenate([labels, (labels[:10] + 1) % 3])
    return problem(bank(features, 3), labels, 1e3, np.random.default_rng(0).uniform(0.5, 2, len(labels)))


def test_repeated_rows_reach_the_optimum_of_cvxpy(conflicting, solve):
    reference = certify(conflicting, conjugate_dual(conflicting, solver="clarabel", tol=1e-5), 1e-5)
    assert reference.status == "solved"
    assert solve(conflicting, 1e-6)[1] == pytest.approx(reference.objective, rel=2e-5)


def test_descent_finishes_where_the_face_is_too_large_to_factor(data, problem, solve, monkeypatch):
    features, labels = data("vehicle", 100)
    posed = problem([features @ features.T], labels, c=100.0)
    expected = solve(posed)[1]
    monkeypatch.setattr(minimise, "MAX_UNKNOWNS", 5)
    assert solve(posed)[1] == pytest.approx(expected, rel=1e-3)


def test_an_epoch_in_parts_is_the_same_epoch(conflicting, solve, monkeypatch):
    whole = solve(conflicting)[0].model.dual_coef
    monkeypatch.setattr(descent, "CALL_WORK", 20_000)
    np.testing.assert_array_equal(solve(conflicting)[0].model.dual_coef, whole)


def documents(rows, words):
    labels = np.arange(rows) % 3
    random = np.random.default_rng(0)
    columns = (random.integers(words // 2, size=(rows, 8)) + labels[:, None] * (words // 4)).ravel()
    return sparse.csr_array((random.random(columns.size), (np.repeat(np.arange(rows), 8), columns))), labels


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic"])
@pytest.mark.parametrize(("words", "c"), [(400, 1.0), (12, 100.0)])
@pytest.mark.parametrize(
    "kernels", ["linear", ["linear", {"type": "linear", "columns": [0, 1, 2], "normalize": "trace"}]]
)
def test_sparse_rows_reach_the_optimum_of_dense_ones(kernels, words, c, loss):
    X, y = documents(90, words)
    on_sparse, on_dense = (MKLClassifier(kernels=kernels, C=c, loss=loss, tol=1e-5).fit(x, y) for x in (X, X.toarray()))
    assert on_sparse.status_ == on_dense.status_ == "solved"
    assert on_sparse.objective_ == pytest.approx(on_dense.objective_, rel=1e-5)


def test_a_linear_kernel_on_sparse_rows_needs_no_matrix(monkeypatch):
    for name in ("block", "__array__"):
        monkeypatch.setattr(on_demand.GramStack, name, lambda *_, **__: pytest.fail("it formed a matrix"))
    assert MKLClassifier(kernels="linear").fit(*documents(2000, 10_000)).status_ == "solved"


def test_a_fit_that_computes_its_kernels_on_demand_reaches_the_same_optimum(data, monkeypatch):
    features, labels = data("vehicle", 400)
    stored = MKLClassifier().fit(features, labels)
    monkeypatch.setattr(on_demand, "_CACHED_BYTES", 0)
    monkeypatch.setattr(DenseStack, "products", lambda *_: pytest.fail("it stored the kernels"))
    assert MKLClassifier().fit(features, labels).objective_ == pytest.approx(stored.objective_, rel=1e-3)
