"""Publishing to a real ``mlflow server`` that is up, slow, hung, down or restarted."""

import json
import sys
import threading

import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from requests import HTTPError

from marginbench._cli import report, run
from marginbench._outputs.mlflow.background import describe
from marginbench._outputs.mlflow.publisher import Publisher, Tracking

pytestmark = pytest.mark.usefixtures("helpers")

FLASKS_404 = b"<!doctype html>\n<html lang=en>\n<title>404 Not Found</title>\n<h1>Not Found</h1>\n"


@pytest.fixture(autouse=True)
def _no_retries_by_mlflow(monkeypatch):
    """As in the publishing process."""
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")


@pytest.mark.slow
def test_answers_that_are_lost_make_no_duplicates(relay, server, sweep, new_view):
    losses = ["runs/create", "log-batch", "runs/create", "log-inputs", "runs/update"]
    relay.delivers = lambda path: not (losses and path.endswith(losses[0]) and losses.pop(0))
    with Publisher(sweep.fill(3).folder, Tracking(relay.uri, "lossy")) as publisher:
        published = publisher.finish()
    assert published.ok, published.message
    assert not losses
    view = new_view(server.uri, "lossy")
    assert [run.info.status for run in view.children().values()] == ["FINISHED"] * 3
    assert not view.running()


@pytest.mark.slow
def test_a_restart_is_survived(server, sweep, new_view, wait):
    view = new_view(server.uri, "restarted")
    with Publisher(sweep.fill(6).folder, Tracking(server.uri, "restarted")) as publisher:
        wait(lambda: len(view.runs()) > 2)
        server.kill()
        server.start()
        published = publisher.finish()
    assert published.ok, published.message
    assert len(view.children()) == 6
    assert not view.running()


@pytest.mark.slow
def test_a_run_finishes_with_the_server_down_and_report_publishes_it(
    server, new_view, helpers, free_port, tmp_path, capsys, monkeypatch
):
    folder = tmp_path / "night"
    grid = {"output": str(folder), "datasets": ["iris"], "formulations": ["svc"], "c": [1, 10], "folds": 2}
    tracking = {"uri": f"http://ada:hunter2@127.0.0.1:{free_port}", "experiment": "down"}
    (tmp_path / "sweep.yaml").write_text(json.dumps({**grid, "cluster": {"workers": 1}, "tracking": tracking}))
    monkeypatch.setattr("sys.path", list(sys.path))
    helpers.changes = "background._RETRY_SECONDS = 0.2"
    assert run.main([str(tmp_path / "sweep.yaml")]) == 0
    said = " ".join("".join(capsys.readouterr()).split())
    assert said.index("Results are in") < said.index("is not up to date")
    assert "refused" in said
    assert f"`marginbench report {folder}` publishes later" in said
    assert "hunter2" not in said + (folder / "report.html").read_text(encoding="utf-8")
    accuracies = pd.read_csv(folder / "summary.csv").set_index("configuration")["accuracy"].to_dict()
    assert len(accuracies) == 2

    helpers.changes = ""
    monkeypatch.setattr("marginbench._outputs.html.build.write_report", lambda results: None)
    assert report.main([str(folder), f"tracking.uri={server.uri}"]) == 0
    assert "published to experiment 'down'" in capsys.readouterr().out
    view = new_view(server.uri, "down")
    assert {name: run.data.metrics["accuracy"] for name, run in view.children().items()} == pytest.approx(accuracies)
    assert view.parent().info.status == "FINISHED"


@pytest.mark.slow
def test_a_model_and_stale_files_go_through_the_server(server, sweep, new_view, publish, refit, tmp_path):
    view = new_view(server.uri, "files")
    refit(sweep.fill(1).folder, "one")
    (sweep.folder / "exponents.csv").write_text("old")
    message = publish(sweep.folder, view)
    (sweep.folder / "exponents.csv").rename(sweep.folder / "results.csv")
    assert publish(sweep.folder, view) == message
    assert view.parent().data.tags["model_uri"] in message
    files = view.artifacts(tmp_path / "got")
    assert (files["results.csv"], "no longer has" in files["exponents.csv"]) == ("old", True)


def test_runs_go_first_and_then_the_smallest_file(relay, sweep, new_view, publish):
    (sweep.folder / "results.csv").write_text("large")
    (sweep.folder / "summary.csv").write_text("tiny")
    publish(sweep.fill(2).folder, new_view(relay.uri, "sent"))
    steps = [request.rpartition("/")[2] for request in relay.requests if request[:3] == "PUT" or "inputs" in request]
    assert steps == ["log-inputs", "log-inputs", "summary.csv", "results.csv"]


def test_a_server_that_fails_each_run_halfway_is_not_tried_for_ever(relay, sweep, helpers):
    helpers.changes = "background._RETRY_SECONDS = 0.5"
    relay.answers = lambda path: (502, b"<html><h1>Bad Gateway</h1></html>") if path.endswith("log-inputs") else None
    with Publisher(sweep.fill(1).folder, Tracking(relay.uri, "halfway")) as publisher:
        message = publisher.finish().message
    assert "Bad Gateway" in message and "<" not in message


# The answers of MLflow 3.19 with basic authentication, and of a proxy.
@pytest.mark.parametrize(
    ("endpoint", "status", "body", "cause"),
    [
        ("runs/create", 403, b"Permission denied", "Permission denied"),
        ("get-by-name", 401, b"You are not authenticated.", "not authenticated"),
        ("get-by-name", 403, b"Invalid Host header - possible DNS rebinding attack detected", "Invalid Host header"),
        ("get-by-name", 404, FLASKS_404, "404 Not Found"),
        ("results.csv", 413, b"<html>Request Entity Too Large</html>", "Too Large"),
    ],
)
def test_a_refusal_is_told_in_the_servers_words(relay, sweep, new_view, publish, endpoint, status, body, cause):
    (sweep.folder / "results.csv").write_text("rows")
    relay.answers = lambda path: (status, body) if endpoint in path else None
    with pytest.raises((MlflowException, HTTPError)) as refusal:
        publish(sweep.folder, new_view(relay.uri, "refused"))
    assert cause in describe(refusal.value)


def test_a_server_without_logged_models_gets_all_but_the_model(relay, sweep, new_view, publish, refit):
    relay.answers = lambda path: (404, FLASKS_404) if "logged-models" in path else None  # as MLflow 2.22 does
    refit(sweep.fill(1).folder, "one")
    view = new_view(relay.uri, "older")
    with pytest.raises(MlflowException) as refusal:
        publish(sweep.folder, view)
    assert "logged-models" in describe(refusal.value)
    assert (set(view.children()), view.parent().info.status) == ({"c0"}, "FINISHED")


@pytest.mark.slow
def test_a_server_that_hangs_is_left(relay, sweep, helpers, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    helpers.changes, over = "background._RETRY_SECONDS = 0.5", threading.Event()
    relay.delivers = lambda _: not over.wait(100)
    with Publisher(sweep.fill(1).folder, Tracking(relay.uri, "hung")) as publisher:
        published = publisher.finish()
    over.set()
    assert not published.ok
    assert "timed out" in published.message
