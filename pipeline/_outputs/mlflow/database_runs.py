"""An experiment's runs, read and written straight in MLflow's database, hundreds in one transaction.

MLflow's client takes a dozen transactions for each run, and makes an object of every value. This writes the very same
rows, through MLflow's own table definitions, and a test compares the two. Like ``database.py``, it uses MLflow's
internals.
"""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.dbmodels.models import (
    SqlDataset,
    SqlExperiment,
    SqlInput,
    SqlLatestMetric,
    SqlMetric,
    SqlParam,
    SqlRun,
    SqlTag,
)
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NAME
from mlflow.utils.uri import append_to_uri_path
from mlflow.utils.validation import _validate_metric_name, _validate_param_name
from sqlalchemy import Connection, Select, bindparam, delete, insert, select, update
from sqlalchemy.orm import aliased

from marginbench._outputs.mlflow.records import ADDED_TAGS, RunRecord
from marginbench._outputs.mlflow.runs import (
    CONFIGURATION_TAG,
    FINGERPRINT_TAG,
    NAME_TAG,
    PARENT_TAG,
    RETIRED,
    SWEEP_TAG,
    Held,
    RunAmendment,
    StoredRun,
)

# Ids are random, but those of one batch share their first digits. Their entries then lie together in each index, so a
# transaction changes a few pages of a large database, and not one for every row. The next four digits number the
# batch's runs, since MLflow's comparison of runs shows only the first eight.
_SHARED_DIGITS = 4
# What MLflow's client stores for every run.
_UNKNOWN_SOURCE = {
    "source_type": "UNKNOWN",
    "source_name": "",
    "source_version": "",
    "entry_point_name": "",
    "user_id": "unknown",
}

# The rows to insert, by the model of their table.
_Rows = defaultdict[Any, list[dict[str, Any]]]


class DatabaseRuns:
    """A ``RunCollection``. Each call is one transaction, so a kill leaves all of its changes or none."""

    batch_size = 250

    def __init__(self, client: MlflowClient, experiment: Experiment, alive: Callable[[], None]) -> None:
        self._store: Any = client._tracking_client.store
        self._experiment_id, self._artifacts = int(experiment.experiment_id), experiment.artifact_location
        self._alive = alive

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self._store.ManagedSessionMaker(read_only=False) as session:
            yield session.connection()
        self._alive()

    def of_sweep(self, sweep_id: str) -> list[StoredRun]:
        sweep = aliased(SqlTag)
        query: Any = (
            select(SqlRun.run_uuid, SqlRun.name, SqlRun.status, SqlRun.lifecycle_stage)
            .join(sweep, (sweep.run_uuid == SqlRun.run_uuid) & (sweep.key == SWEEP_TAG) & (sweep.value == sweep_id))
            .where(SqlRun.experiment_id == self._experiment_id)
            .order_by(SqlRun.start_time, SqlRun.run_uuid)
        )
        for key in (CONFIGURATION_TAG, PARENT_TAG, FINGERPRINT_TAG, NAME_TAG):
            tag = aliased(SqlTag)
            query = query.outerjoin(tag, (tag.run_uuid == SqlRun.run_uuid) & (tag.key == key)).add_columns(tag.value)
        with self._transaction() as database:
            rows: Any = database.execute(query)
            return [
                StoredRun(
                    id=id_,
                    name=name,
                    status=status,
                    configuration=configuration,
                    parent=parent,
                    fingerprint=fingerprint,
                    given_name=given_name,
                    is_deleted=stage == "deleted",
                )
                for id_, name, status, stage, configuration, parent, fingerprint, given_name in rows
            ]

    def held(self, run_ids: Sequence[str]) -> dict[str, Held]:
        held: dict[str, Held] = {run_id: {} for run_id in run_ids}
        models: tuple[Any, ...] = (SqlParam, SqlTag, SqlLatestMetric)
        with self._transaction() as database:
            for model in models:
                query = select(model.run_uuid, model.key, model.value).where(model.run_uuid.in_(held))
                for run_id, key, value in database.execute(query):
                    if model is not SqlTag or key in ADDED_TAGS:
                        held[run_id][key] = value if model is SqlLatestMetric else None
        return held

    def create(self, records: Sequence[RunRecord]) -> list[str]:
        shared = uuid.uuid4().hex[:_SHARED_DIGITS]
        runs = {_new_id(f"{shared}{place:04x}"): record for place, record in enumerate(records)}
        rows: _Rows = defaultdict(list)  # in the order of insertion, so that the runs come before what refers to them
        for run_id, record in runs.items():
            rows[SqlRun].append(self._run_row(run_id, record))
            rows[SqlTag] += _pairs(run_id, {**record.tags, MLFLOW_RUN_NAME: record.name})
            _add_values(rows, run_id, record)
        with self._transaction() as database:
            self._insert(database, rows)
            # These read, so they come after the first write: SQLite's lock is then held, and no other writer can
            # change what they see.
            self._check_experiment(database)
            self._insert(database, self._input_rows(database, runs, shared))
        return list(runs)

    def _run_row(self, run_id: str, record: RunRecord) -> dict[str, Any]:
        return {
            **_UNKNOWN_SOURCE,
            "run_uuid": run_id,
            "experiment_id": self._experiment_id,
            "name": record.name,
            "status": record.status,
            "start_time": record.started,
            "end_time": record.ended,
            "lifecycle_stage": "active",
            "artifact_uri": append_to_uri_path(self._artifacts, run_id, self._store.ARTIFACTS_FOLDER_NAME),
        }

    def _check_experiment(self, database: Connection) -> None:
        stage: Select[Any] = select(SqlExperiment.lifecycle_stage)
        if database.scalar(stage.where(SqlExperiment.experiment_id == self._experiment_id)) != "active":
            raise MlflowException.invalid_parameter_value("the experiment has been deleted")

    def _input_rows(self, database: Connection, runs: Mapping[str, RunRecord], shared: str) -> _Rows:
        """The rows that link each run to its datasets, and the datasets that are new to the experiment."""
        names = {dataset["name"] for record in runs.values() for dataset in record.datasets}
        stored: Any = database.execute(
            select(SqlDataset.name, SqlDataset.digest, SqlDataset.dataset_uuid).where(
                SqlDataset.experiment_id == self._experiment_id, SqlDataset.name.in_(names)
            )
        )
        ids = {(name, digest): dataset_id for name, digest, dataset_id in stored}
        rows: _Rows = defaultdict(list)
        for run_id, record in runs.items():
            for dataset in record.datasets:
                if (key := (dataset["name"], dataset["digest"])) not in ids:
                    ids[key] = uuid.uuid4().hex
                    rows[SqlDataset].append(self._dataset_row(ids[key], dataset))
                link = {"source_type": "DATASET", "source_id": ids[key], "destination_type": "RUN"}
                rows[SqlInput].append({**link, "destination_id": run_id, "input_uuid": _new_id(shared)})
        return rows

    def _dataset_row(self, dataset_id: str, dataset: Mapping[str, str]) -> dict[str, Any]:
        return {
            "dataset_uuid": dataset_id,
            "experiment_id": self._experiment_id,
            "name": dataset["name"],
            "digest": dataset["digest"],
            **{f"dataset_{name}": dataset.get(name) for name in ("source_type", "source", "schema", "profile")},
        }

    def amend(self, amendments: Sequence[RunAmendment]) -> None:
        rows: _Rows = defaultdict(list)
        names, tags = [], []
        for amendment in amendments:
            tags += _pairs(amendment.id, amendment.tags)
            if amendment.name is not None:
                names.append({"id": amendment.id, "name": amendment.name})
                tags += _pairs(amendment.id, {MLFLOW_RUN_NAME: amendment.name})
            if amendment.added is not None:
                _add_values(rows, amendment.id, amendment.added)
        with self._transaction() as database:
            _remove(database, SqlLatestMetric, rows[SqlLatestMetric])
            self._insert(database, rows)
            _set_tags(database, tags)
            if names:
                database.execute(update(SqlRun).where(SqlRun.run_uuid == bindparam("id")), names)

    def retire(self, runs: Sequence[StoredRun]) -> None:
        now = round(1000 * time.time())
        change = update(SqlRun).where(SqlRun.run_uuid.in_([run.id for run in runs]))
        with self._transaction() as database:
            _set_tags(database, [row for run in runs for row in _pairs(run.id, {FINGERPRINT_TAG: RETIRED})])
            database.execute(change.where(SqlRun.status == "RUNNING").values(status="KILLED", end_time=now))
            database.execute(change.values(lifecycle_stage="deleted", deleted_time=now))

    def _insert(self, database: Connection, rows: _Rows) -> None:
        for model, own in rows.items():
            if own:
                database.execute(insert(model), own)
                self._alive()


def _new_id(start: str) -> str:
    return start + uuid.uuid4().hex[len(start) :]


def _pairs(run_id: str, values: Mapping[str, str]) -> list[dict[str, Any]]:
    return [{"run_uuid": run_id, "key": key, "value": value} for key, value in values.items()]


def _remove(database: Connection, model: Any, rows: list[dict[str, Any]]) -> None:
    """Delete any rows that have the runs and keys of these."""
    if rows:
        same = (model.run_uuid == bindparam("run_uuid")) & (model.key == bindparam("key"))
        database.execute(delete(model).where(same), rows)


def _set_tags(database: Connection, rows: list[dict[str, Any]]) -> None:
    if rows:
        _remove(database, SqlTag, rows)
        database.execute(insert(SqlTag), rows)


def _add_values(rows: _Rows, run_id: str, record: RunRecord) -> None:
    """Add the rows of a record's parameters and metrics. The run must have none of them as its latest."""
    rows[SqlParam] += _pairs(run_id, record.params)
    common = {"run_uuid": run_id, "timestamp": record.ended, "is_nan": False}
    # Like MLflow, keep a repeated point once, and take the one with the highest step and value as the latest.
    points = sorted({(point.key, point.step, point.value) for point in record.metrics})
    history = [{**common, "key": key, "step": step, "value": value} for key, step, value in points]
    latest = {row["key"]: row for row in history}
    _check_keys(tuple(latest), tuple(record.params))
    rows[SqlMetric] += history
    rows[SqlLatestMetric] += latest.values()


@lru_cache
def _check_keys(metrics: tuple[str, ...], params: tuple[str, ...]) -> None:
    """Refuse the keys that MLflow's client would. Most runs of a sweep have the same ones."""
    for key in metrics:
        _validate_metric_name(key)
    for key in params:
        _validate_param_name(key)
