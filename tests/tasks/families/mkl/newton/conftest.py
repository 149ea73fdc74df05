from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from marginbench.tasks._common import memory
from marginbench.tasks._data.load import load_dataset
from marginbench.tasks._data.spec import parse_dataset
from marginbench.tasks._families.mkl.certificate import certify
from marginbench.tasks._families.mkl.newton.solver import mkl_newton
from marginbench.tasks._families.mkl.problem import MKLProblem
from marginbench.tasks._kernels.stack import DenseStack, KernelStack


@cache
def _dataset(name):
    return load_dataset(parse_dataset(name, folder=Path()))


@pytest.fixture
def data():
    """A shipped dataset's features and labels, perhaps a seeded sample of them."""

    def load(name, rows=None, *, seed=0, scaled=True):
        dataset = _dataset(name)
        chosen = np.sort(np.random.default_rng(seed).permutation(len(dataset.labels))[:rows])
        features = np.nan_to_num(np.asarray(dataset.features, dtype=float)[chosen])
        if scaled:
            low, high = features.min(axis=0), features.max(axis=0)
            features = (2 * features - low - high) / np.where(high > low, high - low, 1)
        return features, np.unique(dataset.labels[chosen], return_inverse=True)[1]

    return load


@pytest.fixture
def bank():
    """Variance-normalised RBF kernels at 2^low to 2^high times the mean squared distance."""

    def build(features, count, low=-4, high=2):
        distances = cdist(features, features, "sqeuclidean")
        kernels = np.exp(-distances / (distances.mean() * np.logspace(low, high, count, base=2)[:, None, None]))
        return kernels / (1 - kernels.mean(axis=(1, 2), keepdims=True))

    return build


@pytest.fixture
def problem():
    def build(kernels, labels, c=1.0, sample_weight=None, **options):
        return MKLProblem(
            kernels=kernels if isinstance(kernels, KernelStack) else DenseStack(np.array(kernels)),
            labels=labels,
            n_classes=int(labels.max()) + 1,
            c=c,
            sample_weight=np.ones(len(labels)) if sample_weight is None else sample_weight,
            **options,
        )

    return build


@pytest.fixture
def solve():
    """The solution and its objective, which the certificate must accept."""

    def run(problem, tol=1e-3, **options):
        solution = mkl_newton(problem, tol=tol, **options)
        certificate = certify(problem, solution, tol)
        assert certificate.status == "solved", certificate.message
        return solution, certificate.objective

    return run


@pytest.fixture
def memory_limit():
    yield memory.set_limit
    memory.set_limit(None)
