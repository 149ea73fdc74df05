"""Counts of test rows against those of an independent prototype of the second-order bound."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.preprocessing import minmax_scale

from marginbench import MKLClassifier, RobustSVC
from marginbench.tasks._data.load import load_dataset
from marginbench.tasks._data.spec import parse_dataset
from marginbench.tasks._worst_case.bracket import bracket

# For the ordinary M-SVM, the robust one and MKL: certified by the norm bound, by the prototype, and left by its attack.
COUNTS = {
    ("iris", 0.1): [(43, 45, 45), (47, 47, 47), (19, 47, 47)],
    ("iris", 0.3): [(19, 31, 32), (34, 37, 37), (0, 27, 33)],
    ("wine", 0.3): [(34, 49, 49), (52, 55, 55), (0, 52, 56)],
    ("glass", 0.1): [(26, 31, 31), (34, 38, 38), (0, 30, 30)],
    ("glass", 0.3): [(0, 12, 12), (27, 28, 29), (0, 9, 11)],
    ("vehicle", 0.1): [(83, 149, 149), (145, 167, 167), (0, 178, 179)],
}
PAPER = {"nu": 0.05, "r_a": 0.99}  # the robust model that the prototype fitted


def split(name):
    """Scaled on all rows, with every third as a test row."""
    dataset = load_dataset(parse_dataset(name, folder=Path()))
    features, test = minmax_scale(dataset.features, (-1, 1)), np.arange(len(dataset.labels)) % 3 == 0
    return (features[~test], dataset.labels[~test]), (features[test], dataset.labels[test])


@pytest.mark.parametrize(("name", "radius"), COUNTS)
def test_the_bracket_lies_within_the_prototypes(name, radius, target_of):
    models = [
        ("robust_ipm", "rbf", PAPER),
        ("robust_ipm", "rbf", {**PAPER, "radius": radius}),
        ("mkl_newton", "rbf_bank", {}),
    ]
    for (formulation, kernels, settings), (by_norm, low, high) in zip(models, COUNTS[name, radius], strict=True):
        target = target_of(formulation, kernels, *split(name), **settings)
        found = bracket(target, radius, seed=0)
        # On a set of kernels, the norm bound depends on whether they are taken one by one.
        assert (target.norm_bound(radius) & target.correct).sum() == by_norm or kernels == "rbf_bank"
        assert low <= found.certified.sum() <= found.survived.sum() <= high
        assert found.survived.sum() - found.certified.sum() <= 2


@pytest.mark.parametrize(("name", "radius"), [("iris", 0.3), ("glass", 0.1)])
def test_the_estimators_radii_give_such_counts_too(name, radius):
    train, (X, y) = split(name)
    estimators = [RobustSVC(radius=0, tol=1e-6, **PAPER), RobustSVC(radius=radius, tol=1e-6, **PAPER), MKLClassifier()]
    for estimator, (_, low, high) in zip(estimators, COUNTS[name, radius], strict=True):
        correct = estimator.fit(*train).predict(X) == y
        assert low <= (estimator.certified_radius(X[correct]) >= radius).sum() <= high
