import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml
from forking import CAN_FORK, preloaded, start_afresh

from marginbench import _cli
from marginbench.tasks._common.catalog import locate

SUPPORT = Path(__file__).parents[1] / "support"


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
    # Without the original on the path, the copy counts as the user's file, and travels to the workers.
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder != str(SUPPORT)])
    shutil.copy(SUPPORT / "specimens.py", tmp_path)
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

    def __init__(self, folder, wait, start_dask, *options):
        self.folder, self.processes, self._wait, self._start_dask = folder, [], wait, start_dask
        file = folder / "scheduler.json"
        listen = ["--host", "127.0.0.1", "--port", "0", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        self.scheduler = self._start("scheduler", *listen, "--scheduler-file", file, *options)
        self.address = self._wait(lambda: file.exists() and yaml.safe_load(file.read_text()))["address"]

    def worker(self, *options, threads=1, **environment):
        log = self.folder / f"{len(self.processes)}.log"
        listen = ["--host", "127.0.0.1", "--no-dashboard", "--no-nanny", "--nthreads", threads]
        worker = self._start("worker", self.address, *listen, *options, **environment)
        self._wait(lambda: "Registered to" in log.read_text())
        return worker

    def _start(self, *arguments, **environment):
        # Variables such as PYTHONPATH must be set before anything is imported.
        start = start_afresh if environment else self._start_dask
        with open(self.folder / f"{len(self.processes)}.log", "w") as log:
            options = {"cwd": self.folder, "env": {**os.environ, **environment}, "stdout": log, "stderr": log}
            process = start("from dask.__main__ import main; main()", *map(str, arguments), **options)
        self.processes.append(process)
        return process

    def close(self):
        for process in self.processes:
            with suppress(psutil.Error):
                process.kill()
            process.wait()


@pytest.fixture(scope="session")
def new_cluster(tmp_path_factory, wait):
    with preloaded("import dask.cli, distributed.cli.dask_scheduler, distributed.cli.dask_worker") as start:
        yield lambda *options: closing(OwnCluster(tmp_path_factory.mktemp("cluster"), wait, start, *options))


@pytest.fixture
def own_cluster(new_cluster):
    with ExitStack() as stack:
        yield lambda *options: stack.enter_context(new_cluster(*options))


@pytest.fixture(scope="session")
def shared_cluster(new_cluster):
    """One worker with two threads, started as a careless user would."""
    options = ["--preload", "forked_solves"] if CAN_FORK else []
    path = os.pathsep.join(filter(None, [str(SUPPORT), os.environ.get("PYTHONPATH")]))
    with new_cluster() as cluster:
        careless = {"OMP_NUM_THREADS": "8", "OPENBLAS_NUM_THREADS": "8", "MALLOC_TRIM_THRESHOLD_": "65536"}
        cluster.worker(*options, threads=2, PYTHONPATH=path, **careless)
        yield cluster


@pytest.fixture(scope="session")
def running(shared_cluster):
    """The ``cluster`` of most tests."""
    return {"address": shared_cluster.address}


@pytest.fixture(scope="module")
def unforked(new_cluster):
    """Like ``running``, but each solve's process starts as it does for users, with its real memory and status."""
    with new_cluster() as cluster:
        cluster.worker(threads=2)
        yield {"address": cluster.address}
