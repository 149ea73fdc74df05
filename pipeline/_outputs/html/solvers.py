"""The report's section on what the solvers did: the kernel weights that they learned, and how their gaps closed."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from marginbench._analysis import cells
from marginbench._analysis.labels import dataset_title, varying
from marginbench._outputs.html.blocks import Plot, Section, only_first
from marginbench._outputs.html.convergence import convergence_plot
from marginbench._outputs.html.panels import MOST_PANELS, label_height, panels, wrapped_labels
from marginbench._outputs.html.style import LABEL_POINTS, Palette
from marginbench._store.row_table import Rows, rows_where

_MOST_KERNELS = 21
_USUAL_PANELS = 6
_NAME_INCHES = 1.4


def solvers_section(summary: pd.DataFrame, rows: Rows, palette: Palette) -> Section:
    return Section(
        title="Kernel weights and convergence",
        blocks=[*_weight_plot(summary, rows, palette), *convergence_plot(rows, palette)],
    )


def _weight_plot(summary: pd.DataFrame, rows: Rows, palette: Palette) -> Iterator[Plot]:
    several = rows_where(rows, "kernel_weights", lambda weights: len(weights or ()) > 1)
    configuration = rows["configuration"]
    learned = summary[summary["configuration"].isin(configuration[several].unique())]
    if learned.empty:
        return
    names = varying(learned)
    # Every dataset gets a panel before any gets a second.
    order = learned.groupby("dataset").cumcount().sort_values(kind="stable").index
    shown = learned.loc[order[: np.clip(learned["dataset"].nunique(), _USUAL_PANELS, MOST_PANELS)]].to_dict("records")
    folds = [
        pd.DataFrame(
            list(rows.loc[several & (configuration == row["configuration"]), ["kernel_weights"]]["kernel_weights"])
        )
        for row in shown
    ]
    titles = [dataset_title(row, names) + cells.marks(row) for row in shown]
    looks = {row["formulation"]: {**palette.look(row["formulation"]), "linestyle": "none"} for row in shown}
    most = max(weights.shape[1] for weights in folds)
    kernels = list(dict.fromkeys(name for weights in folds for name in weights))
    labels = wrapped_labels(kernels, _NAME_INCHES, LABEL_POINTS, most_lines=2)
    height = 0.3 + label_height(labels, LABEL_POINTS) * min(most, _MOST_KERNELS)
    figure, axes = panels(titles, looks, height=height, left=_NAME_INCHES + 0.2)
    for panel, row, weights in zip(axes, shown, folds, strict=True):
        _draw_weights(panel, weights, looks[row["formulation"]], dict(zip(kernels, labels, strict=True)))
    caption = (
        "Learned kernel weights: the mean over folds, and a line from the least to the greatest. results.csv has all."
    )
    caption += f" Only the {_MOST_KERNELS} heaviest kernels are shown." if most > _MOST_KERNELS else ""
    caption += only_first(len(shown), len(learned), "configurations")
    yield Plot(name="kernel_weights", caption=caption, figure=figure)


def _draw_weights(panel: Axes, weights: pd.DataFrame, look: dict, labels: dict[str, str]) -> None:
    weights = weights.loc[:, weights.mean().rank(method="first", ascending=False) <= _MOST_KERNELS]
    places = np.arange(weights.shape[1])
    panel.barh(places, weights.mean(), color=look["color"], alpha=0.35)
    panel.hlines(places, weights.min(), weights.max(), color=look["color"], linewidth=0.8)
    panel.plot(weights.mean().to_numpy(), places, **look, markersize=3)
    panel.set_yticks(places, [labels[name] for name in weights.columns])
    panel.set(xlabel="weight", xlim=(0, None), ylim=(len(places) - 0.4, -0.6))
    panel.grid(False, axis="y")
