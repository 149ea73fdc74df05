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
        counts = ledger.count(FAILURES)
    planned, inner, inner_failed = counts.planned, counts.inner, counts.inner_failed
    progress, running, say = read_progress(folder), is_held(folder), Terminal().say
    # The ledger lists inner solves with the choices that they led to, so until then only the run has counted them.
    if choosing := progress.inner_left > 0 or progress.inner_done + progress.inner_failed > inner:
        inner, inner_failed = progress.inner_done + progress.inner_failed + progress.inner_left, progress.inner_failed
    left, failed = planned - counts.recorded + progress.again + progress.inner_left, counts.failed + inner_failed
    say(f"{folder}: {'running' if running else 'stopped' if left else 'finished'}")
    say(f"{planned + inner:,} fold-solves: {planned + inner - failed - left:,} done, {failed:,} failed, {left:,} left")
    if inner:
        whose = "the latest run's inner solves" if choosing else "inner solves of select"
        say(f"{inner:,} of them are {whose}, which have no row in results.csv; {inner_failed:,} of those failed.")
    if left and not progress.seconds_left:
        say("Time left: unknown until a run has finished one of these solves.")
    elif left and progress.seconds_left:
        pace = "" if running else ", at the latest run's pace, once it is run again"
        say(f"Time left: about {duration(progress.seconds_left)}{pace}.")
    if failed:
        later = ", those of inner solves once all have run" if progress.inner_left and inner_failed else ""
        say(f"`marginbench report` on the folder lists the failures with their causes{later}.")
    return 0
