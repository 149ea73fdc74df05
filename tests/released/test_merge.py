"""A sweep's folder from the release can be merged, alone and with current results."""

import pandas as pd
import pytest


def read_table(folder):
    return pd.read_csv(folder / "results.csv", dtype=dict.fromkeys(("key", "configuration", "problem"), str))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_the_merged_folder_has_its_rows_and_answers_its_sweep(moved_copy, at_released_revisions, command, internals):
    source = moved_copy / "sweep"
    before, released = contents(source), read_table(source)
    with internals.without_drawing():
        assert "onflict" not in command("merge", "sweep", "--into", "all")
    pd.testing.assert_frame_equal(read_table(moved_copy / "all")[released.columns], released)
    assert " 0 to run" in command("plan", "select.yaml", "output=all")
    assert contents(source) == before
    assert not (moved_copy / "all" / "model.pkl").exists()


@pytest.mark.slow
def test_as_a_target_it_keeps_its_rows_and_its_model_beside_a_later_revision(moved_copy, command, internals):
    folder = moved_copy / "sweep"
    released, model = read_table(folder), (folder / "model.pkl").read_bytes()
    with internals.without_drawing(), internals.without_solving():
        command("run", "select.yaml", "output=new", "refit=false", "tracking.enabled=false", status=1)
        output = command("merge", "new", "--into", "sweep")
    assert "revision 1 and 3: kept sweep, not new" in output
    assert list(read_table(folder)["key"]) == list(released["key"])
    assert (folder / "model.pkl").read_bytes() == model
