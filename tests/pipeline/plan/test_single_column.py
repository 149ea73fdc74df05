"""The held-out score of the best single column."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from marginbench._config.defaults import defaults
from marginbench._config.grids import parse_grids
from marginbench._plan.single_column import best_single_column
from marginbench.tasks._data.dataset import Dataset


def best(features, labels, keys=None, **fields):
    names = tuple(f"x{column}" for column in range(features.shape[1]))
    dataset = Dataset(name="d", features=features, labels=labels, class_names=("a", "b", "c"), feature_names=names)
    grid = parse_grids({**defaults(), "datasets": ["iris"], "relative_to": {"datasets": "."}, **(keys or {})})[0]
    return best_single_column(replace(dataset, **fields), grid)


@pytest.fixture
def noise():
    rng = np.random.default_rng(0)
    return rng.normal(size=(150, 300)), rng.permutation(np.arange(150) % 3)


@pytest.mark.parametrize("form", ["numbers", "large numbers", "categories", "missing", "sparse"])
@pytest.mark.parametrize("split", [{}, {"keys": {"holdout": 0.3, "repeats": 3}}, {"n_test": 30}])
def test_a_column_that_gives_the_label_away_is_found(noise, form, split):
    features, labels = noise
    features[:, 7] = {
        "large numbers": 1e12 + labels,
        "categories": labels + 3 * (np.arange(150) % 4),
        "missing": np.where(labels == 1, np.nan, labels),
    }.get(form, labels + features[:, 7] / 20)
    features = sparse.csr_array(features) if form == "sparse" else features
    found = best(features, labels, categories={7: ()} if form == "categories" else {}, **split)
    assert found["name"] == "x7"
    assert found["scores"] == dict.fromkeys(
        ["accuracy", "balanced_accuracy", "f1_macro", "matthews_corrcoef", "roc_auc"], pytest.approx(1)
    )


def test_choosing_among_many_columns_does_not_flatter(noise):
    assert best(*noise)["scores"]["accuracy"] < 0.42


def test_a_column_that_only_tells_the_group_hides_no_other(noise):
    features, groups = noise[0][:, :3], np.arange(150) // 5
    features[:, 0], features[:, 1] = np.random.default_rng(0).random(30)[groups], groups % 3 + features[:, 1] / 4
    assert best(features, groups % 3, groups=groups)["name"] == "x1"
    assert best(features[:, ::2], groups % 3, groups=groups)["scores"]["accuracy"] < 0.55
