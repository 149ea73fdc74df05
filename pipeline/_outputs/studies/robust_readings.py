"""Which reading of the robust paper's protocol comes nearest to its figures, and whether any explains them."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.labels import groups, settings, text
from marginbench._analysis.summary import summarize
from marginbench._outputs.html.blocks import Section, Table
from marginbench._outputs.studies.paired import Folds, repeats_of
from marginbench._outputs.studies.robust_paper import CITATION, MODELS, Pair, components_agree, figures, pairs
from marginbench._store.results import Results

TITLE = "Readings of the robust paper's protocol"
_OPEN = ("noise_on", "components_from", "ties")
_ENOUGH = 0.9  # of the published figures inside our 95% intervals, for a reading to explain them


@dataclass(frozen=True, kw_only=True, eq=False)
class Reading:
    """One choice on each open point, with its published cells and ``robust_paper.figures`` of them."""

    labels: dict[str, str]
    pairs: list[Pair]
    figures: pd.DataFrame
    complete: bool

    @property
    def name(self) -> str:
        return settings(self.labels, _OPEN)

    @property
    def distance(self) -> float:
        return float(self.figures["excess"].abs().mean())

    @property
    def lead(self) -> float:
        """The robust model's mean lead over the ordinary one, in points."""
        means = self.figures.groupby("model")["accuracy"].mean().reindex(MODELS)
        return float(100 * (means["robust"] - means["ordinary"]))


def sections(results: Results) -> Iterator[Section]:
    summary = summarize(results)
    readings = sorted(_readings(summary), key=lambda reading: (not reading.complete, reading.distance))
    if not readings:
        yield Section(title="Findings", findings=["No result is at settings for which the paper gives a figure."])
        return
    yield Section(title="Findings", findings=list(_findings(readings)))
    yield Section(title="Distance from the paper", blocks=[_distance_table(readings)])
    yield Section(title="The nearest reading", blocks=[_cell_table(readings[0], Folds(results.rows), summary)])
    protocol = [
        f"The published figures are from {CITATION}. Each reading has {repeats_of(results.rows, 'repeat')}.",
        "noise_on is the part of each fold that gets noise. components_from is whether the kernel's components come "
        "from the training rows before or after their noise. ties is what a tie that includes the true class counts "
        "as: lowest takes the first class, and is the only one that a classifier could use.",
        f"A reading explains the paper if our 95% intervals (Nadeau and Bengio's) hold {_ENOUGH:.0%} of its figures. "
        "That is lenient: the intervals allow for new data, while the paper used the same rows as we do.",
        "The nearest reading is picked on the very figures that it is measured against, which flatters it.",
    ]
    yield Section(title="Protocol", findings=protocol)


def _readings(summary: pd.DataFrame) -> Iterator[Reading]:
    for own in groups(summary, _OPEN):
        found = [pair for pair in pairs(own) if pair.printed]
        if len(table := figures(found)):
            sides = [side for pair in found for side in (pair.robust, pair.ordinary) if side]
            complete = all(side["complete"] for side in sides)
            yield Reading(labels=own.iloc[0][list(_OPEN)].to_dict(), pairs=found, figures=table, complete=complete)


def _findings(readings: list[Reading]) -> Iterator[str]:
    nearest, table = readings[0], readings[0].figures
    if not (finished := [reading for reading in readings if reading.complete]):
        yield "No reading has a model for all its folds, so none is judged."
        return
    if table["accuracy_low"].notna().all():
        enough = [reading.name for reading in finished if reading.figures["covered"].mean() >= _ENOUGH]
        yield (
            f"Of {cells.counted(len(finished), 'finished reading')}, those that explain the paper's figures: "
            f"{'; '.join(enough) or 'none'}."
        )
    yield (
        f"The nearest is {nearest.name}, at a mean distance of {nearest.distance:.1f} points, and the furthest is at "
        f"{finished[-1].distance:.1f}. The nearest's intervals hold {table['covered'].sum()} of {len(table)} figures."
    )
    for name in _OPEN:
        least = {reading.labels[name]: reading.distance for reading in reversed(finished)}
        if len(least) > 1:
            ranked = sorted(least, key=least.__getitem__)
            yield f"The least distance for each {name}: {', '.join(f'{value} {least[value]:.1f}' for value in ranked)}."
    theirs = table.groupby("model")["printed"].mean().reindex(MODELS)
    if theirs.notna().all():
        yield (
            f"The robust model's mean lead is {theirs['robust'] - theirs['ordinary']:+.1f} points in the paper, and "
            f"{nearest.lead:+.1f} in the nearest reading. No reading's is above {max(r.lead for r in finished):+.1f}."
        )
    missed = [
        f"{dataset}, {model}: {len(own)} (mean {own['excess'].mean():+.1f})"
        for (dataset, model), own in table[~table["covered"] & table["accuracy_low"].notna()].groupby(
            ["dataset", "model"]
        )
    ]
    if missed:
        yield f"The figures that the nearest leaves unexplained, with ours less theirs in points: {'; '.join(missed)}."


def _distance_table(readings: list[Reading]) -> Table:
    datasets = list(dict.fromkeys(name for reading in readings for name in reading.figures["dataset"]))
    rows = []
    for reading in readings:
        table, agreeing = reading.figures, components_agree(reading.pairs)
        distances = table["excess"].abs().groupby(table["dataset"]).mean()
        rows.append(
            dict(zip(("noise on", "basis", "ties"), reading.labels.values(), strict=True))
            | {"mean": f"{reading.distance:.1f}" + "*" * (not reading.complete)}
            | {name: cells.number(distances.get(name), ".1f") for name in datasets}
            | {"most": f"{table['excess'].abs().max():.1f}", "held": f"{table['covered'].sum()}/{len(table)}"}
            | {"lead": cells.number(reading.lead, "+z.1f"), "S": f"{sum(agreeing)}/{len(agreeing)}" * bool(agreeing)}
        )
    caption = (
        "Absolute distance from the published accuracies, in points: the mean, the mean on each dataset, and the most. "
        "Basis is components_from. Held counts the figures inside our 95% intervals, lead is the robust model's over "
        "the ordinary one, and S counts the cells whose mean S rounds to the paper's."
    )
    caption += " * marks a reading with means over only some folds." * any(not each.complete for each in readings)
    return Table(name="readings", caption=caption, rows=rows, words=("noise on", "basis", "ties"))


def _cell_table(reading: Reading, folds: Folds, summary: pd.DataFrame) -> Table:
    rows = [
        {"dataset": pair.labels["dataset"], "noise": text(pair.labels["noise"]), "R_a": text(pair.labels["r_a"])}
        | {"robust": folds.over_repeats(pair.robust), "paper I": f"{pair.printed.robust:.2f}"}
        | {"ordinary": folds.over_repeats(pair.ordinary), "paper II": f"{pair.printed.ordinary:.2f}"}
        for pair in reading.pairs
        if pair.printed
    ]
    caption = f"Accuracy, %, with {reading.name}. Any brackets hold the standard deviation over repeats."
    return Table(name="nearest", caption=f"{caption} {cells.legend(summary)}".strip(), rows=rows, words=("dataset",))
