"""The summary and the exponents with their notes in words, as the CSV files, MLflow and ``Sweep`` give them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.diagnostics import collapses
from marginbench._analysis.exponents import WIDE_MARGIN, LeftOut, Remarks, fit_exponents
from marginbench._analysis.frames import once_per_sweep, records
from marginbench._analysis.setups import METHOD, PROCESSOR, Setups, latest_setup, setups_by_configuration
from marginbench._analysis.summary import summarize, summarize_for_metric
from marginbench._store.results import Results
from marginbench.tasks._common.wording import listing
from marginbench.tasks._families._base.collapse import Collapse

_LEFT_OUT: dict[str | LeftOut, str] = {
    "timeout": "timed out",
    "out_of_memory": "out of memory",
    "error": "failed with an error",
    "inaccurate": "not certified",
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
    if Setups.of_timed(rows).mixed:
        latest = latest_setup(rows)
        notes = {id_: _timing_note(setups, latest) or None for id_, setups in setups_by_configuration(rows).items()}
    return pd.DataFrame({"timing_note": results.configurations["configuration"].map(notes).astype(object)})


def _timing_note(setups: Setups, latest: Setups) -> str:
    """Why these times do not compare with each other, or with those of the ``latest`` setup. Empty if they do."""
    if setups.mixed or not (parts := setups.unlike(latest)):
        return mixture(setups)
    unlike = (f"{name} {listing(setups.parts[name])} (not {listing(latest.parts[name])})" for name in parts)
    return f"timed with {listing(unlike)}"


def mixture(setups: Setups) -> str:
    """What differs among the setups, such as ``mixed hardware: Epyc, Xeon``. Empty if nothing does."""
    mixed = setups.mixed
    methods, processors = mixed.pop(METHOD, []), mixed.pop(PROCESSOR, [])
    software = [f"{name} {' and '.join(versions)}" for name, versions in mixed.items()]
    kinds = {"timing methods": methods, "hardware": processors, "software": software}
    return "; ".join(f"mixed {kind}: {listing(values)}" for kind, values in kinds.items() if values)


def annotated_exponents(results: Results) -> pd.DataFrame:
    """``fit_exponents`` with its remarks as the text ``notes``, which is "" when there is nothing to say."""
    return _annotated_exponents(results).drop(columns=["has_remarks", "is_wide"])


def solve_exponents(results: Results) -> pd.DataFrame:
    """The ``annotated_exponents`` of solve time, with two more columns on what to distrust.

    ``has_remarks`` is true for a fit with a note other than that it is rough, and ``is_wide`` for one whose interval
    is unknown or reaches more than ``WIDE_MARGIN`` to a side.
    """
    exponents = _annotated_exponents(results)
    return exponents[exponents["measure"] == "solve_seconds"]


@once_per_sweep
def _annotated_exponents(results: Results) -> pd.DataFrame:
    exponents = fit_exponents(results)
    latest = latest_setup(results.table) if len(exponents) else Setups({})
    notes = [(_roughness(fit), list(_remarks(fit, latest))) for fit in records(exponents)]
    return exponents.rename(columns={"remarks": "notes"}).assign(
        notes=pd.Series(["; ".join(filter(None, [rough, *others])) for rough, others in notes], dtype=object),
        has_remarks=pd.Series([bool(others) for _, others in notes], dtype=bool),
        is_wide=~(exponents["ci_high"] - exponents["exponent"] <= WIDE_MARGIN),
    )


def _roughness(fit: Mapping[Any, Any]) -> str:
    if np.isnan(fit["exponent"]):
        return "no exponent: fewer than two sizes to fit"
    if fit["remarks"].narrow:
        return f"rough: {fit['sizes']} sizes over a factor of {fit['largest'] / fit['smallest']:.3g}"
    return "rough" if fit["rough"] else ""


def _remarks(fit: Mapping[Any, Any], latest: Setups) -> Iterator[str]:
    remarks: Remarks = fit["remarks"]
    if remarks.flat:
        yield "fixed overhead dominates, or the cost does not grow with this size"
    if remarks.bend:
        yield "the line bends, from slope {:.1f} to {:.1f}".format(*remarks.bend)
    if remarks.overhead:
        yield "fixed overhead dominates the small sizes"
    for cause, counts in remarks.left_out.items():
        sizes = listing(f"{size} ({count} of {planned})" for size, (count, planned) in counts.items())
        if cause is LeftOut.BIASED:
            yield f"the repeats that finished at size {listing(counts)} are biased low, and left out too"
        elif cause is LeftOut.NOT_RUN:
            yield f"not run yet at size {sizes}"
        else:
            yield f"{_LEFT_OUT.get(cause, cause)} at size {sizes}, left out"
    if note := _timing_note(remarks.setups, latest):
        yield note
    if remarks.uncertified:
        yield "uncertified: the solver gave no multipliers, so its gaps may differ between sizes"
    if np.isnan(fit["standard_error"]) and not np.isnan(fit["exponent"]):
        yield "too few points for an interval"
