"""The report's section on the sweep's metric: every configuration, and curves against the settings that were varied."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from marginbench._analysis.comparisons import best_first, comparable, has_unlike_attacks, with_conditions
from marginbench._analysis.labels import (
    DIFFICULTY_LABELS,
    data_name,
    dataset_title,
    group_numbers,
    groups,
    method_names,
    varying,
)
from marginbench._analysis.summary import once_for_all_attacks
from marginbench._outputs import cells
from marginbench._outputs.html.figures import (
    MOST_PANELS,
    Palette,
    PanelFigure,
    Plot,
    Section,
    log_axis,
    only_first_lines,
)
from marginbench._outputs.text_table import MOST_ROWS, Bold, Table, only_first
from marginbench.tasks._declarations.measures import ACCURACY, CERTIFIED_ACCURACY, Measure
from marginbench.tasks._families.registry import AXES, FOLLOWED_AXES
from marginbench.tasks._worker.records import MEASURES

# The axes that the metric is drawn against, each with its label.
_CURVES = {name: axis.curve for name, axis in AXES.items() if axis.curve}
_MOST_LINES_UNSPLIT = 6
_MOST_POINTS = 300
_MOST_TICKS = 6  # with up to this many values of a setting, each has its own tick
_HOLLOW_NOTE = " A hollow marker is a mean over only some folds."


def accuracy_section(
    summary: pd.DataFrame, palette: Palette, metric: Measure = ACCURACY, further: Iterable[Plot] = ()
) -> Section:
    names = varying(summary)
    scored = summary[summary[metric.name].notna()]
    ranked = comparable(scored, metric)
    plots = [*_curve_plots(scored, names, palette, metric), *_time_plot(ranked, names, palette, metric)]
    table = [_table(summary, metric)] if len(summary) else []
    return Section(title=cells.capitalised(metric.title), blocks=[*plots, *further, *table])


def _table(summary: pd.DataFrame, metric: Measure) -> Table:
    rows = []
    ranked = best_first(with_conditions(summary, metric), metric)
    ranked["is_best"] &= ranked.groupby("comparison")[metric.name].transform("count") > 1
    for row in ranked.head(MOST_ROWS).to_dict("records"):
        line = {"data": data_name(row), "method": row["method"], **_cells(row, metric)}
        rows.append(line | {name: Bold(line[name]) for name in ("method", str(metric.title)) if row["is_best"]})
    caption = (
        f"{cells.capitalised(metric.title)} with its standard deviation over folds, the other measures, and a fold's "
        "mean CPU time to fit, to choose the settings and to predict. "
        "On each dataset and condition the best comes first, in bold. Accuracies and F1 are in %. "
        f"{cells.largest_class_legend(metric)} "
        "Certified and attacked accuracy bound the worst case from below and above. "
        f"why_empty in summary.csv gives the reason for an empty score. {cells.legend(summary, times=True)}"
    )
    caption = caption.strip() + only_first(MOST_ROWS, len(summary), "rows of summary.csv")
    return Table(name="accuracy", caption=caption, rows=rows, words=("data", "method"))


def _cells(row: Mapping[Any, Any], metric: Measure) -> dict[str, str]:
    others = [measure for measure in MEASURES.values() if measure.heading and measure is not metric]
    means = {
        **{str(other.heading): cells.score(row[other.name], other) + cells.attack_mark(row, other) for other in others},
        **{f"{step} time": cells.mean_time([row], f"{step}_seconds") for step in ("fit", "tune", "predict")},
    }
    return {
        str(metric.title): cells.mean_score(row, metric),
        "95% interval": cells.score_interval(row[f"{metric.name}_low"], row[f"{metric.name}_high"], metric),
        cells.LARGEST_CLASS: cells.largest_class(row, metric),
        **{name: cell and cell + cells.marks(row) for name, cell in means.items()},
        "largest gap": cells.number(row["gap"], ".1e"),
    }


def _curve_plots(scored: pd.DataFrame, names: list[str], palette: Palette, metric: Measure) -> Iterator[Plot]:
    for setting in (name for name in _CURVES if name in names):
        table = scored
        for follower in (name for name, followed in FOLLOWED_AXES.items() if followed == setting):
            table = _relabel_follower(table, follower, setting)
        others = [name for name in names if name != setting]
        for measure in dict.fromkeys((metric, CERTIFIED_ACCURACY) if AXES[setting].worst_case else (metric,)):
            known = once_for_all_attacks(table.dropna(subset=[setting, measure.name]), measure)
            curve = group_numbers(known, ["dataset", "formulation", *others])
            known = known[known[setting].groupby(curve).transform("nunique") > 1]
            if len(known):
                yield _curve_plot(known, setting, measure, others, palette)


def _relabel_follower(scored: pd.DataFrame, follower: str, setting: str) -> pd.DataFrame:
    """Where an axis equals the one that it follows, as the radius does the noise, label it with that one's name.

    Those points then form one curve. The point with zero noise and zero radius may also be on the curve of a fixed
    radius, and then appears twice.
    """
    follows = scored[follower] == scored[setting]
    follows &= scored["formulation"].isin(scored.loc[follows & (scored[setting] > 0), "formulation"])
    fixed = scored[follower].isin(scored.loc[~follows, follower])
    relabelled = scored[follows].assign(**{follower: setting})
    return pd.concat([relabelled, scored[~follows | fixed]]).sort_index().reset_index(drop=True)


def _curve_plot(table: pd.DataFrame, setting: str, measure: Measure, others: list[str], palette: Palette) -> Plot:
    split = ["kernel"] if "kernel" in others and _needs_panel_per_kernel(table, others) else []
    every = groups(table, ["dataset", *split])
    shown = pd.concat(every[:MOST_PANELS])
    shown = shown.assign(line=method_names(shown, [name for name in others if name not in split]))
    looks = palette.first_lines(shown)
    parts = [part for row in groups(shown, split) for part in groups(row, ["dataset"])]
    datasets = shown["dataset"].nunique()
    titles = [dataset_title(part.iloc[0], split) for part in parts]
    figure = PanelFigure(titles, looks, columns=datasets if 1 < datasets <= 4 else 3)
    by_dataset: dict[str, Axes] = {}
    for panel, part in zip(figure.axes, parts, strict=True):
        if (first := by_dataset.setdefault(part["dataset"].iloc[0], panel)) is not panel:
            panel.sharey(first)
        _draw_curves(panel, part[part["line"].isin(looks)], setting, measure, looks)
        panel.set(xlabel=_CURVES[setting], ylabel=cells.title_with_unit(measure))
    caption = f"Mean {measure.title} against {_CURVES[setting]}, with 95% intervals."
    caption += "" if shown["complete"].all() else _HOLLOW_NOTE
    caption += only_first_lines(len(every), shown)
    return Plot(name=f"{measure.name}_by_{setting}", caption=caption, figure=figure)


def _needs_panel_per_kernel(table: pd.DataFrame, others: list[str]) -> bool:
    """Whether there are too many lines for one panel, and every kernel has all the formulations."""
    together = table.groupby("kernel", dropna=False)["formulation"].nunique().min() == table["formulation"].nunique()
    return together and group_numbers(table, ["formulation", *others]).nunique() > _MOST_LINES_UNSPLIT


def _draw_curves(panel: Axes, table: pd.DataFrame, setting: str, measure: Measure, looks: Mapping[str, Any]) -> None:
    values = np.unique(table[setting].to_numpy(dtype=float))
    logarithmic = AXES[setting].logarithmic and len(values) > 1 and values[0] > 0
    lines = table.sort_values(setting).groupby("line")
    for place, name in enumerate(name for name in looks if name in lines.groups):
        line = lines.get_group(name)
        columns = [measure.name + suffix for suffix in ("", "_low", "_high")]
        x = line[setting].to_numpy(dtype=float)
        y, low, high = cells.scale(measure) * line[columns].to_numpy(dtype=float).T
        # Shifted a little sideways, or the intervals would hide one another.
        shift = (place - (lines.ngroups - 1) / 2) * min(0.025, 0.2 / lines.ngroups / max(len(values) - 1, 1))
        x = x * (values[-1] / values[0]) ** shift if logarithmic else x + shift * np.ptp(values)
        panel.vlines(x, low, high, color=looks[name]["color"], linewidth=0.8, alpha=0.6)
        panel.plot(x, y, **looks[name])
        _mark_incomplete(panel, x, y, line["complete"].to_numpy(), looks[name])
    if logarithmic:
        log_axis(panel, "x", values if len(values) <= _MOST_TICKS else None)
    elif len(values) <= _MOST_TICKS:
        panel.set_xticks(values, [f"{value:g}" for value in values])


def _mark_incomplete(panel: Axes, x: Any, y: Any, complete: Any, look: Mapping[str, Any]) -> None:
    """Draw a hollow marker over each mean that lacks some of its folds."""
    if not complete.all():
        panel.plot(x[~complete], y[~complete], **{**look, "linestyle": "none"}, markerfacecolor="white", markersize=6)


def _time_plot(scored: pd.DataFrame, names: list[str], palette: Palette, metric: Measure) -> Iterator[Plot]:
    split = [name for name in names if name in DIFFICULTY_LABELS]
    attack = ["attack"] * has_unlike_attacks(scored, metric)
    every = groups(scored[scored["fit_seconds"] > 0], ["dataset", *split, *attack])
    if not len(several := np.flatnonzero(every.sizes > 1)):
        return
    parts = [every[place].head(_MOST_POINTS).copy() for place in several[:MOST_PANELS]]
    parts.sort(key=lambda part: part[split].fillna(0).iloc[0].tolist())
    shown = pd.concat(parts)
    looks = {name: {**palette.look(name), "linestyle": "none"} for name in shown["formulation"].unique()}
    titles = [dataset_title(part.iloc[0], [*split, *attack]) for part in parts]
    figure = PanelFigure(titles, looks)
    for panel, part in zip(figure.axes, parts, strict=True):
        for name, points in part.groupby("formulation"):
            x, y = points["fit_seconds"].to_numpy(), cells.scale(metric) * points[metric.name].to_numpy()
            panel.plot(x, y, **looks[name])
            _mark_incomplete(panel, x, y, points["complete"].to_numpy(), looks[name])
        for x, y in part.loc[part["timing_note"].notna(), ["fit_seconds", metric.name]].to_numpy():
            panel.annotate("^", (x, cells.scale(metric) * y), xytext=(3, 0), textcoords="offset points")
        panel.set(xlabel="time of a fit, s", ylabel=cells.title_with_unit(metric))
        log_axis(panel, "x")
    caption = f"Mean {metric.title} against the mean time of a whole fit, a point for each configuration."
    caption += f" {'Up' if metric.sign > 0 else 'Down'} and to the left is better."
    caption += "" if shown["complete"].all() else _HOLLOW_NOTE
    caption += f" {cells.UNLIKE}" if shown["timing_note"].notna().any() else ""
    caption += only_first(len(shown), every.sizes[several].sum(), "configurations")
    yield Plot(name=f"{metric.name}_by_time", caption=caption, figure=figure)
