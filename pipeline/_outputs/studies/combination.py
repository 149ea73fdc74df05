"""What the pages on combining a dataset's kernels share: who wins, by class too, and which kernels get the weight."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.labels import listing, text
from marginbench._outputs.html.blocks import Plot, Section, Table, only_first
from marginbench._outputs.html.style import panels, shorten
from marginbench._outputs.studies.class_scores import SCORES, class_scores
from marginbench._outputs.studies.paired import marked, repeats_of
from marginbench._outputs.studies.weighting import LEARNED, ROLES, SINGLE, Entrant, Field, fields, selection_notes
from marginbench._store.results import Results

_COLOURS = ("#3f90da", "#92dadd", "#ffa90e", "#717581", "#bd1f01", "#832db6", "#a96b59", "#b9ac70")
_MOST_BARS = 40


def combination_sections(results: Results, *, by_class: bool, remarks: list[str]) -> Iterator[Section]:
    """Sections for each dataset, then the protocol, which starts with ``remarks``."""
    found = fields(results)
    for number, field in enumerate(found, 1):
        if not (scored := [entrant for entrant in field.entrants if entrant.summary["models"]]):
            yield Section(title=field.title, findings=["No fold-solve has given a model."])
            continue
        classes = results.datasets[field.dataset]["class_names"]
        scores = {entrant: class_scores(entrant.folds["confusion"], len(classes)) for entrant in scored}
        weights = {entrant.name: _shares(entrant) for entrant in scored if entrant.role == LEARNED}
        blocks: list[Table | Plot] = [_main_table(field, scores), _duel_table(field)]
        if by_class:
            blocks += [_class_plot(scores, classes, f"classes_{number}"), _class_table(scores, classes)]
        if weights:
            blocks.append(_weight_plot(weights, f"weights_{number}"))
        yield Section(title=field.title, findings=[*_verdicts(field), *_heaviest(weights)], blocks=blocks)
    yield Section(title="Protocol", findings=[*remarks, *_data(results, found), ROLES, *selection_notes(found)])


def _verdicts(field: Field) -> Iterator[str]:
    for entrant in field.entrants:
        if duels := [duel for duel in field.duels if duel.learned is entrant]:
            parts = [
                f"{100 * duel.difference.value:+z.1f} against {duel.baseline.name} ({duel.verdict})" for duel in duels
            ]
            accuracy = marked(entrant.summary, f"{cells.percent(entrant.summary['accuracy'])}%")
            yield f"{entrant.name} reaches {accuracy}. In points, that is {', '.join(parts)}."
        if entrant.role == SINGLE and entrant.summary["models"] and entrant.picked_from > 1:
            yield (
                f"The best single kernel is {entrant.summary['kernel']}. It was picked from {entrant.picked_from} "
                "settings of kernel and C by accuracy on the test folds, which flatters it."
            )


def _shares(entrant: Entrant) -> pd.DataFrame:
    """Each fold's weights as shares of their sum, so that all norms are on one scale."""
    weights = pd.DataFrame(list(entrant.folds["kernel_weights"]))
    return weights.div(weights.sum(axis=1), axis=0)


def _heaviest(weights: dict[str, pd.DataFrame]) -> Iterator[str]:
    for name, shares in weights.items():
        means = shares.mean().sort_values(ascending=False, kind="stable")
        top = listing(f"{kernel} {share:.0%}" for kernel, share in means.head(3).items())
        used = (means >= 0.01).sum()
        yield f"{name} gives at least 1% of the weight to {used} of {len(means)} kernels, and most to {top}."


def _main_table(field: Field, scores: dict[Entrant, pd.DataFrame]) -> Table:
    rows = []
    for entrant in field.entrants:
        means = scores[entrant].mean() if entrant in scores else {}
        rows.append(
            {"weights": entrant.name, "accuracy, %": cells.accuracy(entrant.summary)}
            | {name: marked(entrant.summary, cells.number(means.get(name, np.nan), ".3f")) for name in ("F1", "MCC")}
            | {"C (folds)": entrant.chosen("c")}
        )
    caption = (
        "Accuracy is the mean (standard deviation) over folds. F1 and Matthews correlation (MCC) are of each class "
        f"against the rest over the pooled folds, averaged over classes. {cells.legend(field.summary)}"
    )
    return Table(name="accuracy", caption=caption.strip(), rows=rows, words=("weights",))


def _duel_table(field: Field) -> Table:
    caption = "Accuracy in points, with Nadeau and Bengio's 95% interval. p is Holm-corrected over the table."
    return Table(name="paired", caption=caption, rows=[d.cells() for d in field.duels], words=("weights", "against"))


def _class_table(scores: dict[Entrant, pd.DataFrame], classes: list[str]) -> Table:
    def cell(own: pd.Series) -> str:
        return " / ".join(cells.number(100 * own[name], "z.0f") for name in SCORES) if own.notna().all() else ""

    rows = [
        {"class": name} | {entrant.name: marked(entrant.summary, cell(own.iloc[at])) for entrant, own in scores.items()}
        for at, name in enumerate(classes)
    ]
    caption = (
        "Accuracy / F1 / MCC of each class, times 100. A class's accuracy is the share of its rows that are right."
    )
    return Table(name="classes", caption=caption, rows=rows, words=("class",))


def _class_plot(scores: dict[Entrant, pd.DataFrame], classes: list[str], name: str) -> Plot:
    by_score = {
        score: pd.DataFrame({entrant.name: own[score].to_numpy() for entrant, own in scores.items()}, index=classes)
        for score in SCORES
    }
    return _bars(by_score, name, "Each class against the rest, over the pooled folds.")


def _weight_plot(weights: dict[str, pd.DataFrame], name: str) -> Plot:
    means = pd.DataFrame({entrant: shares.mean() for entrant, shares in weights.items()})
    return _bars({"share of the weight": means}, name, "Each kernel's share of the weight, as a mean over folds.")


def _bars(frames: dict[str, pd.DataFrame], name: str, caption: str) -> Plot:
    """A panel for each frame, with a group of bars for each of its rows and a colour for each column."""
    first = next(iter(frames.values()))
    colours = dict(zip(first.columns, cycle(_COLOURS), strict=False))
    legend = {entrant: {"color": colour, "linewidth": 5} for entrant, colour in colours.items()}
    count, thickness = min(len(first), _MOST_BARS), 0.8 / len(colours)
    figure, axes = panels(list(frames), legend, height=0.4 + count * max(0.17, 0.06 * len(colours)), left=1.55)
    for panel, frame in zip(axes, frames.values(), strict=True):
        for position, (entrant, colour) in enumerate(colours.items()):
            places = np.arange(count) - 0.4 + (position + 0.5) * thickness
            panel.barh(places, frame[entrant].head(count), height=thickness, color=colour)
        panel.set_yticks(range(count), [shorten(label, 24) for label in frame.index[:count]])
        panel.set_ylim(count - 0.5, -0.5)
        panel.grid(axis="y", visible=False)
    return Plot(name=name, caption=caption + only_first(count, len(first), "rows"), figure=figure)


def _data(results: Results, found: list[Field]) -> Iterator[str]:
    for dataset, field in {field.dataset: field for field in found}.items():
        about, own = results.datasets[dataset], results.rows[results.rows["dataset"] == dataset]
        # The other notes may hold paths.
        size = next((n for n in about["notes"] if n.startswith("a stratified sample")), f"{about['rows']:,} rows")
        yield (
            f"{text(dataset)}: {size}, in {len(about['class_names'])} classes; "
            f"{field.summary['split'].iloc[0]}, {repeats_of(own, 'repeat')}."
        )
