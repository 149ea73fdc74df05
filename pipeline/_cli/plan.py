"""``marginbench plan``: count what would run and predict its cost. Nothing is solved or written."""

import argparse
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

import pandas as pd

from marginbench._analysis.forecast import forecast
from marginbench._api.destinations import from_its_folder
from marginbench._cli.counting import count
from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._outputs.caveats import Topic, caveats
from marginbench._outputs.column_roles import print_column_roles
from marginbench._outputs.console import print_table
from marginbench._outputs.terminal import Terminal
from marginbench._plan.caveats import changed_default
from marginbench._plan.configuration import Configuration
from marginbench._plan.plan import Plan, make_plans
from marginbench._plan.saved_sizes import saved_sizes
from marginbench._run import selection
from marginbench._run.cluster.memory import expected_memory, memory_warnings
from marginbench._run.resuming import kept_outcomes
from marginbench._store.ledger import Ledger, read_results
from marginbench._store.schema import FILE
from marginbench._store.superseded import upgrade_notice
from marginbench.tasks._common.wording import duration
from marginbench.tasks._data.load import load_dataset

_LONGEST_SECONDS = 1e12  # a wild forecast is cut to this, which timedelta can still hold


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="marginbench plan", add_help=False, allow_abbrev=False)
    parser.add_argument("--measured", type=Path)
    flags, rest = parser.parse_known_args(arguments)
    terminal = Terminal()
    load = cache(load_dataset)  # a plan holds its rows only as pickles
    for plan in make_plans([parse_settings(from_its_folder(sweep, terminal.say)) for sweep in compose(rest)], load):
        terminal.introduce(plan.datasets, plan.caveats)
        for spec in dict.fromkeys(grid.dataset for grid in plan.settings.grids if grid.dataset.synthetic is None):
            print_column_roles(load(spec), terminal.console)
        _show(plan, flags.measured, terminal)
    return 0


def _show(plan: Plan, measured: Path | None, terminal: Terminal) -> None:
    folder = plan.settings.output
    outcomes: selection.Outcomes = {}
    results = read_results(measured) if measured else None
    if (folder / FILE).is_file():
        with closing(Ledger(folder)) as ledger:
            if notice := upgrade_notice(
                ledger, map(Configuration.entry, plan.configurations), plan.settings.keep_earlier
            ):
                terminal.say(notice)
            for sentence in changed_default(plan.settings, plan.configurations, ledger.contents()):
                terminal.say(sentence)
            outcomes = kept_outcomes(ledger.latest(), plan.settings, lambda: expected_memory(plan.settings.cluster))
            if results is None:
                measured, results = folder, ledger.results()
    table = count(plan.configurations, outcomes)
    table = forecast(results, table) if results else table.assign(seconds=None, peak_mb=None)
    header = ["formulation", "configurations", "fold-solves", "to run", *(["CPU time", "peak MB"] if measured else [])]
    rows = [_line(str(name), part)[: len(header)] for name, part in table.groupby("formulation", sort=False)]
    print_table(terminal.console, f"Plan for {folder}", header, rows)
    total, missing = table["total"].sum(), table["to_run"].sum()
    terminal.say(
        f"\n{total:,} fold-solves in {len(plan.configurations):,} configurations: "
        f"{total - missing:,} done, {missing:,} to run"
    )
    settings = plan.settings
    alone = settings.cluster.time_alone and all(configuration.timed for configuration in plan.configurations)
    warnings = memory_warnings(settings.cluster, settings.limits.memory, alone=alone)
    for sentence in (*saved_sizes(plan.configurations), *warnings):
        terminal.say(sentence)
    if results is None:
        terminal.say("To predict time and memory, add --measured FOLDER with a sweep that measured exponents.")
    elif missing:
        terminal.say(f"Predicted from {measured}: {_duration(table)} of CPU time, to be shared among the workers.")
        for caveat in caveats(results, Topic.TIMING):
            terminal.say(caveat.text)


def _line(formulation: str, table: pd.DataFrame) -> list[str]:
    counts = [f"{table[name].sum():,}" for name in ("configurations", "total", "to_run")]
    peak = table["peak_mb"].astype(float).max()
    return [formulation, *counts, _duration(table), "unknown" if pd.isna(peak) else f"{peak:,.0f}"]


def _duration(table: pd.DataFrame) -> str:
    seconds = table["seconds"][table["planned"] > 0].astype(float)
    if len(seconds) and seconds.isna().all():
        return "unknown"
    text = duration(min(seconds.sum(), _LONGEST_SECONDS))
    return f"over {text}" if seconds.isna().any() else text
