"""Seeded problems that are hard for an SVM solver. The certificate is the judge of each."""

from dataclasses import replace

import numpy as np
import pytest

from marginbench.tasks._declarations.axes import LOSSES
from marginbench.tasks._families.mkl.certificate import certify
from marginbench.tasks._families.mkl.newton.solver import mkl_newton

DATASETS = [
    *("iris", "wine", "digits", "dermatology", "ecoli", "glass", "letter"),
    *("pendigits", "satimage", "segment", "vehicle", "vowel", "yeast"),
]
KINDS = ["bank", "near_singular", "truncated", "linear", "each_feature", "redundant"]


def truncated(kernel, share):
    values, vectors = np.linalg.eigh(kernel - kernel.mean(axis=0) - kernel.mean(axis=1)[:, None] + kernel.mean())
    kept = np.cumsum(values) > (1 - share) * values.sum()
    return vectors[:, kept] * values[kept] @ vectors[:, kept].T


@pytest.fixture
def kernels(bank):
    def build(kind, features):
        linear = features @ features.T
        return {
            "bank": lambda: bank(features, 5),
            "near_singular": lambda: bank(features, 3, 4, 12),
            "truncated": lambda: [truncated(kernel, 0.6) for kernel in bank(features, 4)],
            "linear": lambda: [linear],
            "each_feature": lambda: [np.outer(column, column) for column in features.T],
            "redundant": lambda: [linear, linear, 0 * linear, 0 * linear + 1, (linear + 1) ** 2],
        }[kind]()

    return build


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", DATASETS)
def test_shipped_data(data, kernels, problem, solve, name, kind, loss):
    seed = DATASETS.index(name) * len(KINDS) + KINDS.index(kind)
    random = np.random.default_rng(seed)
    features, labels = data(name, 70, seed=seed)
    posed = problem(kernels(kind, features), labels, 10.0 ** random.integers(-3, 5), norm=random.choice([1, 1, 1.5]))
    solve(replace(posed, loss=loss), random.choice([1e-3, 1e-6]))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("seed", range(60))
def test_awkward_problems(kernels, problem, solve, seed, loss):
    """Few examples, classes of one, equal rows with different labels, and weights over four orders of magnitude."""
    random = np.random.default_rng(seed)
    classes = random.integers(2, 6)
    labels = np.concatenate([np.arange(classes), random.integers(classes - 1, size=random.integers(25))])
    features = random.normal(size=(len(labels), random.integers(1, 4)))
    features[2:] = features[random.integers(len(labels), size=len(labels) - 2)]
    weights = 10 ** random.uniform(-2, 2, len(labels)) if seed % 2 else None
    norm = random.choice([1, 1, 1.01, 2, 20])
    matrices, c = kernels(random.choice(KINDS), features), 10.0 ** random.integers(-3, 5)
    solve(problem(matrices, labels, c, weights, norm=norm, loss=loss))


@pytest.mark.parametrize(
    ("name", "kind", "c", "loss", "tol"),
    [
        ("ecoli", "bank", 1e4, "logistic", 1e-3),
        ("pendigits", "linear", 1e3, "logistic", 1e-3),
        ("yeast", "bank", 1e-3, "squared_hinge", 1e-6),
    ],
)
def test_smooth_losses_at_an_extreme_c(data, kernels, problem, solve, name, kind, c, loss, tol):
    """A large C drives logistic multipliers to their bounds, and a small one leaves many wrong classes tied."""
    features, labels = data(name, 300)
    solve(problem(kernels(kind, features), labels, c, loss=loss), tol)


def test_a_large_c_with_many_wrong_labels(data, bank, problem, solve):
    features, labels = data("satimage", 600)
    labels[::3] = np.random.default_rng(0).integers(6, size=200)
    assert solve(problem(bank(features, 7), labels, 1e3))[0].model.kernel_weights.argmax() == 0


@pytest.mark.parametrize("value", [0.0, 1.0, 1e6])
@pytest.mark.parametrize("norm", [1.0, 2.0])
def test_constant_kernels_leave_the_intercept_to_choose_the_largest_class(problem, solve, value, norm):
    labels = np.repeat([0, 1, 2], [3, 12, 1])
    _, objective = solve(problem(np.full((2, 16, 16), value), labels, c=0.5, norm=norm), 1e-6)
    assert objective == pytest.approx(0.5 * 2 * 4, rel=2e-6)


def test_five_hundred_kernels(data, bank, problem, solve):
    features, labels = data("wine", 60)
    pairs = np.random.default_rng(0).integers(features.shape[1], size=(100, 2))
    solution, _ = solve(problem(np.concatenate([bank(features[:, pair], 5) for pair in pairs]), labels), 1e-6)
    assert 1 < np.count_nonzero(solution.model.kernel_weights) < 100


@pytest.mark.parametrize("c", [1e-3, 1.0, 1e4, 1e6])
def test_unscaled_wine(data, problem, c):
    features, labels = data("wine", scaled=False)
    posed = problem([features @ features.T], labels, c)
    assert certify(posed, mkl_newton(posed, tol=1e-3), 1e-3).status == "solved"
