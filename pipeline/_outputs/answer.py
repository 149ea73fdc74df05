"""A sweep's answer: the best method for each dataset and condition, its lead, and whether that lead is real."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from marginbench._analysis.comparisons import PairedComparison, Rival
from marginbench._analysis.labels import data_name
from marginbench._analysis.pairing import Verdict
from marginbench._analysis.statistics import POWER, TIE_DECIMALS
from marginbench._outputs import cells
from marginbench.tasks._common.wording import counted, listing
from marginbench.tasks._declarations.measures import WORST_CASE, Measure

_MOST_NAMED = 3
_MEANINGS = {
    Verdict.REAL: "the best beats every rival, each by a paired test at 5%",
    Verdict.EQUIVALENT: "the two are shown to differ by less than {equivalence}",
    Verdict.UNCLEAR: "the lead over some rival could be chance",
    Verdict.UNTESTED: "a rival shares too few folds for a test",
    Verdict.REVERSED: "the lead is significantly below 0",
}


def _could_find(comparison: PairedComparison) -> str:
    """The least true lead that its tests would usually find, or ``none`` if no two scores are that far apart."""
    lead, metric = comparison.detectable_lead, comparison.metric
    return "none" if lead >= 1 - metric.least else cells.score(lead, metric)


def _lead(runner_up: Rival, metric: Measure) -> str:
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
        "corrected": cells.score(comparison.corrected_score, metric),
        cells.LARGEST_CLASS: cells.largest_class(leader, metric),
        "lead": "",
        "runner-up": "none",
        **dict.fromkeys(("verdict", "p", "could find", "close rivals", "safest"), ""),
    }
    if metric in WORST_CASE and leader["attack_radius"] > 0 and not np.isnan(leader["rivals_at_most"]):
        line["safest"] = "proved" if leader["proved_safest"] else "not proved"
    if not others:
        return line
    return line | {
        "lead": _lead(others[0], metric),
        "runner-up": others[0].summary["method"] + cells.marks(others[0].summary),
        "verdict": comparison.verdict,
        "p": cells.p_value(comparison.closest.difference.p_value()),
        "could find": _could_find(comparison) if comparison.verdict in (Verdict.UNCLEAR, Verdict.TIE) else "",
        "close rivals": f"{sum(not other.significantly_worse for other in others):,} of {len(others):,}",
    }


def answer_legend(lines: Sequence[dict[str, str]], metric: Measure, equivalence: float | None) -> str:
    """Sentences on the columns and the verdicts that these lines of the answer have."""
    given, margin = {line["verdict"] for line in lines}, cells.points(equivalence or 0, metric)
    meanings = [f'"{word}" if {meaning}' for word, meaning in _MEANINGS.items() if word in {Verdict.REAL, *given}]
    sentences = {
        "corrected": '"corrected" is its score without the luck of having been picked on these test rows.',
        cells.LARGEST_CLASS: cells.largest_class_legend(metric),
        "lead": f"The lead is over the runner-up{', in points' * metric.percent}.",
        "verdict": f"The verdict is {'; '.join(meanings).format(equivalence=margin)}.",
        "could find": f'"could find" is the least true lead that the sweep would find {POWER:.0%} of the time.',
        "safest": 'It is "proved" safest on these rows if its certified accuracy reaches every rival\'s attacked.',
    }
    return " ".join(sentence for name, sentence in sentences.items() if any(line[name] for line in lines))


def largest_class_findings(comparisons: Sequence[PairedComparison], metric: Measure) -> Iterator[str]:
    """Sentences on where the largest class scores as much as the best method, or as the low end of its interval."""
    places: dict[str, list[str]] = {"does not beat": [], "does not clearly beat": []}
    for leader in (comparison.leader for comparison in comparisons):
        score, low, floor = (leader[name] for name in (metric.name, f"{metric.name}_low", "largest_class_score"))
        if (below := round(score - floor, TIE_DECIMALS) <= 0) or low <= floor:
            shown = " against ".join(cells.score(value, metric) + cells.unit(metric) for value in (score, floor))
            places["does not beat" if below else "does not clearly beat"].append(f"{data_name(leader)} ({shown})")
    for words, where in places.items():
        if where:
            yield f"The best method {words} always answering the largest class on {listing(where, _MOST_NAMED)}."


def leader_findings(comparisons: Sequence[PairedComparison], metric: Measure) -> Iterator[str]:
    """Sentences that sum up the lines of the answer."""
    yield from largest_class_findings(comparisons, metric)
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
        verdicts = Counter(comparison.verdict for comparison in contested)
        real = Counter(comparison.leader["method"] for comparison in contested if comparison.verdict is Verdict.REAL)
        if real:
            winners = listing((f"{name} in {count:,}" for name, count in real.most_common()), _MOST_NAMED)
            yield f"The lead is real in {real.total():,} of them: {winners}."
        if equivalent := verdicts[Verdict.EQUIVALENT]:
            yield f"The best and the runner-up are equivalent in {equivalent:,} of them."
        if all(np.isnan(comparison.others[0].p_value) for comparison in contested):
            yield "No lead can be tested: that takes at least two folds or repeats."
        elif not real and not equivalent:
            yield "No lead is large enough to rule out chance."
        if behind := [data_name(each.leader) for each in contested if each.others[0].advantage > 0]:
            yield f"On {listing(behind, _MOST_NAMED)}, the runner-up is ahead on the folds that both methods have."
    alone = [comparison.leader for comparison in comparisons if not comparison.others]
    if alone and (contested or len({row["method"] for row in alone}) > 1):
        which = listing((f"{row['method']} on {data_name(row)}" for row in alone), _MOST_NAMED)
        yield f"Not compared, since no other method has a score under the same condition: {which}."


def _one_finding(comparison: PairedComparison) -> str:
    leader, metric, runner_up = comparison.leader, comparison.metric, comparison.others[0]
    rival, word, unit = runner_up.summary["method"], comparison.verdict, " points" * metric.percent
    partial = (other.summary for other in comparison.others if not other.summary["complete"])
    among = " among the methods with every fold" * any(row[metric.name] > leader[metric.name] for row in partial)
    start = (
        f"On {data_name(leader)}, the highest mean {metric.title}{among} is "
        f"{cells.score(leader[metric.name], metric)}{cells.unit(metric)}, by {leader['method']}"
    )
    if word is Verdict.EQUIVALENT:
        return f"{start}. It is equivalent to {rival}."
    if word is Verdict.TIE:
        return f"{start}, level with {rival}."
    if not runner_up.n_folds:
        return f"{start}. It shares no fold with {rival}."
    if runner_up.advantage > 0:
        ahead = f"{'significantly ' * (word is Verdict.REVERSED)}ahead by {cells.points(runner_up.advantage, metric)}"
        return f"{start}. But {rival} is {ahead} on the {counted(runner_up.n_folds, 'fold')} that both have."
    lead = f"Its lead of {_lead(comparison.closest, metric)}{unit} over {comparison.closest.summary['method']}"
    if word is Verdict.REAL:
        return f"{start}. Its lead of {_lead(runner_up, metric)}{unit} over {rival} is real."
    if word is Verdict.UNTESTED:
        return f"{start}. {lead} has too few shared folds for a test."
    least = _could_find(comparison)
    reach = "no lead" if least == "none" else f"a true lead of {least}{unit} or more"
    return f"{start}. {lead} could be chance: this sweep could have found {reach}."
