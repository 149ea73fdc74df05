from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from marginbench.tasks._data.load import load_dataset
from marginbench.tasks._data.spec import parse_dataset
from marginbench.tasks._families._base.formulation import shipped_formulation
from marginbench.tasks._families.mkl.problem import MKLProblem
from marginbench.tasks._families.registry import solve_certified
from marginbench.tasks._kernels.stack import DenseStack


@pytest.fixture(scope="session")
def make_problem():
    def make(kernels, labels, c=1.0, **fields):
        fields.setdefault("sample_weight", np.ones(len(labels)))
        stack = DenseStack(np.array(kernels))
        return MKLProblem(kernels=stack, labels=labels, n_classes=int(labels.max()) + 1, c=c, **fields)

    return make


@pytest.fixture(scope="session")
def random_problem(make_problem):
    """Overlapping classes with a kernel on each of three features, so that the best weights are mixed."""

    def make(seed, *, examples=18, classes=3, **fields):
        rng = np.random.default_rng(seed)
        labels = rng.permutation(np.arange(examples) % classes)
        points = rng.normal(size=(examples, 3)) + rng.normal(size=(classes, 3))[labels]
        kernels = [rbf_kernel(column[:, None], gamma=rng.uniform(0.5, 2)) for column in points.T]
        return make_problem(kernels, labels, **fields)

    return make


@pytest.fixture(scope="session")
def mean_kernel():
    return lambda problem: replace(problem, kernels=DenseStack(np.mean(problem.kernels, axis=0, keepdims=True)))


@pytest.fixture(scope="session")
def solve():
    def run(name, problem, solver="clarabel", tol=1e-3):
        formulation = shipped_formulation(name)
        options = {"solver": solver} if "solver" in formulation.axes else {}
        return solve_certified(formulation, problem, tol=tol, **options)

    return run


@pytest.fixture(scope="session")
def scores():
    def compute(problem, model):
        return np.tensordot(model.kernel_weights, np.asarray(problem.kernels), 1) @ model.dual_coef + model.intercept

    return compute


@pytest.fixture(scope="session")
def shipped():
    def load(name, *, scaled=True):
        dataset = load_dataset(parse_dataset(name, folder=Path()))
        points = dataset.features
        if scaled:
            points = 2 * (points - points.min(axis=0)) / np.ptp(points, axis=0) - 1
        return points, dataset.labels

    return load
