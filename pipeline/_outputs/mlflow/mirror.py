"""Making a sweep's MLflow runs match its ledger.

Nothing about MLflow is kept in the sweep's folder. Runs are found by their tags and compared by a fingerprint of their
content, so a pass can be cut short anywhere, or repeated, and the next one does just what is missing.
"""

import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock, Timeout

from marginbench._analysis.labels import varying
from marginbench._config.tracking import redact
from marginbench._outputs.mlflow.model import publish_model
from marginbench._outputs.mlflow.records import (
    RunRecord,
    configuration_records,
    metrics_fingerprint,
    sweep_name,
    sweep_record,
)
from marginbench._outputs.mlflow.store import FINGERPRINT_TAG, PARENT_TAG, Store, StoredRun
from marginbench._store.ledger import read_results
from marginbench._store.results import Results
from marginbench.tasks._common.errors import MarginbenchError

_LOCK_SECONDS = 3  # how long to wait for another publisher of the same folder
# These quote the config, so passwords are removed from them before they are uploaded.
_WITH_CONFIG = ("report.html", "config.yaml")
_ARTIFACTS = (*_WITH_CONFIG, "results.csv", "summary.csv", "exponents.csv", "other_exponents.csv", "figures", "tables")


class PublishingObserver(Protocol):
    """Receives a ``Mirror``'s progress, and can ask it to stop. In a sweep, this is the connection to the driver."""

    has_open_runs: bool

    def tell(self, event: str, value: Any = True) -> None: ...

    def is_waiting(self) -> bool:
        """Whether the present pass should stop at the end of a run."""


class PassInterruptedError(Exception):
    """The observer asked the current pass to stop."""


class Mirror:
    """Publishes one folder to one experiment. ``last_written`` is the monotonic time of the latest change to a run."""

    def __init__(self, folder: Path, uri: str, experiment: str, observer: PublishingObserver) -> None:
        self._folder, self._uri, self._experiment, self._observer = folder, uri, experiment, observer
        self._lock = FileLock(folder / ".mlflow.lock", timeout=_LOCK_SECONDS)
        self._restored = False
        self._running: tuple[Store, str] | None = None
        self.last_written = 0.0
        # What has been read so far. None means that it must be read when it is next needed.
        self._store: Store | None = None
        self._runs: _SweepRuns | None = None
        self._pending: set[str] | None = None  # the configurations that are not published yet
        self._name_labels: list[str] = []

    def clear_cache(self) -> None:
        """Drop what was read from the store and the ledger, as is needed after a failure and before the final pass."""
        self._store = self._runs = self._pending = None
        self._name_labels = []

    def publish_finished(self) -> float:
        """Publish the configurations that have newly finished. Returns the CPU time spent finding them."""
        store = self._open()
        if self._pending == set():
            return 0.0
        started = time.process_time()
        results = read_results(self._folder, configurations=self._pending)
        if self._pending is None:
            self._name_labels = varying(results.configurations)
        records = configuration_records(results, self._name_labels, finished_only=True)
        searching = time.process_time() - started
        if records:
            runs = self._runs or self._read_runs(store, results)
            with suppress(PassInterruptedError):
                self._write(runs, records)
        if len(results.configurations):
            self._pending = set(self._pending or results.configurations["configuration"]) - set(records)
        return searching

    def publish_everything(self) -> str:
        """The final pass: publish all runs, files and the model. Returns remarks to add to the success message."""
        store = self._open()
        results = read_results(self._folder)
        runs = self._read_runs(store, results)
        records = configuration_records(results, varying(results.configurations), finished_only=False)
        sweep = sweep_record(results)
        parent = runs.parent_for(sweep)
        self._mark_running(store, parent.id)
        # The sweep's own run goes first: it has the report, which matters most if the rest is cut short.
        runs.fill_parent(sweep)
        self._upload(store, parent.id)
        self._write(runs, records)
        for run in runs.superseded(records):
            self._stop_if_asked()
            store.retire(run)
            self.last_written = time.monotonic()
        store.close(parent.id, sweep.status)
        self._running = None
        model_uri = publish_model(store, parent.id, self._folder, results.sweep_id)
        return (" The experiment had been deleted, and was restored." if self._restored else "") + (
            f" The refitted model is {model_uri}" if model_uri else ""
        )

    def close(self) -> None:
        """Mark the sweep's run as KILLED if it is still open, and release the folder's lock."""
        try:
            if self._running is not None:
                store, run_id = self._running
                store.close(run_id, "KILLED")
        finally:
            self._lock.release(force=True)

    def _open(self) -> Store:
        if self._store is None:
            self._store = Store(self._uri, self._experiment, lambda: self._observer.tell("alive"))
            self._restored |= self._store.restored
        return self._store

    def _read_runs(self, store: Store, results: Results) -> "_SweepRuns":
        try:
            # Held until close: two publishers would each create the runs that both found missing.
            self._lock.acquire()
        except Timeout:
            raise MarginbenchError("another marginbench is publishing this folder") from None
        self._observer.has_open_runs = True
        self._runs = _SweepRuns(store, results)
        return self._runs

    def _write(self, runs: "_SweepRuns", records: Mapping[str, RunRecord]) -> None:
        outdated = [(name, record) for name, record in records.items() if not runs.is_current(name, record)]
        for done, (configuration, record) in enumerate(outdated, start=1):
            self._stop_if_asked()
            self._mark_running(runs.store, runs.parent().id)
            runs.put(configuration, record)
            self.last_written = time.monotonic()
            self._observer.tell("progress", [done, len(outdated)])

    def _stop_if_asked(self) -> None:
        if self._observer.is_waiting():
            raise PassInterruptedError

    def _mark_running(self, store: Store, run_id: str) -> None:
        if self._running != (store, run_id):
            self._running = (store, run_id)
            store.update(run_id, status="RUNNING", name=sweep_name(self._folder))

    def _upload(self, store: Store, run_id: str) -> None:
        roots = [self._folder / name for name in _ARTIFACTS]
        paths = [path for root in roots for path in (root, *root.rglob("[!.]*")) if path.is_file()]
        files = {path.relative_to(self._folder).as_posix(): path for path in paths}
        with tempfile.TemporaryDirectory() as scratch:
            for name in files.keys() & _WITH_CONFIG:
                content = redact(files[name].read_text(encoding="utf-8"))
                files[name] = Path(scratch, name)
                files[name].write_text(content, encoding="utf-8")
            store.replace_artifacts(run_id, files, _ARTIFACTS)


class _SweepRuns:
    """A sweep's runs in the store: read once, then kept up to date as they are written.

    The parent is the run of the sweep itself. Each configuration has a child run.
    """

    def __init__(self, store: Store, results: Results) -> None:
        self.store = store
        self._tags = {"sweep_id": results.sweep_id}
        self._name = sweep_name(results.folder)
        self._parents: list[StoredRun] = []
        self._children: dict[str, list[StoredRun]] = {}
        for run in store.runs(results.sweep_id):
            if run.configuration is None:
                self._parents.append(run)
            else:
                self._children.setdefault(run.configuration, []).append(run)

    def parent(self) -> StoredRun:
        if not self._parents:
            self._parents.append(self.store.create(self._name, self._tags))
        return self._parents[0]

    def parent_for(self, sweep: RunRecord) -> StoredRun:
        """Choose a parent run that has the sweep's metrics or has none, or else create one.

        Metrics cannot be removed from a run, so a parent with other exponents has to be replaced. The last digits of a
        fit vary between CPUs and can change its fingerprint, so the values are compared before a parent is given up.
        """
        suitable = (
            run for run in self._parents if _can_take_metrics(run, sweep) or self.store.has_metrics_of(run, sweep)
        )
        parent = next(suitable, None)
        if parent is None:
            notes = self.store.notes(self._parents[0].id) if self._parents else {}
            parent = self.store.create(self._name, {**notes, **self._tags})
        self._parents = [parent, *(run for run in self._parents if run.id != parent.id)]
        return parent

    def fill_parent(self, sweep: RunRecord) -> None:
        """Write the sweep's tags and metrics to the run that ``parent_for`` chose, without repeating a point."""
        parent = self.parent()
        if not _can_take_metrics(parent, sweep):  # then it was chosen because it has them already, apart from rounding
            self.store.tag(parent.id, sweep.tags)
            return
        self.store.tag(parent.id, {**sweep.tags, FINGERPRINT_TAG: metrics_fingerprint(sweep)})
        # MLflow ignores a repeated point only if every digit agrees. That holds for the measured costs, whose step is
        # their size. It does not hold for fitted values, at step 0, so those that the run has are not sent again.
        logged = self.store.metric_keys(parent.id)
        points = [point for point in sweep.metrics if point.step > 0 or point.key not in logged]
        self.store.fill(parent.id, replace(sweep, metrics=points))

    def is_current(self, configuration: str, record: RunRecord) -> bool:
        runs = self._children.get(configuration, [])
        if len(runs) != 1 or not self._parents:
            return False
        return _matches(runs[0], record) and (runs[0].name, runs[0].parent) == (record.name, self.parent().id)

    def put(self, configuration: str, record: RunRecord) -> None:
        """Leave exactly one run for the configuration, keeping one that holds the same values."""
        parent = self.parent().id
        runs = self._children.get(configuration, [])
        kept = next((run for run in runs if _matches(run, record)), None)
        # A run from before a measure or a label was added keeps its id, and gains them.
        kept = kept or next((run for run in runs if _matches(run, record.within(run.names))), None)
        for run in runs:
            if run is not kept:
                self.store.retire(run)
        if kept is not None and kept.fingerprint != record.fingerprint:
            kept = self.store.extend(kept, record)
        if kept is None:
            kept = self.store.write(record, {**self._tags, PARENT_TAG: parent})
        if kept.name != record.name:  # a wider grid needs longer names
            self.store.update(kept.id, name=record.name)
        if kept.parent != parent:
            self.store.tag(kept.id, {PARENT_TAG: parent})
        self._children[configuration] = [replace(kept, name=record.name, parent=parent)]

    def superseded(self, records: Mapping[str, RunRecord]) -> list[StoredRun]:
        """The runs of configurations that have left the tables, and the parents that were replaced."""
        gone = [run for name, runs in self._children.items() if name not in records for run in runs]
        return gone + self._parents[1:]


def _can_take_metrics(parent: StoredRun, sweep: RunRecord) -> bool:
    """Whether the parent has no metrics yet, or was last given these very ones."""
    return parent.fingerprint in (metrics_fingerprint(sweep), "", None)


def _matches(run: StoredRun, record: RunRecord) -> bool:
    return (run.fingerprint, run.status) == (record.fingerprint, record.status)
