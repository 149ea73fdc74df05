"""``marginbench report``: remake the tables, the report and the MLflow runs from the ledger."""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from marginbench import _folder
from marginbench._commands.stores import tracking_of
from marginbench._console import print_results
from marginbench._ledger import read_results
from marginbench._terminal import Terminal
from marginbench._tracking.publisher import Publisher


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="marginbench report", description=__doc__.partition(": ")[2])
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("overrides", nargs="*", default=[], metavar="tracking.KEY=VALUE")
    given = parser.parse_args(arguments)
    terminal = Terminal()
    results = read_results(given.folder)
    tracking = tracking_of(results.config or None, given.folder, given.overrides)
    with ExitStack() as stack:
        try:
            stack.enter_context(_folder.locked(given.folder))
        except _folder.BusyError:
            terminal.say("The sweep is still running, so this is a view of it so far. Its driver publishes to MLflow.")
            tracking = None
        publisher = tracking and stack.enter_context(Publisher(given.folder, tracking))
        pages = _folder.write_outputs(results)
        print_results(results, terminal.console)
        for page in pages:
            page.show(terminal.console)
        for page in pages:
            terminal.say(f"Read {page.path}")
        if publisher is None:
            return 0
        published = publisher.finish(progress=terminal.publishing)
        terminal.say(published.message)
        return 0 if published.ok else 1
