from functools import cache

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from marginbench.tasks._families.robust.problem import RobustProblem


def _problem(features, labels, *, nu=0.05, radius=0.0, sample_weight=1.0):
    classes, labels = np.unique(labels, return_inverse=True)
    return RobustProblem(
        features=np.asarray(features, dtype=float),
        labels=labels,
        n_classes=len(classes),
        nu=nu,
        radii=radius * np.ones(len(labels)),
        sample_weight=sample_weight * np.ones(len(labels)),
    )


@pytest.fixture(scope="session")
def make_problem():
    return _problem


@pytest.fixture(scope="session")
def blobs():
    """Makes seeded problems with one Gaussian cloud for each class."""

    def make(seed=0, *, examples=30, classes=3, dimension=3, spread=1.5, **settings):
        rng = np.random.default_rng(seed)
        labels = np.arange(examples) % classes
        features = spread * rng.normal(size=(classes, dimension))[labels] + rng.normal(size=(examples, dimension))
        return _problem(features, labels, **settings)

    return make


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    """Makes problems from a shipped dataset, scaled to [-1, 1], on the leading components of an RBF kernel."""
    from marginbench.tasks._data.load import load_dataset
    from marginbench.tasks._data.spec import parse_dataset

    @cache
    def spectrum(name, kappa, rows):
        dataset = load_dataset(parse_dataset(name, folder=tmp_path_factory.getbasetemp()))
        chosen = np.random.default_rng(0).permutation(len(dataset.labels))[:rows]
        inputs = np.asarray(dataset.features, dtype=float)[chosen]
        inputs = 2 * (inputs - inputs.min(axis=0)) / np.maximum(np.ptp(inputs, axis=0), 1e-300)
        values, vectors = np.linalg.eigh(np.exp(-cdist(inputs, inputs, "sqeuclidean") / kappa))
        return np.maximum(values[::-1], 0), vectors[:, ::-1], dataset.labels[chosen]

    def make(name, *, kappa=2.0, r_a=0.99, count=None, rows=None, radius=0.0, nu=0.05):
        values, vectors, labels = spectrum(name, kappa, rows)
        count = count or np.searchsorted(np.cumsum(values) / values.sum(), r_a) + 1
        mapped = np.sqrt(-2 * np.expm1(-(radius**2) / kappa))
        return _problem(vectors[:, :count] * np.sqrt(values[:count]), labels, nu=nu, radius=mapped)

    return make
