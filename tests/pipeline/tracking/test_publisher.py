"""The publisher as the driver uses it: real processes and real signals."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from marginbench._config.tracking import Tracking, resolve_uri
from marginbench._outputs.mlflow import lifeline
from marginbench._outputs.mlflow.publisher import Publisher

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


def test_it_publishes_beside_the_solves_until_it_is_paused(sweep, view, helpers, wait):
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


def test_two_sweeps_can_create_one_database_at_once(new_sweep, new_view, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mlflow.py").write_text("raise SystemExit('a file of the user, not the library')")
    (tmp_path / "mlflow.db.new").write_text("left by a migration that was killed")
    tracking = Tracking(resolve_uri(None), "margins")
    first, second = (new_sweep(tmp_path / name).fill(2).folder for name in "ab")
    with Publisher(first, tracking) as one, Publisher(second, tracking) as other:
        outcomes = [one.finish(), other.finish()]
    assert all(outcome.ok for outcome in outcomes), outcomes
    view = new_view(tracking.uri)
    assert sorted(experiment.name for experiment in view.client.search_experiments()) == ["Default", "margins"]
    assert len(view.runs()) == 6


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_it_ends_with_the_driver_and_leaves_no_run_running(sweep, view, publish, is_alive, wait, name):
    command = [sys.executable, "-c", DRIVER, sweep.fill(15).folder, view.uri, view.experiment]
    driver = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, process_group=0)
    try:
        wait(lambda: len(view.runs()) > 2)
        (helper,) = psutil.Process(driver.pid).children()
        os.killpg(driver.pid, getattr(signal, name))  # the whole group, as a terminal does
        output, errors = driver.communicate(timeout=30)
    finally:
        driver.kill()
    wait(lambda: not is_alive(helper), seconds=10)
    assert errors == ""
    assert (f"`marginbench report {sweep.folder}` publishes later" in output) == (name == "SIGINT")
    assert not view.running()
    assert view.parent().info.status == "KILLED"
    publish(sweep.folder, view)
    assert len(view.children()) == len(view.runs(view=3)) - 1 == 15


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
