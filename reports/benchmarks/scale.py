"""Measures the pipeline's own cost beside its peers' and writes reports/scale.md. Run it on a quiet machine."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import scale_peers
import yaml
from page import installed, provenance, seconds, table, verdict

from marginbench._run.cluster.task import BATCH_SECONDS

TRIVIAL = {"_target_": "sklearn.dummy.DummyClassifier"}
SMALL = {"_target_": "sklearn.naive_bayes.GaussianNB"}
BURNER = """
import time
from sklearn.dummy import DummyClassifier

class Burner(DummyClassifier):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def fit(self, X, y):
        end = time.process_time() + self.seconds
        while time.process_time() < end:
            pass
        return super().fit(X, y)
"""


@dataclass(frozen=True, kw_only=True)
class Ran:
    """One whole command. The driver's process holds the scheduler too."""

    solves: int
    wall: float
    driver_cpu: float
    driver_mb: float

    def each_beyond(self, smaller: "Ran") -> float:
        """Wall time for each further solve, which leaves out start-up."""
        return (self.wall - smaller.wall) / (self.solves - smaller.solves)


def sweep(
    root: Path, solves: int, formulation: object, *, folds: int = 10, workers: int = 2, tracking: bool = False
) -> Ran:
    """Configurations on iris, one for each seed."""
    folder = Path(tempfile.mkdtemp(dir=root))
    (folder / "burner.py").write_text(BURNER)
    config = {
        "datasets": "iris",
        "formulations": [formulation],
        "folds": folds,
        "seed": list(range(solves // folds)),
        "cluster": {"workers": workers},
        "tracking": {"enabled": tracking},
    }
    (folder / "sweep.yaml").write_text(yaml.safe_dump(config))
    start, peak, cpu = time.perf_counter(), 0, 0.0
    driver = psutil.Popen(
        [sys.executable, "-m", "marginbench", "run", "sweep.yaml"], cwd=folder, stdout=subprocess.DEVNULL
    )
    while driver.poll() is None:
        with suppress(psutil.Error):
            peak, cpu = max(peak, driver.memory_info().rss), sum(driver.cpu_times()[:2])
        time.sleep(0.05)
    if driver.returncode:
        raise SystemExit(f"the sweep ended with status {driver.returncode}")
    ran = Ran(solves=solves, wall=time.perf_counter() - start, driver_cpu=cpu, driver_mb=peak / 1e6)
    print(formulation, ran, file=sys.stderr, flush=True)
    return ran


def burner(length: float) -> dict[str, object]:
    return {"_target_": "burner.Burner", "seconds": length}


def size_targets(root: Path) -> tuple[list[tuple[str, str, str, bool]], str]:
    tiny, small, large = (sweep(root, solves, SMALL) for solves in (100, 10_000, 100_000))
    ratio = large.each_beyond(tiny) / small.each_beyond(tiny)
    rows = [
        [f"{r.solves:,}", seconds(r.wall), seconds(r.each_beyond(tiny)), f"{r.driver_mb:,.0f}"] for r in (small, large)
    ]
    targets = [
        (
            "driver's memory at 100,000 fold-solves",
            "under 1 GB",
            f"{large.driver_mb / 1e3:.2f} GB",
            large.driver_mb < 1000,
        ),
        ("time per solve, 100,000 against 10,000", "at most 1.3x", f"{ratio:.2f}x", ratio <= 1.3),
    ]
    return targets, "## Large sweeps\n\nGaussian naive Bayes, without tracking.\n\n" + table(
        ["fold-solves", "wall time", "per solve", "driver's peak MB"], rows
    )


def overhead_targets(root: Path) -> tuple[list[tuple[str, str, str, bool]], str, float]:
    few, many = (sweep(root, solves, TRIVIAL) for solves in (100, 10_000))
    plain = many.each_beyond(few)
    tracked = sweep(root, 5000, TRIVIAL, tracking=True).each_beyond(sweep(root, 100, TRIVIAL, tracking=True))
    dask, hydra = scale_peers.bare_dask(), scale_peers.hydra_multirun(root / "hydra")
    benchopt = scale_peers.benchopt(root / "benchopt") if installed("benchopt") else float("nan")
    targets = [
        ("trivial solve against a bare Dask task", "at most 1x", f"{plain / dask:.2f}x", plain <= dask),
        (
            "with MLflow, against Hydra's multirun with MLflow",
            "at most 0.1x",
            f"{tracked / hydra:.3f}x",
            tracked <= hydra / 10,
        ),
        ("with MLflow, against benchopt", "under 1x", f"{tracked / benchopt:.2f}x", tracked < benchopt),
    ]
    times = {
        "marginbench": plain,
        "marginbench, with MLflow on SQLite": tracked,
        "a bare Dask task": dask,
        "Hydra's `--multirun`, an MLflow run for each job": hydra,
        "benchopt": benchopt,
    }
    text = "## One trivial cell\n\nOurs is a fold-solve of a classifier that predicts the commonest class.\n\n" + table(
        ["tool", "wall time"], [[name, seconds(value)] for name, value in times.items()]
    )
    return targets, text, (many.driver_cpu - few.driver_cpu) / (many.solves - few.solves)


def worker_targets(root: Path, per_solve: float) -> tuple[list[tuple[str, str, str, bool]], str]:
    # One configuration each, so that the reports cost the same and drop out of the difference. Start-up varies by two
    # or three seconds between runs, so the larger must be long enough for that to matter little.
    runs = {count: [sweep(root, n, burner(1.0), folds=n, workers=count) for n in (4, 150)] for count in (1, 2)}
    one, two = (many.each_beyond(few) for few, many in runs.values())
    efficiency = one / (2 * two)
    # Each of these solves is a task of its own. The driver's idle ticks count too, so this is an upper bound.
    few, many = runs[2]
    per_task = (many.driver_cpu - few.driver_cpu) / (many.solves - few.solves)
    lengths = (0.01, 0.1, 1.0, 10.0, 60.0)
    rows = [[seconds(s), f"{int(1 / (per_task / max(s, BATCH_SECONDS) + per_solve / s)):,}"] for s in lengths]
    text = (
        f"## Workers\n\nA solve of one CPU second takes {seconds(one)} of the sweep's time on one worker, and "
        f"{seconds(two)} on two.\n\nThe driver and scheduler together use at most {seconds(per_task)} of CPU for each "
        f"Dask task, and {seconds(per_solve)} for each solve, tables and report included. A worker needs a task every "
        f"{BATCH_SECONDS:g} s, or for each longer solve. So one core for both should keep at least these numbers of "
        "workers busy. They are computed from those costs, in which the driver's idle polling counts too, and were not "
        f"tried:\n\n{table(['time per solve', 'workers'], rows)}"
    )
    return [
        ("two workers against twice one, on 1 s solves", "at least 90%", f"{efficiency:.0%}", efficiency >= 0.9)
    ], text


def main() -> None:
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true")
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        overhead, overhead_text, per_solve = overhead_targets(root)
        workers, workers_text = worker_targets(root, per_solve)
        size, size_text = size_targets(root)
    parts = [
        "# Scale",
        table(
            ["work", "target", "measured", ""], [[*cells, verdict(met)] for *cells, met in size + overhead + workers]
        ),
        "Each sweep is a whole `marginbench run` on iris, in configurations of 10 folds on two local workers unless "
        "stated. A time per solve is the difference between a larger and a smaller run, so it leaves out start-up "
        "and includes planning, the ledger, the tables and the report.",
        size_text,
        overhead_text,
        workers_text,
        provenance("python reports/benchmarks/scale.py", ["benchopt"]),
    ]
    print(page := "\n\n".join(parts))
    (Path(__file__).resolve().parents[1] / "scale.md").write_text(page + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
