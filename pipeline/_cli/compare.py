"""``marginbench compare``: what got slower, faster, better or worse between two sweeps."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from marginbench._cli.criteria import criteria_among
from marginbench._outputs.compare import compare
from marginbench._outputs.terminal import Terminal
from marginbench._store.ledger import read_results
from marginbench.tasks._common.errors import InputError


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="marginbench compare", description=__doc__.partition(": ")[2])
    parser.add_argument("before", type=Path, metavar="BEFORE", help="the earlier sweep's folder")
    parser.add_argument("after", type=Path, metavar="AFTER", help="the later sweep's folder")
    parser.add_argument("overrides", nargs="*", default=[], metavar="metric=NAME", help="by default, the later sweep's")
    given = parser.parse_args(arguments)
    if others := [override for override in given.overrides if not override.startswith("metric=")]:
        raise InputError(f"compare takes two folders and metric=NAME, not {others[0]!r}")
    criteria, _ = criteria_among(given.overrides)
    before, after = (read_results(folder).judged_by(**criteria) for folder in (given.before, given.after))
    return compare(before, after, Terminal().console)
