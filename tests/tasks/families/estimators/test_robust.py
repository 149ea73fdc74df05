import numpy as np
import pytest
from sklearn.datasets import load_iris, load_wine, make_classification
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import minmax_scale

from marginbench import InputError, RobustSVC

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize(
    ("load", "r_a", "radius", "count", "objective"),
    [(load_iris, 0.99, 0, 12, 12.073684), (load_iris, 0.99, 0.3, 12, 97.172293), (load_wine, 0.7, 0.3, 16, 195.09308)],
)
def test_reference_objectives(load, r_a, radius, count, objective):
    X, y = load(return_X_y=True)
    model = RobustSVC(kappa=2, nu=0.05, r_a=r_a, radius=radius, tol=1e-6).fit(minmax_scale(X, (-1, 1)), y)
    assert model.objective_ == pytest.approx(objective, rel=2e-6)
    assert model.n_components_ == count
    assert r_a <= model.r_t_ < 1


def test_degree_reaches_the_kernel(iris):
    X, y = iris
    expected = RobustSVC(kernel="precomputed", tol=1e-6).fit((X @ X.T + 1) ** 2, y).objective_
    assert RobustSVC(kernel="poly", degree=2, tol=1e-6).fit(X, y).objective_ == pytest.approx(expected, rel=2e-6)


def test_a_precomputed_kernel_takes_its_radius_in_feature_space(iris):
    X, y = iris
    by_matrix = RobustSVC(kernel="precomputed", radius=np.sqrt(2 - 2 * np.exp(-0.01 / 2)), tol=1e-7)
    by_matrix.fit(rbf_kernel(X, gamma=0.5), y)
    by_features = RobustSVC(kappa=2, radius=0.1, tol=1e-7).fit(X, y)
    assert by_matrix.objective_ == pytest.approx(by_features.objective_, rel=2e-6)
    mapped = np.sqrt(2 - 2 * np.exp(-(by_features.certified_radius(X) ** 2) / 2))
    # An input can move in only a few directions of feature space, so its radius is the larger.
    in_feature_space = by_matrix.certified_radius(rbf_kernel(X, gamma=0.5))
    assert (in_feature_space <= mapped + 1e-5).all() and np.median(in_feature_space / mapped) > 0.5


def test_each_example_may_have_its_own_radius():
    X, y = np.array([[9.0], [-1.0], [1.0]]), [0, 0, 1]
    model = RobustSVC(kernel="linear", nu=1).fit(X, y, sample_weight=[0, 1, 1], sample_radius=[5, 0.6, 0])
    # The boundary lies midway between the ball's edge at -0.4 and the point at 1.
    np.testing.assert_allclose(model.decision_function([[-0.4], [0.3], [1.0]]), [-1, 0, 1], atol=1e-3)
    np.testing.assert_allclose(model.certified_radius([[-1.0], [2.0]]), [1.3, 1.7], atol=1e-3)


@pytest.mark.parametrize(
    "kernel", ["rbf", "linear", "poly", ["rbf_bank", {"type": "poly", "normalize": "cosine"}]], ids=str
)
def test_no_move_within_the_certified_radius_changes_a_prediction(kernel, iris):
    X, y = iris
    model = RobustSVC(kernel=kernel, radius=0.05).fit(X, y)
    radii, predicted = model.certified_radius(X), model.predict(X)
    assert np.median(radii) > 0.05
    moves = np.random.default_rng(0).normal(size=(60, *X.shape))
    moves *= radii[:, None] / np.linalg.norm(moves, axis=2, keepdims=True)
    assert all((model.predict(X + move) == predicted).all() for move in moves)
    assert any((model.predict(X + 3 * move) != predicted).any() for move in moves)


def test_a_tie_goes_to_the_first_class_and_is_not_safe():
    model = RobustSVC(kernel="linear", nu=1).fit([[-1.0], [1.0]], ["a", "b"])
    near = [[-2e-5], [2e-5], [0.01]]
    assert list(model.predict(near)) == ["a", "a", "b"]
    np.testing.assert_array_equal(model.certified_radius(near) > 0, [False, False, True])


def test_a_constant_model_is_safe_at_any_radius(iris):
    X, y = iris
    constant = RobustSVC(radius=50, class_weight={"virginica": 9}).fit(X, y)
    assert set(constant.predict(X)) == {"virginica"}
    assert np.isinf(constant.certified_radius(X)).all()


def test_a_warm_path_over_radius_and_r_a_reaches_the_cold_optima(iris):
    warm = RobustSVC(warm_start=True, tol=1e-6)
    for params in (
        {"radius": 0},
        {"radius": 0.1},
        {"radius": 2},
        {"radius": 0.1, "r_a": 0.8},
        {"radius": 0, "r_a": 0.8},
    ):
        cold = RobustSVC(**params, tol=1e-6).fit(*iris)
        assert warm.set_params(**params).fit(*iris).objective_ == pytest.approx(cold.objective_, rel=2e-6)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"nu": 0}, "nu must be a finite number above 0 and at most 1"),
        ({"r_a": 1.5}, "r_a must be"),
        ({"radius": -1}, "radius must be"),
        ({"kernel": "linear", "radius": 1e151}, "radius overflows"),
        ({"kappa": "auto"}, "kappa"),
        ({"nu": 1, "radius": 1}, "infeasible.*use nu < 1"),
        ({"formulation": "msvm_dual", "radius": 0.1}, "has no radius"),
        ({"formulation": "socp_dual", "solver": "mosek"}, "unknown solver 'mosek'.*scs, clarabel"),
        ({"kernel": rbf_kernel, "radius": 0.1}, "feature_radius"),
    ],
)
def test_what_cannot_be_fitted_is_explained(params, message, iris):
    with pytest.raises(InputError, match=message):
        RobustSVC(**params).fit(*iris)


def test_a_kernel_function_certifies_no_input_radius(iris):
    model = RobustSVC(kernel={"_target_": rbf_kernel, "feature_radius": 0.1}, radius=0.1).fit(*iris)
    with pytest.raises(InputError, match="certified_radius needs"):
        model.certified_radius(iris[0])


@pytest.mark.parametrize("offset", [1e4, 1e5])
def test_a_linear_model_scores_as_it_was_solved_on_features_far_from_zero(offset):
    X, y = make_classification(700, 6, n_informative=4, n_classes=4, random_state=0)
    near, far = (
        RobustSVC(kernel="linear", r_a=1, tol=1e-9).fit(X + o, y).decision_function(X + o) for o in (0, offset)
    )
    np.testing.assert_allclose(far, near, atol=1e-3)


def test_precomputed_kernels_with_too_many_axes_are_refused():
    with pytest.raises(InputError, match="expected shape"):
        RobustSVC(kernel="precomputed").fit(np.eye(6)[:, :, None, None], np.arange(6) % 2)


@pytest.mark.parametrize("seed", range(4))
def test_by_default_a_linear_model_does_not_depend_on_the_origin(seed):
    X, y = load_iris(return_X_y=True)
    shift = 1000 if seed == 0 else np.random.default_rng(seed).normal(size=4) * 10.0**seed
    near, far = (RobustSVC(kernel="linear").fit(X + offset, y) for offset in (0, shift))
    assert far.score(X + shift, y) == 0.98
    np.testing.assert_allclose(far.decision_function(X + shift), near.decision_function(X), atol=0.02)


@pytest.mark.parametrize(("params", "shift", "accuracy"), [({"kernel": "poly"}, 100, 0.94), ({"kappa": 1000}, 0, 0.88)])
def test_by_default_the_mean_in_feature_space_is_not_the_only_component(params, shift, accuracy):
    X, y = load_iris(return_X_y=True)
    assert RobustSVC(**params, r_a=0.99).fit(X + shift, y).n_components_ == 1
    assert RobustSVC(**params).fit(X + shift, y).score(X + shift, y) >= accuracy
