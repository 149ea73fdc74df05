"""The table of time complexity from the slides on multiclass MKL, with our solvers, build time and memory added."""

from collections.abc import Iterator
from dataclasses import replace
from math import nan

import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.exponents import PUBLISHED, fit_exponents, series_names
from marginbench._analysis.labels import groups, listing, method, settings, text
from marginbench._outputs.html.blocks import Plot, Section, Table
from marginbench._outputs.html.scaling import exponent_table, scaling_plot
from marginbench._outputs.html.style import Palette
from marginbench._outputs.studies.paired import Row
from marginbench._store.results import Results
from marginbench.tasks._common.catalog import catalog

TITLE = "Scaling exponents beside the published ones"
INTRODUCTION = (
    "An exponent e means that a solver's time grows like size to the power e, where the size is the number of "
    "examples, classes or kernels. Zien and Ong's slides on multiclass multiple kernel learning (MKL) give eleven "
    "such exponents. This page measures those and the robust SVM's, on the conic solvers SCS and Clarabel, and those "
    "of the two tuned solvers, mkl_newton and robust_ipm."
)
_OTHER_SECTIONS = {
    "build_seconds": ("Building the model", "Exponents of the CPU time to build and compile the model."),
    "rise_mb": ("Memory", "Exponents of the rise in resident memory while building and solving."),
}
_SETTINGS = ("dataset", "c", "nu", "radius", "n_components", "r_a", "tol")


def sections(results: Results) -> Iterator[Section]:
    exponents = fit_exponents(results)
    solving = exponents[exponents["measure"] == "solve_seconds"]
    if solving.empty:
        yield Section(title="Findings", findings=["The sweep varies no size, so it has no exponents."])
        return
    names = series_names(solving)
    findings = [
        *_against_the_slides(solving),
        *_tuned_solver_findings(solving, names),
        *_range_findings(solving, names),
        *_notes_finding(solving),
    ]
    yield Section(title="Findings", findings=findings)
    plots = _plots(results, solving)
    yield Section(title="Solve time", blocks=[_main_table(solving, names), *plots, exponent_table(solving)])
    for measure, (title, caption) in _OTHER_SECTIONS.items():
        if len(own := exponents[exponents["measure"] == measure]):
            yield Section(title=title, blocks=[replace(exponent_table(own), caption=caption)])
    yield Section(title="Protocol", blocks=[_sizes_table(results.configurations, names)])


def _against_the_slides(solving: pd.DataFrame) -> Iterator[str]:
    for solver, own in solving.dropna(subset=["published", "ci_low"]).groupby("solver", sort=False):
        above, below = (own["ci_low"] > own["published"]).sum(), (own["ci_high"] < own["published"]).sum()
        excess = own["exponent"] - own["published"]
        furthest = own.loc[excess.abs().idxmax()]
        yield (
            f"On {solver}, our 95% interval holds the published exponent in {len(own) - above - below} of "
            f"{cells.counted(len(own), 'case')}, lies below it in {below} and above it in {above}. The mean distance "
            f"is {excess.abs().mean():.2f}; the furthest is {furthest['formulation']} in {furthest['axis']}, "
            f"{furthest['exponent']:.2f} against {furthest['published']:.1f}."
        )


def _tuned_solver_findings(solving: pd.DataFrame, names: list[str]) -> Iterator[str]:
    tuned = [name for name, entry in catalog("formulations").items() if entry.get("tuned")]
    own = solving[solving["formulation"].isin(tuned)].dropna(subset="exponent")
    for axis, rows in own.groupby("axis", sort=False):
        best = min(exponents[axis] for exponents in PUBLISHED.values() if axis in exponents)
        ours = " and ".join(f"{method(row, names)} has {row['exponent']:.2f}" for row in rows.to_dict("records"))
        yield f"In {axis}, {ours}; the least that the slides give for MKL is {best:.1f}."


def _range_findings(solving: pd.DataFrame, names: list[str]) -> Iterator[str]:
    """The range within each family, since the families solve different problems."""
    for own in groups(solving.dropna(subset="exponent"), ["family", "axis"]):
        ends = own.sort_values("exponent").iloc[[0, -1]].drop_duplicates("series").to_dict("records")
        span = " to ".join(f"{row['exponent']:.2f} ({method(row, names)})" for row in ends)
        yield f"In {ends[0]['axis']}, the {ends[0]['family']} family has exponent {span}."


def _notes_finding(solving: pd.DataFrame) -> Iterator[str]:
    if noted := (solving["notes"] != "").sum():
        yield f"Of the {len(solving)} exponents of solve time, {noted} have notes to read before quoting them."


def _main_table(solving: pd.DataFrame, names: list[str]) -> Table:
    def cell(row: Row) -> str:
        margin = cells.number(row["ci_high"] - row["exponent"])
        shown = (cells.number(row["exponent"]) or "none") + f" ({margin})" * bool(margin)
        return shown + "*" * bool(row["notes"])

    axes = list(solving["axis"].unique())
    rows: dict[str, dict[str, str]] = {}
    for row in solving.to_dict("records"):
        name = method(row, names)
        published = PUBLISHED.get(row["formulation"], {})
        slides = " ".join(cells.number(published.get(axis, nan), ".1f") or "-" for axis in axes) if published else ""
        rows.setdefault(name, {"method": name, **dict.fromkeys(axes, ""), "slides": slides})[row["axis"]] = cell(row)
    caption = (
        "Exponents of CPU time to a certified gap, with half the width of the 95% interval. The last column has the "
        "slides' exponents for the same axes; they give neither their data nor their solver. * marks a note in the "
        "full table."
    )
    return Table(name="complexity", caption=caption, rows=list(rows.values()), words=("method",))


def _plots(results: Results, exponents: pd.DataFrame) -> Iterator[Plot]:
    """Plots for each family's CVXPY formulations and for the tuned solvers, which run at very different sizes."""
    palette, tuned = Palette(exponents["formulation"]), exponents["solver"].isna()
    parts = {f"{family}_cvxpy": own for family, own in exponents[~tuned].groupby("family", sort=False)}
    for name, own in {**parts, "tuned": exponents[tuned]}.items():
        if plot := scaling_plot(results, own, palette):
            yield Plot(name=name, caption=plot.caption, figure=plot.figure)


def _sizes_table(configurations: pd.DataFrame, names: list[str]) -> Table:
    alike: dict[tuple[str, ...], dict[str, None]] = {}
    for own in groups(configurations[configurations["axis"].notna()], ["formulation", "axis", *names]):
        first = own.iloc[0].to_dict()
        sizes = listing(sorted(own["size"].unique()), most=20)
        key = first["axis"], sizes, text(first["base"]), str(first["planned"]), settings(first, _SETTINGS)
        alike.setdefault(key, {})[first["formulation"]] = None
    header = ("axis", "sizes", "held fixed", "repeats", "settings")
    rows = [
        {"formulations": listing(formulations, most=20), **dict(zip(header, key, strict=True))}
        for key, formulations in alike.items()
    ]
    caption = "Each repeat draws a new problem. Building the model and preparing kernels are timed apart from solving."
    return Table(name="sizes", caption=caption, rows=rows, words=("formulations", *header))
