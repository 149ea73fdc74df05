"""The MLflow runs and the logged model of both releases are still there, whole, after a ``report``."""

import sqlite3
from contextlib import closing

import pandas as pd
import pytest


@pytest.fixture(params=["9ec8f12", "dc57d13"])
def release(request, unpacked):
    return unpacked(request.param)


def rows(path, query):
    with closing(sqlite3.connect(path)) as store:
        return set(store.execute(query))


@pytest.mark.slow
def test_report_keeps_the_runs_and_the_model(moved_copy, release, expected, command, monkeypatch):
    """The first release's store was made by MLflow 3.18, so under a later one this is also a test of the upgrade."""
    import mlflow.pyfunc

    from marginbench._outputs.mlflow.view import VIEW_TAG, read_view

    monkeypatch.setattr("marginbench._outputs.html.build.write_report", lambda results: None)
    released, store, as_released = expected["mlflow"], moved_copy / "mlflow.db", release / "mlflow.db"
    uri = f"sqlite:///{store.as_posix()}"
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("INSERT INTO tags (key, value, run_uuid) SELECT 'mine', 'kept', run_uuid FROM runs")
    output = command("report", "sweep", f"tracking.uri={uri}")

    schema = "SELECT * FROM alembic_version"
    is_upgraded = rows(store, schema) != rows(as_released, schema)
    backups = [rows(path, schema) for path in moved_copy.glob("mlflow.db.before-*")]
    assert ("upgrading" in output, backups) == (is_upgraded, [rows(as_released, schema)] * is_upgraded)
    for query in ("SELECT run_uuid, key, value FROM params", "SELECT run_uuid, key, step, value FROM metrics"):
        assert rows(as_released, query) <= rows(store, query)

    client = mlflow.MlflowClient(uri)
    experiment = client.get_experiment_by_name("marginbench")
    runs = client.search_runs([experiment.experiment_id], run_view_type=mlflow.entities.ViewType.ALL)
    words = {id_: sorted(name.split()) for id_, name in released["runs"].items()}
    assert {run.info.run_id: sorted(run.info.run_name.split()) for run in runs} == words
    assert all(run.data.tags["marginbench.name"] == run.info.run_name for run in runs)  # so they follow a wider grid
    assert {(run.info.lifecycle_stage, run.data.tags.get("mine")) for run in runs} == {("active", "kept")}
    assert "params.`kernel`" in read_view(experiment.tags[VIEW_TAG])["selectedColumns"]
    (sweep_run,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    children = {run.data.tags["configuration"]: run.data for run in runs if run is not sweep_run}
    assert {child.tags["mlflow.parentRunId"] for child in children.values()} == {sweep_run.info.run_id}
    assert {child.tags["mlflow.runType"] for child in children.values()} == {"evaluation"}
    summary = pd.read_csv("sweep/summary.csv", dtype={"configuration": str}).set_index("configuration")
    for metric in ("accuracy", "accuracy_low", "balanced_accuracy"):
        wanted = summary[metric].dropna().to_dict()
        assert {name: children[name].metrics[metric] for name in wanted} == pytest.approx(wanted) != {}
    assert "summary.csv" in {file.path for file in client.list_artifacts(sweep_run.info.run_id)}

    assert sweep_run.data.tags["model_uri"] == f"models:/{released['model_id']}"
    (logged,) = client.search_logged_models([experiment.experiment_id])
    model, new_rows = mlflow.pyfunc.load_model(logged.artifact_location), pd.read_csv("new_plants.csv")
    assert list(model.predict(new_rows)) == released["predictions"]
    raw = model.get_raw_model()
    assert list(raw.classes_[raw.decision_function(new_rows).argmax(axis=1)]) == released["predictions"]
