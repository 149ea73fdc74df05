import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import TooLargeError
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._data.load import load_dataset
from marginbench.tasks._data.preparation import Encoder
from marginbench.tasks._data.spec import parse_dataset
from marginbench.tasks._kernels import eigen, landmarks
from marginbench.tasks._kernels.on_demand import GramStack
from marginbench.tasks._kernels.stack import DenseStack
from marginbench.tasks._kernels.truncated import FactorStack

# S and R_t at kappa = 2 on all rows. Every S of the robust paper's Table 2 is among them.
REFERENCE = {
    "iris": [(1, 0.5178), (2, 0.7931), (2, 0.7931), (3, 0.8822), (12, 0.9906)],
    "wine": [(5, 0.5180), (9, 0.6090), (16, 0.7075), (28, 0.8025), (132, 0.9901)],
    "glass": [(1, 0.5839), (2, 0.6909), (3, 0.7561), (4, 0.8043), (38, 0.9902)],
}


def scaled(name):
    raw = load_dataset(parse_dataset(name, folder=Path())).features
    return Examples(features=Encoder.fit(raw, [], "range").transform(raw))


@pytest.fixture
def iteration(monkeypatch):
    """Takes subspace iteration, a route for large data, on a few hundred rows."""
    monkeypatch.setattr(eigen, "EXACT_ORDER", 100)
    monkeypatch.setattr(eigen, "_LEAST_VECTORS", 24)


@pytest.mark.parametrize("name", REFERENCE)
def test_reference_components(name, fit):
    fitted = fit({"type": "rbf", "kappa": 2}, scaled(name))
    found = [fitted.components(r_a) for r_a in (0.5, 0.6, 0.7, 0.8, 0.99)]
    assert [(components.count, round(components.r_t, 4)) for components in found] == REFERENCE[name]
    assert not any(components.approximation for components in found)


@pytest.mark.parametrize(("r_a", "count"), [(1, None), (1 - 1e-15, None), (0.5, 50)])
def test_no_more_components_than_the_rank(r_a, count, cloud, fit):
    train = cloud(100, 2)
    fitted = fit("linear", train)
    components, truncated = fitted.components(r_a, count), fitted.truncated(r_a, count)
    assert components.count == truncated.count == 2
    assert components.r_t == truncated.r_t == 1
    np.testing.assert_allclose(components.train @ components.train.T, train.features @ train.features.T, atol=1e-12)


def test_a_share_met_exactly_is_reached(fit):
    fitted = fit("linear", Examples(features=np.eye(10) * 0.3))
    assert [fitted.components(tenths / 10).count for tenths in range(1, 11)] == list(range(1, 11))


def test_mkl_truncates_each_centred_kernel(cloud, fit):
    train, test = cloud(60), cloud(7, seed=1)
    fitted = fit(["rbf_bank", "poly"], train)
    whole, centring = fitted.truncated(1), np.eye(60) - 1 / 60
    truncated, counts, shares, crosses = fitted.truncated(0.9), [], [], []
    for k, matrix in enumerate(np.asarray(whole.stack)):
        values, vectors = np.linalg.eigh(centring @ matrix @ centring)
        reached = np.cumsum(values[::-1]) / values.sum()
        counts.append(np.argmax(reached >= 0.9) + 1)
        shares.append(reached[counts[-1] - 1])
        projector = vectors[:, -counts[-1] :] @ vectors[:, -counts[-1] :].T
        np.testing.assert_allclose(np.asarray(truncated.stack)[k], projector @ matrix @ projector, atol=1e-10)
        crosses.append((whole.cross_product(test, np.eye(8)[k], np.eye(60)) - matrix.mean(axis=0)) @ projector)
        np.testing.assert_allclose(
            truncated.cross_product(test, 2 * np.eye(8)[k], np.eye(60)), 2 * crosses[k], atol=1e-10
        )
    assert (truncated.count, truncated.r_t) == (sum(counts), pytest.approx(min(shares)))
    np.testing.assert_allclose(truncated.mean_cross(test), np.mean(crosses, axis=0), atol=1e-10)
    np.testing.assert_allclose(truncated.mean_train(), np.asarray(truncated.stack).mean(axis=0), atol=1e-10)


def test_ranks_are_not_recorded_where_that_is_slow(cloud, fit):
    assert fit("rbf", cloud(1100)).truncated(1).count is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["segment", "vehicle", "yeast"])
def test_landmarks_keep_at_most_a_twentieth_more_components_and_a_true_share(name, fit):
    fitted = fit("rbf", scaled(name))
    matrix = fitted.truncated(1).mean_train()
    reached = np.cumsum(np.linalg.eigvalsh(matrix)[::-1]) / matrix.trace()
    for r_a in (0.5, 0.7, 0.9, 0.95, 0.99, 0.995):
        components, least = fitted.components(r_a), np.argmax(reached >= r_a) + 1
        assert "pivoted Cholesky" in components.approximation
        assert least <= components.count <= 1.05 * least
        assert r_a <= components.r_t == pytest.approx((components.train**2).sum() / matrix.trace())
        assert components.r_t <= reached[components.count - 1] + 1e-12
    assert fitted.components(1, 40).r_t == pytest.approx(reached[39], abs=2e-3)


def test_exact_components_can_be_asked_for(fit):
    fitted = fit("rbf", scaled("vehicle"))
    values = np.linalg.eigvalsh(fitted.truncated(1).mean_train())[::-1]
    components = fitted.components(0.99, exact=True)
    assert fitted.components(0.99).approximation and not components.approximation
    np.testing.assert_allclose((components.train**2).sum(axis=0), values[: components.count])


@pytest.mark.slow
def test_the_reference_components_of_digits_are_exact(fit):
    assert not fit({"type": "rbf", "kappa": 32}, scaled("digits")).components(0.7).approximation


@pytest.mark.parametrize("sample", [400, 20_000])
@pytest.mark.parametrize(("r_a", "count"), [(0.99, None), (1, 12)])
@pytest.mark.parametrize(
    "entry", ["rbf", ["rbf", {"type": "poly", "center": True, "normalize": "cosine"}, "linear"]], ids=str
)
def test_landmarks_give_an_orthogonal_projection(entry, r_a, count, sample, monkeypatch, cloud, fit):
    monkeypatch.setattr(landmarks, "SAMPLE_ORDER", sample)
    train = cloud(900, 3)
    fitted = fit(entry, train)
    components, matrix = fitted.components(r_a, count), fitted.truncated(1).mean_train()
    coef = components.dual_coef(np.eye(components.count))
    assert len(components.support) < 300 and (components.count == count or components.r_t >= r_a)
    np.testing.assert_allclose(coef.T @ matrix @ coef, np.eye(components.count), atol=1e-7)
    np.testing.assert_allclose(components.transform(train), components.train, atol=1e-8)
    assert components.r_t == pytest.approx((components.train**2).sum() / matrix.trace())


def test_a_sample_that_misses_a_rare_cluster_still_reaches_the_share(monkeypatch, cloud, fit):
    monkeypatch.setattr(landmarks, "SAMPLE_ORDER", 400)
    features = cloud(3000, 2).features
    features[:45] += 50 * np.arange(1, 46)[:, None]
    assert fit({"type": "rbf", "kappa": 1}, Examples(features=features)).components(0.99).r_t >= 0.99


@pytest.mark.parametrize("entry", ["linear", [{"type": "linear", "center": True, "normalize": "variance"}, "linear"]])
def test_linear_kernels_need_no_matrix(entry, set_limit, cloud, fit):
    train, test = Examples(features=cloud(500, 6).features + 1), cloud(5, 6, seed=1)
    whole = fit(entry, train).truncated(1)
    matrix, cross = whole.mean_train(), whole.mean_cross(test)
    set_limit(8 * 500**2 / 2)
    components = fit(entry, train).components(1)
    assert (components.r_t, components.approximation) == (1, "")
    np.testing.assert_allclose(components.train @ components.train.T, matrix, atol=1e-10)
    np.testing.assert_allclose(components.transform(test) @ components.train.T, cross, atol=1e-9)


@pytest.mark.parametrize("entry", ["rbf", "poly", ["rbf", {"type": "poly", "normalize": "variance"}]], ids=str)
@pytest.mark.parametrize("stored", [True, False])
def test_partial_components_are_an_orthogonal_projection(entry, stored, iteration, monkeypatch, cloud, fit):
    monkeypatch.setattr(memory, "STORED_BYTES", 1e9 * stored)
    train = cloud(400)
    fitted = fit(entry, train)
    components, matrix = fitted.components(0.9), fitted.truncated(1).mean_train()
    assert "iteration" in components.approximation
    np.testing.assert_allclose(components.coef.T @ matrix @ components.coef, np.eye(components.count), atol=1e-9)
    np.testing.assert_allclose(components.transform(train), components.train, atol=1e-9)
    assert components.r_t == pytest.approx((components.train**2).sum() / matrix.trace())


@pytest.mark.parametrize(("route", "least_order"), [("iteration", 1000), ("Cholesky", 100)])
@pytest.mark.parametrize(("r_a", "count"), [(0.85, None), (1, 4)])
def test_partial_truncation_matches_the_exact_one(route, least_order, r_a, count, request, monkeypatch, cloud, fit):
    train, test = cloud(400), cloud(5, seed=1)
    exact = fit(["rbf", "poly"], train).truncated(r_a, count)
    request.getfixturevalue("iteration")
    monkeypatch.setattr(landmarks, "MIN_ORDER", least_order)
    partial = fit(["rbf", "poly"], train).truncated(r_a, count)
    assert route in partial.approximation and not exact.approximation
    assert partial.count == exact.count and exact.r_t - 1e-3 <= partial.r_t <= exact.r_t + 1e-12
    np.testing.assert_allclose(partial.mean_cross(test), exact.mean_cross(test), atol=1e-2)
    np.testing.assert_allclose(partial.mean_cross(train), partial.mean_train(), atol=1e-9)


@pytest.mark.parametrize("sample", [400, 20_000])
def test_landmarks_of_a_centred_kernel_hold_a_true_share(sample, iteration, monkeypatch, cloud, fit):
    monkeypatch.setattr(landmarks, "SAMPLE_ORDER", sample)
    fitted = fit("rbf", cloud(700, 3))
    truncated, whole = fitted.truncated(0.95), eigen.centred(fitted.gram.matrix(fitted.gram.uniform))
    assert "Cholesky" in truncated.approximation
    assert 0.95 <= truncated.r_t == pytest.approx(truncated.mean_train().trace() / whole.trace())


def test_a_flat_spectrum_falls_back_to_the_full_decomposition(iteration, set_limit, cloud, fit):
    components = fit({"type": "rbf", "kappa": 1e-9}, cloud(200)).components(0.9)
    assert (components.count, components.approximation) == (180, "")
    # The search is given up while its basis is small, so it is the full decomposition that is refused.
    set_limit(24 * 900 * 50)
    with pytest.raises(TooLargeError, match="all components of 900 examples"):
        fit({"type": "rbf", "kappa": 1e-9}, cloud(900)).components(0.9)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_many_identical_examples(value, iteration, fit):
    fitted = fit("linear", Examples(features=np.full((200, 2), value)))
    assert (fitted.components(1).count, fitted.truncated(0.9).count) == (value, 0)


@pytest.mark.parametrize("rows", [60, 300])
def test_a_result_does_not_depend_on_what_was_asked_before(rows, iteration, cloud, fit):
    train, test = cloud(rows), cloud(5, seed=1)
    entry = [{"type": "rbf_bank", "widths": [1, 4]}, {"type": "poly", "center": True, "normalize": "cosine"}]
    requests = [
        *[lambda f, r_a=r_a: f.components(r_a).transform(test) for r_a in (0.6, 0.99, 1)],
        *[lambda f, r_a=r_a: np.asarray(f.truncated(r_a).stack) for r_a in (0.6, 0.95, 1)],
        lambda f: f.components(1, 3).train,
        lambda f: f.truncated(1).mean_train(),
        lambda f: f.radii(test, 0.1),
    ]
    alone = [ask(fit(entry, train)) for ask in requests]
    for seed in range(2):
        shared = fit(entry, train)
        for at in np.random.default_rng(seed).permutation(len(requests)):
            np.testing.assert_array_equal(requests[at](shared), alone[at])


def test_solves_that_share_a_fold_share_its_work(cloud, fit):
    calls = []
    fitted = fit({"_target_": lambda X, Y: calls.append(1) or X @ Y.T}, cloud(30))
    stack = fitted.truncated(1).stack
    fitted.components(0.5)
    before = len(calls)
    assert fitted.components(0.99).count == 4
    assert fitted.truncated(1).stack is stack
    assert len(calls) == before


def test_large_components_never_hold_the_whole_matrix(set_limit, cloud, fit):
    whole = 8 * 4000**2
    set_limit(whole)
    tracemalloc.start()
    components = fit("rbf", cloud(4000)).components(1, 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert components.count == 10
    assert peak < whole / 2


def test_large_stacks_are_not_stored(set_limit, cloud, fit):
    train = cloud(300)
    dense = {r_a: fit("rbf_bank", train).truncated(r_a).stack for r_a in (1, 0.8)}
    set_limit(8 * 7 * 300**2 * 2)
    rng = np.random.default_rng(0)
    weights, coef, rows = rng.uniform(size=7), rng.normal(size=(300, 3)), np.array([5, 2, 299])
    for r_a, kind in ((1, GramStack), (0.8, FactorStack)):
        stack = fit("rbf_bank", train).truncated(r_a).stack
        assert isinstance(stack, kind) and isinstance(dense[r_a], DenseStack)
        np.testing.assert_allclose(stack.diagonals(), dense[r_a].diagonals())
        np.testing.assert_allclose(stack.products(coef), dense[r_a].products(coef), atol=1e-10)
        np.testing.assert_allclose(stack.block(weights, rows, rows[:2]), dense[r_a].block(weights, rows, rows[:2]))


def test_what_cannot_fit_is_refused(set_limit, cloud, fit):
    set_limit(10**6)
    fitted = fit(["rbf", "linear"], cloud(500))
    for ask in (lambda: fitted.truncated(1).stack, fitted.truncated(1).mean_train, lambda: fitted.components(0.9)):
        with pytest.raises(TooLargeError, match="500 examples"):
            ask()


def test_pickles_hold_no_matrix(cloud, fit):
    train, test = cloud(400), cloud(3, seed=1)
    fitted = fit("rbf_bank", train)
    components, whole = fitted.components(0.5), fitted.truncated(1)
    assert whole.stack.shape[1:] == whole.mean_train().shape
    saved = pickle.dumps((fitted, components, whole))
    assert len(saved) < 8 * 400**2 / 4
    fitted_again, components_again, whole_again = pickle.loads(saved)
    np.testing.assert_array_equal(fitted_again.components(0.5).train, components.train)
    np.testing.assert_array_equal(components_again.transform(test), components.transform(test))
    np.testing.assert_array_equal(whole_again.mean_cross(test), whole.mean_cross(test))
