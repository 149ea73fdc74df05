"""Sparse X gives the model that its dense form does."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from marginbench import InputError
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


@pytest.mark.parametrize("stored", [True, False])
def test_it_is_never_made_dense(make, monkeypatch, stored):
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
