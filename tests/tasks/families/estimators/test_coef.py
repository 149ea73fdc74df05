"""``coef_`` and ``n_components``."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.preprocessing import scale

from marginbench import MKLClassifier, RobustSVC

SEVERAL = [
    {"type": "linear", "columns": [3, 0], "normalize": "trace"},
    {"type": "linear", "columns": [1, 2, 3], "normalize": "variance"},
]


@pytest.mark.parametrize("n_components", [None, 2])
@pytest.mark.parametrize("kernel", ["linear", {"type": "linear", "columns": [2]}, SEVERAL])
def test_coef_gives_the_scores(kernel, n_components, make, iris):
    X, y = iris[0] + 2, iris[1]
    model = make(kernel, n_components=n_components).fit(X, y)
    new = np.random.default_rng(0).normal(size=(9, 4))
    assert model.score(X, y) > 0.8
    np.testing.assert_allclose(new @ model.coef_.T + model.intercept_, model.decision_function(new), atol=1e-9)
    assert model.intercept_.sum() == pytest.approx(0, abs=1e-9)


def test_two_classes_have_a_row_each(make, iris):
    X, y = iris
    model = make("linear").fit(X, y == "virginica")
    assert model.coef_.shape == (2, 4)
    scores = X @ model.coef_.T + model.intercept_
    np.testing.assert_allclose(scores[:, 1] - scores[:, 0], model.decision_function(X), atol=1e-9)


def test_a_centred_kernel_has_coef_only_on_centred_features(make, iris):
    X, y = iris
    model = make({"type": "linear", "center": True, "normalize": "trace"}).fit(scale(X), y)
    np.testing.assert_allclose(X @ model.coef_.T + model.intercept_, model.decision_function(X), atol=1e-9)
    with pytest.raises(AttributeError, match="centre the features first"):
        _ = model.fit(X, y).coef_


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (["linear", "rbf"], "of type 'rbf'"),
        ({"type": "linear", "normalize": "cosine"}, "cosine"),
        ("precomputed", "of type 'precomputed'"),
        (linear_kernel, "of type 'function'"),
    ],
)
def test_other_kernels_say_why_they_have_no_coef(kernel, reason, make, iris):
    X, y = iris
    model = make(kernel)
    with pytest.raises(NotFittedError):
        _ = model.coef_
    model.fit(X @ X.T if kernel == "precomputed" else X, y)
    with pytest.raises(AttributeError, match=reason):
        _ = model.coef_


def test_feature_selection_drops_noise(make, iris):
    X, y = iris
    X = np.column_stack([X[:, 2:], np.random.default_rng(0).normal(0, 0.1, (len(y), 2))])
    for selector in (RFE(make("linear"), n_features_to_select=2), SelectFromModel(make("linear"))):
        assert selector.fit(X, y).get_support().tolist() == [True, True, False, False]


def test_n_components_replaces_r_a_up_to_the_rank(iris):
    model = RobustSVC(kernel="linear", r_a=0.1)
    counts = [model.set_params(n_components=count).fit(*iris).n_components_ for count in (None, np.int64(3), 50)]
    assert counts == [1, 3, 4]


@pytest.mark.parametrize("formulation", ["auto", "qp_compact"])
def test_mkl_scores_are_those_of_the_truncated_kernels(formulation, iris):
    X, y = iris
    K = np.dstack([rbf_kernel(X, gamma=gamma) for gamma in (0.5, 2)])
    model = MKLClassifier(kernels="precomputed", n_components=3, norm=1 + (formulation == "auto"))
    model.set_params(formulation=formulation).fit(K, y)
    centring, expected = np.eye(len(y)) - 1 / len(y), model.intercept_
    for weight, kernel in zip(model.kernel_weights_, np.moveaxis(K, 2, 0), strict=True):
        values, vectors = np.linalg.eigh(centring @ kernel @ centring)
        components = kernel @ vectors[:, -3:] / np.sqrt(values[-3:])
        expected = expected + weight * components @ components.T @ model.dual_coef_
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).decision_function(K), expected, atol=1e-5)
    assert model.score(K, y) > 0.85


def test_a_warm_start_follows_n_components(make, iris):
    warm, objectives = make("rbf", warm_start=True), set()
    for count in (2, 6, None, 1):
        warm.set_params(n_components=count).fit(*iris)
        np.testing.assert_allclose(warm.decision_function(iris[0]), clone(warm).fit(*iris).decision_function(iris[0]))
        objectives.add(warm.objective_)
    assert len(objectives) == 4


def test_an_estimator_pickled_without_the_newer_arguments_has_their_defaults(make, iris):
    model = make("linear").fit(*iris)
    old = pickle.loads(pickle.dumps(model))
    del old.n_components, old.max_iter, old.verbose
    assert (repr(old), clone(old).get_params()) == (repr(model), model.get_params())
    np.testing.assert_array_equal(old.coef_, model.coef_)
    assert old.fit(*iris).objective_ == model.objective_
