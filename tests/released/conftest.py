"""Fixtures for testing the current code against what two commits wrote, both of which called themselves 0.1.0.

``release`` is commit 9ec8f12 unless a test's file overrides it. make_COMMIT.py says what each archive holds.
"""

import importlib.util
import json
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import distributed
import pytest

from marginbench import _cli

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def internals():
    """The module internals.py, which pytest's importlib mode does not let a test import by name."""
    spec = importlib.util.spec_from_file_location("released_internals", HERE / "internals.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def expected(release):
    """What the release gave, by the names of the files in expected/."""
    return {path.stem: json.loads(path.read_text()) for path in (release / "expected").iterdir()}


@pytest.fixture(scope="session")
def released_revisions():
    return json.loads((HERE / "revisions.json").read_text())


@pytest.fixture
def at_released_revisions(internals, released_revisions):
    """Undo any revision raised since the release, so that only an unintended change can move a key."""
    with internals.declaring(released_revisions):
        yield


@pytest.fixture
def moved_copy(release, internals, tmp_path, monkeypatch):
    """A copy of the user's working folder, made the current one. What it records still starts with /release.

    The user has followed the changelog's upgrade steps for sweep files. The folder's own config.yaml needs none.
    """
    shutil.copytree(release, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("pickles", "expected"))
    for sweep_file in tmp_path.glob("*.yaml"):
        steps = {"scaler": "range", "r_a": "null"}
        text = sweep_file.read_text()
        sweep_file.write_text(text + "".join(f"\n{key}: {steps[key]}\n" for key in steps if f"\n{key}:" not in text))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for path in release.glob("*.py"):
        sys.modules.pop(path.stem, None)
    internals.forget_targets()


@pytest.fixture
def working_copy(moved_copy):
    """The same as if the release had run right there, so that the recorded configs find their data and code."""
    config = moved_copy / "sweep" / "config.yaml"
    config.write_text(config.read_text().replace("/release", moved_copy.as_posix()))
    with closing(sqlite3.connect(moved_copy / "sweep" / "ledger.sqlite")) as ledger, ledger:
        ledger.execute(
            "UPDATE runs SET config = replace(config, :old, :new), yaml = replace(yaml, :old, :new)",
            {"old": "/release", "new": moved_copy.as_posix()},
        )
    return moved_copy


@pytest.fixture
def without_clusters(monkeypatch):
    """Fail the test if anything is to be solved."""
    for kind in (distributed.SpecCluster, distributed.Client):
        monkeypatch.setattr(kind, "__init__", lambda *_, **__: pytest.fail("a cluster was started"))


@pytest.fixture
def command(capsys, monkeypatch):
    """A function that runs the command line in this process, checks its exit status and returns its output."""

    def run(*arguments, status=0):
        capsys.readouterr()
        returned = _cli.main(list(arguments))
        output = "".join(capsys.readouterr())
        assert returned == status, output
        return output

    monkeypatch.setenv("COLUMNS", "200")
    # The command installs handlers of its own.
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    handlers = {number: signal.getsignal(number) for number in numbers}
    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)
