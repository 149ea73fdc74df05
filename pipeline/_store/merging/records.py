"""Carrying each key's best record into the target, with the files that it lists."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from marginbench._store import saved
from marginbench._store.merging.findings import Conflict, ConflictKind, MergeFindings
from marginbench._store.merging.folders import MergedFolder
from marginbench._store.schema import last_id, replace
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._declarations import measures
from marginbench.tasks._families._base.solution import Status

Record = Mapping[str, Any]

_ROUNDING = 1e-6  # relative; far above what another processor or BLAS changes, and below any default `tol`
_STATUS = measures.STATUS.name


def merge_records(target: MergedFolder, sources: Sequence[MergedFolder], findings: MergeFindings) -> None:
    """Add a source's record wherever it is better than the target's so far. Holds one key's records at a time."""
    folders = [ledger.folder for ledger in (target, *sources)]
    last_ids = {target.folder: last_id(target.db, "results")}  # of the records that each folder has given
    lost_files: dict[str, list[Path]] = {}  # by key, of the record that is kept so far
    for source in sources:
        for key, text, _ in source.db.execute("SELECT key, record, max(id) FROM results GROUP BY key"):
            record, (id_, stored) = json.loads(text), target.record(key) or (0, None)
            if stored is None:
                findings.added += 1
            elif stored != text:
                holder = next(folder for folder, last in last_ids.items() if id_ <= last)
                earlier = json.loads(stored)
                # Of two models that disagree the first stays, however full the other's record is.
                disputed = has_model(earlier) and _differences(earlier, record)
                is_better = not disputed and _rank(record, folders) > _rank(earlier, folders)
                if found := _differences(record, earlier) if is_better else _differences(earlier, record):
                    kept, other = (source.folder, holder) if is_better else (holder, source.folder)
                    findings.conflicts.append(
                        Conflict(kind=ConflictKind.RESULT, kept=kept, other=other, differences=found, key=key)
                    )
                if not is_better:
                    continue
                findings.improved += holder == target.folder
                lost_files.pop(key, None)
            if lost := _bring_files(record, source.folder, folders):
                lost_files.setdefault(key, lost)
            if stored != text:
                replace(target.db, "results", (last_id(target.db, "results") + 1, key, text))
        last_ids[source.folder] = last_id(target.db, "results")
    findings.lost_files = [path for paths in lost_files.values() for path in paths]


def has_model(record: Record) -> bool:
    return record.get(measures.HAS_MODEL.name, False)


def _rank(record: Record, folders: Sequence[Path]) -> tuple[float, ...]:
    """Higher for the better record of a key: the fullest model, or else the failure that a resume would not retry."""
    if has_model(record):
        return 3, sum(_find(file, folders) is not None for file in saved.files_of(record).values()), len(record)
    if record[_STATUS] in (Status.TIMEOUT, Status.OUT_OF_MEMORY):
        return 1, record.get(measures.LIMIT_SECONDS.name, 0), record.get(measures.LIMIT_MB.name, 0)
    return (2 if record[_STATUS] == Status.INFEASIBLE else 0,)


def _differences(kept: Record, other: Record) -> list[str]:
    """Where two records contradict each other. Of those without a model, only a proof of infeasibility can."""
    both = kept, other
    if not all(has_model(record) or record[_STATUS] == Status.INFEASIBLE for record in both):
        return []
    found = [f"status {kept[_STATUS]} and {other[_STATUS]}"] if kept[_STATUS] != other[_STATUS] else []
    counts = [sorted(record.get(measures.CONFUSION.name, ())) for record in both]
    if all(counts) and counts[0] != counts[1]:
        found.append("confusion counts")
    searched = all(measures.SCORE_SECONDS.name in record for record in both)  # for their worst cases
    tolerances = dict.fromkeys([measures.ACCURACY, *(measures.WORST_CASE if searched else ())], _ROUNDING)
    # Each solved record is within its gap of the one optimum.
    gaps = [abs(record.get(measures.GAP.name, 0.0)) for record in both if record[_STATUS] == Status.SOLVED]
    for measure, tolerance in {**tolerances, measures.OBJECTIVE: _ROUNDING + sum(gaps)}.items():
        first, second = (record.get(measure.name) for record in both)
        if first is not None and second is not None and not math.isclose(first, second, rel_tol=tolerance):
            found.append(f"{measure.name} {first:.8g} and {second:.8g}")
    return found


def _find(file: saved.SavedFile, folders: Sequence[Path]) -> tuple[Path, bytes] | None:
    """The first folder that has the file intact, and its content. Any will do, since a checksum names the file."""
    for folder in folders:
        with suppress(InputError, OSError):
            return folder, file.read(folder)
    return None


def _bring_files(record: Record, source: Path, folders: Sequence[Path]) -> list[Path]:
    """Give the first folder the record's files. Returns those that no folder has, as the source should have them."""
    lost = []
    for file in saved.files_of(record).values():
        if (found := _find(file, folders)) is None:
            lost.append(file.path(source))
        elif found[0] != folders[0]:
            saved.write(folders[0], found[1])
    return lost
