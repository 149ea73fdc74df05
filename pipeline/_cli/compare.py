"""``marginbench compare``: what got slower, faster, better or worse between two sweeps."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from marginbench._outputs.compare import compare
from marginbench._outputs.terminal import Terminal
from marginbench._store.ledger import read_results


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="marginbench compare", description=__doc__.partition(": ")[2])
    parser.add_argument("before", type=Path, metavar="BEFORE", help="the earlier sweep's folder")
    parser.add_argument("after", type=Path, metavar="AFTER", help="the later sweep's folder")
    given = parser.parse_args(arguments)
    return compare(read_results(given.before), read_results(given.after), Terminal().console)
