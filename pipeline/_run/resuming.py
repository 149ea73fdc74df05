"""What the ledger already knows about a plan's solves, and so which of them must run."""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self, TypeVar

from marginbench._config.settings import Settings
from marginbench._store import saved
from marginbench.tasks._common.types import Floats
from marginbench.tasks._declarations import measures
from marginbench.tasks._declarations.class_totals import class_totals
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.job import PREDICTIONS, Job
from marginbench.tasks._worker.records import reason_in
from marginbench.tasks._worst_case.bracket import AttackKind

T = TypeVar("T")

FAILED = (Status.ERROR, Status.CRASHED)
# Job queues round the memory that they pass to a worker, so a default limit counts as raised only beyond that.
_ROUNDING = 0.98


@dataclass(frozen=True, kw_only=True, slots=True)
class Outcome:
    """The few measures of a record that the driver needs, to keep its memory small.

    Attributes:
        score: The sweep's metric. If a model has none, ``no_score`` says why.
        totals: What the score adds to that of several folds, if the metric is pooled from ``class_totals``.
        attack: The kind of attack behind the score, if the metric is attacked accuracy.
        outdated: Whether a model must be solved again for the metric: it has neither the score nor a reason for that,
            or the score is a worst case and no search for one is recorded.
        has_worst_case: Whether it has a certified or an attacked accuracy.
        scoring_failure: What kept a model from getting its worst-case scores.
        saved: The kinds of file that the folder has for it, or that could not be made.
        work_seconds: What it adds to ``tune_seconds`` as an inner solve, if that is known.
        positions: Where the rows stood in their file when any predictions were saved: see ``Protocol``.
    """

    status: Status
    has_model: bool
    score: float | None
    no_score: str | None
    totals: Floats | None
    attack: AttackKind | None
    outdated: bool
    has_worst_case: bool
    scoring_failure: Status | None
    saved: frozenset[str]
    positions: str
    message: str | None
    seconds: float
    solve_seconds: float | None
    work_seconds: float | None
    limit_seconds: float
    limit_mb: float

    @classmethod
    def of(cls, record: Mapping[str, Any], settings: Settings) -> Self:
        metric = settings.metric
        lost = {kind for kind, file in saved.files_of(record).items() if not file.is_in(settings.output)}
        reason = None if metric.name in record else reason_in(record.get(measures.WHY_EMPTY.name), metric)
        failure = record.get(measures.SCORING_FAILURE.name)
        unscored = metric in measures.WORST_CASE and not failure and measures.SCORE_SECONDS.name not in record
        totals, attack = None, record.get(measures.ATTACK.name) if metric is measures.ATTACKED_ACCURACY else None
        if metric.pooled and metric.name in record:
            (totals,) = class_totals([record[measures.CONFUSION.name]], [record.get(measures.CLASS_AREAS.name, ())])
        return cls(
            status=Status(record[measures.STATUS.name]),
            has_model=record.get(measures.HAS_MODEL.name, False),
            score=record.get(metric.name),
            no_score=reason and sys.intern(reason),
            totals=totals,
            attack=AttackKind(attack) if attack else None,
            outdated=(metric.name not in record and not reason) or unscored,
            has_worst_case=any(record.get(measure.name) is not None for measure in measures.WORST_CASE),
            scoring_failure=Status(failure) if failure else None,
            saved=_shared(frozenset(record.get(saved.FIELD, ())) - lost),
            positions=sys.intern(record.get(saved.POSITIONS, "")),
            message=record.get(measures.MESSAGE.name),
            seconds=record.get(measures.WALL_SECONDS.name, 0.0),
            solve_seconds=record.get(measures.SOLVE_SECONDS.name),
            work_seconds=_work_seconds(record),
            limit_seconds=_shared(record.get(measures.LIMIT_SECONDS.name, 0.0)),
            limit_mb=_shared(record.get(measures.LIMIT_MB.name, 0.0)),
        )


def _work_seconds(record: Mapping[str, Any]) -> float | None:
    """The time of a solve's fit and predictions. A process that was killed or died left only its wall time."""
    if (fit := record.get(measures.FIT_SECONDS.name)) is not None:
        return fit + record.get(measures.PREDICT_SECONDS.name, 0.0)
    ended = record[measures.STATUS.name] in (Status.TIMEOUT, Status.OUT_OF_MEMORY, Status.CRASHED)
    return record.get(measures.WALL_SECONDS.name) if ended else None


@cache
def _shared(value: T) -> T:
    """One object for all equal values, which saves most of an outcome's memory."""
    return value


def is_due(job: Job, outcome: Outcome | None) -> bool:
    """Whether the job must run: it has no outcome, or its model left no file or no score that is now wanted."""
    if outcome is None:
        return True
    rows_moved = PREDICTIONS in job.save and outcome.positions != job.protocol.positions
    return outcome.has_model and (outcome.outdated or rows_moved or not job.save <= outcome.saved)


def kept_outcomes(
    records: Iterable[tuple[str, Mapping[str, Any]]], settings: Settings, default_memory: Callable[[], float]
) -> dict[str, Outcome]:
    """The outcomes that stand, by key.

    Errors and crashes are solved again, and so is a timeout or a lack of memory whose limit has since been raised.
    By the same rule, a model whose worst case was not found is solved again. Its outcome stands until then.
    """

    limits = settings.limits

    def stands(status: Status | None, outcome: Outcome) -> bool:
        if status is Status.TIMEOUT:
            return limits.seconds <= outcome.limit_seconds
        if status is Status.OUT_OF_MEMORY:
            return (limits.memory or _ROUNDING * default_memory()) / 1e6 <= outcome.limit_mb
        return status not in FAILED

    outcomes = ((key, Outcome.of(record, settings)) for key, record in records)
    return {
        key: outcome if stands(outcome.scoring_failure, outcome) else replace(outcome, outdated=True)
        for key, outcome in outcomes
        if stands(outcome.status, outcome)
    }
