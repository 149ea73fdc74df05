"""The sections shared by the pages on combining kernels: accuracy, scores by class, and the learned weights."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.labels import listing, text
from marginbench._outputs.html.blocks import Plot, Section, Table, only_first
from marginbench._outputs.html.panels import label_height, panels, wrapped_labels
from marginbench._outputs.html.style import LABEL_POINTS
from marginbench._outputs.studies.class_scores import SCORES, class_scores
from marginbench._outputs.studies.paired import marked, repeats_of
from marginbench._outputs.studies.weighting import (
    LEARNED,
    ROLES,
    SINGLE,
    DatasetWeightings,
    Weighting,
    selection_notes,
    weightings_by_dataset,
)
from marginbench._store.results import Results

_COLOURS = ("#3f90da", "#92dadd", "#ffa90e", "#717581", "#bd1f01", "#832db6", "#a96b59", "#b9ac70")
_MOST_BARS = 40
_NAME_INCHES = 1.45


def combination_sections(results: Results, *, by_class: bool, remarks: list[str]) -> Iterator[Section]:
    """Sections for each dataset, then the protocol, which starts with ``remarks``."""
    by_dataset = weightings_by_dataset(results)
    for number, group in enumerate(by_dataset, 1):
        if not (scored := [weighting for weighting in group.weightings if weighting.summary["models"]]):
            yield Section(title=group.title, findings=["No fold-solve has given a model."])
            continue
        classes = results.datasets[group.dataset]["class_names"]
        scores = {weighting: class_scores(weighting.folds["confusion"], len(classes)) for weighting in scored}
        weights = {weighting.name: _weight_shares(weighting) for weighting in scored if weighting.role == LEARNED}
        blocks: list[Table | Plot] = [_main_table(group, scores), _comparison_table(group)]
        if by_class:
            blocks += [_class_plot(scores, classes, f"classes_{number}"), _class_table(scores, classes)]
        if weights:
            blocks.append(_weight_plot(weights, f"weights_{number}"))
        yield Section(
            title=group.title, findings=[*_accuracy_findings(group), *_weight_findings(weights)], blocks=blocks
        )
    yield Section(
        title="Protocol", findings=[*remarks, *_dataset_notes(results, by_dataset), ROLES, *selection_notes(by_dataset)]
    )


def _accuracy_findings(group: DatasetWeightings) -> Iterator[str]:
    for weighting in group.weightings:
        if comparisons := [comparison for comparison in group.comparisons if comparison.learned is weighting]:
            parts = [
                f"{100 * comparison.difference.value:+z.1f} against {comparison.baseline.name} ({comparison.verdict})"
                for comparison in comparisons
            ]
            accuracy = marked(weighting.summary, f"{cells.percent(weighting.summary['accuracy'])}%")
            yield f"{weighting.name} reaches {accuracy}. In points, that is {', '.join(parts)}."
        if weighting.role == SINGLE and weighting.summary["models"] and weighting.picked_from > 1:
            yield (
                f"The best single kernel is {weighting.summary['kernel']}. It was picked from {weighting.picked_from} "
                "settings of kernel and C by accuracy on the test folds, which flatters it."
            )


def _weight_shares(weighting: Weighting) -> pd.DataFrame:
    """Each fold's weights as shares of their sum, so that all norms are on one scale."""
    weights = pd.DataFrame(list(weighting.folds["kernel_weights"]))
    return weights.div(weights.sum(axis=1), axis=0)


def _weight_findings(weights: dict[str, pd.DataFrame]) -> Iterator[str]:
    for name, shares in weights.items():
        means = shares.mean().sort_values(ascending=False, kind="stable")
        top = listing(f"{kernel} {share:.0%}" for kernel, share in means.head(3).items())
        used = (means >= 0.01).sum()
        yield f"{name} gives at least 1% of the weight to {used} of {len(means)} kernels, and most to {top}."


def _main_table(group: DatasetWeightings, scores: dict[Weighting, pd.DataFrame]) -> Table:
    rows = []
    for weighting in group.weightings:
        means = scores[weighting].mean() if weighting in scores else {}
        rows.append(
            {"weights": weighting.name, "accuracy, %": cells.mean_score(weighting.summary)}
            | {name: marked(weighting.summary, cells.number(means.get(name, np.nan), ".3f")) for name in ("F1", "MCC")}
            | {"C (folds)": weighting.chosen("c")}
        )
    caption = (
        "Accuracy is the mean (standard deviation) over folds. F1 and Matthews correlation (MCC) are of each class "
        f"against the rest over the pooled folds, averaged over classes. {cells.legend(group.summary)}"
    )
    return Table(name="accuracy", caption=caption.strip(), rows=rows, words=("weights",))


def _comparison_table(group: DatasetWeightings) -> Table:
    caption = "Accuracy in points, with Nadeau and Bengio's 95% interval. p is Holm-corrected over the table."
    return Table(
        name="paired", caption=caption, rows=[each.cells() for each in group.comparisons], words=("weights", "against")
    )


def _class_table(scores: dict[Weighting, pd.DataFrame], classes: list[str]) -> Table:
    def cell(own: pd.Series) -> str:
        return " / ".join(cells.number(100 * own[name], "z.0f") for name in SCORES) if own.notna().all() else ""

    rows = [
        {"class": name}
        | {weighting.name: marked(weighting.summary, cell(own.iloc[at])) for weighting, own in scores.items()}
        for at, name in enumerate(classes)
    ]
    caption = (
        "Accuracy / F1 / MCC of each class, times 100. A class's accuracy is the share of its rows that are right."
    )
    return Table(name="classes", caption=caption, rows=rows, words=("class",))


def _class_plot(scores: dict[Weighting, pd.DataFrame], classes: list[str], name: str) -> Plot:
    by_score = {
        score: pd.DataFrame({weighting.name: own[score].to_numpy() for weighting, own in scores.items()}, index=classes)
        for score in SCORES
    }
    return _bar_plot(by_score, name, "Each class against the rest, over the pooled folds.")


def _weight_plot(weights: dict[str, pd.DataFrame], name: str) -> Plot:
    means = pd.DataFrame({weighting: shares.mean() for weighting, shares in weights.items()})
    return _bar_plot({"share of the weight": means}, name, "Each kernel's share of the weight, as a mean over folds.")


def _bar_plot(frames: dict[str, pd.DataFrame], name: str, caption: str) -> Plot:
    """A panel for each frame, with a group of bars for each of its rows and a colour for each column."""
    first = next(iter(frames.values()))
    colours = dict(zip(first.columns, cycle(_COLOURS), strict=False))
    legend = {weighting: {"color": colour, "linewidth": 5} for weighting, colour in colours.items()}
    count, thickness = min(len(first), _MOST_BARS), 0.8 / len(colours)
    labels = wrapped_labels(list(first.index[:count]), _NAME_INCHES, LABEL_POINTS, most_lines=2)
    height = 0.4 + count * max(0.03 + label_height(labels, LABEL_POINTS), 0.06 * len(colours))
    figure, axes = panels(list(frames), legend, height=height, left=_NAME_INCHES + 0.2)
    for panel, frame in zip(axes, frames.values(), strict=True):
        for position, (weighting, colour) in enumerate(colours.items()):
            places = np.arange(count) - 0.4 + (position + 0.5) * thickness
            panel.barh(places, frame[weighting].head(count), height=thickness, color=colour)
        panel.set_yticks(range(count), labels)
        panel.set_ylim(count - 0.5, -0.5)
        panel.grid(axis="y", visible=False)
    return Plot(name=name, caption=caption + only_first(count, len(first), "rows"), figure=figure)


def _dataset_notes(results: Results, by_dataset: list[DatasetWeightings]) -> Iterator[str]:
    for dataset, group in {group.dataset: group for group in by_dataset}.items():
        about, own = results.datasets[dataset], results.rows[results.rows["dataset"] == dataset]
        # Quote only the note on sampling: the dataset's other notes may hold private paths.
        size = next((n for n in about["notes"] if n.startswith("a stratified sample")), f"{about['rows']:,} rows")
        yield (
            f"{text(dataset)}: {size}, in {len(about['class_names'])} classes; "
            f"{group.summary['split'].iloc[0]}, {repeats_of(own, 'repeat')}."
        )
