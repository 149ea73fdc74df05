import pytest

from marginbench._store.columns import LABELS
from marginbench._store.migration import upgraded_record
from marginbench._store.results import Results, configurations_frame, row_table

_ROW = {
    "dataset": "iris",
    "formulation": "qcqp_unfolded",
    "family": "mkl",
    "status": "solved",
    "accuracy": 0.9,
    "n_train": 90,
    "n_test": 10,
    "n_classes": 3,
    "n_kernels": 3,
    "cpu": "Xeon",
    "repeat": 0,
    "fold": 0,
}


@pytest.fixture
def results_of(tmp_path):
    """Results from rows that give only what matters. A row whose status is None is planned and has not run."""

    def make(rows, *, config=None, datasets=None, candidates=None):
        configurations, recorded = {}, []
        for number, given in enumerate(rows):
            row = {**_ROW, "key": f"{number:08x}", **given}
            if row["status"] not in ("solved", "inaccurate", "uncertified"):
                row["accuracy"] = None
            labels = {name: row.get(name) for name in LABELS if name not in (row.get("selected") or ())}
            entry = {**labels, "configuration": f"c{len(configurations)}", "planned": 0}
            entry = configurations.setdefault(tuple(labels.values()), entry)
            entry["planned"] += 1
            if row["status"]:
                recorded.append({**row, "configuration": entry["configuration"]})
        return Results(
            folder=tmp_path,
            sweep_id="sweep",
            config=config or {},
            environment={},
            datasets=datasets or {},
            configurations=configurations_frame(configurations.values()),
            table=row_table(map(upgraded_record, recorded)),
            candidates={entry["configuration"]: candidates for entry in configurations.values() if candidates},
        )

    return make


@pytest.fixture
def series():
    """The rows of one scaling series, whose solve time is ``seconds(size)``."""

    def make(seconds, *, sizes=(20, 40, 80, 160, 320), repeats=3, axis="examples", **labels):
        column = {"examples": "n_train", "classes": "n_classes", "kernels": "n_kernels"}[axis]
        return [
            {"axis": axis, "size": size, column: size, "repeat": repeat, "solve_seconds": seconds(size), **labels}
            for size in sizes
            for repeat in range(repeats)
        ]

    return make
