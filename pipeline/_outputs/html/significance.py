"""The report's section on whether differences in accuracy are real."""

from collections import Counter

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from marginbench._analysis import cells
from marginbench._analysis.comparisons import Contest, League, cliques, contests, leagues, like_with_like
from marginbench._analysis.labels import listing, text
from marginbench._analysis.statistics import ALPHA, holm
from marginbench._outputs.html.blocks import MOST_ROWS, Plot, Section, Table, only_first
from marginbench._outputs.html.style import MOST_LINES, Palette, panels, shorten

_MOST_DIAGRAMS = 8


def significance_section(summary: pd.DataFrame, rows: pd.DataFrame, palette: Palette) -> Section:
    section = Section(title="Is the difference real?")
    if summary.empty:
        return section
    entries = like_with_like(summary)
    if paired := list(contests(entries, rows)):
        section.findings.append(_leaders(paired))
        section.blocks.append(_paired_table(paired))
    if ranked := list(leagues(entries)):
        section.findings.append(_ranks(ranked))
        section.blocks.extend([_diagrams(ranked, palette), _rank_table(ranked)])
    return section


def _leaders(paired: list[Contest]) -> str:
    decided = [contest for contest in paired if contest.decided]
    rivals = [rival for contest in paired for rival in contest.rivals]
    beaten = sum(rival.p_value < ALPHA and rival.difference.value < 0 for rival in rivals)
    scope = f"{cells.counted(len(paired), 'comparison')} on the same folds"
    if all(np.isnan(rival.p_value) for rival in rivals):
        return "No difference in accuracy can be tested: that takes at least two folds or repeats."
    if decided:
        leaders = Counter(contest.leader["formulation"] for contest in decided).most_common()
        winners = listing(f"{name} in {count}" for name, count in leaders)
        return f"One method is significantly the most accurate in {len(decided)} of {scope}: {winners}."
    scope = f"any of the {scope}" if len(paired) > 1 else "the comparison on the same folds"
    return (
        f"No method is significantly more accurate than all its rivals in {scope}. "
        f"The leader is significantly ahead in {beaten:,} of {cells.counted(len(rivals), 'pair')}."
    )


def _paired_table(paired: list[Contest]) -> Table:
    every = [(contest.leader, rival) for contest in paired for rival in contest.rivals]
    rows = []
    for leader, rival in every[:MOST_ROWS]:
        mean, margin = 100 * rival.difference.value, 100 * rival.difference.margin
        verdict = "worse" if mean < 0 else "better"
        rows.append(
            {
                "data": f"{text(leader['dataset'])} {leader['condition']}".strip(),
                "leader": leader["method"] + cells.marks(leader),
                "rival": rival.summary["method"] + cells.marks(rival.summary),
                "difference": cells.number(round(mean, 1) + 0.0, "+.1f"),
                "95% interval": cells.interval(mean - margin, mean + margin, ".1f"),
                "folds": str(rival.pairs),
                "p": cells.p_value(rival.p_value),
                "verdict": verdict if rival.p_value < ALPHA else "untested" if np.isnan(rival.p_value) else "unclear",
            }
        )
    caption = (
        "Each method's accuracy less that of the leader on the same folds, in points, by the t-test with Nadeau and "
        "Bengio's correction. p has Holm's correction over all pairs of methods on that data; the intervals do not. "
        "Unclear does not mean equal. The leader was chosen on these test folds, so its own accuracy is optimistic."
    )
    entrants = pd.DataFrame([own for leader, rival in every[:MOST_ROWS] for own in (leader, rival.summary)])
    caption = f"{caption} {cells.legend(entrants)}".strip() + only_first(MOST_ROWS, len(every), "pairs")
    return Table(name="paired", caption=caption, rows=rows, words=("data", "leader", "rival", "verdict"))


def _ranks(ranked: list[League]) -> str:
    corrected = holm([league.ranking.p_value for league in ranked])
    different = [league for league, p_value in zip(ranked, corrected, strict=True) if p_value < ALPHA]
    across = f"Across {max(league.datasets for league in ranked)} datasets, Friedman's test"
    across += f" (corrected for {len(ranked)} conditions)" if len(ranked) > 1 else ""
    if not different:
        return f"{across} finds no significant difference in how the methods rank."
    firsts = Counter(league.formulations[league.ranking.ranks.argmin()] for league in different)
    if len(ranked) == 1:
        return f"{across} finds that the methods rank differently; {text(next(iter(firsts)))} has the best mean rank."
    winners = listing(f"{name} in {count}" for name, count in firsts.most_common())
    return f"{across} finds that the methods rank differently in {len(different)}. The best mean rank: {winners}."


def _rank_table(ranked: list[League]) -> Table:
    rows = []
    for league in ranked:
        best, *_ = order = np.argsort(league.ranking.ranks, kind="stable")
        rows += [
            {
                "condition": league.condition,
                "method": league.methods[place],
                "mean rank": cells.number(league.ranking.ranks[place]),
                "p against the first": "" if place == best else cells.p_value(league.ranking.pairwise[best, place]),
                "Friedman's p": cells.p_value(league.ranking.p_value) if place == best else "",
                "datasets": str(league.datasets) if place == best else "",
            }
            for place in order
        ]
    caption = "Mean ranks of accuracy across the finished datasets. A fold that gave no model scores zero."
    caption += only_first(MOST_ROWS, len(rows), "rows")
    return Table(name="ranks", caption=caption, rows=rows[:MOST_ROWS], words=("condition", "method"))


def _diagrams(ranked: list[League], palette: Palette) -> Plot:
    shown = ranked[:_MOST_DIAGRAMS]
    titles = [f"{league.condition or 'all'} (Friedman's p {cells.p_value(league.ranking.p_value)})" for league in shown]
    most = min(MOST_LINES, max(len(league.methods) for league in shown))
    figure, axes = panels(titles, {}, columns=2, height=0.3 + 0.19 * most, left=2.4)
    for panel, league in zip(axes, shown, strict=True):
        _draw_diagram(panel, league, palette)
    caption = (
        "Critical-difference diagrams of mean rank across datasets; 1 is best. A black bar joins methods that the "
        "Holm-corrected tests cannot tell apart. With few datasets they can tell very little apart."
    )
    caption += " Friedman's p is that of one condition, uncorrected for the others." if len(ranked) > 1 else ""
    caption += only_first(_MOST_DIAGRAMS, len(ranked), "conditions")
    caption += only_first(MOST_LINES, max(len(league.methods) for league in shown), "methods")
    return Plot(name="critical_difference", caption=caption, figure=figure)


def _draw_diagram(panel: Axes, league: League, palette: Palette) -> None:
    """The rank axis at the foot, a leader line from each method's name down to it, and the bars just above it."""
    order = np.argsort(league.ranking.ranks, kind="stable")[:MOST_LINES][::-1]
    last = league.ranking.ranks[order[0]]
    bars = [(low, min(high, last)) for low, high in cliques(league.ranking) if low <= last]
    floor, start = -0.8 - 0.4 * len(bars), 1 - 0.05 * len(league.methods)
    for height, place in enumerate(order):
        rank = league.ranking.ranks[place]
        look = palette.look(league.formulations[place])
        panel.plot([start, rank, rank], [height, height, floor], **look, markevery=[1], linewidth=1)
    for level, (low, high) in enumerate(bars):
        panel.plot([low, high], [floor + 0.4 * (level + 1)] * 2, color="black", linewidth=2.5)
    panel.set_yticks(range(len(order)), [shorten(league.methods[place], 36) for place in order])
    panel.set(xlim=(start, len(league.methods) + 0.1), ylim=(floor, len(order) - 0.5), xlabel="mean rank")
    panel.locator_params(axis="x", integer=True, nbins=8)
    panel.tick_params(axis="y", length=0)
    panel.spines["left"].set_visible(False)
    panel.grid(False)
