"""What a command costs apart from its solves, and what the first fits after installing spend on compiling."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path

from page import seconds, table
from speed_runs import BenchmarkSection, released

from marginbench.tasks._worker.variables import ONE_THREAD

SWEEP = ("datasets=[iris]", "folds=3", "formulations=[robust_ipm,mkl_newton,svc]")
SCRIPT = """
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC
print(cross_val_score(SVC(), *load_iris(return_X_y=True), cv=3))
"""
FIRST_FITS = """
import time
from sklearn.datasets import load_iris
from marginbench import MKLClassifier, RobustSVC
for estimator in (RobustSVC(), MKLClassifier()):
    start = time.perf_counter()
    estimator.fit(*load_iris(return_X_y=True))
    print(time.perf_counter() - start)
"""
# These would keep a command from running as it does for users.
_UNSET = {*ONE_THREAD, "PYTHONDONTWRITEBYTECODE", "MLFLOW_TRACKING_URI"}


@cache
def _compiled_code() -> tempfile.TemporaryDirectory[str]:
    """Numba's cache for both versions, which is empty until ``first_fits`` has run."""
    return tempfile.TemporaryDirectory()


def _python(arguments: Sequence[str], folder: str | Path) -> tuple[float, str]:
    """The wall time and the output of a Python command."""
    variables = {name: value for name, value in os.environ.items() if name not in _UNSET}
    variables["NUMBA_CACHE_DIR"] = _compiled_code().name
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, *arguments], cwd=folder, env=variables, text=True)
    return time.perf_counter() - start, output


def _command(name: str, folder: str | Path, output: str = "sweep") -> float:
    return _python(["-m", "marginbench", name, *SWEEP, f"output={output}"], folder)[0]


def _in_turns(name: str, folder_of_release: str, folder: str) -> tuple[float, float]:
    """The release's time for a command and this code's. They take turns, so that a drift in speed falls on both."""
    before, now = [], []
    for _ in range(2):
        with released():
            before.append(_command(name, folder_of_release))
        now.append(_command(name, folder))
    return min(before), min(now)


def first_fits() -> BenchmarkSection:
    times = []
    for code in (released(), nullcontext()):
        with code, tempfile.TemporaryDirectory() as folder:
            times.append([float(line) for line in _python(["-c", FIRST_FITS], folder)[1].split()])
    before, now = times
    ratio = sum(before) / sum(now)
    rows = [[name, *map(seconds, pair)] for name, *pair in zip(("`RobustSVC`", "`MKLClassifier`"), *times, strict=True)]
    return BenchmarkSection(
        [("the first fits after installing, against 0.1.0", "2x", f"{ratio:.1f}x", sum(before) >= 2 * sum(now))],
        "## The first fits after installing\n\nOne process fits both estimators on iris, with nothing compiled yet.\n\n"
        + table(["fit", "0.1.0", "now"], rows),
    )


def commands() -> BenchmarkSection:
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        script = min(_python(["-c", SCRIPT], first)[0] for _ in range(3))
        new_store = min(_command("run", folder) for folder in (first, second))
        with tempfile.TemporaryDirectory() as folder:
            with released():
                _command("run", folder)
            (again_before, again), (plan_before, plan) = (_in_turns(name, folder, first) for name in ("run", "plan"))
        old_store = _command("run", first, "another")
    targets, rows = [], []
    for store, taken in (("a new", new_store), ("an existing", old_store)):
        work, ratio = f"nine tiny solves, with the report and {store} MLflow store", taken / script
        targets.append((f"{work}, against a script with `SVC`", "at most 4x the time", f"{ratio:.1f}x", ratio <= 4))
        rows.append([work, seconds(taken), f"the script, {seconds(script)}"])
    for work, taken, before, goal in (("nothing to solve", again, again_before, 3), ("`plan`", plan, plan_before, 2)):
        ratio = before / taken
        targets.append((f"that sweep: {work}, against 0.1.0", f"{goal}x", f"{ratio:.1f}x", ratio >= goal))
        rows.append([work, seconds(taken), f"0.1.0, {seconds(before)}"])
    return BenchmarkSection(
        targets,
        f"## Whole commands\n\nThe least wall time of up to three runs of `marginbench run {' '.join(SWEEP)}`, each "
        "in a new folder unless there is nothing to solve. The script imports scikit-learn and cross-validates `SVC` "
        "in three folds of iris. Nearly all of the sweep's time goes on importing libraries in its six processes, "
        "on drawing, and on MLflow's setting up of a new store.\n\n" + table(["work", "time", "against"], rows),
    )
