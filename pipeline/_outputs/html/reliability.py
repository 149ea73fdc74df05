"""The report's reliability diagram: whether what a model calls 80% likely comes true 80% of the time."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from marginbench._analysis.labels import data_name, groups
from marginbench._outputs.html.figures import MOST_PANELS, Palette, PanelFigure, Plot, only_first_lines
from marginbench._store.row_table import Rows
from marginbench.tasks._declarations.measures import LOG_LOSS, RELIABILITY
from marginbench.tasks._worker.predictions import RELIABILITY_BINS

_LEAST_ROWS = 10  # in a bin that is drawn, since fewer give only noise


def reliability_plot(compared: pd.DataFrame, rows: Rows, palette: Palette) -> Iterator[Plot]:
    """The diagram of the configurations in ``compared`` that have probabilities, if any has."""
    scored = compared[compared[LOG_LOSS.name].notna()]
    if not len(every := groups(scored.assign(line=scored["method"]), ["data", "condition"])):
        return
    looks = palette.first_lines(shown := pd.concat(every[:MOST_PANELS]))
    lines = shown.loc[shown["line"].isin(looks), ["configuration", "data", "condition", "line"]]
    folds = rows.loc[rows["configuration"].isin(lines["configuration"]), ["configuration", RELIABILITY.name]].dropna()
    columns = ["configuration", "bin", "rows", "probability", "frequency"]
    bins = pd.DataFrame([(id_, *each) for id_, found in folds.to_numpy() for each in found], columns=columns)
    bins = bins.groupby(columns[:2], as_index=False).sum()
    bins[columns[-2:]] = bins[columns[-2:]].div(bins["rows"], axis=0)
    if not len(parts := groups(points := lines.merge(bins), ["data", "condition"])):
        return
    figure = PanelFigure([data_name(part.iloc[0].to_dict()) for part in parts], looks)
    for panel, part in zip(figure.axes, parts, strict=True):
        panel.plot(*np.array([[0, 1]] * 2), color="black", linewidth=0.6)
        for name, line in part[part["rows"] >= _LEAST_ROWS].groupby("line"):
            panel.plot(line["probability"], line["frequency"], **looks[str(name)])
        panel.set(xlabel="probability given", ylabel="share that came true")
    caption = (
        f"Reliability, over the test rows of all folds, in {RELIABILITY_BINS} bins of the probability of the likeliest "
        "class; with two classes, of the one whose name sorts last. A well calibrated model follows the diagonal. "
        f"Bins of under {_LEAST_ROWS} rows are not drawn."
    ) + only_first_lines(len(every), shown)
    yield Plot(name="reliability", caption=caption, figure=figure, points=points.rename(columns={"line": "method"}))
