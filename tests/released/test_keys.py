"""The release's grids still get the release's keys, so that stored results go on answering."""

import pytest

pytestmark = pytest.mark.usefixtures("moved_copy", "at_released_revisions")


@pytest.mark.parametrize("grid", ["axes", "formulations", "kernels", "datasets"])
def test_a_grid_has_the_released_ids_keys_and_problems(grid, internals, expected):
    released, current = expected["keys"][f"keys_{grid}.yaml"], internals.planned(f"keys_{grid}.yaml")
    assert [was["labels"] for id_, was in released.items() if id_ not in current] == [], "these lost their ids"
    assert [now["labels"] for id_, now in current.items() if id_ not in released] == [], "these are new"
    for kind in ("problems", "keys", "inner_keys"):
        changed = [was["labels"] for id_, was in released.items() if current[id_][kind] != was[kind]]
        assert changed == [], f"the {kind} of {len(changed)} of {len(released)} configurations have changed"


def test_the_shipped_experiments_have_the_released_keys(internals, expected):
    current = {name: internals.planned_digest(f"experiment={name}") for name in expected["experiments"]}
    assert current == expected["experiments"]
