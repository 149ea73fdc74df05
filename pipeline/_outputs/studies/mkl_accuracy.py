"""Multiclass MKL's accuracy on the shipped datasets, beside that which Li and others publish."""

from collections import Counter
from collections.abc import Iterator
from math import nan

import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.labels import listing, text
from marginbench._outputs.html.blocks import Section, Table
from marginbench._outputs.studies.weighting import LEARNED, ROLES, Entrant, Field, fields, selection_notes
from marginbench._store.results import Results

TITLE = "Multiclass MKL beside its published accuracies"
# The dataset's rows, then accuracy, %, of l1 MC-MKL and of the best method in the published row.
_PUBLISHED = {
    "iris": (150, 95.40, 97.00),
    "wine": (178, 98.61, 99.63),
    "glass": (214, 69.07, 75.19),
    "vehicle": (846, 74.96, 81.57),
    "segment": (2310, 96.98, 97.62),
    "vowel": (990, 98.27, 98.83),
    "satimage": (6435, 91.86, 91.92),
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
    found = fields(results)
    if not any(field.entrants for field in found):
        yield Section(title="Findings", findings=["No accuracy has been measured."])
        return
    yield Section(title="Findings", findings=[*_against_published(results, found), *_against_baselines(found)])
    yield Section(title="Accuracy", blocks=[_accuracy_table(results, found), _duel_table(found)])
    config = results.config
    ours = (
        f"Ours: kernels {listing(results.configurations['kernel'].dropna().unique())}; "
        f"{listing(results.configurations['split'].dropna().unique())}, as many times as the table says; "
        f"feature_scaling={text(config['feature_scaling'])}; {config['inner_folds']} inner folds."
    )
    yield Section(title="Protocol", findings=[_THEIR_PROTOCOL, ours, *selection_notes(found), _GUESSES, ROLES])


def _sample(results: Results, field: Field) -> str:
    """Our number of rows, if it is not that of the published dataset."""
    rows = results.datasets[field.dataset]["rows"]
    return f"{rows:,}" if field.dataset in _PUBLISHED and rows != _PUBLISHED[field.dataset][0] else ""


def _sparse(field: Field) -> Iterator[Entrant]:
    """The entrants that stand for the published l1 MC-MKL."""
    for entrant in field.entrants:
        if entrant.role == LEARNED and not entrant.summary["norm"] > 1 and entrant.summary["models"]:
            yield entrant


def _against_published(results: Results, found: list[Field]) -> Iterator[str]:
    known = [field for field in found if field.dataset in _PUBLISHED]
    records = [
        {**entrant.summary, "title": field.title, "published": _PUBLISHED[field.dataset][1] / 100}
        for field in known
        for entrant in _sparse(field)
        if not _sample(results, field)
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
                f"Our 95% interval holds the published figure in {held} of {cells.counted(len(table), 'case')}. With "
                "few splits it is wide, so read it in the table."
            )
    if sampled := [field.title for field in known if _sample(results, field)]:
        yield f"Not comparable with the published figure, because we ran a sample of the rows: {listing(sampled)}."


def _against_baselines(found: list[Field]) -> Iterator[str]:
    duels = [duel for field in found for duel in field.duels]
    for learned, baseline in dict.fromkeys((duel.learned.name, duel.baseline.name) for duel in duels):
        own = [duel for duel in duels if (duel.learned.name, duel.baseline.name) == (learned, baseline)]
        ahead = sum(round(duel.difference.value, 12) > 0 for duel in own)
        verdicts = ", ".join(f"{verdict} on {count}" for verdict, count in Counter(d.verdict for d in own).items())
        yield f"{learned} is ahead of {baseline} on {ahead} of {cells.counted(len(own), 'dataset')}: {verdicts}."


def _accuracy_table(results: Results, found: list[Field]) -> Table:
    names = list(dict.fromkeys(entrant.name for field in found for entrant in field.entrants))
    rows = []
    for field in found:
        ours = {entrant.name: cells.accuracy(entrant.summary) for entrant in field.entrants}
        _, sparse, best = _PUBLISHED.get(field.dataset, (0, nan, nan))
        title = field.title + (f" ({sample} rows)" if (sample := _sample(results, field)) else "")
        rows.append(
            {"dataset": title, "splits": str(field.summary["planned"].max())}
            | {name: ours.get(name, "not run") for name in names}
            | {"published l1": cells.number(sparse), "published best": cells.number(best)}
        )
    caption = (
        "Accuracy, %: the mean (standard deviation) over splits. The published figures are of l1 MC-MKL and of the "
        f"best method on that dataset. {cells.legend(pd.concat([field.summary for field in found]))}"
    )
    return Table(name="accuracy", caption=caption.strip(), rows=rows, words=("dataset",))


def _duel_table(found: list[Field]) -> Table:
    def interval(entrant: Entrant) -> str:
        return cells.interval(100 * entrant.summary["accuracy_low"], 100 * entrant.summary["accuracy_high"], ".1f")

    rows = [
        {"dataset": field.title, "weights": duel.learned.name, "95% interval": interval(duel.learned)} | duel.cells()
        for field in found
        for duel in field.duels
    ]
    caption = (
        "The learned weights' accuracy, and their lead in points on the same splits, with Nadeau and Bengio's 95% "
        "intervals. p is Holm-corrected within each dataset."
    )
    return Table(name="paired", caption=caption, rows=rows, words=("dataset", "weights", "against"))
