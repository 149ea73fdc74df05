"""Ways of weighting a dataset's kernels, named by their role: learned weights, no weights, or the best kernel alone."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.labels import DATA_LABELS, dataset_title, groups, listing, settings, text, varying
from marginbench._analysis.statistics import ALPHA, Difference, holm
from marginbench._analysis.summary import summarize
from marginbench._outputs.studies.paired import FoldResults, Row, format_difference
from marginbench._store.results import Results
from marginbench.tasks._common.catalog import catalog

# From this norm on, the weights of up to a thousand kernels are all within about 1% of one.
_FLAT_NORM = 1000
LEARNED, SUM, MEAN, SINGLE, OTHER = "learned", "sum", "mean", "best single", "other"
_ROLE_ORDER = (LEARNED, SUM, MEAN, SINGLE, OTHER)
_BASELINES = (SUM, MEAN, SINGLE)
ROLES = (
    "Learned weights lie in the unit ball of the norm shown. Sum is the same solver and loss with every weight at 1 "
    "(a very large norm), and mean is the unweighted mean kernel, on which svc is one-against-one LIBSVM."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Weighting:
    """One way of weighting the kernels, with its results.

    Attributes:
        role: LEARNED, SUM, MEAN, SINGLE or OTHER.
        summary: Its configuration's row of the summary.
        folds: Its fold-solves that gave a model.
        picked_from: For the best single kernel, the number of configurations that it was the best of.
    """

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
class BaselineComparison:
    """A paired test of learned weights against a baseline. ``p_value`` is Holm-corrected within the dataset."""

    learned: Weighting
    baseline: Weighting
    difference: Difference
    p_value: float

    @property
    def verdict(self) -> str:
        if not self.p_value < ALPHA:
            return "untested" if np.isnan(self.p_value) else "no significant difference"
        return "significantly better" if self.difference.value > 0 else "significantly worse"

    def cells(self) -> dict[str, str]:
        names = {"weights": self.learned.name, "against": self.baseline.name}
        return names | {"difference": format_difference(self.difference), "p": cells.p_value(self.p_value)}


@dataclass(frozen=True, kw_only=True, eq=False)
class DatasetWeightings:
    """The weightings that ran on the same folds of one dataset, and the tests between them."""

    dataset: str
    title: str
    weightings: list[Weighting]
    comparisons: list[BaselineComparison]
    summary: pd.DataFrame


def weightings_by_dataset(results: Results) -> list[DatasetWeightings]:
    summary, folds = summarize(results), FoldResults(results.rows)
    summary = summary[summary["axis"].isna()]
    conditions = [name for name in varying(summary) if name in DATA_LABELS]
    by_dataset = []
    for own in groups(summary, DATA_LABELS):
        weightings = list(_weightings(own, folds, results.rows))
        first = own.iloc[0]
        title, comparisons = dataset_title(first, conditions), _compare_with_baselines(weightings, folds)
        by_dataset.append(
            DatasetWeightings(
                dataset=first["dataset"], title=title, weightings=weightings, comparisons=comparisons, summary=own
            )
        )
    return by_dataset


def _weightings(summary: pd.DataFrame, folds: FoldResults, rows: pd.DataFrame) -> Iterator[Weighting]:
    """The weightings among these configurations, ordered by role.

    A configuration with no outcome yet is left out, since only its rows say how many kernels it has.
    """
    counts = rows.groupby("configuration")["n_kernels"].max().fillna(0)
    started = summary[summary["configuration"].isin(counts.index)]
    roles = [_role(row, counts[row["configuration"]]) for row in started.to_dict("records")]
    for role in _ROLE_ORDER:
        own = started[np.array(roles, dtype=object) == role]
        if role == SINGLE and len(own):
            # Prefer a complete configuration: a mean over only the folds that finished may be biased.
            best = own.sort_values(["complete", "accuracy"], ascending=False, kind="stable").to_dict("records")[0]
            yield Weighting(name=role, role=role, summary=best, folds=folds.of(best), picked_from=len(own))
            continue
        names = varying(own)
        if own["formulation"].nunique() > 1 or role in (MEAN, OTHER):
            names.append("formulation")
        for row in own.to_dict("records"):
            yield Weighting(name=_name(role, row, names), role=role, summary=row, folds=folds.of(row))


def _role(row: Row, n_kernels: int) -> str:
    """How a configuration weights its kernels. ``n_kernels`` is 0 if every fold-solve failed before recording it."""
    if row["family"] not in ("mkl", "baseline") or not n_kernels:
        return OTHER
    if n_kernels == 1:
        return SINGLE
    if row["family"] == "baseline" or catalog("formulations").get(row["formulation"], {}).get("mean_kernel"):
        return MEAN
    return SUM if row["norm"] >= _FLAT_NORM else LEARNED


def _name(role: str, row: Row, names: list[str]) -> str:
    """``learned norm=2`` or ``mean svc``: the role, and what tells those in it apart."""
    always = ["norm"] if role == LEARNED else []
    shown = dict.fromkeys([*always, *(name for name in names if name != "formulation")])
    formulation = text(row["formulation"]) if "formulation" in names else ""
    parts = "" if role == OTHER else role, formulation, settings(row, shown)
    return " ".join(filter(None, parts))


def _compare_with_baselines(weightings: list[Weighting], folds: FoldResults) -> list[BaselineComparison]:
    scored = [weighting for weighting in weightings if weighting.summary["models"]]
    pairs = [
        (learned, baseline)
        for learned in scored
        if learned.role == LEARNED
        for baseline in scored
        if baseline.role in _BASELINES
    ]
    differences = [folds.difference(learned.summary, baseline.summary) for learned, baseline in pairs]
    p_values = holm([difference.p_value() for difference in differences])
    return [
        BaselineComparison(learned=learned, baseline=baseline, difference=difference, p_value=p_value)
        for (learned, baseline), difference, p_value in zip(pairs, differences, p_values, strict=True)
    ]


def selection_notes(by_dataset: list[DatasetWeightings]) -> Iterator[str]:
    """How C was chosen, and how often it lay at an end of its candidates, where a wider range might do better."""
    own = [weighting for group in by_dataset for weighting in group.weightings if weighting.summary["select"]]
    for label in dict.fromkeys(weighting.summary["select"] for weighting in own):
        candidates = dict(part.split("=") for part in label.split())
        alike = [weighting for weighting in own if weighting.summary["select"] == label]
        names = listing(dict.fromkeys(weighting.name for weighting in alike))
        datasets = list(dict.fromkeys(weighting.summary["dataset"] for weighting in alike))
        if len(datasets) < len({group.dataset for group in by_dataset}):
            names += f" on {listing(datasets, most=len(datasets))}"
        line = f"For {names}, inner cross-validation on the training part chose among {label.replace('|', ', ')}."
        chosen = pd.concat([weighting.folds["c"] for weighting in alike])
        if "c" in candidates and len(chosen):
            values = [float(value) for value in candidates["c"].split("|")]
            least, most = np.isclose(chosen, values[0]).sum(), np.isclose(chosen, values[-1]).sum()
            line += (
                f" Of {len(chosen):,} choices, {least} took the least C, which also wins ties, and {most} the largest."
            )
        yield line
