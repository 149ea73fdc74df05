"""The lead of configurations over their rivals on the same folds, and its test."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.fold_scores import ScoreTable
from marginbench._analysis.labels import DATA_LABELS, group_numbers
from marginbench._analysis.pairing import paired
from marginbench._analysis.statistics import ALPHA, TIE_DECIMALS, Difference, holm
from marginbench._outputs import cells
from marginbench._store.results import Results
from marginbench.tasks._declarations.measures import ACCURACY, ATTACKED_ACCURACY, CERTIFIED_ACCURACY

_LEAD_TYPES = {"least": float, "most": float, "least_text": object, "most_text": object, "sign": int, "p": float}


def pair_up(first: pd.DataFrame, rivals: pd.DataFrame, on: Sequence[str] = DATA_LABELS) -> pd.DataFrame:
    """A row for each first configuration with each rival that is equal in ``on``, whose columns end in ``_rival``."""
    return first.merge(rivals, on=list(on), suffixes=("", "_rival"))


def with_leads(
    results: Results, pairs: pd.DataFrame, *, worst_case: bool = False, per: Sequence[str] = ()
) -> pd.DataFrame:
    """The rows of ``pair_up`` with the first's lead over its rival, in accuracy or in worst-case accuracy.

    A worst case lies in a bracket, so a lead has two ends. ``least`` is the first's certified accuracy less the rival's
    attacked accuracy, and ``most`` is the other way round. In plain accuracy the two are equal. The other new columns:

    - ``least_text`` and ``most_text`` show them in points, with their intervals.
    - ``sign`` is 1 if both ends are above 0, -1 if both are below, and else 0.
    - ``p`` is Holm-corrected over the pairs that are equal in ``per``. It is NaN where there is no test.
    - ``winner`` is the sign if the lead is significant, and else 0.
    """
    measures = (CERTIFIED_ACCURACY, ATTACKED_ACCURACY) if worst_case else (ACCURACY, ACCURACY)
    low, high = (ScoreTable(results.rows, measure) for measure in measures)
    records = [
        _lead(paired(low[first], high[rival]).difference, paired(high[first], low[rival]).difference)
        for first, rival in zip(pairs["configuration"], pairs["configuration_rival"], strict=True)
    ]
    leads = pd.DataFrame(records, index=pairs.index, columns=list(_LEAD_TYPES)).astype(_LEAD_TYPES)
    leads["p"] = leads["p"].groupby(group_numbers(pairs, per)).transform(holm)
    return pairs.assign(**leads, winner=leads["sign"].where(leads["p"] < ALPHA, 0))


def _lead(least: Difference, most: Difference) -> tuple[Any, ...]:
    sign = int(round(least.value, TIE_DECIMALS) > 0) - int(round(most.value, TIE_DECIMALS) < 0)
    # The end that is nearer to 0 is tested, so that a loose bound cannot make a lead significant.
    p_values = {1: least.p_value(), -1: most.p_value(), 0: 1.0}
    p_value = np.nan if np.isnan(p_values[1] + p_values[-1]) else p_values[sign]
    return least.value, most.value, format_difference(least), format_difference(most), sign, p_value


def points(difference: float) -> str:
    """``+1.2``: a difference of shares in percentage points."""
    return cells.number(100 * difference, "+z.1f")


def format_difference(difference: Difference) -> str:
    """``+1.2 (-0.4 to +2.8)``: a difference of shares in percentage points, with its 95% interval."""
    low, high = cells.difference_bounds(difference)
    return points(difference.value) + ("" if np.isnan(low) else f" ({points(low)} to {points(high)})")
