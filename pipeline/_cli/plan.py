"""``marginbench plan``: count what would run and predict its cost. Nothing is solved or written."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from marginbench._analysis.forecast import forecast
from marginbench._api.destinations import from_its_folder
from marginbench._cli.counting import count
from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._outputs.caveats import Topic, caveats
from marginbench._outputs.cells import interval
from marginbench._outputs.column_roles import print_column_roles
from marginbench._outputs.console import print_table
from marginbench._outputs.terminal import Terminal
from marginbench._plan.caveats import changed_default
from marginbench._plan.configuration import Configuration
from marginbench._plan.plan import Plan, make_plans
from marginbench._plan.saved_sizes import saved_sizes
from marginbench._run import selection
from marginbench._run.cluster.memory import expected_memory, memory_warnings
from marginbench._run.ladders import Ladders
from marginbench._run.resuming import kept_outcomes
from marginbench._store.ledger import Ledger, read_results
from marginbench._store.schema import FILE
from marginbench._store.superseded import upgrade_notice
from marginbench.tasks._common.types import Floats
from marginbench.tasks._common.wording import duration, listing
from marginbench.tasks._data.load import load_dataset

_LONGEST_SECONDS = 1e12  # a wild forecast is cut to this, which timedelta can still hold
_VAGUE = 30  # the factor between a range's ends beyond which it says little
_FAR = 1.1  # a factor in size from which a forecast is said to extrapolate
# The least and the most CPU seconds that the command takes: to start and write its report, for each fold-solve, and
# for each MLflow run. They are half and twice what two local workers need.
_COMMAND_SECONDS, _SOLVE_SECONDS, _RUN_SECONDS = np.outer([10, 0.004, 0.023], [0.5, 2])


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
    settings, folder = plan.settings, plan.settings.output
    outcomes: selection.Outcomes = {}
    results, memory = read_results(measured) if measured else None, partial(expected_memory, settings.cluster)
    with closing(Ledger(folder)) if (folder / FILE).is_file() else nullcontext() as ledger:
        ladders = Ladders(plan.configurations, settings, ledger, memory)
        if ledger:
            if notice := upgrade_notice(ledger, map(Configuration.entry, plan.configurations), settings.keep_earlier):
                terminal.say(notice)
            for sentence in changed_default(settings, plan.configurations, ledger.contents()):
                terminal.say(sentence)
            outcomes = kept_outcomes(ledger.latest(), settings, memory)
            if results is None:
                measured, results = folder, ledger.results()
    if known := [configuration for configuration in plan.configurations if not configuration.auto_seconds]:
        table = count(known, outcomes)
        _print_counts(table := forecast(results, table) if results else table, folder, terminal)
    if ladders:
        ladders.begin()
        terminal.say(
            f"{len(ladders):,} series with auto sizes choose their fold-solves as they run, within "
            f"{duration(ladders.budget)}, of which {duration(ladders.seconds_left)} is left."
        )
    alone = settings.cluster.time_alone and all(configuration.timed for configuration in plan.configurations)
    warnings = memory_warnings(settings.cluster, settings.limits.memory, alone=alone)
    for sentence in (*saved_sizes(plan.configurations), *warnings):
        terminal.say(sentence)
    if known and results is None:
        terminal.say("To predict time and memory, add --measured FOLDER with a sweep that measured exponents.")
    elif known and results and table["to_run"].any():
        for sentence in _prediction(table, measured, ladders.seconds_left, is_tracked=settings.tracking is not None):
            terminal.say(sentence)
        for caveat in caveats(results, Topic.TIMING):
            terminal.say(caveat.text)


def _print_counts(table: pd.DataFrame, folder: Path, terminal: Terminal) -> None:
    header, rows = ["formulation", "configurations", "fold-solves", "to run"], []
    for name, part in table.groupby("formulation", sort=False):
        counts = [f"{part[column].sum():,}" for column in ("configurations", "total", "to_run")]
        if "beyond" in part:
            peak = interval(part["peak_low"].max(), part["peak_high"].max(), ",.0f") or "unknown"
            counts += [_time_range(part), peak]
        rows.append([str(name), *counts])
    print_table(terminal.console, f"Plan for {folder}", header + ["CPU time", "peak MB"] * ("beyond" in table), rows)
    configurations, total, missing = (table[column].sum() for column in ("configurations", "total", "to_run"))
    terminal.say(
        f"\n{total:,} fold-solves in {configurations:,} configurations: {total - missing:,} done, {missing:,} to run"
    )


def _prediction(table: pd.DataFrame, measured: Path | None, budget: float, *, is_tracked: bool) -> Iterator[str]:
    runs = table.loc[table["to_run"] > 0, "configurations"].sum() * is_tracked
    own = _COMMAND_SECONDS + _SOLVE_SECONDS * table["total"].sum() + _RUN_SECONDS * runs
    yield (
        f"Predicted from {measured}: {_time_range(table, own + budget)} of CPU time. The workers share it, but for "
        f"the command's own {duration(own[0])} to {duration(own[1])}."
    )
    due = table[table["to_run"] > 0]
    if (beyond := due["beyond"].max()) >= _FAR:
        name = due.at[due["beyond"].idxmax(), "formulation"]
        yield f"That extrapolates to {beyond:,.1f} times a measured size, for {name}."
    for which, advice in (
        (due["seconds_high"].isna(), "Not counted: the fits of {}. Measure them with auto on each size that differs."),
        (due["attack_high"].isna(), "Not counted: the attack on {}. Measure it with an attack_radius."),
        (due["seconds_high"] > _VAGUE * due["seconds_low"], "The range for {} says little. Measure at nearer sizes."),
    ):
        if which.any():
            yield advice.format(listing(due.loc[which, "formulation"].unique()))


def _time_range(table: pd.DataFrame, further: Floats | float = 0.0) -> str:
    """``2 s to 5 s``, or ``over 2 s`` if a part is not known."""
    ends = [table[[f"seconds_{end}", f"attack_{end}"]] for end in ("low", "high")]
    low, high = np.minimum(np.array([np.nansum(end) for end in ends]) + further, _LONGEST_SECONDS)
    if ends[1].isna().any(axis=None):
        return f"over {duration(low)}" if low else "unknown"
    return f"{duration(low)} to {duration(high)}" if high else duration(0)
