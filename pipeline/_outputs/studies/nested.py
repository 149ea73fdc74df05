"""What the studies by nested cross-validation have in common: their ranks, their protocol and their grids."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.labels import groups, listing, text
from marginbench._analysis.ranks import rank_comparisons
from marginbench._outputs.html.blocks import Table
from marginbench._store.results import Results
from marginbench.tasks._declarations.measure import Measure


def rank_findings(compared: pd.DataFrame, metric: Measure[Any]) -> Iterator[str]:
    for ranked in rank_comparisons(compared, metric):
        ranks = ", ".join(f"{name} {rank:.2f}" for name, rank in zip(ranked.methods, ranked.ranks, strict=True))
        yield (
            f"Mean ranks by {metric.title} on {ranked.n_datasets} datasets"
            f"{ranked.condition and f' at {ranked.condition}'}, best first: {ranks}. Significantly behind the first: "
            f"{listing(ranked.behind, most=len(ranked.methods)) or 'none'}."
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
                "fit": cells.seconds(own["fit_seconds"].mean()),
                "tuning": cells.seconds(own["tune_seconds"].mean()),
            }
        )
    caption = (
        "The settings that each method chooses among. The times are means over the outer folds of the CPU time of the "
        "chosen fit, kernels included, and of all the inner fits and predictions that chose it."
    )
    return Table(name="methods", caption=caption, rows=rows, words=("method", "what it is", "grid"))
