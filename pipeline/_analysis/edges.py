"""Settings that folds keep choosing at the edge of their list or range, where a better value may lie beyond."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.labels import groups
from marginbench._analysis.summary import once_for_all_attacks, summarize_for_metric
from marginbench._analysis.trials import offered
from marginbench._config.spaces import Range
from marginbench._store.results import Results
from marginbench._store.row_table import rows_where
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._families.registry import AXES, FAMILIES
from marginbench.tasks._worker.records import METRICS

_METHOD = ("formulation", "dataset", "family")
_EDGE = 0.1  # the share of a range, at each end, that counts as its edge
_TREND_ERRORS = 2  # standard errors by which scores must rise towards an edge, in a search


def grid_edges(results: Results) -> Iterator[dict[str, Any]]:
    """Each end of a setting's values that folds keep choosing, where a better value may lie beyond.

    A ``formulation`` chose that ``value`` of ``name``, or one near it if it ``is_range``, in ``count`` of the ``folds``
    of a ``dataset``. ``end`` is 1 at the top.
    """
    rows = results.table
    counted = once_for_all_attacks(summarize_for_metric(results), results.metric)["configuration"]
    has_choice = rows_where(rows, "selected", lambda choice: isinstance(choice, dict) and bool(choice))
    columns = ["configuration", *_METHOD, "select", "sampler", "selected_by", "selected", "trials"]
    chosen = rows.loc[has_choice & rows["configuration"].isin(counted), columns]
    for alike in groups(chosen, ["dataset", "formulation"]):
        spaces = [offered(results, id_) for id_ in alike.drop_duplicates("select")["configuration"]]
        for space, part in zip(spaces, groups(alike, ["select"]), strict=True):
            folds = part.to_dict("records")
            for name, values in space.items():
                wider = [other[name] for other in spaces if _holds(other.get(name, ()), values)]
                for edge in _chosen_ends(name, values, [fold for fold in folds if name in fold["selected"]]):
                    # No warning is needed if the sweep also has a space with these values, and more beyond them.
                    end, value = edge["end"], edge["value"]
                    if not any(end * number > end * value for other in wider for number in _ends(other)):
                        yield {**{label: folds[0][label] for label in _METHOD}, **edge}


def _chosen_ends(name: str, values: Sequence[Any], folds: Sequence[Mapping[Any, Any]]) -> Iterator[dict[str, Any]]:
    """The ends of one setting's values that most of these folds chose. Of two listed values, all must agree."""
    for end, value in _open_ends(name, values, folds[0]["family"]) if folds else ():
        span = next((each for each in values if isinstance(each, Range) and value in _ends([each])), None)
        count = sum(_is_near(span, end, name, fold) if span else _wins(value, name, fold) for fold in folds)
        needed = max(2, len(folds) // 2 + 1 if span or len(values) > 2 else len(folds))
        # Drawn candidates differ in every setting at once, so only their trend shows an effect of one.
        if count >= needed and (not folds[0]["sampler"] or end * _trend(name, folds) > _TREND_ERRORS):
            yield {
                "name": name,
                "value": value,
                "is_range": bool(span),
                "end": end,
                "count": count,
                "folds": len(folds),
            }


def _ends(values: Sequence[Any]) -> list[float]:
    """The values that are numbers, and the ends of those that are ranges."""
    flat = (each for value in values for each in ((value.low, value.high) if isinstance(value, Range) else (value,)))
    return [value for value in flat if type(value) in (int, float)]


def _holds(wider: Sequence[Any], values: Sequence[Any]) -> bool:
    """Whether ``wider`` lists, or has in a range, each number among the values."""
    spans = [span for span in wider if isinstance(span, Range)]
    return all(end in wider or any(span.low <= end <= span.high for span in spans) for end in _ends(values))


def _open_ends(name: str, values: Sequence[Any], family_name: str) -> Iterator[tuple[int, float]]:
    """-1 with the smallest value, and 1 with the largest, where one beyond it is possible."""
    numbers, family = _ends(values), FAMILIES.get(family_name)
    is_axis = family and name in (axis.name for axis in (*family.axes, *family.optional_axes))
    is_count = any(isinstance(value, Range) and value.is_whole for value in values)
    for end, value in ((-1, min(numbers)), (1, max(numbers))) if len(numbers) > 1 else ():
        if is_axis and np.isfinite(value):
            with suppress(InputError):  # nothing lies beyond the end of an axis's range, such as a radius of 0
                AXES[name].check(name, float(np.nextafter(value, end * np.inf)))
                yield end, value
        # An argument seldom goes below 0, nor a count below 1, and null usually stands for no limit.
        elif np.isfinite(value) and value != 0 and not (None in values if end > 0 else is_count and value == 1):
            yield end, value


def _scored(name: str, fold: Mapping[Any, Any]) -> list[tuple[Mapping[str, Any], float]]:
    """The candidates of a fold's trials that give the setting a number, each with a score of which higher is better."""
    trials = (trial for trial in fold["trials"] or () if trial["score"] is not None)
    return [
        (trial["candidate"], METRICS[fold["selected_by"]].sign * trial["score"])
        for trial in trials
        if _ends([trial["candidate"].get(name)])
    ]


def _wins(value: float, name: str, fold: Mapping[Any, Any]) -> bool:
    """Whether the fold chose the value, and not by a tie with the nearest trial that differs in nothing else."""
    choice = fold["selected"]
    if not _ends([choice[name]]) or not np.isclose(choice[name], value, rtol=1e-11, atol=0):
        return False
    alike = [
        (abs(its[name] - value), score) for its, score in _scored(name, fold) if {**its, name: 0} == {**choice, name: 0}
    ]
    return len(alike) < 2 or len({score for _, score in sorted(alike)[:2]}) > 1


def _is_near(span: Range, end: int, name: str, fold: Mapping[Any, Any]) -> bool:
    """Whether the fold chose a value near that end of the range, or the nearest that it tried."""
    scale, choice = np.log if span.log else float, fold["selected"][name]
    edge = scale(span.high if end > 0 else span.low) - end * _EDGE * (scale(span.high) - scale(span.low))
    tried = [its[name] for its, _ in _scored(name, fold) if span.low <= its[name] <= span.high]
    return choice in tried and end * scale(choice) >= min(end * edge, max(end * scale(value) for value in tried))


def _trend(name: str, folds: Sequence[Mapping[Any, Any]]) -> float:
    """Spearman's correlation of a setting with the score within the folds, in its standard errors without an effect."""
    total = variance = 0.0
    for fold in folds:
        if len(pairs := [(its[name], score) for its, score in _scored(name, fold)]) > 1:
            values, scores = (pd.DataFrame(pairs).rank().to_numpy() - (len(pairs) + 1) / 2).T
            total += values @ scores
            variance += (values @ values) * (scores @ scores) / (len(pairs) - 1)
    return total / np.sqrt(variance) if variance else 0.0
