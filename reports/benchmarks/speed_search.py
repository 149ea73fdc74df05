"""A nested search as a whole command, beside the script that does the same with scikit-learn."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from page import seconds, table
from speed_runs import BenchmarkSection

from marginbench.tasks._data import streams

DATASETS = ["vehicle", "segment"]
C_VALUES, KAPPAS = [0.1, 1, 10, 100, 1000], [0.5, 2, 8, 32]
# For each formulation: its own settings, and how many times faster than the script it should be.
SEARCHES = {
    "svc": ({"c": C_VALUES, "select": ["c", "kappa"]}, 1.5),
    # Its C is half of LIBSVM's.
    "mkl_newton": ({"c": [c / 2 for c in C_VALUES], "select": ["c", "kappa"]}, 1.0),
    # LIBSVM's C is about 2 (1 - nu) / (nu (K + 1)) with K classes.
    "robust_ipm": ({"nu": [0.0003, 0.003, 0.03, 0.25, 0.75], "select": ["nu", "kappa"]}, 1.0),
}
# The script and the commands take turns, so that a drift in the machine's speed falls on all. None begins after this.
_TURNS_SECONDS = 48.0
_BUNDLE = Path(streams.__file__).with_name("bundle")
_SCRIPT = """
import pandas as pd
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

for path in {paths!r}:
    rows = pd.read_csv(path)
    X, y = rows.iloc[:, :-1].to_numpy(float), rows.iloc[:, -1].to_numpy()
    inner, outer = (StratifiedKFold(count, shuffle=True, random_state=seed) for count, seed in {folds!r})
    search = GridSearchCV(make_pipeline(MinMaxScaler((-1, 1)), SVC()), {grid!r}, cv=inner)
    print(cross_val_score(search, X, y, cv=outer, n_jobs=2).mean())
"""


def script() -> tuple[float, list[float]]:
    """The script's wall time, and its accuracy on each dataset. It has the sweep's folds and scaling."""
    seeds = (int(streams.stream(purpose, 0, 0).integers(2**32)) for purpose in ("inner folds", "folds"))
    code = _SCRIPT.format(
        paths=[str(_BUNDLE / f"{name}.csv.gz") for name in DATASETS],
        folds=list(zip((3, 5), seeds, strict=True)),
        grid={"svc__C": C_VALUES, "svc__gamma": [1 / kappa for kappa in KAPPAS]},
    )
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", code])
    return time.perf_counter() - start, list(map(float, printed.split()))


def command(formulation: str) -> tuple[float, list[float]]:
    """The same for ``marginbench run``, in a new folder."""
    keys = {"datasets": DATASETS, "formulations": formulation, "kernels": "rbf", "kappa": KAPPAS, "folds": 5}
    keys |= {"copies": "apart", "cluster": {"workers": 2}, "output": "out", **SEARCHES[formulation][0]}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "search.yaml").write_text(json.dumps(keys), encoding="utf-8")
        start = time.perf_counter()
        subprocess.check_output([sys.executable, "-m", "marginbench", "run", "search.yaml"], cwd=folder)
        taken = time.perf_counter() - start
        summary = pd.read_csv(Path(folder, "out", "summary.csv"), index_col="dataset")
    return taken, summary["accuracy"][DATASETS].tolist()


def nested_search() -> BenchmarkSection:
    start, turns = time.perf_counter(), []
    while time.perf_counter() - start < _TURNS_SECONDS:
        turns.append({"scikit-learn": script(), **{name: command(name) for name in SEARCHES}})
    times = {name: min(turn[name][0] for turn in turns) for name in turns[0]}
    accuracies = {name: scores for name, (_, scores) in turns[0].items()}
    targets = []
    for name, (_, wanted) in SEARCHES.items():
        ratio = times["scikit-learn"] / times[name]
        behind = max(theirs - ours for theirs, ours in zip(accuracies["scikit-learn"], accuracies[name], strict=True))
        target = f"{wanted:g}x, within a point of its accuracy"
        measured = f"{ratio:.2f}x, at most {100 * max(behind, 0):.1f} points behind"
        targets.append(
            (f"nested search by `{name}` against `GridSearchCV`", target, measured, ratio >= wanted and behind <= 0.01)
        )
    rows = [[name, seconds(times[name]), *(f"{score:.1%}" for score in accuracies[name])] for name in times]
    about = (
        "Best wall time of the whole command on two workers, for both datasets: 5 folds, 3 inner, and 5 values of `c` "
        "or `nu` by 4 of `kappa`, which makes 610 fold-solves. The report and MLflow are on, as by default. The "
        "baseline is a script that calls `cross_val_score(GridSearchCV(SVC), n_jobs=2)` on the same folds, and also "
        "fits its scaling on each inner training part. It lets copies of a row part, so the sweep has `copies=apart`."
    )
    return BenchmarkSection(targets, f"## A nested search\n\n{about}\n\n{table(['search', 'time', *DATASETS], rows)}")
