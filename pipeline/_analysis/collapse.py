"""Saying which models cannot tell classes apart, why, and what to change."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from marginbench._analysis.labels import method, text, varying
from marginbench.tasks._families._base.collapse import Collapse
from marginbench.tasks._families.registry import AXES, FAMILIES

_MOST_NAMED = 4


def collapse_notes(models: pd.DataFrame) -> pd.Series:
    """For each configuration with a collapsed model: what it does and in how many folds, the cause and the remedy."""
    collapsed, folds = models[models["collapse"].notna()], models["configuration"].value_counts()
    counts = collapsed.groupby(["configuration", "collapse"]).size()
    notes = {}
    for row in collapsed.drop_duplicates("configuration").to_dict("records"):
        id_ = row["configuration"]
        symptoms = [f"{Collapse(kind).symptom} in {count} of {folds[id_]} folds" for kind, count in counts[id_].items()]
        notes[id_] = f"It {', and '.join(symptoms)}. {_advice(row)}".strip()
    return pd.Series(notes, dtype=object)


def _advice(row: Mapping[Any, Any]) -> str:
    family = FAMILIES.get(row["family"])
    return family.collapse_advice({name: row[name] for name in AXES if pd.notna(row[name])}) if family else ""


def collapse_warnings(scored: pd.DataFrame) -> Iterator[str]:
    """A few sentences for each dataset and remedy, the most often collapsed configurations first."""
    names, found = varying(scored), defaultdict(list)
    for row in (
        scored[scored["collapsed"] > 0].sort_values("collapsed", ascending=False, kind="stable").to_dict("records")
    ):
        symptoms, _, advice = row["collapse_note"].removeprefix("It ").partition(". ")
        found[row["dataset"], advice].append(f"{method(row, names)} {symptoms}")
    for (dataset, advice), which in found.items():
        more = (
            f"; so do {len(which) - _MOST_NAMED} more, as collapse_note in summary.csv says"
            if len(which) > _MOST_NAMED
            else ""
        )
        yield f"Collapsed on {text(dataset)}: {'; '.join(which[:_MOST_NAMED])}{more}. {advice}"
