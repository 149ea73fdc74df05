"""A sweep's answer: the best method for each dataset and condition, its lead, and whether that lead is real."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from marginbench._analysis import cells
from marginbench._analysis.comparisons import PairedComparison, PairedDifference
from marginbench._analysis.labels import data_name, listing
from marginbench._analysis.statistics import ALPHA, TIE_DECIMALS
from marginbench.tasks._families._base.measure import Measure

_MOST_NAMED = 3
# What each verdict on a lead means.
_VERDICTS = {
    "real": "is significant at 5%, allowing for the best having been picked from all the methods",
    "unclear": "could be chance",
    "untested": "has too few shared folds for a test",
    "reversed": "is significantly negative on the folds that both methods have",
}


def verdict(runner_up: PairedDifference) -> str:
    """One word for the leader's lead over this method."""
    if round(runner_up.difference.value, TIE_DECIMALS) == 0:
        return "tie"
    if np.isnan(runner_up.p_value):
        return "untested"
    return "real" if runner_up.significantly_worse else "reversed" if runner_up.p_value < ALPHA else "unclear"


def leader_cells(comparison: PairedComparison) -> dict[str, str]:
    """A line of the answer, by its column headings."""
    leader, metric, others = comparison.leader, comparison.metric, comparison.others
    line = {
        "data": data_name(leader),
        "best": leader["method"],
        cells.title_with_unit(metric): cells.marked_score(leader, metric),
    }
    if not others:
        return line | {"lead": "", "runner-up": "none", "verdict": "", "p": "", "close rivals": ""}
    runner_up = others[0]
    return line | {
        "lead": cells.score(-runner_up.difference.value, metric),
        "runner-up": runner_up.summary["method"] + cells.marks(runner_up.summary),
        "verdict": verdict(runner_up),
        "p": cells.p_value(runner_up.p_value),
        "close rivals": f"{sum(not other.significantly_worse for other in others):,} of {len(others):,}",
    }


def verdict_legend(comparisons: Sequence[PairedComparison], metric: Measure[Any]) -> str:
    """Sentences on what a lead is, and on the verdicts that these comparisons have."""
    if not (given := {verdict(comparison.others[0]) for comparison in comparisons if comparison.others}):
        return ""
    meanings = [f'"{word}" if it {meaning}' for word, meaning in _VERDICTS.items() if word in {"real", *given}]
    return f"The lead is over the runner-up{', in points' * metric.percent}. Its verdict is {'; '.join(meanings)}."


def leader_findings(comparisons: Sequence[PairedComparison], metric: Measure[Any]) -> Iterator[str]:
    """Sentences that sum up the lines of the answer."""
    contested = [comparison for comparison in comparisons if comparison.others]
    if len(contested) == 1:
        yield _one_finding(contested[0])
    elif contested:
        firsts = Counter(row["method"] for comparison in contested for row in comparison.best)
        most = max(firsts.values())
        names = [name for name, count in firsts.items() if count == most]
        ties = " or tied for best" if any(len(comparison.best) > 1 for comparison in contested) else ""
        yield (
            f"Most often best{ties} by {metric.title}: {listing(names, _MOST_NAMED)}, "
            f"{'each ' * (len(names) > 1)}in {most:,} of {len(contested):,} comparisons."
        )
        real = Counter(own.leader["method"] for own in contested if own.others[0].significantly_worse)
        winners = listing((f"{name} in {count:,}" for name, count in real.most_common()), _MOST_NAMED)
        if real:
            yield f"The lead over the runner-up is real in {real.total():,} of them: {winners}."
        elif all(np.isnan(comparison.others[0].p_value) for comparison in contested):
            yield "No lead can be tested: that takes at least two folds or repeats."
        else:
            yield "No lead over the runner-up is large enough to rule out chance."


def _one_finding(comparison: PairedComparison) -> str:
    leader, metric, runner_up = comparison.leader, comparison.metric, comparison.others[0]
    start = (
        f"On {data_name(leader)}, the highest mean {metric.title} is "
        f"{cells.score(leader[metric.name], metric)}{cells.unit(metric)}, by {leader['method']}"
    )
    if (word := verdict(runner_up)) == "tie":
        return f"{start}, level with {runner_up.summary['method']}."
    lead = cells.score(-runner_up.difference.value, metric) + " points" * metric.percent
    return f"{start}. Its lead of {lead} over {runner_up.summary['method']} {_VERDICTS[word]}."
