"""Certified balls against the model's own predictions, where those are mostly rounding."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import linear_kernel
from sklearn.svm import SVC

from marginbench import MKLClassifier, RobustSVC
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels.spec import NORMALIZATIONS
from marginbench.tasks._worst_case.bracket import bracket

pytestmark = pytest.mark.filterwarnings(
    "ignore:The model has collapsed", "ignore::sklearn.exceptions.ConvergenceWarning"
)

CENTRED = {"type": "linear", "center": True}
COSINE = {**CENTRED, "normalize": "cosine"}
LABELS = np.arange(40) % 2
LINE = (np.where(LABELS, 1, -1) * np.linspace(0.5, 2, 40))[:, None]
# Moves of one feature, in radii. They crowd towards both ends, where a bound is tightest.
STEPS = np.concatenate([np.linspace(-1, 1, 41), 1 - np.geomspace(1e-14, 1e-2, 40), np.geomspace(1e-14, 1e-2, 40) - 1])


def broken(predict, points, radii):
    """How many of the balls around these points of one feature hold a point with another prediction."""
    moved = points + np.minimum(radii, 1e30)[:, None] * STEPS
    changed = predict(moved.reshape(-1, 1)).reshape(moved.shape) != predict(points)[:, None]
    return np.count_nonzero(changed.any(axis=1) & (radii > 0))


def broken_in_sweep(target, radius, rows=np.asarray):
    def predict(points):
        return target.classify(Examples(features=rows(points)), np.zeros(len(points), dtype=int))

    points = sparse.csr_array(target.examples.features).toarray()
    return broken(predict, points, radius * bracket(target, radius, seed=0).certified)


@pytest.mark.parametrize(("kernel", "offset"), [(CENTRED, 1e4), (CENTRED, 1e6), (COSINE, 1e3), (COSINE, 3e5)])
@pytest.mark.parametrize(
    "make", [lambda kernel: RobustSVC(kernel=kernel), lambda kernel: MKLClassifier(kernels=kernel)]
)
def test_a_radius_holds_far_from_the_origin(make, kernel, offset):
    X = LINE + offset
    model = make(kernel).fit(X, LABELS)
    radii = model.certified_radius(X)
    assert broken(model.predict, X, radii) == 0
    if offset <= 1e4:  # and it is still nearly the distance to the boundary
        np.testing.assert_allclose(radii, make(kernel).fit(LINE, LABELS).certified_radius(LINE), atol=0.01)


@pytest.mark.parametrize("offset", [0, 1e4, 1e6])
@pytest.mark.parametrize("model", [RobustSVC(kernel="precomputed"), MKLClassifier(kernels="precomputed")], ids=str)
def test_a_radius_holds_on_a_precomputed_kernel(model, offset):
    X = LINE + offset
    radii = model.fit(X @ X.T, LABELS).certified_radius(X @ X.T)
    assert broken(lambda points: model.predict(points @ X.T), X, radii) == 0
    assert offset > 1e4 or radii.min() > 0.45


def test_a_radius_holds_where_truncation_cancels_the_coefficients():
    X = np.random.default_rng(12).normal(size=(5, 1)).repeat(2, axis=0) * 1e8
    model = MKLClassifier(kernels="precomputed", n_components=2, max_iter=2).fit(X @ X.T, LABELS[:10])
    assert broken(lambda points: model.predict(points @ X.T), X, model.certified_radius(X @ X.T)) == 0


@pytest.mark.parametrize("rows", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("formulation", ["robust_ipm", "mkl_newton"])
@pytest.mark.parametrize(("kernel", "offset"), [(CENTRED, 1e6), (COSINE, 3e5)])
def test_a_sweep_certifies_no_ball_that_breaks_far_from_the_origin(kernel, offset, formulation, rows, target_of):
    data = rows(LINE + offset), LABELS
    target = target_of(formulation, kernel, data, data)
    low, high = 0.01, 3.0
    for _ in range(30):  # closes in on the largest radius at which the last row is certified
        middle = (low + high) / 2
        low, high = (middle, high) if bracket(target, middle, seed=0).certified[-1] else (low, middle)
    assert broken_in_sweep(target, low, rows) == 0


@pytest.mark.parametrize(("offset", "certified"), [(0, 40), (1e8, 0)])
def test_a_kernel_function_gets_an_allowance_too(offset, certified, target_of):
    data = LINE + offset, LABELS
    target = target_of("mkl_newton", {"_target_": linear_kernel, "center": True, "feature_radius": 0.1}, data, data)
    assert target.norm_bound(0.1).sum() == certified


@pytest.mark.parametrize("seed", range(4))
def test_a_sweep_certifies_no_ball_that_breaks_between_two_identical_classes(seed, target_of):
    data = np.random.default_rng(seed).uniform(-1, 1, (20, 1)).repeat(2, axis=0), LABELS
    target = target_of("svc", "rbf_bank", data, data, c=0.1, r_a=0.9)
    assert broken_in_sweep(target, 0.01) == 0


def random_case(rng):
    """One feature at any offset and scale, perhaps with repeated rows or identical classes, and one or two kernels."""
    labels, scale = np.arange(24) % rng.integers(2, 5), rng.choice([1, 1e-6, 1e3])
    X = (labels + 0.4 * rng.normal(size=24))[:, None].round(rng.choice([0, 9]))
    if rng.random() < 0.3:
        X[labels == 1] = X[labels == 0]
    kinds = [{"type": "linear"}, {"type": "poly", "degree": 2}, {"type": "rbf", "widths": [10 ** rng.uniform(-2, 8)]}]
    kernels = [
        {**kind, "center": bool(rng.integers(2)), "normalize": rng.choice(NORMALIZATIONS[1:])}
        for kind in rng.choice(kinds, rng.integers(1, 3))
    ]
    return scale * (X + rng.choice([0, 1e2, 1e4, 1e5])), labels, kernels, scale


@pytest.mark.parametrize("seed", range(3))
def test_no_ball_of_a_random_model_breaks(seed, target_of, monkeypatch):
    # LIBSVM may never converge on a kernel that is only rounding.
    monkeypatch.setattr("marginbench.tasks._families.classifier.family.locate", lambda _: partial(SVC, max_iter=10_000))
    rng, proved = np.random.default_rng(seed), 0
    for _ in range(10):
        X, labels, kernels, scale = random_case(rng)
        count = rng.choice([None, 2])
        model = RobustSVC(kernel=kernels, n_components=count, max_iter=50).fit(X, labels)
        radii = model.certified_radius(X)
        assert broken(model.predict, X, radii) == 0, kernels
        proved += np.count_nonzero(radii)
        for formulation in ("robust_ipm", "svc"):
            target = target_of(formulation, kernels, (X, labels), (X, labels), n_components=count)
            assert broken_in_sweep(target, scale * rng.uniform(0.01, 0.5)) == 0, (formulation, kernels)
    assert proved > 50
