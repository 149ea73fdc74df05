"""Publishing leaves alone what another folder or a user did in the store."""

import shutil

import pytest

from marginbench._outputs.mlflow import ownership
from marginbench.tasks._common.errors import MarginbenchError


def shown(view):
    return {run.info.run_id: (run.info.run_name, run.data.metrics.get("accuracy")) for run in view.runs()}


def forget(view, *tags):
    """Take some of our tags off the runs."""
    for run in view.runs():
        for tag in run.data.tags.keys() & tags:
            view.client.delete_tag(run.info.run_id, tag)


@pytest.mark.slow
@pytest.mark.parametrize("original", ["in place", "in place, with older tags", "moved away", "of the same identity"])
def test_a_backup_gets_runs_of_its_own(sweep, view, publish, tmp_path, monkeypatch, original):
    if original == "of the same identity":  # as when the file system reuses a deleted folder's number
        monkeypatch.setattr(ownership, "folder_identity", lambda folder: "reused")
    publish(sweep.fill(1).folder, view)
    backup = shutil.copytree(sweep.folder, tmp_path / "backup")
    sweep.fill(2).record("c0", (0.1, 0.1, 0.1))
    publish(folder := sweep.folder, view)
    if original == "moved away":
        folder = folder.rename(tmp_path / "elsewhere")
    elif original == "in place, with older tags":
        forget(view, "marginbench.folder_id", "marginbench.host")
    before = shown(view)

    publish(backup, view)
    both = shown(view)
    assert before.items() < both.items()
    assert sorted(name for run_id, (name, _) in both.items() if run_id not in before) == [
        "robust_ipm wine",
        "sweep backup",
    ]
    for again in (folder, backup.rename(tmp_path / "renamed")):
        publish(again, view)
        assert shown(view).keys() == both.keys()


def test_a_copy_that_is_still_equal_does_not_take_the_runs_over(sweep, view, publish, tmp_path):
    publish(sweep.fill(1).folder, view)
    first = shown(view)
    sweep.folder = shutil.copytree(sweep.folder, tmp_path / "copy")
    publish(sweep.folder, view)
    sweep.record("c0", (0.1, 0.1, 0.1))
    publish(sweep.folder, view)
    assert first.items() < shown(view).items()


@pytest.mark.parametrize(("host", "sweeps"), [(None, 1), ("another", 2)])
def test_a_folder_on_another_disk_keeps_its_runs_unless_the_original_may_still_exist(
    sweep, server, new_view, publish, tmp_path, monkeypatch, host, sweeps
):
    view = new_view(server.uri, f"moves to {host}")
    publish(sweep.fill(1).folder, view)
    first, moved = shown(view), shutil.copytree(sweep.folder, tmp_path / "night")
    shutil.rmtree(sweep.folder)
    if host:
        monkeypatch.setattr(ownership.socket, "gethostname", lambda: host)
    publish(moved, view)
    assert first.items() <= shown(view).items()
    assert len(view.runs()) == 2 * sweeps


@pytest.mark.slow
def test_a_users_names_stay(sweep, view, publish):
    sweep.scale(2, sizes=(100, 200))
    publish(sweep.fill(2).folder, view)
    for run, name in ((view.parent(), "for the paper"), (view.children()["c0"], "the best")):
        view.client.update_run(run.info.run_id, name=name)
    sweep.plan({"wider": {"seed": 1}})
    publish(sweep.folder, view)
    assert view.children()["c1"].info.run_name == "robust_ipm wine noise=0.01 seed=0"
    assert (view.parent().info.run_name, view.children()["c0"].info.run_name) == ("for the paper", "the best")

    sweep.scale(1, sizes=(100, 200))  # this and the next replace both runs
    sweep.record("c0", (0.1, 0.1, 0.1))
    publish(sweep.folder, view)
    assert view.children()["c0"].data.metrics["accuracy"] == pytest.approx(0.1)
    assert (view.parent().info.run_name, view.children()["c0"].info.run_name) == ("for the paper", "the best")


@pytest.mark.slow
def test_a_deleted_run_stays_deleted_until_its_results_change(sweep, view, publish):
    publish(sweep.fill(2).folder, view)
    view.client.delete_run(view.children()["c0"].info.run_id)
    publish(sweep.fill(3).folder, view)
    assert set(view.children()) == {"c1", "c2"}
    sweep.record("c0", (0.1, 0.1, 0.1))
    publish(sweep.folder, view)
    assert set(view.children()) == {"c0", "c1", "c2"}
    sweep.record("c0")  # the values that were deleted, after a run of ours was replaced
    publish(sweep.folder, view)
    assert view.children()["c0"].data.metrics["accuracy"] == pytest.approx(0.8)


def test_a_deleted_sweep_stays_deleted_and_only_new_results_appear(sweep, view, publish):
    publish(sweep.fill(2).folder, view)
    for run in view.runs():
        view.client.delete_run(run.info.run_id)
    assert "was deleted" in publish(sweep.folder, view)
    assert not view.runs()
    publish(sweep.fill(3).folder, view)
    assert (set(view.children()), view.parent().info.status) == ({"c2"}, "FINISHED")


def test_a_deleted_experiment_stays_deleted(sweep, view, publish):
    publish(sweep.fill(1).folder, view)
    sweep.record("c0", (0.1, 0.1, 0.1))
    publish(sweep.folder, view)
    view.client.delete_experiment(experiment := view.parent().info.experiment_id)
    with pytest.raises(MarginbenchError, match=f"was deleted.*tracking.experiment.*restore -x {experiment}"):
        publish(sweep.folder, view)
    assert view.client.get_experiment(experiment).lifecycle_stage == "deleted"
    view.client.restore_experiment(experiment)  # which brings back the run that was replaced
    publish(sweep.folder, view)
    assert view.children()["c0"].data.metrics["accuracy"] == pytest.approx(0.1)


def test_no_file_is_uploaded_through_a_link_out_of_the_folder(sweep, view, publish, tmp_path):
    (private := tmp_path / "private").mkdir()
    (private / "key").write_text("mine")
    (tables := sweep.fill(1).folder / "tables").mkdir()
    for name in ("a.tex", "b.tex"):
        (tables / name).write_text("ours")
    for name, target in {"file.tex": private / "key", "folder": private}.items():
        (tables / name).symlink_to(target)
    publish(sweep.folder, view)
    assert set(view.artifacts(tmp_path / "got").values()) == {"ours"}


@pytest.mark.slow
def test_a_name_of_unknown_origin_stays_but_its_count_of_folds_is_kept_true(sweep, view, publish):
    sweep.plan({"a": {}})
    sweep.record("a", (0.7,))
    publish(sweep.folder, view)
    forget(view, "marginbench.name")
    view.client.update_run(view.children()["a"].info.run_id, name="[1/3 folds] promising")
    for accuracies, name in (((0.7, 0.8), "[2/3 folds] promising"), ((0.7, 0.8, 0.9), "promising")):
        sweep.record("a", accuracies)
        publish(sweep.folder, view)
        assert view.children()["a"].info.run_name == name


def test_new_results_gather_all_runs_under_a_new_parent_in_place_of_a_deleted_one(sweep, view, publish):
    publish(sweep.fill(2).folder, view)
    view.client.delete_run(view.parent().info.run_id)
    assert "was deleted" in publish(sweep.folder, view)
    publish(sweep.fill(3).folder, view)
    assert set(view.children()) == {"c0", "c1", "c2"}
