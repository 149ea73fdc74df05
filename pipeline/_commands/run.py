"""``marginbench run``: run, resume or extend a sweep."""

import shlex
from collections.abc import Sequence
from contextlib import ExitStack, closing

from marginbench import _folder
from marginbench._cluster.connection import Cluster
from marginbench._cluster.settings import ClusterSettings
from marginbench._console import print_results
from marginbench._execution import Execution
from marginbench._ledger import Ledger
from marginbench._outcomes import FAILED
from marginbench._sweep.compose import compose
from marginbench._sweep.plan import Plan, make_plan
from marginbench._sweep.settings import parse_settings
from marginbench._tables import write_tables
from marginbench._terminal import Terminal
from marginbench._tracking.publisher import Publisher, resolve_uri
from marginbench.tasks._errors import InputError, MarginbenchError


def main(arguments: Sequence[str]) -> int:
    terminal = Terminal()
    # Every job of a --multirun is checked before the first solve.
    plans = [make_plan(parse_settings(sweep.data, sweep.name)) for sweep in compose(arguments)]
    clusters: dict[ClusterSettings, Cluster] = {}
    status = 0
    with ExitStack() as stack:
        for plan in plans:
            wanted = plan.settings.cluster
            if wanted not in clusters:
                clusters[wanted] = stack.enter_context(closing(Cluster(wanted, terminal.say)))
            status = max(status, _run(plan, clusters[wanted], terminal))
    return status


def _run(plan: Plan, cluster: Cluster, terminal: Terminal) -> int:
    settings, folder = plan.settings, plan.settings.output
    terminal.datasets(plan.datasets)
    for note in plan.notes:
        terminal.say(note)
    with _folder.locked(folder), closing(Ledger(folder, create=True)) as ledger, ExitStack() as stack:
        config = _folder.recorded_config(settings)
        entries = [configuration.entry() for configuration in plan.configurations]
        ledger.plan(entries, config=config, environment=_folder.environment(), datasets=plan.datasets)
        del entries
        _folder.write_config(folder, config)
        publisher = settings.tracking and stack.enter_context(Publisher(folder, settings.tracking))
        try:
            execution = Execution(plan, ledger, cluster, terminal)
            execution.run(before_timing=publisher.pause if publisher else lambda: None)
        except InputError:
            raise
        except (KeyboardInterrupt, MarginbenchError):
            terminal.say(f"Stopping. What has been solved is kept in {folder}, and the same command resumes.")
            _salvage(ledger)
            raise
        results = ledger.results()
        pages = _folder.write_outputs(results)
        print_results(results, terminal.console)
        for page in pages:
            page.show(terminal.console)
        total = sum(execution.statuses.values())
        counts = ", ".join(f"{count:,} {status}" for status, count in execution.statuses.most_common())
        terminal.say(f"\n{total:,} fold-solves ({execution.ran:,} run now): {counts}")
        terminal.say(
            f"Results are in {folder}: results.csv, summary.csv"
            + ", exponents.csv" * (folder / "exponents.csv").exists()
        )
        for page in pages:
            terminal.say(f"Read {page.path}")
        if publisher and settings.tracking:
            published = publisher.finish(patient=False, progress=terminal.publishing)
            terminal.say(published.message)
            if published.ok:
                elsewhere = settings.config["tracking"]["uri"] is not None and settings.tracking.uri != resolve_uri(
                    None
                )
                terminal.say("Open MLflow with: marginbench ui" + f" {shlex.quote(str(folder))}" * elsewhere)
    return 1 if any(execution.statuses[status] for status in FAILED) or not execution.models else 0


def _salvage(ledger: Ledger) -> None:
    """Bring the tables up to date, unless the disk is the very reason for stopping."""
    try:
        write_tables(ledger.results())
    except (OSError, MarginbenchError):
        return
