"""An experiment's runs through MLflow's client, which is the only way to those on a server."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param, Run, RunTag, ViewType
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NAME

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

_RUNS_PER_REQUEST = 500
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class ClientRuns:
    """A ``RunCollection``. MLflow has no request that writes several runs, so a batch is written side by side.

    ``alive`` is called after each answer from the store, from any thread.
    """

    batch_size = 4  # as many as `mlflow server` has workers by default

    def __init__(self, client: MlflowClient, experiment_id: str, alive: Callable[[], None]) -> None:
        self._client, self._experiment_id, self._alive = client, experiment_id, alive
        self._logged_datasets: set[tuple[str, str]] = set()

    def of_sweep(self, sweep_id: str) -> list[StoredRun]:
        return [stored_run(run) for run in self.search(f"tags.{SWEEP_TAG} = '{sweep_id}'")]

    def search(self, condition: str) -> Iterator[Run]:
        token = None
        while True:
            page = self._client.search_runs(
                [self._experiment_id], condition, ViewType.ALL, _RUNS_PER_REQUEST, ["start_time ASC"], token
            )
            self._alive()
            yield from page
            if not (token := page.token):
                return

    def held(self, run_ids: Sequence[str]) -> dict[str, Held]:
        return {
            run.info.run_id: dict.fromkeys([*run.data.params, *(run.data.tags.keys() & ADDED_TAGS)]) | run.data.metrics
            for run in self._side_by_side(self._client.get_run, run_ids)
        }

    def create(self, records: Sequence[RunRecord]) -> list[str]:
        # The first run of a dataset goes alone: two requests that both add it to the experiment collide.
        ids = {place: self._create(record) for place, record in enumerate(records) if self._has_new_dataset(record)}
        rest = [place for place in range(len(records)) if place not in ids]
        ids.update(zip(rest, self._side_by_side(self._create, [records[place] for place in rest]), strict=True))
        return [ids[place] for place in range(len(records))]

    def _has_new_dataset(self, record: RunRecord) -> bool:
        return not _dataset_keys(record) <= self._logged_datasets

    def _create(self, record: RunRecord) -> str:
        run_id: str = self._client.create_run(
            self._experiment_id, record.started, dict(record.tags), record.name
        ).info.run_id
        self._alive()
        self.log(run_id, record)
        if record.datasets:
            self._client.log_inputs(run_id, [DatasetInput(Dataset(**dataset)) for dataset in record.datasets])
            self._logged_datasets.update(_dataset_keys(record))
            self._alive()
        self._client.set_terminated(run_id, record.status, record.ended)
        self._alive()
        return run_id

    def log(self, run_id: str, record: RunRecord | None = None, tags: Mapping[str, str] | None = None) -> None:
        """Log a record's metrics and parameters, and set tags. The same can be logged again, to no effect."""
        metrics, params = [], []
        if record is not None:
            metrics = [Metric(point.key, point.value, record.ended, point.step) for point in record.metrics]
            params = [Param(*item) for item in record.params.items()]
        self._client.log_batch(run_id, metrics, params, [RunTag(*item) for item in (tags or {}).items()])
        self._alive()

    def amend(self, amendments: Sequence[RunAmendment]) -> None:
        self._side_by_side(self._amend, amendments)

    def _amend(self, amendment: RunAmendment) -> None:
        # The name goes in one request with our record of it, so that a kill cannot make it look like a user's.
        name = {} if amendment.name is None else {MLFLOW_RUN_NAME: amendment.name}
        self.log(amendment.id, amendment.added, {**amendment.tags, **name})

    def retire(self, runs: Sequence[StoredRun]) -> None:
        self._side_by_side(self._retire, runs)

    def _retire(self, run: StoredRun) -> None:
        self.log(run.id, tags={FINGERPRINT_TAG: RETIRED})
        if run.status == "RUNNING":
            self._client.set_terminated(run.id, "KILLED")
        self._client.delete_run(run.id)

    def _side_by_side(self, action: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        with ThreadPoolExecutor(self.batch_size) as threads:
            results = list(threads.map(action, items))
        self._alive()
        return results


def _dataset_keys(record: RunRecord) -> set[tuple[str, str]]:
    return {(dataset["name"], dataset["digest"]) for dataset in record.datasets}


def stored_run(run: Run) -> StoredRun:
    tags = run.data.tags
    return StoredRun(
        id=run.info.run_id,
        name=run.info.run_name,
        status=run.info.status,
        configuration=tags.get(CONFIGURATION_TAG),
        parent=tags.get(PARENT_TAG),
        fingerprint=tags.get(FINGERPRINT_TAG),
        given_name=tags.get(NAME_TAG),
        is_deleted=run.info.lifecycle_stage == "deleted",
    )
