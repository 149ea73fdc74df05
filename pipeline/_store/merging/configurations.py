"""Writing a layout into the target: its configurations, their folds, and the runs and datasets that they refer to."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from marginbench._store import parsing
from marginbench._store.choices import TUNING
from marginbench._store.merging.findings import Conflict, ConflictKind, MergeFindings, Renaming
from marginbench._store.merging.layout import Layout
from marginbench._store.merging.preference import has_model
from marginbench._store.merging.reader import CellRow, FolderReader, RunRow, StoredConfiguration
from marginbench._store.schema import dump

_LOST_RUN = 0  # an id that no run has, for a configuration whose run a repair lost


def exclusion_conflicts(target: FolderReader, layout: Layout) -> list[Conflict]:
    """A conflict for each configuration that stays out of the tables. Call it before the target changes."""

    def holder(winner: StoredConfiguration) -> Path:
        # A configuration from an earlier merge goes by its source's name, so that merging again says the same.
        twins = layout.shown.get(winner, ()) if winner.reader is target else ()
        return next((twin for twin in twins if twin.id == winner.id), winner).folder

    return [
        Conflict(
            kind=kind,
            kept=holder(winner),
            other=own.folder,
            differences=differences,
            configuration=own.id,
            labels=own.labels,
            rows=own.count_rows(),
        )
        for own, (kind, winner, differences) in layout.excluded.items()
    ]


def merge_configurations(target: FolderReader, layout: Layout, findings: MergeFindings) -> None:
    """Make the target's tables show the layout. The records must be merged already."""
    for own in layout.excluded:
        if own.reader is target:
            target.db.execute("DELETE FROM configurations WHERE id = ?", (own.id,))
            target.db.execute("DELETE FROM cells WHERE configuration = ?", (own.id,))
    run_ids: dict[tuple[FolderReader, RunRow], int | None] = {}
    described = set()
    for own, twins in layout.shown.items():
        if own.reader is not target:
            if own.run is not None and (own.reader, own.run) not in run_ids:
                run_ids[own.reader, own.run] = add_run(target, own.run.for_folder(own.folder, target.folder))
            run_id = _LOST_RUN if own.run is None else run_ids[own.reader, own.run]
            target.db.execute("INSERT INTO configurations VALUES (?, ?, ?, ?, ?, ?)", (own.id, run_id, *own.columns))
        # The target may still describe other data under this name, whose configurations have left its tables.
        if (name := own.labels["dataset"]) not in described and (description := own.reader.dataset(name)):
            described.add(name)
            if own.reader is not target:
                target.db.execute("REPLACE INTO datasets VALUES (?, ?)", (name, description))
        findings.renamings += [
            Renaming(folder=twin.folder, labels=twin.labels, shown_as=own.labels) for twin in twins if twin.id != own.id
        ]
        _unite_cells(target, own, twins, findings)


def add_run(target: FolderReader, run: RunRow) -> int | None:
    return target.db.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?)", run).lastrowid


def _unite_cells(
    target: FolderReader, own: StoredConfiguration, twins: Sequence[StoredConfiguration], findings: MergeFindings
) -> None:
    cells = {member: member.cells() for member in (own, *twins)}
    for place in sorted({place for of_member in cells.values() for place in of_member}):
        offered = {member: of_member[place] for member, of_member in cells.items() if place in of_member}
        distinct = list(dict.fromkeys(offered.values()))
        best = max(distinct, key=lambda cell: _rank(target, cell)) if len(distinct) > 1 else distinct[0]
        if own.reader is not target or offered.get(own) != best:
            target.db.execute("REPLACE INTO cells VALUES (?, ?, ?, ?, ?, ?)", (own.id, *place, *best))
        for member, cell in offered.items():
            if cell.key != best.key and _gave_model(target, cell):
                findings.conflicts.append(
                    Conflict(
                        kind=ConflictKind.CHOICE,
                        kept=_holder(target, offered, best),
                        other=member.folder,
                        differences=[f"selected {_chosen(best)} and {_chosen(cell)}"],
                        key=best.key,
                        configuration=own.id,
                        labels=own.labels,
                        place=place,
                    )
                )


def _rank(target: FolderReader, cell: CellRow) -> tuple[bool, ...]:
    """Only ``select`` makes the cells of a fold differ. A note means that some of its inner solves failed."""
    answered, measured = target.record(cell.key) is not None, TUNING in parsing.selected(cell.selected or "{}")
    return _gave_model(target, cell), answered, cell.key is not None, cell.note is None, measured


def _chosen(cell: CellRow) -> str:
    return dump({name: value for name, value in parsing.selected(cell.selected or "{}").items() if name != TUNING})


def _gave_model(target: FolderReader, cell: CellRow) -> bool:
    text = target.record(cell.key)
    return text is not None and has_model(parsing.record(text))


def _holder(target: FolderReader, offered: Mapping[StoredConfiguration, CellRow], best: CellRow) -> Path:
    sources = (member.folder for member, cell in offered.items() if cell == best and member.reader is not target)
    return next(sources, target.folder)


def locate_conflicts(target: FolderReader, layout: Layout, conflicts: Sequence[Conflict]) -> None:
    """Fill in the configuration and fold of each conflict between results, if its key has a row in the tables."""
    by_key: dict[str | None, list[Conflict]] = {}
    for conflict in conflicts:
        if conflict.kind is ConflictKind.RESULT:
            by_key.setdefault(conflict.key, []).append(conflict)
    labels = {own.id: own.labels for own in layout.shown}
    for id_, repeat, fold, key in target.db.execute("SELECT configuration, repeat, fold, key FROM cells"):
        for conflict in by_key.pop(key, ()):
            conflict.configuration, conflict.labels, conflict.place = id_, labels[id_], (repeat, fold)
