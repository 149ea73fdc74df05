"""The publisher as the driver uses it: real processes and real signals."""

import os
import signal
import subprocess

import psutil
import pytest
from forking import CAN_FORK

from marginbench._config.tracking import Tracking, resolve_uri
from marginbench._outputs.mlflow import publisher as publisher_module
from marginbench._outputs.mlflow.publisher import Publisher

DRIVER = """
import contextlib, sys, time
from pathlib import Path
from marginbench._outputs.mlflow.publisher import Publisher, Tracking
with Publisher(Path(sys.argv[1]), Tracking(*sys.argv[2:])), contextlib.suppress(KeyboardInterrupt):
    time.sleep(300)
"""
# Starts the driver's helper by a fork too, in a session of its own like the real one.
FORKING_HELPER = """
import os, types
from marginbench._outputs.mlflow import background, publisher
def start(*_):
    (commands, to_helper), (from_helper, events) = os.pipe(), os.pipe()
    if not os.fork():
        os.setsid(), os.close(to_helper), os.dup2(commands, 0), os.dup2(events, 1)
        background.main()
    return types.SimpleNamespace(stdin=open(to_helper, "w"), stdout=open(from_helper))
publisher._start_process = start
"""
STUCK = "import time; background._publish = lambda *_: time.sleep(300)"


@pytest.mark.slow
def test_it_publishes_beside_the_solves_until_it_is_paused(sweep, view, helpers, wait, monkeypatch):
    monkeypatch.setattr(publisher_module, "_STOP_SECONDS", 30)
    sweep.plan({"a": {"noise": 0.0}, "b": {"noise": 0.1}})
    sweep.record("a")
    progress = []
    with Publisher(sweep.folder, Tracking(view.uri, view.experiment)) as publisher:
        wait(lambda: view.runs("tags.configuration = 'a' and attributes.status = 'FINISHED'"))
        publisher.close()
        assert [helper.poll() for helper in helpers] == [0]
        sweep.record("b")
        published = publisher.finish(progress=lambda *counts: progress.append(counts))
    assert published.ok
    assert f"experiment 'margins' at {sweep.folder.parent / 'mlflow.db'}" in published.message
    assert (set(view.children()), progress) == ({"a", "b"}, [(1, 1)])
    assert view.parent().info.status == "FINISHED"
    assert [helper.poll() for helper in helpers] == [0, 0]


def test_a_publishing_process_that_died_is_replaced(sweep, view, helpers):
    with Publisher(sweep.fill(1).folder, Tracking(view.uri, view.experiment)) as publisher:
        (helper,) = helpers
        helper.kill()
        helper.wait()
        assert publisher.finish().ok
    assert set(view.children()) == {"c0"}


@pytest.mark.slow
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


@pytest.mark.slow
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
    assert not view.running()
    assert view.parent().info.status == "KILLED"
    publish(sweep.folder, view)
    assert len(view.children()) == len(view.runs(view=3)) - 1 == 3


@pytest.mark.slow
def test_a_pause_does_not_wait_for_a_process_that_is_stuck(sweep, view, helpers, monkeypatch):
    monkeypatch.setattr(publisher_module, "_STOP_SECONDS", 0.1)
    helpers.changes = "import time; time.sleep(300)"
    with Publisher(sweep.fill(1).folder, Tracking(view.uri, view.experiment)) as publisher:
        publisher.close()
        assert helpers[0].wait(30) != 0
        helpers.changes = ""
        assert publisher.finish().ok
    assert set(view.children()) == {"c0"}


def test_a_file_that_is_no_database_is_named_and_left_alone(sweep, helpers, tmp_path):
    path = tmp_path / "notes.db"
    path.write_text("not a database" * 100)
    with Publisher(sweep.fill(1).folder, Tracking(resolve_uri(f"sqlite:///{path}"), "margins")) as publisher:
        published = publisher.finish()
    assert not published.ok
    assert "file is not a database" in published.message
    assert path.read_text() == "not a database" * 100


@pytest.mark.slow
def test_a_run_does_not_wait_for_ever_for_a_silent_process(sweep, view, helpers, monkeypatch):
    monkeypatch.setattr(publisher_module, "_SILENT_SECONDS", 1)
    helpers.changes = STUCK
    with Publisher(sweep.folder, Tracking(view.uri, view.experiment)) as publisher:
        assert "no progress for 1 seconds" in publisher.finish(patient=False).message


@pytest.mark.slow
def test_an_interrupt_leaves_the_rest_to_the_next_pass(sweep, view, helpers, publish, monkeypatch):
    def interrupt(written, total):
        raise KeyboardInterrupt

    monkeypatch.setattr(publisher_module, "_STOP_SECONDS", 30)
    said = []
    publisher = Publisher(sweep.fill(40).folder, Tracking(view.uri, view.experiment), said.append)
    with pytest.raises(KeyboardInterrupt):
        publisher.finish(progress=interrupt)
    assert f"was interrupted. No result is lost; `marginbench report {sweep.folder}`" in said[0]
    assert (0 < len(view.children()) < 40, view.parent().info.status, view.running()) == (True, "KILLED", [])
    publish(sweep.folder, view)
    assert len(view.children()) == len(view.runs(view=3)) - 1 == 40


@pytest.mark.parametrize(("setting", "expected"), [(None, "true"), ("false", "false")])
def test_telemetry_is_off_unless_the_user_has_set_it(sweep, monkeypatch, setting, expected):
    def no_process(environment):
        raise OSError(environment["MLFLOW_DISABLE_TELEMETRY"])

    monkeypatch.setattr(publisher_module, "_start_process", no_process)
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    if setting:
        monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", setting)
    assert f"up to date: {expected}." in Publisher(sweep.folder, Tracking("sqlite:///a.db", "margins")).finish().message
