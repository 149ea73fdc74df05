"""A row for each configuration: its folds' outcomes, means and spread."""

import numpy as np
import pandas as pd

from marginbench._analysis.statistics import corrected_margin
from marginbench._store.results import Results
from marginbench.tasks._families._base.solution import Status

STATUSES = tuple(status.value for status in Status)
FAILURES = ("timeout", "out_of_memory", "crashed", "error")
_MEANS = (
    "certified_accuracy",
    "attacked_accuracy",
    "objective",
    "iterations",
    "components",
    "r_t",
    "fused_pairs",
    "tied",
    "n_train",
    "n_test",
    "prepare_seconds",
    "build_seconds",
    "solve_seconds",
    "certify_seconds",
    "wall_seconds",
)


def summarize(results: Results) -> pd.DataFrame:
    """The planned configurations, in grid order, with what their fold-solves recorded.

    ``recorded`` counts outcomes, ``models`` those that gave a model, ``failed`` those in FAILURES, and each status has
    a count of its own. Means are over the fold-solves that gave a model. ``complete`` is true when every planned one
    did; otherwise ``note`` says how many. ``accuracy_low`` and ``accuracy_high`` are a 95% interval (likewise for
    certified accuracy), ``gap`` is the largest in size, and ``peak_mb`` and ``rise_mb`` are the largest.
    """
    summary = results.configurations.set_index("configuration")
    rows = results.rows
    models = rows[rows["accuracy"].notna()]
    counts = _counts(rows, models).reindex(summary.index, fill_value=0)
    counts.insert(2, "complete", (counts["models"] >= summary["planned"]).fillna(False).astype(bool))
    summary = pd.concat([summary, counts, _measures(models).reindex(summary.index)], axis=1)
    summary["note"] = pd.Series(
        [
            None if complete else f"only {count} of {planned} folds gave a model"
            for complete, count, planned in zip(summary["complete"], summary["models"], summary["planned"], strict=True)
        ],
        index=summary.index,
        dtype=object,
    )
    return summary.reset_index()


def _counts(rows: pd.DataFrame, models: pd.DataFrame) -> pd.DataFrame:
    statuses = pd.DataFrame({status: rows["status"] == status for status in STATUSES})
    statuses = statuses.groupby(rows["configuration"]).sum()
    totals = {
        "recorded": statuses.sum(axis=1),
        "models": models["configuration"].value_counts().reindex(statuses.index, fill_value=0),
        "failed": statuses[list(FAILURES)].sum(axis=1),
    }
    return pd.concat([pd.DataFrame(totals), statuses], axis=1).astype(int)


def _measures(models: pd.DataFrame) -> pd.DataFrame:
    numbers = models[["accuracy", *_MEANS, "gap", "peak_mb", "rise_mb"]].astype(float)
    folds = numbers.assign(gap=numbers["gap"].abs()).groupby(models["configuration"])
    table = folds[["accuracy", *_MEANS]].mean()
    table.insert(1, "accuracy_std", folds["accuracy"].std())
    test_ratio = table["n_test"] / table["n_train"]
    for name in ("accuracy", "certified_accuracy"):
        margin = corrected_margin(folds[name].std(), folds[name].count(), test_ratio, table["n_test"])
        table[f"{name}_low"] = np.clip(table[name] - margin, 0, 1)
        table[f"{name}_high"] = np.clip(table[name] + margin, 0, 1)
    return table.join(folds[["gap", "peak_mb", "rise_mb"]].max())
