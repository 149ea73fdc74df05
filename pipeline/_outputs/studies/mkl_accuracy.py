"""Multiclass MKL's accuracy on the shipped datasets, beside that which Li and others publish."""

from collections import Counter
from collections.abc import Iterator
from math import nan
from typing import NamedTuple

import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.labels import listing, text
from marginbench._analysis.statistics import TIE_DECIMALS
from marginbench._outputs.html.blocks import Section, Table
from marginbench._outputs.studies.shipped import shipped_datasets
from marginbench._outputs.studies.weighting import (
    LEARNED,
    ROLES,
    DatasetWeightings,
    Weighting,
    selection_notes,
    weightings_by_dataset,
)
from marginbench._store.results import Results

TITLE = "Multiclass MKL beside its published accuracies"
INTRODUCTION = (
    "Multiple kernel learning (MKL) learns an SVM together with a weight for each of several kernels. Li and others "
    "published its accuracy on standard datasets. This page repeats their protocol, and also asks whether the learned "
    "weights beat the plain mean of the same kernels."
)


class _PublishedAccuracy(NamedTuple):
    """A dataset's number of rows, and the published accuracy in % of l1 MC-MKL and of the best method on it."""

    rows: int
    l1: float
    best: float


_PUBLISHED = {
    "iris": _PublishedAccuracy(rows=150, l1=95.40, best=97.00),
    "wine": _PublishedAccuracy(rows=178, l1=98.61, best=99.63),
    "glass": _PublishedAccuracy(rows=214, l1=69.07, best=75.19),
    "vehicle": _PublishedAccuracy(rows=846, l1=74.96, best=81.57),
    "segment": _PublishedAccuracy(rows=2310, l1=96.98, best=97.62),
    "vowel": _PublishedAccuracy(rows=990, l1=98.27, best=98.83),
    "satimage": _PublishedAccuracy(rows=6435, l1=91.86, best=91.92),
}
_THEIR_PROTOCOL = (
    'The published figures are from J. Li and others, "Multi-Class Learning: From Theory to Algorithm", NeurIPS 2018: '
    "21 Gaussian kernels with kappa from 2^-9 to 2^11, 50 random 80/20 splits, and a regularisation parameter from "
    "2^-2 to 2^12 in 15 steps, chosen by 10-fold cross-validation."
)
_GUESSES = (
    "We have to guess that their parameter is our C, that their kernels are not normalised, and that they used all of "
    "each dataset's rows, with vowel's speakers mixed. They took the data from LIBSVM's collection, and their MC-MKL "
    "is another implementation, whose loss may differ from ours. Our splits are stratified."
)


def sections(results: Results) -> Iterator[Section]:
    by_dataset = weightings_by_dataset(results)
    if not any(group.weightings for group in by_dataset):
        yield Section(title="Findings", findings=["No accuracy has been measured."])
        return
    yield Section(
        title="Findings", findings=[*_against_published(results, by_dataset), *_against_baselines(by_dataset)]
    )
    yield Section(title="Accuracy", blocks=[_accuracy_table(results, by_dataset), _comparison_table(by_dataset)])
    config = results.config
    ours = (
        f"Ours: kernels {listing(results.configurations['kernel'].dropna().unique())}; "
        f"{listing(results.configurations['split'].dropna().unique())}, as many times as the table says; "
        f"feature_scaling={text(config['feature_scaling'])}; {_inner_folds(results)}."
    )
    yield Section(title="Protocol", findings=[_THEIR_PROTOCOL, ours, *selection_notes(by_dataset), _GUESSES, ROLES])


def _inner_folds(results: Results) -> str:
    """``10 inner folds, but 3 on satimage``."""
    own = {name: keys.get("inner_folds") for name, keys in (results.config.get("per_dataset") or {}).items()}
    others = listing(f"{count} on {name}" for name, count in own.items() if count and name in results.datasets)
    return f"{results.config['inner_folds']} inner folds{others and f', but {others}'}"


def _published(results: Results, group: DatasetWeightings) -> _PublishedAccuracy | None:
    """The published figures for the group's dataset, or for the one that it is a sample of."""
    name = shipped_datasets(results, _PUBLISHED, samples=True).get(group.dataset)
    return None if name is None else _PUBLISHED[name]


def _sample_size(results: Results, group: DatasetWeightings) -> str:
    """Our number of rows, if it is not that of the published dataset."""
    rows = results.datasets[group.dataset]["rows"]
    return f"{rows:,}" if (published := _published(results, group)) and rows != published.rows else ""


def _l1_weightings(group: DatasetWeightings) -> Iterator[Weighting]:
    """The weightings learned with norm 1, which correspond to the published l1 MC-MKL."""
    for weighting in group.weightings:
        if weighting.role == LEARNED and not weighting.summary["norm"] > 1 and weighting.summary["models"]:
            yield weighting


def _against_published(results: Results, by_dataset: list[DatasetWeightings]) -> Iterator[str]:
    known = [(group, published) for group in by_dataset if (published := _published(results, group))]
    records = [
        {**weighting.summary, "title": group.title, "published": published.l1 / 100}
        for group, published in known
        for weighting in _l1_weightings(group)
        if not _sample_size(results, group)
    ]
    if records:
        table = pd.DataFrame(records)
        excess = 100 * (table["accuracy"] - table["published"])
        each = ", ".join(
            f"{row['title']} {value:+z.1f}{cells.marks(row)}" for row, value in zip(records, excess, strict=True)
        )
        yield f"With norm 1, our accuracy less the published l1 MC-MKL's is, in points: {each}."
        if len(table := table.dropna(subset="accuracy_low")):
            held = table["published"].between(table["accuracy_low"], table["accuracy_high"]).sum()
            yield (
                f"Our 95% interval holds the published figure in {held} of {cells.counted(len(table), 'case')}. It "
                "allows for the splits sharing rows, so it is wide on small datasets: see the second table."
            )
    if sampled := [group.title for group, _ in known if _sample_size(results, group)]:
        yield f"Not comparable with the published figure, because we ran a sample of the rows: {listing(sampled)}."


def _against_baselines(by_dataset: list[DatasetWeightings]) -> Iterator[str]:
    comparisons = [comparison for group in by_dataset for comparison in group.comparisons]
    for learned, baseline in dict.fromkeys(
        (comparison.learned.name, comparison.baseline.name) for comparison in comparisons
    ):
        own = [
            comparison
            for comparison in comparisons
            if (comparison.learned.name, comparison.baseline.name) == (learned, baseline)
        ]
        ahead = sum(round(comparison.difference.value, TIE_DECIMALS) > 0 for comparison in own)
        verdicts = ", ".join(
            f"{verdict} on {count}" for verdict, count in Counter(each.verdict for each in own).items()
        )
        yield f"{learned} is ahead of {baseline} on {ahead} of {cells.counted(len(own), 'dataset')}: {verdicts}."


def _accuracy_table(results: Results, by_dataset: list[DatasetWeightings]) -> Table:
    names = list(dict.fromkeys(weighting.name for group in by_dataset for weighting in group.weightings))
    rows = []
    for group in by_dataset:
        ours = {weighting.name: cells.mean_score(weighting.summary) for weighting in group.weightings}
        _, l1, best = _published(results, group) or (0, nan, nan)
        title = group.title + (f" ({sample} rows)" if (sample := _sample_size(results, group)) else "")
        rows.append(
            {"dataset": title, "splits": str(group.summary["planned"].max())}
            | {name: ours.get(name, "not run") for name in names}
            | {"published l1": cells.number(l1), "published best": cells.number(best)}
        )
    caption = (
        "Accuracy, %: the mean (standard deviation) over splits. The published figures are of l1 MC-MKL and of the "
        f"best method on that dataset. {cells.legend(pd.concat([group.summary for group in by_dataset]))}"
    )
    return Table(name="accuracy", caption=caption.strip(), rows=rows, words=("dataset",))


def _comparison_table(by_dataset: list[DatasetWeightings]) -> Table:
    def interval(weighting: Weighting) -> str:
        return cells.interval(100 * weighting.summary["accuracy_low"], 100 * weighting.summary["accuracy_high"], ".1f")

    rows = [
        {"dataset": group.title, "weights": comparison.learned.name, "95% interval": interval(comparison.learned)}
        | comparison.cells()
        for group in by_dataset
        for comparison in group.comparisons
    ]
    caption = (
        "The learned weights' accuracy, and their lead in points on the same splits, with Nadeau and Bengio's 95% "
        "intervals. p is Holm-corrected within each dataset."
    )
    return Table(name="paired", caption=caption, rows=rows, words=("dataset", "weights", "against"))
