from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from marginbench._outputs.html import fonts
from marginbench._outputs.html.build import write_report
from marginbench._store.migration import upgraded_record
from marginbench._store.results import Results, configurations_frame, row_table
from marginbench._store.row_table import RowTable

_METHODS = (
    {"formulation": "robust_ipm", "family": "robust", "r_a": 0.7, "tol": 1e-4},
    {"formulation": "robust_ipm", "family": "robust", "r_a": 0.99, "tol": 1e-4},
    {"formulation": "mkl_newton", "family": "mkl", "r_a": 1, "tol": 1e-3},
    {"formulation": "qcqp_unfolded", "family": "mkl", "solver": "scs", "r_a": 1, "tol": 1e-3},
)


def _planned(datasets, noises, sizes):
    for dataset, noise, method in product(datasets, noises, _METHODS):
        radius = noise if method["family"] == "robust" else None
        yield {**method, "dataset": dataset, "noise": noise, "radius": radius, "kernel": "rbf_bank", "planned": 5}
    for size in sizes:
        yield {**_METHODS[-1], "dataset": "synthetic", "axis": "examples", "size": size, "planned": 2}


def _solved(labels, number, rng):
    slow, size = labels["formulation"] == "qcqp_unfolded", labels.get("size", 10)
    accuracy = 0.5 + 0.4 * labels["r_a"] ** 20 - 0.1 * slow - 0.1 * labels.get("noise", 0) + rng.normal(0, 0.005)
    return {
        **labels,
        "key": f"{labels['configuration']}-{number}",
        **({"repeat": number, "fold": 0} if "size" in labels else {"repeat": 0, "fold": number}),
        "problem": repr([labels.get(name) for name in ("dataset", "noise", "r_a", "size")] + [number]),
        "status": "solved",
        "accuracy": accuracy,
        "certified_accuracy": accuracy / 2 if labels["family"] == "robust" else None,
        "gap": -1e-9,
        "n_train": 80,
        "n_test": 20,
        "solve_seconds": (seconds := (1e-3 if slow else 1e-5) * size**2 * rng.lognormal(0, 0.1)),
        "fit_seconds": 0.002 + seconds,
        "limit_seconds": 600,
        "kernel_weights": {"narrow": 0.25, "wide": 0.75} if labels["family"] == "mkl" else None,
        "trace": None if slow else [[0.001, 0.5], [0.002, 0.01], [0.003, 0.0]],
        "cpu": "Xeon",
        "host": "node1",
    }


@pytest.fixture(scope="session")
def sweep():
    """Simulated results. ``failures`` maps a row's position to what it recorded in place of a model."""

    def make(folder, *, datasets=("iris",), noises=(0,), sizes=(), failures=None, recorded=None, config=None):
        rng = np.random.default_rng(0)
        planned = [{**own, "configuration": f"c{place}"} for place, own in enumerate(_planned(datasets, noises, sizes))]
        rows = [_solved(labels, number, rng) for labels in planned for number in range(labels["planned"])]
        lost = ("accuracy", "certified_accuracy", "gap", "solve_seconds", "fit_seconds", "kernel_weights", "trace")
        for place, outcome in (failures or {}).items():
            rows[place] |= dict.fromkeys(lost) | outcome
        return Results(
            folder=folder,
            sweep_id="sweep",
            config=config or {"folds": 5},
            environment={"python": "3.11.7", "versions": {"scs": "3.2.7"}},
            datasets={name: {"rows": 100, "class_names": ["a", "b"], "digest": name, "notes": []} for name in datasets},
            configurations=configurations_frame(planned),
            table=row_table(map(upgraded_record, rows[:recorded])),
        )

    return make


@pytest.fixture(scope="session")
def scored():
    """Results from each fold's accuracy, by (dataset, method) or (dataset, method, noise). None is an error."""

    def make(folder, accuracies, **more):
        planned, rows = [], []
        for place, ((dataset, method, *noise), folds) in enumerate(accuracies.items()):
            level = noise[0] if noise else 0
            labels = {"dataset": dataset, "formulation": method, "family": "classifier", "configuration": f"c{place}"}
            planned.append({**labels, "noise": level, "attack_radius": level, "planned": len(folds)})
            for fold, accuracy in enumerate(folds):
                outcome = {"status": "error", "message": f"ValueError: {method} cannot fit"}
                if accuracy is not None:
                    outcome = {"status": "uncertified", "accuracy": accuracy}
                    outcome |= dict.fromkeys(("solve_seconds", "fit_seconds"), 0.01 * (1 + place % 7))
                    outcome |= {name: compute(method, accuracy) for name, compute in more.items()}
                sizes = {"n_train": 200 * (len(folds) - 1), "n_test": 200}
                rows.append({**planned[-1], "key": f"c{place}-{fold}", "repeat": 0, "fold": fold, **sizes, **outcome})
        tables = {"configurations": configurations_frame(planned), "table": row_table(map(upgraded_record, rows))}
        return Results(folder=folder, sweep_id="sweep", config={}, environment={}, datasets={}, **tables)

    return make


@pytest.fixture(scope="session")
def edited():
    """Results with other values in columns of their rows and configurations, as ``DataFrame.assign`` takes them."""

    def make(results, **columns):
        labels = {name: value for name, value in columns.items() if name in results.configurations}
        table = RowTable([results.rows.assign(**columns)])
        return replace(results, configurations=results.configurations.assign(**labels), table=table)

    return make


@pytest.fixture(scope="session")
def installed_fonts():
    """The font files that the machine seems to have, so that no test depends on those that it does have."""
    paths = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.font_manager.findSystemFonts", lambda: paths)
        fonts.fallback_fonts.cache_clear()
        yield paths


@pytest.fixture(scope="session")
def hostile():
    return "=<script>document.title='x'</script> $\\bad$ [red]|&% 葡萄"


@pytest.fixture(scope="session")
def full_report(sweep, hostile, installed_fonts, tmp_path_factory):
    """A report in which every section applies, made as a large sweep's is: from parts, which are never all loaded."""
    failures = {
        0: {"status": "error", "message": "ValueError: <img src=x>", "traceback": "Traceback\n  </pre> in solve"},
        -1: {"status": "timeout", "message": "over 600 s"},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("marginbench._store.results.PART_ROWS", 70)
        patch.delattr("marginbench._store.row_table.RowTable.whole")
        results = sweep(
            tmp_path_factory.mktemp("report") / "it's mine",
            datasets=("iris", "wine", hostile),
            noises=(0, 0.3),
            sizes=(10, 20, 40, 80, 160, 320),
            failures=failures,
            config={"tracking": {"uri": "https://me:secret@tracking.example/"}},
        )
        return write_report(results)
