"""Whole fits and predictions of the estimators, each beside scikit-learn's in the same process."""

import os
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean, median
from typing import Any
from unittest.mock import patch

import numpy as np
from page import seconds, table
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC, LinearSVC
from speed_cases import Measured, fold
from speed_runs import BenchmarkSection, cell, measure

from marginbench import MKLClassifier, RobustSVC
from marginbench.tasks._worker.variables import ONE_THREAD

# Each dataset with 80% of its rows.
DATASETS = {"vehicle": 676, "yeast": 1187, "digits": 1437, "segment": 1848, "satimage": 5148, "pendigits": 8793}
BANK_WIDTHS = 2.0 ** np.arange(-4, 3)
# The two sides of a pair take turns, so that a drift in the machine's speed falls on both.
_TURNS = 7


class SVCOnEach:
    """One ``SVC`` for each width of an RBF bank, as multiples of ``kappa: scale``. Its score is the best one's."""

    def __init__(self, c: float, widths: Sequence[float] | np.ndarray) -> None:
        self.c, self.widths = c, widths

    def fit(self, X: np.ndarray, y: np.ndarray) -> "SVCOnEach":
        self.models = [SVC(C=self.c, gamma=1 / (width * mean_squared_distance(X))).fit(X, y) for width in self.widths]
        return self

    def score(self, X: np.ndarray, y: np.ndarray) -> float:
        return max(model.score(X, y) for model in self.models)


def mean_squared_distance(X: np.ndarray) -> float:
    return 2 * float(X.var(axis=0).sum())


# Ours, and what it is held against.
PAIRS: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
    "rbf": (partial(RobustSVC, radius=0.05), partial(SVCOnEach, 19, [1])),
    "linear": (
        partial(RobustSVC, radius=0.05, kernel="linear"),
        partial(LinearSVC, multi_class="crammer_singer", max_iter=10**6, random_state=0),
    ),
    "mkl": (MKLClassifier, partial(SVCOnEach, 2, BANK_WIDTHS)),
}
LONG_FITS = {
    "`RobustSVC()`": (RobustSVC, "letter", 20_000),
    "`RobustSVC(kappa=0.4)`": (partial(RobustSVC, kappa=0.4), "pendigits", 10_992),
    "`RobustSVC(r_a=0.999)`": (partial(RobustSVC, r_a=0.999), "satimage", 6435),
    "`MKLClassifier()`": (MKLClassifier, "letter", 10_000),
    "`MKLClassifier(C=100)`": (partial(MKLClassifier, C=100), "satimage", 6435),
}


def in_turns(
    works: Sequence[Callable[[], Any]], clock: Callable[[], float] = time.process_time, most_seconds: float = 4
) -> list[tuple[float, Any]]:
    """Each work's median time and last result, after one untimed run of the first, which may have to load its code."""
    works[0]()
    times: list[list[float]] = [[] for _ in works]
    while len(times[0]) < _TURNS and sum(map(sum, times)) < most_seconds:
        results = []
        for work, taken in zip(works, times, strict=True):
            start = clock()
            results.append(work())
            taken.append(clock() - start)
    return list(zip(map(median, times), results, strict=True))


def fit_pair(kind: str, name: str) -> Measured:
    """Our fit, with the baseline's in ``extra``, and both times to predict the held-out rows."""
    warnings.simplefilter("error", ConvergenceWarning)
    data = fold(name, DATASETS[name])
    X, y, test = data.train.features, data.train_labels, (data.test.features, data.test_labels)
    (ours_time, ours), (their_time, theirs) = in_turns([lambda make=make: make().fit(X, y) for make in PAIRS[kind]])
    # Of a bank's models, the one that predicts soonest.
    rivals = getattr(theirs, "models", [theirs])
    our_time, *others = (time for time, _ in in_turns([partial(model.predict, test[0]) for model in (ours, *rivals)]))
    baseline = Measured(seconds=their_time, accuracy=theirs.score(*test))
    extra = {"baseline": baseline, "predicting": (our_time, min(others))}
    return Measured(seconds=ours_time, accuracy=ours.score(*test), status=ours.status_, extra=extra)


def elapsed_fit(make: Callable[[], Any], name: str, rows: int) -> Measured:
    data = fold(name, rows)
    fit = partial(make().fit, data.train.features, data.train_labels)
    return Measured(seconds=in_turns([fit], time.monotonic)[0][0])


def fits() -> BenchmarkSection:
    results = {kind: [measure(fit_pair, kind, name) for name in DATASETS] for kind in PAIRS}
    fitting = {kind: [trial.seconds / trial.extra["baseline"].seconds for trial in results[kind]] for kind in PAIRS}
    predicting = {kind: [np.divide(*trial.extra["predicting"]) for trial in results[kind]] for kind in ("rbf", "mkl")}
    bounded = [
        ("linear `RobustSVC(radius=0.05)` against `LinearSVC`", fitting["linear"], 1.5),
        ("`MKLClassifier()` against `SVC(C=2)` on each of its kernels", fitting["mkl"], 1 / 1.5),
        ("`RobustSVC.predict` against `SVC.predict`", predicting["rbf"], 1),
        ("`MKLClassifier.predict` against the quickest `SVC.predict`", predicting["mkl"], 1),
    ]
    targets = [
        (work, f"at most {most:.2g}x the time", f"{geometric_mean(ratios):.2f}x", geometric_mean(ratios) <= most)
        for work, ratios, most in bounded
    ]
    names = {"rbf": ("`RobustSVC`", "`SVC`"), "linear": ("`RobustSVC`, linear", "`LinearSVC`")}
    names["mkl"] = ("`MKLClassifier`", "`SVC` on each")
    rows = []
    for kind, (ours, theirs) in names.items():
        rows += [
            [ours, *map(cell, results[kind])],
            [theirs, *(cell(trial.extra["baseline"]) for trial in results[kind])],
        ]
    header = ["", *(f"{name}, {count:,} rows" for name, count in DATASETS.items())]
    parts = [
        "## Whole fits",
        "From the scaled features to a certified model, at the default `tol`, on 80% of the rows. The targets are "
        "geometric means of the ratios. `SVC` has the same RBF kernels, and its accuracy on a bank is its best "
        "kernel's. `LinearSVC` is Crammer and Singer's, run until it converges. `RobustSVC` has `radius=0.05`.",
        table(header, rows),
        table(header, [[work, *(f"{ratio:.2f}x" for ratio in ratios)] for work, ratios, _ in bounded]),
    ]
    return BenchmarkSection(targets, "\n\n".join(parts))


def two_cores() -> BenchmarkSection:
    rows, gains = [], []
    for title, case in LONG_FITS.items():
        one = measure(elapsed_fit, *case).seconds
        with patch.dict(os.environ, {name: "2" for name in ONE_THREAD if name.endswith("THREADS")}):
            two = measure(elapsed_fit, *case).seconds
        gains.append(one / two)
        rows.append([f"{title} on {case[1]}, {case[2]:,} rows", seconds(one), seconds(two), f"{gains[-1]:.2f}x"])
    gain = geometric_mean(gains)
    return BenchmarkSection(
        [("long fits on two cores against one", "1.6x", f"{gain:.2f}x", gain >= 1.6)],
        f"## Two cores\n\nElapsed time.\n\n{table(['fit', 'one core', 'two cores', 'gain'], rows)}",
    )
