"""The report's section on whether differences in the metric are real."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from marginbench._analysis import cells
from marginbench._analysis.comparisons import (
    PairedComparison,
    RankComparison,
    cliques,
    paired_comparisons,
    rank_comparisons,
    with_conditions,
)
from marginbench._analysis.labels import label_aware, listing, text
from marginbench._analysis.statistics import ALPHA, holm
from marginbench._outputs.html.blocks import MOST_ROWS, Plot, Section, Table, only_first
from marginbench._outputs.html.style import MOST_LINES, Palette, panels, shorten
from marginbench._store.row_table import Rows
from marginbench.tasks._families._base.measure import Measure

_MOST_DIAGRAMS = 8
_BAR_SPACING = 0.4  # as a share of the distance between two methods' names


def significance_section(summary: pd.DataFrame, rows: Rows, palette: Palette, metric: Measure[Any]) -> Section:
    section = Section(title="Is the difference real?")
    summary = summary[~label_aware(summary)]
    if summary.empty:
        return section
    by_condition = with_conditions(summary)
    if paired := list(paired_comparisons(by_condition, rows, metric)):
        section.findings.append(_paired_finding(paired, metric))
        section.blocks.append(_paired_table(paired, metric))
    if ranked := list(rank_comparisons(by_condition, metric)):
        section.findings.append(_rank_finding(ranked))
        section.blocks.extend([_diagrams(ranked, palette), _rank_table(ranked, metric)])
    return section


def _paired_finding(paired: list[PairedComparison], metric: Measure[Any]) -> str:
    conclusive = [comparison for comparison in paired if comparison.leader_beats_all]
    others = [other for comparison in paired for other in comparison.others]
    beaten = sum(other.significantly_worse for other in others)
    scope = f"{cells.counted(len(paired), 'comparison')} on the same folds"
    if all(np.isnan(other.p_value) for other in others):
        return f"No difference in {metric.title} can be tested: that takes at least two folds or repeats."
    if conclusive:
        leaders = Counter(comparison.leader["formulation"] for comparison in conclusive).most_common()
        winners = listing(f"{name} in {count}" for name, count in leaders)
        return f"One method is significantly the best by {metric.title} in {len(conclusive)} of {scope}: {winners}."
    scope = f"any of the {scope}" if len(paired) > 1 else "the comparison on the same folds"
    return (
        f"No method is significantly better by {metric.title} than all its rivals in {scope}. "
        f"The leader is significantly ahead in {beaten:,} of {cells.counted(len(others), 'pair')}."
    )


def _paired_table(paired: list[PairedComparison], metric: Measure[Any]) -> Table:
    every = [(comparison.leader, other) for comparison in paired for other in comparison.others]
    rows = []
    for leader, other in every[:MOST_ROWS]:
        mean, margin = other.difference.value, other.difference.margin
        verdict = "worse" if mean < 0 else "better"
        rows.append(
            {
                "data": f"{text(leader['dataset'])} {leader['condition']}".strip(),
                "leader": leader["method"] + cells.marks(leader),
                "rival": other.summary["method"] + cells.marks(other.summary),
                "difference": cells.score(mean, metric, "+"),
                "95% interval": cells.score_interval(mean - margin, mean + margin, metric),
                "folds": str(other.n_folds),
                "p": cells.p_value(other.p_value),
                "verdict": verdict if other.p_value < ALPHA else "untested" if np.isnan(other.p_value) else "unclear",
            }
        )
    caption = (
        f"Each method's {metric.title} less that of the leader on the same folds{', in points' * metric.percent}, by "
        "the t-test with Nadeau and Bengio's correction. "
        "p has Holm's correction over all pairs of methods on that data; the intervals do not. "
        "Unclear does not mean equal. The leader was chosen on these test folds, so its own score is optimistic."
    )
    summary_rows = pd.DataFrame([own for leader, other in every[:MOST_ROWS] for own in (leader, other.summary)])
    caption = f"{caption} {cells.legend(summary_rows)}".strip() + only_first(MOST_ROWS, len(every), "pairs")
    return Table(name="paired", caption=caption, rows=rows, words=("data", "leader", "rival", "verdict"))


def _rank_finding(ranked: list[RankComparison]) -> str:
    corrected = holm([comparison.ranking.p_value for comparison in ranked])
    different = [comparison for comparison, p_value in zip(ranked, corrected, strict=True) if p_value < ALPHA]
    across = f"Across {max(comparison.n_datasets for comparison in ranked)} datasets, Friedman's test"
    across += f" (corrected for {len(ranked)} conditions)" if len(ranked) > 1 else ""
    if not different:
        return f"{across} finds no significant difference in how the methods rank."
    firsts = Counter(comparison.formulations[comparison.ranking.ranks.argmin()] for comparison in different)
    if len(ranked) == 1:
        return f"{across} finds that the methods rank differently; {text(next(iter(firsts)))} has the best mean rank."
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
    caption = (
        f"Mean ranks of {metric.title} across the finished datasets. A fold that gave no model scores {metric.least:g}."
    )
    caption += only_first(MOST_ROWS, len(rows), "rows")
    return Table(name="ranks", caption=caption, rows=rows[:MOST_ROWS], words=("condition", "method"))


def _diagrams(ranked: list[RankComparison], palette: Palette) -> Plot:
    shown = ranked[:_MOST_DIAGRAMS]
    titles = [
        f"{comparison.condition or 'all'} (Friedman's p {cells.p_value(comparison.ranking.p_value)})"
        for comparison in shown
    ]
    most = min(MOST_LINES, max(len(comparison.methods) for comparison in shown))
    figure, axes = panels(titles, {}, columns=2, height=0.3 + 0.19 * most, left=2.4)
    for panel, comparison in zip(axes, shown, strict=True):
        _draw_diagram(panel, comparison, palette)
    caption = (
        "Critical-difference diagrams of mean rank across datasets; 1 is best. A black bar joins methods that the "
        "Holm-corrected tests cannot tell apart. With few datasets they can tell very little apart."
    )
    caption += " Friedman's p is that of one condition, uncorrected for the others." if len(ranked) > 1 else ""
    caption += only_first(_MOST_DIAGRAMS, len(ranked), "conditions")
    caption += only_first(MOST_LINES, max(len(comparison.methods) for comparison in shown), "methods")
    return Plot(name="critical_difference", caption=caption, figure=figure)


def _draw_diagram(panel: Axes, comparison: RankComparison, palette: Palette) -> None:
    """One critical-difference diagram: a line from each method's name down to its rank, and the cliques as bars."""
    order = np.argsort(comparison.ranking.ranks, kind="stable")[:MOST_LINES][::-1]
    last = comparison.ranking.ranks[order[0]]
    bars = [(low, min(high, last)) for low, high in cliques(comparison.ranking) if low <= last]
    floor, start = -0.8 - _BAR_SPACING * len(bars), 1 - 0.05 * len(comparison.methods)
    for height, place in enumerate(order):
        rank = comparison.ranking.ranks[place]
        look = palette.look(comparison.formulations[place])
        panel.plot([start, rank, rank], [height, height, floor], **look, markevery=[1], linewidth=1)
    for level, (low, high) in enumerate(bars):
        panel.plot([low, high], [floor + _BAR_SPACING * (level + 1)] * 2, color="black", linewidth=2.5)
    panel.set_yticks(range(len(order)), [shorten(comparison.methods[place], 36) for place in order])
    panel.set(xlim=(start, len(comparison.methods) + 0.1), ylim=(floor, len(order) - 0.5), xlabel="mean rank")
    panel.locator_params(axis="x", integer=True, nbins=8)
    panel.tick_params(axis="y", length=0)
    panel.spines["left"].set_visible(False)
    panel.grid(False)
