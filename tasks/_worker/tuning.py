"""What the inner solves of ``select`` add to the row of the fold that they chose for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict


class InnerFailure(TypedDict):
    """An inner solve that gave nothing to choose by.

    ``candidate`` is its settings as text, and ``position`` their place among the configuration's candidates.
    """

    key: str
    candidate: str
    position: int
    inner_fold: int
    status: str
    message: str | None


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The inner solves of one fold, which the driver sums up.

    Attributes:
        tune_seconds: The time of all their fits and predictions. None if that of any is not known.
        inner_id: Equal for folds that have the same inner solves, as those of several attack radii do.
        inner_solves: Their number.
    """

    tune_seconds: float | None
    inner_id: str
    inner_solves: int
    inner_failures: Sequence[InnerFailure] | None
