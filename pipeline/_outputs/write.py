"""Making a folder's tables, report and study page from its ledger."""

from pathlib import Path

from filelock import FileLock

from marginbench._outputs.console import print_results
from marginbench._outputs.studies.pages import write_study
from marginbench._outputs.tables import write_tables
from marginbench._outputs.terminal import Terminal
from marginbench._store.ledger import read_results
from marginbench._store.results import Results


def write_outputs(folder: Path, terminal: Terminal, metric: str | None = None) -> Results:
    """Write and print the tables, and then write the report and any study's page, by ``metric`` if it is given."""
    # `report` may run beside a driver, and its older view must not land after the driver's final one.
    with FileLock(folder / ".outputs.lock"):
        results = read_results(folder).by_metric(metric)
        write_tables(results)
        print_results(results, terminal.console)
        from marginbench._outputs.html.build import write_report  # matplotlib is slow to import

        report, study = write_report(results), write_study(results)
    if study is not None:
        study.show(terminal.console)
        terminal.say(f"\nThe study's page is {study.path}")
    terminal.say(f"\nThe report is {report}")
    return results
