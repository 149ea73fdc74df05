"""``MKLClassifier`` on one RBF kernel and on unchecked matrices, and linear fits on sparse rows."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
from documents import documents
from page import table
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.svm import SVC, LinearSVC
from speed_cases import Measured, fold
from speed_fits import BANK_WIDTHS, DATASETS, SVCOnEach, in_turns, mean_squared_distance
from speed_runs import BenchmarkSection, cell, measure

from marginbench import MKLClassifier, RobustSVC

_SMALL = ("vehicle", "digits", "segment")
_COSTS, _WIDTHS = (0.1, 10, 100, 1000), (0.25, 1)
_HELD_OUT = 2000
# Each linear model, and the C at which ``LinearSVC`` is regularised alike.
_LINEAR: dict[str, tuple[Callable[[], Any], int]] = {
    "MKLClassifier()": (partial(MKLClassifier, kernels="linear"), 1),
    "RobustSVC(radius=0)": (partial(RobustSVC, kernel="linear", r_a=1, radius=0), 10),
    "RobustSVC(radius=0.05)": (partial(RobustSVC, kernel="linear", r_a=1, radius=0.05), 10),
}


def _beside(ours: Callable[[], Any], theirs: Callable[[], Any], test: Any, labels: np.ndarray) -> Measured:
    """Our fit, with the baseline's in ``extra``."""
    warnings.simplefilter("error", ConvergenceWarning)
    (our_time, model), (their_time, rival) = in_turns([ours, theirs])
    baseline = Measured(seconds=their_time, accuracy=rival.score(test, labels))
    return Measured(
        seconds=our_time, accuracy=model.score(test, labels), status=model.status_, extra={"baseline": baseline}
    )


def _ratio(result: Measured) -> float:
    return result.seconds / result.extra["baseline"].seconds if result.extra else math.inf


def _cells(result: Measured) -> list[str]:
    return [cell(result), cell(result.extra.get("baseline", result)), f"{_ratio(result):.2f}x"]


def one_kernel_fits(name: str) -> Measured:
    """Each width and C, in ``extra``."""
    data, fits = fold(name, DATASETS[name]), {}
    X, y = data.train.features, data.train_labels
    for width in _WIDTHS:
        for c in _COSTS:
            ours = MKLClassifier(kernels={"type": "rbf", "kappa": width * mean_squared_distance(X)}, C=c)
            works = (partial(model.fit, X, y) for model in (ours, SVCOnEach(2 * c, [width])))
            fits[width, c] = _beside(*works, data.test.features, data.test_labels)
    return Measured(seconds=sum(fit.seconds for fit in fits.values()), extra={"fits": fits})


def one_kernel() -> BenchmarkSection:
    fits = {name: measure(one_kernel_fits, name).extra["fits"] for name in _SMALL}
    ratio, ratios = _ratio(fits["segment"][1, 100]), [_ratio(fit) for each in fits.values() for fit in each.values()]
    work = '`MKLClassifier(kernels="rbf", C=100)` on segment against `SVC(C=200)`'
    rows = [
        [f"{width:g}", f"{c:g}", *("{2}: {0} and {1}".format(*_cells(fits[name][width, c])) for name in _SMALL)]
        for width, c in fits["segment"]
    ]
    about = (
        "`MKLClassifier` on one RBF kernel, and `SVC` on the same at twice the C. A width is a multiple of "
        f"`kappa: scale`. The geometric mean is {geometric_mean(ratios):.2f}x, and the worst {max(ratios):.2f}x."
    )
    return BenchmarkSection(
        [(work, "at most 2x the time", f"{ratio:.2f}x", ratio <= 2)],
        f"## MKL on one kernel\n\n{about}\n\n{table(['width', 'C', *_SMALL], rows)}",
    )


def sparse_fit(name: str, rows: int) -> Measured:
    X, y = documents(rows + _HELD_OUT)
    make, c = _LINEAR[name]
    models = make(), LinearSVC(C=c, multi_class="crammer_singer", random_state=0)
    return _beside(*(partial(model.fit, X[:rows], y[:rows]) for model in models), X[rows:], y[rows:])


def sparse_rows() -> BenchmarkSection:
    targets, rows = [], []
    for name, (_, c) in _LINEAR.items():
        results = {count: measure(sparse_fit, name, count) for count in (4000, 16_000)}
        small, large = map(_ratio, results.values())
        work = f"linear `{name}` on 4,000 and 16,000 sparse rows against `LinearSVC(C={c})`"
        targets.append((work, "at most 2x the time", f"{small:.2f}x and {large:.2f}x", max(small, large) <= 2))
        rows += [[f"`{name}`", f"{count:,}", *_cells(result)] for count, result in results.items()]
    about = "Synthetic documents of 4 topics, each with 100 of 20,000 words. `LinearSVC` is Crammer and Singer's."
    header = ["method", "rows", "its time", "`LinearSVC`", "ratio"]
    return BenchmarkSection(targets, f"## Linear kernels on sparse rows\n\n{about}\n\n{table(header, rows)}")


class SVCOnEachMatrix:
    """One ``SVC`` for each precomputed kernel, along the last axis of X. Its score is the best one's."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> "SVCOnEachMatrix":
        self.models = [SVC(C=2, kernel="precomputed").fit(X[:, :, k], y) for k in range(X.shape[2])]
        return self

    def score(self, X: np.ndarray, y: np.ndarray) -> float:
        return max(model.score(X[:, :, k], y) for k, model in enumerate(self.models))


def unchecked_fit(name: str, whole_matrices: bool) -> Measured:
    data = fold(name, DATASETS[name])
    X, y = data.train.features, data.train_labels
    kappas = BANK_WIDTHS[:, None, None] * mean_squared_distance(X)
    train, test = (np.exp(euclidean_distances(rows, X, squared=True) / -kappas) for rows in (X, data.test.features))
    variances = 1 - train.mean(axis=(1, 2), keepdims=True)
    train, test = (np.moveaxis(matrices / variances, 0, 2) for matrices in (train, test))
    train = train if whole_matrices else np.ascontiguousarray(train)
    models = MKLClassifier(kernels="precomputed", check_kernels=False), SVCOnEachMatrix()
    return _beside(*(partial(model.fit, train, y) for model in models), test, data.test_labels)


def unchecked_matrices() -> BenchmarkSection:
    work = '`MKLClassifier(kernels="precomputed", check_kernels=False)` against `SVC` on each'
    targets, rows = [], []
    for layout, whole_matrices in {"`numpy.dstack`": False, "`numpy.moveaxis`": True}.items():
        results = [measure(unchecked_fit, name, whole_matrices) for name in _SMALL]
        ratio = geometric_mean(map(_ratio, results))
        targets.append((f"{work}, from {layout}", "at most 0.5x the time", f"{ratio:.2f}x", ratio <= 0.5))
        rows += [[layout, name, *_cells(result)] for name, result in zip(_SMALL, results, strict=True)]
    about = (
        "The 7 matrices of `rbf_bank`. Both sides get the same array: with the kernels' values side by side in memory, "
        "as from `numpy.dstack`, or with each matrix in one piece, as from `numpy.moveaxis`. The targets are geometric "
        "means, and the accuracy of `SVC` is its best kernel's."
    )
    header = ["X", "data", "`MKLClassifier`", "`SVC` on each", "ratio"]
    return BenchmarkSection(targets, f"## MKL on unchecked matrices\n\n{about}\n\n{table(header, rows)}")
