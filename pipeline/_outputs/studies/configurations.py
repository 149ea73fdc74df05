"""Picking a study's configurations, which are rows of the summary, and setting them side by side in a table."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from marginbench._analysis.comparisons import comparable, with_conditions
from marginbench._analysis.labels import chosen_text, data_name, groups, text
from marginbench._analysis.summary import summarize_for
from marginbench._outputs import cells
from marginbench._store.results import Results
from marginbench.tasks._common.wording import counted
from marginbench.tasks._declarations.measures import Measure

Row = Mapping[Any, Any]


def competing(results: Results, metric: Measure) -> pd.DataFrame:
    """The configurations that ``Sweep.compare`` can name, with ``method``, and a ``title`` for the data they ran on."""
    summary = with_conditions(comparable(summarize_for(results, metric), metric), metric)
    return summary.assign(title=[data_name(row) for row in summary.to_dict("records")])


def folds_of(results: Results, *configurations: str) -> pd.DataFrame:
    """The fold-solves of these configurations that gave a model."""
    rows = results.rows
    return rows[rows["has_model"] & rows["configuration"].isin(configurations)]


def side_by_side(
    frame: pd.DataFrame, cell: Callable[[Row], str], before: list[str], after: Sequence[str] = (), by: str = "method"
) -> list[dict[str, str]]:
    """A row for each value of the columns ``before``, with a ``cell`` for each value of ``by``, then ``after``."""
    table, blank = [], dict.fromkeys(frame[by], "")
    for alike in groups(frame, before):
        rows = alike.to_dict("records")
        left, right = ({name: text(rows[0][name]) for name in names} for names in (before, after))
        table.append(left | blank | {row[by]: cell(row) for row in rows} | right)
    return table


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
