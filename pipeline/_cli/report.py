"""``marginbench report``: remake the tables, the report and the MLflow runs from the ledger."""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from marginbench._api.destinations import tracking_of
from marginbench._cli.criteria import criteria_among
from marginbench._outputs.mlflow.publisher import Publisher
from marginbench._outputs.terminal import Terminal
from marginbench._outputs.write import write_outputs
from marginbench._store import model
from marginbench._store.folder import BusyError, locked
from marginbench._store.ledger import ledger_path, read_results
from marginbench._store.upkeep import make_sound


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="marginbench report", description=__doc__.partition(": ")[2])
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("overrides", nargs="*", default=[], metavar="metric=NAME|equivalence=SHARE|tracking.KEY=VALUE")
    given = parser.parse_args(arguments)
    criteria, given.overrides = criteria_among(given.overrides)
    terminal = Terminal()
    ledger_path(given.folder)  # before the lock, which would create a mistyped folder
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(given.folder))
        except BusyError:
            running = True
        else:
            running = False
            make_sound(given.folder, terminal.say)
        config = read_results(given.folder, configurations=()).config
        tracking = tracking_of(config, given.folder, given.overrides, terminal.say)
        if running:
            terminal.say("The sweep is still running, so this is a view of it so far. Its driver publishes to MLflow.")
            tracking = None
        elif not config and not given.overrides:
            terminal.say("The ledger has no config to name an MLflow store. To publish, add tracking.uri=URI.")
            tracking = None
        publisher = stack.enter_context(Publisher(given.folder, tracking, terminal.say)) if tracking else None
        write_outputs(given.folder, terminal, **criteria)
        if reason := model.reason_not_to_use(given.folder):
            terminal.say(f"Do not use the folder's {model.PICKLE}: {reason}. A run with refit=true makes a new one.")
        if publisher is None:
            return 0
        published = publisher.finish(progress=terminal.publishing)
        terminal.say(published.message)
        return 0 if published.ok else 1
