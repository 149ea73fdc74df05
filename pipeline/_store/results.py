"""A sweep's current results, read from its ledger: the input of every table, report and MLflow run."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import pandas as pd

from marginbench._store.columns import COLUMNS, LABELS
from marginbench._store.row_table import RowTable
from marginbench.tasks._declarations.measures import ACCURACY, Measure
from marginbench.tasks._worker.records import parse_equivalence, parse_metric

DTYPES = {float: "float64", int: "Int64", bool: "boolean", str: "object", list: "object", dict: "object"}
PART_ROWS = 5000


@dataclass(frozen=True, kw_only=True, eq=False)
class Results:
    """Everything that is known about a sweep, finished or not.

    Attributes:
        sweep_id: Drawn when the ledger was made, so it survives a move of the folder.
        config: The composed config of the latest run, as plain data.
        environment: The latest driver's ``versions`` (package to version), ``revisions`` (of our own code),
            ``python``, ``blas``, ``platform``, ``cpu``, ``cores`` and ``memory_gb``.
        datasets: By name: ``digest``, ``content``, ``rows``, ``features``, ``class_names``, ``class_counts``,
            ``source``, ``notes`` and, where it was measured, ``single_column``.
        configurations: One row for each planned configuration, in grid order: ``configuration``, the LABELS (a
            selected axis is empty) and ``planned``, its number of fold-solves.
        table: One row for each fold-solve that has an outcome, with the COLUMNS. ``has_model`` says which gave a
            model.
        candidates: For each configuration with ``select``, the values that it chooses among, as in ``Entry``.
        outdated: The configurations whose results came from an earlier revision of our code.
    """

    folder: Path
    sweep_id: str
    config: Mapping[str, Any]
    environment: Mapping[str, Any]
    datasets: Mapping[str, Mapping[str, Any]]
    configurations: pd.DataFrame
    table: RowTable
    candidates: Mapping[str, Mapping[str, Sequence[Any]]] = field(default_factory=dict)
    outdated: Collection[str] = ()
    _derived: dict[Callable[..., Any], pd.DataFrame] = field(default_factory=dict, init=False, repr=False)

    @property
    def rows(self) -> pd.DataFrame:
        """The whole of ``table`` in memory. The tables and the report never use it, since a sweep may be large."""
        return self.table.whole

    @property
    def metric(self) -> Measure:
        """What the tables, tests and findings go by."""
        return parse_metric(self.config.get("metric", ACCURACY.name))

    @property
    def equivalence(self) -> float | None:
        """The difference in the metric below which two methods count as equivalent, if the config gives one."""
        return parse_equivalence(self.config.get("equivalence"))

    def derived(self, compute: Callable[[Self], pd.DataFrame]) -> pd.DataFrame:
        """``compute(self)``, which is called only the first time. The caller may add or replace columns."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return self._derived[compute].copy(deep=False)

    def judged_by(self, **criteria: Any) -> Self:
        """The same results, with another ``metric`` or ``equivalence`` in place of the config's."""
        return replace(self, config={**self.config, **criteria}) if criteria else self


def row_table(records: Iterable[Mapping[str, Any]]) -> RowTable:
    """Records as a table with every column and its type. Empty text and structured values are None."""
    return RowTable(_parts(records, COLUMNS))


def configurations_frame(records: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    return pd.concat(_parts(records, {"configuration": str, **LABELS, "planned": int}), ignore_index=True)


def _parts(records: Iterable[Mapping[str, Any]], types: Mapping[str, type]) -> Iterator[pd.DataFrame]:
    # In parts, because as Python objects the numbers of a large sweep take several times the memory.
    rows = (tuple(map(record.get, types)) for record in records)
    yield _part(list(islice(rows, PART_ROWS)), types)
    while some := list(islice(rows, PART_ROWS)):
        yield _part(some, types)


def _part(rows: Sequence[Sequence[Any]], types: Mapping[str, type]) -> pd.DataFrame:
    columns = zip(*rows, strict=True) if rows else [()] * len(types)
    return pd.DataFrame({name: _column(values, types[name]) for name, values in zip(types, columns, strict=True)})


def _column(values: Sequence[Any], kind: type) -> pd.Series:
    if kind is str:  # equal texts become one object
        distinct: dict[Any, Any] = {}
        values = list(map(distinct.setdefault, values, values))
    return pd.Series(list(values), dtype=DTYPES[kind])
