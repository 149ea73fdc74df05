"""Picking a study's configurations, which are rows of the summary, and describing how they were run."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from marginbench._analysis.comparisons import comparable, with_conditions
from marginbench._analysis.labels import chosen_text, data_name, groups
from marginbench._analysis.summary import summarize_for
from marginbench._analysis.trials import offered
from marginbench._outputs import cells
from marginbench._outputs.text_table import Row
from marginbench._store.results import Results
from marginbench.tasks._common.wording import counted
from marginbench.tasks._declarations.measures import Measure


def competing(results: Results, metric: Measure) -> pd.DataFrame:
    """The configurations that ``Sweep.compare`` can name, with ``method``, and a ``title`` for the data they ran on."""
    summary = with_conditions(comparable(summarize_for(results, metric), metric), metric)
    return summary.assign(title=[data_name(row) for row in summary.to_dict("records")])


def folds_of(results: Results, *configurations: str) -> pd.DataFrame:
    """The fold-solves of these configurations that gave a model."""
    rows = results.rows
    return rows[rows["has_model"] & rows["configuration"].isin(configurations)]


def marked(row: Row, mean: str) -> str:
    """A mean of this configuration with the marks that it must carry, or nothing where there is no mean."""
    return mean + cells.marks(row) if row["models"] and mean else ""


def grid_text(candidates: Mapping[str, Any]) -> str:
    """``c=0.1, 1; norm=1, 2``: the values that a configuration chooses among."""
    return "; ".join(f"{name}={', '.join(map(chosen_text, values))}" for name, values in candidates.items())


def repeats_text(rows: pd.DataFrame) -> str:
    """``5 repeats``, or ``2 to 5 repeats`` where datasets differ in how many have been run."""
    counts = rows.groupby("dataset", observed=True)["repeat"].nunique()
    return f"{counts.min()} to " * (counts.nunique() > 1) + counted(counts.max(), "repeat")


def protocol(results: Results, summary: pd.DataFrame, roles: Mapping[str, str]) -> dict[str, Any]:
    """What ``nested.md.jinja`` shows of a nested cross-validation. ``roles`` says what each formulation is."""
    methods = []
    for alike in groups(summary, ["method", "select"]):
        first = alike.iloc[0]
        space = offered(results, first["configuration"])
        methods.append(
            {
                "method": first["method"],
                "what it is": roles.get(first["formulation"], ""),
                "budget": cells.number(first["budget"], ".0f"),
                "space": grid_text(space),
                "fit": cells.seconds(alike["fit_seconds"].mean()),
                "tuning": cells.seconds(alike["tune_seconds"].mean()),
            }
        )
    return {
        "splits": summary["split"].unique(),
        "selected_by": summary["selected_by"].dropna().unique(),
        "class_weights": summary["class_weight"].astype(object).fillna("none").unique(),
        "sizes": {name: results.datasets[name]["rows"] for name in summary["dataset"]},
        "methods": methods,
    }
