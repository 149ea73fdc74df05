"""Publishing to a real ``mlflow server`` that is up, slow, hung, down or restarted."""

import json
import subprocess
import sys
import threading
import time
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

from marginbench._cli import report
from marginbench._outputs.mlflow import background
from marginbench._outputs.mlflow import publisher as publisher_module
from marginbench._outputs.mlflow.publisher import Publisher, Tracking

pytestmark = pytest.mark.usefixtures("helpers")

# The real command and its real publishing process, which tries a server for one second instead of many.
IMPATIENT_COMMAND = """
import os, runpy
from marginbench._outputs.mlflow import lifeline
start = lifeline.start
lifeline.start = lambda _, environment: start("impatient", {**environment, "PYTHONPATH": os.getcwd()})
runpy.run_module("marginbench", run_name="__main__")
"""
IMPATIENT_PUBLISHER = """
from marginbench._outputs.mlflow import background
background._RETRY_SECONDS = 1
background.main()
"""


@pytest.fixture
def relay(server):
    """The server, behind a relay that calls ``relay.delivers(path)`` to learn whether to pass an answer on."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                answer = connection.getresponse()
                content = answer.read()
            if relay.delivers(self.path):
                self.send_response_only(answer.status)
                self.end_headers()
                self.wfile.write(content)

        do_POST = do_PUT = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as relay:
        relay.uri = f"http://127.0.0.1:{relay.server_port}"
        threading.Thread(target=relay.serve_forever).start()
        yield relay
        relay.shutdown()


def test_a_server_that_hangs_is_left(relay, sweep, monkeypatch):
    monkeypatch.setattr(publisher_module, "STALL_SECONDS", 3.0)
    over = threading.Event()
    relay.delivers = lambda _: not over.wait(100)
    with Publisher(sweep.fill(1).folder, Tracking(relay.uri, "hung")) as publisher:
        published = publisher.finish()
    over.set()
    assert not published.ok
    assert "no answer for 3 seconds" in published.message


def test_a_slow_server_is_left_and_catches_up_later(relay, server, sweep, new_view, publish, monkeypatch):
    def slowly(path):
        if path.endswith("log-inputs"):
            time.sleep(2.5)
        return True

    monkeypatch.setattr(publisher_module, "STALL_SECONDS", 5.0)
    relay.delivers = slowly
    with Publisher(sweep.fill(8).folder, Tracking(relay.uri, "slow")) as publisher:
        published = publisher.finish(patient=False)
    assert not published.ok
    assert "the server is slow" in published.message
    view = new_view(server.uri, "slow")
    publish(sweep.folder, view)
    assert len(view.children()) == 8
    assert not view.running()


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


def test_a_restart_is_survived(server, sweep, new_view, wait):
    view = new_view(server.uri, "restarted")
    with Publisher(sweep.fill(10).folder, Tracking(server.uri, "restarted")) as publisher:
        wait(lambda: len(view.runs()) > 2)
        server.kill()
        server.start()
        published = publisher.finish()
    assert published.ok, published.message
    assert len(view.children()) == 10
    assert not view.running()


def test_a_run_finishes_with_the_server_down_and_report_publishes_it(server, new_view, free_port, tmp_path, capsys):
    grid = {"output": "night", "datasets": ["iris"], "formulations": ["svc"], "c": [1, 10], "folds": 2}
    tracking = {"uri": f"http://ada:hunter2@127.0.0.1:{free_port}", "experiment": "down"}
    (tmp_path / "sweep.yaml").write_text(json.dumps({**grid, "cluster": {"workers": 1}, "tracking": tracking}))
    assert background._RETRY_SECONDS < publisher_module.STALL_SECONDS  # or the driver would not wait for the reason
    (tmp_path / "impatient.py").write_text(IMPATIENT_PUBLISHER)
    command = [sys.executable, "-c", IMPATIENT_COMMAND, "run", "sweep.yaml"]
    ran = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    said, folder = " ".join(ran.stdout.split()), tmp_path / "night"
    assert ran.returncode == 0, said
    assert "is not up to date" in said
    assert "refused" in said
    assert f"`marginbench report {folder}` publishes later" in said
    assert "hunter2" not in said + (folder / "report.html").read_text(encoding="utf-8")
    accuracies = pd.read_csv(folder / "summary.csv").set_index("configuration")["accuracy"].to_dict()
    assert len(accuracies) == 2

    assert report.main([str(folder), f"tracking.uri={server.uri}"]) == 0
    assert "published to experiment 'down'" in capsys.readouterr().out
    view = new_view(server.uri, "down")
    assert {name: run.data.metrics["accuracy"] for name, run in view.children().items()} == pytest.approx(accuracies)
    assert view.parent().info.status == "FINISHED"


def test_a_model_and_stale_files_go_through_the_server(server, sweep, new_view, publish, refit, tmp_path):
    view = new_view(server.uri, "files")
    refit(sweep.fill(1).folder, "one")
    (sweep.folder / "exponents.csv").write_text("old")
    message = publish(sweep.folder, view)
    (sweep.folder / "exponents.csv").rename(sweep.folder / "results.csv")
    assert publish(sweep.folder, view) == message
    assert view.parent().data.tags["model_uri"] in message
    assert view.artifacts(tmp_path / "got") == {"results.csv": "old"}
