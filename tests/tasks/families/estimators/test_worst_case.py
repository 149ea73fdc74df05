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


def lost_to_an_attack(model, rows, radii, rng):
    """Which rows change class under descent by finite differences, against each rival in turn, within their radii."""
    own, dimensions = model.predict(rows), rows.shape[1]
    lost, everyone, probes = (
        np.zeros(len(rows), dtype=bool),
        np.arange(len(rows)),
        np.eye(dimensions + 1, dimensions, -1),
    )
    for shift in range(1, len(model.classes_)):
        move = 0.01 * rng.normal(size=rows.shape)
        for length in np.geomspace(2, 0.1, 10):
            points = rows + radii[:, None] * move + 1e-5 * probes[:, None]
            scores = model.decision_function(points.reshape(-1, dimensions)).reshape(*points.shape[:2], -1)
            leads = scores[:, everyone, own] - scores[:, everyone, (own + shift) % len(model.classes_)]
            slopes = (leads[1:] - leads[0]).T
            move -= length * slopes / np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-30)
            move /= np.maximum(np.linalg.norm(move, axis=1, keepdims=True), 1)
            lost |= model.predict(rows + radii[:, None] * move) != own
    return lost


@pytest.mark.parametrize("seed", range(3))
def test_an_attack_on_any_rival_fails_within_the_radius_and_mostly_succeeds_just_beyond(seed, make):
    rng, kernel = np.random.default_rng(seed), ["rbf", "rbf_bank", {"type": "rbf", "widths": [0.2]}][seed]
    y = np.arange(140) % 4
    X = rng.normal(size=(4, 5 + 2 * seed))[y] + rng.normal(size=(140, 5 + 2 * seed))
    model, rows = make(kernel).fit(X[:120], y[:120]), X[120:]
    radii = model.certified_radius(rows)
    assert not lost_to_an_attack(model, rows, radii, rng).any()
    assert lost_to_an_attack(model, rows, (1.02 if kernel == "rbf" else 1.5) * radii, rng).mean() > 0.5


def test_a_radius_does_not_depend_on_the_other_rows(make, iris, monkeypatch):
    model, rows = make("rbf_bank").fit(*iris), iris[0][::30]
    together = model.certified_radius(rows)
    monkeypatch.setattr("marginbench.tasks._worst_case.radius._MOST_NUMBERS", 1)
    np.testing.assert_allclose(model.certified_radius(rows), together, rtol=1e-6)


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
