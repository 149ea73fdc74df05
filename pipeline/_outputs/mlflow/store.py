"""Opening one MLflow experiment, and reading and changing single runs in it."""

import math
from collections.abc import Callable, Mapping

import mlflow
from mlflow.exceptions import MlflowException

from marginbench._config.tracking import is_database, sqlite_path
from marginbench._outputs.mlflow import database
from marginbench._outputs.mlflow.client_runs import ClientRuns, stored_run
from marginbench._outputs.mlflow.database_runs import DatabaseRuns
from marginbench._outputs.mlflow.records import RunRecord
from marginbench._outputs.mlflow.runs import (
    CONFIGURATION_TAG,
    FINGERPRINT_TAG,
    FOLDER_TAG,
    RETIRED,
    SWEEP_TAG,
    RunCollection,
    StoredRun,
)
from marginbench._outputs.mlflow.saved_view import VIEW_TAG, view_tag, widened_tag
from marginbench._outputs.mlflow.view import RunsView
from marginbench.tasks._common.errors import MarginbenchError

_NOTE_TAG = "mlflow.note.content"
_KIND = {"mlflow.experimentKind": "custom_model_development"}  # as opposed to work on language models
_ROUNDING = 1e-9  # metrics that differ by less, absolutely or relatively, are the same result from another machine


class Store:
    """One experiment in an MLflow store, which is created if need be.

    ``runs`` reads and writes many runs, in the quickest way that the store allows. ``alive`` is called after each
    answer from the store, so that the driver can tell a slow store from a hung one.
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
        if found.lifecycle_stage == "deleted":
            raise MarginbenchError(
                "the experiment was deleted, and MLflow keeps its name reserved. Set tracking.experiment to another "
                f"name, or bring it back with `mlflow experiments restore -x {self.experiment_id}`, or free the name "
                f"with `mlflow gc --experiment-ids {self.experiment_id}`"
            )
        self._client_runs = ClientRuns(self.client, self.experiment_id, alive)
        self.runs: RunCollection = DatabaseRuns(self.client, found, alive) if is_database(uri) else self._client_runs
        alive()

    @property
    def is_shared(self) -> bool:
        """Whether other machines may publish to it."""
        return self._path is None

    def _create_experiment(self, name: str) -> mlflow.entities.Experiment:
        location, tags = None, {**_KIND, VIEW_TAG: view_tag(RunsView())}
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

    def sweeps_of(self, ledger_id: str) -> list[Mapping[str, str]]:
        """The tags of each sweep's own run, deleted ones too, that a folder with this ledger has published."""
        found = self._client_runs.search(f"tags.{FOLDER_TAG} LIKE '%' AND tags.{SWEEP_TAG} LIKE '{ledger_id}%'")
        tags = (run.data.tags for run in found)
        return [own for own in tags if CONFIGURATION_TAG not in own and own.get(FINGERPRINT_TAG) != RETIRED]

    def widen_view(self, needed: RunsView) -> None:
        """Add what a sweep needs to the experiment's saved view."""
        tags = self.client.get_experiment(self.experiment_id).tags
        if tag := widened_tag(tags.get(VIEW_TAG), needed):
            self.client.set_experiment_tag(self.experiment_id, VIEW_TAG, tag)
        self.alive()

    def create(self, name: str, tags: Mapping[str, str]) -> StoredRun:
        run = self.client.create_run(self.experiment_id, None, dict(tags), name)
        self.alive()
        return stored_run(run)

    def fill(self, run_id: str, record: RunRecord) -> None:
        """Log parameters and metrics. The same record can be logged again, to no effect."""
        self._client_runs.log(run_id, record)

    def tag(self, run_id: str, tags: Mapping[str, str]) -> None:
        self._client_runs.log(run_id, tags=tags)

    def metric_keys(self, run_id: str) -> set[str]:
        return set(self.client.get_run(run_id).data.metrics)

    def has_metrics_of(self, run: StoredRun, record: RunRecord) -> bool:
        """Whether the run holds the record's metrics and no others, apart from rounding. A retired run never does."""
        keys = {point.key for point in record.metrics}
        if run.fingerprint == RETIRED or keys != self.metric_keys(run.id):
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

    def reopen(self, run_id: str) -> None:
        self.client.update_run(run_id, "RUNNING")
        self.alive()

    def notes(self, run_id: str) -> dict[str, str]:
        """The description that a user may have written on a run, as tags."""
        return {key: value for key, value in self.client.get_run(run_id).data.tags.items() if key == _NOTE_TAG}

    def close(self, run_id: str, status: str) -> None:
        self.client.set_terminated(run_id, status)
        self.alive()
