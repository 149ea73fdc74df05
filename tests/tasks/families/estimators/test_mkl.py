import warnings

import numpy as np
import pytest
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import minmax_scale
from sklearn.svm import SVC

from marginbench import InputError, MKLClassifier

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

THREE = {"type": "rbf", "kappa": [0.5, 2, 8]}


def three(X):
    return np.dstack([rbf_kernel(X, gamma=1 / kappa) for kappa in THREE["kappa"]])


@pytest.mark.parametrize(("load", "one", "four"), [(load_iris, 21.9534, 15.4195), (load_wine, 13.5179, 12.8236)])
def test_reference_objectives(load, one, four):
    X, y = load(return_X_y=True)
    X = minmax_scale(X, (-1, 1))
    for kernels, objective in (({"type": "rbf", "kappa": 2}, one), ([THREE, lambda A, B: A @ B.T / A.shape[1]], four)):
        assert MKLClassifier(kernels=kernels, tol=1e-6).fit(X, y).objective_ == pytest.approx(objective, rel=1e-5)


@pytest.mark.parametrize("formulation", ["auto", "qp_unfolded"])
def test_the_fitted_attributes_are_the_model(formulation, iris):
    X, y = iris
    model = MKLClassifier(kernels=THREE, formulation=formulation).fit(X, y, sample_weight=np.arange(75) % 4)
    assert list(model.kernel_names_) == ["rbf_kappa0.5", "rbf_kappa2", "rbf_kappa8"]
    assert model.kernel_weights_.min() >= 0
    assert model.kernel_weights_.sum() == pytest.approx(1)
    scores = three(X) @ model.kernel_weights_ @ model.dual_coef_ + model.intercept_
    np.testing.assert_allclose(model.decision_function(X), scores, atol=1e-10)


def test_a_single_kernel_formulation_gets_the_mean(iris):
    X, y = iris
    model = MKLClassifier(kernels=THREE, formulation="qp_compact").fit(X, y)
    on_mean = MKLClassifier(kernels="precomputed").fit(three(X).mean(axis=2), y)
    assert model.objective_ == pytest.approx(on_mean.objective_, rel=2e-3)
    np.testing.assert_allclose(model.kernel_weights_, 1 / 3)


def test_two_classes_and_one_kernel_are_libsvm_at_twice_the_c(iris):
    X, y = iris[0][25:], iris[1][25:]
    ours = MKLClassifier(kernels={"type": "rbf", "kappa": 2}, tol=1e-7).fit(X, y)
    theirs = SVC(gamma=0.5, C=2, tol=1e-8).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=5e-3)


def test_grid_search_slices_several_precomputed_kernels(iris):
    X, y = iris
    by_matrix = GridSearchCV(MKLClassifier(kernels="precomputed"), {"C": [0.1, 10]}, cv=3).fit(three(X), y)
    by_features = GridSearchCV(MKLClassifier(kernels=THREE), {"C": [0.1, 10]}, cv=3).fit(X, y)
    np.testing.assert_array_equal(by_matrix.cv_results_["mean_test_score"], by_features.cv_results_["mean_test_score"])
    np.testing.assert_array_equal(by_matrix.predict(three(X)[:40]), by_features.predict(X[:40]))
    with pytest.raises(InputError, match=r"expected shape \(m, 75, 3\), received \(75, 75, 2\)"):
        by_matrix.predict(three(X)[:, :, :2])


@pytest.mark.parametrize("norm", [1, 1.5, 4])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic"])
def test_auto_solves_every_loss_and_norm(loss, norm, iris):
    X, y = iris[0][::2], iris[1][::2]
    model = MKLClassifier(kernels=THREE, loss=loss, norm=norm).fit(X, y)
    assert model.status_ == "solved"
    assert np.linalg.norm(model.kernel_weights_, norm) == pytest.approx(1, abs=1e-3)
    assert model.score(X, y) > 0.85


def test_five_hundred_kernels(iris):
    model = MKLClassifier(kernels={"type": "rbf_bank", "widths": 500}).fit(*iris)
    assert model.status_ == "solved"
    assert len(set(model.kernel_names_)) == len(model.kernel_weights_) == 500


@pytest.mark.parametrize("kernels", ["rbf_bank", "linear"])
@pytest.mark.parametrize("c", [1e-4, 1, 1e6])
def test_unscaled_wine_is_solved_or_says_that_it_is_not(c, kernels):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model = MKLClassifier(kernels=kernels, C=c).fit(*load_wine(return_X_y=True))
    assert model.formulation_ == "mkl_newton"
    assert (model.status_ == "solved") == (abs(model.gap_) <= model.tol) == (not caught)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"C": 0}, "C must be a finite number above 0"),
        ({"norm": 0.5}, "norm must be a finite number of at least 1"),
        ({"loss": "hing"}, "did you mean 'hinge'"),
        ({"loss": "logistic", "formulation": "silp_compact"}, "silp_compact takes only loss='hinge'"),
        ({"norm": 2, "formulation": "silp_compact"}, "silp_compact takes only norm=1"),
    ],
)
def test_bad_arguments_are_named(params, message, iris):
    with pytest.raises(InputError, match=message):
        MKLClassifier(**params).fit(*iris)
