"""What the ledger already knows about a plan's solves, and so which of them must run."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker import measures
from marginbench.tasks._worker.records import completed
from marginbench.tasks._worker.supervisor import Limits

FAILED = (Status.ERROR, Status.CRASHED)
# Job queues round the memory that they pass to a worker, so a default limit counts as raised only beyond that.
_ROUNDING = 0.98


@dataclass(frozen=True, kw_only=True, slots=True)
class Outcome:
    """The few measures of a record that the driver needs, to keep its memory small. ``accuracy`` is 0 with no model."""

    status: Status
    has_model: bool
    accuracy: float
    message: str | None
    seconds: float
    limit_seconds: float
    limit_mb: float

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        record = completed(record)
        return cls(
            status=Status(record[measures.STATUS.name]),
            has_model=record[measures.HAS_MODEL.name],
            accuracy=record.get(measures.ACCURACY.name, 0.0),
            message=record.get(measures.MESSAGE.name),
            seconds=record.get(measures.WALL_SECONDS.name, 0.0),
            limit_seconds=record.get(measures.LIMIT_SECONDS.name, 0.0),
            limit_mb=record.get(measures.LIMIT_MB.name, 0.0),
        )


def kept_outcomes(
    records: Iterable[tuple[str, Mapping[str, Any]]], limits: Limits, default_memory: Callable[[], float]
) -> dict[str, Outcome]:
    """The outcomes that need no new solve, by key.

    Errors and crashes are solved again, and so is a timeout or a lack of memory whose limit has since been raised.
    """

    def is_kept(outcome: Outcome) -> bool:
        if outcome.status is Status.TIMEOUT:
            return limits.seconds <= outcome.limit_seconds
        if outcome.status is Status.OUT_OF_MEMORY:
            return (limits.memory or _ROUNDING * default_memory()) / 1e6 <= outcome.limit_mb
        return outcome.status not in FAILED

    outcomes = ((key, Outcome.of(record)) for key, record in records)
    return {key: outcome for key, outcome in outcomes if is_kept(outcome)}
