"""Making a sweep's MLflow runs match its ledger.

The parent is the run of the sweep itself, and each configuration has a child run. Nothing about MLflow is kept in the
sweep's folder. Runs are found by their tags, so a pass can be cut short anywhere, or repeated, and the next one does
just what is missing. A run that a user deleted is not made again for the same results.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mlflow.entities import Run, ViewType

from marginbench._config.tracking import sqlite_path
from marginbench._outputs.mlflow.artifacts import publish_files, publish_model
from marginbench._outputs.mlflow.failures import describe
from marginbench._outputs.mlflow.ownership import FOLDER_TAG, SWEEP_TAG, choose_sweep_id, owner_tags
from marginbench._outputs.mlflow.records import CONFIGURATION_TAG, ChildRecords, RunRecord, sweep_name, sweep_record
from marginbench._outputs.mlflow.runs import FINGERPRINT_TAG, RETIRED, RunWriter, is_active
from marginbench._outputs.mlflow.view import VIEW_TAG, RunsView, widened_tag
from marginbench._store.ledger import read_results
from marginbench.tasks._common.wording import counted

_PARENT_TAG = "mlflow.parentRunId"


class PassInterruptedError(Exception):
    """``should_stop`` asked the current pass to stop."""


class StoredRun(NamedTuple):
    """What is remembered of a child, since whole runs would fill the memory. A half-written one has no fingerprint."""

    id: str
    fingerprint: str | None
    parent: str | None
    is_active: bool = True


class Mirror:
    """Publishes one folder to one experiment.

    ``tell`` gets the events ``notice`` and ``progress``, and ``should_stop`` is asked between runs. ``reading_seconds``
    is what the latest reading of the ledger took, and ``last_written`` is when the store last took a child.
    """

    # Each pass sets these. The parent is None while it stays deleted.
    _writer: RunWriter
    _records: ChildRecords
    _parent: Run | None

    def __init__(
        self, folder: Path, uri: str, experiment: str, tell: Callable[[str, Any], None], should_stop: Callable[[], bool]
    ) -> None:
        self._folder, self._uri, self._experiment = folder, uri, experiment
        self._tell, self._should_stop = tell, should_stop
        self.reading_seconds = self.last_written = 0.0
        self._sweep_id = ""
        self._open_id: str | None = None  # the parent's, while we have it marked as RUNNING
        self._children_by_sweep: dict[str, defaultdict[str, list[StoredRun]]] = {}
        self._writing = threading.Lock()  # held while a run is half written

    def publish_finished(self) -> None:
        """Publish the configurations whose folds all have an outcome."""
        with suppress(PassInterruptedError), self._pass():
            if self._parent is not None and self._parent.data.tags.get(FINGERPRINT_TAG) != self._records.fingerprint:
                _raise_if_any(self._write_children(self._parent, self._records.finished, lambda _: None))

    def publish_everything(self) -> str:
        """The final pass: publish all runs, then the files and the model. Returns a remark for the success message."""
        with self._pass():
            if (parent := self._parent) is None:
                return " The sweep's own run was deleted there. To have its files published again, restore it."
            records, writer, client = self._records, self._writer, self._writer.client
            sweep = sweep_record(records.results)
            if not writer.can_hold(parent, sweep):
                outdated, parent = parent, self._create_parent(replaced=[parent])
                writer.retire(outdated)
            refusals = []
            # The parent's fingerprint covers all children, so a sweep with nothing new reads none of them.
            if parent.data.tags.get(FINGERPRINT_TAG) != records.fingerprint:
                names = {**records.fingerprints, **self._children(self._sweep_id)}
                refusals = self._write_children(parent, names, lambda counts: self._tell("progress", counts))
            tags = {**sweep.tags, **owner_tags(self._folder), FINGERPRINT_TAG: "" if refusals else records.fingerprint}
            with self._writing:
                parent = client.get_run(parent.info.run_id)
                writer.update(parent, replace(sweep, tags=tags, status="KILLED" if refusals else sweep.status))
                self._open_id = None
            saved_view = client.get_experiment(writer.experiment_id).tags.get(VIEW_TAG)
            if view := widened_tag(saved_view, RunsView.of_sweep(records, sweep)):
                client.set_experiment_tag(writer.experiment_id, VIEW_TAG, view)
            publish_files(client, parent, self._folder)
            remark = publish_model(client, parent, self._folder)
            _raise_if_any(refusals)
            return remark

    def close(self) -> None:
        """Mark the parent as KILLED if it is still open. Another thread may call this during a pass."""
        with self._writing:
            if self._open_id is not None:
                self._writer.client.set_terminated(self._open_id, "KILLED")

    @contextmanager
    def _pass(self) -> Iterator[None]:
        """Open the store, read the ledger and find the parent. After an error, the children must be read again."""
        try:
            self._writer = RunWriter(self._uri, self._experiment, lambda notice: self._tell("notice", notice))
            started = time.process_time()
            self._records = ChildRecords(read_results(self._folder))
            self.reading_seconds = time.process_time() - started
            self._parent = self._find_parent()
            yield
        except PassInterruptedError:
            raise
        except Exception:
            self._children_by_sweep.clear()
            raise

    def _find_parent(self) -> Run | None:
        """The parent, which is created unless a user has deleted it and there are no new results."""
        writer, ledger_id = self._writer, self._records.results.sweep_id
        found = writer.search(f"tags.{FOLDER_TAG} LIKE '%' AND tags.{SWEEP_TAG} LIKE '{ledger_id}%'")
        parents = [run for run in found if CONFIGURATION_TAG not in run.data.tags and not _is_retired(run)]
        self._sweep_id = self._sweep_id or choose_sweep_id(
            self._folder,
            ledger_id,
            [run.data.tags for run in parents],
            has_results_of=self._has_results_of,
            is_shared=sqlite_path(self._uri) is None,
        )
        parents = [run for run in parents if run.data.tags[SWEEP_TAG] == self._sweep_id]
        active = list(filter(is_active, parents))
        # A kill can leave two parents, and restoring an experiment also restores the runs that we had deleted.
        restored = f"tags.{SWEEP_TAG} = '{self._sweep_id}' AND tags.{FINGERPRINT_TAG} = '{RETIRED}'"
        for run in [*active[:-1], *writer.search(restored, ViewType.ACTIVE_ONLY)]:
            writer.retire(run)
        if active:
            return active[-1]
        if parents and all(self._has_run(self._sweep_id, name) for name in self._records.fingerprints):
            return None
        return self._create_parent(replaced=[])

    def _create_parent(self, replaced: list[Run]) -> Run:
        with self._writing:
            parent = self._writer.create(self._open_record(), replaced)
            self._open_id = parent.info.run_id
        return parent

    def _open_record(self) -> RunRecord:
        """The parent while its children are being written."""
        tags = {**owner_tags(self._folder), SWEEP_TAG: self._sweep_id, FINGERPRINT_TAG: ""}
        return RunRecord(name=sweep_name(self._folder), status="RUNNING", tags=tags)

    def _children(self, sweep_id: str) -> defaultdict[str, list[StoredRun]]:
        """A sweep's children by configuration, with those that a user deleted. Reading them is slow, so it is kept."""
        if sweep_id not in self._children_by_sweep:
            children = defaultdict(list)
            for run in self._writer.search(f"tags.{SWEEP_TAG} = '{sweep_id}'"):
                self._stop_if_asked()
                if CONFIGURATION_TAG in (tags := run.data.tags) and not _is_retired(run):
                    fingerprint = None if run.info.status == "RUNNING" else tags.get(FINGERPRINT_TAG)
                    stored = StoredRun(run.info.run_id, fingerprint, tags.get(_PARENT_TAG), is_active(run))
                    children[tags[CONFIGURATION_TAG]].append(stored)
            self._children_by_sweep[sweep_id] = children
        return self._children_by_sweep[sweep_id]

    def _has_results_of(self, sweep_id: str) -> bool:
        """Whether publishing this folder as that sweep would leave each of its children in place."""
        shown = [name for name, runs in self._children(sweep_id).items() if any(run.is_active for run in runs)]
        return all(name in self._records.fingerprints and self._has_run(sweep_id, name) for name in shown)

    def _has_run(self, sweep_id: str, name: str) -> bool:
        """Whether a configuration needs no new run."""
        stored = self._children(sweep_id)[name]
        if any(run.fingerprint == self._records.fingerprints[name] for run in stored):
            return True
        return self._run_to_keep(self._whole(stored), self._records[name]) is not None

    def _whole(self, stored: list[StoredRun]) -> list[Run]:
        return [self._writer.client.get_run(run.id) for run in stored]

    def _run_to_keep(self, runs: list[Run], record: RunRecord) -> Run | None:
        """A run that can be brought up to date, or else one of these very results that a user has deleted."""
        deleted = [run for run in runs if not is_active(run) and run.info.end_time == record.ended]
        return next((run for run in (*filter(is_active, runs), *deleted) if self._writer.can_hold(run, record)), None)

    def _write_children(
        self, parent: Run, names: Iterable[str], progress: Callable[[tuple[int, int]], None]
    ) -> list[str]:
        """Bring these configurations' runs up to date. Returns the store's refusals, which hold up no other run."""
        parent_id, children, refusals = parent.info.run_id, self._children(self._sweep_id), []
        outdated = [name for name in names if not self._is_current(name, children[name], parent_id)]
        if outdated and self._open_id != parent_id:
            with self._writing:
                self._open_id = parent_id
                self._writer.update(parent, self._open_record())
        for written, name in enumerate(outdated, 1):
            self._stop_if_asked()
            try:
                with self._writing:
                    children[name] = self._write_child(name, children[name], parent_id)
            except Exception as error:
                self._writer.client.update_run(parent_id, "RUNNING")  # this fails too if the fault is the store's
                refusals.append(f"configuration {name}: {describe(error)}")
            progress((written, len(outdated)))
        return refusals

    def _is_current(self, name: str, stored: list[StoredRun], parent_id: str) -> bool:
        fingerprint = self._records.fingerprints.get(name)
        if active := [(run.fingerprint, run.parent) for run in stored if run.is_active]:
            return fingerprint is not None and active == [(fingerprint, parent_id)]
        return fingerprint is None or any(run.fingerprint == fingerprint for run in stored)

    def _write_child(self, name: str, stored: list[StoredRun], parent_id: str) -> list[StoredRun]:
        """Leave one run for a configuration, or none if it has left the tables. Returns what is then stored."""
        writer, runs, kept, remaining = self._writer, self._whole(stored), None, []
        if fingerprint := self._records.fingerprints.get(name):
            record = self._records[name]
            tags = {**record.tags, SWEEP_TAG: self._sweep_id, _PARENT_TAG: parent_id, FINGERPRINT_TAG: fingerprint}
            record = replace(record, tags=tags)
            kept = self._run_to_keep(runs, record) or writer.create(record, list(filter(is_active, runs)))
            if is_active(kept):
                writer.update(kept, record)
                self.last_written = time.monotonic()
            remaining = [StoredRun(kept.info.run_id, fingerprint, parent_id, is_active(kept))]
        for run in runs:
            if run is not kept and is_active(run):
                writer.retire(run)
        return remaining

    def _stop_if_asked(self) -> None:
        if self._should_stop():
            raise PassInterruptedError


def _is_retired(run: Run) -> bool:
    return run.data.tags.get(FINGERPRINT_TAG) == RETIRED


def _raise_if_any(refusals: list[str]) -> None:
    if refusals:
        raise RuntimeError(f"the store refused {counted(len(refusals), 'run')}, first that of {refusals[0]}")
