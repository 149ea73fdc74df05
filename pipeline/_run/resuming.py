"""What the ledger already knows about a plan's solves, and so which of them must run."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.supervisor import Limits

FAILED = (Status.ERROR, Status.CRASHED)
_ROUNDING = 0.98  # job queues round the memory that they pass to a worker


@dataclass(frozen=True, kw_only=True, slots=True)
class Outcome:
    """The few columns of a record that the driver needs, to keep its memory small."""

    status: Status
    accuracy: float | None
    message: str | None
    seconds: float
    limit_seconds: float
    limit_mb: float

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Outcome":
        return cls(
            status=Status(record["status"]),
            accuracy=record.get("accuracy"),
            message=record.get("message"),
            seconds=record.get("wall_seconds", 0.0),
            limit_seconds=record.get("limit_seconds", 0.0),
            limit_mb=record.get("limit_mb", 0.0),
        )


def standing(
    records: Iterable[tuple[str, Mapping[str, Any]]], limits: Limits, default_memory: Callable[[], float]
) -> dict[str, Outcome]:
    """The outcomes that need no new solve: all but failures, and limits that have since been raised."""
    outcomes = ((key, Outcome.of(record)) for key, record in records)

    def stands(outcome: Outcome) -> bool:
        if outcome.status is Status.TIMEOUT:
            return limits.seconds <= outcome.limit_seconds
        if outcome.status is Status.OUT_OF_MEMORY:
            return (limits.memory or _ROUNDING * default_memory()) / 1e6 <= outcome.limit_mb
        return outcome.status not in FAILED

    return {key: outcome for key, outcome in outcomes if stands(outcome)}
