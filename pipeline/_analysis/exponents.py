"""Scaling exponents: the slope of log cost against log size, and what a reader should know before quoting one."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.labels import group_numbers, listing, text
from marginbench._analysis.power_law import PowerLaw, half_fits
from marginbench._analysis.resolution import least_step, too_small
from marginbench._analysis.setups import SETUP, Setups, latest_setup
from marginbench._analysis.statistics import ALPHA
from marginbench._store.columns import LABELS, selected_axes
from marginbench._store.results import DTYPES, Results
from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._common.types import Floats
from marginbench.tasks._declarations.measures import RISE_MB
from marginbench.tasks._families.registry import CERTIFIED_FAMILIES, without_implied
from marginbench.tasks._released import format_1
from marginbench.tasks._worker.records import MEASURES

# The measures that get an exponent, each with its label in a figure.
COSTS = {name: measure.cost for name, measure in MEASURES.items() if measure.cost}
SERIES_LABELS = tuple(name for name in LABELS if name not in ("size", "kernel"))
AT_A_LIMIT = ("timeout", "out_of_memory")

# The exponents of solve time that the literature gives, by formulation and scaling axis.
PUBLISHED = {name: entry["published"] for name, entry in catalog("formulations").items() if "published" in entry}

# Rules of thumb for the notes on a fit. They never change an exponent.
_LEAST_SPAN = 8  # a fit is rough if its largest size is less than this many times its smallest
_LEAST_SIZES = 5  # or if it has fewer sizes than this
_FLAT_EXPONENT = 0.3  # below this, the cost hardly grows
_LEAST_BEND = 0.3  # the line bends if the slopes of its two halves differ by more
_OVERHEAD_FACTOR = 2  # overhead dominates if the smallest size costs this many times what the larger half predicts
WIDE_MARGIN = 0.25  # an interval that reaches further to each side cannot tell an exponent of 2 from one of 2.5
_LEFT_OUT = {
    "timeout": "timed out",
    "out_of_memory": "out of memory",
    "crashed": "crashed",
    "error": "failed with an error",
    "infeasible": "infeasible",
    "inaccurate": "not certified",
}
_FIRST = ("formulation", "axis", "exponent", "ci_low", "ci_high", "points", "published", "solver", "dataset", "measure")
_FIT = ("r_squared", "sizes", "smallest", "largest", "tail_exponent", "standard_error", "freedom", "rough", "notes")
_COLUMNS = (*_FIRST, *_FIT, *(name for name in SERIES_LABELS if name not in _FIRST), "series", "timing_method")
_TYPES = {
    **dict.fromkeys(_COLUMNS, "float64"),
    **{name: DTYPES[LABELS[name]] for name in SERIES_LABELS},
    **dict.fromkeys(("points", "sizes", "smallest", "largest"), "Int64"),
    **dict.fromkeys(("measure", "notes", "series", "timing_method"), "object"),
    "rough": "bool",
}


def series_ids(frame: pd.DataFrame) -> pd.Series:
    """For rows or configurations, an id shared by those equal in all labels but size and kernel.

    It is the same in every sweep, and None outside a scaling series.
    """
    scaling = frame["axis"].notna().to_numpy()
    labels = frame.loc[scaling, list(SERIES_LABELS)]
    numbers = group_numbers(labels, SERIES_LABELS).to_numpy()
    firsts = labels.iloc[np.unique(numbers, return_index=True)[1]]
    ids = np.full(len(frame), None, dtype=object)
    ids[scaling] = np.array([_series_id(row) for row in firsts.to_dict("records")], dtype=object)[numbers.astype(int)]
    return pd.Series(ids, index=frame.index, dtype=object)


def _series_id(labels: dict[Any, Any]) -> str:
    # Rows hold the values that inner cross-validation chose, which may differ from size to size.
    selected = selected_axes(text(labels["select"]))
    given = {name: value for name, value in labels.items() if name not in selected and pd.notna(value)}
    named = [(name, text(value)) for name, value in without_implied(given).items()]
    return hashlib.sha256(repr(sorted(named)).encode()).hexdigest()[:12]


def series_rows(results: Results) -> defaultdict[str, pd.DataFrame]:
    """The rows of each series, by its id, with the columns that a fit reads. One that has not begun has no rows."""
    scaling = results.table["axis"].notna()
    ids = pd.concat(map(series_ids, results.table.parts(SERIES_LABELS, scaling)))
    rows = results.table.loc[scaling, ["size", "status", "clock_tick", "exact_peak", *SETUP, *COSTS]]
    # Rows of the first release do not say whether they have a peak, so the driver's platform stands in.
    on_linux = results.environment.get("platform", "Linux").startswith("Linux")
    rows = rows.assign(exact_peak=rows["exact_peak"].fillna(on_linux).astype(bool))
    return defaultdict(lambda: rows.iloc[:0], iter(rows.groupby(ids)))


def fitted_rows(rows: pd.DataFrame, measure: str) -> pd.DataFrame:
    """The rows of one series that are used in its fit.

    A size where any repeat hit a limit is left out whole, because the repeats that finished are the cheap ones.
    """
    censored = rows["size"].isin(rows.loc[rows["status"].isin(AT_A_LIMIT), "size"])
    measured = _measured(rows, measure)
    return measured[~_too_small(measured, measure) & ~censored[measured.index]]


def _measured(rows: pd.DataFrame, measure: str) -> pd.DataFrame:
    """The rows whose value of the measure means what its name says."""
    return rows[rows["status"].isin(_usable_statuses(measure)) & (rows["exact_peak"] | (measure != RISE_MB.name))]


def _too_small(rows: pd.DataFrame, measure: str) -> pd.Series:
    values = rows[measure]
    if measure != RISE_MB.name:
        return too_small(rows["size"], values, least_step(values, rows["clock_tick"]))
    if rows["timing_method"].isin([format_1.TIMING_METHOD]).all():
        # The first release left out only the zeros. Its fits stand, since changing one would replace its MLflow run.
        return ~(values > 0)
    return too_small(rows["size"], values, least_step(values))


def _usable_statuses(measure: str) -> tuple[str, ...]:
    """The statuses to fit. Solve times are comparable only at the same gap, so they leave out inaccurate solves."""
    return ("solved", "uncertified") if measure == "solve_seconds" else ("solved", "uncertified", "inaccurate")


def fit_exponents(results: Results) -> pd.DataFrame:
    """A row for each series and measure. Every series has one for ``solve_seconds``, even with nothing to fit.

    ``points`` counts the fold-solves in the fit and ``sizes`` their distinct sizes, from ``smallest`` to ``largest``.
    ``tail_exponent`` is the slope over the larger half. ``notes`` is "" when there is nothing to say.
    """
    return results.derived(_fit_exponents)


def _fit_exponents(results: Results) -> pd.DataFrame:
    recorded, latest = series_rows(results), latest_setup(results.table)
    records = []
    for series, planned in results.configurations.groupby(series_ids(results.configurations), sort=False):
        labels = planned.iloc[0][list(SERIES_LABELS)].to_dict()
        own = recorded[series]
        for measure in COSTS:
            if measure == "solve_seconds" or (own[measure] > 0).any():
                fit = _fit(own, planned, measure, latest, rough=bool(results.config.get("rough")))
                records.append({**labels, **fit, "measure": measure, "series": series})
    columns = {name: pd.Series([record.get(name) for record in records], dtype=_TYPES[name]) for name in _COLUMNS}
    return pd.DataFrame(columns)


def _fit(rows: pd.DataFrame, planned: pd.DataFrame, measure: str, latest: Setups, *, rough: bool) -> dict[str, Any]:
    used = fitted_rows(rows, measure)
    sizes, values = used["size"].to_numpy(dtype=float), used[measure].to_numpy(dtype=float)
    distinct = np.unique(sizes)
    fit: dict[str, Any] = {"points": len(used), "sizes": len(distinct), "rough": True}
    fit["timing_method"] = listing(sorted(used["timing_method"].dropna().unique()))
    if measure == "solve_seconds":
        fit["published"] = PUBLISHED.get(planned["formulation"].iloc[0], {}).get(planned["axis"].iloc[0])
    family = planned["family"].iloc[0]
    notes = [*_left_out_notes(rows, planned, measure), *_comparability_notes(used, family, measure, latest)]
    if len(distinct) < 2:
        return {**fit, "notes": "; ".join(["no exponent: fewer than two sizes to fit", *notes])}
    line = PowerLaw(sizes, values)
    slope, span = line.exponent, distinct[-1] / distinct[0]
    narrow = span < _LEAST_SPAN or len(distinct) < _LEAST_SIZES
    roughness = [f"rough: {len(distinct)} sizes over a factor of {span:.3g}"] if narrow else ["rough"] if rough else []
    if np.isnan(slope.error):
        notes.append("too few points for an interval")
    return {
        **fit,
        "exponent": slope.value,
        "ci_low": slope.value - slope.margin,
        "ci_high": slope.value + slope.margin,
        "standard_error": slope.error,
        "freedom": slope.freedom,
        "r_squared": line.r_squared,
        "smallest": int(distinct[0]),
        "largest": int(distinct[-1]),
        "tail_exponent": (half_fits(sizes, values)[1] if len(distinct) > 2 else line).exponent.value,
        "rough": bool(roughness),
        "notes": "; ".join([*roughness, *_shape_notes(line, sizes, values), *notes]),
    }


def _shape_notes(line: PowerLaw, sizes: Floats, values: Floats) -> Iterator[str]:
    smallest = sizes.min()
    if line.exponent.value < _FLAT_EXPONENT:
        yield "fixed overhead dominates, or the cost does not grow with this size"
    if not line.bend_p_value() < ALPHA:
        return
    lower, upper = half_fits(sizes, values)
    if abs(upper.exponent.value - lower.exponent.value) > _LEAST_BEND:
        yield f"the line bends, from slope {lower.exponent.value:.1f} to {upper.exponent.value:.1f}"
        if np.log(values[sizes == smallest]).mean() - upper.log_value(smallest).value > np.log(_OVERHEAD_FACTOR):
            yield "fixed overhead dominates the small sizes"


def _left_out_notes(rows: pd.DataFrame, planned: pd.DataFrame, measure: str) -> Iterator[str]:
    """Notes that count the planned fold-solves that are not in the fit, by cause."""
    expected = planned.groupby("size")["planned"].sum()

    def at_sizes(counts: pd.Series) -> str:
        return "size " + listing(f"{size} ({count} of {expected.get(size, count)})" for size, count in counts.items())

    usable = rows["status"].isin(_usable_statuses(measure))
    for status, left_out in rows[~usable].groupby("status"):
        yield f"{_LEFT_OUT[status]} at {at_sizes(left_out.groupby('size').size())}, left out"
    biased = sorted(set(rows.loc[usable, "size"]) & set(rows.loc[rows["status"].isin(AT_A_LIMIT), "size"]))
    if biased:
        yield f"the repeats that finished at size {listing(biased)} are biased low, and left out too"
    measured = _measured(rows, measure)
    if len(no_peak := rows[usable].drop(index=measured.index)):
        yield f"the worker cannot measure a peak at {at_sizes(no_peak.groupby('size').size())}, left out"
    if len(small := measured[_too_small(measured, measure)]):
        yield f"too small to measure at {at_sizes(small.groupby('size').size())}, left out"
    waiting = expected - rows.groupby("size").size().reindex(expected.index, fill_value=0)
    if (waiting > 0).any():
        yield f"not run yet at {at_sizes(waiting[waiting > 0])}"


def _comparability_notes(used: pd.DataFrame, family: str, measure: str, latest: Setups) -> Iterator[str]:
    if note := Setups.of(used).note(latest):
        yield note
    if measure == "solve_seconds" and family in CERTIFIED_FAMILIES and (used["status"] == "uncertified").any():
        yield "uncertified: the solver gave no multipliers, so its gaps may differ between sizes"


def has_wide_interval(exponents: pd.DataFrame) -> pd.Series:
    """Whether each fit's 95% interval reaches more than ``WIDE_MARGIN`` to a side, or is unknown."""
    return ~(exponents["ci_high"] - exponents["exponent"] <= WIDE_MARGIN)


def has_remarks(exponents: pd.DataFrame) -> pd.Series:
    """Whether each fit has any note other than the one that says it is rough."""
    counts = exponents["notes"].map(lambda notes: len(notes.split("; ")) if notes else 0).astype(int)
    return counts > exponents["rough"]


def series_names(exponents: pd.DataFrame) -> list[str]:
    """The labels that tell apart series with one formulation, solver and axis."""
    alike = exponents.groupby(group_numbers(exponents, ["formulation", "solver", "axis"]))
    return [name for name in SERIES_LABELS if (alike[name].nunique(dropna=False) > 1).any()]
