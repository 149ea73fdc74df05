"""A sweep's current results, read from its ledger: the input of every table, report and MLflow run."""

import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import pandas as pd

from marginbench._store.columns import COLUMNS, LABELS
from marginbench.tasks._families._base.measure import Measure
from marginbench.tasks._worker.measures import ACCURACY
from marginbench.tasks._worker.records import completed, parse_metric

DTYPES = {float: "float64", int: "Int64", bool: "boolean", str: "object", list: "object", dict: "object"}
_PART_ROWS = 5000


@dataclass(frozen=True, kw_only=True, eq=False)
class Results:
    """Everything that is known about a sweep, finished or not.

    Attributes:
        sweep_id: Drawn when the ledger was made, so it survives a move of the folder.
        config: The composed config of the latest run, as plain data.
        environment: The latest driver's ``versions`` (package to version), ``revisions`` (of our own code),
            ``python``, ``blas``, ``platform``, ``cpu``, ``cores`` and ``memory_gb``.
        datasets: By name: ``digest``, ``rows``, ``features``, ``class_names``, ``class_counts``, ``source``, ``notes``.
        configurations: One row for each planned configuration, in grid order: ``configuration``, the LABELS (a
            selected axis is empty) and ``planned``, its number of fold-solves.
        rows: One row for each fold-solve that has an outcome, with the COLUMNS. ``has_model`` says which gave a
            model.
        outdated: The configurations whose results came from an earlier revision of our code.
    """

    folder: Path
    sweep_id: str
    config: Mapping[str, Any]
    environment: Mapping[str, Any]
    datasets: Mapping[str, Mapping[str, Any]]
    configurations: pd.DataFrame
    rows: pd.DataFrame
    outdated: Collection[str] = ()

    @property
    def metric(self) -> Measure[Any]:
        """What the tables, tests and findings go by."""
        return parse_metric(self.config.get("metric", ACCURACY.name))

    def by_metric(self, name: str | None) -> Self:
        """The same results, to be shown by another metric if one is named."""
        return self if name is None else replace(self, config={**self.config, "metric": parse_metric(name).name})


def rows_frame(records: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """Records as a table with every column and its type. Empty text and structured values are None."""
    return _frame(map(completed, records), COLUMNS)


def configurations_frame(records: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    return _frame(records, {"configuration": str, **LABELS, "planned": int})


def _frame(records: Iterable[Mapping[str, Any]], types: Mapping[str, type]) -> pd.DataFrame:
    # In parts, because as Python objects the numbers of a large sweep take several times the memory.
    remaining = iter(records)
    parts = [_part(list(islice(remaining, _PART_ROWS)), types)]
    while len(parts[-1]) == _PART_ROWS:
        parts.append(_part(list(islice(remaining, _PART_ROWS)), types))
    return pd.concat(parts, ignore_index=True)


def _part(records: list[Mapping[str, Any]], types: Mapping[str, type]) -> pd.DataFrame:
    def column(name: str, kind: type) -> pd.Series:
        values = [record.get(name) for record in records]
        if kind is str:
            values = [sys.intern(value) if type(value) is str else value for value in values]
        return pd.Series(values, dtype=DTYPES[kind])

    return pd.DataFrame({name: column(name, kind) for name, kind in types.items()})
