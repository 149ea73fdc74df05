"""Saying which models cannot tell classes apart, why, and what to change."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from marginbench._analysis.frames import records
from marginbench._analysis.labels import listing, method, text, varying
from marginbench._store.row_table import Rows
from marginbench.tasks._families._base.collapse import Collapse
from marginbench.tasks._families.registry import AXES, FAMILIES

_MOST_NAMED, _MOST_SENTENCES = 3, 6


def collapse_notes(rows: Rows) -> pd.Series:
    """For each configuration with a collapsed model: what it does and in how many folds, the cause and the remedy."""
    notes = {id_: f"It {symptom}. {advice}".strip() for id_, (symptom, advice) in diagnoses(rows).items()}
    return pd.Series(notes, dtype=object)


def diagnoses(rows: Rows) -> dict[str, tuple[str, str]]:
    """For each configuration with a collapsed model: what it does and in how many folds, and the advice."""
    symptoms, advice = defaultdict(list), {}
    for found in _collapses(rows):
        symptoms[found.configuration].append(f"{found.kind.symptom} in {found.folds}")
        advice[found.configuration] = found.advice
    return {id_: (", and ".join(own), advice[id_]) for id_, own in symptoms.items()}


def collapse_warnings(rows: Rows, summary: pd.DataFrame) -> Iterator[str]:
    """For each remedy, a paragraph that names the collapsed configurations of the summary, dataset by dataset."""
    if not summary["collapse_note"].notna().any():
        return
    names = varying(summary)
    labels = dict(zip(summary["configuration"], records(summary), strict=True))
    by_advice: dict[str, dict[tuple[str, Collapse], list[str]]] = defaultdict(lambda: defaultdict(list))
    for found in _collapses(rows):
        if (row := labels.get(found.configuration)) is not None:
            by_advice[found.advice][row["dataset"], found.kind].append(f"{method(row, names)} ({found.folds})")
    for advice, places in by_advice.items():
        sentences = [
            f"On {text(dataset)}, the model {kind.symptom} for {listing(which, _MOST_NAMED)}."
            for (dataset, kind), which in places.items()
        ]
        more = ["collapse_note in summary.csv has the others."] if len(sentences) > _MOST_SENTENCES else []
        yield " ".join(["Some models have collapsed.", advice, *sentences[:_MOST_SENTENCES], *more])


def collapse_counts(rows: Rows, summary: pd.DataFrame) -> Iterator[str]:
    """For each remedy, a count of the collapsed configurations of the summary, with their formulations and data."""
    if not summary["collapse_note"].notna().any():
        return
    shown = summary.set_index("configuration")[["formulation", "dataset"]]
    by_advice: dict[str, dict[Collapse, list[str]]] = defaultdict(lambda: defaultdict(list))
    for found in _collapses(rows):
        if found.configuration in shown.index:
            by_advice[found.advice][found.kind].append(found.configuration)
    for advice, kinds in by_advice.items():
        count, symptoms = len(set().union(*kinds.values())), []
        for kind, configurations in kinds.items():
            own = shown.loc[configurations]
            datasets = listing(own["dataset"].unique(), _MOST_NAMED)
            symptoms.append(f"The model {kind.symptom} for {listing(own['formulation'].unique())}, on {datasets}.")
        start = f"Some models have collapsed, in {count:,} of {len(shown):,} configurations, which are marked *."
        yield " ".join([start, *symptoms, advice]).strip()


@dataclass(frozen=True, kw_only=True)
class _CollapsedFolds:
    """A configuration's folds that collapsed in one way. ``folds`` counts them, in words."""

    configuration: str
    kind: Collapse
    folds: str
    advice: str


def _collapses(rows: Rows) -> Iterator[_CollapsedFolds]:
    keys = ["configuration", "collapse"]
    models = rows.loc[rows["has_model"], keys]
    if (collapsed := models[models["collapse"].notna()]).empty:
        return
    counts, totals = collapsed.groupby(keys).size().to_dict(), models["configuration"].value_counts().to_dict()
    first = rows.index.isin(collapsed.drop_duplicates().index)
    for row in records(rows.loc[first, [*keys, "family", *AXES]]):
        id_, family = row["configuration"], FAMILIES.get(row["family"])
        yield _CollapsedFolds(
            configuration=id_,
            kind=Collapse(row["collapse"]),
            folds=f"{counts[id_, row['collapse']]} of {totals[id_]} folds",
            advice=family.collapse_advice({name: row[name] for name in AXES if pd.notna(row[name])}) if family else "",
        )
