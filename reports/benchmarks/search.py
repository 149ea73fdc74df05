"""Measures our search against RandomizedSearchCV and an Optuna loop, and writes reports/search.md.

It takes about 35 minutes, and needs two cores to itself.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from page import provenance, seconds, table, verdict
from scipy import stats

import marginbench
from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._common.types import Floats
from marginbench.tasks._data import streams

TABLES = ["digits", "segment", "yeast", "vehicle", "ecoli", "glass"]  # the slowest first, which suits the scripts best
BUDGET, FOLDS, INNER_FOLDS, SEEDS = 20, 4, 3, 2
CLASSIFIERS = {
    "RandomForestClassifier": ("sklearn.ensemble", catalog("baselines")["forest"]["space"]),
    "SVC": (
        "sklearn.svm",
        {"C": {"low": 0.1, "high": 1000.0, "log": True}, "gamma": {"low": 0.001, "high": 10.0, "log": True}},
    ),
}
PEERS = {"random": "RandomizedSearchCV", "tpe": "Optuna"}  # by our sampler of the same kind
SLOW_FIT_SECONDS = 0.05  # from which the target on time holds
WORKERS, SLEEP_SECONDS = 24, 0.5
_BUNDLE = Path(streams.__file__).with_name("bundle")


@dataclass(frozen=True, kw_only=True)
class TimedSearch:
    """A whole command's wall time, and its accuracy with tables down and outer folds across."""

    seconds: float
    accuracy: Floats
    fit_seconds: float = np.nan


def ours(classifier: str, tables: Sequence[str], sampler: str, seed: int) -> TimedSearch:
    module, space = CLASSIFIERS[classifier]
    keys = {"datasets": tables, "formulations": [{"_target_": f"{module}.{classifier}", "_grid_": space}]}
    keys |= {"search": {"budget": BUDGET, "sampler": sampler}, "folds": FOLDS, "inner_folds": INNER_FOLDS}
    keys |= {"seed": seed, "copies": "apart", "cluster": {"workers": 2}, "output": "out"}
    with TemporaryDirectory() as folder:
        taken, _ = _timed(["-m", "marginbench", "run", "task.yaml"], keys, folder)
        sweep = marginbench.load(Path(folder, "out"))
        accuracy = sweep.results.pivot_table("accuracy", "dataset", "fold").loc[list(tables)].to_numpy()
        return TimedSearch(seconds=taken, accuracy=accuracy, fit_seconds=sweep.trials["seconds"].mean() / INNER_FOLDS)


def theirs(classifier: str, tables: Sequence[str], peer: str, seed: int) -> TimedSearch:
    module, space = CLASSIFIERS[classifier]
    seed, inner_seed = (int(streams.stream(purpose, seed, 0).integers(2**32)) for purpose in ("folds", "inner folds"))
    task = {"peer": peer, "target": f"{module}.{classifier}", "space": space, "budget": BUDGET, "seed": seed}
    task |= {"paths": [str(_BUNDLE / f"{name}.csv.gz") for name in tables], "inner_seed": inner_seed}
    task |= {"folds": FOLDS, "inner_folds": INNER_FOLDS}
    with TemporaryDirectory() as folder:
        taken, printed = _timed([str(Path(__file__).with_name("search_peers.py")), "task.yaml"], task, folder)
    return TimedSearch(seconds=taken, accuracy=np.array(json.loads(printed)))


def _timed(arguments: Sequence[str], task: Mapping[str, Any], folder: str) -> tuple[float, bytes]:
    Path(folder, "task.yaml").write_text(json.dumps(task), encoding="utf-8")
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, *arguments], cwd=folder, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start, printed


class SleepingClassifier:
    """Sleeps in place of fitting, and notes when."""

    def __init__(self, log: str, knob: float = 0.0) -> None:
        self.log, self.knob = log, knob

    def fit(self, X: Floats, y: Any) -> "SleepingClassifier":
        start = time.time()
        time.sleep(SLEEP_SECONDS)
        with open(self.log, "a", encoding="utf-8") as file:
            print(os.getpid(), start, time.time(), file=file)
        return self

    def predict(self, X: Floats) -> Any:
        return (X[:, 2] > self.knob).astype(int)


def busy_share(sampler: str) -> float:
    """The share of the time that the workers fit, from when the last of them has started until the last inner solve."""
    with TemporaryDirectory() as folder:
        log = str(Path(folder, "fits"))
        entry = {"_target_": SleepingClassifier, "log": log}
        keys = {
            "formulations": [
                {**entry, "name": f"to_{high}", "_grid_": {"knob": {"low": -1.0, "high": high}}} for high in (0.5, 1.0)
            ],
            "datasets": ["iris"],
            "search": {"budget": 40, "sampler": sampler},
            "tracking": {"enabled": False},
            "limits": {"memory": "1GB"},
            "output": str(Path(folder, "out")),
        }
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 2}
        with LocalCluster(threads_per_worker=WORKERS // 2, **local) as cluster, Client(cluster) as client:
            outer = len(marginbench.run(keys, client=client).results)
        fits = pd.read_csv(log, sep=" ", names=["process", "start", "end"]).sort_values("start")[:-outer]
    begun, ended = fits.groupby("process")["start"].min().max(), fits["end"].max()
    return (fits["end"].clip(lower=begun) - fits["start"].clip(lower=begun)).sum() / (WORKERS * (ended - begun))


Pairs = dict[tuple[str, str], tuple[TimedSearch, TimedSearch]]  # ours and the peer's, by classifier and sampler


def measure(tables: Sequence[str]) -> Pairs:
    """The sides take turns to go first, so that a drift in the machine's speed falls on both."""
    pairs = {}
    for classifier, (sampler, peer) in product(CLASSIFIERS, PEERS.items()):
        runs: dict[str, list[TimedSearch]] = {sampler: [], peer: []}
        for seed in range(SEEDS):
            for name, side in [(sampler, ours), (peer, theirs)][:: -1 if seed % 2 else 1]:
                runs[name].append(side(classifier, tables, name, seed))
        pairs[classifier, sampler] = _joined(runs[sampler]), _joined(runs[peer])
    return pairs


def _joined(runs: Sequence[TimedSearch]) -> TimedSearch:
    return TimedSearch(
        seconds=fmean(run.seconds for run in runs),
        accuracy=np.hstack([run.accuracy for run in runs]),
        fit_seconds=fmean(run.fit_seconds for run in runs),
    )


def time_rows(pairs: Pairs, scope: str) -> Iterator[list[str]]:
    for (classifier, sampler), (own, peer) in pairs.items():
        ratio = own.seconds / peer.seconds
        target = verdict(ratio <= 1) if own.fit_seconds >= SLOW_FIT_SECONDS else "none"
        times = map(seconds, (own.fit_seconds, own.seconds, peer.seconds))
        yield [scope, f"`{classifier}`", f"`{sampler}` against {PEERS[sampler]}", *times, f"{ratio:.2f}x", target]


def score_rows(pairs: Pairs) -> Iterator[list[str]]:
    for (classifier, sampler), (own, peer) in pairs.items():
        leads = 100 * (own.accuracy - peer.accuracy).ravel()
        low, high = stats.ttest_1samp(leads, 0).confidence_interval()
        cells = (f"{a:.1f} / {b:.1f}" for a, b in 100 * np.column_stack([own.accuracy.mean(1), peer.accuracy.mean(1)]))
        target = verdict(leads.mean() >= 0) + ", within chance" * bool(low < 0 < high)
        lead = f"{leads.mean():+.2f} ({low:+.2f} to {high:+.2f})"
        yield [f"`{classifier}`", f"`{sampler}` / {PEERS[sampler]}", *cells, lead, target]


def page(together: Pairs, alone: Pairs, busy: Mapping[str, float]) -> str:
    header = ["tables", "classifier", "search", "a fit", "ours", "the script", "ratio", "target: at most 1x"]
    parts = [
        "# Our search against RandomizedSearchCV and an Optuna loop",
        "Each side runs a nested [search](../docs/tuning.md) around the same scikit-learn classifier on two cores:\n"
        f"{FOLDS} outer folds, {INNER_FOLDS} inner ones and {BUDGET} candidates, with the same folds, scaling\n"
        "and ranges. The forest has the space of `forest`. `SVC` has `C` from 0.1 to 1,000 and `gamma` from 0.001 to\n"
        "10, on log scales. The Optuna loop has its default sampler, TPE. The scripts share the outer folds of all\n"
        "the tables among the cores. They let copies of a row part, so the sweep has `copies=apart`.",
        "## Test accuracy",
        table(["classifier", "search", *TABLES, "our lead, points", "target: no lower"], score_rows(together)),
        f"Accuracy in %, ours and then the script's. The lead is the mean over all {SEEDS * FOLDS * len(TABLES)}\n"
        f"outer folds of {SEEDS} seeds, with Student's 95% interval. The two sides draw different candidates from\n"
        "the same distributions, so the true lead should be 0.",
        "## Wall time",
        table(header, [*time_rows(together, f"all {len(TABLES)}"), *time_rows(alone, TABLES[-1])]),
        "Each time is the whole command's, as a mean over the seeds. Ours also starts a cluster, keeps every solve\n"
        'in the ledger, draws the report and publishes to a new MLflow store. "A fit" is the mean CPU time\n'
        f"of an inner fit and its predictions, and the target holds where that is {seconds(SLOW_FIT_SECONDS)} or more.",
        "## Busy workers",
        table(["sampler", "workers busy"], [[f"`{name}`", f"{share:.0%}"] for name, share in busy.items()]),
        f"{WORKERS} workers, on fits that sleep for {SLEEP_SECONDS} s: 2 methods, 10 folds and 40 candidates. The\n"
        "share is of the time from when the last worker starts until the last inner solve ends.",
        provenance("python reports/benchmarks/search.py", ()),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    text = page(measure(TABLES), measure(TABLES[-1:]), {sampler: busy_share(sampler) for sampler in PEERS})
    Path(__file__).resolve().parents[1].joinpath("search.md").write_text(text, encoding="utf-8")
