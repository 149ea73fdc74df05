"""Telling the user what a merge did, and listing its conflicts in a file."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from marginbench._outputs.tables import write_csv
from marginbench._outputs.terminal import Terminal
from marginbench._store import model
from marginbench._store.merging.findings import Conflict, ConflictKind, MergeFindings, Renaming
from marginbench._store.outputs import remove_output
from marginbench.tasks._common.wording import listing

CONFLICTS_FILE = "merge_conflicts.csv"
_MOST_LINES = 10  # of each list; more would scroll the others out of sight
_NO_ROW = "an inner fold, or a result that the tables do not show"

# For each kind of conflict, what to say above its list and below it.
_EXPLANATIONS = {
    ConflictKind.NAME: (
        "Conflict: one name stands for different things. The tables show the first folder's.",
        "The other results are in the merged ledger. To show them, give that dataset, kernel or formulation another "
        "`name` in its sweep (the dataset, if only a setting differs), run that sweep again, which solves nothing, "
        "and merge again.",
    ),
    ConflictKind.REVISION: (
        "Conflict: results come from different revisions of our code, which the tables never mix. Current results "
        "win over outdated ones.",
        "The other results are in the merged ledger. To bring them up to date, run their sweep with the merged "
        "folder as its `output`.",
    ),
    ConflictKind.RESULT: (
        "Conflict: one key has different results. The kept value is given first.",
        "The other results stay in their own folders. `marginbench rerun FOLDER KEY` solves a row again.",
    ),
    ConflictKind.CHOICE: (
        "Conflict: `select` chose differently on one fold. The kept choice is given first.",
        "Running the sweep with the merged folder as its `output` chooses again, from the merged inner folds.",
    ),
}


def write_conflicts(conflicts: Sequence[Conflict], folder: Path) -> None:
    """Write the full list. Without conflicts, remove the list of an earlier merge."""
    if not conflicts:
        remove_output(folder / CONFLICTS_FILE)
        return
    table = pd.DataFrame(
        {
            "conflict": conflict.kind.value,
            "key": conflict.key,
            "configuration": conflict.configuration,
            "name": _name(conflict),
            "repeat": conflict.place and conflict.place[0],
            "fold": conflict.place and conflict.place[1],
            "kept": str(conflict.kept),
            "other": str(conflict.other),
            "differences": "; ".join(conflict.differences),
            "rows_left_out": conflict.rows,
        }
        for conflict in conflicts
    )
    write_csv(table.astype({"repeat": "Int64", "fold": "Int64"}), folder / CONFLICTS_FILE)


def account(findings: MergeFindings, folder: Path) -> Iterator[str]:
    """The lines that tell of a merge into ``folder``."""
    yield f"Merged into {folder}. Results added: {findings.added:,}. Replaced by better ones: {findings.improved:,}."
    if findings.renamings:
        yield "Some configurations are the same under another name. Each has its rows once, under the first name."
        yield _capped(_renaming_lines(findings.renamings))
    for kind, (heading, advice) in _EXPLANATIONS.items():
        if conflicts := [conflict for conflict in findings.conflicts if conflict.kind is kind]:
            yield heading
            of_configurations = kind in (ConflictKind.NAME, ConflictKind.REVISION)
            yield _capped(_exclusion_lines(conflicts) if of_configurations else list(map(_fold_line, conflicts)))
            yield advice
    if findings.superseded:
        kept = shlex.quote(str(findings.superseded))
        yield f"Some of the folder's own results left its tables. To see them as they were: marginbench report {kept}"
    if findings.withdrawn:
        yield f"The folder's {model.PICKLE} is withdrawn: {findings.withdrawn}. refit=true makes a new one."
    if findings.lost_files:
        yield "These saved files are missing or damaged, and were skipped. Their results are merged."
        yield _capped(list(dict.fromkeys(map(str, findings.lost_files))))
    if findings.conflicts:
        yield f"Conflicts: {len(findings.conflicts):,}, all listed in {folder / CONFLICTS_FILE}."
    if findings.lacking_rows:
        yield f"Rows that the folders show and the merged tables lack: {findings.lacking_rows:,}."


def _capped(lines: Sequence[str]) -> str:
    return "  " + listing(lines, _MOST_LINES, separator="\n  ")


def _name(conflict: Conflict) -> str:
    return _NO_ROW if conflict.labels is None else Terminal.name(conflict.labels)


def _fold_line(conflict: Conflict) -> str:
    place = ", repeat {}, fold {}".format(*conflict.place) if conflict.place else ""
    differences = "; ".join(conflict.differences)
    return f"{conflict.key}, {_name(conflict)}{place}: kept {conflict.kept}, not {conflict.other}: {differences}"


def _exclusion_lines(conflicts: Sequence[Conflict]) -> list[str]:
    """One line for each cause, since one edited dataset can exclude hundreds of configurations."""
    by_cause = defaultdict(list)
    for conflict in conflicts:
        by_cause["; ".join(conflict.differences), conflict.kept, conflict.other].append(conflict)
    return [
        f"{cause}: kept {kept}, not {other}. Rows left out: {sum(conflict.rows for conflict in alike):,}, "
        f"of {listing(map(_name, alike), 1)}"
        for (cause, kept, other), alike in by_cause.items()
    ]


def _renaming_lines(renamings: Sequence[Renaming]) -> list[str]:
    counts = Counter(
        f"{label} {renaming.labels.get(label)} of {renaming.folder} is shown as {renaming.shown_as.get(label)}"
        for renaming in renamings
        for label in {**renaming.labels, **renaming.shown_as}
        if renaming.labels.get(label) != renaming.shown_as.get(label)
    )
    return [f"{line} (configurations: {count:,})" for line, count in counts.items()]
