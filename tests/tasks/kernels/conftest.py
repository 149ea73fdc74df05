import numpy as np
import pytest

from marginbench.tasks._common import memory
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels.fitted import FittedKernels
from marginbench.tasks._kernels.spec import parse_kernels


@pytest.fixture
def cloud():
    """Examples drawn uniformly from a cube."""

    def draw(rows, features=4, seed=0):
        return Examples(features=np.random.default_rng(seed).uniform(-1, 1, (rows, features)))

    return draw


@pytest.fixture
def fit():
    return lambda entry, train: FittedKernels(parse_kernels(entry), train)


@pytest.fixture
def dataset(cloud):
    return Dataset(
        name="toy",
        features=cloud(30).features,
        labels=np.arange(30) % 3,
        class_names=("a", "b", "c"),
        feature_names=("w", "x", "y", "z"),
        views={"left": (0, 1), "right": (2, 3)},
    )


@pytest.fixture
def set_limit():
    yield memory.set_limit
    memory.set_limit(None)
