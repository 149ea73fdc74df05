"""A fold-solve's record: the value of each declared measure, by name, as the ledger stores it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypedDict, get_args

from marginbench.tasks._common.checks import number, one_of, optional
from marginbench.tasks._declarations import measures
from marginbench.tasks._declarations.measures import SCORE_SECONDS, WHY_EMPTY, WORST_CASE, Measure, Source
from marginbench.tasks._families._base.family import Family
from marginbench.tasks._families.registry import FAMILIES, by_name, declared_in
from marginbench.tasks._worker.answer import Answer
from marginbench.tasks._worker.job import Job

Record = dict[str, Any]

_SHARED = declared_in(measures, Measure)
_OF_FAMILIES = [measure for family in FAMILIES.values() for measure in family.measures]
MEASURES: dict[str, Measure] = by_name(_SHARED + _OF_FAMILIES)
METRICS = {name: measure for name, measure in MEASURES.items() if measure.title}
_BETWEEN_REASONS = "; "

if _never_computed := [name for name, measure in MEASURES.items() if measure.of not in get_args(Source)]:
    raise TypeError(f"the measure {_never_computed[0]!r} has an unknown source")


class InnerFailure(TypedDict):
    """An inner solve that gave nothing to choose by.

    ``candidate`` is its settings as text, and ``position`` their place among the configuration's candidates.
    """

    key: str
    candidate: str
    position: int
    inner_fold: int
    status: str
    message: str | None


class Trial(TypedDict):
    """One candidate on one fold.

    Its ``score`` is what it was ranked by, or None if no inner fold gave one. ``failed`` counts those that gave none.
    """

    candidate: Mapping[str, Any]
    score: float | None
    seconds: float | None
    failed: int


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """What the inner solves of ``select`` add to the row of the fold that they chose for.

    Attributes:
        tune_seconds: The time of all their fits and predictions. None if that of any is not known.
        inner_id: Equal for folds that have the same inner solves, as those of several attack radii do.
        inner_solves: Their number.
        trials: In the order in which they were proposed.
    """

    tune_seconds: float | None
    inner_id: str
    inner_solves: int
    trials: Sequence[Trial]
    inner_failures: Sequence[InnerFailure] | None


def parse_metric(name: Any) -> Measure:
    return METRICS[one_of(*METRICS)("metric", name)]


def parse_equivalence(value: Any) -> float | None:
    """The difference in the metric below which two methods count as equivalent, as a share of 1, if there is one."""
    return optional(number(above=0, below=1))("equivalence", value)


def compute_measures(family: Family[Any], *, metrics_only: bool = False, **sources: object) -> Record:
    """The family's measures that are computed from these values, each named as a ``Source``. None gives nothing."""
    record, reasons = {}, []
    for measure in _measures_of(
        family, metrics_only, *(name for name, source in sources.items() if source is not None)
    ):
        if (value := measure.value(sources[measure.of])) is not None:
            record[measure.name] = value
        elif measure.reason:
            reasons.append(_reason(measure, measure.reason(sources[measure.of])))
    return {**record, WHY_EMPTY.name: _BETWEEN_REASONS.join(reasons)} if reasons else record


def _reason(measure: Measure, words: str) -> str:
    return f"{measure.name}: {words.replace(_BETWEEN_REASONS, ', ')}"


def combined(*steps: Mapping[str, Any]) -> Record:
    """The measures of several steps, with the reasons of all for those that are empty."""
    record = {name: value for step in steps for name, value in step.items()}
    reasons = joined_reasons(step.get(WHY_EMPTY.name, "") for step in steps)
    return {**record, WHY_EMPTY.name: reasons} if reasons else record


@cache
def _measures_of(family: Family[Any], metrics_only: bool, *sources: str) -> list[Measure]:
    return [each for each in (*_SHARED, *family.measures) if each.of in sources and (each.title or not metrics_only)]


def reason_in(why_empty: str | None, measure: Measure) -> str | None:
    """The first reason that a value of the column ``why_empty`` gives for the measure."""
    reasons = (part.partition(": ") for part in (why_empty or "").split(_BETWEEN_REASONS))
    return next((reason for name, _, reason in reasons if name == measure.name), None)


def joined_reasons(values: Iterable[str]) -> str:
    """Several values of the column ``why_empty`` as one, with each reason once."""
    return _BETWEEN_REASONS.join(
        dict.fromkeys(part for text in values for part in text.split(_BETWEEN_REASONS) if part)
    )


def records_of(job: Job, answer: Answer) -> list[tuple[Job, Record]]:
    """Each of the job's rows with its record. They share all but their scores."""
    rows, family, instruments = job.rows(), job.method.family, answer.instruments
    software = instruments and instruments.software
    shared = {
        **answer.measures,
        **compute_measures(family, job=job, answer=answer, provenance=answer.provenance),
        **compute_measures(family, instruments=instruments, software=software),
    }
    scores = answer.scores or [{}] * len(rows)
    if failure := answer.scoring_failure:
        reasons = joined_reasons(_reason(measure, f"scoring stopped: {failure.message}") for measure in WORST_CASE)
        stopped = {**compute_measures(family, scoring_failure=failure), WHY_EMPTY.name: reasons}
        scores = [scored if SCORE_SECONDS.name in scored else combined(scored, stopped) for scored in scores]
    return [(row, {**shared, **scored}) for row, scored in zip(rows, scores, strict=True)]
