"""Running a sweep on a test host, watching its solves start, and comparing its results with a local run's."""

import shutil
import sqlite3
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, TypeVar

import pandas as pd
from network import Host, check, until

T = TypeVar("T")
PACED = "{name: paced, family: robust, _target_: paced.solve}"
# 400 paced solves, which at a second each outlast a script's faults, and 160 others. Only five paced ones share a
# fold, since a worker ends its own fold before it takes over the solves of a lost worker.
LARGE_SWEEP = f"""
datasets: [iris, wine]
formulations: [{PACED}, mkl_newton, svc]
folds: 10
repeats: 4
per_formulation: {{paced: {{nu: [0.05, 0.1, 0.15, 0.2, 0.25]}}}}
"""
_COMPARED = ["status", "accuracy", "objective"]


class Start(NamedTuple):
    """A line of the log that paced.py keeps."""

    host: str
    job: str
    problem: str
    classes: str


class Sweep:
    """A sweep file in ``folder``, with the results of running it on ``driver`` alone."""

    def __init__(self, driver: Host, folder: Path, name: str, text: str) -> None:
        self._driver, self._folder, self._file = driver, folder, folder / f"{name}.yaml"
        self.pace = folder.parent / "pace"
        self.pace.mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("paced.py"), folder)
        self._file.write_text(text + "tracking: {enabled: false}\n")
        self._launch(f"{name}-local", "cluster.workers=2")
        self._expected = self._results()
        check((self._expected["status"] == "solved").any(), "the local run solved nothing")
        print(f"A local run of {len(self._expected)} fold-solves took {time.monotonic() - self._began:.0f} s.")

    def start(self, name: str, *overrides: str, more: str = "", **variables: str) -> None:
        """Start it slowly in a new output folder, with ``more`` lines in its file."""
        (self.pace / "starts").write_text("")
        (self.pace / "slow").touch()
        self._launch(name, *overrides, more=more, PACE_FOLDER=str(self.pace), **variables)

    def hurry(self) -> None:
        (self.pace / "slow").unlink(missing_ok=True)

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait(timeout=60)

    def starts(self) -> list[Start]:
        return [Start(*line.split()) for line in (self.pace / "starts").read_text().split("\n")[:-1]]

    def said(self) -> str:
        """The driver's output, with lines that it wrapped joined again."""
        return " ".join((self._folder.parent / "logs" / self._name).read_text().split())

    def until(self, condition: Callable[[], T], what: str, seconds: float = 120) -> T:
        """Wait for something that must happen in mid-sweep."""

        def while_running() -> T:
            check(self._process.poll() is None, f"the driver ended with {self._process.returncode} before {what}")
            return condition()

        return until(while_running, what, seconds)

    def until_solving(self, *hosts: Host) -> None:
        """Wait until each host has started several more solves, for which the driver must have had its answers."""
        before = len(self.starts())
        for host in hosts:
            self.until(
                lambda name=host.name: sum(start.host == name for start in self.starts()[before:]) >= 4,
                f"solves on {host.name}",
            )

    def finish(self, hosts: Collection[Host]) -> None:
        """Let it end, and check its results, and that exactly those hosts solved."""
        self.hurry()
        rows = self._results()
        check(rows.index.equals(self._expected.index), "the keys are not those of the local run")
        differences = rows[_COMPARED].compare(self._expected[_COMPARED])
        check(differences.empty, f"these results differ from the local run's:\n{differences}")
        with closing(sqlite3.connect(self._folder / self._name / "ledger.sqlite")) as ledger:
            recorded = sorted(key for (key,) in ledger.execute("SELECT key FROM results"))
        check(recorded == sorted(set(rows.index)), f"the ledger has {len(recorded)} records for {len(rows)} keys")
        by_host = dict(sorted(Counter(rows["host"]).items()))
        check(by_host.keys() == {host.name for host in hosts}, f"not every host solved, or others did: {by_host}")
        again = len(self.starts()) - len({start.problem for start in self.starts()})
        print(
            f"  {len(rows)} results equal the local run's, each recorded once, after "
            f"{time.monotonic() - self._began:.0f} s. By host: {by_host}. Solves started again: {again}."
        )

    def _launch(self, name: str, *overrides: str, more: str = "", **variables: str) -> None:
        self._name, self._began = name, time.monotonic()
        file = self._folder / f"run-{name}.yaml"
        file.write_text(self._file.read_text() + more)
        command = [sys.executable, "-u", "-m", "marginbench", "run", file, f"output={name}", *overrides]
        self._process = self._driver.start(name, *command, cwd=self._folder, **variables)

    def _results(self) -> pd.DataFrame:
        check(self._process.wait(timeout=400) == 0, f"the driver ended with status {self._process.returncode}")
        table = pd.read_csv(self._folder / self._name / "results.csv", dtype={"key": str})
        return table.set_index("key").sort_index()
