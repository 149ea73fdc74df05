"""The report's comparisons: which method is best, whether its lead is real, and the ranks across datasets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from marginbench._analysis.comparisons import PairedComparison, paired_comparisons, shares_kernels, with_conditions
from marginbench._analysis.labels import data_name
from marginbench._analysis.pairing import Verdict
from marginbench._analysis.ranks import RankComparison, claims_across_conditions, rank_comparisons, rankable
from marginbench._outputs import cells
from marginbench._outputs.answer import answer_table, largest_class_findings, leader_findings
from marginbench._outputs.html.figures import MOST_LINES, Palette, PanelFigure, Plot, Section, label_height, name_rows
from marginbench._outputs.shortening import wrapped
from marginbench._outputs.text_table import MOST_ROWS, Table, only_first
from marginbench._store.results import Results
from marginbench.tasks._common.wording import listing
from marginbench.tasks._declarations.measures import LOSSES, Measure

_MCNEMAR = "McNemar's test"
_MOST_DIAGRAMS = 8
_MOST_CLAIMS = 3
_NAME_COLUMNS = 32
_MOST_NAME_LINES = 3
_OF_THE_RIVAL = {Verdict.REAL: "worse", Verdict.REVERSED: "better"}


def best_section(results: Results, compared: pd.DataFrame, comparisons: Sequence[PairedComparison]) -> Section:
    """The answer at the top of the report. ``comparisons`` are those of the summary ``compared``."""
    metric, shown = results.metric, comparisons[:MOST_ROWS]
    section = Section(title=f"Which method has the best {metric.title}?")
    if not comparisons:
        return section
    section.findings.extend([*largest_class_findings(comparisons, metric), *leader_findings(comparisons, metric)])
    places = compared.groupby(["data", "condition"], sort=False)[metric.name].count()
    if len(unscored := places[places == 0].index.to_frame()):
        section.findings.append(f"No method has a score on {listing(map(data_name, unscored.to_dict('records')))}.")
    table = answer_table(shown, results.equivalence)
    named = [comparison.leader for comparison in shown] + [each.others[0].summary for each in shown if each.others]
    notes = [
        table.caption,
        f"Close rivals are not significantly worse. {cells.CLOSE_PROMISE}" * ("close rivals" in table.header),
        "A method that lacks some folds cannot be the best, unless all do." * (not compared["complete"].all()),
        cells.legend(pd.DataFrame(named), measure=metric),
    ]
    caption = " ".join(filter(None, notes)) + only_first(MOST_ROWS, len(comparisons), "comparisons")
    section.blocks.append(replace(table, caption=caption))
    return section


def significance_section(
    results: Results, compared: pd.DataFrame, paired: Sequence[PairedComparison], palette: Palette
) -> Section:
    """The tests behind the answer. ``paired`` are the comparisons of the summary ``compared``."""
    section, metric = Section(title="Is the difference real?"), results.metric
    section.blocks.extend(_paired_table("paired", paired, metric))
    if shares_kernels(compared):
        by_kernel = with_conditions(compared, metric, by_kernel=True)
        on_each = list(paired_comparisons(by_kernel, results.table, metric, results.equivalence))
        section.blocks.extend(_paired_table("paired_by_kernel", on_each, metric, "Among methods on the same kernel. "))
    across = ranking_section(compared, palette, metric)
    section.findings.extend(across.findings)
    section.blocks.extend(across.blocks)
    return section


def ranking_section(compared: pd.DataFrame, palette: Palette, metric: Measure) -> Section:
    """The methods' ranks across datasets, and what they leave out."""
    section = Section(title="Ranks")
    if ranked := list(rank_comparisons(compared, metric)):
        section.findings.append(_rank_finding(ranked) + _left_out(ranked))
        section.blocks.extend([_diagrams(ranked, palette), _rank_table(ranked, metric)])
    done = {comparison.condition for comparison in ranked}
    if unranked := [name for name in rankable(compared, metric)["condition"].unique() if name not in done]:
        where = f" at {listing(unranked, 3)}" if any(unranked) else ""
        section.findings.append(
            f"There is no ranking across datasets{where}. That takes two methods that have finished, and given "
            "models, on the same two datasets. Equal data under several names count once."
        )
    return section


def _left_out(ranked: list[RankComparison]) -> str:
    """A sentence on the datasets and methods that any of the rankings leaves out."""
    return cells.left_out_of_ranks(dict.fromkeys(name for comparison in ranked for name in comparison.left_out))


def _paired_table(name: str, paired: Sequence[PairedComparison], metric: Measure, scope: str = "") -> Iterator[Table]:
    if not (every := [(comparison.leader, other) for comparison in paired for other in comparison.others]):
        return
    rows = [
        {
            "data": data_name(leader),
            "leader": leader["method"] + cells.marks(leader),
            "rival": other.summary["method"] + cells.marks(other.summary),
            "difference": cells.score(other.difference.value, metric, "+"),
            "95% interval": cells.score_interval(*cells.difference_bounds(other.difference, metric), metric),
            "folds": str(other.n_folds),
            "p alone": cells.p_value(other.difference.p_value()),
            "p": cells.p_value(other.p_value),
            "verdict": _OF_THE_RIVAL.get(other.verdict, other.verdict),
        }
        for leader, other in every[:MOST_ROWS]
    ]
    caption = (
        f"{scope}Each rival's {metric.title} less that of the leader on the same folds"
        f"{', in points' * metric.percent}, by the t-test with Nadeau and Bengio's correction, or on a fixed test set "
        f"by {'a t-test' if metric in LOSSES else _MCNEMAR} of its rows. The leader's lead is real if every p "
        "alone is below 0.05. The verdict on one rival goes by p, which has Holm's correction over the rivals; the "
        "intervals do not. Unclear does not mean equal."
    )
    summary_rows = pd.DataFrame([row for leader, other in every[:MOST_ROWS] for row in (leader, other.summary)])
    caption = f"{caption} {cells.legend(summary_rows, measure=metric)}".strip()
    caption += only_first(MOST_ROWS, len(every), "pairs")
    yield Table(name=name, caption=caption, rows=rows, words=("data", "leader", "rival", "verdict"))


def _rank_finding(ranked: list[RankComparison]) -> str:
    """The two claims of one dataset's answer, each with Holm's correction over the conditions."""
    across = f"Across {max(comparison.n_datasets for comparison in ranked)} datasets, Wilcoxon's tests on pairs"
    across += f" (corrected for {len(ranked)} conditions)" * (len(ranked) > 1)
    claims = [
        f"{comparison.methods[0]} beats {'every other method' if all_ else listing(comparison.behind)}"
        + f" at {comparison.condition}" * bool(comparison.condition)
        for comparison, all_, some in zip(ranked, *claims_across_conditions(ranked), strict=True)
        if all_ or some
    ]
    if not claims:
        return f"{across} find no method significantly behind the one with the best mean rank."
    return f"{across} find that {listing(claims, _MOST_CLAIMS, '; ')}."


def _rank_table(ranked: list[RankComparison], metric: Measure) -> Table:
    rows = [
        {
            "condition": comparison.condition,
            "method": name,
            "mean rank": cells.number(rank),
            "p alone": cells.p_value(alone),
            "p against the first": cells.p_value(p_value),
            "datasets": str(comparison.n_datasets) if name == comparison.methods[0] else "",
        }
        for comparison in ranked
        for name, rank, alone, p_value in zip(
            comparison.methods,
            comparison.ranks,
            [np.nan, *comparison.p_values],
            [np.nan, *comparison.corrected_p_values],
            strict=True,
        )
    ]
    caption = (
        f"Mean ranks of {metric.title} across datasets. A fold that gave no model scores {metric.worst:.3g}. Each p is "
        "of Wilcoxon's test that the first is ahead, alone and then with Holm's correction over its rivals."
    )
    caption += _left_out(ranked) + only_first(MOST_ROWS, len(rows), "rows")
    return Table(name="ranks", caption=caption, rows=rows[:MOST_ROWS], words=("condition", "method"))


def _diagrams(ranked: list[RankComparison], palette: Palette) -> Plot:
    shown = ranked[:_MOST_DIAGRAMS]
    titles = [comparison.condition or "all" for comparison in shown]
    most = max(len(comparison.methods) for comparison in shown)
    labels = wrapped((name for comparison in shown for name in comparison.methods), _NAME_COLUMNS, _MOST_NAME_LINES)
    height = (0.05 + label_height(labels.values())) * (min(most, MOST_LINES) + 0.8)
    figure = PanelFigure(titles, {}, columns=2, height=height)
    for panel, comparison in zip(figure.axes, shown, strict=True):
        _draw_diagram(panel, comparison, palette, labels)
    caption = (
        "Mean rank across datasets; 1 is best. Black dots on one bar mark the first and the methods that are not "
        "significantly behind it. With few datasets the tests can tell very little apart."
    )
    caption += only_first(_MOST_DIAGRAMS, len(ranked), "conditions") + only_first(MOST_LINES, most, "methods")
    return Plot(name="critical_difference", caption=caption, figure=figure)


def _draw_diagram(panel: Axes, comparison: RankComparison, palette: Palette, labels: Mapping[str, str]) -> None:
    """A line from each method's name down to its rank, and a bar for the first and its close rivals."""
    order, behind = range(min(len(comparison.methods), MOST_LINES))[::-1], set(comparison.behind)
    floor, start = -1.0, 1 - 0.05 * len(comparison.methods)
    for height, place in enumerate(order):
        rank, look = comparison.ranks[place], palette.look(comparison.formulations[place])
        panel.plot([start, rank, rank], [height, height, floor], **look, markevery=[1], linewidth=1)
    close = [comparison.ranks[place] for place in order if comparison.methods[place] not in behind]
    panel.plot(close, [0.7 * floor] * len(close), color="black", marker="o", markersize=4, linewidth=1.5)
    name_rows(panel, [labels[comparison.methods[place]] for place in order])
    panel.set(xlim=(start, len(comparison.methods) + 0.1), ylim=(floor, len(order) - 0.5), xlabel="mean rank")
    panel.locator_params(axis="x", integer=True, nbins=5)
    panel.tick_params(axis="y", length=0)
    panel.spines["left"].set_visible(False)
    panel.grid(False)
