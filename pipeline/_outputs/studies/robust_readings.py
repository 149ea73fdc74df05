"""Which reading of the robust paper's protocol comes nearest to its figures, and whether any explains them."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.labels import groups, settings, text
from marginbench._analysis.summary import summarize
from marginbench._outputs.html.blocks import Section, Table
from marginbench._outputs.studies.paired import FoldResults, repeats_of
from marginbench._outputs.studies.robust_paper import (
    BACKGROUND,
    CITATION,
    MODELS,
    RobustOrdinaryPair,
    components_agree,
    published_accuracies,
    robust_ordinary_pairs,
)
from marginbench._store.results import Results

TITLE = "Readings of Zhong and Fukushima's protocol"
INTRODUCTION = BACKGROUND + (
    " Their paper leaves open which rows get noise (noise_on), which rows the components come from (components_from), "
    "and how tied scores count (ties). A reading is one answer to all three, and this page asks whether any gives "
    "their accuracies."
)
_UNSTATED_SETTINGS = ("noise_on", "components_from", "ties")
# A variant explains the paper if our 95% intervals hold this share of the published accuracies.
_LEAST_COVERAGE = 0.9


@dataclass(frozen=True, kw_only=True, eq=False)
class ProtocolVariant:
    """One choice of the settings that the paper does not state, which the page calls a reading, with its results.

    ``accuracies`` is ``published_accuracies(pairs)``. ``complete`` says whether every fold gave a model.
    """

    labels: dict[str, str]
    pairs: list[RobustOrdinaryPair]
    accuracies: pd.DataFrame
    complete: bool

    @property
    def name(self) -> str:
        return settings(self.labels, _UNSTATED_SETTINGS)

    @property
    def distance(self) -> float:
        """The mean absolute difference from the published accuracies, in percentage points."""
        return float(self.accuracies["excess"].abs().mean())

    @property
    def lead(self) -> float:
        """The robust model's mean lead over the ordinary one, in points."""
        means = self.accuracies.groupby("model")["accuracy"].mean().reindex(MODELS)
        return float(100 * (means["robust"] - means["ordinary"]))


def sections(results: Results) -> Iterator[Section]:
    summary = summarize(results)
    variants = sorted(_variants(summary, results), key=lambda variant: (not variant.complete, variant.distance))
    if not variants:
        yield Section(title="Findings", findings=["No result is at settings for which the paper gives a figure."])
        return
    yield Section(title="Findings", findings=list(_findings(variants)))
    yield Section(title="Distance from the paper", blocks=[_distance_table(variants)])
    yield Section(title="The nearest reading", blocks=[_cell_table(variants[0], FoldResults(results.rows), summary)])
    protocol = [
        f"The published figures are from {CITATION}. Each reading has {repeats_of(results.rows, 'repeat')}.",
        "noise_on is the part of each fold that gets noise. components_from is whether the kernel's components come "
        "from the training rows before or after their noise. ties is what a tie that includes the true class counts "
        "as: lowest takes the first class, and is the only one that a classifier could use.",
        f"A reading explains the paper if our 95% intervals (Nadeau and Bengio's) hold {_LEAST_COVERAGE:.0%} of its "
        "figures. That is lenient: the intervals allow for new data, while the paper used the same rows as we do.",
        "The nearest reading is picked on the very figures that it is measured against, which flatters it.",
    ]
    yield Section(title="Protocol", findings=protocol)


def _variants(summary: pd.DataFrame, results: Results) -> Iterator[ProtocolVariant]:
    for own in groups(summary, _UNSTATED_SETTINGS):
        found = [pair for pair in robust_ordinary_pairs(own, results) if pair.published]
        if len(table := published_accuracies(found)):
            sides = [side for pair in found for side in (pair.robust, pair.ordinary) if side]
            complete = all(side["complete"] for side in sides)
            yield ProtocolVariant(
                labels=own.iloc[0][list(_UNSTATED_SETTINGS)].to_dict(), pairs=found, accuracies=table, complete=complete
            )


def _findings(variants: list[ProtocolVariant]) -> Iterator[str]:
    nearest, table = variants[0], variants[0].accuracies
    if not (finished := [variant for variant in variants if variant.complete]):
        yield "No reading has a model for all its folds, so none is judged."
        return
    if table["accuracy_low"].notna().all():
        enough = [variant.name for variant in finished if variant.accuracies["covered"].mean() >= _LEAST_COVERAGE]
        yield (
            f"Of {cells.counted(len(finished), 'finished reading')}, those that explain the paper's figures: "
            f"{'; '.join(enough) or 'none'}."
        )
    yield (
        f"The nearest is {nearest.name}, at a mean distance of {nearest.distance:.1f} points, and the furthest is at "
        f"{finished[-1].distance:.1f}. The nearest's intervals hold {table['covered'].sum()} of {len(table)} figures."
    )
    for name in _UNSTATED_SETTINGS:
        least = {variant.labels[name]: variant.distance for variant in reversed(finished)}
        if len(least) > 1:
            ranked = sorted(least, key=least.__getitem__)
            yield f"The least distance for each {name}: {', '.join(f'{value} {least[value]:.1f}' for value in ranked)}."
    theirs = table.groupby("model")["published"].mean().reindex(MODELS)
    if theirs.notna().all():
        yield (
            f"The robust model's mean lead is {theirs['robust'] - theirs['ordinary']:+.1f} points in the paper, and "
            f"{nearest.lead:+.1f} in the nearest reading. "
            f"No reading's is above {max(each.lead for each in finished):+.1f}."
        )
    missed = [
        f"{dataset}, {model}: {len(own)} (mean {own['excess'].mean():+.1f})"
        for (dataset, model), own in table[~table["covered"] & table["accuracy_low"].notna()].groupby(
            ["dataset", "model"]
        )
    ]
    if missed:
        yield f"The figures that the nearest leaves unexplained, with ours less theirs in points: {'; '.join(missed)}."


def _distance_table(variants: list[ProtocolVariant]) -> Table:
    datasets = list(dict.fromkeys(name for variant in variants for name in variant.accuracies["dataset"]))
    rows = []
    for variant in variants:
        table, agreeing = variant.accuracies, components_agree(variant.pairs)
        distances = table["excess"].abs().groupby(table["dataset"]).mean()
        rows.append(
            dict(zip(("noise on", "basis", "ties"), variant.labels.values(), strict=True))
            | {"mean": f"{variant.distance:.1f}" + "*" * (not variant.complete)}
            | {name: cells.number(distances.get(name), ".1f") for name in datasets}
            | {"most": f"{table['excess'].abs().max():.1f}", "held": f"{table['covered'].sum()}/{len(table)}"}
            | {"lead": cells.number(variant.lead, "+z.1f"), "S": f"{sum(agreeing)}/{len(agreeing)}" * bool(agreeing)}
        )
    caption = (
        "Absolute distance from the published accuracies, in points: the mean, the mean on each dataset, and the most. "
        "Basis is components_from. Held counts the figures inside our 95% intervals, lead is the robust model's over "
        "the ordinary one, and S counts the cells whose mean S rounds to the paper's."
    )
    caption += " * marks a reading with means over only some folds." * any(not each.complete for each in variants)
    return Table(name="readings", caption=caption, rows=rows, words=("noise on", "basis", "ties"))


def _cell_table(variant: ProtocolVariant, folds: FoldResults, summary: pd.DataFrame) -> Table:
    rows = [
        {"dataset": pair.labels["dataset"], "noise": text(pair.labels["noise"]), "R_a": text(pair.labels["r_a"])}
        | {"robust": folds.over_repeats(pair.robust), "paper I": f"{pair.published.robust:.2f}"}
        | {"ordinary": folds.over_repeats(pair.ordinary), "paper II": f"{pair.published.ordinary:.2f}"}
        for pair in variant.pairs
        if pair.published
    ]
    caption = f"Accuracy, %, with {variant.name}. Any brackets hold the standard deviation over repeats."
    return Table(name="nearest", caption=f"{caption} {cells.legend(summary)}".strip(), rows=rows, words=("dataset",))
