"""Over random small grids, a row is the same whatever else is in the grid, in whatever order, on one worker or two."""

import os
import random
from pathlib import Path

import forking
import pandas as pd
import pytest

from marginbench._store.columns import LABELS

SEEDS = range(int(os.environ.get("MARGINBENCH_TEST_GRIDS", "2")))
PLACE = ["configuration", "repeat", "fold"]
# The columns that say how long a solve took, and where and when it ran. All others must be equal.
CIRCUMSTANCES = r".*_seconds|.*_mb|finished|clock_tick"
DATASETS = [
    {"name": "iris", "rows": 30},
    {"name": "glass", "rows": 40},
    {"name": "drawn", "synthetic": {"examples": 30, "classes": 3, "features": 3}},
]
# One of each list is in every grid. The last two draw from the global generators, in fit and in predict.
FORMULATIONS = [
    ["robust_ipm", "robust_ipm", "socp_compact"],
    ["mkl_newton", "mkl_newton", "qp_compact"],
    ["svc"],
    [
        {"name": "tree", "_target_": "sklearn.tree.ExtraTreeClassifier", "max_depth": 2},
        {"_target_": "specimens.Guesser"},
    ],
]
VALUES = {
    "datasets": DATASETS,
    "kernels": ["rbf", "linear", {"name": "pair", "type": "rbf", "widths": [0.5, 2], "normalize": "variance"}],
    "noise": [0, 0.1, 0.3],
    "noise_on": ["both", "train", "test"],
    "feature_scaling": ["fold", "global"],
    "seed": [0, 1],
    "r_a": [None, 0.6, 0.9],
    "n_components": [None, 3],
    "components_from": ["noisy", "clean"],
    "kappa": ["scale", 2],
    "radius": ["noise", 0, 1],
    "nu": [0.05, 0.5],
    "c": [1, 10],
    "norm": [1, 2],
    "ties": ["lowest", "correct", "wrong"],
    "attack_radius": ["noise", 0.2],
    "noise_kind": ["sphere", "gaussian"],
    "label_noise": [0, 0.1],
}
SELECTABLE = ["r_a", "kappa", "radius", "nu", "c", "norm"]
# In turn by seed: the axes that take two values, and the settings under which those matter. So two seeds reach every
# cache. Classes of equal size tie at a large radius, and clean components differ only if the training rows have noise.
THEMES = [
    (["noise", "kernels", "ties"], {"datasets": DATASETS[:1], "radius": [0.1, 3]}),
    (["r_a", "n_components"], {"components_from": ["noisy", "clean"], "noise": [0.3], "noise_on": ["both"]}),
]


def random_grid(rng, varied, fixed):
    """The values come in random order. One more axis takes two of them, and another is selected."""
    select = [rng.choice(SELECTABLE)]
    several = {*varied, *select, rng.choice(list(VALUES))}
    grid = {name: rng.sample(values, 2 if name in several else 1) for name, values in VALUES.items()}
    formulations = rng.sample([rng.choice(options) for options in FORMULATIONS], len(FORMULATIONS))
    return {**grid, **fixed, "formulations": formulations, "select": select}


def backwards(grid):
    return {name: values[::-1] for name, values in grid.items()}


def narrowed(grid, formulations):
    """Only the last value of each axis that is not selected, which in the whole grid comes after others."""
    last = {name: grid[name][-1:] for name in VALUES if name not in grid["select"]}
    return {**grid, **last, "formulations": formulations}


@pytest.fixture(scope="module")
def one_worker(new_cluster):
    """Like ``running``, with one thread."""
    path = filter(None, [str(Path(forking.__file__).parent), os.environ.get("PYTHONPATH")])
    with new_cluster() as cluster:
        cluster.worker(*["--preload", "forked_solves"] * forking.CAN_FORK, PYTHONPATH=os.pathsep.join(path))
        yield {"address": cluster.address}


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_row_depends_only_on_its_own_settings(seed, lab, running, one_worker):
    def rows(name, grid, cluster):
        ran = lab("run", lab.sweep(**grid, inner_folds=2, output=name, cluster=cluster))
        assert ran.status == 0, ran.out + ran.err
        table = lab.table(output=name).set_index(PLACE).sort_index()
        return table.loc[:, ~table.columns.str.fullmatch(CIRCUMSTANCES)].astype(object)

    grid = random_grid(random.Random(seed), *THEMES[seed % len(THEMES)])
    whole = rows("whole", grid, running)
    assert whole["accuracy"].nunique() > 2
    assert {*LABELS, "key", "objective", "selected", "confusion"} <= set(whole)
    pd.testing.assert_frame_equal(rows("backwards", backwards(grid), one_worker), whole, rtol=1e-9, atol=1e-12)
    robust = [entry for entry in grid["formulations"] if entry in FORMULATIONS[0]]
    for name, chosen in {"robust": robust, "rest": [own for own in grid["formulations"] if own not in robust]}.items():
        part = rows(name, narrowed(grid, chosen), one_worker)
        assert part["formulation"].nunique() == len(chosen)
        pd.testing.assert_frame_equal(part, whole.loc[part.index], rtol=1e-9, atol=1e-12)
