"""Which of the records of one key is kept, and when two of them conflict."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from marginbench._store import saved
from marginbench.tasks._declarations import measures
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.records import completed

Measures = Mapping[str, Any]

_ROUNDING = 1e-6  # relative; far above what another processor or BLAS changes, and below any default `tol`
_WORST_CASE = [measure.name for measure in measures.WORST_CASE]
_SCORED = measures.SCORE_SECONDS.name  # a record without it has no worst case, or one from the first release's bound
_LIMITS = {Status.TIMEOUT: measures.LIMIT_SECONDS.name, Status.OUT_OF_MEMORY: measures.LIMIT_MB.name}
_ROC_AUC = measures.ROC_AUC.name  # it needs the scores, so it cannot be filled in for a record that predates it
_STATUS = measures.STATUS.name


def has_model(record: Measures) -> bool:
    return completed(record, only=measures.HAS_MODEL)[measures.HAS_MODEL.name]


def preferred(records: Sequence[Measures], is_intact: Callable[[saved.SavedFile], bool]) -> int:
    """The position of the record to keep. Of equally good ones it is the first."""
    positions = range(len(records))
    if not (models := [position for position in positions if has_model(records[position])]):
        return max(positions, key=lambda position: _resumes_that_keep(records[position], records))

    def fullness(position: int) -> tuple[int, bool, bool]:
        record = records[position]
        return sum(map(is_intact, saved.files_of(record).values())), _SCORED in record, _ROC_AUC in record

    agreeing = [position for position in models if not differences(records[models[0]], records[position])]
    return max(agreeing, key=fullness)


def _resumes_that_keep(failure: Measures, records: Sequence[Measures]) -> float:
    """How many of the sweeps behind ``records`` would accept this failure under their limits, and not solve again."""
    status = Status(failure[_STATUS])
    if status is Status.INFEASIBLE:
        return math.inf
    if (limit := _LIMITS.get(status)) is None:
        return 0
    return sum(record.get(limit, 0) <= failure.get(limit, 0) for record in records)


def differences(kept: Measures, other: Measures) -> list[str]:
    """Where two records contradict each other. Of those without a model, only a proof of infeasibility can."""
    if not all(has_model(record) or record[_STATUS] == Status.INFEASIBLE for record in (kept, other)):
        return []
    shares = [measures.ACCURACY.name, *(_WORST_CASE if (_SCORED in kept) == (_SCORED in other) else ())]
    tolerances = {**dict.fromkeys(shares, _ROUNDING), measures.OBJECTIVE.name: _ROUNDING + _proven_gap(kept, other)}
    found = [f"status {kept[_STATUS]} and {other[_STATUS]}"] if kept[_STATUS] != other[_STATUS] else []
    counts = [sorted(record.get(measures.CONFUSION.name, ())) for record in (kept, other)]
    if all(counts) and counts[0] != counts[1]:
        found.append("confusion counts")
    for name, tolerance in tolerances.items():
        if name in kept and name in other and not math.isclose(kept[name], other[name], rel_tol=tolerance):
            found.append(f"{name} {kept[name]:.8g} and {other[name]:.8g}")
    return found


def _proven_gap(*records: Measures) -> float:
    """How far apart the objectives of solved records may lie: each is within its gap of the one optimum."""
    return sum(abs(record.get(measures.GAP.name, 0.0)) for record in records if record[_STATUS] == Status.SOLVED)
