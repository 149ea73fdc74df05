"""A large sweep of real solves, during which workers are killed and frozen and the driver is killed twice."""

import random
import sqlite3
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil
from scale_driver import Ran, command, sweep_folder

from marginbench._run.cluster.heartbeats import SILENT_SECONDS

_FOLDS, _SMOOTHINGS = 10, 100
_DRIVER_KILLS = (0.3, 0.7)  # at these shares of the sweep
_WORKER_FAULTS = {
    0.1: "killed",
    0.2: "frozen",
    0.4: "killed",
    0.5: "frozen",
    0.6: "killed",
    0.8: "frozen",
    0.9: "killed",
}
_FROZEN_SECONDS = SILENT_SECONDS + 10  # so that it wakes after its solves have moved
_CHECKED_SEEDS = 3


@dataclass(frozen=True, kw_only=True)
class Disturbed:
    """The commands and their outcome.

    Attributes:
        faults: How many workers were ``killed`` and ``frozen``.
        named: How often a driver named a silent worker.
        records: In the ledger; ``keys`` counts their distinct keys, and ``rows`` those scored in results.csv.
        checked: The rows that were solved again in an undisturbed sweep; ``equal`` counts those with the same results.
    """

    solves: int
    plan: Ran
    runs: list[Ran]
    faults: Counter[str]
    named: int
    records: int
    keys: int
    rows: int
    checked: int
    equal: int

    @property
    def exactly_once(self) -> bool:
        return self.solves == self.records == self.keys == self.rows and self.checked == self.equal


class _Faults:
    """Called with the driver again and again, it causes each fault once the sweep has got that far."""

    def __init__(self, ledger: Path, solves: int) -> None:
        self._ledger, self._solves = ledger, solves
        self._due = sorted([*_WORKER_FAULTS.items(), *((share, "driver") for share in _DRIVER_KILLS)])
        self._frozen: psutil.Process | None = None
        self._next_look = 0.0
        self.caused: Counter[str] = Counter()

    def __call__(self, driver: psutil.Process) -> None:
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + 1
        self.wake()
        if not self._due or self._recorded() < self._due[0][0] * self._solves or not (workers := _workers(driver)):
            return
        _, fault = self._due.pop(0)
        self.caused[fault] += 1
        if fault == "frozen":
            self._frozen, self._next_look = workers[0], time.monotonic() + _FROZEN_SECONDS
            workers[0].suspend()
        else:
            (driver if fault == "driver" else workers[-1]).kill()

    def wake(self) -> None:
        if self._frozen is not None:
            with suppress(psutil.Error):
                self._frozen.resume()
            self._frozen = None

    def _recorded(self) -> int:
        with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{self._ledger}?mode=ro", uri=True)) as ledger:
            return ledger.execute("SELECT max(id) FROM results").fetchone()[0] or 0
        return 0


def _workers(driver: psutil.Process) -> list[psutil.Process]:
    """The driver's children that have a process to solve in."""
    with suppress(psutil.Error):
        return [child for child in driver.children() if child.children()]
    return []


def _config(seeds: list[int]) -> dict[str, object]:
    smoothings = [step / _SMOOTHINGS for step in range(_SMOOTHINGS)]
    bayes = {"_target_": "sklearn.naive_bayes.GaussianNB", "_grid_": {"var_smoothing": smoothings}}
    return {"formulations": [bayes], "folds": _FOLDS, "seed": seeds, "cluster": {"workers": 2}}


def _results(folder: Path) -> pd.DataFrame:
    columns = ["key", "status", "accuracy", "roc_auc", "confusion"]
    return pd.read_csv(folder / "out/results.csv", usecols=columns, dtype={"key": str}).set_index("key")


def measure(root: Path, solves: int) -> Disturbed:
    seeds = list(range(solves // (_FOLDS * _SMOOTHINGS)))
    folder = sweep_folder(root, _config(seeds))
    plan, faults = command(folder, "plan"), _Faults(path := folder / "out/ledger.sqlite", solves)
    try:
        runs = [command(folder, meanwhile=faults) for _ in range(len(_DRIVER_KILLS) + 1)]
    finally:
        faults.wake()
    if [ran.status == 0 for ran in runs] != [False] * len(_DRIVER_KILLS) + [True]:
        raise SystemExit("the drivers were not killed as planned")
    with closing(sqlite3.connect(path)) as ledger:
        records, keys = ledger.execute("SELECT count(*), count(DISTINCT key) FROM results").fetchone()
    command(undisturbed := sweep_folder(root, _config(random.Random(0).sample(seeds, _CHECKED_SEEDS))))
    rows, again = _results(folder), _results(undisturbed)
    return Disturbed(
        solves=solves,
        plan=plan,
        runs=runs,
        faults=faults.caused,
        named=(folder / "driver.log").read_text().count("No heartbeat"),
        records=records,
        keys=keys,
        rows=int(rows["accuracy"].count()),
        checked=len(again),
        equal=int((rows.loc[again.index] == again).all(axis=1).sum()),
    )
