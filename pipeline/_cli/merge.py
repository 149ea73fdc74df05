"""``marginbench merge``: join sweeps' folders into one that answers for all their results."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from marginbench._outputs.tables import write_csv
from marginbench._outputs.terminal import Terminal
from marginbench._outputs.write import write_outputs
from marginbench._store.merge import MergeFindings, merged
from marginbench._store.outputs import remove_output
from marginbench.tasks._common.wording import listing

_CONFLICTS_FILE = "merge_conflicts.csv"
_ADVICE = {
    "name": "Give one of the two another `name`, run that sweep again, which solves nothing, and merge again.",
    "revision": "The tables never mix revisions. To show the other, merge into a new folder with that one first.",
    "result": "One key has different results. `marginbench rerun FOLDER KEY` solves it again.",
    "choice": "Running the sweep with the merged folder as its `output` chooses again.",
}


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="marginbench merge", description=__doc__.partition(": ")[2])
    parser.add_argument(
        "folders", type=Path, nargs="+", metavar="FOLDER", help="left untouched; in a conflict, the earlier one wins"
    )
    parser.add_argument(
        "--into",
        type=Path,
        required=True,
        metavar="FOLDER",
        help="a new folder, or a sweep's, whose results come first",
    )
    given = parser.parse_intermixed_args(arguments)
    terminal = Terminal()
    with merged(given.folders, given.into, terminal.say) as findings:
        try:
            _write_conflicts(findings, given.into / _CONFLICTS_FILE)
            write_outputs(given.into, terminal)
        finally:
            # Last, so that the tables do not scroll it away, and even if they fail, since the ledger has changed.
            terminal.say("\n".join(["", *_account(findings, given.into)]))
    return 1 if any(found.rows_left_out for found in findings.conflicts) else 0


def _write_conflicts(findings: MergeFindings, path: Path) -> None:
    """Write the full list. Without conflicts, remove the list of an earlier merge."""
    if not findings.conflicts:
        remove_output(path)
        return
    table = pd.DataFrame(map(asdict, findings.conflicts))
    table.insert(3, "name", table["configuration"].map(findings.labels.get).map(Terminal.name, na_action="ignore"))
    write_csv(table.astype({"repeat": "Int64", "fold": "Int64", "kept": str, "other": str}), path)


def _account(findings: MergeFindings, folder: Path) -> Iterator[str]:
    yield f"Merged into {folder}. Results added: {findings.added:,}."
    for kind, advice in _ADVICE.items():
        conflicts = [found for found in findings.conflicts if found.conflict == kind]
        if causes := dict.fromkeys(f"{found.differences}: kept {found.kept}, not {found.other}" for found in conflicts):
            yield f"Conflicts of {kind}s: {len(conflicts):,}, listed in {folder / _CONFLICTS_FILE}. {advice}"
            yield "  " + listing(causes, separator="\n  ")
    if findings.lost_files:
        yield f"Saved files that are missing or damaged were skipped: {listing(findings.lost_files)}"
    if lacking := sum(found.rows_left_out for found in findings.conflicts):
        yield f"Rows that the folders show and the merged tables lack: {lacking:,}."
