import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml

from marginbench import _cli
from marginbench.tasks._common.catalog import locate


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


@pytest.fixture
def wait():
    return until


@dataclass
class Ran:
    status: int
    out: str
    err: str


class Lab:
    """A working folder with a user's file, and the command line run in it."""

    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys
        self.log = folder / "fits.log"
        self.drivers = []

    def __call__(self, *arguments):
        self._capsys.readouterr()
        status = _cli.main([str(argument) for argument in arguments])
        return Ran(status, *self._capsys.readouterr())

    def sweep(self, name="sweep.yaml", **keys):
        base = {"output": "out", "datasets": ["iris"], "folds": 2, "tracking": {"enabled": False}}
        (self.folder / name).write_text(yaml.safe_dump({**base, **keys}))
        return name

    def counting(self, name="counting", **arguments):
        return {"name": name, "_target_": "specimens.Majority", "log": str(self.log), **arguments}

    @staticmethod
    def faulty(fault, **arguments):
        return {"name": fault, "_target_": "specimens.Faulty", "fault": fault, **arguments}

    def fits(self):
        return [line.split() for line in self.log.read_text().splitlines()] if self.log.exists() else []

    def table(self, name="results", output="out"):
        return pd.read_csv(self.folder / output / f"{name}.csv", dtype={"key": str, "problem": str})

    def start(self, *arguments, **options):
        """The real command, in a process group of its own, as a shell would start it."""
        driver = subprocess.Popen(
            [sys.executable, "-m", "marginbench", *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            **options,
        )
        self.drivers.append(driver)
        return driver


@pytest.fixture
def lab(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(Path(__file__).with_name("specimens.py"), tmp_path)
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals() if number in (1, 15)}
    # Drawing takes longer than these sweeps, and the tests of the whole command cover it.
    monkeypatch.setattr("marginbench._outputs.html.build.write_report", lambda results: None)
    yield (made := Lab(tmp_path, capsys))
    for driver in made.drivers:
        driver.kill()
        driver.communicate()
    for number, handler in handlers.items():
        signal.signal(number, handler)
    locate.cache_clear()
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


class OwnCluster:
    """A scheduler and workers started from Dask's command line, in a folder that holds none of the driver's files."""

    def __init__(self, folder, *options, environment=None):
        self.folder, self.environment, self.processes = folder, environment or {}, []
        file = folder / "scheduler.json"
        listen = ["--host", "127.0.0.1", "--port", "0", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        self.scheduler = self._start("scheduler", *listen, "--scheduler-file", file, *options)
        self.address = until(lambda: file.exists() and yaml.safe_load(file.read_text()))["address"]

    def worker(self, *options, threads=1, **environment):
        log = self.folder / f"{len(self.processes)}.log"
        listen = ["--host", "127.0.0.1", "--no-dashboard", "--no-nanny", "--nthreads", threads]
        worker = self._start("worker", self.address, *listen, *options, **environment)
        until(lambda: "Registered to" in log.read_text())
        return worker

    def _start(self, *arguments, **environment):
        with open(self.folder / f"{len(self.processes)}.log", "w") as log:
            command = [sys.executable, "-m", "dask", *map(str, arguments)]
            variables = {**os.environ, **self.environment, **environment}
            self.processes.append(subprocess.Popen(command, cwd=self.folder, env=variables, stdout=log, stderr=log))
        return self.processes[-1]

    def close(self):
        for process in self.processes:
            with suppress(psutil.Error):
                process.kill()
            process.wait()


@pytest.fixture
def own_cluster(tmp_path_factory):
    made = []

    def start(*options, **keys):
        made.append(OwnCluster(tmp_path_factory.mktemp("cluster"), *options, **keys))
        return made[-1]

    yield start
    for cluster in made:
        cluster.close()


@pytest.fixture(scope="session")
def running(tmp_path_factory):
    """The ``cluster`` of most tests: one worker with two threads, started as a careless user would."""
    cluster = OwnCluster(tmp_path_factory.mktemp("cluster"))
    cluster.worker(threads=2, OMP_NUM_THREADS="8", OPENBLAS_NUM_THREADS="8")
    yield {"address": cluster.address}
    cluster.close()
