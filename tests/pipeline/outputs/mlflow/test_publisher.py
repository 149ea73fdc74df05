"""The publisher as the driver uses it: real processes and real signals."""

import os
import signal
import subprocess

import psutil
import pytest
from filelock import FileLock
from forking import CAN_FORK

from marginbench._config.tracking import Tracking, resolve_uri
from marginbench._outputs.mlflow import database, lifeline
from marginbench._outputs.mlflow import publisher as publisher_module
from marginbench._outputs.mlflow.publisher import Publisher
from marginbench.tasks._common.errors import MarginbenchError

DRIVER = """
import sys, time
from pathlib import Path
from marginbench._outputs.mlflow.publisher import Publisher, Tracking
with Publisher(Path(sys.argv[1]), Tracking(*sys.argv[2:])) as publisher:
    try:
        time.sleep(300)
    except KeyboardInterrupt:
        print(publisher.finish(interrupted=True).message)
"""
# Starts the driver's helper by a fork too, in a session of its own like the real one.
FORKING_HELPER = """
import os, types
from marginbench._outputs.mlflow import background, lifeline
def start(*_):
    (commands, to_helper), (from_helper, events) = os.pipe(), os.pipe()
    if not os.fork():
        os.setsid(), os.close(to_helper), os.dup2(commands, 0), os.dup2(events, 1)
        background.main()
    return types.SimpleNamespace(stdin=open(to_helper, "w"), stdout=open(from_helper))
lifeline.start = start
"""
# In place of the publishing process: once asked to finish, it sends these events, and sleeps for each number.
SCRIPT = """
import time
def publish(driver):
    driver.commands.get()
    for step in {steps}:
        driver.tell(*step) if isinstance(step, tuple) else time.sleep(step)
    time.sleep(300)
background._publish = publish
"""


def test_it_publishes_beside_the_solves_until_it_is_paused(sweep, view, helpers, wait, monkeypatch):
    monkeypatch.setattr(publisher_module, "_PAUSE_SECONDS", 60)
    sweep.plan({"a": {"noise": 0.0}, "b": {"noise": 0.1}})
    sweep.record("a")
    progress = []
    with Publisher(sweep.folder, Tracking(view.uri, view.experiment)) as publisher:
        wait(lambda: view.runs("tags.configuration = 'a' and attributes.status = 'FINISHED'"))
        publisher.pause()
        sweep.record("b")
        with pytest.raises(AssertionError, match="never happened"):
            wait(lambda: view.runs("tags.configuration = 'b'"), seconds=1 if os.name != "nt" else 4)
        published = publisher.finish(progress=lambda *counts: progress.append(counts))
    assert published.ok
    assert f"experiment 'margins' at {sweep.folder.parent / 'mlflow.db'}" in published.message
    assert (set(view.children()), progress) == ({"a", "b"}, [(1, 1)])
    assert not view.running()
    assert [helper.poll() for helper in helpers] == [0]


def test_a_publishing_process_that_died_is_replaced(sweep, view, helpers):
    with Publisher(sweep.fill(1).folder, Tracking(view.uri, view.experiment)) as publisher:
        (helper,) = helpers
        helper.kill()
        helper.wait()
        assert publisher.finish().ok
    assert set(view.children()) == {"c0"}


def test_two_sweeps_can_create_one_database_at_once(new_sweep, new_view, helpers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mlflow.db.new").write_text("left by a migration that was killed")
    tracking = Tracking(resolve_uri(None), "margins")
    first, second = (new_sweep(tmp_path / name).fill(2).folder for name in "ab")
    with Publisher(first, tracking) as one, Publisher(second, tracking) as other:
        outcomes = [one.finish(), other.finish()]
    assert all(outcome.ok for outcome in outcomes), outcomes
    view = new_view(tracking.uri)
    assert sorted(experiment.name for experiment in view.client.search_experiments()) == ["Default", "margins"]
    assert len(view.runs()) == 6


def test_waiting_for_another_process_to_create_the_database_has_an_end(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_CREATION_SECONDS", 0)
    path = tmp_path / "mlflow.db"
    with FileLock(f"{path}.lock"), pytest.raises(MarginbenchError, match="another process has been creating"):
        database.create(f"sqlite:///{path}", path, lambda: None)


@pytest.mark.skipif(not CAN_FORK, reason="needs POSIX signals, and forks")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_it_ends_with_the_driver_and_leaves_no_run_running(sweep, view, publish, start_mlflow, is_alive, wait, name):
    (sweep.folder / "mlflow.py").write_text("raise SystemExit('a file of the user, not the library')")
    code = DRIVER if name == "SIGINT" else FORKING_HELPER + DRIVER
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    driver = start_mlflow(code, str(sweep.fill(3).folder), view.uri, view.experiment, cwd=sweep.folder, **streams)
    try:
        wait(lambda: len(view.runs()) > 2)
        (helper,) = psutil.Process(driver.pid).children()
        os.killpg(driver.pid, getattr(signal, name))  # the whole group, as a terminal does
        driver.wait(30)
    finally:
        driver.kill()
    wait(lambda: not is_alive(helper), seconds=10)
    assert driver.stderr.read() == ""
    assert (f"`marginbench report {sweep.folder}` publishes later" in driver.stdout.read()) == (name == "SIGINT")
    assert not view.running()
    assert view.parent().info.status == "KILLED"
    publish(sweep.folder, view)
    assert len(view.children()) == len(view.runs(view=3)) - 1 == 3


def test_a_pause_does_not_wait_for_a_process_that_is_stuck(sweep, view, helpers, monkeypatch):
    monkeypatch.setattr(publisher_module, "_PAUSE_SECONDS", 0.1)
    helpers.changes = SCRIPT.format(steps=[])
    with Publisher(sweep.fill(1).folder, Tracking(view.uri, view.experiment)) as publisher:
        publisher.pause()
        assert helpers[0].poll() is not None
        helpers.changes = ""
        assert publisher.finish().ok
    assert set(view.children()) == {"c0"}


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([("uploading", ["results.csv", 46e6, 80]), 1.5, ("uploaded",), ("done", "")], "published to"),
        ([("uploading", ["results.csv", 46e6, 0.5])], "no answer for 1.5 seconds"),
        ([("uploading", ["results.csv", 46e6, 80]), ("uploaded",)], "no answer for 1 seconds"),
        ([("retrying", "too many clients")], "no answer for 1 seconds, after this error: too many clients"),
    ],
    ids=["a slow upload", "a dead upload", "silence after an upload", "silence after an error"],
)
def test_how_long_silence_is_waited_for(sweep, helpers, free_port, monkeypatch, steps, words):
    monkeypatch.setattr(publisher_module, "STALL_SECONDS", 1)
    helpers.changes, said = SCRIPT.format(steps=steps), []
    with Publisher(sweep.folder, Tracking(f"http://127.0.0.1:{free_port}", "margins"), said.append) as publisher:
        assert words in publisher.finish().message
    assert said == (["uploading results.csv to MLflow, 46 MB"] if steps[0][0] == "uploading" else [])


def test_a_file_that_is_no_database_is_named_and_left_alone(sweep, helpers, tmp_path):
    path = tmp_path / "notes.db"
    path.write_text("not a database" * 100)
    with Publisher(sweep.fill(1).folder, Tracking(resolve_uri(f"sqlite:///{path}"), "margins")) as publisher:
        published = publisher.finish()
    assert not published.ok
    assert "file is not a database" in published.message
    assert path.read_text() == "not a database" * 100


@pytest.mark.parametrize(("setting", "expected"), [(None, "true"), ("false", "false")])
def test_telemetry_is_off_unless_the_user_has_set_it(monkeypatch, tmp_path, setting, expected):
    (tmp_path / "show.py").write_text("import os; print(os.environ['MLFLOW_DISABLE_TELEMETRY'])")
    with monkeypatch.context() as patch:
        patch.delenv("MLFLOW_DISABLE_TELEMETRY")
        if setting:
            patch.setenv("MLFLOW_DISABLE_TELEMETRY", setting)
        process = lifeline.start("show", {"PYTHONPATH": str(tmp_path)})
    assert process.communicate()[0].strip() == expected
