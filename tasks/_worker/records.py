"""A fold-solve's record: the value of each declared measure, by name, as the ledger stores it."""

from collections.abc import Mapping
from typing import Any

from marginbench.tasks._families._base.family import Family
from marginbench.tasks._families._base.measure import Measure
from marginbench.tasks._families._base.solution import Certificate, Solution
from marginbench.tasks._families._base.steps import (
    BuiltProblem,
    CertifiedSolution,
    Evaluation,
    Fit,
    HeldOutSet,
    TrainingSet,
)
from marginbench.tasks._families.registry import FAMILIES, by_name, declared_in
from marginbench.tasks._released import format_1
from marginbench.tasks._worker import measures
from marginbench.tasks._worker.answer import Answer, Instruments, Provenance
from marginbench.tasks._worker.confusion import Confusion
from marginbench.tasks._worker.job import Job
from marginbench.tasks._worker.measures import ACCURACY, CONFUSION, HAS_MODEL, PREPARE_SECONDS, TIMING_METHOD
from marginbench.tasks._worker.software import Software

Record = dict[str, Any]

# What a measure can be computed from, in the order in which a fold-solve produces them.
SOURCES = (
    *(Job, TrainingSet, HeldOutSet, BuiltProblem, Fit, CertifiedSolution, Solution, Certificate),
    *(Evaluation, Confusion, Answer, Instruments, Software, Provenance),
)

_SHARED = declared_in(measures, Measure)
_OF_FAMILIES = [measure for family in FAMILIES.values() for measure in family.measures]
MEASURES: dict[str, Measure[Any]] = by_name(_SHARED + _OF_FAMILIES)
_FROM_CONFUSION = [measure for measure in _SHARED if measure.of is Confusion]

if _never_computed := [name for name, measure in MEASURES.items() if measure.of not in SOURCES]:
    raise TypeError(f"the measure {_never_computed[0]!r} is computed from none of SOURCES")


def compute_measures(family: Family[Any], *sources: object) -> Record:
    """The family's measures that are computed from these values. Those that come out as None are left out."""
    values = (
        (measure.name, measure.value(source))
        for measure in (*_SHARED, *family.measures)
        for source in sources
        if isinstance(source, measure.of)
    )
    return {name: value for name, value in values if value is not None}


def records_of(job: Job, answer: Answer) -> list[tuple[Job, Record]]:
    """Each of the job's rows with its record. They share all but their scores."""
    rows = job.rows()
    instruments = answer.instruments
    sources = (job, answer, instruments, instruments and instruments.software, answer.provenance)
    shared = {**answer.measures, **compute_measures(job.method.family, *sources)}
    return [(row, {**shared, **scores}) for row, scores in zip(rows, answer.scores or [{}] * len(rows), strict=True)]


def completed(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """A stored record, with the measures that it predates but that follow from what it holds."""
    if HAS_MODEL.name not in record:  # the first release showed that there was a model by giving an accuracy
        record = {**record, HAS_MODEL.name: record.get(ACCURACY.name) is not None}
    if TIMING_METHOD.name not in record and record.get(PREPARE_SECONDS.name) is not None:
        record = {**record, TIMING_METHOD.name: format_1.TIMING_METHOD}
    missing = [measure for measure in _FROM_CONFUSION if measure.name not in record]
    if missing and record.get(CONFUSION.name):
        confusion = Confusion.of_cells(record[CONFUSION.name])
        record = {**record, **{measure.name: measure.value(confusion) for measure in missing}}
    return record
