"""The page for Table 2 or Table 3 of Zhong and Fukushima. The two differ only in the setting that is varied."""

from typing import Any

import pandas as pd

from marginbench._analysis.labels import groups, method, settings, text, varying
from marginbench._outputs import cells
from marginbench._outputs.html.figures import MOST_PANELS, PanelFigure, Plot
from marginbench._outputs.studies.configurations import marked, repeats_text
from marginbench._outputs.studies.paired import with_leads
from marginbench._outputs.studies.robust_paper import (
    accuracy_cells,
    components_agree,
    model_rows,
    paper_cells,
    sides_of_cells,
)
from marginbench._outputs.text_table import Row, only_first
from marginbench._store.results import Results

_HEADINGS = {"r_a": "R_a", "noise": "noise"}
_PROTOCOL = ("kernel", "kappa", "nu", "noise", "split", "feature_scaling", "noise_on", "components_from", "ties", "tol")
_LOOKS: dict[str, dict[str, Any]] = {
    "robust": {"color": "#3f90da", "marker": "o"},
    "ordinary": {"color": "#e76300", "marker": "s"},
}
_PAPER_LOOK: dict[str, Any] = {"linestyle": ":", "markerfacecolor": "white"}


def content(results: Results, *, axis: str) -> dict[str, Any]:
    table = paper_cells(results)
    if not table["models"].any():
        return {}
    robust = model_rows(table, "robust")
    names = [name for name in varying(robust) if name != axis]
    name_of = method if robust["formulation"].nunique() > 1 else settings
    table = table.assign(settings=pd.Series([name_of(row, names) for row in robust.to_dict("records")], robust.index))
    table = table.assign(title=(table["dataset"].astype(str) + " " + table["settings"]).str.strip())
    leads, worst = with_leads(results, robust), with_leads(results, robust, worst_case=True)
    tests = zip(sides_of_cells(table), leads.to_dict("records"), worst.to_dict("records"), strict=True)
    fixed = [name for name in _PROTOCOL if robust[name].nunique(dropna=False) == 1]
    return {
        "summary": table,
        "winners": leads.dropna(subset="p")["winner"].tolist(),
        "safer": worst.dropna(subset="p")["winner"].tolist(),
        "leads": leads.dropna(subset=["least", "published"]).eval("theirs = paper_robust - paper_ordinary"),
        "known": (known := table.dropna(subset="excess")),
        "distances": known["excess"].abs().groupby(known["dataset"].to_numpy(), sort=False).mean(),
        "agreeing": components_agree(table),
        "r_t_distance": (robust["r_t"] - robust["paper_r_t"]).abs().max(),
        "has_dashes": (table["in_paper"] & table["published"].isna()).any(),
        "accuracy_rows": [_accuracy_row(results, sides, axis) for sides in sides_of_cells(table)],
        "test_rows": [_test_row(*test, axis) for test in tests],
        "plot": _plot(table, axis),
        "fixed": settings(robust.iloc[0].to_dict(), fixed),
        "repeats": repeats_text(results.rows),
        "n_unpaired": len(results.configurations) - table["configuration"].nunique(),
    }


def _label_cells(row: Row, axis: str) -> dict[str, str]:
    return {"dataset": text(row["dataset"]), "settings": row["settings"], _HEADINGS[axis]: text(row[axis])}


def _accuracy_row(results: Results, sides: list[Row], axis: str) -> dict[str, str]:
    robust = sides[0]
    return {
        **_label_cells(robust, axis),
        "S": marked(robust, cells.number(round(robust["components"], 1), "g")),
        "paper S": cells.number(robust["paper_s"], "g"),
        "R_t": marked(robust, cells.number(robust["r_t"], ".4f")),
        "paper R_t": cells.number(robust["paper_r_t"], ".4f"),
        **accuracy_cells(results, sides),
    }


def _test_row(sides: list[Row], lead: Row, worst: Row, axis: str) -> dict[str, str]:
    return {
        **_label_cells(sides[0], axis),
        "robust less ordinary": lead["least_text"],
        "p": cells.p_value(lead["p"]),
        **{f"{side['model']}, worst case": cells.worst_case(side) for side in sides},
        "safer": "" if pd.isna(worst["p"]) else {1: "robust", 0: "unclear", -1: "ordinary"}[worst["winner"]],
        "fused pairs": " / ".join(cells.number(side["fused_pairs"], ".1f") or "-" for side in sides),
        "ties, %": " / ".join(cells.percent(side["tied"] / side["n_test"]) or "-" for side in sides),
    }


def _plot(table: pd.DataFrame, axis: str) -> Plot | None:
    if not (curves := groups(table.dropna(subset=axis), ["title"])):
        return None
    legend = _LOOKS | {f"{model}, paper": look | _PAPER_LOOK for model, look in _LOOKS.items()}
    figure = PanelFigure([curve["title"].iloc[0] for curve in curves[:MOST_PANELS]], legend, height=2.0)
    for panel, curve in zip(figure.axes, curves, strict=False):
        for model, look in _LOOKS.items():
            line = model_rows(curve, model).sort_values(axis)
            mean, low, high = (100 * line[f"accuracy{end}"] for end in ("", "_low", "_high"))
            panel.plot(line[axis], mean, **look)
            panel.fill_between(line[axis], low, high, color=look["color"], alpha=0.15, linewidth=0)
            panel.plot(line[axis], line["published"], **look, **_PAPER_LOOK)
        panel.set(xlabel=_HEADINGS[axis], ylabel="accuracy, %")
    caption = "Mean accuracy with its 95% band, and the paper's." + only_first(MOST_PANELS, len(curves), "panels")
    return Plot(name="accuracy", caption=caption, figure=figure)
