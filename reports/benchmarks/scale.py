"""Measures the pipeline's own cost beside its peers' and writes reports/scale.md. Run it on a quiet machine."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import scale_busy
import scale_million
import scale_mlflow
import scale_peers
import scale_tls
from page import installed, provenance, seconds, table, verdict
from scale_driver import Ran, command, sweep_folder

from marginbench._run.cluster.backlog import batch_seconds
from marginbench._run.execution import MOST_COMMIT_SECONDS

Targets = list[tuple[str, str, str, bool]]

MILLION = 1_000_000
# Workers, the seconds of a solve, and solves.
CROWDS = ((500, 1.0, 100_000), (100, 0.1, 100_000))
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
class Swept:
    solves: int
    ran: Ran

    def each_beyond(self, smaller: "Swept") -> float:
        """Wall time for each further solve, which leaves out start-up."""
        return (self.ran.wall - smaller.ran.wall) / (self.solves - smaller.solves)


def sweep(
    root: Path, solves: int, formulation: object, *, folds: int = 10, workers: int = 2, tracking: bool = False
) -> Swept:
    """Configurations on iris, one for each seed."""
    grid = {"formulations": [formulation], "folds": folds, "seed": list(range(solves // folds))}
    folder = sweep_folder(root, {**grid, "cluster": {"workers": workers}, "tracking": {"enabled": tracking}})
    (folder / "burner.py").write_text(BURNER)
    return Swept(solves=solves, ran=command(folder))


def burner(length: float) -> dict[str, object]:
    return {"_target_": "burner.Burner", "seconds": length}


def size_targets(root: Path) -> tuple[Targets, str]:
    tiny, small, large = (sweep(root, solves, SMALL) for solves in (100, 10_000, 100_000))
    ratio = large.each_beyond(tiny) / small.each_beyond(tiny)
    rows = [
        [f"{r.solves:,}", seconds(r.ran.wall), seconds(r.each_beyond(tiny)), f"{r.ran.driver_mb:,.0f}"]
        for r in (small, large)
    ]
    targets = [
        (
            "driver's memory at 100,000 fold-solves",
            "under 1 GB",
            f"{large.ran.driver_mb / 1e3:.2f} GB",
            large.ran.driver_mb < 1000,
        ),
        ("time per solve, 100,000 against 10,000", "at most 1.3x", f"{ratio:.2f}x", ratio <= 1.3),
    ]
    return targets, "## Growth with size\n\nGaussian naive Bayes, without tracking.\n\n" + table(
        ["fold-solves", "wall time", "per solve", "driver's peak MB"], rows
    )


def overhead_targets(root: Path) -> tuple[Targets, str]:
    few, many = (sweep(root, solves, TRIVIAL) for solves in (100, 10_000))
    plain = many.each_beyond(few)
    tracked = sweep(root, 5000, TRIVIAL, tracking=True).each_beyond(sweep(root, 100, TRIVIAL, tracking=True))
    dask, hydra = scale_peers.bare_dask(), scale_peers.hydra_multirun(root / "hydra")
    benchopt = scale_peers.benchopt(root / "benchopt") if installed("benchopt") else float("nan")
    targets = [
        (
            "trivial solve with TLS, against a bare Dask task without",
            "at most 1x",
            f"{plain / dask:.2f}x",
            plain <= dask,
        ),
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
        "a bare Dask task, without TLS": dask,
        "Hydra's `--multirun`, an MLflow run for each job": hydra,
        "benchopt": benchopt,
    }
    text = "## One trivial cell\n\nOurs is a fold-solve of a classifier that predicts the commonest class.\n\n" + table(
        ["tool", "wall time"], [[name, seconds(value)] for name, value in times.items()]
    )
    return targets, text


def worker_targets(root: Path) -> tuple[Targets, str]:
    # One configuration each, so that the reports cost the same and drop out of the difference. Start-up varies by two
    # or three seconds between runs, so the larger must be long enough for that to matter little.
    runs = {count: [sweep(root, n, burner(1.0), folds=n, workers=count) for n in (4, 150)] for count in (1, 2)}
    one, two = (many.each_beyond(few) for few, many in runs.values())
    efficiency = one / (2 * two)
    text = (
        f"## Two workers\n\nA solve of one CPU second takes {seconds(one)} of the sweep's time on one worker, and "
        f"{seconds(two)} on two, which share the two cores with the driver."
    )
    target = ("two workers against twice one, on 1 s solves", "at least 90%", f"{efficiency:.0%}", efficiency >= 0.9)
    return [target], text


def busy_targets(root: Path) -> tuple[Targets, str]:
    crowds = [scale_busy.measure(root, workers=n, solve_seconds=length, solves=solves) for n, length, solves in CROWDS]
    targets = [
        (
            f"{crowd.workers} workers busy on {seconds(crowd.solve_seconds)} solves",
            "at least 90%",
            f"{crowd.share_of(crowd.span):.1%}",
            crowd.share_of(crowd.span) >= 0.9,
        )
        for crowd in crowds
    ]
    measures = {
        "solves": lambda crowd: f"{crowd.solves:,} of {seconds(crowd.solve_seconds)}",
        "from the first solve to the last": lambda crowd: seconds(crowd.span),
        "busy in that time": lambda crowd: f"{crowd.share_of(crowd.span):.1%}",
        "the whole command, with planning, tables and report": lambda crowd: seconds(crowd.ran.wall),
        "busy in the whole command": lambda crowd: f"{crowd.share_of(crowd.ran.wall):.1%}",
        "driver's CPU time": lambda crowd: seconds(crowd.ran.driver_cpu),
        "scheduler's CPU time": lambda crowd: seconds(crowd.scheduler_cpu),
        "driver's peak MB": lambda crowd: f"{crowd.ran.driver_mb:,.0f}",
        "a batch's time": lambda crowd: seconds(batch_seconds(crowd.workers)),
    }
    rows = [[name, *map(cell, crowds)] for name, cell in measures.items()]
    return targets, "\n\n".join(
        [
            "## Hundreds of workers",
            "The driver, its ledger, a `dask scheduler` and the workers are real, and all share this machine. Each "
            "worker has one thread and its own connections, without TLS; they live in four processes, with Dask's "
            "sampling of itself turned down. A solve is a stand-in that sleeps, with no child process, and returns a "
            "real answer of `robust_ipm`. Only the time that it was asked to sleep counts as busy.",
            table(["", *(f"{crowd.workers} workers" for crowd in crowds)], rows),
            "A killed worker loses at most a batch's time of finished work. A killed driver loses that on every "
            f"worker, and at most {MOST_COMMIT_SECONDS:g} s more that it had yet to commit.",
        ]
    )


def million_targets(root: Path) -> tuple[Targets, str]:
    million = scale_million.measure(root, MILLION)
    peak, size = max(ran.driver_mb for ran in million.runs), f"{million.solves:,} fold-solves"
    targets = [
        (
            f"{size}, with kills",
            "every key once",
            f"{million.keys:,} keys, {million.records:,} records",
            million.exactly_once,
        ),
        (f"driver's memory at {size}", "under 1.5 GB", f"{peak / 1e3:.2f} GB", peak < 1500),
        (f"`plan` for {size}", "under 10 s", seconds(million.plan.wall), million.plan.wall < 10),
    ]
    names = ["`plan`", "`run`, killed", "`run` again, killed", "`run` to the end, with tables and report"]
    commands = zip(names, [million.plan, *million.runs], strict=True)
    return targets, "\n\n".join(
        [
            "## A million fold-solves",
            "Gaussian naive Bayes with 100 values of `var_smoothing` and 1,000 seeds, without tracking. The driver's "
            f"process holds the scheduler too. {million.faults['driver']} drivers and {million.faults['killed']} "
            f"workers were killed with SIGKILL. {million.faults['frozen']} workers were stopped with SIGSTOP and later "
            f"woken, and {million.named} were named as silent.",
            table(
                ["command", "wall time", "driver's peak MB"],
                [[name, seconds(ran.wall), f"{ran.driver_mb:,.0f}"] for name, ran in commands],
            ),
            f"results.csv has {million.rows:,} rows with an accuracy. {million.checked:,} of them were solved again "
            f"in an undisturbed sweep, and {million.equal:,} of those had the same status, accuracy, ROC AUC and "
            "confusion counts.",
        ]
    )


def mlflow_targets(root: Path) -> tuple[Targets, str]:
    cost = scale_mlflow.publishing_cost(root)
    text = (
        f"## MLflow\n\n{cost.configurations:,} configurations of 10 folds, published to a new SQLite store. The "
        f"publishing process peaked at {cost.peak_mb:,.0f} MB, and a run takes {cost.store_kb:.0f} kB of the store."
    )
    return [], f"{text}\n\n{cost.as_table()}"


def tls_targets(root: Path) -> tuple[Targets, str]:
    return [], scale_tls.section(root)


def main() -> None:
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true")
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    targets, texts = [], []
    large = (busy_targets, million_targets, mlflow_targets, size_targets)
    for section in (*large, overhead_targets, tls_targets, worker_targets):
        with tempfile.TemporaryDirectory() as root:
            found, text = section(Path(root))
        print(text, flush=True)
        targets += found
        texts.append(text)
    parts = [
        "# Scale",
        "What does the pipeline itself cost, and does it hold with many workers and many solves? A fold-solve is "
        "one method fitted and scored on one fold. The driver is the process of `marginbench run`, which hands out "
        "the solves and records their results in the ledger.",
        table(["work", "target", "measured", ""], [[*cells, verdict(met)] for *cells, met in targets]),
        "Each sweep is a whole `marginbench run` on iris, in configurations of 10 folds on two local workers unless "
        "stated. A time per solve is the difference between a larger and a smaller run, so it leaves out start-up "
        "and includes planning, the ledger, the tables and the report.",
        *texts,
        provenance("python reports/benchmarks/scale.py", ["benchopt"]),
    ]
    (Path(__file__).resolve().parents[1] / "scale.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
