"""``marginbench status``: how many fold-solves are done, failed and left, and the time left."""

import argparse
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from marginbench._analysis.summary import FAILURES
from marginbench._outputs.terminal import Terminal
from marginbench._store.folder import is_held
from marginbench._store.ledger import Ledger
from marginbench._store.progress import read_progress
from marginbench.tasks._common.wording import duration


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="marginbench status", description=__doc__.partition(": ")[2])
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder = parser.parse_args(arguments).folder
    with closing(Ledger(folder)) as ledger:
        statuses = ledger.statuses()
    progress, running, say = read_progress(folder), is_held(folder), Terminal().say
    inner = progress.inner_done + progress.inner_failed + progress.inner_left
    total = statuses.total() + inner
    failed = sum(statuses[status] for status in FAILURES) + progress.inner_failed
    left = statuses[None] + progress.again + progress.inner_left
    say(f"{folder}: {'running' if running else 'stopped' if left else 'finished'}")
    say(f"{total:,} fold-solves: {total - failed - left:,} done, {failed:,} failed, {left:,} left")
    if inner:
        say(
            f"{inner:,} of them are the latest run's inner solves, which have no row in results.csv; "
            f"{progress.inner_failed:,} of those failed."
        )
    if left and progress.seconds_left:
        pace = "" if running else ", at the latest run's pace, once it is run again"
        say(f"Time left: about {duration(progress.seconds_left)}{pace}.")
    elif left:
        say("Time left: unknown until a run has finished one of these solves.")
    if failed:
        say("`marginbench report` on the folder lists the failures, and those of inner solves once all have run.")
    return 0
