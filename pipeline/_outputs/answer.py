"""A sweep's answer: the best method for each dataset and condition, its lead, and whether that lead is real."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from marginbench._analysis.comparisons import PairedComparison, clear_lead
from marginbench._analysis.labels import data_name
from marginbench._analysis.pairing import Verdict
from marginbench._analysis.statistics import POWER, TIE_DECIMALS
from marginbench._outputs import cells
from marginbench._outputs.text_table import Bold, Table
from marginbench.tasks._common.wording import listing
from marginbench.tasks._declarations.measures import LOSSES, WORST_CASE, Measure

_MOST_NAMED = 3
_MEANINGS = {
    Verdict.REAL: "the best beats every rival, each by a paired test at 5%",
    Verdict.EQUIVALENT: "the two are shown to differ by less than {equivalence}",
    Verdict.UNCLEAR: "the lead over some rival could be chance",
    Verdict.UNTESTED: "a rival shares too few folds for a test",
    Verdict.REVERSED: "the lead is significantly below 0",
}


def answer_table(comparisons: Sequence[PairedComparison], equivalence: float | None) -> Table:
    """A line for each comparison. The caption explains the columns and the verdicts that these lines have."""
    metric, rows = comparisons[0].metric, list(map(_line, comparisons))
    given, margin = {row["verdict"] for row in rows}, cells.score(equivalence or 0, metric) + " points" * metric.percent
    meanings = [f'"{word}" if {meaning}' for word, meaning in _MEANINGS.items() if word in {Verdict.REAL, *given}]
    sentences = {
        "corrected": '"corrected" is its score without the luck of having been picked on these test rows.',
        cells.LARGEST_CLASS: cells.largest_class_legend(metric),
        "lead": f"The lead is over the runner-up{', in points' * metric.percent}.",
        "verdict": f"The verdict is {'; '.join(meanings).format(equivalence=margin)}.",
        "could find": f'"could find" is the least true lead that the sweep would find {POWER:.0%} of the time.',
        "safest": 'It is "proved" safest on these rows if its certified accuracy reaches every rival\'s attacked.',
    }
    caption = " ".join(sentence for name, sentence in sentences.items() if any(row[name] for row in rows))
    return Table(name="best", caption=caption, rows=rows, words=("data", "best", "runner-up", "verdict", "safest"))


def _line(comparison: PairedComparison) -> dict[str, str]:
    leader, metric, others = comparison.leader, comparison.metric, comparison.others
    line = {
        "data": data_name(leader),
        "best": Bold(leader["method"]) if others else leader["method"],
        cells.title_with_unit(metric): cells.mean_score(leader, metric, spread=""),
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
    runner_up, verdict, least = others[0], comparison.verdict, comparison.detectable_lead
    lead = cells.score(-metric.sign * runner_up.difference.value, metric)
    if verdict in (Verdict.UNCLEAR, Verdict.TIE):
        line["could find"] = "none" if least >= metric.span else cells.score(least, metric)
    return line | {
        # A lead that rounds to 0 without being a tie is shown as <0.1.
        "lead": f"<{lead[:-1]}1" if lead and float(lead) == 0 and runner_up.advantage < 0 else lead,
        "runner-up": runner_up.summary["method"] + cells.marks(runner_up.summary),
        "verdict": Bold(verdict) if verdict is Verdict.REAL else verdict,
        "p": cells.p_value(comparison.closest.difference.p_value()),
        "close rivals": f"{sum(not other.significantly_worse for other in others):,} of {len(others):,}",
    }


def largest_class_findings(comparisons: Sequence[PairedComparison], metric: Measure) -> Iterator[str]:
    """Sentences on where the largest class scores as much as the best method, or as the worse end of its interval."""
    places: dict[str, list[str]] = {"does not beat": [], "does not clearly beat": []}
    for leader in (comparison.leader for comparison in comparisons):
        score, floor = leader[metric.name], leader["largest_class_score"]
        if (below := round(metric.sign * (score - floor), TIE_DECIMALS) <= 0) or clear_lead(leader, metric) <= 0:
            shown = " against ".join(cells.score(value, metric) + cells.unit(metric) for value in (score, floor))
            places["does not beat" if below else "does not clearly beat"].append(f"{data_name(leader)} ({shown})")
    trivial = "giving the classes' shares" if metric in LOSSES else "answering the largest class"
    for words, where in places.items():
        if where:
            yield f"The best method {words} always {trivial} on {listing(where, _MOST_NAMED)}."


def leader_findings(comparisons: Sequence[PairedComparison], metric: Measure) -> Iterator[str]:
    """Sentences that sum up several lines of the answer."""
    if len(contested := [comparison for comparison in comparisons if comparison.others]) < 2:
        return
    firsts = Counter(row["method"] for comparison in contested for row in comparison.best)
    real = Counter(comparison.leader["method"] for comparison in contested if comparison.verdict is Verdict.REAL)
    best, winners = (
        listing((f"{name} in {count:,}" for name, count in counts.most_common()), _MOST_NAMED)
        for counts in (firsts, real)
    )
    yield f"Best or tied for best by {metric.title}, of {len(contested):,} comparisons: {best}."
    yield f"The lead is real in {real.total():,} of them: {winners}." if real else "No lead is shown to be real."
