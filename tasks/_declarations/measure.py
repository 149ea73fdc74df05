"""How a measure is declared. ``measures.py`` has those that families share, and a family's folder its own."""

import builtins
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Generic, TypeVar

from marginbench.tasks._common.types import Floats

SourceT = TypeVar("SourceT")
LARGEST_INTEGER = 2**63 - 1  # that a column of the results can hold


class Aggregate(Enum):
    """How the summary combines the folds that gave a model."""

    MEAN = auto()
    LARGEST = auto()  # in absolute value


class Better(Enum):
    """Which way is better. The value is the sign of a change for the better."""

    HIGHER = 1
    LOWER = -1


@dataclass(frozen=True, kw_only=True, eq=False)
class Measure(Generic[SourceT]):
    """Something that a fold-solve records, and the column of the results that has its name.

    Attributes:
        type: The column's type. ``list`` stands for any structured value, which a CSV file holds as JSON.
        of: The class that it is computed from. It is computed as soon as the fold-solve has a value of that class.
            ``SOURCES`` in ``_worker/records.py`` lists the classes.
        compute: Takes that value, and returns the measure or None. By default, its attribute called ``name``.
        aggregate: None keeps it out of the summary and MLflow.
        better: Whether a higher or a lower value is better. ``is_worse`` judges a change by it.
        title: If it can be a sweep's ``metric``, what a sentence calls it. Higher must then be better. The summary and
            MLflow also get its standard deviation and 95% interval, as ``NAME_std``, ``NAME_low`` and ``NAME_high``.
        least: A metric's worst value, which a fold without a model scores. The best is 1.
        pooled: If the metric weighs classes, its function in ``class_totals``. The folds' score is then that of their
            summed totals, and no mean.
        percent: Whether the report and the terminal show it in %.
        needs: What it rests on that a family may lack, "scores" or "bound". A plan can then warn of it.
        reason: Takes the same value as ``compute`` where that gave None, and says why, for the column ``why_empty``.
        logged: Whether its aggregate is an MLflow metric.
        exported: Whether it is in ``results.csv``.
        heading: If the report's accuracy table should show it, the heading of its column.
        cost: If its scaling exponent should be fitted, its label in a figure, as "words, unit".
    """

    name: str
    type: builtins.type
    of: builtins.type[SourceT]
    compute: Callable[[SourceT], Any] | None = None
    aggregate: Aggregate | None = None
    better: Better | None = None
    title: str | None = None
    least: float = 0.0
    pooled: Callable[[Floats], Floats] | None = None
    percent: bool = True
    needs: str | None = None
    reason: Callable[[SourceT], str] | None = None
    logged: bool = True
    exported: bool = True
    heading: str | None = None
    cost: str | None = None

    def value(self, source: SourceT) -> Any:
        """The measure as a plain Python value, or None."""
        value = self.compute(source) if self.compute else getattr(source, self.name)
        if self.type is int and value is not None and abs(value) > LARGEST_INTEGER:
            raise OverflowError(f"{self.name} is {value}, which is too large to record")
        return None if value is None else self.type(value)

    @property
    def metrics(self) -> list[str]:
        """The columns of the summary that MLflow gets for it."""
        if self.aggregate is None or not self.logged:
            return []
        return [self.name + suffix for suffix in (("", "_std", "_low", "_high") if self.title else ("",))]

    def is_worse(self, change: float) -> bool:
        return self.better is not None and self.better.value * change < 0
