"""Scaling exponents: the slope of log cost against log size, and the reasons for caution in quoting one."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd
import scipy  # which imports its slow module stats on first use

from marginbench._analysis.frames import once_per_sweep
from marginbench._analysis.labels import group_numbers, names_by, text
from marginbench._analysis.large_end import LargeEnd, Trend, large_end
from marginbench._analysis.setups import SETUP, Setups, setups_of
from marginbench._analysis.statistics import ALPHA, holm
from marginbench._store.columns import LABELS
from marginbench._store.results import DTYPES, Results
from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._common.types import Bools
from marginbench.tasks._declarations.measures import RISE_MB
from marginbench.tasks._families.registry import CERTIFIED_FAMILIES, FAMILIES, without_implied
from marginbench.tasks._worker.records import MEASURES

# The measures that get an exponent, each with its label in a figure.
COSTS = {name: measure.cost for name, measure in MEASURES.items() if measure.cost}
COST_NAMES = {name: label.partition(",")[0] for name, label in COSTS.items()}  # without the unit
SERIES_LABELS = tuple(name for name in LABELS if name != "size")
AT_A_LIMIT = ("timeout", "out_of_memory")
TIMED_STATUSES = ("solved", "uncertified")  # solve times are comparable only at the same gap

# The exponents of solve time that the literature gives, by formulation and scaling axis.
PUBLISHED = {name: entry["published"] for name, entry in catalog("formulations").items() if "published" in entry}

# A clock rounds each time up or down to a tick. At this many ticks, that moves the mean logarithm by under 0.005.
_LEAST_TICKS = 5

_FIRST = ("formulation", "axis", "exponent", "ci_low", "ci_high", "points", "published", "solver", "dataset", "measure")
_FIT = (
    "r_squared",
    "sizes",
    "smallest",
    "largest",
    "tail_exponent",
    "standard_error",
    "freedom",
    "rough",
    "trend",
    "remarks",
)
_COLUMNS = (*_FIRST, *_FIT, *(name for name in SERIES_LABELS if name not in _FIRST), "series", "timing_method")
_TYPES = {
    **dict.fromkeys(_COLUMNS, "float64"),
    **{name: DTYPES[LABELS[name]] for name in SERIES_LABELS},
    **dict.fromkeys(("points", "sizes", "smallest", "largest"), "Int64"),
    **dict.fromkeys(("measure", "trend", "remarks", "series", "timing_method"), "object"),
    "rough": "bool",
}


class LeftOut(Enum):
    """Why planned fold-solves are not in a fit, where their status does not tell."""

    BIASED = auto()  # another repeat at their size hit a limit
    NO_PEAK = auto()
    TOO_SMALL = auto()
    NOT_RUN = auto()


@dataclass(kw_only=True)
class Remarks:
    """The reasons for caution in quoting one fit.

    Attributes:
        left_out: By status or ``LeftOut``, and then by size: the fold-solves left out, and those planned.
        setups: Those of the fitted points.
        uncertified: Whether some times are of solves whose gap is unknown, in a family that has a certificate.
        end: The fit, if there are two sizes for one.
    """

    left_out: dict[str | LeftOut, dict[int, tuple[int, int]]]
    setups: Setups
    uncertified: bool
    end: LargeEnd | None


def series_ids(configurations: pd.DataFrame) -> pd.Series:
    """For each configuration, an id shared by those equal in all labels but size.

    It is the same in every sweep, and None outside a scaling series.
    """
    scaling = configurations["axis"].notna().to_numpy()
    ids = np.full(len(configurations), None, dtype=object)
    ids[scaling] = names_by(configurations.loc[scaling, list(SERIES_LABELS)], SERIES_LABELS, _series_id)
    return pd.Series(ids, index=configurations.index, dtype=object)


def _series_id(labels: Mapping[Any, Any]) -> str:
    given = without_implied({name: value for name, value in labels.items() if pd.notna(value)})
    family = FAMILIES.get(labels["family"])
    if labels["axis"] == "kernels" or (family and given.get("kernel") == family.default_kernels):
        given.pop("kernel", None)  # as any implied label
    return hashlib.sha256(repr(sorted((name, text(value)) for name, value in given.items())).encode()).hexdigest()[:12]


def series_rows(results: Results) -> defaultdict[str, pd.DataFrame]:
    """The rows of each series, by its id, with the columns that a fit reads. One that has not begun has no rows."""
    columns = ["configuration", "size", "status", "clock_tick", "exact_peak", *SETUP, *COSTS]
    rows = results.table.loc[results.table["axis"].notna(), columns]
    ids = series_ids(results.configurations.set_index("configuration"))
    return defaultdict(lambda: rows.iloc[:0], iter(rows.groupby(rows["configuration"].map(ids))))


def series_names(exponents: pd.DataFrame) -> list[str]:
    """The labels that tell apart series with one formulation, solver and axis."""
    alike = exponents.groupby(group_numbers(exponents, ["formulation", "solver", "axis"]))
    return [name for name in SERIES_LABELS if (alike[name].nunique(dropna=False) > 1).any()]


def too_small(sizes: pd.Series, values: pd.Series, clock_ticks: pd.Series | None) -> pd.Series:
    """Whether each value belongs to a size that is too near the least step of measurement.

    A zero among the values shows that the step is coarse, and the least positive value then stands for it. A size is
    left out whole: leaving out only its zeros would keep the values that were rounded up, and flatten a fit.
    """
    seen = values[values > 0].min() if (values == 0).any() else 0.0
    step = pd.Series([0.0, seen, 0.0 if clock_ticks is None else clock_ticks.max()]).max()
    at_size = values.fillna(0).groupby(sizes)
    return (at_size.transform("min") <= 0) | (at_size.transform("mean") < _LEAST_TICKS * step)


def fitted_rows(rows: pd.DataFrame, measure: str) -> pd.DataFrame:
    """The rows of one series that can be fitted."""
    return rows.drop(index=[label for part in _left_out(rows, measure).values() for label in part.index])


def _left_out(rows: pd.DataFrame, measure: str) -> dict[str | LeftOut, pd.DataFrame]:
    """The rows of one series that its fit cannot use, by cause. A row can have several causes."""
    statuses = TIMED_STATUSES if measure in ("solve_seconds", "fit_seconds") else (*TIMED_STATUSES, "inaccurate")
    is_usable, is_memory = rows["status"].isin(statuses), measure == RISE_MB.name
    usable = rows[is_usable]
    no_peak = ~usable["exact_peak"].fillna(True) & is_memory
    measured = usable[~no_peak]
    ticks = None if is_memory else measured["clock_tick"]
    return {
        **{str(status): part for status, part in rows[~is_usable].groupby("status")},
        # At a size where any repeat hit a limit, the repeats that finished are the cheap ones.
        LeftOut.BIASED: usable[usable["size"].isin(rows.loc[rows["status"].isin(AT_A_LIMIT), "size"])],
        LeftOut.NO_PEAK: usable[no_peak],
        LeftOut.TOO_SMALL: measured[too_small(measured["size"], measured[measure], ticks)],
    }


@once_per_sweep
def fit_exponents(results: Results) -> pd.DataFrame:
    """A row for each series and measure. Every series has one for ``solve_seconds``, even with nothing to fit.

    ``points`` counts the fold-solves at the large end and ``sizes`` their sizes, from ``smallest`` to ``largest``.
    A slope that has not settled is ``rough``, and its interval has only one end. ``remarks`` holds ``Remarks``.
    """
    recorded, fits = series_rows(results), []
    for series, planned in results.configurations.groupby(series_ids(results.configurations), sort=False):
        labels, rows = planned.iloc[0][list(SERIES_LABELS)].to_dict(), recorded[series]
        for measure in COSTS:
            if measure == "solve_seconds" or (rows[measure] > 0).any():
                fit = _fit(rows, planned, measure, rough=bool(results.config.get("rough")))
                fits.append({**labels, **fit, "measure": measure, "series": series})
    return pd.DataFrame({name: pd.Series([fit.get(name) for fit in fits], dtype=_TYPES[name]) for name in _COLUMNS})


def _fit(rows: pd.DataFrame, planned: pd.DataFrame, measure: str, *, rough: bool) -> dict[str, Any]:
    usable, labels, is_solve_time = fitted_rows(rows, measure), planned.iloc[0], measure == "solve_seconds"
    end = large_end(usable["size"], usable[measure]) if usable["size"].nunique() > 1 else None
    used = usable[usable["size"] >= end.line.sizes[0]] if end else usable
    remarks = Remarks(
        left_out=_count_left_out(rows, planned, measure),
        setups=setups_of(used),
        uncertified=is_solve_time and labels["family"] in CERTIFIED_FAMILIES and "uncertified" in set(used["status"]),
        end=end,
    )
    fit: dict[str, Any] = {"points": len(used), "sizes": used["size"].nunique(), "rough": True, "remarks": remarks}
    fit["timing_method"] = ", ".join(map(text, sorted(used["timing_method"].dropna().unique())))
    fit["published"] = PUBLISHED.get(labels["formulation"], {}).get(labels["axis"]) if is_solve_time else None
    if end is None:
        return fit
    trend = Trend.UNCLEAR if rough and end.trend is Trend.SETTLED else end.trend
    low, high = end.interval
    return fit | {
        "exponent": end.slope.value,
        # Overhead and terms of lower order can only lower a slope. So unless it is seen to fall, it is a lower bound.
        "ci_low": np.nan if trend is Trend.FALLING else low,
        "ci_high": high if trend in (Trend.SETTLED, Trend.FALLING) else np.nan,
        "trend": str(trend),
        "rough": trend is not Trend.SETTLED,
        "standard_error": end.slope.error,
        "freedom": end.slope.freedom,
        "r_squared": end.line.r_squared,
        "smallest": int(end.line.sizes[0]),
        "largest": int(end.line.sizes[-1]),
        "tail_exponent": end.line.half_slopes[1],
    }


def _count_left_out(
    rows: pd.DataFrame, planned: pd.DataFrame, measure: str
) -> dict[str | LeftOut, dict[int, tuple[int, int]]]:
    expected = planned.groupby("size")["planned"].sum()
    counts = {cause: part.groupby("size").size() for cause, part in _left_out(rows, measure).items()}
    waiting = expected - rows.groupby("size").size().reindex(expected.index, fill_value=0)
    counts[LeftOut.NOT_RUN] = waiting[waiting > 0]
    return {
        cause: {size: (count, expected.get(size, count)) for size, count in by_size.to_dict().items()}
        for cause, by_size in counts.items()
        if len(by_size)
    }


def close_to_lowest(fits: pd.DataFrame) -> Bools:
    """Whether each exponent is not significantly above the first, the lowest, by Welch's test and Holm's correction."""
    # Each slope as the mean of a sample that has its standard error and degrees of freedom.
    count = fits["freedom"].to_numpy() + 1
    samples = np.array([fits["exponent"], fits["standard_error"] * np.sqrt(count), count])
    p_values = scipy.stats.ttest_ind_from_stats(*samples[:, 1:], *samples[:, :1], equal_var=False).pvalue
    return np.append(True, ~(holm(p_values) < ALPHA))
