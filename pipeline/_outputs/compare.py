"""``marginbench compare``: what got slower, faster, better or worse between two sweeps."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from rich.console import Console
from rich.text import Text

from marginbench._analysis.changes import (
    Change,
    find_changes,
    match_configurations,
    near_a_limit,
    pair_rows,
    scored_in_both,
)
from marginbench._analysis.labels import text
from marginbench._analysis.setups import setups_of, unlike
from marginbench._outputs import cells
from marginbench._outputs.caveats import Topic, caveats
from marginbench._outputs.console import print_table
from marginbench._store.columns import FIXED_TEST, LABELS
from marginbench._store.results import Results
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.wording import counted, listing
from marginbench.tasks._declarations.measures import Measure

_MOST_ROWS = 50
_TIMES = {"solve_seconds": "solve time", "build_seconds": "build time"}
_LEAST_FOLD_SOLVES = 3  # with fewer, a t-test has at most one degree of freedom


def compare(before: Results, after: Results, console: Console) -> int:
    """Print the significant changes, and return the exit status: 1 when something is worse.

    Scores are compared by the later sweep's metric.
    """
    metric = after.metric
    matched = match_configurations(before, after)
    if matched.empty:
        hint = _mismatch(before.configurations, after.configurations) or "run both with the same grid"
        raise InputError(f"{before.folder} and {after.folder} have no configuration in common: {hint}")
    pairs = pair_rows(before, after, matched, metric)
    if pairs.empty:
        raise InputError(f"no fold-solve has an outcome in both {before.folder} and {after.folder}: finish both sweeps")
    scope = f"{counted(len(pairs), 'fold-solve')} in {counted(pairs['configuration'].nunique(), 'configuration')}"
    console.print(Text(f"Compared {scope}: {text(before.folder)} -> {text(after.folder)}"))
    for sentence in (*_setup_differences(before, after, pairs), *_untested(before, after, pairs)):
        console.print(Text(f"Note: {text(sentence)}"))
    changes = find_changes(pairs, metric)
    for title, worse in (("Worse", True), ("Better", False)):
        found = [change for change in changes if change.worse == worse]
        rows = [[_TIMES.get(each.kind, each.kind), each.subject, _description(each, metric)] for each in found]
        if rows:
            title += f" (the first {_MOST_ROWS} of {len(rows):,})" * (len(rows) > _MOST_ROWS)
            print_table(console, title, ["what", "where", "change"], rows[:_MOST_ROWS], left=3)
    if not changes:
        console.print(f"No significant change in time, exponent, {metric.name} or status.")
    return int(any(change.worse for change in changes))


def _description(change: Change, metric: Measure) -> str:
    if change.kind == "status":
        return f"{change.before} -> {change.after} in {counted(int(change.size), 'fold-solve')}"
    if change.kind == "exponent":
        return f"slope {change.before:.2f} -> {change.after:.2f}"
    if change.kind in _TIMES:
        medians = f"{cells.seconds(change.before)} -> {cells.seconds(change.after)}"
        return f"{np.exp(abs(change.size)):.2f}x {'slower' if change.worse else 'faster'} (median {medians})"
    return " -> ".join(cells.score(score, metric) + cells.unit(metric) for score in (change.before, change.after))


def _mismatch(before: pd.DataFrame, after: pd.DataFrame) -> str | None:
    """The first label in which two sets of configurations share no value."""
    for name in LABELS:
        first, second = ({text(value) or "none" for value in frame[name].unique()} for frame in (before, after))
        if first and second and first.isdisjoint(second):
            return f"{name} is {listing(sorted(first))} in one and {listing(sorted(second))} in the other"
    return None


def _setup_differences(before: Results, after: Results, pairs: pd.DataFrame) -> Iterator[str]:
    """What, besides the code, could explain a change."""
    for name in pairs["dataset"].unique():
        if before.datasets.get(name, {}).get("digest") != after.datasets.get(name, {}).get("digest"):
            yield f"the data differ: {text(name)} does not have the same content in both."
    for old, new in pairs[["selected_by_before", "selected_by"]].dropna().drop_duplicates().to_numpy():
        if old != new:
            yield f"select chose by {old} in the first, and by {new} in the second."
    first, second = setups_of(before.table), setups_of(after.table)
    if parts := [name for name in unlike(first, second) if name in second]:
        moved = "; ".join(f"{name} {listing(first[name])} -> {listing(second[name])}" for name in parts)
        yield f"the sweeps were not timed alike, so times and exponents may differ with the same code: {moved}."
    for results in (before, after):
        yield from (f"{results.folder}: {caveat.text}" for caveat in caveats(results, Topic.OUTDATED, Topic.TIMING))


def _untested(before: Results, after: Results, pairs: pd.DataFrame) -> Iterator[str]:
    """Sentences on the fold-solves and differences that the tests could not use."""
    for results in (before, after):
        if (alone := len(results.table) - len(pairs)) > 0:
            yield f"left out {counted(alone, 'fold-solve')} that only {text(results.folder)} has."
    unpaired = (
        results.configurations[~results.configurations["configuration"].isin(pairs[column])]
        for results, column in ((before, "configuration_before"), (after, "configuration"))
    )
    if mismatch := _mismatch(*unpaired):
        yield f"among those left out, {mismatch}."
    if near := near_a_limit(pairs).sum():
        yield f"{counted(near, 'fold-solve')} hit a limit in one sweep and came near it in the other: no change."
    scored, metric = scored_in_both(pairs, after.metric), after.metric
    if lacking := pairs["axis"].isna().sum() - len(scored):
        yield f"{counted(lacking, 'fold-solve')} lack {metric.name} in one sweep or both, or met unlike attacks."
    single = scored[scored["split"] != FIXED_TEST].drop_duplicates("configuration", keep=False)
    if len(steps := (single["score"] - single["score_before"]).loc[lambda step: step != 0]):
        largest = steps.abs().idxmax()
        step = cells.score(steps[largest], metric, "+") + " points" * metric.percent
        yield (
            f"{metric.name} moved in {counted(len(steps), 'configuration')} with one fold, which cannot be tested; "
            f"most in {single.at[largest, 'subject']}, by {step}: raise repeats."
        )
    if too_small := (pairs.groupby(["formulation", "solver"], dropna=False).size() < _LEAST_FOLD_SOLVES).sum():
        yield f"too few fold-solves for a dependable test of {counted(too_small, 'formulation')}: raise repeats."
