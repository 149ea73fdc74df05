"""The hard cases, and the largest sizes."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from documents import documents
from page import seconds, table
from sklearn.datasets import dump_svmlight_file, make_blobs
from sklearn.preprocessing import minmax_scale
from speed_cases import Measured, fold
from speed_fits import BANK_WIDTHS, SVCOnEach
from speed_runs import BenchmarkSection, cell, measure

from marginbench import MKLClassifier, RobustSVC
from marginbench.tasks._common.clock import cpu_seconds
from marginbench.tasks._data.synthetic import synthetic
from marginbench.tasks._worker import host

_HELD_OUT = 2000

# Features and labels to train on, and then to test on.
Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def blobs() -> Split:
    X, y = make_blobs(1600, 10, centers=100, cluster_std=3, random_state=0)
    X = minmax_scale(X, (-1, 1))
    return X[:800], y[:800], X[800:], y[800:]


def wrong_labels(name: str) -> Split:
    """3,000 rows, of which 30% are given another class."""
    data, random = fold(name, 3000), np.random.default_rng(0)
    y, classes = data.train_labels.copy(), data.train_labels.max() + 1
    wrong = random.permutation(len(y))[:900]
    y[wrong] = (y[wrong] + random.integers(1, classes, len(wrong))) % classes
    return data.train.features, y, data.test.features, data.test_labels


def synthetic_rows(rows: int) -> Split:
    dataset = synthetic(examples=rows + _HELD_OUT, classes=10, seed=0)
    X = minmax_scale(dataset.features, (-1, 1))
    return X[:rows], dataset.labels[:rows], X[rows:], dataset.labels[rows:]


def one_fit(make: Callable[[], Any], split: Callable[[], Split]) -> Measured:
    X, y, *test = split()
    start = cpu_seconds()  # which leaves out loading compiled code
    model = make().fit(X, y)
    spent, peak = cpu_seconds() - start, host.peak()
    status = getattr(model, "status_", "uncertified")
    return Measured(seconds=spent, accuracy=model.score(*test), status=status, peak_mb=peak)


def hard_cases() -> BenchmarkSection:
    tight, loose = (measure(one_fit, partial(RobustSVC, tol=tol), blobs) for tol in (1e-6, 1e-4))
    ratio, work = tight.seconds / loose.seconds, "`RobustSVC(tol=1e-6)` on 100 classes against the same at `tol=1e-4`"
    met = ratio <= 3 and tight.peak_mb < 1000 and tight.status == "solved"
    targets = [(work, "at most 3x the time, under 1 GB", f"{ratio:.1f}x, {tight.peak_mb / 1e3:.2f} GB", met)]
    rows = [
        _row("800 rows of 100 blobs", "`RobustSVC(tol=1e-6)`", tight),
        _row("", "`RobustSVC(tol=1e-4)`", loose),
    ]
    ratios = []
    for name in ("satimage", "pendigits", "letter"):
        split = partial(wrong_labels, name)
        ours = measure(one_fit, partial(MKLClassifier, C=1e3), split)
        theirs = measure(one_fit, partial(SVCOnEach, 2e3, BANK_WIDTHS), split)
        ratios.append(ours.seconds / theirs.seconds if ours.status == "solved" else np.inf)
        rows += [
            _row(f"{name}, wrong labels", "`MKLClassifier(C=1e3)`", ours),
            _row("", "`SVC(C=2e3)` on each", theirs),
        ]
    work = "`MKLClassifier(C=1e3)` with 30% wrong labels against `SVC` on each kernel"
    targets.append((work, "at most 1x the time", f"{min(ratios):.2f}x to {max(ratios):.2f}x", max(ratios) <= 1))
    about = "Whole fits. The blobs are `make_blobs(1600, 10, centers=100, cluster_std=3, random_state=0)`, scaled. The "
    about += "others are 3,000 rows with 30% of their labels moved to another class, and are tested on true labels."
    return BenchmarkSection(targets, f"## Hard cases\n\n{about}\n\n{table(_HEADER, rows)}")


def million() -> BenchmarkSection:
    make = partial(RobustSVC, radius=0.05, nu=0.05, n_components=100, tol=1e-6)
    small, large = (measure(one_fit, make, partial(synthetic_rows, rows)) for rows in (100_000, 1_000_000))
    ratio = large.seconds / small.seconds
    met = ratio <= 12 and large.peak_mb < 4000 and large.status == "solved"
    measured = f"{ratio:.1f}x, {large.peak_mb / 1e3:.2f} GB"
    rows = [_row("100,000 rows", "`RobustSVC`", small), _row("1,000,000 rows", "`RobustSVC`", large)]
    about = (
        "Whole fits of `RobustSVC(radius=0.05, nu=0.05, n_components=100, tol=1e-6)` on synthetic data of 10 classes."
    )
    return BenchmarkSection(
        [("`RobustSVC`: 1,000,000 rows against 100,000", "at most 12x the time, under 4 GB", measured, met)],
        f"## A million rows\n\n{about}\n\n{table(_HEADER, rows)}",
    )


def mkl_large() -> BenchmarkSection:
    split = partial(synthetic_rows, 100_000)
    ours = measure(one_fit, partial(MKLClassifier, kernels={"type": "rbf_bank", "widths": 5}), split)
    theirs = measure(one_fit, partial(SVCOnEach, 2, np.geomspace(BANK_WIDTHS[0], BANK_WIDTHS[-1], 5)), split)
    ratio = ours.seconds / theirs.seconds
    met = ratio <= 1 and ours.peak_mb < 4000 and ours.status == "solved"
    work = "`MKLClassifier` on 100,000 rows against `SVC` on each of its 5 kernels"
    rows = [_row("100,000 rows", "`MKLClassifier`", ours), _row("", "`SVC(C=2)` on each", theirs)]
    about = (
        "Whole fits on synthetic data of 10 classes. The 5 exact kernels would take 400 GB, and are computed on demand."
    )
    return BenchmarkSection(
        [(work, "at most 1x the time, under 4 GB", f"{ratio:.2f}x, {ours.peak_mb / 1e3:.2f} GB", met)],
        f"## MKL on 100,000 rows\n\n{about}\n\n{table(_HEADER, rows)}",
    )


def sparse_sweep() -> BenchmarkSection:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        dump_svmlight_file(*documents(20_000, 50_000), str(folder / "words.svm"), zero_based=False)
        (folder / "sweep.yaml").write_text(yaml.safe_dump({**_SPARSE_SWEEP, "output": str(folder / "out")}))
        driver_mb = float(subprocess.check_output([sys.executable, "-c", _DRIVER, folder / "sweep.yaml"]).split()[-1])
        results = pd.read_csv(folder / "out" / "results.csv")
    rows = [
        [
            f"`{row.formulation}`",
            row.status,
            seconds(row.prepare_seconds + row.solve_seconds),
            f"{row.accuracy:.1%}",
            f"{row.peak_mb:,.0f}",
        ]
        for row in results.itertuples()
    ]
    peak = max(driver_mb, results["peak_mb"].max())
    met = peak < 2000 and results["status"].isin(["solved", "uncertified"]).all()
    about = (
        "One holdout of a sweep on a LIBSVM file of 20,000 synthetic documents of 4 topics, each with 100 of 50,000 "
        "words. `robust_ipm` has 100 components and `mkl_newton` has `rbf_bank`. "
        f"The driver's peak is {driver_mb:,.0f} MB."
    )
    return BenchmarkSection(
        [("a sweep on 20,000 x 50,000 sparse features", "under 2 GB", f"{peak / 1e3:.2f} GB", met)],
        f"## Sparse features\n\n{about}\n\n"
        + table(["method", "status", "preparing and solving", "accuracy", "peak MB"], rows),
    )


_HEADER = ["data", "method", "time", "peak MB"]
_SPARSE_SWEEP = {
    "datasets": ["words.svm"],
    "formulations": ["robust_ipm", "mkl_newton", {"name": "linear_svc", "_target_": "sklearn.svm.LinearSVC"}],
    "per_formulation": {"robust_ipm": {"n_components": 100}},
    "holdout": 0.2,
    "feature_scaling": "none",
    "cluster": {"workers": 1},
    "tracking": {"enabled": False},
}
_DRIVER = """
import sys, marginbench
from marginbench.tasks._worker import host
marginbench.run(sys.argv[1])
print(host.peak())
"""


def _row(data: str, method: str, result: Measured) -> list[str]:
    return [data, method, cell(result), f"{result.peak_mb:,.0f}"]
