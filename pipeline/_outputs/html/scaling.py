"""The report's section on scaling: log-log plots and tables of exponents."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from marginbench._analysis.exponents import AT_A_LIMIT, COST_NAMES, COSTS, fitted_rows, series_names, series_rows
from marginbench._analysis.labels import method
from marginbench._analysis.large_end import large_end
from marginbench._outputs.annotations import exponent_table
from marginbench._outputs.html.figures import (
    MOST_PANELS,
    Palette,
    PanelFigure,
    Plot,
    Section,
    log_axis,
    only_first_lines,
)
from marginbench._outputs.tables import exponent_tables
from marginbench._store.results import Results
from marginbench.tasks._common.wording import counted

_MOST_POINTS = 200
# The outline of an upward arrow, as a marker.
_ARROW = [(0, 1), (0.6, 0.1), (0.15, 0.1), (0.15, -1), (-0.15, -1), (-0.15, 0.1), (-0.6, 0.1), (0, 1)]


def scaling_section(results: Results, palette: Palette) -> Section:
    solving, others = exponent_tables(results)
    section = Section(title="Scaling", findings=list(_findings(solving)))
    for name, measure, fits in (("exponents", "solve_seconds", solving), ("other_exponents", "rise_mb", others)):
        if plot := scaling_plot(results, fits, palette, measure):
            section.blocks.append(plot)
        if len(fits):
            section.blocks.append(exponent_table(fits, name))
    return section


def _findings(exponents: pd.DataFrame) -> Iterator[str]:
    if (settled := exponents[~exponents["rough"]]).empty:
        return
    names, parts = series_names(exponents), []
    for axis, fits in settled.groupby("axis", sort=False):
        ends = fits.sort_values("exponent").iloc[[0, -1]].drop_duplicates("series").to_dict("records")
        parts.append(" to ".join(f"{row['exponent']:.1f} ({method(row, names)})" for row in ends) + f" in {axis}")
    where = "Where the slope has settled, solve" if len(settled) < len(exponents) else "Solve"
    yield f"{where} time grows with exponent {'; '.join(parts)}."
    if len(known := settled.dropna(subset="published")):
        inside = known["published"].between(known["ci_low"], known["ci_high"]).sum()
        yield f"The published exponent is inside our 95% interval in {inside} of {counted(len(known), 'settled case')}."


def scaling_plot(
    results: Results, exponents: pd.DataFrame, palette: Palette, measure: str = "solve_seconds"
) -> Plot | None:
    """A panel for each axis and solver, or None with nothing to draw. Call it inside ``plotting()``.

    ``exponents`` is ``fit_exponents(results)``, or those of its rows that are wanted.
    """
    recorded = series_rows(results)
    fits = exponents[(exponents["measure"] == measure) & exponents["series"].isin(recorded)]
    if not any((recorded[series][measure] > 0).any() for series in fits["series"]):
        return None
    names = series_names(fits)
    fits = fits.assign(line=[method({**row, "solver": None}, names) for row in fits.to_dict("records")])
    looks = palette.first_lines(fits)
    every = _by_axis_and_solver(fits[fits["line"].isin(looks)])
    shown = dict(list(every.items())[:MOST_PANELS])
    figure = PanelFigure(
        list(shown), looks, columns=fits["axis"].nunique() if fits["axis"].nunique() > 1 else 2, height=2.4
    )
    for panel, part in zip(figure.axes, shown.values(), strict=True):
        for row in part.to_dict("records"):
            _draw_series(panel, recorded[row["series"]], measure, looks[row["line"]])
        panel.set(xlabel=part["axis"].iloc[0], ylabel=COSTS[measure])
        log_axis(panel, "x", {size for series in part["series"] for size in recorded[series]["size"]})
        if panel.dataLim.y1 > 0:
            log_axis(panel, "y")
    caption = (
        f"{COST_NAMES[measure].capitalize()} against size, with the line through the largest sizes. "
        "Hollow points cannot be fitted. At the top edge, an arrow marks a size that timed out or ran out of memory, "
        "and a cross one that failed otherwise."
    )
    caption += only_first_lines(len(every), fits)
    return Plot(name=f"scaling_{measure}", caption=caption, figure=figure)


def _by_axis_and_solver(fits: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The fits of each panel, by its title. A formulation with no choice of solver is in every solver's panel."""
    parts: dict[str, pd.DataFrame] = {}
    for solver in list(fits["solver"].dropna().unique()) or [None]:
        solved = fits[fits["solver"].isna() | (fits["solver"] == solver)]
        parts |= {f"{axis}, on {solver}" if solver else axis: part for axis, part in solved.groupby("axis", sort=False)}
    return parts


def _draw_series(panel: Axes, rows: pd.DataFrame, measure: str, look: Mapping[str, Any]) -> None:
    used = fitted_rows(rows, measure)
    unused = rows.drop(index=used.index)
    points = {**look, "linestyle": "none", "markersize": 3.5}
    for part, face in ((used, look["color"]), (unused[unused[measure] > 0], "white")):
        if len(part):
            thinned = part.sort_values("size").iloc[:: 1 + len(part) // _MOST_POINTS]
            panel.plot(
                thinned["size"].to_numpy(dtype=float), thinned[measure].to_numpy(), **points, markerfacecolor=face
            )
    if used["size"].nunique() > 1:
        line = large_end(used["size"], used[measure]).line
        panel.plot(line.sizes, np.exp(line.fitted), **{**look, "marker": "none"})
    for statuses, marker in ((AT_A_LIMIT, _ARROW), (("crashed", "error"), "x")):
        _mark_sizes(panel, rows.loc[rows["status"].isin(statuses), "size"], marker, look["color"])


def _mark_sizes(panel: Axes, sizes: pd.Series, marker: Any, colour: str) -> None:
    """Mark these sizes along the top edge of the panel. Further marks at one size are shifted to the left."""
    for size in sizes.unique():
        earlier = sum(line.get_gid() == f"unsolved-{size}" for line in panel.lines)
        place = panel.get_xaxis_transform() + ScaledTranslation(-earlier / 12, 0, panel.figure.dpi_scale_trans)
        look = {"color": colour, "marker": marker, "markersize": 8, "gid": f"unsolved-{size}"}
        panel.add_artist(Line2D([size], [0.97], transform=place, clip_on=False, **look))
        panel.update_datalim([(size, 1)], updatey=False)
        panel.set_ymargin(0.12)
