"""The pages on combining kernels, mfeat and protein: accuracy, scores by class, and the learned weights."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.labels import DATA_LABELS, groups, text
from marginbench._outputs import cells
from marginbench._outputs.html.figures import COLOURS, PanelFigure, Plot, label_height
from marginbench._outputs.shortening import wrapped
from marginbench._outputs.studies.configurations import folds_of, marked, repeats_text
from marginbench._outputs.studies.weighting import LEARNED, SINGLE, lead_cells, learned_leads, searches, weightings
from marginbench._outputs.text_table import Row, only_first
from marginbench._store.results import Results
from marginbench.tasks._declarations.class_totals import CORRECT, PREDICTED, TRUE, class_totals, widened

_SCORES = ("accuracy", "F1", "MCC")
_MOST_BARS = 40
_NAME_COLUMNS = 22


def content(results: Results, *, by_class: bool) -> dict[str, Any]:
    if (summary := weightings(results)).empty:
        return {}
    parts = [_part(results, data, number, by_class) for number, data in enumerate(groups(summary, DATA_LABELS), 1)]
    protocols = [_protocol(results, data) for data in groups(summary, ["dataset"])]
    return {"parts": parts, "protocols": protocols, "searches": searches(results, summary)}


def _protocol(results: Results, summary: pd.DataFrame) -> tuple[str, str, str, str]:
    """A dataset's name, its note on sampling, its split and its repeats. Its other notes may hold private paths."""
    name, split = summary[["dataset", "split"]].iloc[0]
    sample = next((note for note in results.datasets[name]["notes"] if note.startswith("a stratified sample")), "")
    return name, sample, split, repeats_text(results.rows[results.rows["dataset"] == name])


def class_scores(confusions: Iterable[list[list[int]]], classes: list[str]) -> pd.DataFrame:
    """Accuracy, F1 and Matthews correlation of each class against the rest, over the pooled folds.

    The scores of a class with no test rows are NaN. A correlation with a constant is 0, as in scikit-learn.
    """
    totals = widened(class_totals(list(confusions)).sum(axis=0), len(classes))
    n_correct, n_true, n_predicted, total = totals[CORRECT], totals[TRUE], totals[PREDICTED], totals[TRUE].sum()
    spread = np.sqrt(n_true * n_predicted * (total - n_true) * (total - n_predicted))
    n_true = np.where(n_true > 0, n_true, np.nan)
    correlation = (n_correct * total - n_true * n_predicted) / np.where(spread > 0, spread, np.inf)
    scores = n_correct / n_true, 2 * n_correct / (n_true + n_predicted), correlation
    return pd.DataFrame(dict(zip(_SCORES, scores, strict=True)), index=classes)


def _part(results: Results, summary: pd.DataFrame, number: int, by_class: bool) -> dict[str, Any]:
    """The section on one dataset under one condition."""
    rows = {row["method"]: row for row in summary.to_dict("records")}
    folds = {name: folds_of(results, row["configuration"]) for name, row in rows.items()}
    classes = results.datasets[summary["dataset"].iloc[0]]["class_names"]
    scores = {name: class_scores(folds[name]["confusion"], classes) for name in rows if rows[name]["models"]}
    shares = {name: _weight_shares(folds[name]) for name in scores if rows[name]["role"] == LEARNED}
    leads = learned_leads(results, summary)
    part = {
        "title": summary["title"].iloc[0],
        "summary": summary,
        "leads": [against.to_dict("records") for against in groups(leads, ["configuration"])],
        "single": rows[SINGLE] if SINGLE in scores else None,
        "shares": {name: means.sort_values(ascending=False, kind="stable") for name, means in shares.items()},
        "main_rows": [_main_row(row, folds[name], scores.get(name)) for name, row in rows.items()],
        "test_rows": [{"weights": lead["method"], **lead_cells(lead)} for lead in leads.to_dict("records")],
    }
    if by_class and scores:
        by_score = {score: pd.DataFrame({name: scores[name][score] for name in scores}) for score in _SCORES}
        caption = "Each class against the rest, over the pooled folds."
        part["class_plot"] = _bar_plot(by_score, f"classes_{number}", caption)
        part["class_rows"] = [
            {"class": label} | {name: marked(rows[name], _class_cell(scores[name].iloc[at])) for name in scores}
            for at, label in enumerate(classes)
        ]
    if shares:
        caption = "Each kernel's share of the weight, as a mean over folds."
        part["weight_plot"] = _bar_plot({"share of the weight": pd.DataFrame(shares)}, f"weights_{number}", caption)
    return part


def _weight_shares(folds: pd.DataFrame) -> pd.Series:
    """Each kernel's mean share of a fold's weights. As shares, all norms are on one scale."""
    weights = pd.DataFrame(list(folds["kernel_weights"]))
    return weights.div(weights.sum(axis=1), axis=0).mean()


def _main_row(row: Row, folds: pd.DataFrame, scores: pd.DataFrame | None) -> dict[str, str]:
    chosen = ", ".join(f"{c:g} ({count})" for c, count in folds.groupby("c").size().items())
    means = pd.Series(np.nan, index=_SCORES) if scores is None else scores.mean()
    return {
        "weights": row["method"],
        "accuracy, %": cells.mean_score(row),
        **{name: marked(row, cells.number(means[name], ".3f")) for name in ("F1", "MCC")},
        "C (folds)": text(row["c"]) or chosen,
    }


def _class_cell(scores: pd.Series) -> str:
    return " / ".join(f"{100 * score:z.0f}" for score in scores.dropna())


def _bar_plot(frames: dict[str, pd.DataFrame], name: str, caption: str) -> Plot:
    """A panel for each frame, with a group of bars for each of its rows and a colour for each column."""
    first = next(iter(frames.values()))
    colours = dict(zip(first.columns, cycle(COLOURS), strict=False))
    legend = {method: {"color": colour, "linewidth": 5} for method, colour in colours.items()}
    count, thickness = min(len(first), _MOST_BARS), 0.8 / len(colours)
    labels = list(first.index[:count].map(wrapped(first.index[:count], _NAME_COLUMNS, most_lines=2)))
    height = 0.4 + count * max(0.03 + label_height(labels), 0.06 * len(colours))
    figure = PanelFigure(list(frames), legend, height=height)
    for panel, frame in zip(figure.axes, frames.values(), strict=True):
        for position, (method, colour) in enumerate(colours.items()):
            places = np.arange(count) - 0.4 + (position + 0.5) * thickness
            panel.barh(places, frame[method].head(count), height=thickness, color=colour)
        panel.set_yticks(range(count), labels)
        panel.set_ylim(count - 0.5, -0.5)
        panel.grid(axis="y", visible=False)
    return Plot(name=name, caption=caption + only_first(count, len(first), "rows"), figure=figure)
