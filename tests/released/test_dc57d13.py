"""The folder of commit dc57d13 opens whole, and nothing in it is solved again."""

import pickle
import re
import sys
from functools import partial

import pandas as pd
import pytest
from sklearn import metrics

import marginbench
from marginbench._store import model

POOLED = {
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "f1_macro": partial(metrics.f1_score, average="macro"),
    "matthews_corrcoef": metrics.matthews_corrcoef,
}

pytestmark = pytest.mark.usefixtures("at_released_revisions", "without_clusters")


@pytest.fixture
def release(unpacked):
    return unpacked("dc57d13")


@pytest.fixture
def released_revisions(expected):
    return expected["revisions"]


@pytest.fixture
def same_python(expected):
    if sys.implementation.cache_tag != expected["python"]:
        pytest.skip("this rests on the bytecode of another version of Python")


def read_table(folder, name="results"):
    return pd.read_csv(folder / "sweep" / f"{name}.csv", dtype=dict.fromkeys(("key", "configuration", "problem"), str))


def remove_tables(folder):
    for path in (folder / "sweep").glob("*.csv"):
        path.unlink()


def assert_whole(folder, release, expected):
    """The folder has the release's tables, saved files and model."""
    for name in ("results", "summary"):
        released, current = read_table(release, name), read_table(folder, name)
        if name == "summary":  # the release took the mean of the folds' class-wise scores
            released = released.drop(columns=released.filter(regex=f"^({'|'.join(POOLED)})"))
        kept = current[released.columns]
        pd.testing.assert_frame_equal(kept, released, rtol=1e-9, atol=1e-12, obj=name)
    released = pd.DataFrame(**expected["predictions"])
    current = marginbench.load(folder / "sweep").predictions()[released.columns]
    pd.testing.assert_frame_equal(current, released, check_dtype=False, atol=1e-9)
    for pattern in ("model.pkl", "model_code/*.py", "saved/*/*"):
        assert contents(folder, pattern) == contents(release, pattern) != {}
    assert model.description(folder / "sweep").items() >= model.description(release / "sweep").items()


def contents(folder, pattern):
    return {path.name: path.read_bytes() for path in (folder / "sweep").glob(pattern)}


def test_the_folder_opens_wherever_it_is(moved_copy, release, expected, command):
    assert_whole(moved_copy, release, expected)
    released = read_table(release)
    columns = ["key", "status", "accuracy", "certified_accuracy", "attacked_accuracy"]
    pd.testing.assert_frame_equal(marginbench.load("sweep").results[columns], released[columns], check_dtype=False)
    assert "56 done, 0 failed, 0 left" in command("status", "sweep")


def test_its_class_wise_scores_are_pooled(release, expected):
    sweep, said = marginbench.load(release / "sweep"), pd.DataFrame(**expected["predictions"])
    summary = sweep.summary.set_index("configuration")
    for configuration, rows in said.merge(sweep.results[["key", "configuration"]]).groupby("configuration"):
        pooled = [score(rows["true"], rows["predicted"]) for score in POOLED.values()]
        assert summary.loc[configuration, list(POOLED)].tolist() == pytest.approx(pooled)
    assert len(said) > 0


def test_the_saved_models_predict_as_they_did_without_the_users_files(release, expected, same_python):
    sweep, rows = marginbench.load(release / "sweep"), pd.read_csv(release / "new_plants.csv")
    assert {key: sweep.model(key).predict(rows).tolist() for key in sweep.results["key"]} == expected["models"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("copy", "sweep_file"),
    [("working_copy", "sweep.yaml"), ("working_copy", "sweep/config.yaml"), ("moved_copy", "sweep.yaml")],
)
def test_a_resume_solves_nothing_and_keeps_the_model(copy, sweep_file, request, release, expected, command, internals):
    """The second run starts from the config.yaml that the first one wrote, and asks for no refit."""
    folder = request.getfixturevalue(copy)
    assert " 0 to run" in command("plan", sweep_file, "tracking.enabled=false")
    for arguments in ([sweep_file], ["sweep/config.yaml", "refit=false"]):
        remove_tables(folder)
        with internals.without_drawing():
            output = command("run", *arguments, "tracking.enabled=false")
        assert "(0 run now)" in output
        assert not re.search("withdrawn|Do not use", output)
        assert_whole(folder, release, expected)


def test_rerun_gives_the_stored_result(working_copy, release, command):
    rows = read_table(release).query("attack_radius > 0")
    for row in rows.groupby("formulation").tail(1).itertuples():
        output = command("rerun", "sweep", row.key)
        printed = dict(re.findall(r"^(\w+): (.*)$", output, re.MULTILINE))
        assert "has changed" not in output
        assert printed["status"] == row.status, output
        if row.status == "solved":  # a revised solver stops at another model within tol
            assert float(printed["objective"]) == pytest.approx(row.objective, rel=row.tol), output
        else:
            assert float(printed["accuracy"]) == pytest.approx(row.accuracy), output


@pytest.mark.slow
def test_report_remakes_the_tables_and_keeps_the_model(working_copy, release, expected, command):
    remove_tables(working_copy)
    assert "Do not use" not in command("report", "sweep", "tracking.enabled=false")
    assert_whole(working_copy, release, expected)
    assert "chosen_centroids" in (working_copy / "sweep" / "report.html").read_text(encoding="utf-8")
    refitted = pickle.loads((working_copy / "sweep" / "model.pkl").read_bytes())
    assert list(refitted.predict(pd.read_csv("new_plants.csv"))) == expected["mlflow"]["predictions"]


def test_a_scripts_classes_have_the_released_keys(moved_copy, expected, internals, same_python):
    assert internals.script_keys() == expected["script_keys"]
