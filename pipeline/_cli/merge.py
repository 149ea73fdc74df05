"""``marginbench merge``: join sweeps' folders into one that answers for all their results."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from marginbench._outputs.merging import account, write_conflicts
from marginbench._outputs.terminal import Terminal
from marginbench._outputs.write import write_outputs
from marginbench._store.merging.merge import merged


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
            write_conflicts(findings.conflicts, given.into)
            write_outputs(given.into, terminal)
        finally:
            # Last, so that the tables do not scroll it away, and even if they fail, since the ledger has changed.
            terminal.say("\n".join(["", *account(findings, given.into)]))
    return 1 if findings.lacking_rows else 0
