"""Making a sweep's MLflow runs match its ledger.

Nothing about MLflow is kept in the sweep's folder. Runs are found by their tags and compared by a fingerprint of their
content, so a pass can be cut short anywhere, or repeated, and the next one does just what is missing.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from marginbench._outputs.mlflow.artifacts import publish_files
from marginbench._outputs.mlflow.model import publish_model
from marginbench._outputs.mlflow.observer import PassInterruptedError, PublishingObserver
from marginbench._outputs.mlflow.ownership import own_sweep_id, owner_tags
from marginbench._outputs.mlflow.records import RunRecord, configuration_records, sweep_record
from marginbench._outputs.mlflow.run_names import RunNames, sweep_name
from marginbench._outputs.mlflow.runs import StoredRun
from marginbench._outputs.mlflow.store import Store
from marginbench._outputs.mlflow.sweep_runs import SweepRuns
from marginbench._outputs.mlflow.totals import SweepTotals
from marginbench._outputs.mlflow.view import RunsView
from marginbench._store.ledger import read_results
from marginbench._store.outline import LedgerOutline, in_parts
from marginbench._store.results import Results
from marginbench.tasks._common.errors import MarginbenchError

_LOCK_SECONDS = 3  # how long to wait for another publisher of the same folder
# The rows read from the ledger at once. This bounds our memory, and how long the driver's commits wait for us.
_ROWS_PER_READ = 5000
_POINTS_PER_BATCH = 20_000  # runs with hundreds of kernel weights go in smaller batches, so that a stop is prompt


@dataclass(kw_only=True)
class _PassProgress:
    """The runs that a pass has written and has found still to write, and the seconds that writing took."""

    written: int = 0
    total: int = 0
    seconds: float = 0.0


class Mirror:
    """Publishes one folder to one experiment.

    ``published`` has each configuration, run and file that has been brought up to date. It grows only with real
    progress, and not when a pass redoes what a failed one did.
    """

    def __init__(self, folder: Path, uri: str, experiment: str, observer: PublishingObserver) -> None:
        self._folder, self._uri, self._experiment, self._observer = folder, uri, experiment, observer
        self._lock = FileLock(folder / ".mlflow.lock", timeout=_LOCK_SECONDS)
        self._running: dict[str, Store] = {}  # the parents that we have marked RUNNING, by their ids
        self._progress = _PassProgress()
        self.published: set[str] = set()
        # What has been read so far. None means that it must be read when it is next needed.
        self._store: Store | None = None
        self._runs: SweepRuns | None = None
        self._pending: dict[str, int] | None = None  # the configurations not published yet, with their numbers of folds
        self._names: RunNames | None = None
        self._ledger_id = ""

    def clear_cache(self) -> None:
        """Drop what was read from the store and the ledger, as is needed after a failure and before the final pass."""
        self._store = self._runs = self._pending = self._names = None

    def publish_finished(self) -> float:
        """Publish the configurations that have newly finished. Returns the CPU time spent finding them."""
        store = self._open()
        if self._pending is None:
            self._read_plan()
        if not (pending := self._pending):
            return 0.0
        started = time.process_time()
        with closing(LedgerOutline(self._folder)) as ledger:
            finished = ledger.finished(list(pending))
        searching = time.process_time() - started
        self._progress = _PassProgress()
        with suppress(PassInterruptedError):
            for results in self._read({name: pending[name] for name in finished}):
                records = configuration_records(results, self._names, finished_only=True)
                self._write(self._runs or self._read_runs(store), records)
                for name in records:
                    del pending[name]
        return searching

    def publish_everything(self) -> str:
        """The final pass: publish all runs, then the files and the model. Returns remarks for the success message."""
        store = self._open()
        names = self._read_plan()
        runs, totals = self._read_runs(store), SweepTotals()
        self._mark_running(runs)
        configurations, metric_keys = self._publish_configurations(runs, totals)
        if runs.parent_was_deleted:
            self._change(runs, runs.superseded(configurations), store.runs.retire)
            return " The sweep's own run was deleted there. To have its files published again, restore it."
        results = read_results(self._folder, configurations=totals.behind_exponents())
        sweep = sweep_record(results, totals)
        parent = runs.choose_parent(sweep)
        self._mark_running(runs)
        runs.fill_parent(sweep)
        self._change(runs, runs.strays(configurations), runs.adopt)
        self._change(runs, runs.superseded(configurations), store.runs.retire)
        self._running = {parent.id: store}
        metric_keys.update(point.key for point in sweep.metrics)
        store.widen_view(RunsView.of_sweep(results.metric.name, metric_keys, names))
        for name in publish_files(store, parent.id, self._folder, self._observer):
            self.published.add(name)
        store.close(parent.id, sweep.status)
        self._running = {}
        return publish_model(store, parent.id, self._folder, runs.sweep_id, self._observer)

    def _publish_configurations(self, runs: SweepRuns, totals: SweepTotals) -> tuple[set[str], set[str]]:
        """Write the run of each configuration that has an outcome, and add up its rows.

        Returns those configurations, and the keys of their metrics.
        """
        planned = self._pending or {}
        unpublished = {name for name in planned if not runs.has_run(name)}
        self._progress = _PassProgress(total=len(unpublished))
        recorded: set[str] = set()
        metric_keys: set[str] = set()
        for results in self._read(planned):
            totals.add(results)
            records = configuration_records(results, self._names, finished_only=False)
            # Until now these were only expected to need writing. _write counts those that do.
            self._progress.total -= len(unpublished.intersection(results.configurations["configuration"]))
            self._write(runs, records)
            recorded.update(records)
            metric_keys.update(point.key for record in records.values() for point in record.metrics)
        return recorded, metric_keys

    def close(self) -> None:
        """Mark the sweep's run as KILLED if it is still open, and release the folder's lock."""
        try:
            for run_id, store in reversed(self._running.items()):
                with suppress(Exception):  # the store is out of reach, or the run was deleted; the next pass sees to it
                    store.close(run_id, "KILLED")
        finally:
            self._lock.release(force=True)

    def _open(self) -> Store:
        if self._store is None:
            self._store = Store(self._uri, self._experiment, lambda: self._observer.tell("alive"))
        return self._store

    def _read_plan(self) -> RunNames:
        """Take all planned configurations as pending, and return what names their runs."""
        with closing(LedgerOutline(self._folder)) as ledger:
            self._ledger_id, planned = ledger.sweep_id(), ledger.planned()
        self._pending = dict(zip(planned["configuration"], planned["planned"].tolist(), strict=True)) or None
        self._names = RunNames(planned)
        return self._names

    def _read(self, folds: Mapping[str, int]) -> Iterator[Results]:
        for part in in_parts(folds.items(), _ROWS_PER_READ):
            self._stop_if_asked()
            yield read_results(self._folder, configurations=part)

    def _read_runs(self, store: Store) -> SweepRuns:
        try:
            # Held until close: two publishers would each create the runs that both found missing.
            self._lock.acquire()
        except Timeout:
            raise MarginbenchError("another marginbench is publishing this folder") from None
        self._observer.has_open_runs = True

        @cache
        def runs_of(sweep_id: str) -> SweepRuns:
            return SweepRuns(store, sweep_id, sweep_name(self._folder), owner_tags(self._folder))

        def holds_all_of(sweep_id: str) -> bool:
            parts = self._read(self._pending or {})
            return runs_of(sweep_id).would_keep_all(
                configuration_records(results, self._names, finished_only=False) for results in parts
            )

        self._runs = runs_of(own_sweep_id(store, self._folder, self._ledger_id, holds_all_of))
        return self._runs

    def _write(self, runs: SweepRuns, records: Mapping[str, RunRecord]) -> None:
        outdated = runs.outdated(records)
        most_points = max((len(records[name].metrics) for name in outdated), default=1)
        size = min(runs.store.runs.batch_size, max(_POINTS_PER_BATCH // most_points, 1))
        for batch in self._batches(outdated, size):
            self._mark_running(runs)
            runs.put({name: records[name] for name in batch})
            self._mark_running(runs)  # a new run gets a new parent in place of a deleted one

    def _change(self, runs: SweepRuns, stored: list[StoredRun], change: Callable[[list[StoredRun]], None]) -> None:
        by_id = {run.id: run for run in stored}
        for batch in self._batches(list(by_id), runs.store.runs.batch_size):
            change([by_id[run_id] for run_id in batch])

    def _batches(self, names: Sequence[str], size: int) -> Iterator[Sequence[str]]:
        """Give the names in batches, and count each batch as published once the caller has dealt with it."""
        progress = self._progress
        progress.total += len(names)
        for start in range(0, len(names), size):
            self._stop_if_asked()
            started = time.monotonic()
            yield (batch := names[start : start + size])
            self.published.update(batch)
            progress.written += len(batch)
            progress.seconds += time.monotonic() - started
            self._observer.tell("progress", [progress.written, progress.total, progress.seconds])

    def _stop_if_asked(self) -> None:
        if self._observer.is_waiting():
            raise PassInterruptedError

    def _mark_running(self, runs: SweepRuns) -> None:
        if not runs.parent_was_deleted and self._running.get(run_id := runs.parent().id) is not runs.store:
            self._running[run_id] = runs.store
            runs.open_parent()
