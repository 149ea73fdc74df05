"""Runs the tuned solvers beside their baselines and writes reports/speed.md. Run it on a quiet machine.

With sections named, it prints those and writes nothing.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import pandas as pd
import speed_cases as cases
from page import installed, provenance, seconds, table, verdict
from speed_commands import commands, first_fits
from speed_conic import mkl, robust, smooth_losses
from speed_fits import fits, two_cores
from speed_large import hard_cases, million, mkl_large, sparse_sweep
from speed_mkl import one_kernel, sparse_rows, unchecked_matrices
from speed_radii import radii
from speed_runs import HERE, BenchmarkSection, cell, measure
from speed_search import nested_search
from speed_tables import many_tables

from marginbench.tasks._worker.variables import ONE_THREAD

FIRST_FIT = """
import time; start = time.perf_counter()
import numpy as np, marginbench
x = np.random.default_rng(0).normal(size=(60, 3))
marginbench.{}().fit(x, np.arange(60) % 3)
print(time.perf_counter() - start)
"""


def peers() -> BenchmarkSection:
    ours, svc = measure(cases.mkl, "digits", 1797, 20, "mkl_newton"), measure(cases.svc_on_each, "digits", 1797, 20)
    ratio = svc.seconds / ours.seconds
    targets = [("`mkl_newton` against `SVC` on each of 20 kernels", "1x", f"{ratio:.2f}x", ratio >= 1)]
    rows = [["1,797 rows, 20 kernels", "`mkl_newton`", cell(ours), ""], ["", "`SVC` on each", cell(svc), ""]]
    ours, svc = measure(cases.mkl, "digits", 1438, 10, "mkl_newton"), measure(cases.svc_on_each, "digits", 1438, 10)
    rows += [
        ["1,438 rows, 10 kernels", "`mkl_newton`", cell(ours), f"{ours.peak_mb:,.0f}"],
        ["", "`SVC` on each", cell(svc), ""],
    ]
    work, measured, met = "`mkl_newton` against EasyMKL", "not run: MKLpy is not installed", False
    if installed("MKLpy"):
        learners = {"`SVC`": True, "its default": False}
        tried = {name: measure(cases.easy_mkl, "digits", 1438, 10, with_svc=svc) for name, svc in learners.items()}
        rows += [
            ["", f"EasyMKL, {name} as learner", cell(trial), f"{trial.peak_mb:,.0f}"] for name, trial in tried.items()
        ]
        name, easy = min(tried.items(), key=lambda pair: pair[1].seconds)
        ratio, share = easy.seconds / ours.seconds, ours.peak_mb / easy.peak_mb
        work = f"{work} with {name} as learner"
        measured, met = f"{ratio:.0f}x, at {share:.2f} of its memory", ratio >= 30 and share <= 0.2
    return BenchmarkSection(
        [*targets, (work, "30x, at 0.2 of its memory", measured, met)],
        "## mkl_newton against peers\n\nOn digits, from the same precomputed kernels. The peers solve different "
        "problems, to their own tolerances: `SVC` learns no weights and trains one-against-one (its accuracy is the "
        "best kernel's), and EasyMKL maximises a distance between class hulls, one-against-rest. A peak is the whole "
        f"process's, with the kernels and libraries.\n\n{table(['problem', 'method', 'time', 'peak MB'], rows)}",
    )


def components() -> BenchmarkSection:
    ours, full = (measure(cases.components, "satimage", 6435, 0.99, method) for method in ("ours", "eigh"))
    leading = measure(cases.components, "satimage", 6435, 0.99, "eigsh", full.extra["count"])
    ratio = full.seconds / ours.seconds
    excess = ours.extra["count"] / full.extra["count"] - 1
    rows = [
        [name, seconds(result.seconds), result.extra["count"], f"{result.extra['r_t']:.6f}"]
        for name, result in (("ours", ours), ("full `eigh`", full), ("`eigsh`, told S", leading))
    ]
    measured = f"{ratio:.0f}x ({leading.seconds / ours.seconds:.1f}x against `eigsh`), {excess:.0%} more components"
    met = ratio >= 10 and excess <= 0.05 and ours.extra["r_t"] >= 0.99
    return BenchmarkSection(
        [("components against full `eigh`", "10x, at most 5% more components", measured, met)],
        "## Components\n\nsatimage, 6,435 rows, R_a = 0.99, the kernel's time included. SciPy's `eigsh` finds only "
        "the leading components, but has to be told how many.\n\n" + table(["method", "time", "S", "R_t"], rows),
    )


def paths() -> BenchmarkSection:
    targets, rows = [], []
    for parameter, name, n in (("C", "digits", 1438), ("radius", "segment", 1848)):
        warm, cold = (measure(cases.path, name, n, parameter, warm=warm) for warm in (True, False))
        ratio = cold.seconds / warm.seconds
        targets.append(
            (
                f"a warm path of 10 values of {parameter} against cold fits",
                "2x",
                f"{ratio:.1f}x",
                ratio >= 2 and warm.status == "solved",
            )
        )
        rows.append([f"{parameter} on {name}, {n:,} rows", cell(warm), cell(cold)])
    return BenchmarkSection(
        targets,
        "## Paths\n\nTen fits of an estimator at its defaults, with C from 0.1 to 100 or radius from 0.02 to 0.2. "
        "`warm_start=True` reuses the kernels and components as well as the last solution.\n\n"
        + table(["path", "warm", "cold"], rows),
    )


def start_up() -> BenchmarkSection:
    def first_fit(estimator: str) -> float:
        command = [sys.executable, "-c", FIRST_FIT.format(estimator)]
        return median(float(subprocess.check_output(command)) for _ in range(5))

    slowest = max(first_fit("RobustSVC"), first_fit("MKLClassifier"))
    return BenchmarkSection(
        [("a new process's first fit, imports included", "under 2 s", seconds(slowest), slowest < 2)], ""
    )


def _rows_of(sweep: str) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "marginbench", "run", str(HERE / sweep), f"output='{folder}'"]
        subprocess.run(command, stdout=sys.stderr, check=False)
        return pd.read_csv(Path(folder, "results.csv"))


def reliability() -> BenchmarkSection:
    rows = pd.concat(map(_rows_of, ("reliability.yaml", "reliability_routes.yaml")), ignore_index=True)
    # Every objective is some model's, so none can be below the optimum.
    best = rows.groupby("problem")["objective"].transform("min")
    solved = rows["status"].isin(["solved", "infeasible"])
    false = int((solved & (rows["objective"] - best > rows["tol"] * rows["objective"])).sum())
    counts = pd.crosstab([rows["formulation"], rows["loss"].fillna("hinge"), rows["tol"]], rows["status"])
    lines = [
        [f"`{name}`", loss, f"{tol:g}", *line]
        for (name, loss, tol), line in zip(counts.index, counts.to_numpy(), strict=True)
    ]
    measured = f"{solved.mean():.2%} of {len(rows):,}, {false} false"
    return BenchmarkSection(
        [
            (
                "solves that end `solved`, or prove a hard margin `infeasible`",
                "99.5%, none falsely",
                measured,
                solved.mean() >= 0.995 and not false,
            )
        ],
        "## Reliability\n\nThe sweep [reliability.yaml](benchmarks/reliability.yaml): every shipped dataset, cut to "
        "400 rows, on components and on the whole kernel, "
        "with C from 1e-3 to 1e4, nu from 0.001 to 0.99, radii from 0 to one that fuses every pair, and "
        "near-singular kernels; with and without class weights; and on 100 classes, and with 30% wrong labels. "
        "[reliability_routes.yaml](benchmarks/reliability_routes.yaml) adds 1,600 rows, sparse rows and hard margins. "
        "A claim is false if another solve of the same problem beats it by more than "
        "`tol`.\n\n" + table(["solver", "loss", "tol", *counts.columns], lines),
    )


SECTIONS = {
    f.__name__: f
    for f in (
        *(many_tables, fits, one_kernel, sparse_rows, unchecked_matrices, two_cores, radii),
        *(nested_search, first_fits, commands),
        *(robust, mkl, smooth_losses, peers, hard_cases, sparse_sweep, million, mkl_large),
        *(components, paths, start_up, reliability),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    chosen = parser.parse_args().sections
    os.environ.update(ONE_THREAD)
    start = time.monotonic()
    sections = [SECTIONS[name]() for name in chosen or SECTIONS]
    targets = [[*cells, verdict(met)] for section in sections for *cells, met in section.targets]
    parts = [
        "# Speed",
        "How fast are the two tuned solvers, `robust_ipm` and `mkl_newton`, and the estimators around them, "
        "`RobustSVC` and `MKLClassifier`? They are set beside scikit-learn, and beside the papers' own "
        "[formulations](../docs/formulations.md), which run through CVXPY. A target that is a bare factor, such "
        "as 400x, is how many times as fast ours should be.",
        table(["work", "target", "measured", ""], targets),
        "Unless a section says otherwise, times are CPU time on one thread, the median where the work is short enough "
        "to repeat. A *solve's* time, unlike a *fit's*, leaves out kernels, CVXPY's building and the certificate, and "
        "both sides of a pair reach the same certified gap. "
        "Accuracy stands in brackets: on up to 2,000 held-out rows, or on training rows where the whole dataset "
        "trains. The solvers' exponents are in [complexity.md](complexity.md), beside the published ones.",
        *filter(None, (section.text for section in sections)),
        provenance("python reports/benchmarks/speed.py", ["MKLpy", "torch"])
        + f" It took {(time.monotonic() - start) / 60:.0f} minutes.",
    ]
    print(page := "\n\n".join(parts))
    if not chosen:
        (HERE.parent / "speed.md").write_text(page + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
