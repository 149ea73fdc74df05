"""Making a sweep's MLflow runs match its ledger.

The parent is the run of the sweep itself, and each configuration has a child run. Nothing about MLflow is kept in the
sweep's folder. Each pass finds the runs by their tags, so it can be cut short anywhere, or repeated, and the next one
does just what is missing. A run that a user deleted is not made again for the same results.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow.entities import Run

from marginbench._config.tracking import sqlite_path
from marginbench._outputs.mlflow.artifacts import publish_files, publish_model
from marginbench._outputs.mlflow.ownership import FOLDER_TAG, SWEEP_TAG, choose_sweep_id, owner_tags
from marginbench._outputs.mlflow.records import CONFIGURATION_TAG, ChildRecords, RunRecord, sweep_name, sweep_record
from marginbench._outputs.mlflow.runs import FINGERPRINT_TAG, RunWriter, has_same_results, is_active, is_retired
from marginbench._outputs.mlflow.view import save_view
from marginbench._store.ledger import read_results
from marginbench.tasks._common.errors import MarginbenchError

_PARENT_TAG = "mlflow.parentRunId"


class Mirror:
    """Publishes one folder to one experiment.

    ``tell`` gets the events ``notice`` and ``progress``. ``reading_seconds`` is what the latest pass took to read the
    ledger and the runs, and ``last_written`` is when the store last took a child.
    """

    # Each pass sets these.
    _writer: RunWriter
    _records: ChildRecords

    def __init__(self, folder: Path, uri: str, experiment: str, tell: Callable[[str, Any], None]) -> None:
        self._folder, self._uri, self._experiment, self._tell = folder, uri, experiment, tell
        self.reading_seconds = self.last_written = 0.0
        self._sweep_id = ""
        self._open_id: str | None = None  # the parent's, while we have it marked as RUNNING
        self._is_closed = False
        self._writing = threading.Lock()

    def publish_finished(self, should_stop: Callable[[], bool]) -> None:
        """Publish the configurations whose folds all have an outcome. ``should_stop`` is asked between them."""
        if parent := self._begin_pass():
            outdated = self._open_if_outdated(parent)
            for name in self._records.finished:
                if name in outdated and not should_stop():
                    self._write_child(parent, name, outdated[name])

    def publish_everything(self) -> str:
        """The final pass: publish all runs, then the files and the model. Returns a remark for the success message."""
        if (parent := self._begin_pass()) is None:
            return " The sweep's own run was deleted there. To have its files published again, restore it."
        writer, client, sweep = self._writer, self._writer.client, sweep_record(self._records.results)
        if not writer.can_hold(parent, sweep):
            parent = self._create_parent(replaced=[parent])
        outdated = self._open_if_outdated(parent)
        for written, (name, run_ids) in enumerate(outdated.items(), 1):
            self._write_child(parent, name, run_ids)
            self._tell("progress", (written, len(outdated)))
        with self._whole_write():
            parent = client.get_run(parent.info.run_id)
            writer.update(parent, replace(sweep, tags={**sweep.tags, **owner_tags(self._folder)}))
            self._open_id = None
        save_view(client, writer.experiment_id, self._records, sweep)
        publish_files(client, parent, self._folder)
        return publish_model(client, parent, self._folder)

    def close(self) -> None:
        """Write no more runs, and mark the parent as KILLED if it is open. Another thread may be in a pass."""
        self._is_closed = True
        with self._writing:
            if self._open_id is not None:
                self._writer.client.set_terminated(self._open_id, "KILLED")

    @contextmanager
    def _whole_write(self) -> Iterator[None]:
        """A write that ``close`` waits for, and that cannot begin after it."""
        with self._writing:
            if self._is_closed:
                raise MarginbenchError("publishing was interrupted")
            yield

    def _begin_pass(self) -> Run | None:
        """Open the store, read the ledger, and find or create the parent. None while a user's deletion of it stands."""
        self._writer = writer = RunWriter(self._uri, self._experiment, lambda notice: self._tell("notice", notice))
        started = time.process_time()
        self._records = ChildRecords(results := read_results(self._folder))
        self.reading_seconds = time.process_time() - started
        found = list(writer.search(f"tags.{FOLDER_TAG} LIKE '%' AND tags.{SWEEP_TAG} LIKE '{results.sweep_id}%'"))
        parents = [run for run in found if CONFIGURATION_TAG not in run.data.tags]
        self._sweep_id = self._sweep_id or choose_sweep_id(
            self._folder,
            results.sweep_id,
            [run.data.tags for run in parents if not is_retired(run)],
            has_results_of=self._has_results_of,
            is_shared=sqlite_path(self._uri) is None,
        )
        parents = [run for run in parents if run.data.tags[SWEEP_TAG] == self._sweep_id]
        # A kill can leave two parents, and restoring an experiment also restores the runs that we had deleted.
        if active := sorted(filter(is_active, parents), key=lambda run: not is_retired(run)):
            for run in active[:-1]:
                writer.retire(run)
            return active[-1]
        if any(not is_retired(run) and has_same_results(run, sweep_record(results)) for run in parents):
            return None
        return self._create_parent(replaced=[])

    def _create_parent(self, replaced: list[Run]) -> Run:
        with self._whole_write():
            parent = self._writer.create(self._open_record(), replaced)
            self._open_id = parent.info.run_id
            for run in replaced:
                self._writer.retire(run)
        return parent

    def _open_record(self) -> RunRecord:
        """The parent while its children are being written, when its earlier count no longer holds."""
        tags = {**owner_tags(self._folder), SWEEP_TAG: self._sweep_id, "complete": "false", "fold_solves": None}
        return RunRecord(name=sweep_name(self._folder), status="RUNNING", tags=tags)

    def _children(self, sweep_id: str) -> Iterator[tuple[str, Run]]:
        """A sweep's children with their configurations, deleted or not. All at once, they could fill the memory."""
        for run in self._writer.search(f"tags.{SWEEP_TAG} = '{sweep_id}'"):
            if CONFIGURATION_TAG in run.data.tags:
                yield run.data.tags[CONFIGURATION_TAG], run

    def _has_results_of(self, sweep_id: str) -> bool:
        """Whether publishing this folder as that sweep would leave each of its children in place."""
        return all(
            name in self._records.fingerprints and self._writer.can_hold(run, self._records[name])
            for name, run in self._children(sweep_id)
            if is_active(run) and not is_retired(run)
        )

    def _open_if_outdated(self, parent: Run) -> dict[str, list[str]]:
        """Returns ``_outdated``. While there are any, the parent must not pass for that of a finished sweep."""
        if (outdated := self._outdated(parent)) and self._open_id != parent.info.run_id:
            with self._whole_write():
                self._open_id = parent.info.run_id
                self._writer.update(parent, self._open_record())
        return outdated

    def _outdated(self, parent: Run) -> dict[str, list[str]]:
        """The configurations that the store does not show as the ledger has them, with the ids of their active runs."""
        started, fingerprints = time.process_time(), self._records.fingerprints
        active, current, deleted = defaultdict(list), set(), set()
        for name, run in self._children(self._sweep_id):
            if is_active(run):
                active[name].append(run.info.run_id)
                held = (run.data.tags.get(FINGERPRINT_TAG, ""), run.data.tags.get(_PARENT_TAG))
                if run.info.status != "RUNNING" and held == (fingerprints.get(name), parent.info.run_id):
                    current.add(name)
            elif name in fingerprints and not is_retired(run) and has_same_results(run, self._records[name]):
                deleted.add(name)
        self.reading_seconds += time.process_time() - started
        settled = {name for name in current if len(active[name]) == 1} | (deleted - active.keys())
        return {name: active[name] for name in [*fingerprints, *active] if name not in settled}

    def _write_child(self, parent: Run, name: str, run_ids: list[str]) -> None:
        """Leave one active run for a configuration, or none if it has left the tables."""
        writer, parent_id, kept = self._writer, parent.info.run_id, None
        runs = [writer.client.get_run(run_id) for run_id in run_ids]
        with self._whole_write():
            if fingerprint := self._records.fingerprints.get(name):
                record = self._records[name]
                tags = {**record.tags, SWEEP_TAG: self._sweep_id, _PARENT_TAG: parent_id, FINGERPRINT_TAG: fingerprint}
                record = replace(record, tags=tags)
                kept = next((run for run in runs if writer.can_hold(run, record)), None) or writer.create(record, runs)
                writer.update(kept, record)
            for run in runs:
                if run is not kept:
                    writer.retire(run)
        self.last_written = time.monotonic()
