"""Accuracies of configurations that ran on the same folds: their spread over repeats, and their differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.fold_scores import ScoreTable
from marginbench._analysis.pairing import paired
from marginbench._analysis.statistics import TIE_DECIMALS, Difference, Estimate
from marginbench.tasks._declarations.measure import Measure
from marginbench.tasks._declarations.measures import ACCURACY, ATTACKED_ACCURACY, CERTIFIED_ACCURACY, WORST_CASE

Row = Mapping[Any, Any]


@dataclass(frozen=True, kw_only=True)
class WorstCaseLead:
    """The two ends of one model's lead over another in worst-case accuracy.

    ``least`` is its certified accuracy less the other's attacked accuracy, and ``most`` is the other way round.
    """

    least: Difference
    most: Difference

    @property
    def sign(self) -> int:
        """1 if it is ahead wherever the two worst cases lie in their brackets, -1 if behind, and else 0."""
        return (round(self.least.value, TIE_DECIMALS) > 0) - (round(self.most.value, TIE_DECIMALS) < 0)

    @property
    def p_value(self) -> float:
        """The test of whichever end is nearer to 0, so that a loose bound cannot make a lead significant."""
        if np.isnan(self.least.value + self.most.value):
            return np.nan
        return (self.least if self.sign > 0 else self.most).p_value() if self.sign else 1.0


class FoldResults:
    """Each configuration's fold-solves that gave a model. A configuration is given as its row of the summary."""

    def __init__(self, rows: pd.DataFrame) -> None:
        self._rows = rows[rows["has_model"]].set_index(["repeat", "fold"])
        self._positions = self._rows.groupby("configuration").indices
        self._scores = {measure: ScoreTable(rows, measure) for measure in (ACCURACY, *WORST_CASE)}

    def of(self, summary: Row) -> pd.DataFrame:
        return self._rows.iloc[self._positions.get(summary["configuration"], [])]

    def difference(
        self, first: Row | None, second: Row | None, measures: Sequence[Measure[Any]] = (ACCURACY, ACCURACY)
    ) -> Difference:
        """The first's score less the second's, each by its one of ``measures``, on the folds that have both."""
        if first is None or second is None:
            return Estimate(value=np.nan)
        scores = (
            self._scores[measure][row["configuration"]] for measure, row in zip(measures, (first, second), strict=True)
        )
        return paired(*scores).difference

    def worst_case_lead(self, first: Row | None, second: Row | None) -> WorstCaseLead:
        low, high = CERTIFIED_ACCURACY, ATTACKED_ACCURACY
        return WorstCaseLead(
            least=self.difference(first, second, (low, high)), most=self.difference(first, second, (high, low))
        )

    def over_repeats(self, summary: Row | None) -> str:
        """The mean accuracy, and the standard deviation of the repeats' means. A repeat that lacks folds has none."""
        if summary is None:
            return ""
        repeats = self.of(summary)["accuracy"].groupby("repeat").agg(["mean", "size"])
        whole = repeats.loc[repeats["size"] == repeats["size"].max(), "mean"]
        return cells.mean_score({**summary, "accuracy_std": whole.std()})


def format_difference(difference: Difference) -> str:
    """``+1.2 (-0.4 to +2.8)``: a difference of shares in percentage points, with its 95% interval."""
    low, high = cells.difference_bounds(difference)
    interval = cells.interval(100 * low, 100 * high, "+z.1f")
    return cells.number(100 * difference.value, "+z.1f") + (f" ({interval})" if interval else "")


def marked(summary: Row | None, shown: str) -> str:
    """A mean from this row of the summary with the marks that it must carry, or nothing where there is no mean."""
    return shown + cells.marks(summary) if summary is not None and summary["models"] and shown else ""


def repeats_of(rows: pd.DataFrame, noun: str) -> str:
    """``5 splits``, or ``2 to 5 splits`` where datasets differ in how many have been run."""
    counts = rows.groupby("dataset")["repeat"].nunique()
    most = cells.counted(int(counts.max()) if len(counts) else 0, noun)
    return f"{counts.min()} to {most}" if counts.nunique() > 1 else most
