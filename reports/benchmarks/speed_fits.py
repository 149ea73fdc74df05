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
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.svm import SVC, LinearSVC
from speed_cases import Measured, fold
from speed_runs import BenchmarkSection, cell, measure

from marginbench import MKLClassifier, RobustSVC
from marginbench.tasks._families._base.certified import CertifiedFamily
from marginbench.tasks._worker.variables import ONE_THREAD

# Each dataset with 80% of its rows.
DATASETS = {"vehicle": 676, "yeast": 1187, "digits": 1437, "segment": 1848, "satimage": 5148, "pendigits": 8793}
BANK_WIDTHS = 2.0 ** np.arange(-4, 3)
# The two sides of a pair take turns, so that a drift in the machine's speed falls on both.
_TURNS, _TURNS_SECONDS = 7, 10.0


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
        partial(RobustSVC, radius=0.05, kernel="linear", r_a=1),
        partial(LinearSVC, multi_class="crammer_singer", max_iter=10**6, random_state=0),
    ),
    "mkl": (MKLClassifier, partial(SVCOnEach, 2, BANK_WIDTHS)),
}


def in_turns(
    works: Sequence[Callable[[], Any]], clock: Callable[[], float] = time.process_time
) -> list[tuple[float, Any]]:
    """Each work's median time and last result, after one untimed run of the first, which may have to load its code."""
    works[0]()
    times: list[list[float]] = [[] for _ in works]
    while len(times[0]) < _TURNS and sum(map(sum, times)) < _TURNS_SECONDS:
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


def elapsed_fit(kind: str, name: str) -> Measured:
    data = fold(name, DATASETS[name])
    ((elapsed, _),) = in_turns([lambda: PAIRS[kind][0]().fit(data.train.features, data.train_labels)], time.monotonic)
    return Measured(seconds=elapsed)


def precomputed_fit(name: str) -> Measured:
    """``MKLClassifier`` on the matrices of ``rbf_bank``, with the time of its solve in ``extra``."""
    data = fold(name, DATASETS[name])
    X, solves = data.train.features, []
    kappas = BANK_WIDTHS * mean_squared_distance(X)
    train, test = (euclidean_distances(rows, X, squared=True)[:, :, None] / -kappas for rows in (X, data.test.features))
    for exponents in (train, test):
        np.exp(exponents, out=exponents)  # in place, since the largest takes 4 GB
    variances = 1 - train.mean(axis=(0, 1))
    train /= variances
    solve = CertifiedFamily.solve

    def recorded(*arguments: Any, **options: Any) -> Any:
        solves.append((certified := solve(*arguments, **options)).solve_seconds)
        return certified

    with patch.object(CertifiedFamily, "solve", recorded):
        ((whole, model),) = in_turns([lambda: MKLClassifier(kernels="precomputed").fit(train, data.train_labels)])
    accuracy = model.score(test / variances, data.test_labels)
    return Measured(seconds=whole, accuracy=accuracy, status=model.status_, extra={"solve": median(solves[1:])})


def fits() -> BenchmarkSection:
    results = {kind: [measure(fit_pair, kind, name) for name in DATASETS] for kind in PAIRS}
    matrices = [measure(precomputed_fit, name) for name in DATASETS]
    fitting = {kind: [trial.seconds / trial.extra["baseline"].seconds for trial in results[kind]] for kind in PAIRS}
    predicting = {kind: [np.divide(*trial.extra["predicting"]) for trial in results[kind]] for kind in ("rbf", "mkl")}
    checking = [trial.seconds / trial.extra["solve"] for trial in matrices]
    bounded = [
        ("`RobustSVC(radius=0.05)` against `SVC(C=19)`", fitting["rbf"], 4),
        ("the same, linear, against `LinearSVC`", fitting["linear"], 1.5),
        ("`MKLClassifier()` against `SVC(C=2)` on each of its kernels", fitting["mkl"], 1 / 1.5),
        ("a fit on precomputed kernels against its own solve", checking, 3),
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
    rows += [
        ["`MKLClassifier`, precomputed", *map(cell, matrices)],
        ["its solve", *(seconds(trial.extra["solve"]) for trial in matrices)],
    ]
    header = ["", *(f"{name}, {count:,} rows" for name, count in DATASETS.items())]
    parts = [
        "## Whole fits",
        "From the scaled features to a certified model, at the default `tol`, on 80% of the rows. The targets are "
        "geometric means of the ratios. `SVC` has the same RBF kernels, and its accuracy on a bank is its best "
        "kernel's. `LinearSVC` is Crammer and Singer's, run until it converges. The precomputed kernels are those of "
        "`rbf_bank`, and most of the rest of that fit proves them positive semidefinite.",
        table(header, rows),
        table(header, [[work, *(f"{ratio:.2f}x" for ratio in ratios)] for work, ratios, _ in bounded]),
        "Elapsed time with one thread, over that with two. Each is in a process of its own.",
        table(header, [[names[kind][0], *(f"{_gain(kind, name):.2f}x" for name in DATASETS)] for kind in PAIRS]),
    ]
    return BenchmarkSection(targets, "\n\n".join(parts))


def _gain(kind: str, name: str) -> float:
    one = measure(elapsed_fit, kind, name)
    with patch.dict(os.environ, {name: "2" for name in ONE_THREAD if name.endswith("THREADS")}):
        return one.seconds / measure(elapsed_fit, kind, name).seconds
