"""Ways of weighting a dataset's kernels, named by their role: learned weights, no weights, or the best kernel alone."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.labels import DATA_LABELS, dataset_title, groups, listing, settings, text, varying
from marginbench._analysis.statistics import ALPHA, Estimate, holm
from marginbench._analysis.summary import summarize
from marginbench._outputs.studies.paired import Folds, Row, points
from marginbench._store.results import Results
from marginbench.tasks._common.catalog import catalog

# From this norm on, the weights of up to a thousand kernels are all within about 1% of one.
_FLAT_NORM = 1000
LEARNED, SUM, MEAN, SINGLE, OTHER = "learned", "sum", "mean", "best single", "other"
_ORDER = (LEARNED, SUM, MEAN, SINGLE, OTHER)
_BASELINES = (SUM, MEAN, SINGLE)
ROLES = (
    "Learned weights lie in the unit ball of the norm shown. Sum is the same solver and loss with every weight at 1 "
    "(a very large norm), and mean is the unweighted mean kernel, on which svc is one-against-one LIBSVM."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Entrant:
    """A row of the summary and its folds. A best single kernel was ``picked_from`` that many settings."""

    name: str
    role: str
    summary: Row
    folds: pd.DataFrame
    picked_from: int = 1

    def chosen(self, axis: str) -> str:
        """The values that the folds ran with, and how many folds had each if inner cross-validation chose them."""
        counts = Counter(self.folds[axis].dropna())
        if pd.notna(self.summary[axis]) or not counts:
            return text(self.summary[axis])
        return ", ".join(f"{value:g} ({count})" for value, count in sorted(counts.items()))


@dataclass(frozen=True, kw_only=True, eq=False)
class Duel:
    """Learned weights against a baseline, with a p-value that is Holm-corrected over the dataset's duels."""

    learned: Entrant
    baseline: Entrant
    difference: Estimate
    p_value: float

    @property
    def verdict(self) -> str:
        if not self.p_value < ALPHA:
            return "untested" if np.isnan(self.p_value) else "no significant difference"
        return "significantly better" if self.difference.value > 0 else "significantly worse"

    def cells(self) -> dict[str, str]:
        names = {"weights": self.learned.name, "against": self.baseline.name}
        return names | {"difference": points(self.difference), "p": cells.p_value(self.p_value)}


@dataclass(frozen=True, kw_only=True, eq=False)
class Field:
    """The entrants that ran on the same folds of one dataset."""

    dataset: str
    title: str
    entrants: list[Entrant]
    duels: list[Duel]
    summary: pd.DataFrame


def fields(results: Results) -> list[Field]:
    summary, folds = summarize(results), Folds(results.rows)
    summary = summary[summary["axis"].isna()]
    conditions = [name for name in varying(summary) if name in DATA_LABELS]
    found = []
    for own in groups(summary, DATA_LABELS):
        entrants = list(_entrants(own, folds, results.rows))
        first = own.iloc[0]
        title, duels = dataset_title(first, conditions), _duels(entrants, folds)
        found.append(Field(dataset=first["dataset"], title=title, entrants=entrants, duels=duels, summary=own))
    return found


def _entrants(summary: pd.DataFrame, folds: Folds, rows: pd.DataFrame) -> Iterator[Entrant]:
    """A configuration with no outcome yet is left out, since only its rows say how many kernels it has."""
    counts = rows.groupby("configuration")["n_kernels"].max().fillna(0)
    started = summary[summary["configuration"].isin(counts.index)]
    roles = [_role(row, counts[row["configuration"]]) for row in started.to_dict("records")]
    for role in _ORDER:
        own = started[np.array(roles, dtype=object) == role]
        if role == SINGLE and len(own):
            # A mean over only the folds that happened to finish does not earn the place.
            best = own.sort_values(["complete", "accuracy"], ascending=False, kind="stable").to_dict("records")[0]
            yield Entrant(name=role, role=role, summary=best, folds=folds.of(best), picked_from=len(own))
            continue
        names = varying(own) + ["formulation"] * (own["formulation"].nunique() > 1 or role in (MEAN, OTHER))
        for row in own.to_dict("records"):
            yield Entrant(name=_name(role, row, names), role=role, summary=row, folds=folds.of(row))


def _role(row: Row, n_kernels: int) -> str:
    """``n_kernels`` is 0 where every fold-solve failed before it recorded that."""
    if row["family"] not in ("mkl", "baseline") or not n_kernels:
        return OTHER
    if n_kernels == 1:
        return SINGLE
    if row["family"] == "baseline" or catalog("formulations").get(row["formulation"], {}).get("mean_kernel"):
        return MEAN
    return SUM if row["norm"] >= _FLAT_NORM else LEARNED


def _name(role: str, row: Row, names: list[str]) -> str:
    """``learned norm=2`` or ``mean svc``: the role, and what tells those in it apart."""
    shown = dict.fromkeys(["norm"] * (role == LEARNED) + [name for name in names if name != "formulation"])
    parts = role * (role != OTHER), text(row["formulation"]) * ("formulation" in names), settings(row, shown)
    return " ".join(filter(None, parts))


def _duels(entrants: list[Entrant], folds: Folds) -> list[Duel]:
    scored = [entrant for entrant in entrants if entrant.summary["models"]]
    sides = [(a, b) for a in scored if a.role == LEARNED for b in scored if b.role in _BASELINES]
    differences = [folds.difference(learned.summary, baseline.summary) for learned, baseline in sides]
    p_values = holm([difference.p_value() for difference in differences])
    return [
        Duel(learned=learned, baseline=baseline, difference=difference, p_value=p_value)
        for (learned, baseline), difference, p_value in zip(sides, differences, p_values, strict=True)
    ]


def selection_notes(found: list[Field]) -> Iterator[str]:
    """How C was chosen, and how often it lay at an end of its candidates, where a wider range might do better."""
    own = [entrant for field in found for entrant in field.entrants if entrant.summary["select"]]
    for label in dict.fromkeys(entrant.summary["select"] for entrant in own):
        candidates = dict(part.split("=") for part in label.split())
        alike = [entrant for entrant in own if entrant.summary["select"] == label]
        names = listing(dict.fromkeys(entrant.name for entrant in alike))
        line = f"For {names}, inner cross-validation on the training part chose among {label.replace('|', ', ')}."
        chosen = pd.concat([entrant.folds["c"] for entrant in alike])
        if "c" in candidates and len(chosen):
            values = [float(value) for value in candidates["c"].split("|")]
            least, most = np.isclose(chosen, values[0]).sum(), np.isclose(chosen, values[-1]).sum()
            line += (
                f" Of {len(chosen):,} choices, {least} took the least C, which also wins ties, and {most} the largest."
            )
        yield line
