"""Whatever a folder hands back is what a new folder would give for the same inputs."""

from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import pandas as pd
import pytest

import marginbench
from marginbench import InputError
from marginbench._store import model
from marginbench._store.ledger import read_results


def write_rows(path, names=("oak", "elm"), unlabelled=0, column="size"):
    rows = [f"{row % 2 + row / 100},{names[row % 2]}" for row in range(20)]
    path.write_text("\n".join([f"{column},kind", *["0.5,"] * unlabelled, *rows]))
    return pd.read_csv(path)


@pytest.mark.slow
@pytest.mark.parametrize("formulation", ["svc", "robust_ipm"])
@pytest.mark.parametrize("edit", [{"names": ("elm", "oak")}, {"column": "mass"}])
def test_a_model_with_names_that_its_file_no_longer_has_is_withdrawn(lab, running, edit, formulation):
    write_rows(lab.folder / "mine.csv")
    file = lab.sweep(datasets=[{"path": "mine.csv", "unlabelled": "drop"}], formulations=["svc"], cluster=running)
    assert lab("run", file, "refit=true").status == 0
    write_rows(lab.folder / "mine.csv", unlabelled=2)  # which changes nothing of the model
    assert "withdrawn" not in lab("run", file, f"formulations=[{formulation}]").out
    assert model.reason_not_to_use(lab.folder / "out") is None
    write_rows(lab.folder / "mine.csv", **edit)
    assert "model.pkl is withdrawn" in lab("run", file, f"formulations=[{formulation}]").out
    assert "Do not use" in lab("report", "out").out


@pytest.mark.slow
def test_saved_rows_follow_their_file(lab, running):
    dataset = {"path": "mine.csv", "unlabelled": "drop"}
    file = lab.sweep(datasets=[dataset], formulations=["svc"], save=["predictions"], cluster=running)
    for unlabelled, solved in ((0, 2), (3, 2), (3, 0), (1, 2), (0, 2)):
        table = write_rows(lab.folder / "mine.csv", unlabelled=unlabelled)
        assert f"({solved} run now)" in lab("run", file).out
        found = marginbench.load("out").predictions().sort_values("row")
        assert dict(zip(found["row"], found["true"], strict=True)) == table["kind"].dropna().to_dict()
    write_rows(lab.folder / "mine.csv", unlabelled=2)
    assert "(0 run now)" in lab("run", file, "save=[]").out
    with pytest.raises(InputError, match="no predictions"):
        marginbench.load("out").predictions()


@pytest.mark.slow
def test_files_that_differ_only_in_names_each_get_their_own(lab, running):
    tables = {
        "first": write_rows(lab.folder / "first.csv"),
        "renamed": write_rows(lab.folder / "renamed.csv", names=("ash", "yew"), column="mass"),
        "lower": write_rows(lab.folder / "lower.csv", unlabelled=4),
    }
    datasets = [{"path": f"{name}.csv", "unlabelled": "drop"} for name in tables]
    for order in (datasets, datasets[::-1]):
        file = lab.sweep(datasets=order, formulations=["svc"], save=["predictions", "models"], cluster=running)
        assert lab("run", file).status == 0
        sweep = marginbench.load("out")
        assert len(sweep.predictions()) == 60
        assert sweep.results.groupby("fold")["accuracy"].nunique().tolist() == [1, 1]
        for row in sweep.results.itertuples():
            found = sweep.predictions(row.key)
            rows = tables[row.dataset].iloc[found["row"]]
            assert found["true"].tolist() == rows["kind"].tolist() == sweep.model(row.key).predict(rows).tolist()
    assert "(0 run now)" in lab("run", file, "save=[]").out
    assert len(marginbench.load("out").predictions()) == 60


def test_a_key_that_stands_for_two_sets_of_names_gives_neither(lab, running, monkeypatch):
    write_rows(lab.folder / "first.csv"), write_rows(lab.folder / "second.csv", names=("ash", "yew"))
    monkeypatch.setattr("marginbench._plan.plan.with_aliases", dict)  # as an earlier release planned it
    keys = {"datasets": ["first.csv", "second.csv"], "formulations": ["svc"], "save": ["predictions"]}
    assert lab("run", lab.sweep(cluster=running, **keys)).status == 0
    with pytest.raises(InputError, match="first and second share the key"):
        marginbench.load("out").predictions()


@pytest.mark.slow
def test_runs_from_several_threads_each_give_their_own_sweep(lab, running):
    def run(name):
        keys = {"datasets": [name], "formulations": ["svc"], "folds": 2, "output": name, "cluster": running}
        return marginbench.run(keys, ["tracking.enabled=false"]).results["dataset"].tolist()

    names = ["iris", "wine", "glass"]
    with ThreadPoolExecutor(len(names)) as threads:
        assert list(threads.map(run, names)) == [[name] * 2 for name in names]


@pytest.mark.slow
def test_the_libraries_behind_targets_are_recorded_and_no_absolute_source(lab, running):
    write_rows(lab.folder / "mine.csv")
    (lab.folder / "methods.py").write_text("import tabulate\nfrom specimens import Majority\n")
    file = lab.sweep(datasets=["mine.csv"], formulations=[{"_target_": "methods.Majority"}], cluster=running)
    assert lab("run", file).status == 0
    results = read_results(lab.folder / "out")
    assert results.environment["versions"]["tabulate"] == version("tabulate")
    assert results.datasets["mine"]["source"] == "mine.csv"
