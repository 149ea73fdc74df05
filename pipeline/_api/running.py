"""Running, resuming or extending sweeps, from their composed configs to their tables."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from marginbench._api.destinations import from_its_folder
from marginbench._config.cluster import ClusterSettings
from marginbench._config.compose import Composed
from marginbench._config.settings import Settings, parse_settings
from marginbench._config.tracking import Tracking
from marginbench._outputs.cells import status_counts
from marginbench._outputs.mlflow.publisher import Publisher
from marginbench._outputs.stamps import Stamp
from marginbench._outputs.tables import write_tables
from marginbench._outputs.terminal import Terminal
from marginbench._outputs.write import write_outputs
from marginbench._plan.caveats import changed_default
from marginbench._plan.plan import Plan, make_plans
from marginbench._plan.single_column import single_column_of
from marginbench._run import refit
from marginbench._run.cluster.connection import Cluster
from marginbench._run.execution import Tally, execute
from marginbench._store import model
from marginbench._store.folder import BusyError, environment, locked, write_config
from marginbench._store.ledger import Ledger
from marginbench._store.recorded import of_new_run
from marginbench._store.results import Results
from marginbench._store.superseded import keep_superseded, upgrade_notice
from marginbench._store.upkeep import make_sound
from marginbench.tasks._common.errors import InputError, MarginbenchError
from marginbench.tasks._common.garbage import collecting_seldom

if TYPE_CHECKING:
    from distributed import Client

# The tables of a larger ledger take too long to write for a driver that is stopping.
_QUICK_LEDGER_BYTES = 20 * 10**6
# The sweeps that have been solved, and whose last pass to MLflow has yet to begin.
_Unpublished = dict[tuple[Path, Tracking], Settings]


@collecting_seldom()
def run_sweeps(sweeps: Sequence[Composed], client: "Client | None" = None) -> list[tuple[Path, Tally]]:
    """Run each sweep, and return its folder with how it ended. All are checked before the first solve."""
    terminal = Terminal()
    plans = make_plans([parse_settings(from_its_folder(sweep, terminal.say)) for sweep in sweeps])
    clusters: dict[ClusterSettings, Cluster] = {}
    ended = []
    with _publishing_afterwards(terminal) as unpublished, ExitStack() as stack:
        while plans:  # each is taken out, so that a large one is not still in memory when its tables are made
            settings = plans[0].settings
            if (wanted := settings.cluster) not in clusters:
                clusters[wanted] = stack.enter_context(closing(Cluster(wanted, terminal.say, client)))
            # No later sweep's solves and tables wait for MLflow, so only the last finishes publishing at once.
            is_last = len(plans) == 1
            tally = _run(plans.pop(0), clusters[wanted], terminal, unpublished, publish_all=is_last)
            ended.append((settings.output, tally))
    return ended


@contextmanager
def _publishing_afterwards(terminal: Terminal) -> Iterator[_Unpublished]:
    """Publish the sweeps that are put in this dict, once the block has ended. Name any that are left unpublished."""
    unpublished: _Unpublished = {}
    try:
        yield unpublished
        for (folder, tracking), settings in list(unpublished.items()):
            with suppress(BusyError), locked(folder), Publisher(folder, tracking, terminal.say) as publisher:
                terminal.say(f"Publishing {folder} to MLflow.")
                del unpublished[folder, tracking]  # from here on the publisher reports how it went
                _finish_publishing(publisher, settings, terminal)
    finally:
        for folder, _ in unpublished:
            terminal.say(f"MLflow is not up to date. To publish: marginbench report {shlex.quote(str(folder))}")


def _run(plan: Plan, cluster: Cluster, terminal: Terminal, unpublished: _Unpublished, *, publish_all: bool) -> Tally:
    settings, folder = plan.settings, plan.settings.output
    terminal.hide = settings.secrets.hide
    terminal.introduce(plan.datasets, plan.caveats)
    with locked(folder), ExitStack() as stack:
        make_sound(folder, terminal.say)
        ledger = stack.enter_context(closing(Ledger(folder, create=True, say=terminal.say, hide=settings.secrets.hide)))
        tracking, stamp = settings.tracking, Stamp(folder, settings.tracking)
        publisher = stack.enter_context(closing(Publisher(folder, tracking, terminal.say))) if tracking else None
        if publisher and not ledger.contents():  # a new sweep surely has something to publish, so start early
            publisher.start()
        _register(plan, ledger, terminal)
        if publisher and not stamp.holds():
            publisher.start()
        tally = _execute(plan, ledger, cluster, terminal, publisher)
        if tracking:
            unpublished[folder, tracking] = settings
        del plan
        _conclude(tally, write_outputs(folder, terminal, keep_current=True), terminal)
        if tracking and publisher and publish_all:
            del unpublished[folder, tracking]
            _finish_publishing(publisher, settings, terminal)
    return tally


def _finish_publishing(publisher: Publisher, settings: Settings, terminal: Terminal) -> None:
    if (stamp := Stamp(settings.output, settings.tracking)).holds():
        published = publisher.success()
    else:
        earlier, published = stamp.artifacts(), publisher.finish(patient=False, progress=terminal.publishing)
        # Only if the files went beside the store, and there is no remark that the next run would have to repeat.
        if published == publisher.success() and stamp.artifacts() != earlier:
            stamp.renew()
    terminal.say(published.message)
    if published.ok:
        named = settings.config["tracking"]["uri"] is not None  # only then does `ui` need the folder
        terminal.say("Open MLflow with: marginbench ui" + (f" {shlex.quote(str(settings.output))}" if named else ""))


def _register(plan: Plan, ledger: Ledger, terminal: Terminal) -> None:
    folder, keep_earlier = plan.settings.output, plan.settings.keep_earlier
    entries = [configuration.entry() for configuration in plan.configurations]
    if notice := upgrade_notice(ledger, entries, keep_earlier):
        kept = shlex.quote(str(keep_superseded(folder)))
        terminal.say(f"{notice} To see them as they were: marginbench report {kept}")
    for sentence in changed_default(plan.settings, plan.configurations, ledger.contents()):
        terminal.say(sentence)
    # Before the ledger changes, so that no kill leaves the model beside data that it does not fit.
    if outdated := refit.is_outdated(plan, stored := ledger.datasets()):
        model.withdraw(folder)
    config, versions = of_new_run(plan.settings.config, folder), environment(plan.libraries)
    project = os.path.join(plan.settings.data_folder, "")  # a file's path is recorded from there
    datasets = {
        name: {**about, "source": about["source"].replace(project, ""), **single_column_of(plan, name, stored)}
        for name, about in plan.datasets.items()
    }
    replaced = ledger.plan(entries, config=config, environment=versions, datasets=datasets, keep_earlier=keep_earlier)
    if reason := "its data or settings have changed" if outdated else model.reason_not_to_use(folder, replaced):
        model.withdraw(folder)
        terminal.say(f"The folder's {model.PICKLE} is withdrawn: {reason}. refit=true makes a new one.")
    write_config(folder, config)


def _execute(plan: Plan, ledger: Ledger, cluster: Cluster, terminal: Terminal, publisher: Publisher | None) -> Tally:
    try:
        return execute(plan, ledger, cluster, terminal, publisher.close if publisher else lambda: None)
    except InputError:
        raise
    except (KeyboardInterrupt, MarginbenchError):
        folder = plan.settings.output
        terminal.say(f"Stopping. What has been solved is kept in {folder}, and the same command resumes.")
        with suppress(OSError, MarginbenchError):  # a full disk may be the very reason for stopping
            if ledger.path.stat().st_size <= _QUICK_LEDGER_BYTES:
                write_tables(ledger.results())
            else:
                terminal.say(f"To bring its tables up to date now: marginbench report {shlex.quote(str(folder))}")
        raise


def _conclude(tally: Tally, results: Results, terminal: Terminal) -> None:
    folder = results.folder
    counts = status_counts(tally.statuses)
    terminal.say(f"{tally.statuses.total():,} fold-solves ({tally.ran:,} run now): {counts}")
    if tally.inner:
        terminal.say(f"{tally.inner:,} of them are inner solves, which have no row in results.csv.")
    if tally.kept:
        terminal.say(f"{tally.kept:,} were solved again for what they lack and failed; their earlier results stand.")
    if tally.unchosen:
        terminal.say(f"In {tally.unchosen:,} folds there was nothing to choose by; `message` in results.csv says why.")
    if earlier := len(results.table) - tally.planned:
        remedy = "; keep_earlier=false leaves them out" * results.config["keep_earlier"]
        terminal.say(f"The tables also hold {earlier:,} fold-solves of earlier runs{remedy}.")
    paths = [folder / name for name in ("results.csv", "summary.csv", "trials.csv", "exponents.csv")]
    tables = [path.name for path in paths if path.exists()]
    terminal.say(f"Results are in {folder}: {', '.join(tables)}")
    if model.description(folder):
        terminal.say(f"To use the refitted model on new rows: marginbench predict {shlex.quote(str(folder))} FILE")
