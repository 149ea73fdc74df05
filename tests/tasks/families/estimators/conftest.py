import pytest
from sklearn.datasets import load_iris
from sklearn.preprocessing import minmax_scale

import marginbench


@pytest.fixture
def iris():
    """Every second row, scaled, with text labels."""
    data = load_iris()
    return minmax_scale(data.data, (-1, 1))[::2], data.target_names[data.target][::2]


@pytest.fixture(params=["RobustSVC", "MKLClassifier"])
def make(request):
    """Either estimator, with its kernel or kernels as the first argument."""
    key = "kernel" if request.param == "RobustSVC" else "kernels"

    def build(kernel=None, **params):
        return getattr(marginbench, request.param)(**({} if kernel is None else {key: kernel}), **params)

    build.grid = {"nu": [0.05, 0.5, 0.99]} if request.param == "RobustSVC" else {"C": [0.01, 1.0, 100.0]}
    return build
