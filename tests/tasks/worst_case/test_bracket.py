"""The bracket of fitted models, against their own predictions under a dense search and under an independent attack."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics.pairwise import laplacian_kernel

from marginbench.tasks._data.examples import Examples
from marginbench.tasks._worst_case import kernel_bracket
from marginbench.tasks._worst_case.bracket import AttackKind, FalseCertificateError, bracket

MIXED = {"kernels": ["rbf", "linear", {"type": "poly", "columns": [0]}], "center": True, "normalize": "variance"}
MODELS = {
    "ordinary": ("robust_ipm", "rbf", {}),
    "robust, truncated": ("robust_ipm", "rbf", {"radius": 0.1, "r_a": 0.8}),
    "robust, fused": ("robust_ipm", "rbf", {"radius": 0.45}),
    "robust, ties wrong": ("robust_ipm", "rbf", {"radius": 0.45, "ties": "wrong"}),
    "robust, poly": ("robust_ipm", "poly", {"radius": 0.02}),
    "robust, mixed": ("robust_ipm", MIXED, {}),
    "robust, cosine": ("robust_ipm", {"type": "poly", "normalize": "cosine"}, {}),
    "mkl, bank": ("mkl_newton", "rbf_bank", {}),
    "mkl, truncated": ("mkl_newton", "rbf_bank", {"r_a": 0.9}),
    "mkl, mixed": ("mkl_newton", MIXED, {"norm": 2.0}),
    "svc": ("svc", "rbf", {"c": 10.0}),
    "svc, truncated bank": ("svc", "rbf_bank", {"r_a": 0.9}),
    "svc, mixed": ("svc", MIXED, {}),
}


def clusters(dimensions, classes, rng):
    """Training and test rows of overlapping classes."""
    labels, centres = np.arange(84) % classes, rng.normal(size=(classes, dimensions))
    centres *= 0.9 / np.abs(centres).max() / dimensions**0.25
    centres[:, 0] = np.linspace(-0.7, 0.7, classes)
    features = centres[labels] + 0.2 * rng.normal(size=(84, dimensions))
    return (features[:60], labels[:60]), (features[60:], labels[60:])


def keeps_class(target, row, steps):
    labels = np.full(len(steps), target.labels[row])
    return (target.classify(Examples(features=target.examples.features[row] + steps), labels) == labels).all()


@pytest.mark.parametrize("dimensions", [1, 2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_a_dense_search_finds_the_worst_case_within_the_bracket(name, dimensions, target_of, moves):
    rng, (formulation, kernels, settings) = np.random.default_rng([dimensions, len(name)]), MODELS[name]
    target = target_of(formulation, kernels, *clusters(dimensions, 2 + dimensions % 3, rng), **settings)
    found, steps = bracket(target, 0.2, seed=0), 0.2 * moves(dimensions, rng, 500)
    dense = np.array([keeps_class(target, row, steps) for row in range(24)])
    assert found.attack is AttackKind.GRADIENT
    assert (found.certified <= dense).all() and (found.survived <= target.correct).all()
    assert (found.survived & ~dense).sum() <= 1
    assert found.certified.sum() >= dense.sum() - 2 or "cosine" in name
    if target.norm_bound:
        assert (found.certified >= (target.norm_bound(0.2) & target.correct)).all()


@pytest.mark.parametrize("name", [name for name in MODELS if "fused" not in name and "ties" not in name])
def test_an_attack_by_finite_differences_breaks_no_certified_example_in_ten_dimensions(name, target_of):
    rng, (formulation, kernels, settings) = np.random.default_rng(len(name)), MODELS[name]
    target = target_of(formulation, kernels, *clusters(10, 3, rng), **settings)
    found = bracket(target, 0.35, seed=0)
    rows = np.repeat(np.flatnonzero(target.correct), 4)
    labels, everyone = target.labels[rows], np.arange(len(rows))
    rivals, probes = (labels + 1 + everyone % 2) % 3, 1e-4 * np.eye(11, 10, -1)[:, None]
    move, kept = 0.05 * rng.normal(size=(len(rows), 10)), np.ones(len(rows), dtype=bool)
    for length in np.geomspace(0.5, 0.02, 10):
        points = target.examples.features[rows] + move + probes
        scores = target.scores(Examples(features=points.reshape(-1, 10))).reshape(11, len(rows), 3)
        leads = scores[:, everyone, labels] - scores[:, everyone, rivals]
        slopes = (leads[1:] - leads[0]).T
        move -= length * slopes / np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-30)
        move /= np.maximum(np.linalg.norm(move, axis=1, keepdims=True) / 0.35, 1)
        kept &= target.classify(Examples(features=target.examples.features[rows] + move), labels) == labels
    assert not kept.all() and kept[found.certified[rows]].all()
    assert found.survived[np.unique(rows[~kept])].sum() <= 1


@pytest.mark.parametrize("formulation", ["robust_ipm", "mkl_newton"])
def test_on_a_linear_kernel_the_bracket_is_closed(formulation, target_of):
    target = target_of(formulation, "linear", *clusters(6, 7, np.random.default_rng(0)))
    found = bracket(target, 0.15, seed=0)
    assert 0 < found.survived.sum() < target.correct.sum()
    assert (found.certified == found.survived).all()


@pytest.fixture(scope="module")
def target(target_of):
    return target_of("mkl_newton", "rbf", *clusters(4, 3, np.random.default_rng(0)))


@pytest.mark.parametrize("has_expansion", [True, False])
def test_every_point_that_an_attack_tries_is_in_the_ball_and_the_seed_fixes_them(target, has_expansion):
    def tried():
        def classify(examples, labels):
            points.append(examples.features)
            return target.classify(examples, labels)

        points = []
        bracket(replace(target, classify=classify, expansion=target.expansion if has_expansion else None), 0.3, seed=1)
        return np.vstack(points)

    assert np.linalg.norm(tried()[:, None] - target.examples.features, axis=2).min(axis=1).max() <= 0.3 + 1e-12
    np.testing.assert_array_equal(tried(), tried())


def test_an_attack_by_queries_is_marked_and_comes_close_on_a_smooth_model(target):
    exact, queried = bracket(target, 0.4, seed=0), replace(target, expansion=None, norm_bound=None)
    by_scores, by_labels = bracket(queried, 0.4, seed=0), bracket(replace(queried, scores=None), 0.4, seed=0)
    assert (by_scores.attack, by_labels.attack) == (AttackKind.SCORES, AttackKind.LABELS)
    assert by_scores.certified is None and by_labels.certified is None
    assert (exact.certified <= by_scores.survived).all() and (exact.certified <= by_labels.survived).all()
    assert by_scores.survived.sum() <= exact.survived.sum() + 1
    assert by_labels.survived.sum() < (exact.survived.sum() + target.correct.sum()) / 2


def test_a_false_proof_is_an_error(target, monkeypatch):
    monkeypatch.setattr(kernel_bracket, "cleared_radii", lambda contests, effort: np.full(len(contests), np.inf))
    monkeypatch.setattr(kernel_bracket, "QUICK_STEPS", ())
    with pytest.raises(FalseCertificateError, match="the bound is wrong"):
        bracket(replace(target, classify=lambda examples, labels: labels + 1), 0.4, seed=0)


@pytest.mark.parametrize(
    ("declared", "radius", "reason"),
    [(None, 0.1, "no bound"), (0.6, 0.1, None), (0.6, 0.2, "no larger move"), (1e-6, 0.1, "too small")],
)
def test_a_users_kernel_is_certified_only_as_far_as_its_feature_radius_goes(declared, radius, reason, target_of):
    kernel = {"_target_": laplacian_kernel, **({"feature_radius": declared} if declared else {})}
    target = target_of("mkl_newton", kernel, *clusters(1, 4, np.random.default_rng(0)), noise=0.1)
    found = bracket(target, radius, seed=0)
    assert found.attack is AttackKind.SCORES
    assert found.certified is not None if reason is None else found.certified is None and reason in found.no_bound
