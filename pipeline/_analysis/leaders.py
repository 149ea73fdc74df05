"""A sweep's answer: the best method for each dataset and condition, its lead, and whether that lead is real."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from marginbench._analysis import cells
from marginbench._analysis.comparisons import PairedComparison, PairedDifference
from marginbench._analysis.labels import data_name, listing
from marginbench._analysis.statistics import ALPHA
from marginbench.tasks._families._base.measure import Measure

_MOST_NAMED = 3
# What each verdict on a lead means.
_VERDICTS = {
    "real": "is significant at 5%, allowing for the best having been picked from all the methods",
    "unclear": "could be chance",
    "untested": "has too few shared folds for a test",
    "reversed": "is significantly below 0",
}


def verdict(runner_up: PairedDifference) -> str:
    """One word for the leader's lead over this method."""
    if runner_up.advantage == 0:
        return "tie"
    if np.isnan(runner_up.p_value):
        return "untested"
    return "real" if runner_up.significantly_worse else "reversed" if runner_up.p_value < ALPHA else "unclear"


def _lead(runner_up: PairedDifference, metric: Measure[Any]) -> str:
    """The lead as a number. One that rounds to 0 without being a tie is shown as ``<0.1``."""
    shown = cells.score(-runner_up.difference.value, metric)
    return f"<{shown[:-1]}1" if shown and float(shown) == 0 and runner_up.advantage < 0 else shown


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
        "lead": _lead(runner_up, metric),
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
        if behind := [data_name(own.leader) for own in contested if own.others[0].advantage > 0]:
            yield f"On {listing(behind, _MOST_NAMED)}, the runner-up is ahead on the folds that both methods have."
    alone = [own.leader for own in comparisons if not own.others]
    if alone and (contested or len({row["method"] for row in alone}) > 1):
        which = listing((f"{row['method']} on {data_name(row)}" for row in alone), _MOST_NAMED)
        yield f"Not compared, since no other method has a score under the same condition: {which}."


def _one_finding(comparison: PairedComparison) -> str:
    leader, metric, runner_up = comparison.leader, comparison.metric, comparison.others[0]
    rival, word, unit = runner_up.summary["method"], verdict(runner_up), " points" * metric.percent
    among = " among the methods with every fold" * _is_outscored(comparison)
    start = (
        f"On {data_name(leader)}, the highest mean {metric.title}{among} is "
        f"{cells.score(leader[metric.name], metric)}{cells.unit(metric)}, by {leader['method']}"
    )
    if word == "tie":
        return f"{start}, level with {rival}."
    if not runner_up.n_folds:
        return f"{start}. It shares no fold with {rival}."
    if runner_up.advantage > 0:
        ahead = f"{'significantly ' * (word == 'reversed')}ahead by {cells.score(runner_up.advantage, metric)}{unit}"
        return f"{start}. But {rival} is {ahead} on the {cells.counted(runner_up.n_folds, 'fold')} that both have."
    return f"{start}. Its lead of {_lead(runner_up, metric)}{unit} over {rival} {_VERDICTS[word]}."


def _is_outscored(comparison: PairedComparison) -> bool:
    """Whether a method that lacks some folds has a higher mean than the leader."""
    name = comparison.metric.name
    return any(not own.summary["complete"] and own.summary[name] > comparison.leader[name] for own in comparison.others)
