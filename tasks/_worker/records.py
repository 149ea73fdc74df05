"""A fold-solve's record: the value of each declared measure, by name, as the ledger stores it."""

from collections.abc import Mapping
from typing import Any

from marginbench.tasks._families._base.family import Family
from marginbench.tasks._families._base.measure import Measure
from marginbench.tasks._families.registry import FAMILIES, by_name, declared_in
from marginbench.tasks._worker import measures
from marginbench.tasks._worker.answer import Answer
from marginbench.tasks._worker.confusion import Confusion
from marginbench.tasks._worker.job import Job
from marginbench.tasks._worker.measures import ACCURACY, CONFUSION, HAS_MODEL

Record = dict[str, Any]

_SHARED = declared_in(measures, Measure)
MEASURES: dict[str, Measure[Any]] = by_name(_SHARED + [own for family in FAMILIES.values() for own in family.measures])
_FROM_CONFUSION = [measure for measure in _SHARED if measure.of is Confusion]


def measure(family: Family[Any], *sources: object) -> Record:
    """The family's measures that are computed from these values. Those that come out as None are left out."""
    declared = (*_SHARED, *family.measures)
    values = ((own.name, own.value(source)) for source in sources for own in declared if isinstance(source, own.of))
    return {name: value for name, value in values if value is not None}


def records_of(job: Job, answer: Answer) -> list[tuple[Job, Record]]:
    """Each of the job's rows with its record. They share all but their scores."""
    rows = job.rows()
    shared = {**answer.measures, **measure(job.method.family, job, answer, answer.provenance)}
    return [(row, {**shared, **scores}) for row, scores in zip(rows, answer.scores or [{}] * len(rows), strict=True)]


def completed(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """A stored record, with the measures that it predates but that follow from what it holds."""
    if HAS_MODEL.name not in record:  # the first release showed that there was a model by giving an accuracy
        record = {**record, HAS_MODEL.name: record.get(ACCURACY.name) is not None}
    if record.get(CONFUSION.name) and (missing := [own for own in _FROM_CONFUSION if own.name not in record]):
        confusion = Confusion.of_cells(record[CONFUSION.name])
        record = {**record, **{own.name: own.value(confusion) for own in missing}}
    return record
