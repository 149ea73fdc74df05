"""Multiclass MKL's accuracy on the shipped datasets, beside that which Li and others publish."""

from collections import Counter
from typing import Any

import pandas as pd

from marginbench._analysis.labels import groups
from marginbench._outputs import cells
from marginbench._outputs.studies.shipped import published_figures, shipped_datasets
from marginbench._outputs.studies.weighting import LEARNED, lead_cells, learned_leads, searches, weightings
from marginbench._outputs.text_table import Row, side_by_side
from marginbench._store.results import Results
from marginbench.tasks._declarations.measures import ACCURACY


def content(results: Results) -> dict[str, Any]:
    if (summary := weightings(results)).empty:
        return {}
    paper = published_figures("li").set_index("dataset")
    shipped = summary["dataset"].map(shipped_datasets(results, paper.index, samples=True))
    paper = paper.reindex(shipped).set_axis(summary.index)
    n_rows = pd.Series([results.datasets[name]["rows"] for name in summary["dataset"]], index=summary.index)
    is_sample = n_rows < paper["rows"]
    # Weights that are learned with norm 1 correspond to the published l1 MC-MKL.
    is_l1 = (summary["role"] == LEARNED) & ~(summary["norm"] > 1) & ~is_sample
    l1 = summary.assign(published=paper["l1"] / 100)[is_l1].dropna(subset=["published", "accuracy"])
    l1["excess"] = l1["accuracy"] - l1["published"]
    shown = summary.assign(
        dataset=summary["title"] + n_rows.map(" ({:,} rows)".format).where(is_sample, ""),
        splits=summary.groupby("title")["planned"].transform("max"),
        **paper[["l1", "best"]].map(cells.number).add_prefix("published "),
    )
    leads, per_dataset = learned_leads(results, summary), results.config.get("per_dataset") or {}
    inner_folds = {name: per_dataset.get(name, {}).get("inner_folds") for name in results.datasets}
    return {
        "summary": summary,
        "l1": l1.to_dict("records"),
        "n_intervals": l1["accuracy_low"].count(),
        "n_held": l1["published"].between(l1["accuracy_low"], l1["accuracy_high"]).sum(),
        "samples": list(summary.loc[is_sample, "title"].unique()),
        "rivals": [_against_one_baseline(alike) for alike in groups(leads, ["method", "method_rival"])],
        "accuracy_rows": side_by_side(
            shown, cells.mean_score, ["dataset", "splits"], ["published l1", "published best"]
        ),
        "test_rows": [_test_row(lead) for lead in leads.to_dict("records")],
        "other_inner_folds": {name: count for name, count in inner_folds.items() if count},
        "searches": searches(results, summary),
    }


def _against_one_baseline(leads: pd.DataFrame) -> dict[str, Any]:
    return {
        "learned": leads["method"].iloc[0],
        "baseline": leads["method_rival"].iloc[0],
        "signs": leads["sign"].tolist(),
        "verdicts": Counter(leads["verdict"]),
    }


def _test_row(lead: Row) -> dict[str, str]:
    interval = cells.score_interval(lead["accuracy_low"], lead["accuracy_high"], ACCURACY)
    return {"dataset": lead["title"], "weights": lead["method"], "95% interval": interval, **lead_cells(lead)}
