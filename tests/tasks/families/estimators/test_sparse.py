"""Sparse X gives the model that its dense form does."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import rbf_kernel

from marginbench import InputError, RobustSVC
from marginbench.tasks._common import memory

KERNELS = [
    None,
    "linear",
    {"type": "poly", "center": True, "normalize": "cosine"},
    [{"type": "rbf", "columns": [0, 3, 7]}, {"type": "linear", "normalize": "variance"}],
    rbf_kernel,
]


def counts(rows, columns, density=0.2):
    X = sparse.random_array((rows, columns), density=density, format="csr", random_state=0)
    return X, np.arange(rows) % 3


@pytest.mark.parametrize("kernel", KERNELS)
def test_it_gives_the_dense_result(kernel, make):
    X, y = counts(60, 25)
    ours, dense = make(kernel, tol=1e-8).fit(X, y), make(kernel, tol=1e-8).fit(X.toarray(), y)
    assert ours.objective_ == pytest.approx(dense.objective_, rel=1e-7)
    expected = dense.decision_function(X.toarray())
    for model in (ours, dense, pickle.loads(pickle.dumps(ours))):
        for given in (X, X.toarray(), sparse.coo_matrix(X)):
            np.testing.assert_allclose(model.decision_function(given), expected, atol=2e-3)


def test_linear_weights_and_warm_starts(make):
    X, y = counts(60, 25)
    model = make("linear", warm_start=True).fit(X, y).fit(X, y).fit(X.toarray(), y).fit(2 * X, y)
    np.testing.assert_allclose(X @ model.coef_.T + model.intercept_, model.decision_function(X), atol=1e-9)


def test_an_entry_that_is_stored_twice_counts_as_its_sum(make):
    X, y = counts(30, 8, 0.5)
    twice = sparse.csr_array((np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr), shape=X.shape)
    assert make().fit(twice, y).objective_ == pytest.approx(make().fit(X, y).objective_)
    assert twice.nnz == 2 * X.nnz


@pytest.mark.slow
@pytest.mark.parametrize("stored", [True, False])
def test_it_is_not_made_dense(make, monkeypatch, stored):
    monkeypatch.setattr(memory, "STORED_BYTES", 1e9 * stored)
    X, y = counts(200, 100_000, 1e-3)
    make().fit(X[:20], y[:20])  # compiling takes memory too
    tracemalloc.start()
    model = make().fit(X, y)
    accuracy, peak = model.score(X, y), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.status_ == "solved" and accuracy > 0.95 and peak < 8 * 200 * 100_000 / 3


def test_certified_radius_says_that_it_needs_dense_rows(make):
    X, y = counts(30, 8, 0.5)
    with pytest.raises(InputError, match="needs dense rows"):
        make().fit(X, y).certified_radius(X)
    dense = make().fit(X.toarray(), y)
    np.testing.assert_array_equal(dense.certified_radius(X), dense.certified_radius(X.toarray()))


@pytest.mark.parametrize("stored", [True, False])
def test_a_column_far_from_zero_loses_no_digits(make, monkeypatch, stored):
    monkeypatch.setattr(memory, "STORED_BYTES", 1e9 * stored)
    X, y = counts(60, 25)
    near, far = (sparse.hstack([X, offset + y[:, None] / 4], format="csr") for offset in (0, 1e9))
    expected, ours = make(tol=1e-8).fit(near.toarray(), y), make(tol=1e-8).fit(far, y)
    assert ours.objective_ == pytest.approx(expected.objective_, rel=1e-6)
    np.testing.assert_allclose(ours.decision_function(far), expected.decision_function(near.toarray()), atol=2e-3)


@pytest.mark.slow
def test_a_few_linear_components_of_many_cells_make_no_dense_copy():
    X, y = counts(6000, 4000, 1e-3)
    X = X @ sparse.diags_array(1 / np.arange(1.0, 4001))
    model = RobustSVC(kernel="linear", n_components=5).fit(X[:20], y[:20])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.n_components_ == 5 and model.approximation_ and peak < 8 * 6000 * 4000 / 3


@pytest.mark.parametrize("kernel", [rbf_kernel, {"type": "rbf", "center": True, "normalize": "cosine"}])
def test_rounding_does_not_choose_the_landmarks(kernel):
    X, y = make_classification(1200, 4, n_informative=4, n_redundant=0, n_classes=3, random_state=0)
    ours, dense = (RobustSVC(kernel=kernel, r_a=0.99).fit(given, y) for given in (sparse.csr_array(X / 2), X / 2))
    assert "Cholesky" in ours.approximation_ and ours.approximation_ == dense.approximation_
    assert ours.r_t_ == pytest.approx(dense.r_t_, abs=1e-10)
