"""Publishing to a real PostgreSQL server."""

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from marginbench._config.tracking import Tracking
from marginbench._outputs.mlflow.database import prepare
from marginbench._outputs.mlflow.publisher import Publisher
from marginbench.tasks._common.errors import InputError

PASSWORD = "hunter2"


@pytest.fixture(scope="module")
def postgresql(wait, new_port):
    """The URI of a new database on a server of our own, which listens only on loopback."""
    pytest.importorskip("psycopg", reason="PostgreSQL's driver is not installed")
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None or os.name == "nt":
        pytest.skip("PostgreSQL is not installed")
    port = new_port()
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    # Not in pytest's folders, which other users cannot enter.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, Path(folder, "password")) if user else ():
            shutil.chown(path, user)
        options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        account = ["--username=ada", "--pwfile=password", "--auth=scram-sha-256"]
        subprocess.run([initdb, "data", *account, "--encoding=UTF8", "--no-locale", "--no-sync"], check=True, **options)
        programs, address = Path(initdb).resolve().parent, ["-h", "127.0.0.1", "-p", str(port)]
        with subprocess.Popen([programs / "postgres", "-D", "data", *address, "-k", "", "-F"], **options) as server:
            try:
                wait(lambda: subprocess.run([programs / "pg_isready", *address], **options).returncode == 0)
                yield f"postgresql://ada:{PASSWORD}@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGQUIT)


@pytest.mark.slow
def test_values_past_every_limit_are_cut_and_fail_no_run(postgresql, sweep, new_view, publish, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Four bytes each and incompressible, since PostgreSQL limits the bytes in an index's entry.
    long = "".join(map(chr, random.Random(0).choices(range(0x20000, 0x2A000), k=9000)))
    kernels = [long, "a\0b"]
    sweep.plan({"long": {"dataset": long, "kernel": long}, "nul": {"dataset": "a\0b"}}, kernel_names=kernels)
    sweep.record("long", kernel_weights=[0.25, 0.75], gap=1e-320, objective=1e308)
    sweep.record("nul", (0.5, None))
    prepare(postgresql, print)
    publish(sweep.fill(1).folder, view := new_view(postgresql))
    runs = view.children()
    assert {name: run.info.status for name, run in runs.items()} == {
        "long": "FINISHED",
        "nul": "FAILED",
        "c0": "FINISHED",
    }
    assert (runs["long"].data.params["dataset"], runs["nul"].data.params["dataset"]) == (long[:5000], r"a\x00b")
    publish(sweep.fill(2).folder, view)
    assert len(view.runs(view=3)) == 5


@pytest.mark.slow
def test_a_wrong_password_is_told_while_the_sweep_runs_and_not_retried(postgresql, sweep, helpers, wait):
    helpers.changes = "background._RETRY_SECONDS = 3600"
    said, uri = [], postgresql.replace(PASSWORD, "letmein")
    with Publisher(sweep.folder, Tracking(uri, "margins"), said.append) as publisher:
        wait(lambda: said)
        published = publisher.finish()
    assert (published.ok, len(said)) == (False, 1)
    for message in (*said, published.message):
        assert 'password authentication failed for user "ada"' in message
        assert "letmein" not in message


@pytest.mark.parametrize("driver", ["psycopg", "typo"])
def test_a_missing_driver_is_named(driver, free_port, monkeypatch):
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(InputError, match=f"driver is missing .*{driver}.*its extra `postgresql`"):
        prepare(f"postgresql+{driver}://ada:{PASSWORD}@127.0.0.1:{free_port}/runs", print)
