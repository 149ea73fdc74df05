"""Numbers and their marks, as the terminal, the report and the studies show them."""

from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.frames import records
from marginbench._analysis.labels import chosen_text, label_aware, text
from marginbench._analysis.statistics import Difference
from marginbench._analysis.summary import STATUSES
from marginbench.tasks._common.wording import listing
from marginbench.tasks._declarations.measures import ACCURACY, ATTACKED_ACCURACY, LOSSES, Measure
from marginbench.tasks._families.registry import label_blind_defaults
from marginbench.tasks._worst_case.bracket import WEAK_ATTACKS

PARTIAL = "[7/10] marks a mean over only 7 of the 10 folds."
INACCURATE = "~ marks a mean with solves that missed the tolerance."
BOUND = "! marks a bound that no model can claim, since its rule for ties looks at the true label. It is not ranked."
COLLAPSED = "* marks a mean with collapsed models, which cannot tell some classes apart."
WEAK = "? marks a weaker attack, by queries alone, which can leave attacked accuracy far above the worst case."
UNLIKE = "^ marks a mean of times that were not all taken like the latest; timing_note in summary.csv says how."
CLOSE_PROMISE = "If one method is truly the best, it is the leader or among these at least 95% of the time."
LARGEST_CLASS = "largest class"  # the heading of its share

_OUTCOME_WORDS = {
    "uncertified": "fitted without a certificate",
    "out_of_memory": "out of memory",
    "timeout": "timed out",
    "error": "ended in an error",
    "inaccurate": "missed the tolerance",
}


def number(value: float, form: str = ".2f") -> str:
    return "" if pd.isna(value) else format(value, form)


def percent(share: float) -> str:
    return number(100 * share, ".1f")


def seconds(value: float) -> str:
    if pd.isna(value):
        return ""
    if value >= 100:
        return f"{value:,.0f} s"
    # From 0.9995 on, three digits of milliseconds would round up to 1e+03.
    return f"{value:.3g} s" if value >= 0.9995 else f"{1000 * value:.3g} ms"


def interval(low: float, high: float, form: str = ".2f") -> str:
    return "" if pd.isna(low) else f"{low:{form}} to {high:{form}}"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else number(value, ".3f")


def choice_text(selected: Mapping[str, Any]) -> str:
    """``c=10 max_depth=null``: a value of the column ``selected``."""
    return " ".join(f"{name}={chosen_text(value)}" for name, value in selected.items())


def status_counts(counts: Mapping[Any, int]) -> str:
    """``9 solved, 2 error, 2 timeout``. Equal counts go by name, since solves end in no fixed order."""
    ordered = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return ", ".join(f"{count:,} {status}" for status, count in ordered)


def outcomes(counts: pd.Series) -> str:
    """``9 solved, 2 timed out``, from the number of fold-solves with each status."""
    return ", ".join(
        f"{count:,} {_OUTCOME_WORDS.get(str(status), status)}" for status, count in counts.items() if count
    )


def marks(summary: Mapping[Any, Any]) -> str:
    """The marks for a mean from this summary row: ``~``, ``*`` and ``[7/10]``, as ``legend`` explains them."""
    partial = "" if summary["complete"] else f" [{summary['models']}/{summary['planned']}]"
    return ("~" if summary["inaccurate"] else "") + ("*" if summary["collapsed"] > 0 else "") + partial


def attack_mark(summary: Mapping[Any, Any], measure: Measure = ATTACKED_ACCURACY) -> str:
    """``?`` if the measure's mean comes from the weaker attack."""
    return "?" if measure is ATTACKED_ACCURACY and summary["attack"] in WEAK_ATTACKS else ""


def worst_case(summary: Mapping[Any, Any]) -> str:
    """``80.7-82.0``: certified and attacked accuracy in %, with their marks. ``<=82.0`` if there is no bound."""
    low, high = (percent(summary[name]) for name in ("certified_accuracy", "attacked_accuracy"))
    if not low and not high:
        return "none" if summary["models"] else mean_score(summary)
    both = f"{low}-{high}" if low and high else f"<={high}" if high else f">={low}"
    return both + attack_mark(summary) + marks(summary)


def mean_time(summaries: Sequence[Mapping[Any, Any]], name: str) -> str:
    """The mean of a time over these summary rows, marked ``^`` if any was not timed like the sweep's latest."""
    times = [summary[name] for summary in summaries if pd.notna(summary[name])]
    is_unlike = any(pd.notna(summary["timing_note"]) for summary in summaries)
    return seconds(fmean(times)) + "^" * is_unlike if any(times) else ""


def score(value: float, metric: Measure, sign: str = "") -> str:
    """A metric's value or a difference in it: in % or points, or as it is."""
    return number(scale(metric) * value, f"{sign}z.{1 if metric.percent else 3}f")


def scale(metric: Measure) -> int:
    return 100 if metric.percent else 1


def unit(metric: Measure) -> str:
    return "%" if metric.percent else ""


def title_with_unit(metric: Measure) -> str:
    """The metric's name for an axis or a caption, such as "balanced accuracy, %"."""
    return ", ".join(filter(None, (metric.title, unit(metric))))


def score_interval(low: float, high: float, metric: Measure) -> str:
    return "" if pd.isna(low) else f"{score(low, metric)} to {score(high, metric)}"


def difference_bounds(difference: Difference, metric: Measure = ACCURACY) -> tuple[float, float]:
    """The 95% interval of a difference in the metric, cut to the differences that two scores can have."""
    widest = metric.span
    low, high = np.clip(difference.interval(), -widest, widest)
    return float(low), float(high)


def largest_class(summary: Mapping[Any, Any], metric: Measure) -> str:
    """``80.0``: that class's share in %. ``80.0 (33.3)`` if always answering it scores otherwise by the metric."""
    share = percent(summary["largest_class_share"])
    return (
        f"{share} ({score(summary['largest_class_score'], metric)})"
        if share and (metric.pooled or metric in LOSSES)
        else share
    )


def largest_class_by(summary: pd.DataFrame, column: str, metric: Measure) -> dict[str, str]:
    """``largest_class`` for each value of a column, from the configuration that has a model on the most folds."""
    return {row[column]: largest_class(row, metric) for row in records(summary.sort_values("models", kind="stable"))}


def largest_class_legend(metric: Measure) -> str:
    meaning = "which is what always answering it scores"
    if metric.pooled or metric in LOSSES:
        trivial = "answering it" if metric.pooled else "giving the classes' shares"
        meaning = f"and in brackets the {metric.title} of always {trivial}"
    return f'"{LARGEST_CLASS}" is its share of the test rows in %, {meaning}.'


def capitalised(words: str | None) -> str:
    """With a capital first letter, and the others as they are."""
    return (words or "")[:1].upper() + (words or "")[1:]


def mean_score(summary: Mapping[Any, Any], metric: Measure = ACCURACY, *, spread: str = " ({})") -> str:
    """``95.3 (4.1)``, the mean and standard deviation with their marks, or why there is none.

    ``spread`` is the format of the standard deviation.
    """
    if not summary["models"]:
        return max(STATUSES, key=summary.__getitem__) if summary["recorded"] else "not run"
    if pd.isna(mean := summary[metric.name]):
        return "none"
    std = score(summary[f"{metric.name}_std"], metric)
    measure_marks = ("!" if label_blind_defaults(summary) else "") + attack_mark(summary, metric)
    return score(mean, metric) + (std and spread.format(std)) + measure_marks + marks(summary)


def legend(summary: pd.DataFrame, *, times: bool = False, measure: Measure = ATTACKED_ACCURACY) -> str:
    """The meaning of the marks that these rows of the summary carry, and with ``times`` that their times do.

    Give ``measure`` if only one is shown, since only attacked accuracy has a mark of its own.
    """
    shown = summary[summary["models"] > 0]
    weak = measure is ATTACKED_ACCURACY and shown["attack"].isin(WEAK_ATTACKS).any()
    needed = {PARTIAL: not shown["complete"].all(), INACCURATE: shown["inaccurate"].any()}
    needed |= {COLLAPSED: (shown["collapsed"] > 0).any(), WEAK: weak}
    needed |= {BOUND: label_aware(shown).any(), UNLIKE: times and shown["timing_note"].notna().any()}
    return " ".join(sentence for sentence, present in needed.items() if present)


def left_out_of_ranks(names: Collection[str]) -> str:
    """The sentence that a caption needs when mean ranks leave out these datasets or methods."""
    rule = "They take only methods that finished on the same datasets, and count equal data once."
    return f" The mean ranks leave out {listing(map(text, names))}. {rule}" if names else ""
