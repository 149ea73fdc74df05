"""Runs as a store holds them, and what a store must do to many of them at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from marginbench._outputs.mlflow.records import RunRecord

SWEEP_TAG = "sweep_id"
CONFIGURATION_TAG = "configuration"
FOLDER_TAG = "folder"  # of a sweep's own run: the path of the folder that published it
PARENT_TAG = "mlflow.parentRunId"
FINGERPRINT_TAG = "marginbench.fingerprint"
NAME_TAG = "marginbench.name"  # the name that we last gave a run. If it has another, a user renamed it
RETIRED = "retired"  # in place of a fingerprint, so that such a run is never taken for a current one

# A run's metrics with their latest values, and with None its parameters and those of `ADDED_TAGS` that it has.
Held = dict[str, float | None]


@dataclass(frozen=True, kw_only=True, slots=True)
class StoredRun:
    """A run that is in the store. ``configuration`` and ``parent`` are None for a sweep's own run."""

    id: str
    name: str
    status: str
    configuration: str | None
    parent: str | None
    fingerprint: str | None
    given_name: str | None
    is_deleted: bool = False


@dataclass(frozen=True, kw_only=True)
class RunAmendment:
    """A change that keeps a run's id: a new name, tags to set, and a record of metrics and parameters to log."""

    id: str
    name: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    added: RunRecord | None = None


class RunCollection(Protocol):
    """The runs of one experiment. ``batch_size`` is how many to give to one call, so that it soon returns."""

    batch_size: int

    def of_sweep(self, sweep_id: str) -> list[StoredRun]:
        """The sweep's runs, deleted ones too, oldest first."""

    def held(self, run_ids: Sequence[str]) -> dict[str, Held]:
        """What each run holds."""

    def create(self, records: Sequence[RunRecord]) -> list[str]:
        """Write whole runs, and return their ids. If this is cut short, a run is whole, absent or RUNNING."""

    def amend(self, amendments: Sequence[RunAmendment]) -> None:
        """Change runs. A run's tags are set no earlier than its metrics and parameters are added."""

    def retire(self, runs: Sequence[StoredRun]) -> None:
        """Delete runs that are out of date, and tag them so that they are never reused if someone restores them.

        MLflow cannot change a parameter or remove a metric, so a run whose results changed is replaced whole.
        """
