"""A fold-solve's record: the value of each declared measure, by name, as the ledger stores it."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np

from marginbench.tasks._common.checks import number, one_of, optional
from marginbench.tasks._common.stopwatch import Stopwatch
from marginbench.tasks._declarations import measures
from marginbench.tasks._declarations.confusion import Confusion
from marginbench.tasks._declarations.measure import Measure
from marginbench.tasks._declarations.measures import (
    ACCURACY,
    CLASS_AREAS,
    COLLAPSE,
    COLLAPSED,
    CONFUSION,
    FIT_SECONDS,
    HAS_MODEL,
    PREPARE_SECONDS,
    ROC_AUC,
    SCORE_SECONDS,
    SOLVE_SECONDS,
    TIMING_METHOD,
    WHY_EMPTY,
    WORST_CASE,
)
from marginbench.tasks._families._base.collapse import Collapse, one_class_on_test
from marginbench.tasks._families._base.family import Family
from marginbench.tasks._families._base.solution import Certificate, Solution
from marginbench.tasks._families._base.steps import (
    BuiltProblem,
    CertifiedSolution,
    Evaluation,
    Fit,
    HeldOutSet,
    TrainingSet,
)
from marginbench.tasks._families.classifier.family import CLASSIFIER
from marginbench.tasks._families.registry import FAMILIES, by_name, declared_in
from marginbench.tasks._released import format_1
from marginbench.tasks._worker.answer import Answer, Instruments, Provenance, ScoringFailure
from marginbench.tasks._worker.job import Job
from marginbench.tasks._worker.predictions import Predictions
from marginbench.tasks._worker.row_outcomes import RowOutcomes
from marginbench.tasks._worker.software import Software
from marginbench.tasks._worker.tuning import Tuning
from marginbench.tasks._worst_case.bracket import Bracket

Record = dict[str, Any]

# What a measure can be computed from, in the order in which a fold-solve produces them.
SOURCES = (
    *(Job, TrainingSet, HeldOutSet, BuiltProblem, Fit, CertifiedSolution, Solution, Certificate),
    *(Stopwatch, Evaluation, Predictions, Confusion, RowOutcomes, Bracket, ScoringFailure),
    *(Answer, Instruments, Software, Provenance, Tuning),
)

_SHARED = declared_in(measures, Measure)
_OF_FAMILIES = [measure for family in FAMILIES.values() for measure in family.measures]
MEASURES: dict[str, Measure[Any]] = by_name(_SHARED + _OF_FAMILIES)
METRICS = {name: measure for name, measure in MEASURES.items() if measure.title}
_FROM_CONFUSION = [measure for measure in _SHARED if measure.of is Confusion]
# The measures that a stored record may lack only because it is older than they are. A newer one would give a reason.
_ADDED = [measure for measure in _SHARED if measure.reason and measure.name not in format_1.RESULT_COLUMNS]
PREDATES = "it was solved before this measure existed, and a run with it as `metric` solves it again"
_BETWEEN_REASONS = "; "

if _never_computed := [name for name, measure in MEASURES.items() if measure.of not in SOURCES]:
    raise TypeError(f"the measure {_never_computed[0]!r} is computed from none of SOURCES")


def parse_metric(name: Any) -> Measure[Any]:
    return METRICS[one_of(*METRICS)("metric", name)]


def parse_equivalence(value: Any) -> float | None:
    """The difference in the metric below which two methods count as equivalent, as a share of 1, if there is one."""
    return optional(number(above=0, below=1))("equivalence", value)


def compute_measures(family: Family[Any], *sources: object) -> Record:
    """The family's measures that are computed from these values. Those that come out as None are left out."""
    record, reasons = {}, []
    for measure, position in _measures_of(family, *map(type, sources)):
        if (value := measure.value(sources[position])) is not None:
            record[measure.name] = value
        elif measure.reason:
            reasons.append(_reason(measure, measure.reason(sources[position])))
    return {**record, WHY_EMPTY.name: _BETWEEN_REASONS.join(reasons)} if reasons else record


def _reason(measure: Measure[Any], words: str) -> str:
    return f"{measure.name}: {words.replace(_BETWEEN_REASONS, ', ')}"


def combined(first: Mapping[str, Any], second: Mapping[str, Any]) -> Record:
    """The measures of two steps, with the reasons of both for those that are empty."""
    reasons = joined_reasons(own.get(WHY_EMPTY.name, "") for own in (first, second))
    return {**first, **second, **({WHY_EMPTY.name: reasons} if reasons else {})}


@cache
def _measures_of(family: Family[Any], *kinds: type) -> list[tuple[Measure[Any], int]]:
    """The family's measures that are computed from values of these classes, each with the position of its class."""
    measures = (*_SHARED, *family.measures)
    return [(measure, at) for measure in measures for at, kind in enumerate(kinds) if issubclass(kind, measure.of)]


def reason_in(why_empty: str | None, measure: Measure[Any]) -> str | None:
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
    rows = job.rows()
    instruments = answer.instruments
    sources = (job, answer, instruments, instruments and instruments.software, answer.provenance)
    shared = {**answer.measures, **compute_measures(job.method.family, *sources)}
    scores = answer.scores or [{}] * len(rows)
    if failure := answer.scoring_failure:
        reasons = joined_reasons(_reason(measure, f"scoring stopped: {failure.message}") for measure in WORST_CASE)
        stopped = {**compute_measures(job.method.family, failure), WHY_EMPTY.name: reasons}
        scores = [own if SCORE_SECONDS.name in own else combined(own, stopped) for own in scores]
    return [(row, {**shared, **own}) for row, own in zip(rows, scores, strict=True)]


def completed(record: Mapping[str, Any], only: Measure[Any] | None = None) -> Mapping[str, Any]:
    """A stored record, with the measures that it predates but that follow from what it holds.

    With ``only``, no other measure is computed from the confusion counts, which saves time.
    """
    if HAS_MODEL.name not in record:  # the first release showed that there was a model by giving an accuracy
        record = {**record, HAS_MODEL.name: record.get(ACCURACY.name) is not None}
    if TIMING_METHOD.name not in record and record.get(PREPARE_SECONDS.name) is not None:
        record = {**record, TIMING_METHOD.name: format_1.TIMING_METHOD}
    # A user's classifier shares no work with other solves. No other stored time is sure to cover a whole fit.
    if FIT_SECONDS.name not in record and record.get("family") == CLASSIFIER.name:
        record = {**record, FIT_SECONDS.name: record.get(SOLVE_SECONDS.name)}
    missing = [measure for measure in _FROM_CONFUSION if measure.name not in record and only in (None, measure)]
    if missing and record.get(CONFUSION.name):
        confusion = Confusion.of_cells(record[CONFUSION.name])
        record = {**record, **{measure.name: measure.value(confusion) for measure in missing}}
    if (
        record.get(ROC_AUC.name) is not None and CLASS_AREAS.name not in record
    ):  # the fold's area stands for each of its classes
        classes = {true for true, _, _ in record.get(CONFUSION.name) or ()}
        record = {**record, CLASS_AREAS.name: [[code, record[ROC_AUC.name]] for code in sorted(classes)]}
    if COLLAPSED.name not in record and record.get(CONFUSION.name) and only is None:
        collapse = _stored_collapse(record)
        record = {**record, COLLAPSED.name: collapse is not None, COLLAPSE.name: collapse and collapse.value}
    for measure in _ADDED if record.get(CONFUSION.name) else ():
        if measure.name not in record and not reason_in(reasons := record.get(WHY_EMPTY.name, ""), measure):
            record = {**record, WHY_EMPTY.name: joined_reasons([f"{measure.name}: {PREDATES}", reasons])}
    return record


def _stored_collapse(record: Mapping[str, Any]) -> Collapse | None:
    """As far as a record from before the column ``collapse`` shows it."""
    true, predicted, counts = np.array(record[CONFUSION.name]).T
    if np.ptp(predicted) == 0 and one_class_on_test(true.repeat(counts), predicted.repeat(counts)):
        return Collapse.ONE_CLASS
    return Collapse.FUSED if record.get("fused_pairs") else None
