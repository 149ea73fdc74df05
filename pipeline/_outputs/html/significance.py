"""The report's section on whether differences in the metric are real."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from marginbench._analysis import cells
from marginbench._analysis.comparisons import PairedComparison, paired_comparisons, shares_kernels, with_conditions
from marginbench._analysis.labels import data_name, listing
from marginbench._analysis.ranks import RankComparison, cliques, rank_comparisons, rankable
from marginbench._analysis.statistics import ALPHA, holm
from marginbench._outputs.html.blocks import MOST_ROWS, Plot, Section, Table, only_first
from marginbench._outputs.html.panels import MOST_LINES, label_height, panels, wrapped_labels
from marginbench._outputs.html.style import LABEL_POINTS, Palette
from marginbench._store.row_table import Rows
from marginbench.tasks._families._base.measure import Measure

_MOST_DIAGRAMS = 8
_BAR_SPACING = 0.075  # inches between the bars of a diagram
_NAME_INCHES = 2.1
_MOST_NAME_LINES = 3


def significance_section(
    compared: pd.DataFrame, paired: Sequence[PairedComparison], rows: Rows, palette: Palette, metric: Measure[Any]
) -> Section:
    """``compared`` comes from ``with_conditions``, and ``paired`` are its comparisons."""
    section = Section(title="Is the difference real?")
    section.blocks.extend(_paired_table("paired", paired, metric))
    if shares_kernels(compared):
        on_each = list(paired_comparisons(with_conditions(compared, by_kernel=True), rows, metric))
        section.blocks.extend(_paired_table("paired_by_kernel", on_each, metric, "Among methods on the same kernel. "))
    across = ranking_section(compared, palette, metric)
    section.findings.extend(across.findings)
    section.blocks.extend(across.blocks)
    return section


def ranking_section(compared: pd.DataFrame, palette: Palette, metric: Measure[Any]) -> Section:
    """The methods' ranks across datasets, and what they leave out."""
    section = Section(title="Ranks")
    if ranked := list(rank_comparisons(compared, metric)):
        section.findings.append(_rank_finding(ranked) + _left_out(ranked))
        section.blocks.extend([_diagrams(ranked, palette), _rank_table(ranked, metric)])
    done = {comparison.condition for comparison in ranked}
    if unranked := [own for own in rankable(compared, metric)["condition"].unique() if own not in done]:
        where = f" at {listing(unranked, 3)}" if any(unranked) else ""
        section.findings.append(
            f"There is no ranking across datasets{where}. That takes two methods that have finished, and given "
            "models, on the same two datasets."
        )
    return section


def _left_out(ranked: list[RankComparison]) -> str:
    """Sentences on the datasets and methods that any of the rankings leaves out."""
    some = "Some rankings leave" if len(ranked) > 1 else "The ranking leaves"
    datasets = dict.fromkeys(name for comparison in ranked for name in comparison.datasets_left_out)
    methods = dict.fromkeys(name for comparison in ranked for name in comparison.methods_left_out)
    reasons = (
        (datasets, "where not all the ranked methods have finished"),
        (methods, "for want of results on some of the ranked datasets"),
    )
    return "".join(f" {some} out {listing(names)}, {reason}." for names, reason in reasons if names)


def _paired_table(
    name: str, paired: Sequence[PairedComparison], metric: Measure[Any], scope: str = ""
) -> Iterator[Table]:
    if not (every := [(comparison.leader, other) for comparison in paired for other in comparison.others]):
        return
    rows = []
    for leader, other in every[:MOST_ROWS]:
        mean = other.difference.value
        verdict = "worse" if mean < 0 else "better"
        rows.append(
            {
                "data": data_name(leader),
                "leader": leader["method"] + cells.marks(leader),
                "rival": other.summary["method"] + cells.marks(other.summary),
                "difference": cells.score(mean, metric, "+"),
                "95% interval": cells.score_interval(*cells.difference_bounds(other.difference, metric), metric),
                "folds": str(other.n_folds),
                "p": cells.p_value(other.p_value),
                "verdict": verdict if other.p_value < ALPHA else "untested" if np.isnan(other.p_value) else "unclear",
            }
        )
    caption = (
        f"{scope}Each rival's {metric.title} less that of the leader on the same folds"
        f"{', in points' * metric.percent}, by the t-test with Nadeau and Bengio's correction. "
        "p has Holm's correction over all pairs of methods on that data; the intervals do not. "
        "Unclear does not mean equal. The leader was chosen on these test folds, so its own score is optimistic."
    )
    summary_rows = pd.DataFrame([own for leader, other in every[:MOST_ROWS] for own in (leader, other.summary)])
    caption = f"{caption} {cells.legend(summary_rows, measure=metric)}".strip()
    caption += only_first(MOST_ROWS, len(every), "pairs")
    yield Table(name=name, caption=caption, rows=rows, words=("data", "leader", "rival", "verdict"))


def _rank_finding(ranked: list[RankComparison]) -> str:
    corrected = holm([comparison.ranking.p_value for comparison in ranked])
    different = [comparison for comparison, p_value in zip(ranked, corrected, strict=True) if p_value < ALPHA]
    across = f"Across {max(comparison.n_datasets for comparison in ranked)} datasets, Friedman's test"
    across += f" (corrected for {len(ranked)} conditions)" if len(ranked) > 1 else ""
    if not different:
        return f"{across} finds no significant difference in how the methods rank."
    firsts = Counter(
        name
        for comparison in different
        for name, rank in zip(comparison.methods, comparison.ranking.ranks, strict=True)
        if rank == comparison.ranking.ranks.min()
    )
    if len(ranked) == 1:
        return f"{across} finds that the methods rank differently. The best mean rank: {listing(firsts)}."
    winners = listing(f"{name} in {count}" for name, count in firsts.most_common())
    return f"{across} finds that the methods rank differently in {len(different)}. The best mean rank: {winners}."


def _rank_table(ranked: list[RankComparison], metric: Measure[Any]) -> Table:
    rows = []
    for comparison in ranked:
        best, *_ = order = np.argsort(comparison.ranking.ranks, kind="stable")
        rows += [
            {
                "condition": comparison.condition,
                "method": comparison.methods[place],
                "mean rank": cells.number(comparison.ranking.ranks[place]),
                "p against the first": "" if place == best else cells.p_value(comparison.ranking.pairwise[best, place]),
                "Friedman's p": cells.p_value(comparison.ranking.p_value) if place == best else "",
                "datasets": str(comparison.n_datasets) if place == best else "",
            }
            for place in order
        ]
    caption = f"Mean ranks of {metric.title} across datasets. A fold that gave no model scores {metric.least:g}."
    caption += _left_out(ranked) + only_first(MOST_ROWS, len(rows), "rows")
    return Table(name="ranks", caption=caption, rows=rows[:MOST_ROWS], words=("condition", "method"))


def _diagrams(ranked: list[RankComparison], palette: Palette) -> Plot:
    shown = ranked[:_MOST_DIAGRAMS]
    titles = [
        f"{comparison.condition or 'all'} (Friedman's p {cells.p_value(comparison.ranking.p_value)})"
        for comparison in shown
    ]
    most = min(MOST_LINES, max(len(comparison.methods) for comparison in shown))
    names = list(dict.fromkeys(name for comparison in shown for name in comparison.methods))
    labels = wrapped_labels(names, _NAME_INCHES, LABEL_POINTS, _MOST_NAME_LINES)
    step = 0.05 + label_height(labels, LABEL_POINTS)
    most_bars = min(most, max(len(cliques(comparison.ranking)) for comparison in shown))
    height = step * (most + 0.3) + _BAR_SPACING * most_bars
    figure, axes = panels(titles, {}, columns=2, height=height, left=_NAME_INCHES + 0.15)
    for panel, comparison in zip(axes, shown, strict=True):
        _draw_diagram(panel, comparison, palette, dict(zip(names, labels, strict=True)), _BAR_SPACING / step)
    caption = (
        "Critical-difference diagrams of mean rank across datasets; 1 is best. A black bar joins methods that the "
        "Holm-corrected tests cannot tell apart. With few datasets they can tell very little apart."
    )
    caption += " Friedman's p is that of one condition, uncorrected for the others." if len(ranked) > 1 else ""
    caption += only_first(_MOST_DIAGRAMS, len(ranked), "conditions")
    caption += only_first(MOST_LINES, max(len(comparison.methods) for comparison in shown), "methods")
    return Plot(name="critical_difference", caption=caption, figure=figure)


def _draw_diagram(
    panel: Axes, comparison: RankComparison, palette: Palette, labels: Mapping[str, str], spacing: float
) -> None:
    """One critical-difference diagram: a line from each method's name down to its rank, and the cliques as bars.

    ``spacing`` is that of the bars, as a share of the distance between two names.
    """
    order = np.argsort(comparison.ranking.ranks, kind="stable")[:MOST_LINES][::-1]
    last = comparison.ranking.ranks[order[0]]
    bars = [(low, min(high, last)) for low, high in cliques(comparison.ranking) if low <= last]
    floor, start = -0.8 - spacing * len(bars), 1 - 0.05 * len(comparison.methods)
    for height, place in enumerate(order):
        rank = comparison.ranking.ranks[place]
        look = palette.look(comparison.formulations[place])
        panel.plot([start, rank, rank], [height, height, floor], **look, markevery=[1], linewidth=1)
    for level, (low, high) in enumerate(bars):
        panel.plot([low, high], [floor + spacing * (level + 1)] * 2, color="black", linewidth=2.5)
    panel.set_yticks(range(len(order)), [labels[comparison.methods[place]] for place in order])
    panel.set(xlim=(start, len(comparison.methods) + 0.1), ylim=(floor, len(order) - 0.5), xlabel="mean rank")
    panel.locator_params(axis="x", integer=True, nbins=5)
    panel.tick_params(axis="y", length=0)
    panel.spines["left"].set_visible(False)
    panel.grid(False)
