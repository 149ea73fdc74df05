"""Merging sweeps' folders into one, in a single transaction of the target's ledger.

The sources are added in turn, and what the target has by then stays. Only a failure gives way to a model, and a model
to a fuller record of the same. A configuration whose names or revisions clash with the target's is left out and listed.
"""

import json
import math
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from marginbench._store import saved
from marginbench._store.entries import Entry
from marginbench._store.folder import locked, write_config
from marginbench._store.ledger import Ledger, count_rows, ledger_path
from marginbench._store.migration import converted_copy
from marginbench._store.progress import RunProgress, write_progress
from marginbench._store.recorded import detached, with_owner_mark
from marginbench._store.schema import FILE, Row, config_columns, config_from_yaml, last_id, replace
from marginbench._store.upkeep import make_sound
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._declarations.measures import ACCURACY, GAP, HAS_MODEL, OBJECTIVE, STATUS, WORST_CASE

Record = Mapping[str, Any]

_ROUNDING = 1e-6  # relative; far above what another processor or BLAS changes, and below any default `tol`


@dataclass(kw_only=True, slots=True)
class Conflict:
    """A row of merge_conflicts.csv: the merged tables follow the folder ``kept``, and not ``other``."""

    conflict: str  # name, revision, result or choice
    key: str | None = None
    configuration: str | None = None  # None for a key that has no row, such as an inner fold's
    repeat: int | None = None
    fold: int | None = None
    kept: Path
    other: Path
    differences: str
    rows_left_out: int = 0


@dataclass
class MergeFindings:
    """How many results a merge added, what it left out, and the labels of the configurations in the conflicts."""

    added: int = 0
    conflicts: list[Conflict] = field(default_factory=list)
    labels: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    lost_files: list[Path] = field(default_factory=list)


@contextmanager
def merged(folders: Sequence[Path], into: Path, say: Callable[[str], None]) -> Iterator[MergeFindings]:
    """Merge the folders into ``into``, which stays locked during the block so that its tables can be written.

    Every source is copied and checked before the target is created or changed. ``say`` is told of a repair.
    """
    with ExitStack() as lock:
        with ExitStack() as copies:
            sources = {folder: copies.enter_context(_checked_copy(folder)) for folder in _sources(folders, into)}
            lock.enter_context(locked(into))
            make_sound(into, say)
            with closing(Ledger(into, create=True, say=say)) as ledger, ledger.writing() as db:
                findings = _Merge(into, db, sources).run()
        if findings.added:
            write_progress(into, RunProgress())  # what its latest run had left may now be answered
        yield findings


def _sources(folders: Sequence[Path], into: Path) -> Iterator[Path]:
    """The folders without the target. Refuses a target that cannot be written without changing a source."""
    for folder in folders:
        try:
            path = ledger_path(folder)
        except OSError as error:
            raise InputError(f"cannot read {folder}: {error}") from error
        if folder.resolve() == into.resolve():
            continue
        if into.resolve().is_relative_to(folder.resolve()) or ((into / FILE).exists() and path.samefile(into / FILE)):
            raise InputError(f"{into} is inside {folder} or shares its ledger; choose another --into")
        yield folder


@contextmanager
def _checked_copy(folder: Path) -> Iterator[sqlite3.Connection]:
    """A source as of one moment. Reading the file itself for the whole merge would stall a driver that runs there."""
    with (
        TemporaryDirectory(prefix="marginbench-") as scratch,
        closing(converted_copy(folder / FILE, Path(scratch))) as copy,
    ):
        copy.check()
        yield copy.db


class _Merge:
    """The target's open transaction, and the checked ledgers of the sources by their folders."""

    def __init__(self, into: Path, db: sqlite3.Connection, sources: Mapping[Path, sqlite3.Connection]) -> None:
        self._into, self._db, self._sources, self._findings = into, db, sources, MergeFindings()
        self._meanings: dict[tuple[str, str], tuple[object, Path]] = {}  # as in `_meanings_of`, with who gave each
        self._shown: dict[str, dict[str, Path]] = {}  # by content: the ids in the tables, with who gave each
        self._datasets: set[str] = set()  # those in the tables

    def run(self) -> MergeFindings:
        latest = _run(self._db, last_id(self._db, "runs"))
        self._note_shown(self._into)
        for folder, source in self._sources.items():
            if latest is None and (latest := self._moved_run(folder, last_id(source, "runs"))):
                write_config(self._into, config_from_yaml(latest[1]))
            self._add_records(folder)
            self._add_configurations(folder)
            self._note_shown(folder)
        # The latest run says where the folder is published, so it must not be one that came with a configuration.
        if _run(self._db, last_id(self._db, "runs")) != latest:
            self._add_run(latest)
        by_key = {found.key: found for found in self._findings.conflicts if found.conflict == "result"}
        for key, *place in self._db.execute("SELECT key, configuration, repeat, fold FROM cells"):
            if found := by_key.pop(key, None):
                found.configuration, found.repeat, found.fold = place
        return self._findings

    def _note_shown(self, folder: Path) -> None:
        """Take note of what the target's tables now show. What is new there came from that folder."""
        for row in _configurations(self._db):
            entry = Entry.of(row)
            self._findings.labels[entry.id] = entry.labels
            self._datasets.add(entry.labels["dataset"])
            self._shown.setdefault(entry.content, {}).setdefault(entry.id, folder)
            for subject, meaning in _meanings_of(entry, row).items():
                self._meanings.setdefault(subject, (meaning, folder))

    def _add_records(self, folder: Path) -> None:
        """Add the source's records with their files, also those that no table shows. One is in memory at a time."""
        for key, text, _ in self._sources[folder].execute("SELECT key, record, max(id) FROM results GROUP BY key"):
            record, earlier = json.loads(text), _record(self._db, key)
            if earlier is not None and (differences := _differences(earlier, record)):
                holders = (holder for holder, db in self._sources.items() if _record(db, key) == earlier)
                kept = next(holders, self._into)
                self._findings.conflicts.append(
                    Conflict(conflict="result", key=key, kept=kept, other=folder, differences=differences)
                )
            elif earlier is None or _fullness(record) > _fullness(earlier):
                replace(self._db, "results", (last_id(self._db, "results") + 1, key, text))
                self._findings.added += 1
                earlier = record
            for file in set(saved.files_of(earlier).values()) & set(saved.files_of(record).values()):
                try:
                    if not file.is_in(self._into):
                        saved.write(self._into, file.read(folder))
                except InputError:
                    self._findings.lost_files.append(file.path(folder))

    def _add_configurations(self, folder: Path) -> None:
        source, run_ids = self._sources[folder], {}
        for row in _configurations(source):
            entry, (_, run, *rest) = Entry.of(row), row
            if twins := self._shown.get(entry.content):  # under any name: its rows must not count twice
                shown_as = entry.id if entry.id in twins else next(iter(twins))
                self._add_cells(folder, entry.id, shown_as, twins[shown_as])
            elif clash := self._clash(folder, entry, row):
                self._findings.conflicts.append(clash)
                self._findings.labels.setdefault(entry.id, entry.labels)
            else:
                if run not in run_ids:
                    run_ids[run] = self._add_run(self._moved_run(folder, run))
                replace(self._db, "configurations", (entry.id, run_ids[run], *rest))
                self._add_cells(folder, entry.id, entry.id, folder)
                # The target may still describe other data under this name, whose configurations have left its tables.
                if (name := entry.labels["dataset"]) not in self._datasets:
                    self._datasets.add(name)
                    for dataset in source.execute("SELECT name, description FROM datasets WHERE name = ?", (name,)):
                        replace(self._db, "datasets", dataset)

    def _clash(self, folder: Path, entry: Entry, row: Row) -> Conflict | None:
        """The first revision or name of a source's configuration that means something else in the target."""
        for (kind, name), meaning in _meanings_of(entry, row).items():
            held, kept = self._meanings.get((kind, name), (meaning, folder))
            if held != meaning:
                return Conflict(
                    conflict=kind,
                    configuration=entry.id,
                    kept=kept,
                    other=folder,
                    differences=f"{name} revision {held} and {meaning}" if kind == "revision" else name,
                    rows_left_out=count_rows(self._sources[folder], entry.id),
                )
        return None

    def _add_cells(self, folder: Path, id_: str, shown_as: str, kept: Path) -> None:
        """Give a configuration the source's folds. Only ``select`` makes two folders' keys for one fold differ."""
        query = "SELECT repeat, fold, key, selected, note FROM cells WHERE configuration = ?"
        keys = {(repeat, fold): key for repeat, fold, key, _, _ in self._db.execute(query, (shown_as,))}
        for repeat, fold, key, *choice in self._sources[folder].execute(query, (id_,)):
            earlier = keys.get((repeat, fold))
            if (repeat, fold) in keys and (key == earlier or (earlier and not _has_model(self._db, key))):
                continue
            if not _has_model(self._db, earlier):
                replace(self._db, "cells", (shown_as, repeat, fold, key, *choice))
                continue
            self._findings.conflicts.append(
                Conflict(
                    conflict="choice",
                    key=earlier,
                    configuration=shown_as,
                    repeat=repeat,
                    fold=fold,
                    kept=kept,
                    other=folder,
                    differences=f"select chose {earlier} and {key}",
                )
            )

    def _moved_run(self, folder: Path, id_: int) -> Row | None:
        """A source's run with paths that hold in the target, and without the source's MLflow store and study page."""
        if (run := _run(self._sources[folder], id_)) is None:
            return None
        config = with_owner_mark(detached(config_from_yaml(run[1]), folder, self._into), self._into)
        return *config_columns(config), run[2]

    def _add_run(self, run: Row | None) -> int:
        """Returns the run's id. For a run that a repair lost, that is one which no run has."""
        if run is None:
            return 0
        replace(self._db, "runs", (id_ := last_id(self._db, "runs") + 1, *run))
        return id_


def _run(db: sqlite3.Connection, id_: int) -> Row | None:
    return db.execute("SELECT config, yaml, environment FROM runs WHERE id = ?", (id_,)).fetchone()


def _configurations(db: sqlite3.Connection) -> Iterator[Row]:
    return (row[:-1] for row in db.execute("SELECT * FROM configurations ORDER BY rowid"))


def _record(db: sqlite3.Connection, key: str | None) -> Record | None:
    found = db.execute("SELECT record FROM results WHERE key = ? ORDER BY id DESC", (key,)).fetchone()
    return found and json.loads(found[0])


def _has_model(db: sqlite3.Connection, key: str | None) -> bool:
    return (_record(db, key) or {}).get(HAS_MODEL.name, False)


def _meanings_of(entry: Entry, row: Row) -> dict[tuple[str, str], object]:
    """What must mean one thing in a folder's tables: each part of our code, each named part, and the labels."""
    return {
        **{("revision", part): number for part, number in json.loads(row[3]).items()},
        **{("name", name): content for name, content in entry.entries.items()},
        (
            "name",
            f"a setting of {entry.id} that its labels do not show, such as inner_folds, the budget or the metric",
        ): entry.content,
    }


def _fullness(record: Record) -> tuple[int, ...]:
    """Least for any failure. A model's record is the fuller the more saved files, and then measures, it has."""
    return (len(saved.files_of(record)), len(record)) if record.get(HAS_MODEL.name) else ()


def _differences(kept: Record, other: Record) -> str:
    """Where two models of one key contradict each other, if they do."""
    if not (kept.get(HAS_MODEL.name) and other.get(HAS_MODEL.name)):
        return ""
    statuses = kept[STATUS.name], other[STATUS.name]
    found = ["status {} and {}".format(*statuses)] if len(set(statuses)) > 1 else []
    gaps = sum(abs(record.get(GAP.name) or 0.0) for record in (kept, other))  # each is that near the one optimum
    for measure in (ACCURACY, *WORST_CASE, OBJECTIVE):
        first, second = kept.get(measure.name), other.get(measure.name)
        tolerance = _ROUNDING + (gaps if measure is OBJECTIVE else 0.0)
        if first is not None and second is not None and not math.isclose(first, second, rel_tol=tolerance):
            found.append(f"{measure.name} {first:.8g} and {second:.8g}")
    return "; ".join(found)
