"""Making a folder's tables, report and study page from its ledger."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from marginbench._outputs.console import print_results
from marginbench._outputs.stamps import Stamp
from marginbench._outputs.studies.pages import write_study
from marginbench._outputs.tables import write_tables
from marginbench._outputs.terminal import Terminal
from marginbench._store.ledger import read_results
from marginbench._store.results import Results
from marginbench.tasks._common.errors import MarginbenchError

_SILENT_SECONDS = 1
_WAIT_MINUTES = 15  # several times what the outputs of the largest sweep take


def write_outputs(folder: Path, terminal: Terminal, *, keep_current: bool = False, **criteria: Any) -> Results:
    """Write and print the tables, and then write the report and any study's page.

    ``keep_current`` leaves the tables and the report alone if they are as the last such call wrote them, from the same
    results. ``criteria`` are the arguments of ``Results.judged_by``.
    """
    with _only_writer(folder, terminal.say):
        results, stamp = read_results(folder).judged_by(**criteria), Stamp(folder)
        is_due, earlier = not (keep_current and stamp.holds()), stamp.outputs()
        if is_due:
            write_tables(results)
        print_results(results, terminal.console)
        if is_due:
            from marginbench._outputs.html.build import write_report  # matplotlib is slow to import

            write_report(results)
            if keep_current and not earlier & stamp.outputs():  # a file that another program holds is not replaced
                stamp.renew()
        if (study := write_study(results)) is not None:
            study.show(terminal.console)
            terminal.say(f"\nThe study's page is {study.path}")
        terminal.say(f"\nThe report is {folder / 'report.html'}")
    return results


@contextmanager
def _only_writer(folder: Path, say: Callable[[str], None]) -> Iterator[None]:
    """``report`` may run beside a driver, and its older view must not land after the driver's final one."""
    lock = FileLock(folder / ".outputs.lock")
    try:
        acquired = lock.acquire(timeout=_SILENT_SECONDS)
    except Timeout:
        say(f"Another marginbench is writing the tables in {folder}. Waiting for it, up to {_WAIT_MINUTES} minutes.")
        try:
            acquired = lock.acquire(timeout=60 * _WAIT_MINUTES)
        except Timeout:
            raise MarginbenchError(
                f"another marginbench is still writing the tables in {folder}. Every result is in the ledger: "
                "end that process, then run `marginbench report` on the folder"
            ) from None
    with acquired:
        yield
