"""The report's convergence curves: the gaps that solvers reported, beside the gap that the certificate found."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from marginbench._analysis.labels import dataset_title, group_numbers, groups, method
from marginbench._analysis.setups import SETUP
from marginbench._outputs.html.blocks import Plot, only_first, timing_caption
from marginbench._outputs.html.panels import MOST_PANELS, panels
from marginbench._outputs.html.style import Palette, log_axis
from marginbench._store.row_table import Rows, rows_where
from marginbench.tasks._common.types import Floats

_LABELS = ["key", "dataset", "kernel", "formulation", "solver", "tol", "status"]
_CERTIFIED_LOOK: dict[str, Any] = {"marker": "*", "markersize": 10, "markeredgecolor": "black", "linestyle": "none"}
_LEAST_GAP = float(np.finfo(float).eps)  # a certified gap of 0 is drawn here, since the axis is logarithmic


def convergence_plot(rows: Rows, palette: Palette) -> Iterator[Plot]:
    traced = rows_where(rows, "trace", lambda trace: bool(trace) and len(_drawable(trace)) > 1)
    columns = ["family", "dataset", "problem", "tol", "formulation", "solver", "solve_seconds"]
    every = groups(rows.loc[traced, columns], ["family", "dataset"])
    if not every:
        return
    typical = [_typical_problem(own) for own in sorted(every[:MOST_PANELS], key=lambda own: own["family"].iloc[0])]
    columns = [*_LABELS, "gap", "solve_seconds", "trace", *SETUP]
    chosen = [rows.loc[rows.index.isin(own.index), columns] for own in typical]
    shown = [own.to_dict("records") for own in chosen]
    looks = palette.lines({_line_name(row): row["formulation"] for own in shown for row in own})
    legend = {**looks, "certified gap": {**_CERTIFIED_LOOK, "color": "white"}}
    figure, axes = panels([dataset_title(own[0], ["kernel"]) for own in shown], legend)
    for panel, own in zip(axes, shown, strict=True):
        for row in own:
            _draw_solve(panel, row, looks[_line_name(row)])
        if pd.notna(own[0]["tol"]):
            panel.axhline(own[0]["tol"], color="black", linewidth=0.6)
        panel.set(xlabel="solve time, s", ylabel="gap", xlim=(0, None))
        log_axis(panel, "y")
    caption = (
        "Curves are self-reported: each is the gap that a solver claimed after each iteration, which nothing checks. "
        "The star is the certified gap of its final answer, and the black line the tolerance. Each panel is one "
        "problem of median difficulty for a dataset and family. The points are in tables/convergence.csv."
    )
    caption += timing_caption(pd.concat(chosen)) + only_first(MOST_PANELS, len(every), "panels")
    points = pd.DataFrame([point for own in shown for row in own for point in _points(row)])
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
