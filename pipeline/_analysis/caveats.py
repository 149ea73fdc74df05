"""What a reader must know before trusting a sweep's scores: collapsed models, missing values and so on."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.collapse import collapse_counts, collapse_warnings
from marginbench._analysis.frames import records
from marginbench._analysis.labels import DATA_LABELS, groups, label_aware, listing, method, text, varying
from marginbench._analysis.statistics import TIE_DECIMALS
from marginbench._analysis.summary import once_for_all_attacks
from marginbench._store.columns import FIXED_TEST
from marginbench._store.results import Results
from marginbench._store.row_table import Rows, rows_where
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.imbalance import imbalance
from marginbench.tasks._declarations.measure import Measure
from marginbench.tasks._declarations.measures import ACCURACY, BALANCED_ACCURACY
from marginbench.tasks._families.registry import AXES, FAMILIES
from marginbench.tasks._worker.records import reason_in

_MOST_OF_A_KIND = 8
_SCORING_REMEDIES = {
    "timeout": "raise limits.seconds and run again",
    "out_of_memory": "raise limits.memory and run again",
}


def with_models(summary: pd.DataFrame, metric: Measure[Any]) -> pd.DataFrame:
    """The rows of the summary that caveats are about: those with models, outside scaling series, each model once."""
    return once_for_all_attacks(summary[summary["axis"].isna() & (summary["models"] > 0)], metric)


def caveats(results: Results, summary: pd.DataFrame, *, brief: bool = False) -> list[str]:
    """Sentences on the rows of the summary. With ``brief``, collapsed configurations are counted and not listed."""
    scored, metric = with_models(summary, results.metric), results.metric
    kinds = {
        "collapsed models": (collapse_counts if brief else collapse_warnings)(results.table, scored),
        "worst cases": _doubtful_worst_cases(results.table),
        "single fits": _single_fits(scored),
        "missing times": _missing_times(scored),
        "empty values": _empty_metric(scored, metric),
        "choices by other metrics": _chosen_by_another_metric(scored, metric),
        "unequal classes": _misleading_accuracy(results, scored) if metric is ACCURACY else (),
        "the edges of grids": grid_edges(results.table, once_for_all_attacks(summary, metric)["configuration"]),
    }
    sentences = []
    for kind, found in kinds.items():
        sentences += (own := list(found))[:_MOST_OF_A_KIND]
        if len(own) > _MOST_OF_A_KIND:
            sentences.append(f"Notes on {kind} that are not shown: {len(own) - _MOST_OF_A_KIND:,}.")
    return sentences


def _doubtful_worst_cases(rows: Rows) -> Iterator[str]:
    lacking = rows.loc[
        rows["has_model"] & (rows["attack_radius"] > 0) & rows["score_seconds"].isna(),
        ["formulation", "scoring_failure"],
    ]
    for failure, own in lacking.groupby("scoring_failure")["formulation"]:
        remedy = _SCORING_REMEDIES.get(str(failure), "why_empty in results.csv has the cause")
        yield (
            f"Worst-case scoring ended in {failure} for {cells.counted(len(own), 'fold')} of {listing(own.unique())}. "
            f"Accuracy is not affected, but the worst-case means leave those folds out; {remedy}."
        )
    if len(names := lacking.loc[lacking["scoring_failure"].isna(), "formulation"].unique()):
        yield (
            f"The worst cases of {listing(names)} are from an earlier release, and so are looser or missing. "
            "Running their sweep with metric=certified_accuracy solves them again; select and refit then go by it too."
        )


def _single_fits(scored: pd.DataFrame) -> Iterator[str]:
    """A warning on methods that may depend on the seed, and were fitted only once for a fixed test set."""
    # Our own solvers draw nothing at random, so only noise or a user's classifier can make another fit differ.
    on_kernels = [name for name, family in FAMILIES.items() if family.default_kernels]
    may_vary = ~scored["family"].isin(on_kernels) | (scored["noise"] > 0)
    once = scored[may_vary & (scored["split"] == FIXED_TEST) & (scored["planned"] == 1)]
    if len(once):
        yield (
            f"On {listing(once['dataset'].unique())}, intervals and verdicts are of the one model that each method "
            f"fitted. If another seed would change {listing(once['formulation'].unique())}, set repeats=5."
        )


def _missing_times(scored: pd.DataFrame) -> Iterator[str]:
    lacking = scored["fit_seconds"].isna() & scored["solve_seconds"].notna()
    if len(names := scored.loc[lacking, "formulation"].unique()):
        yield (
            f"No time is shown for {listing(names)}, whose results are from before whole fits were timed. "
            "summary.csv has their solve_seconds. To time them, run their sweep in a new `output`."
        )


def _empty_metric(scored: pd.DataFrame, metric: Measure[Any]) -> Iterator[str]:
    reasons = scored["why_empty"].astype(object).map(lambda text: reason_in(text, metric), na_action="ignore")
    if reasons.isna().all():
        return
    names, counts = varying(scored), scored["formulation"].value_counts()
    for (reason, wholly), own in scored.groupby([reasons, scored[metric.name].isna()], sort=False):
        which: list[str] = []
        for formulation, rows in own.groupby("formulation", sort=False):
            each = (f"{method(row, names)} on {row['dataset']}" for row in records(rows))
            which += [str(formulation)] if len(rows) == counts[formulation] else each
        where = "for {}, which is not ranked" if wholly else "in some folds of {}, whose mean leaves them out"
        yield f"{cells.capitalised(metric.title)} is empty {where.format(listing(which))}: {text(reason)}."


def _chosen_by_another_metric(scored: pd.DataFrame, metric: Measure[Any]) -> Iterator[str]:
    for other, own in scored[scored["selected_by"] != metric.name].groupby("selected_by"):
        yield f"The settings of {listing(own['formulation'].unique())} were selected by {other}, not by {metric.name}."


def _misleading_accuracy(results: Results, scored: pd.DataFrame) -> Iterator[str]:
    for own in groups(scored[~label_aware(scored)], ["dataset"]):
        name = own["dataset"].iloc[0]
        if (counts := results.datasets.get(name, {}).get("class_counts")) and (cause := imbalance(counts)):
            yield f"Accuracy can mislead on {text(name)}: {cause}.{_other_leader(own)} See metric=balanced_accuracy."


def _other_leader(own: pd.DataFrame) -> str:
    """A sentence on the first comparison whose leader is another by balanced accuracy, if there is one."""
    names, balanced = varying(own), BALANCED_ACCURACY.name
    for rivals in groups(own[own["complete"]].dropna(subset=balanced), DATA_LABELS):
        scores = rivals[[ACCURACY.name, balanced]].round(TIE_DECIMALS)
        first, best = (scores.sort_values(order, kind="stable").index[-1] for order in (list(scores), balanced))
        if scores.at[best, balanced] > scores.at[first, balanced]:
            shown = [
                f"{cells.percent(scores.at[at, balanced])}% for {method(own.loc[at], names)}" for at in (first, best)
            ]
            return f" Balanced accuracy is {shown[0]}, the most accurate, and {shown[1]}."
    return ""


def grid_edges(rows: Rows, configurations: pd.Series | None = None) -> Iterator[str]:
    """Name each value at an end of its candidates that ``select`` keeps choosing, since a better one may lie beyond.

    With ``configurations``, only their rows count.
    """
    has_choice = rows_where(rows, "selected", lambda choice: isinstance(choice, dict) and bool(choice))
    if configurations is not None:
        has_choice = has_choice & rows["configuration"].isin(configurations)
    chosen = rows.loc[has_choice, ["dataset", "formulation", "family", "select", "selected"]]
    found = defaultdict(list)
    for alike in groups(chosen, ["dataset", "formulation"]):
        grids = alike["select"].unique()
        for own in groups(alike, ["select"]):
            first, choices = own.iloc[0], own["selected"].tolist()
            for name in dict.fromkeys(name for choice in choices for name in choice):
                values = [choice[name] for choice in choices if name in choice]
                candidates = _candidates(name, first["select"])
                # No warning is needed if the sweep also has a grid with these candidates and more.
                widened = any(candidates < _candidates(name, grid) for grid in grids)
                if not widened and (edge := _edge(name, values, candidates, first["family"])):
                    end, value, count = edge
                    place = f"{text(first['dataset'])} ({count} of {len(values)} folds)"
                    found[first["formulation"], name, end, value].append(place)
    for (formulation, name, end, value), places in found.items():
        yield (
            f"{text(formulation)} keeps choosing {name}={text(value)}, the {end} value in its grid, on "
            f"{listing(places)}. A better one may lie beyond that edge, if the method takes any."
        )


def _candidates(name: str, select: str | None) -> set[str]:
    """The name's values, as the label ``select`` spells them."""
    listed = re.search(rf"(?:^| ){re.escape(name)}=(\S+)", select or "")
    return set(listed[1].split("|")) if listed else set()


def _edge(name: str, values: Sequence[Any], candidates: set[str], family_name: str) -> tuple[str, float, int] | None:
    """The end of the grid that most folds chose, its value, and how many did. Of two candidates, all must agree."""
    numbers = [float(word) for word in candidates if re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?|inf", word)]
    counts = Counter(float(f"{value:.12g}") for value in values if type(value) in (int, float))
    if len(numbers) < 2 or not counts:
        return None
    ((value, count),) = counts.most_common(1)
    if count < max(2, len(values) // 2 + 1 if len(candidates) > 2 else len(values)):
        return None
    family = FAMILIES.get(family_name)
    axis = AXES[name] if family and name in (own.name for own in (*family.axes, *family.optional_axes)) else None
    for end, edge, outwards in (("smallest", min(numbers), -np.inf), ("largest", max(numbers), np.inf)):
        if np.isinf(edge) or not np.isclose(value, edge, rtol=1e-9, atol=0):
            continue
        if axis is None:
            # An argument seldom goes below 0, and null usually stands for no limit.
            return (end, value, count) if value != 0 and not (end == "largest" and "null" in candidates) else None
        with suppress(InputError):  # nothing lies beyond the end of an axis's range, such as a radius of 0
            axis.check(name, float(np.nextafter(edge, outwards)))
            return end, value, count
    return None
