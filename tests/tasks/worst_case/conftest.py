import numpy as np
import pytest

from marginbench.tasks._data.examples import Examples
from marginbench.tasks._families._base.formulation import Method, shipped_formulation
from marginbench.tasks._families._base.steps import HeldOutSet, TrainingSet
from marginbench.tasks._families.registry import FAMILIES, default_value
from marginbench.tasks._kernels.fitted import FittedKernels
from marginbench.tasks._kernels.spec import parse_kernels


@pytest.fixture(scope="session")
def moves():
    """Moves in the unit ball: a grid through it in one to three dimensions, and points on and inside its surface."""

    def spread(dimensions, rng, count=1500):
        surface = rng.normal(size=(count, dimensions))
        surface /= np.linalg.norm(surface, axis=1, keepdims=True)
        if dimensions > 3:
            return np.vstack([surface, surface[: count // 3] * rng.random((count // 3, 1)), np.zeros((1, dimensions))])
        side = np.linspace(-1, 1, {1: 801, 2: 41, 3: 15}[dimensions])
        grid = np.stack(np.meshgrid(*[side] * dimensions), axis=-1).reshape(-1, dimensions)
        return np.vstack([np.unique(surface, axis=0), grid[np.linalg.norm(grid, axis=1) <= 1]])

    return spread


@pytest.fixture(scope="session")
def target_of():
    """A shipped formulation, fitted as in a sweep, as the target of an attack on the test rows."""

    def fit(name, kernels, train, test, **settings):
        formulation = shipped_formulation(name)
        family = FAMILIES[formulation.family]
        labels = {"noise": 0.0, "seed": 0, "family": family.name}
        defaults = {axis.name: default_value(axis, labels) for axis in family.axes_of(formulation)}
        method = Method(formulation=formulation, settings={**labels, **defaults, **settings})
        examples = Examples(features=train[0])
        training = TrainingSet(
            examples=examples,
            labels=train[1],
            n_classes=train[1].max() + 1,
            sample_weight=np.ones(len(examples)),
            fitted_kernels=FittedKernels(parse_kernels(kernels), examples),
        )
        built = family.build(method, training)
        held_out = HeldOutSet(examples=Examples(features=test[0]), labels=test[1])
        return family.attack_target(family.evaluate(built, family.fit(built).predictor, held_out))

    return fit
