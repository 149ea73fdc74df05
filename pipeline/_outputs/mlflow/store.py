"""Reading and writing the runs of one MLflow experiment."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import mlflow
from mlflow.entities import Dataset, DatasetInput, Metric, Param, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import OperationalError

from marginbench._config.tracking import is_database, sqlite_path
from marginbench._outputs.mlflow import database, view
from marginbench._outputs.mlflow.records import ADDED_TAGS, RunRecord

PARENT_TAG = "mlflow.parentRunId"
FINGERPRINT_TAG = "marginbench.fingerprint"
_NOTE_TAG = "mlflow.note.content"
_RETIRED = "retired"  # in place of a fingerprint, so that such a run is never taken for a current one
_RUNS_PER_REQUEST = 500
_ROUNDING = 1e-9  # metrics that differ by less, absolutely or relatively, are the same result from another machine


@dataclass(frozen=True, kw_only=True)
class StoredRun:
    """A run that is in the store. ``configuration`` and ``parent`` are None for a sweep's own run.

    ``names`` has the names of its metrics, its parameters and those of ``ADDED_TAGS`` that it has.
    """

    id: str
    name: str
    status: str
    configuration: str | None
    parent: str | None
    fingerprint: str | None
    names: frozenset[str]


def is_transient(error: Exception) -> bool:
    """Whether trying again may help, as with a server that is restarting or a database that is locked."""
    if isinstance(error, MlflowException):
        return error.get_http_status_code() >= 500 or error.get_http_status_code() == 429
    if isinstance(error, OperationalError):
        return True
    return isinstance(error, OSError) and not isinstance(error, PermissionError | NotADirectoryError | FileExistsError)


class Store:
    """One experiment in an MLflow store, which is created or restored if need be.

    ``alive`` is called after each answer from the store, so that the driver can tell a slow store from a hung one.
    """

    def __init__(self, uri: str, experiment: str, alive: Callable[[], None]) -> None:
        self.alive = alive
        self._path = sqlite_path(uri)
        if self._path is not None:
            database.create(uri, self._path, alive)
        if is_database(uri):
            database.check_schema(uri)
        self.client = mlflow.MlflowClient(uri)
        if self._path is not None:
            database.follow_move(self._path)
        found = self.client.get_experiment_by_name(experiment) or self._create_experiment(experiment)
        self.experiment_id: str = found.experiment_id
        self.restored: bool = found.lifecycle_stage == "deleted"
        alive()
        if self.restored:
            self._restore_experiment()

    def _create_experiment(self, name: str) -> mlflow.entities.Experiment:
        location, tags = None, view.experiment_tags(round(1000 * time.time()))
        if self._path is not None:
            location, tags = database.artifact_folder(self._path).as_uri(), {**tags, database.BESIDE_TAG: "true"}
        try:
            self.client.create_experiment(name, location, tags)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another sweep was quicker
                raise
        created = self.client.get_experiment_by_name(name)
        assert created is not None
        return created

    def _restore_experiment(self) -> None:
        self.client.restore_experiment(self.experiment_id)
        # That brought back every deleted run, the out-of-date ones of all sweeps included.
        for run_id in [run.info.run_id for run in self._search(f"tags.`{FINGERPRINT_TAG}` = '{_RETIRED}'")]:
            self.client.delete_run(run_id)
            self.alive()

    def runs(self, sweep_id: str) -> list[StoredRun]:
        """The sweep's runs that are not deleted, oldest first."""
        return [_stored_run(run) for run in self._search(f"tags.sweep_id = '{sweep_id}'")]

    def _search(self, condition: str) -> Iterator[Run]:
        token = None
        while True:
            page = self.client.search_runs(
                [self.experiment_id], condition, ViewType.ACTIVE_ONLY, _RUNS_PER_REQUEST, ["start_time ASC"], token
            )
            self.alive()
            yield from page
            if not (token := page.token):
                return

    def create(self, name: str, tags: Mapping[str, str], started: int | None = None) -> StoredRun:
        run = self.client.create_run(self.experiment_id, started, dict(tags), name)
        self.alive()
        return _stored_run(run)

    def write(self, record: RunRecord, tags: Mapping[str, str]) -> StoredRun:
        """Write a whole run. Its status is RUNNING until the last call, so a half-written run can be recognised."""
        run = self.create(record.name, {**tags, **record.tags, FINGERPRINT_TAG: record.fingerprint}, record.started)
        self.fill(run.id, record)
        self.close(run.id, record.status, record.ended)
        return replace(run, status=record.status)

    def fill(self, run_id: str, record: RunRecord) -> None:
        """Log parameters, metrics and datasets. The same record can be logged again, to no effect."""
        self.client.log_batch(run_id, *_entities(record))
        self.alive()
        if record.datasets:
            self.client.log_inputs(run_id, [DatasetInput(Dataset(**dataset)) for dataset in record.datasets])
            self.alive()

    def extend(self, run: StoredRun, record: RunRecord) -> StoredRun:
        """Add the record's metrics, parameters and tags that the run lacks, in one request with its fingerprint."""
        added = record.within({*(point.key for point in record.metrics), *record.params} - run.names)
        tags = {name: record.tags[name] for name in ADDED_TAGS if name in record.tags}
        tags[FINGERPRINT_TAG] = record.fingerprint
        self.client.log_batch(run.id, *_entities(added), [RunTag(*item) for item in tags.items()])
        self.alive()
        return replace(run, fingerprint=record.fingerprint)

    def metric_keys(self, run_id: str) -> set[str]:
        return set(self.client.get_run(run_id).data.metrics)

    def has_metrics_of(self, run: StoredRun, record: RunRecord) -> bool:
        """Whether the run holds the record's metrics and no others, apart from rounding. A retired run never does."""
        keys = {point.key for point in record.metrics}
        if run.fingerprint == _RETIRED or keys != self.metric_keys(run.id):
            return False
        wanted = {(point.key, point.step): point.value for point in record.metrics}
        missing = set(wanted)
        for key in keys:
            for point in self.client.get_metric_history(run.id, key):
                value = wanted.get((key, point.step), math.nan)
                if not math.isclose(point.value, value, rel_tol=_ROUNDING, abs_tol=_ROUNDING):
                    return False
                missing.discard((key, point.step))
            self.alive()
        return not missing

    def update(self, run_id: str, *, name: str, status: str | None = None) -> None:
        self.client.update_run(run_id, status, name)
        self.alive()

    def notes(self, run_id: str) -> dict[str, str]:
        """The description that a user may have written on a run, as tags."""
        return {key: value for key, value in self.client.get_run(run_id).data.tags.items() if key == _NOTE_TAG}

    def close(self, run_id: str, status: str, ended: int | None = None) -> None:
        self.client.set_terminated(run_id, status, ended)
        self.alive()

    def tag(self, run_id: str, tags: Mapping[str, str]) -> None:
        self.client.log_batch(run_id, tags=[RunTag(*item) for item in tags.items()])
        self.alive()

    def retire(self, run: StoredRun) -> None:
        """Delete a run that is out of date, and tag it so that it is never reused if someone restores it.

        MLflow cannot change a parameter or remove a metric, so a run whose values changed is replaced whole.
        """
        self.tag(run.id, {FINGERPRINT_TAG: _RETIRED})
        if run.status == "RUNNING":
            self.close(run.id, "KILLED")
        self.client.delete_run(run.id)

    def replace_artifacts(self, run_id: str, files: Mapping[str, Path], owned: tuple[str, ...]) -> None:
        """Upload ``files`` by their artifact paths, and remove the others that are in or under ``owned``."""
        location = self.client.get_run(run_id).info.artifact_uri
        repository = database.artifact_repository(location, self.client.tracking_uri)
        present = [entry for entry in repository.list_artifacts() if entry.path in owned]
        while present:
            entry = present.pop()
            if entry.is_dir:
                present += repository.list_artifacts(entry.path)
            elif entry.path not in files:
                repository.delete_artifacts(entry.path)
            self.alive()
        for name, path in files.items():
            repository.log_artifact(str(path), name.rpartition("/")[0] or None)
            self.alive()


def _entities(record: RunRecord) -> tuple[list[Metric], list[Param]]:
    metrics = [Metric(point.key, point.value, record.ended, point.step) for point in record.metrics]
    return metrics, [Param(*item) for item in record.params.items()]


def _stored_run(run: Run) -> StoredRun:
    tags = run.data.tags
    return StoredRun(
        id=run.info.run_id,
        name=run.info.run_name,
        status=run.info.status,
        configuration=tags.get("configuration"),
        parent=tags.get(PARENT_TAG),
        fingerprint=tags.get(FINGERPRINT_TAG),
        names=_shared(frozenset({*run.data.metrics, *run.data.params, *(tags.keys() & ADDED_TAGS)})),
    )


@cache
def _shared(names: frozenset[str]) -> frozenset[str]:
    """One object for all the runs that have the same names."""
    return names
