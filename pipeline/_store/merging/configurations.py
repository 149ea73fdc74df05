"""The configurations of the merged tables: one meaning for each name, and one revision of our code."""

import json
from collections.abc import Sequence

from marginbench._store.choices import TUNING
from marginbench._store.merging.findings import Conflict, ConflictKind, MergeFindings, Renaming
from marginbench._store.merging.folders import MergedFolder, StoredConfiguration
from marginbench._store.merging.records import has_model
from marginbench._store.schema import Row, dump, last_id, replace
from marginbench.tasks._families.registry import declared_revisions

# Each configuration of the merged tables, with the later folders' ones that compute the same.
Shown = dict[StoredConfiguration, list[StoredConfiguration]]
Excluded = dict[StoredConfiguration, Conflict]


def arrange(ledgers: Sequence[MergedFolder]) -> tuple[Shown, Excluded]:
    """Decide which configurations the tables show. An earlier folder keeps its names."""
    folders = [ledger.configurations() for ledger in ledgers]
    excluded = _of_other_revisions([stored for folder in folders for stored in folder])
    shown: Shown = {}
    by_id: dict[str, StoredConfiguration] = {}
    by_content: dict[str, StoredConfiguration] = {}
    by_name: dict[str, StoredConfiguration] = {}  # one for each named dataset, kernel and formulation
    for folder in folders:
        added = []
        for stored in (stored for stored in folder if stored not in excluded):
            entry, namesake = stored.entry, by_id.get(stored.entry.id)
            same = namesake if namesake and namesake.entry.content == entry.content else by_content.get(entry.content)
            parts = entry.entries
            if same is not None:
                shown[same].append(stored)
            elif edited := [name for name in parts if by_name.get(name, stored).entry.entries[name] != parts[name]]:
                excluded[stored] = _exclusion(ConflictKind.NAME, by_name[edited[0]], stored, edited)
            elif namesake is not None:
                example = ", such as inner_folds or the metric" if entry.labels.get("select") else ""
                differences = [f"a setting that no column shows{example}"]
                excluded[stored] = _exclusion(ConflictKind.NAME, namesake, stored, differences)
            else:
                added.append(stored)
        # Only now, so that a folder which shows one computation under two labels on purpose keeps both.
        for stored in added:
            shown[stored], by_id[stored.entry.id] = [], stored
            by_content.setdefault(stored.entry.content, stored)
            for name in stored.entry.entries:
                by_name.setdefault(name, stored)
    return shown, excluded


def _of_other_revisions(configurations: Sequence[StoredConfiguration]) -> Excluded:
    """For each part of our code, the installed revision wins if any configuration has it, and else the highest."""
    installed = declared_revisions()

    def rank(stored: StoredConfiguration, part: str) -> tuple[bool, int]:
        return stored.revisions[part] == installed.get(part), stored.revisions[part]

    best: dict[str, StoredConfiguration] = {}
    for stored in configurations:
        for part in stored.revisions:
            if part not in best or rank(stored, part) > rank(best[part], part):
                best[part] = stored
    excluded = {}
    for stored in configurations:
        if parts := [part for part in stored.revisions if rank(stored, part) != rank(best[part], part)]:
            found = [f"{part} revision {best[part].revisions[part]} and {stored.revisions[part]}" for part in parts]
            excluded[stored] = _exclusion(ConflictKind.REVISION, best[parts[0]], stored, found)
    return excluded


def _exclusion(kind: ConflictKind, kept: StoredConfiguration, other: StoredConfiguration, found: list[str]) -> Conflict:
    return Conflict(
        kind=kind,
        kept=kept.ledger.folder,
        other=other.ledger.folder,
        differences=found,
        configuration=other.entry.id,
        labels=other.entry.labels,
        rows=other.count_rows(),
    )


def merge_configurations(target: MergedFolder, shown: Shown, findings: MergeFindings) -> None:
    """Write the configurations with their folds, runs and datasets. The records must be merged already."""
    run_ids: dict[tuple[MergedFolder, int], int] = {}
    datasets = set()
    for stored, twins in shown.items():
        source, dataset = stored.ledger, stored.entry.labels["dataset"]
        if source is not target:
            id_, run, *rest = stored.row
            if (source, run) not in run_ids:
                run_ids[source, run] = add_run(target, source.run(run, target.folder))
            replace(target.db, "configurations", (id_, run_ids[source, run], *rest))
            # The target may still describe other data under this name, whose configurations have left its tables.
            if dataset not in datasets:
                for row in source.db.execute("SELECT name, description FROM datasets WHERE name = ?", (dataset,)):
                    replace(target.db, "datasets", row)
        datasets.add(dataset)
        findings.renamings += [
            Renaming(folder=twin.ledger.folder, labels=twin.entry.labels, shown_as=stored.entry.labels)
            for twin in twins
            if twin.entry.id != stored.entry.id
        ]
        _unite_cells(target, stored, twins, findings)


def add_run(target: MergedFolder, run: Row | None) -> int:
    """Returns the run's id. For a run that is lost, that is one which no run has."""
    if run is None:
        return 0
    replace(target.db, "runs", (id_ := last_id(target.db, "runs") + 1, *run))
    return id_


def _unite_cells(
    target: MergedFolder, stored: StoredConfiguration, twins: Sequence[StoredConfiguration], findings: MergeFindings
) -> None:
    """Give a configuration the folds of all the folders. Only ``select`` makes the cells of one fold differ."""

    def rank(cell: Row) -> tuple[bool, ...]:
        key, _, note = cell  # a note means that some of its inner solves failed
        record = target.record(key)
        return record is not None and has_model(json.loads(record[1])), record is not None, key is not None, not note

    members = {member: member.cells() for member in (stored, *twins)}
    for place in sorted(set().union(*members.values())):
        offered = [(member.ledger, cells[place]) for member, cells in members.items() if place in cells]
        differ = len({cell for _, cell in offered}) > 1
        holder, best = max(offered, key=lambda pair: rank(pair[1])) if differ else offered[0]
        if stored.ledger is not target or members[stored].get(place) != best:
            replace(target.db, "cells", (stored.entry.id, *place, *best))
        findings.conflicts += [
            Conflict(
                kind=ConflictKind.CHOICE,
                kept=holder.folder,
                other=ledger.folder,
                differences=[f"selected {_chosen(best)} and {_chosen(cell)}"],
                key=best[0],
                configuration=stored.entry.id,
                labels=stored.entry.labels,
                place=place,
            )
            for ledger, cell in offered
            if cell[0] != best[0] and rank(cell)[0]
        ]


def _chosen(cell: Row) -> str:
    return dump({name: value for name, value in json.loads(cell[1] or "{}").items() if name != TUNING})
