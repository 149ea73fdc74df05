"""The report's section on tuning: each method's budget and its cost, and what the inner folds scored."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from marginbench._analysis.labels import chosen_text, data_name, groups
from marginbench._analysis.trials import PARAMETER, budgets, is_tuned, offered, trials_of
from marginbench._config.spaces import Range
from marginbench._outputs import cells
from marginbench._outputs.html.figures import (
    COLOURS,
    MOST_PANELS,
    Palette,
    PanelFigure,
    Plot,
    Section,
    log_axis,
    only_first_lines,
)
from marginbench._outputs.shortening import shortened
from marginbench._outputs.text_table import MOST_ROWS, Table, only_first
from marginbench._store.results import Results
from marginbench.tasks._common.wording import counted
from marginbench.tasks._declarations.measures import Measure
from marginbench.tasks._worker.records import METRICS

_MOST_SETTINGS = 24  # panels, which is enough for all the methods of experiment=compare and one more
_MOST_POINTS = 400  # in a panel
_LOG_SCALE_FACTOR = 100  # listed values that span this factor are drawn on a log scale
_TICK_COLUMNS = 12


def tuning_section(results: Results, palette: Palette) -> Section:
    section = Section(title="Tuning")
    if not is_tuned(results) or (summary := budgets(results))["select"].isna().all():
        return section
    section.blocks.append(_budget_table(summary))
    if summary["budget"].nunique(dropna=False) == 1 and len(summary) > 1 and summary["budget"].notna().all():
        section.findings.append(
            f"Every method tried {counted(int(summary['budget'].iloc[0]), 'candidate')} on each fold."
        )
    named = summary[["configuration", "data", "condition", "method"]]
    trials = named.merge(trials_of(results).dropna(subset="score"), on="configuration")
    if len(trials):
        # Scores by different metrics share no axis.
        metric = results.metric if (trials["selected_by"] == results.metric.name).any() else None
        metric = metric or METRICS[trials["selected_by"].iloc[0]]
        trials = trials[trials["selected_by"] == metric.name]
        section.blocks.extend([_budget_plot(trials, metric, palette), *_settings_plot(results, trials, metric)])
    return section


def _budget_table(summary: pd.DataFrame) -> Table:
    every = groups(summary, ["method", "select", "sampler", "budget"])
    rows = [
        {
            "method": (first := alike.iloc[0])["method"],
            "budget": cells.number(first["budget"], ",.0f"),
            "sampler": first["sampler"] or ("grid" if first["select"] else "none"),
            "tune time": cells.seconds(alike["tune_seconds"].mean()),
            "fit time": cells.seconds(alike["fit_seconds"].mean()),
            "space": first["select"] or "",
        }
        for alike in every[:MOST_ROWS]
    ]
    caption = (
        "The budget is the number of candidates that a method tried on each fold. The times are a fold's CPU time, as "
        "a mean over the datasets: tune_seconds for all its inner fits, and fit_seconds for the chosen one. "
        "trials.csv has every candidate."
    ) + only_first(MOST_ROWS, len(every), "methods")
    return Table(name="tuning", caption=caption, rows=rows, words=("method", "sampler", "space"))


def _budget_plot(trials: pd.DataFrame, metric: Measure, palette: Palette) -> Plot:
    every = groups(trials.assign(line=trials["method"]), ["data", "condition"])
    parts = every[:MOST_PANELS]
    looks = palette.first_lines(shown := pd.concat(parts))
    figure = PanelFigure([data_name(part.iloc[0].to_dict()) for part in parts], looks)
    for panel, part in zip(figure.axes, parts, strict=True):
        for name, line in part[part["line"].isin(looks)].groupby("line"):
            scores = metric.sign * line.pivot_table("score", "trial", ["repeat", "fold"])
            best = metric.sign * cells.scale(metric) * scores.cummax().ffill().mean(axis=1, skipna=False)
            panel.plot(best.index + 1, best, **looks[str(name)], markevery=[-1])
        panel.set(xlabel="candidates tried", ylabel=f"inner {cells.title_with_unit(metric)}")
        panel.locator_params(axis="x", integer=True)
    caption = (
        f"The best inner {metric.title} so far against the budget, as a mean over the folds. A method that still "
        "improves at the end may gain from a larger budget. The best of many inner scores flatters, so compare methods "
        "by their test scores."
    )
    return Plot(name="score_by_budget", caption=caption + only_first_lines(len(every), shown), figure=figure)


def _settings_plot(results: Results, trials: pd.DataFrame, metric: Measure) -> Iterator[Plot]:
    trials = trials.assign(line=[data_name(row) for row in trials[["data", "condition"]].to_dict("records")])
    names = trials["line"].unique()
    looks = {
        name: {"color": colour, "marker": "o", "linestyle": "none"}
        for name, colour in zip(names, COLOURS, strict=False)
    }
    every = [
        (part, name, values)
        for part in groups(trials[trials["line"].isin(looks)], ["method"])
        for name, values in offered(results, part["configuration"].iloc[0]).items()
        if PARAMETER + name in part
    ]
    if not (shown := every[:_MOST_SETTINGS]):
        return
    figure = PanelFigure([part["method"].iloc[0] for part, _, _ in shown], looks, columns=4, height=1.2)
    for panel, (part, name, values) in zip(figure.axes, shown, strict=True):
        part = part[[name in candidate for candidate in part["candidate"]]]
        _draw_trials(panel, part.sample(min(len(part), _MOST_POINTS), random_state=0), name, values, metric, looks)
    figure.supylabel(f"inner {cells.title_with_unit(metric)}", fontsize="medium")
    caption = (
        f"Inner {metric.title} against each setting, with a point for each candidate on each fold, or for a sample of "
        f"{_MOST_POINTS}. The chosen ones have a black ring. The other settings vary between the points too."
    )
    caption += only_first(_MOST_SETTINGS, len(every), "panels") + only_first(len(COLOURS), len(names), "datasets")
    yield Plot(name="score_by_setting", caption=caption, figure=figure)


def _draw_trials(
    panel: Axes, trials: pd.DataFrame, name: str, listed: Sequence[Any], metric: Measure, looks: Mapping[str, Any]
) -> None:
    values = [candidate[name] for candidate in trials["candidate"]]
    spans = [value for value in listed if isinstance(value, Range)]
    if is_numeric := all(type(value) in (int, float) and np.isfinite(value) for value in values):
        x = np.array(values, dtype=float)
    else:
        x, words = pd.factorize(pd.Series(list(map(chosen_text, values))), sort=True)
        panel.set_xticks(range(len(words)), [shortened(word, _TICK_COLUMNS) for word in words])
        x = x + np.resize(np.linspace(-0.2, 0.2, 9), len(x))  # or the points would hide one another
    y, chosen = cells.scale(metric) * trials["score"].to_numpy(), trials["chosen"].to_numpy()
    for line, look in looks.items():
        if (own := (trials["line"] == line).to_numpy()).any():
            panel.plot(x[own], y[own], **look, markersize=3, alpha=0.6, markeredgewidth=0)
    panel.plot(x[chosen], y[chosen], "ko", markerfacecolor="none", markeredgewidth=0.7)
    panel.set(xlabel=shortened(name, 3 * _TICK_COLUMNS))
    if is_numeric and len(x) and x.min() > 0 and (spans[0].log if spans else x.max() >= _LOG_SCALE_FACTOR * x.min()):
        log_axis(panel, "x")
