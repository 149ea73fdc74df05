"""Both estimators' certified radii, and their warning of collapse."""

import warnings

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from marginbench import InputError, MKLClassifier, RobustSVC


@pytest.mark.parametrize("n_components", [None, 5])
@pytest.mark.parametrize("kernel", ["rbf", "rbf_bank", "linear", "poly"])
def test_no_prediction_changes_inside_a_certified_radius_and_most_do_a_little_outside(kernel, n_components, make, iris):
    X, y = iris[0][:, 2:], iris[1]
    model, rows = make(kernel, n_components=n_components).fit(X, y), X[::5]
    angles, lengths = np.meshgrid(np.linspace(0, 2 * np.pi, 120), np.linspace(0.2, 1, 5))
    disc = (lengths[..., None] * np.stack([np.cos(angles), np.sin(angles)], axis=-1)).reshape(-1, 1, 2)
    radii = model.certified_radius(rows)

    def stays(scale):
        moved = rows + scale * radii[:, None] * disc
        return (model.predict(moved.reshape(-1, 2)).reshape(moved.shape[:2]) == model.predict(rows)).all(axis=0)

    assert stays(1).all()
    assert stays(1.5).mean() < 0.5


def test_on_precomputed_kernels_the_radius_of_mkl_is_in_feature_space(iris):
    X, y = iris
    by_matrix = MKLClassifier(kernels="precomputed", tol=1e-6).fit(X @ X.T, y).certified_radius(X @ X.T)
    np.testing.assert_allclose(
        by_matrix, MKLClassifier(kernels="linear", tol=1e-6).fit(X, y).certified_radius(X), atol=1e-3
    )


def test_a_kernel_function_has_no_certified_radius(make, iris):
    with pytest.raises(InputError, match="not a kernel function"):
        make({"_target_": rbf_kernel}).fit(*iris).certified_radius(iris[0])


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (RobustSVC(radius=50), "predicts only one class. The radius is too large.*lower radius"),
        (RobustSVC(radius=0.6), "cannot tell some classes apart. The radius is too large"),
        (MKLClassifier(C=1e-4, class_weight={"setosa": 3}), "predicts only one class.*raise c"),
    ],
)
def test_a_collapsed_model_warns_at_the_users_line(model, words, iris):
    with pytest.warns(UserWarning, match=words) as caught:
        model.fit(*iris)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_sound_model_does_not_warn_even_on_huge_features(make, iris):
    with warnings.catch_warnings(action="error"):
        make().fit(*iris)
        RobustSVC(kernel="linear", radius=1e4).fit(1e5 * iris[0], iris[1])
