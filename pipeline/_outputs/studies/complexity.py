"""The table of time complexity from the slides on multiclass MKL, with our solvers, build time and memory added."""

from dataclasses import replace
from math import nan
from operator import itemgetter
from typing import Any

import pandas as pd

from marginbench._analysis.exponents import PUBLISHED, series_names
from marginbench._analysis.labels import groups, method, settings, text
from marginbench._outputs import cells
from marginbench._outputs.annotations import exponent_table
from marginbench._outputs.html.figures import Palette, Plot
from marginbench._outputs.html.scaling import scaling_plot
from marginbench._outputs.tables import exponent_tables
from marginbench._outputs.text_table import side_by_side
from marginbench._store.results import Results
from marginbench.tasks._common.wording import listing

_SETTINGS = ("dataset", "c", "nu", "radius", "n_components", "r_a", "tol")


def content(results: Results) -> dict[str, Any]:
    solving, others = exponent_tables(results)
    if solving.empty:
        return {}
    names = series_names(solving)
    solving = solving.assign(method=[method(row, names) for row in solving.to_dict("records")])
    known = solving[~solving["rough"]].dropna(subset="published")
    return {
        "solvers": [_against_the_slides(fits) for fits in groups(known, ["solver"])],
        "unsettled": solving["rough"],
        "main_rows": _main_rows(solving),
        "plots": _plots(results, solving),
        "full_table": exponent_table(solving),
        "other_rows": _other_rows(others, names),
        "setting_rows": _setting_rows(results.configurations),
    }


def _against_the_slides(fits: pd.DataFrame) -> dict[str, Any]:
    """How one conic solver's exponents lie to the published ones."""
    distances = (fits["exponent"] - fits["published"]).abs()
    return {
        "cases": len(fits),
        "held": fits["published"].between(fits["ci_low"], fits["ci_high"]).sum(),
        "below": (fits["ci_high"] < fits["published"]).sum(),
        "above": (fits["ci_low"] > fits["published"]).sum(),
        "distance": distances.mean(),
        "furthest": fits.loc[distances.idxmax()].to_dict(),
    }


def _main_rows(solving: pd.DataFrame) -> list[dict[str, str]]:
    slides = {
        name: " ".join(cells.number(exponents.get(axis, nan), ".1f") or "-" for axis in solving["axis"].unique())
        for name, exponents in PUBLISHED.items()
    }
    solving = solving.assign(slides=solving["formulation"].map(slides))
    return side_by_side(solving, itemgetter("figure"), ["method"], ["slides"], by="axis")


def _other_rows(others: pd.DataFrame, names: list[str]) -> list[dict[str, str]]:
    fits = others[others["measure"].isin(("build_seconds", "rise_mb"))]
    fits = fits.assign(method=[method(row, names) for row in fits.to_dict("records")])
    return side_by_side(fits, itemgetter("figure"), ["method", "axis"], [], by="measure")


def _plots(results: Results, solving: pd.DataFrame) -> list[Plot]:
    """Plots for each family's CVXPY formulations and for the tuned solvers, which run at very different sizes."""
    palette, is_tuned = Palette(solving["formulation"]), solving["solver"].isna()
    parts = {f"{fits['family'].iloc[0]}_cvxpy": fits for fits in groups(solving[~is_tuned], ["family"])}
    parts["tuned"] = solving[is_tuned]
    return [replace(plot, name=name) for name, fits in parts.items() if (plot := scaling_plot(results, fits, palette))]


def _setting_rows(configurations: pd.DataFrame) -> list[dict[str, str]]:
    """A row for each axis and set of settings, with the formulations that ran on it."""
    formulations: dict[tuple[str, ...], dict[str, None]] = {}
    for row in configurations[configurations["axis"].notna()].to_dict("records"):
        setup = row["axis"], text(row["base"]), settings(row, _SETTINGS)
        formulations.setdefault(setup, {})[row["formulation"]] = None
    header = ("formulations", "axis", "held fixed", "settings")
    return [dict(zip(header, (listing(ran, most=20), *setup), strict=True)) for setup, ran in formulations.items()]
