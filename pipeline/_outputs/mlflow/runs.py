"""Reading and writing single runs of one experiment, through MLflow's client.

MLflow cannot change a parameter or take a metric back. So a run is brought up to date if nothing in it would have to
be taken back, and is replaced otherwise. Each write sends only what the run lacks, and can be repeated after a kill.
"""

import math
import re
import time
from collections.abc import Callable, Iterator, Sequence

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Experiment, Metric, Param, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException

from marginbench._config.tracking import artifact_folder, is_server, sqlite_path
from marginbench._outputs.mlflow import database
from marginbench._outputs.mlflow.records import LAST_RESULT_TAG, OUTCOMES_TAG, RunRecord
from marginbench.tasks._common.errors import MarginbenchError

FINGERPRINT_TAG = "marginbench.fingerprint"  # a hash of what the run holds, once it has ended
_RETIRED = "retired"  # the fingerprint of a run that we deleted, which tells it from one that a user deleted
_GIVEN_NAME_TAG = "marginbench.name"  # the name that we last wanted. A run with another name keeps it
_NAME_TAG, _NOTE_TAG = "mlflow.runName", "mlflow.note.content"
_FOLD_COUNT = re.compile(r"^\[\d+/\d+ folds\] ")
_RUNS_PER_PAGE = 500
_ROUNDING = 1e-9  # values that differ by less, relatively, are the same result from another machine


class RunWriter:
    """One experiment in an MLflow store. Both are created if need be."""

    def __init__(self, uri: str, experiment: str, say: Callable[[str], None]) -> None:
        if not is_server(uri):
            database.prepare(uri, say)
        self.client = MlflowClient(uri)
        found = self.client.get_experiment_by_name(experiment) or self._create_experiment(uri, experiment)
        self.experiment_id: str = found.experiment_id
        if found.lifecycle_stage == "deleted":
            raise MarginbenchError(
                "the experiment was deleted, and MLflow keeps its name reserved. Set tracking.experiment to another "
                f"name, or bring it back with `mlflow experiments restore -x {self.experiment_id}`, or free the name "
                f"with `mlflow gc --experiment-ids {self.experiment_id}`"
            )

    def _create_experiment(self, uri: str, name: str) -> Experiment:
        location, tags = None, {"mlflow.experimentKind": "custom_model_development"}  # not work on language models
        if path := sqlite_path(uri):
            location, tags[database.BESIDE_TAG] = artifact_folder(path).as_uri(), "true"
        try:
            return self.client.get_experiment(self.client.create_experiment(name, location, tags))
        except MlflowException:
            if found := self.client.get_experiment_by_name(name):  # another sweep was quicker
                return found
            raise

    def search(self, condition: str) -> Iterator[Run]:
        """The matching runs, oldest first, deleted or not."""
        token = None
        while True:
            page = self.client.search_runs(
                [self.experiment_id], condition, ViewType.ALL, _RUNS_PER_PAGE, ["start_time ASC"], token
            )
            yield from page
            if not (token := page.token):
                return

    def can_hold(self, run: Run, record: RunRecord) -> bool:
        """Whether the record has all of the run's parameters, datasets and metrics, and every point of its series.

        A record of the same results may lack a metric or a point, as when a mended method no longer gives it.
        """
        may_lack = has_same_results(run, record)
        return (
            not is_retired(run)
            and run.data.params.items() <= record.params.items()
            and _dataset_digests(run) <= {dataset["digest"] for dataset in record.datasets}
            and (may_lack or not _dropped_metrics(run, record))
            and all(
                _is_close(point.value, values[point.step]) if point.step in values else may_lack
                for key, values in record.series.items()
                for point in self._history(run, key)
            )
        )

    def create(self, record: RunRecord, replaced: Sequence[Run] = ()) -> Run:
        """Start the record's run, with the name and the description that a user gave to a run that it replaces."""
        name, tags = record.name, {key: value for key, value in record.tags.items() if value is not None}
        for run in replaced:
            name = _name_for(run, record)
            tags |= {key: value for key, value in run.data.tags.items() if key == _NOTE_TAG}
        return self.client.create_run(self.experiment_id, record.started, {**tags, _GIVEN_NAME_TAG: record.name}, name)

    def update(self, run: Run, record: RunRecord) -> None:
        """Give a run what it lacks of a record that it can hold. The fingerprint or the status comes last."""
        run_id, held = run.info.run_id, run.data.tags
        # The name goes in one request with our note of it, so that a kill cannot make it look like a user's.
        wanted = {**record.tags, _NAME_TAG: _name_for(run, record), _GIVEN_NAME_TAG: record.name}
        changed = {key: value for key, value in wanted.items() if value != held.get(key)}
        fingerprint = changed.pop(FINGERPRINT_TAG, None)
        tags = [RunTag(key, value) for key, value in changed.items() if value is not None]
        params = [Param(key, value) for key, value in record.params.items() if key not in run.data.params]
        self.client.log_batch(run_id, list(self._missing_points(run, record)), params, tags)
        for key in [key for key, value in changed.items() if value is None]:
            self.client.delete_tag(run_id, key)
        if record.datasets and not _dataset_digests(run):
            self.client.log_inputs(run_id, [DatasetInput(Dataset(**dataset)) for dataset in record.datasets])
        if run.info.status != record.status or record.ended not in (None, run.info.end_time):
            self.client.set_terminated(run_id, record.status, record.ended)
        if fingerprint is not None:
            self.client.set_tag(run_id, FINGERPRINT_TAG, fingerprint)

    def _missing_points(self, run: Run, record: RunRecord) -> Iterator[Metric]:
        now = round(1000 * time.time())
        for key, value in record.metrics.items():
            if not _is_close(value, run.data.metrics.get(key)):
                # MLflow shows the value with the latest time, and another machine's clock may be ahead of ours.
                yield Metric(key, value, max([now, *(point.timestamp + 1 for point in self._history(run, key))]), 0)
        for key, values in record.series.items():
            logged = {point.step for point in self._history(run, key)}
            yield from (Metric(key, value, now, step) for step, value in values.items() if step not in logged)
        for key in _dropped_metrics(run, record) if has_same_results(run, record) else ():
            step, timestamp = max((point.step, point.timestamp) for point in self._history(run, key))
            yield Metric(key, math.nan, max(now, timestamp + 1), step)

    def _history(self, run: Run, key: str) -> list[Metric]:
        return self.client.get_metric_history(run.info.run_id, key) if key in run.data.metrics else []

    def retire(self, run: Run) -> None:
        """Delete a run that is out of date, and mark it so that it is never used again if someone restores it."""
        self.client.set_tag(run.info.run_id, FINGERPRINT_TAG, _RETIRED)
        if run.info.status == "RUNNING":
            self.client.set_terminated(run.info.run_id, "KILLED")
        self.client.delete_run(run.info.run_id)


def is_active(run: Run) -> bool:
    return bool(run.info.lifecycle_stage == "active")


def is_retired(run: Run) -> bool:
    return run.data.tags.get(FINGERPRINT_TAG) == _RETIRED


def has_same_results(run: Run, record: RunRecord) -> bool:
    """Whether no fold-solve has come, gone or ended anew since the run was written, as far as the run can tell."""
    held = run.data.tags
    return (
        OUTCOMES_TAG in held
        and held[OUTCOMES_TAG] == record.tags.get(OUTCOMES_TAG)
        and held.get(LAST_RESULT_TAG) in (None, record.tags.get(LAST_RESULT_TAG))
        and record.ended in (None, run.info.end_time)
    )


def _dropped_metrics(run: Run, record: RunRecord) -> set[str]:
    """The keys that the record lacks, and that the run does not yet show as NaN."""
    shown = {key for key, value in run.data.metrics.items() if not math.isnan(value)}
    return shown - record.metrics.keys() - record.series.keys()


def _dataset_digests(run: Run) -> set[str]:
    return {used.dataset.digest for used in run.inputs.dataset_inputs} if run.inputs else set()


def _name_for(run: Run, record: RunRecord) -> str:
    """The record's name, unless a user has renamed the run. A count of folds in their name is still kept true."""
    words, wanted = _FOLD_COUNT.sub("", run.info.run_name).split(), _FOLD_COUNT.sub("", record.name).split()
    # Without our note of it, a name is ours if it only lacks settings, as after the grid has grown.
    lacks_only_settings = words[:2] == wanted[:2] and set(words) <= set(wanted)
    if (given := run.data.tags.get(_GIVEN_NAME_TAG)) == run.info.run_name or (given is None and lacks_only_settings):
        return record.name
    return _FOLD_COUNT.sub("".join(_FOLD_COUNT.findall(record.name)), run.info.run_name)


def _is_close(value: float, other: float | None) -> bool:
    return other is not None and math.isclose(value, other, rel_tol=_ROUNDING)
