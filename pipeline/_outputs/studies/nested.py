"""What the studies by nested cross-validation have in common: their ranks, their protocol and their grids."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.labels import groups, listing, text
from marginbench._analysis.ranks import rank_comparisons
from marginbench._analysis.statistics import ALPHA
from marginbench._outputs.html.blocks import Table
from marginbench._store.results import Results
from marginbench.tasks._families._base.measure import Measure


def rank_findings(compared: pd.DataFrame, metric: Measure[Any]) -> Iterator[str]:
    for own in rank_comparisons(compared, metric):
        ranking, order = own.ranking, own.ranking.ranks.argsort(kind="stable")
        ranks = ", ".join(f"{own.methods[at]} {ranking.ranks[at]:.2f}" for at in order)
        behind = [own.methods[at] for at in order if max(ranking.pairwise[order[0], at], ranking.p_value) < ALPHA]
        yield (
            f"Mean ranks by {metric.title} on {own.n_datasets} datasets{own.condition and f' at {own.condition}'}, "
            f"best first: {ranks}. Significantly behind the first: {listing(behind, most=len(order)) or 'none'}."
        )


def protocol(results: Results, summary: pd.DataFrame) -> Iterator[str]:
    weights = listing(summary["class_weight"].fillna("none").unique())
    chosen_by = listing(summary["selected_by"].dropna().unique()) or "nothing"
    yield (
        f"Nested cross-validation: {listing(summary['split'].unique())}, with {results.config['inner_folds']} inner "
        f"folds that choose each method's settings by {chosen_by}. "
        f"Class weights: {weights}. All methods get the same folds and the same scaled features."
    )
    sizes = (f"{text(name)} {results.datasets[name]['rows']:,}" for name in summary["dataset"].unique())
    yield f"Rows: {', '.join(sizes)}. Scores on a sample do not compare with published ones on all the rows."


def methods_table(compared: pd.DataFrame, roles: Mapping[str, str]) -> Table:
    """``roles`` says what each formulation is."""
    rows = []
    for own in groups(compared, ["method", "select"]):
        first = own.iloc[0]
        grid = text(first["select"])
        rows.append(
            {
                "method": first["method"],
                "what it is": roles.get(first["formulation"], ""),
                "combinations": str(math.prod(part.count("|") + 1 for part in grid.split())),
                "grid": "; ".join(grid.split()).replace("|", ", "),
                "fit": cells.seconds((own["prepare_seconds"] + own["solve_seconds"]).mean()),
            }
        )
    caption = (
        "The settings that each method chooses among, and the mean CPU time of its chosen fit on an outer fold. That "
        "includes its kernels, unless another method on the fold had just computed them."
    )
    return Table(name="methods", caption=caption, rows=rows, words=("method", "what it is", "grid"))
