"""Kernel values and radii against their definitions."""

from collections import Counter
from dataclasses import replace

import numba
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import laplacian_kernel

from marginbench import InputError
from marginbench.tasks._common import jit
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels import tiles
from marginbench.tasks._kernels.raw import Polynomial
from marginbench.tasks._kernels.spec import NORMALIZATIONS

SMOOTH = ["rbf", "linear", "poly"]
every_finish = pytest.mark.parametrize(
    "finish", [{"normalize": name, "center": center} for name in NORMALIZATIONS for center in (False, True)], ids=str
)


def defined(kind, finish, train, test):
    """The finished kernel on the training rows followed by the test rows."""
    n, both = len(train), np.vstack([train, test])
    matrix = {
        "rbf": np.exp(-cdist(both, both, "sqeuclidean") / cdist(train, train, "sqeuclidean").mean()),
        "linear": both @ both.T,
        "poly": (both @ both.T + 1) ** 3,
        "function": laplacian_kernel(both, gamma=0.3),
    }[kind]
    if finish["center"]:
        centring = np.eye(len(both))
        centring[:, :n] -= 1 / n
        matrix = centring @ matrix @ centring.T
    diagonal = matrix.diagonal()
    divisors = {
        "none": 1,
        "cosine": np.sqrt(np.outer(diagonal, diagonal)),
        "trace": diagonal[:n].mean(),
        "variance": diagonal[:n].mean() - matrix[:n, :n].mean(),
    }
    return matrix / divisors[finish["normalize"]]


@every_finish
@pytest.mark.parametrize("kind", [*SMOOTH, "function"])
def test_values_follow_the_definition_with_training_statistics(kind, finish, cloud, fit):
    train, test = cloud(270), cloud(9, seed=1)  # more than one block of rows
    own = {"_target_": laplacian_kernel, "gamma": 0.3} if kind == "function" else {"type": kind}
    kernels = fit({**own, **finish}, train).truncated(1)
    expected = defined(kind, finish, train.features, test.features)
    matrix = np.asarray(kernels.stack)[0]
    np.testing.assert_allclose(matrix, expected[:270, :270], atol=1e-11)
    np.testing.assert_array_equal(matrix, matrix.T)
    np.testing.assert_allclose(kernels.mean_cross(test), expected[270:, :270], atol=1e-11)


def test_means_and_products_agree_with_the_stack(cloud, fit):
    train = cloud(300)
    kernels = fit(["rbf_bank", {"type": "poly", "normalize": "cosine"}, "linear"], train).truncated(1)
    stack, rng = np.asarray(kernels.stack), np.random.default_rng(0)
    weights, coef = rng.uniform(size=9) * (np.arange(9) % 2), rng.normal(size=(300, 3))
    np.testing.assert_allclose(kernels.mean_train(), stack.mean(axis=0), atol=1e-12)
    np.testing.assert_allclose(kernels.cross_product(train, weights, coef), np.tensordot(weights, stack, 1) @ coef)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "_SYMMETRIC_SIDE", 32)
    monkeypatch.setattr(tiles, "_SIDE", 32)
    monkeypatch.setattr(jit, "_THREADED_WORK", 0)


def stored_as(form, features):
    if form == "shifted":
        shift = np.linspace(-1, 1, features.shape[1])
        return Examples(features=sparse.csr_array(features - shift), shift=shift)
    return Examples(features=sparse.csr_array(features) if form == "sparse" else features)


@every_finish
@pytest.mark.parametrize("form", ["dense", "sparse", "shifted"])
def test_blocks_and_products_follow_the_definition(form, finish, small_tiles, cloud, fit):
    rng, train, test = np.random.default_rng(0), cloud(90).features, cloud(9, seed=1).features
    gram = fit({"kernels": SMOOTH, **finish}, stored_as(form, train)).gram
    each, weights = np.stack([defined(kind, finish, train, test)[:, :90] for kind in SMOOTH]), rng.uniform(size=3)
    total, rows = np.tensordot(weights, each, 1), rng.integers(90, size=70)
    coef = rng.normal(size=(90, 3)) * (rng.random((90, 1)) < 0.8)
    for ours, theirs in [
        (gram.block(weights, rows, slice(5, None)), total[rows, 5:]),
        (gram.diagonal(weights), total.diagonal()),
        (gram.product(weights, coef), total[:90] @ coef),
        (gram.product(weights, 0 * coef), 0 * coef),
        (gram.products(coef), each[:, :90] @ coef),
        (gram.cross(stored_as(form, test), weights, coef), total[90:] @ coef),
    ]:
        np.testing.assert_allclose(ours, theirs, atol=1e-10)


@pytest.mark.parametrize("form", ["dense", "shifted"])
def test_a_subset_keeps_the_statistics_of_the_whole(form, cloud, fit):
    entry, rows = {"kernels": SMOOTH, "normalize": "variance"}, np.array([7, 2, 30, 11])
    gram = fit(entry, stored_as(form, cloud(40).features)).gram
    subset, expected = gram.subset(rows), gram.stack(range(3))[:, rows][:, :, rows]
    np.testing.assert_allclose(subset.stack(range(3)), expected, atol=1e-12)
    np.testing.assert_allclose(subset.products(np.eye(4)), expected, atol=1e-12)


def test_values_do_not_depend_on_the_number_of_threads(small_tiles, monkeypatch, cloud, fit):
    train, coef, found = cloud(150), cloud(150, seed=1).features, []
    for threads in (1, 2):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        gram = fit(["rbf_bank", "poly"], train).gram
        found.append([gram.stack([7, 2, 0]), gram.product(gram.uniform, coef), gram.products(coef)])
    np.testing.assert_equal(*found)


def test_a_block_in_single_precision_is_rounded_and_never_subnormal(cloud, fit):
    gram, out = fit({"type": "rbf", "kappa": 0.03}, cloud(50)).gram, np.zeros((50, 60), dtype=np.float32)
    gram.block(gram.uniform, slice(None), slice(None), out[:, :50])
    np.testing.assert_allclose(out[:, :50], gram.matrix(gram.uniform), rtol=1e-7, atol=1e-17)
    assert out[:, :50].min() ** 2 > np.finfo(np.float32).tiny


@every_finish
def test_a_product_with_a_linear_kernel_forms_none_of_its_values(finish, monkeypatch, cloud, fit):
    monkeypatch.setattr(Polynomial, "pairwise", None)
    gram = fit({"type": "linear", **finish}, stored_as("shifted", cloud(30).features)).gram
    assert gram.product(gram.uniform, np.eye(30)).any()


def test_columns_pick_every_feature_of_a_categorical_column(cloud, fit):
    train = replace(cloud(20), origins=np.array([0, 1, 1, 2]))
    chosen = train.features[:, 1:3]
    matrix = fit({"type": "linear", "columns": [1]}, train).truncated(1).mean_train()
    np.testing.assert_allclose(matrix, chosen @ chosen.T)


def test_rbf_keeps_its_digits_far_from_the_origin_and_at_tiny_widths(cloud, fit):
    near = cloud(40)
    far = fit("rbf", Examples(features=near.features + 1e7)).truncated(1).mean_train()
    np.testing.assert_allclose(far, fit("rbf", near).truncated(1).mean_train(), atol=1e-7)
    narrow = fit({"type": "rbf", "kappa": 1e-18}, near).truncated(1).mean_train()
    np.testing.assert_allclose(narrow, np.eye(40), atol=1e-50)


@every_finish
@pytest.mark.parametrize("kind", SMOOTH)
@pytest.mark.parametrize("value", [0.0, 0.1])
def test_constant_features_divide_nothing_by_zero(kind, finish, value, fit):
    train = Examples(features=np.full((7, 2), value))
    with np.errstate(all="raise", under="ignore"):
        fitted = fit({"type": kind, **finish}, train)
        assert np.abs(fitted.truncated(1).mean_train()).max() < 1.1
        assert fitted.truncated(0.9).count == 0
        assert fitted.components(0.9).train.shape == (7, 1)
        assert np.isfinite(fitted.radii(train, 0.1)).all()


def test_an_overflowing_polynomial_is_refused(cloud, fit):
    with pytest.raises(InputError, match="'poly_degree500' overflows"):
        fit({"type": "poly", "degree": 500}, cloud(10)).components(0.9)


def moved(examples, radius, rng):
    directions = rng.normal(size=examples.features.shape)
    # Along x itself is the worst move for a polynomial, and a random one would not find it.
    directions[::3] = examples.features[::3] * rng.choice([-1, 1])
    directions *= radius / np.linalg.norm(directions, axis=1, keepdims=True)
    return Examples(features=examples.features + directions)


@every_finish
@pytest.mark.parametrize("kinds", [["rbf"], ["linear"], ["poly"], SMOOTH], ids="+".join)
def test_no_move_shifts_an_example_by_more_than_its_radius(kinds, finish, cloud, fit):
    rng, test = np.random.default_rng(0), cloud(60, 2, seed=1)
    fitted = fit({"kernels": kinds, **finish}, cloud(80, 2))
    for radius in (0.01, 0.3, 2.0):
        bound = np.sqrt(np.mean(fitted.radii(test, radius) ** 2, axis=0))
        closest = 0
        for r_a in (0.8, 1):
            embed = fitted.components(r_a).transform
            for _ in range(4):
                shares = np.linalg.norm(embed(moved(test, radius, rng)) - embed(test), axis=1) / bound
                closest = max(closest, shares.max())
        # The lower limit shows that the bound is not merely huge.
        assert 0.3 < closest <= 1 + 1e-6


def test_radii_match_their_formulas(cloud, fit):
    train, rho = cloud(20), 0.3
    entries = [
        "linear",
        {"type": "rbf", "kappa": 2, "normalize": "cosine"},
        "poly",
        {"type": "poly", "normalize": "cosine"},
    ]
    r = np.sqrt((train.features**2).sum(axis=1) + 1)
    expected = [
        rho,
        np.sqrt(2 - 2 * np.exp(-(rho**2) / 2)),
        (r + rho) ** 3 - r**3,
        np.sqrt(2 - 2 * (1 - rho**2 / r**2) ** 1.5),
    ]
    np.testing.assert_allclose(fit(entries, train).radii(train, rho), np.broadcast_arrays(*expected))


def test_a_kernel_without_a_bound_needs_the_users(cloud, fit):
    train = cloud(10)
    unbounded = fit({"_target_": laplacian_kernel}, train)
    assert unbounded.radii(train, 0.1) is None
    np.testing.assert_array_equal(unbounded.radii(train, 0), np.zeros((1, 10)))
    scaled = fit(
        {"_target_": lambda X, Y: 4 * laplacian_kernel(X, Y), "feature_radius": 0.5, "normalize": "trace"}, train
    )
    np.testing.assert_allclose(scaled.radii(train, 0.1), 0.25)


def sequences(count, seed):
    rng = np.random.default_rng(seed)
    texts = ["".join(rng.choice(list("ACDEFGHIKLMNPQRSTVWY"), size)) for size in rng.integers(5, 200, count)]
    return Examples(features=np.empty((count + 2, 0)), sequences=("", *texts, "AX"))


@pytest.mark.parametrize("pattern", ["x", "xxx", "x..x", "xx.xxxx.x"])
@pytest.mark.parametrize(("region", "part"), [("whole", slice(None)), ("first9", slice(9)), ("last9", slice(-9, None))])
def test_the_spectrum_is_the_cosine_of_motif_counts(pattern, region, part, fit):
    def counts(text):
        windows = (text[start : start + len(pattern)] for start in range(len(text) - len(pattern) + 1))
        return Counter(tuple(a for a, b in zip(window, pattern, strict=True) if b == "x") for window in windows)

    def cosine(a, b):
        lengths = np.linalg.norm(list(a.values())) * np.linalg.norm(list(b.values()))
        return sum(a[motif] * b[motif] for motif in a) / lengths if lengths else 0

    train, test = sequences(20, 0), sequences(4, 1)
    kernels = fit({"type": "spectrum", "pattern": pattern, "region": region, "normalize": "cosine"}, train).truncated(1)
    known = [counts(text[part]) for text in train.sequences]
    for examples, actual in ((train, kernels.mean_train()), (test, kernels.mean_cross(test))):
        expected = [[cosine(counts(text[part]), other) for other in known] for text in examples.sequences]
        np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_sequences_shorter_than_the_pattern_give_a_zero_kernel(fit):
    train = Examples(features=np.empty((2, 0)), sequences=("A", "CD"))
    kernels = fit({"type": "spectrum", "pattern": "x...x", "normalize": "variance"}, train).truncated(1)
    assert not kernels.mean_train().any()
    assert not kernels.mean_cross(sequences(3, 0)).any()


def test_the_protein_bank_has_unit_variance(fit):
    stack = np.asarray(fit("protein_bank", sequences(30, 0)).truncated(1).stack)
    np.testing.assert_allclose(np.einsum("kii->k", stack) / 32 - stack.mean(axis=(1, 2)), np.ones(21))
