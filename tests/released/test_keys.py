"""The release's grids still get the release's keys, so that stored results go on answering."""

import json
from pathlib import Path

import pytest

HERE = Path(__file__).parent
pytestmark = pytest.mark.usefixtures("moved_copy", "at_released_revisions")


@pytest.mark.parametrize("grid", ["axes", "formulations", "kernels", "datasets"])
def test_a_grid_has_the_released_ids_keys_and_problems(grid, internals, expected):
    released, current = expected["keys"][f"keys_{grid}.yaml"], internals.planned(f"keys_{grid}.yaml", "copies=apart")
    lost = [was["labels"] for id_, was in released.items() if id_ not in current]
    new = [now["labels"] for id_, now in current.items() if id_ not in released]
    # The release's mkl_newton solved the hinge loss whatever a grid asked for.
    assert [
        labels for labels in lost if (labels["formulation"], labels["dataset"]) != ("mkl_newton", "everything")
    ] == []
    assert [labels for labels in new if labels["formulation"] != "mkl_newton" or labels["loss"] == "hinge"] == []
    for kind in ("problems", "keys", "inner_keys"):
        changed = [was["labels"] for id_, was in released.items() if current.get(id_, was)[kind] != was[kind]]
        assert changed == [], f"the {kind} of {len(changed)} of {len(released)} configurations have changed"


@pytest.mark.slow
def test_the_shipped_experiments_have_the_released_keys(internals, expected):
    single = "{name:mkl_single,family:mkl,_target_:marginbench.tasks._mkl.newton.mkl_newton}"
    as_released = {
        **{name: [f"experiment={name}", f"formulations=[mkl_newton,svc,{single}]"] for name in ("mfeat", "protein")},
        "default": ["experiment=default", "radius=noise", "also=rough"],
        "complexity": [str(HERE / "keys_complexity.yaml")],
        "mkl_accuracy": [str(HERE / "keys_mkl_accuracy.yaml")],
    }
    current = {
        name: internals.planned_digest(*as_released.get(name, [f"experiment={name}"]))
        for name in expected["experiments"]
    }
    assert current == expected["experiments"]


def test_our_own_code_named_by_target_has_the_released_keys(internals):
    """own_targets.json holds the keys that commit dc57d13 gave for own_targets.yaml, and its revisions."""
    released, revisions = map(json.loads((HERE / "own_targets.json").read_text()).get, ("keys", "revisions"))

    def changed(**raised):
        with internals.declaring({**revisions, **raised}):
            planned = internals.planned(str(HERE / "own_targets.yaml"), "r_a=null").values()
        keys = {found["labels"]["formulation"]: found["keys"] for found in planned}
        return {name for name in released if keys[name] != released[name]}

    assert changed() == set()
    assert changed(robust_ipm=9) == {"ordinary", "RobustSVC"}
    assert changed(RobustSVC=9) == {"RobustSVC"}
    assert changed(mkl=9) == {"mkl_single", "mean_kernel", "MKLClassifier", "interpolated"}


def test_raising_a_familys_revision_keeps_its_problems_and_other_families_keys(internals, released_revisions, expected):
    released = expected["keys"]["keys_formulations.yaml"]
    with internals.declaring({**released_revisions, "robust": 2}):
        current = internals.planned("keys_formulations.yaml")
    for id_, was in released.items():
        assert current[id_]["problems"] == was["problems"]
        assert (current[id_]["keys"] != was["keys"]) == (was["labels"]["family"] == "robust"), was["labels"]
