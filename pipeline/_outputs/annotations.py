"""The summary and the exponents with their notes in words, as the CSV files, MLflow and ``Sweep`` give them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.diagnostics import collapses
from marginbench._analysis.exponents import COST_NAMES, LeftOut, Remarks, fit_exponents, series_names
from marginbench._analysis.frames import once_per_sweep, records
from marginbench._analysis.labels import method
from marginbench._analysis.large_end import LEAST_SIZES, LEAST_SPAN, WIDE_MARGIN, Trend
from marginbench._analysis.setups import Setups, latest_setup, setups_by_configuration, setups_of, unlike
from marginbench._analysis.summary import summarize, summarize_for_metric
from marginbench._outputs import cells
from marginbench._outputs.text_table import MOST_ROWS, Table, only_first
from marginbench._store.results import Results
from marginbench.tasks._common.wording import listing
from marginbench.tasks._families._base.collapse import Collapse

FIGURES = "Each is the slope at the largest sizes ± its 95% margin, or a bound if that slope has not settled."
NO_FIGURE = "none"
_LEAST_BOUND = 0.1  # a lower one says nothing
_LEFT_OUT: dict[str | LeftOut, str] = {
    "timeout": "timed out",
    "out_of_memory": "out of memory",
    "error": "failed with an error",
    "inaccurate": "not certified",
    LeftOut.BIASED: "biased low, since other repeats hit a limit,",
    LeftOut.NOT_RUN: "not run yet",
    LeftOut.NO_PEAK: "the worker cannot measure a peak",
    LeftOut.TOO_SMALL: "too small to measure",
}


def annotated_summary(results: Results) -> pd.DataFrame:
    """``summarize`` with three columns of text, which are empty where there is nothing to say.

    ``note`` says how many folds gave a model, ``timing_note`` why the times do not compare with the sweep's latest,
    and ``collapse_note`` what is wrong with any models that cannot tell classes apart.
    """
    summary, advice = summarize(results), collapses(results).groupby("configuration")["advice"].last()
    counts = summary[["complete", "models", "planned"]].itertuples(index=False)
    notes = [
        None if complete else f"only {count} of {planned} folds gave a model" for complete, count, planned in counts
    ]
    collapsed = {id_: f"It {symptom}. {advice[id_]}".strip() for id_, symptom in collapse_symptoms(results).items()}
    place = list(summary).index("why_empty")
    summary.insert(place, "note", pd.Series(notes, dtype=object))
    summary.insert(place + 1, "timing_note", _timing_notes(results)["timing_note"])
    summary.insert(place + 4, "collapse_note", summary["configuration"].map(collapsed).astype(object))
    return summary


def shown_summary(results: Results) -> pd.DataFrame:
    """The summary by the sweep's metric, with the ``timing_note`` that the marks of its times need."""
    return summarize_for_metric(results).assign(timing_note=_timing_notes(results)["timing_note"])


def collapse_symptoms(results: Results) -> dict[str, str]:
    """For each configuration with a collapsed model, what it does and in how many folds, to follow "it"."""
    symptoms: dict[str, list[str]] = {}
    for row in records(collapses(results)):
        symptom = f"{Collapse(row['collapse']).symptom} in {row['folds']} of {row['models']} folds"
        symptoms.setdefault(row["configuration"], []).append(symptom)
    return {id_: ", and ".join(found) for id_, found in symptoms.items()}


@once_per_sweep
def _timing_notes(results: Results) -> pd.DataFrame:
    rows, notes = results.table, {}
    if unlike(setups_of(rows), {}):
        latest = latest_setup(rows)
        notes = {id_: timing_note(setups, latest) or None for id_, setups in setups_by_configuration(rows).items()}
    return pd.DataFrame({"timing_note": results.configurations["configuration"].map(notes).astype(object)})


def timing_note(setups: Setups, latest: Setups) -> str:
    """``timed with processor Epyc (latest: Xeon)``: why these times do not compare. Empty if they do."""
    parts = [
        f"{name} {' and '.join(values)} (latest: {listing(latest.get(name, ['unknown']))})"
        for name, values in unlike(setups, latest).items()
    ]
    return f"timed with {listing(parts)}" if parts else ""


@once_per_sweep
def annotated_exponents(results: Results) -> pd.DataFrame:
    """``fit_exponents`` with the ``figure`` to quote, and with its remarks as ``notes``, which may be ""."""
    exponents = fit_exponents(results)
    latest, fits = latest_setup(results.table) if len(exponents) else {}, list(records(exponents))
    exponents.insert(2, "figure", pd.Series(list(map(_figure, fits)), dtype=object))
    notes = pd.Series(["; ".join(_remarks(fit, latest)) for fit in fits], dtype=object)
    return exponents.rename(columns={"remarks": "notes"}).assign(notes=notes)


def solve_exponents(results: Results) -> pd.DataFrame:
    """The ``annotated_exponents`` of solve time, each with the ``fit_figure`` of the whole fit's time."""
    exponents = annotated_exponents(results)
    whole = exponents.query("measure == 'fit_seconds'").set_index("series")["figure"]
    solving = exponents.query("measure == 'solve_seconds'")
    solving.insert(3, "fit_figure", [whole.get(series, "") for series in solving["series"]])
    return solving


def _figure(fit: Mapping[Any, Any]) -> str:
    """``2.03 ± 0.08``, or a bound such as ``at least 1.4, still rising``. Both are rounded outwards."""
    if not fit["rough"]:
        return f"{fit['exponent']:.2f} ± {max(np.ceil(100 * (fit['ci_high'] - fit['exponent'])), 1) / 100:.2f}"
    if fit["trend"] == Trend.FALLING:
        return f"at most {np.ceil(round(10 * fit['ci_high'], 3)) / 10:z.1f}, still falling"
    if not fit["ci_low"] >= _LEAST_BOUND:
        return NO_FIGURE
    state = "still rising" if fit["trend"] == Trend.RISING else "not settled"
    return f"at least {np.floor(round(10 * fit['ci_low'], 3)) / 10:.1f}, {state}"


def _remarks(fit: Mapping[Any, Any], latest: Setups) -> Iterator[str]:
    remarks: Remarks = fit["remarks"]
    if (end := remarks.end) is None:
        yield "no exponent: fewer than two sizes to fit"
    elif fit["rough"]:
        lower, upper = end.line.half_slopes
        doubts = {
            "few": f"under {LEAST_SIZES} sizes, or under a factor of {LEAST_SPAN}",
            "bend": f"the line bends, from slope {lower:.1f} to {upper:.1f}",
            "overhead": "fixed overhead still counts",
            "flat": "the cost has hardly grown",
            "wide": f"no interval within ±{WIDE_MARGIN}",
        }
        yield from [doubts[name] for name in end.doubts] or ["the config has rough: true"]
    for cause, counts in remarks.left_out.items():
        sizes = listing(f"{size} ({count} of {planned})" for size, (count, planned) in counts.items())
        yield f"{_LEFT_OUT.get(cause, cause)} at size {sizes}, left out"
    if note := timing_note(remarks.setups, latest):
        yield note
    if remarks.uncertified:
        yield "uncertified: the solver gave no multipliers, so its gaps may differ between sizes"


def exponent_table(exponents: pd.DataFrame, name: str = "exponents") -> Table:
    """A table of these rows of ``solve_exponents``, or of ``annotated_exponents`` for other measures."""
    names, only_solving = series_names(exponents), "fit_figure" in exponents
    rows = [
        {
            "method": method(row, names),
            "axis": row["axis"],
            "measure": "" if only_solving else COST_NAMES[row["measure"]],
            "exponent": row["figure"],
            "sizes": cells.interval(row["smallest"], row["largest"], "d"),
            "whole fit": row.get("fit_figure", ""),
            "published": cells.number(row["published"], ".1f"),
            "points": str(row["points"]),
            "notes": row["notes"],
        }
        for row in exponents.head(MOST_ROWS).to_dict("records")
    ]
    caption = "Exponents of solve time, and of the whole fit's. " if only_solving else "Exponents of the other costs. "
    caption += FIGURES
    if exponents["published"].notna().any():
        caption += " The published ones came with neither their data nor their solver, so ours may differ."
    caption += only_first(MOST_ROWS, len(exponents), f"rows of {name}.csv")
    return Table(name=name, caption=caption, rows=rows, words=("method", "axis", "measure", "notes"))
