"""The test of two methods that a user names, on each dataset and condition."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.comparisons import comparable, has_unlike_attacks, with_conditions
from marginbench._analysis.fold_scores import ScoreTable
from marginbench._analysis.labels import COMPARISON_LABELS, groups
from marginbench._analysis.pairing import paired, verdict
from marginbench._analysis.statistics import Estimate, detectable
from marginbench._analysis.summary import summarize_for_metric
from marginbench._outputs.cells import difference_bounds
from marginbench._store.results import Results
from marginbench.tasks._common.errors import InputError, unknown
from marginbench.tasks._common.wording import listing


def compare_methods(results: Results, first: str, second: str) -> pd.DataFrame:
    """The table of ``Sweep.compare``."""
    summary = with_conditions(comparable(summarize_for_metric(results), results.metric))
    sides = [_named(summary, name) for name in (first, second)]
    if sides[0].index.isin(sides[1].index).any():
        raise InputError(f"{first!r} and {second!r} name the same method")
    if not (lines := list(_lines(pd.concat(sides), results))):
        raise InputError(f"{first!r} and {second!r} never ran on the same dataset under the same condition")
    return pd.DataFrame(lines)


def _named(summary: pd.DataFrame, name: str) -> pd.DataFrame:
    """The rows of the method with this name, or else of the only one that has all its words."""
    found = summary[summary["method"] == name]
    if found.empty and (words := set(str(name).split())):
        names = zip(summary["formulation"], summary["method"], strict=True)
        found = summary.loc[[words <= {formulation, *method.split()} for formulation, method in names]]
    if found.empty:
        raise unknown("method", name, summary["method"].unique())
    if len(alike := found[found.duplicated(list(COMPARISON_LABELS), keep=False)]):
        raise InputError(f"{name!r} fits several methods; name one of {listing(map(repr, alike['method'].unique()))}")
    return found


def _lines(both: pd.DataFrame, results: Results) -> Iterator[Mapping[str, Any]]:
    """``both`` has all the first method's rows of the summary, and then the second's."""
    metric, chosen = results.metric, results.table["configuration"].isin(both["configuration"]).to_numpy()
    scores = ScoreTable(results.table, metric, chosen)
    for rows in (rows for rows in groups(both, COMPARISON_LABELS) if len(rows) == 2):
        pair, note = paired(*(scores[id_] for id_ in rows["configuration"])), None
        if has_unlike_attacks(rows, metric):
            pair = replace(pair, difference=Estimate(value=np.nan))
            note = f"their attacks are unlike: {' and '.join(rows['attack'])}"
        elif pair.n_folds < rows["planned"].max():
            note = f"only {pair.n_folds} of {rows['planned'].max()} folds have {metric.title} for both"
        difference, equivalent = pair.difference, pair.is_within(results.equivalence)
        (low, high), least = difference_bounds(difference, metric), detectable(difference)
        yield {
            "dataset": rows["dataset"].iloc[0],
            "condition": rows["condition"].iloc[0],
            "difference": difference.value,
            "low": low,
            "high": high,
            "p": difference.p_value(),
            "verdict": verdict(abs(difference.value), difference.p_value(), equivalent=equivalent).value,
            "could_find": np.inf if least >= metric.span else least,
            "note": note,
        }
