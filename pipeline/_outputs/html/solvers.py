"""The report's section on what the solvers did: the kernel weights that they learned, and how their gaps closed."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from marginbench._analysis.labels import dataset_title, group_numbers, groups, method, varying
from marginbench._outputs import cells
from marginbench._outputs.html.figures import (
    MOST_PANELS,
    Palette,
    PanelFigure,
    Plot,
    Section,
    label_height,
    log_axis,
    name_rows,
)
from marginbench._outputs.shortening import wrapped
from marginbench._outputs.text_table import only_first
from marginbench._store.row_table import Rows, rows_where
from marginbench.tasks._common.types import Floats

_MOST_KERNELS = 21
_USUAL_PANELS = 6
_NAME_COLUMNS = 22
_LABELS = ["key", "dataset", "kernel", "formulation", "solver", "tol", "status"]
_CERTIFIED_LOOK: dict[str, Any] = {"marker": "*", "markersize": 10, "markeredgecolor": "black", "linestyle": "none"}
_LEAST_GAP = float(np.finfo(float).eps)  # a certified gap of 0 is drawn here, since the axis is logarithmic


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
    chosen = rows.loc[
        several & configuration.isin([row["configuration"] for row in shown]), ["configuration", "kernel_weights"]
    ]
    by_configuration = chosen.groupby("configuration")["kernel_weights"].agg(list)
    folds = [pd.DataFrame(by_configuration[row["configuration"]]) for row in shown]
    titles = [dataset_title(row, names) + cells.marks(row) for row in shown]
    looks = {row["formulation"]: {**palette.look(row["formulation"]), "linestyle": "none"} for row in shown}
    most = max(weights.shape[1] for weights in folds)
    labels = wrapped((name for weights in folds for name in weights), _NAME_COLUMNS, most_lines=2)
    height = 0.3 + label_height(labels.values()) * min(most, _MOST_KERNELS)
    figure = PanelFigure(titles, looks, height=height)
    for panel, row, weights in zip(figure.axes, shown, folds, strict=True):
        _draw_weights(panel, weights, looks[row["formulation"]], labels)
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
    name_rows(panel, [labels[name] for name in weights.columns])
    panel.set(xlabel="weight", xlim=(0, None), ylim=(len(places) - 0.4, -0.6))
    panel.grid(False, axis="y")


def convergence_plot(rows: Rows, palette: Palette) -> Iterator[Plot]:
    traced = rows_where(rows, "trace", lambda trace: bool(trace) and len(_drawable(trace)) > 1)
    columns = ["family", "dataset", "problem", "tol", "formulation", "solver", "solve_seconds"]
    every = groups(rows.loc[traced, columns], ["family", "dataset"])
    if not every:
        return
    typical = [_typical_problem(part) for part in sorted(every[:MOST_PANELS], key=lambda part: part["family"].iloc[0])]
    columns = [*_LABELS, "gap", "solve_seconds", "trace"]
    shown = [rows.loc[rows.index.isin(part.index), columns].to_dict("records") for part in typical]
    looks = palette.lines({_line_name(row): row["formulation"] for part in shown for row in part})
    legend = {**looks, "certified gap": {**_CERTIFIED_LOOK, "color": "white"}}
    figure = PanelFigure([dataset_title(part[0], ["kernel"]) for part in shown], legend)
    for panel, part in zip(figure.axes, shown, strict=True):
        for row in part:
            _draw_solve(panel, row, looks[_line_name(row)])
        if pd.notna(part[0]["tol"]):
            panel.axhline(part[0]["tol"], color="black", linewidth=0.6)
        panel.set(xlabel="solve time, s", ylabel="gap", xlim=(0, None))
        log_axis(panel, "y")
    caption = (
        "Curves are self-reported: each is the gap that a solver claimed after each iteration, which nothing checks. "
        "The star is the certified gap of its final answer, and the black line the tolerance. Each panel is one "
        "problem of median difficulty for a dataset and family. The points are in tables/convergence.csv."
    )
    caption += only_first(MOST_PANELS, len(every), "panels")
    points = pd.DataFrame([point for part in shown for row in part for point in _points(row)])
    yield Plot(name="convergence", caption=caption, figure=figure, points=points)


def _line_name(row: Mapping[Any, Any]) -> str:
    return f"{method(row)}, self-reported" + ("" if pd.notna(row["gap"]) else f" ({row['status']})")


def _draw_solve(panel: Axes, row: Mapping[Any, Any], look: Mapping[str, Any]) -> None:
    seconds, gaps = _drawable(row["trace"]).T
    panel.plot(seconds, gaps, **look, markersize=3, markevery=1 + len(gaps) // 30)
    if pd.notna(row["gap"]):
        end, gap = row["solve_seconds"], max(abs(row["gap"]), _LEAST_GAP)
        panel.plot([seconds[-1], end], [gaps[-1], gap], color=look["color"], linestyle=":", linewidth=0.6)
        panel.plot([end], [gap], color=look["color"], **_CERTIFIED_LOOK)


def _points(row: Mapping[Any, Any]) -> Iterator[dict[str, Any]]:
    """The solve's points as they were recorded, with those that a logarithmic axis cannot show."""
    labels = {name: row[name] for name in _LABELS}
    for seconds, gap, *_ in row["trace"]:
        yield {**labels, "source": "self-reported", "seconds": seconds, "gap": gap}
    if pd.notna(row["gap"]):
        yield {**labels, "source": "certified", "seconds": row["solve_seconds"], "gap": row["gap"]}


def _drawable(trace: list[list[float]]) -> Floats:
    """A trace's (seconds, absolute gap) pairs, without the zero and non-finite gaps that a log axis cannot show."""
    points = np.abs(np.array(trace, dtype=float))[:, :2]
    return points[np.isfinite(points[:, 1]) & (points[:, 1] > 0)]


def _typical_problem(rows: pd.DataFrame) -> pd.DataFrame:
    """Among the problems that most methods traced, the rows of the one with the median total time."""
    rows = rows.assign(problem_id=group_numbers(rows, ["problem", "tol"])).drop_duplicates(
        ["problem_id", "formulation", "solver"]
    )
    totals = rows.groupby("problem_id")["solve_seconds"].agg(["size", "sum"])
    ranked = totals[totals["size"] == totals["size"].max()].sort_values("sum")
    return rows[rows["problem_id"] == ranked.index[len(ranked) // 2]]
