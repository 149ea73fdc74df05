"""Measures the width and the cost of the worst-case bracket, and writes reports/worst_case.md. Use a quiet machine.

It takes about 20 minutes, most of them on letter. With datasets named, it prints their rows and writes nothing.
"""

import argparse
import math
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import pandas as pd
from page import provenance, seconds, table, verdict
from threadpoolctl import threadpool_limits

from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._plan.plan import make_plan
from marginbench.tasks._common.clock import cpu_seconds
from marginbench.tasks._worker.fold_cache import FoldCache
from marginbench.tasks._worker.job import DataPayload, Job
from marginbench.tasks._worker.warm_up import warm_up_job
from marginbench.tasks._worst_case.bracket import bracket

DATASETS = (
    *("iris", "wine", "glass", "ecoli", "dermatology", "vehicle", "vowel"),
    *("yeast", "digits", "segment", "satimage", "pendigits", "letter"),
)
RADII = (0.1, 0.2, 0.3)
TEST_ROWS = 600  # folds are added until they hold this many, or run out
MOST_COST = 3


@dataclass(frozen=True)
class ModelCase:
    """A model as a sweep's overrides give it, and the widest bracket that it should have, in points."""

    name: str
    overrides: str
    target: int


CASES = (
    ModelCase("ordinary, `rbf`", "formulations=robust_ipm radius=0", 3),
    ModelCase("robust, `rbf`", "formulations=robust_ipm radius=0.1", 3),
    ModelCase("MKL, `rbf`", "formulations=mkl_newton kernels=rbf", 3),
    ModelCase("`svc`, `rbf`", "formulations=svc kernels=rbf", 3),
    ModelCase("ordinary, `rbf_bank`", "formulations=robust_ipm radius=0 kernels=rbf_bank n_components=100", 10),
    ModelCase("MKL, `rbf_bank`", "formulations=mkl_newton", 10),
    ModelCase("`svc`, `rbf_bank`", "formulations=svc", 10),
)


def on_fold(job: Job, data: DataPayload) -> Iterator[dict[str, float]]:
    """Fit from nothing, and then score from nothing at each radius."""
    family, start = job.method.family, cpu_seconds()
    fold = FoldCache().fold(job, data)
    built = family.build(job.method, fold.training)
    predictor = family.fit(built).predictor
    fit = cpu_seconds() - start
    for radius in RADII:
        start = cpu_seconds()
        found = bracket(family.attack_target(family.evaluate(built, predictor, fold.test)), radius, seed=0)
        scoring = cpu_seconds() - start
        assert found.certified is not None and found.survived is not None
        counts = {"rows": len(found.survived), "certified": found.certified.sum(), "attacked": found.survived.sum()}
        yield {"radius": radius, "fit": fit, "scoring": scoring, "folds": 1, **counts}


def measure(dataset: str, case: ModelCase) -> pd.DataFrame:
    """A row for each radius, with totals over the folds."""
    (sweep,) = compose([f"datasets={dataset}", *case.overrides.split()])
    plan = make_plan(parse_settings(sweep))
    (configuration,) = plan.configurations
    data = pickle.loads(plan.payloads[configuration.data])
    jobs = [
        configuration.job(fold) for fold in configuration.folds[: math.ceil(TEST_ROWS / configuration.shape.n_test)]
    ]
    list(on_fold(warm_up_job(jobs[0].method), DataPayload(dataset=None)))
    FoldCache().fold(jobs[0], data)  # imports what splits the rows
    totals = pd.DataFrame([row for job in jobs for row in on_fold(job, data)]).groupby("radius").sum()
    return totals.assign(
        width=100 * (totals["attacked"] - totals["certified"]) / totals["rows"],
        cost=totals["scoring"] / totals["fit"],
        dataset=dataset,
        case=case.name,
    ).reset_index()


def details(results: pd.DataFrame) -> str:
    def cell(row: dict) -> str:
        low, high = (100 * row[side] / row["rows"] for side in ("certified", "attacked"))
        return f"{low:.1f} to {high:.1f} ({row['cost']:.1f}x)"

    rows = [
        [*names, seconds(part["fit"].sum() / part["folds"].sum()), *map(cell, part.to_dict("records"))]
        for names, part in results.groupby(["dataset", "case"], sort=False)
    ]
    return table(["dataset", "model", "fit", *(f"radius {radius}" for radius in RADII)], rows)


def targets(results: pd.DataFrame) -> str:
    def worst(part: pd.DataFrame, column: str, limit: float, unit: str) -> str:
        row, beyond = part.loc[part[column].idxmax()], (part[column] > limit).sum()
        misses = f" in {beyond} of {len(part)}" if beyond else ""
        return f"{row[column]:.1f}{unit} ({row['dataset']}, {row['radius']}): {verdict(not beyond)}{misses}"

    rows = [
        [
            case.name,
            case.target,
            f"{part['width'].mean():.1f}",
            worst(part, "width", case.target, ""),
            f"{geometric_mean(part['cost']):.2f}x",
            worst(part, "cost", MOST_COST, "x"),
        ]
        for case in CASES
        for part in [results[results["case"] == case.name]]
    ]
    return table(
        ["model", "target", "mean width", "widest", "typical cost", f"highest cost, target {MOST_COST}x"], rows
    )


def page(results: pd.DataFrame) -> str:
    parts = [
        "# The worst-case bracket: its width and its cost",
        "Accuracy under the worst attack within a radius cannot be computed exactly. A sweep gives a proved figure\n"
        "below it (certified) and a found one above it (attacked), called the [bracket](../docs/worst-case.md).\n"
        "How many points apart are the two, and what do they cost?",
        f"Each model has a sweep's defaults and no noise, on as many of the 10 folds as hold {TEST_ROWS} test rows.\n"
        "The robust model has `radius=0.1`, and the ordinary one on `rbf_bank` has 100 components.\n\n"
        "The cost is the CPU time of scoring at one radius, over that of the same model's whole fit in the same\n"
        "process, on one thread. The fit is the fold, its kernels, the solve and its certificate. Scoring is the\n"
        "predictions, the attack and the bound. Neither reuses anything from another fit or radius. The typical cost\n"
        "is a geometric mean.",
        "## Targets",
        targets(results),
        "## Every case",
        "Certified to attacked accuracy in %, and the cost.",
        details(results),
        provenance("python reports/benchmarks/worst_case.py", ()),
    ]
    return "\n\n".join(parts) + "\n"


def main(datasets: Sequence[str]) -> None:
    measured = []
    for dataset in datasets or DATASETS:
        measured.append(pd.concat([measure(dataset, case) for case in CASES], ignore_index=True))
        print(details(measured[-1]), flush=True)
    if not datasets:
        Path(__file__).resolve().parents[1].joinpath("worst_case.md").write_text(
            page(pd.concat(measured, ignore_index=True)), encoding="utf-8"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*")
    with threadpool_limits(1):
        main(parser.parse_args().datasets)
