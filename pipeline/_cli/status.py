"""``marginbench status``: how many fold-solves are done, failed and left, and the time left."""

import argparse
from collections.abc import Sequence
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from marginbench._analysis.summary import FAILURES
from marginbench._outputs.terminal import Terminal
from marginbench._store.folder import is_held
from marginbench._store.ledger import Ledger
from marginbench._store.progress import read_progress


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="marginbench status", description=__doc__.partition(": ")[2])
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder = parser.parse_args(arguments).folder
    with closing(Ledger(folder)) as ledger:
        planned, recorded, failed = ledger.count_folds(FAILURES)
    progress, running, say = read_progress(folder), is_held(folder), Terminal().say
    done = recorded - failed - progress.again + progress.inner_done
    left = planned - recorded + progress.again + progress.inner_left
    failed += progress.inner_failed
    say(f"{folder}: {'running' if running else 'stopped' if left else 'finished'}")
    say(f"{done + failed + left:,} fold-solves: {done:,} done, {failed:,} failed, {left:,} left")
    if inner := progress.inner_done + progress.inner_failed + progress.inner_left:
        say(f"{inner:,} of them are the latest run's inner solves, which have no row in the tables.")
    if left and not progress.seconds_left:
        say("Time left: unknown until a run has finished one of these solves.")
    elif left and progress.seconds_left:
        pace = "" if running else ", at the latest run's pace, once it is run again"
        say(f"Time left: about {timedelta(seconds=round(progress.seconds_left))}{pace}.")
    if failed:
        say("`marginbench report` on the folder lists the failures with their causes.")
    return 0
