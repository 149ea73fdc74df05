"""The report's section on worst-case accuracy: who leads, and the bracket against the attack's radius."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.comparisons import with_proofs
from marginbench._analysis.labels import (
    DATA_LABELS,
    dataset_title,
    group_numbers,
    groups,
    label_aware,
    method,
    method_names,
    text,
    varying,
)
from marginbench._analysis.statistics import TIE_DECIMALS
from marginbench._outputs import cells
from marginbench._outputs.html.figures import MOST_PANELS, Palette, PanelFigure, Plot, Section, only_first_lines
from marginbench.tasks._common.wording import listing

_RADIUS, _LOW, _HIGH = "attack_radius", "certified_accuracy", "attacked_accuracy"
_MOST_FINDINGS = 5


def worst_case_section(summary: pd.DataFrame, palette: Palette) -> Section:
    findings = list(_leaders(with_proofs(summary[~label_aware(summary)])))
    scored = summary[summary[_HIGH].notna() | summary[_LOW].notna()]
    names = [name for name in varying(scored) if name != _RADIUS]
    curve = group_numbers(scored, ["dataset", "formulation", *names])
    curves = scored[scored[_RADIUS].groupby(curve).transform("nunique") > 1]
    conditions = [name for name in names if name in DATA_LABELS]
    lines = method_names(curves, [name for name in names if name not in conditions])
    plots = [band_plot(curves.assign(line=lines), conditions, palette)] if len(curves) else []
    return Section(title="Worst case", findings=findings, blocks=[*plots])


def _leaders(scored: pd.DataFrame) -> Iterator[str]:
    """For each dataset, the configuration with the highest certified accuracy at the largest radius."""
    names = varying(scored)
    bounded = scored[(scored[_RADIUS] > 0) & scored["complete"] & scored[_LOW].notna()]
    for part in groups(bounded, ["dataset"])[:_MOST_FINDINGS]:
        attacked = part[part[_RADIUS] == part[_RADIUS].max()]
        rivals = groups(attacked.sort_values("train_share", ascending=False, kind="stable"), DATA_LABELS)[0]
        row = rivals.loc[rivals[_LOW].round(TIE_DECIMALS).idxmax()]
        where = dataset_title(row, [name for name in names if name in DATA_LABELS and name != _RADIUS])
        yield (
            f"On {where}, when test examples may move by {text(row[_RADIUS])}, the highest certified accuracy is "
            f"{cells.percent(row[_LOW])}%{' (collapsed)' if row['collapsed'] > 0 else ''}, by "
            f"{method(row, [name for name in names if name not in DATA_LABELS])}. "
            f"Its accuracy without that move is {cells.percent(row['accuracy'])}%.{_proof(row)}"
        )


def _proof(row: pd.Series) -> str:
    if np.isnan(row["rivals_at_most"]):
        return ""
    rivals = f"{cells.percent(row['rivals_at_most'])}%"
    if row["proved_safest"]:
        return f" It is proved the safest on these rows, since no rival's worst case is above {rivals}."
    return f" It is not proved the safest, since a rival's worst case may be as high as {rivals}."


def band_plot(summary: pd.DataFrame, conditions: list[str], palette: Palette) -> Plot:
    """A panel for each dataset and condition, with a band for each value of the column ``line``."""
    every = groups(summary, ["dataset", *conditions])
    shown = pd.concat(every[:MOST_PANELS])
    looks = palette.first_lines(shown)
    figure = PanelFigure([dataset_title(part.iloc[0], conditions) for part in every[:MOST_PANELS]], looks)
    for panel, part in zip(figure.axes, every, strict=False):
        for name, points in part[part["line"].isin(looks)].sort_values(_RADIUS).groupby("line"):
            look, radii = looks[str(name)], points[_RADIUS].to_numpy(dtype=float)
            low, high = 100 * points[[_LOW, _HIGH]].to_numpy(dtype=float).T
            panel.fill_between(radii, low, high, color=look["color"], alpha=0.25, linewidth=0)
            panel.plot(radii, low, **look)
            unbounded = np.isnan(low[radii > 0]).all()
            thin: dict[str, Any] = {"markerfacecolor": "white"} if unbounded else {"marker": ""}
            panel.plot(radii, high, **look | thin, linewidth=0.6)
        panel.set(xlabel="attack radius", ylabel="worst-case accuracy, %")
    caption = (
        "Mean worst-case accuracy lies in the band between certified accuracy (thick line) and attacked accuracy (thin "
        "line). Where the two agree, the band is a line."
    )
    if shown.loc[shown[_RADIUS] > 0, _LOW].isna().any():
        caption += " Hollow markers show an attack with no bound below it."
    if len(collapsed := shown.loc[shown["collapsed"] > 0, "line"].unique()):
        caption += (
            f" Some points of {listing(collapsed)} are of collapsed models, which cannot tell some classes apart."
        )
    caption += only_first_lines(len(every), shown)
    return Plot(name="worst_case_by_attack_radius", caption=caption, figure=figure)
