"""``marginbench ui``: MLflow's UI, on loopback."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from marginbench._api.destinations import tracking_of
from marginbench._outputs.mlflow.ui import serve
from marginbench._outputs.terminal import Terminal
from marginbench._store.ledger import read_results


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="marginbench ui", description=__doc__.partition(": ")[2])
    parser.add_argument("store", nargs="?", metavar="FOLDER|tracking.uri=URI", help="a sweep whose store to open")
    parser.add_argument("--port", type=int, help="by default, the first free one from 5000")
    given = parser.parse_args(arguments)
    overrides = [given.store] if given.store and given.store.startswith("tracking.") else []
    folder = Path(given.store) if given.store and not overrides else None
    config = read_results(folder, configurations=()).config if folder else {}
    tracking = tracking_of(config, folder or Path(), [*overrides, "tracking.enabled=true"], Terminal().say)
    assert tracking is not None
    return serve(tracking.uri, given.port)
