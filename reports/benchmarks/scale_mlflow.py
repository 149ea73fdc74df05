"""What publishing one configuration to MLflow costs, beside MLflow's own client writing the same run.

Alone, it prints the table: ``python reports/benchmarks/scale_mlflow.py [CONFIGURATIONS [TRACKING_URI]]``.
"""

import os
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import psutil
from page import seconds, table

from marginbench._config.tracking import Tracking, resolve_uri, sqlite_path
from marginbench._outputs.mlflow.publisher import Publisher
from marginbench._outputs.mlflow.records import ChildRecords
from marginbench._store.columns import LABELS
from marginbench._store.entries import Entry
from marginbench._store.ledger import Ledger, read_results

_FOLDS = 10
_BASELINE_RUNS = 200  # enough for a steady mean


@dataclass(frozen=True, kw_only=True)
class PublishingCost:
    """Wall seconds for each configuration of 10 folds, and the publishing process's peak memory.

    ``ours`` includes reading the ledger and summarising it, and ``again`` is the same pass when nothing has changed.
    ``client`` is only the writing. ``store_kb`` is None unless the store is a SQLite file.
    """

    configurations: int
    ours: float
    again: float
    client: float
    peak_mb: float
    store_kb: float | None

    def as_table(self) -> str:
        times = {
            "marginbench, from the ledger": self.ours,
            "marginbench, when all is published already": self.again,
            "MLflow's client: `create_run`, one `log_batch`, `log_inputs`, `set_terminated`": self.client,
        }
        return table(["publishing", "per configuration"], [[name, seconds(each)] for name, each in times.items()])


def publishing_cost(root: Path, configurations: int = 2000, uri: str | None = None) -> PublishingCost:
    """Publish a sweep of this size through the real publishing process, by default to a new SQLite store."""
    work = Path(tempfile.mkdtemp(dir=root))
    uri = resolve_uri(uri or f"sqlite:///{work / 'mlflow.db'}")
    one = _solve_one_configuration(work)
    many = _repeat(one, work / "many", configurations)
    tracking = Tracking(uri, f"benchmark {uuid.uuid4().hex[:8]}")
    _publish(one, tracking)  # creates the store
    start_up, _ = _publish(one, tracking)
    path = sqlite_path(uri)
    size = path.stat().st_size if path else 0
    (first, peak), (second, _) = _publish(many, tracking), _publish(many, tracking)
    return PublishingCost(
        configurations=configurations,
        ours=(first - start_up) / configurations,
        again=(second - start_up) / configurations,
        store_kb=(path.stat().st_size - size) / 1e3 / configurations if path else None,
        client=_client_seconds(one, tracking),
        peak_mb=peak / 1e6,
    )


def _solve_one_configuration(work: Path) -> Path:
    grid = ["datasets=[iris]", "formulations=[svc]", "noise=0", f"folds={_FOLDS}", "cluster.workers=1"]
    command = [sys.executable, "-m", "marginbench", "run", *grid, "output=one", "tracking.enabled=false"]
    subprocess.run(command, cwd=work, check=True, stdout=subprocess.DEVNULL)
    return work / "one"


def _repeat(one: Path, folder: Path, count: int) -> Path:
    """A ledger with that configuration's real records under ``count`` seeds."""
    folder.mkdir()
    with closing(Ledger(one)) as source, closing(Ledger(folder, create=True)) as ledger:
        results, records = source.results(), [record for _, record in source.latest()]
        (labels,) = results.configurations[list(LABELS)].dropna(axis=1).to_dict("records")
        entries = [
            Entry(
                id=(name := uuid.uuid4().hex[:16]),
                labels={**labels, "seed": seed},
                content=name,
                keys={(0, fold): uuid.uuid4().hex for fold in range(_FOLDS)},
            )
            for seed in range(count)
        ]
        ledger.plan(entries, config=results.config, environment=results.environment, datasets=results.datasets)
        ledger.record(pair for entry in entries for pair in zip(map(str, entry.keys.values()), records, strict=True))
    return folder


def _publish(folder: Path, tracking: Tracking) -> tuple[float, int]:
    """The seconds that publishing takes, and the most bytes that its process held after a run."""
    peak, others, start = 0, set(psutil.Process().children()), time.perf_counter()
    with Publisher(folder, tracking) as publisher:
        (process,) = set(psutil.Process().children()) - others

        def watch(*_: int) -> None:
            nonlocal peak
            peak = max(peak, process.memory_info().rss)

        published = publisher.finish(progress=watch)
    if not published.ok:
        raise SystemExit(published.message)
    return time.perf_counter() - start, peak


def _client_seconds(one: Path, tracking: Tracking) -> float:
    """The same run in the same store, in the fewest calls that MLflow's client allows."""
    from mlflow import MlflowClient
    from mlflow.entities import Dataset, DatasetInput, Metric, Param

    records = ChildRecords(read_results(one))
    record = records[records.finished[0]]
    series = {**{key: {0: value} for key, value in record.metrics.items()}, **record.series}
    metrics = [Metric(key, value, record.ended, step) for key in series for step, value in series[key].items()]
    tags = {key: value for key, value in record.tags.items() if value is not None}
    params = [Param(*item) for item in record.params.items()]
    inputs = [DatasetInput(Dataset(**dataset)) for dataset in record.datasets]
    client = MlflowClient(tracking.uri)
    experiment = client.get_experiment_by_name(tracking.experiment).experiment_id

    def write() -> None:
        run_id = client.create_run(experiment, record.started, tags, record.name).info.run_id
        client.log_batch(run_id, metrics, params)
        client.log_inputs(run_id, inputs)
        client.set_terminated(run_id, record.status, record.ended)

    write()
    start = time.perf_counter()
    for _ in range(_BASELINE_RUNS):
        write()
    return (time.perf_counter() - start) / _BASELINE_RUNS


if __name__ == "__main__":
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true")
    with tempfile.TemporaryDirectory() as scratch:
        cost = publishing_cost(Path(scratch), *map(int, sys.argv[1:2]), *sys.argv[2:])
    print(cost.as_table(), cost, sep="\n\n")
