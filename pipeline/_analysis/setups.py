"""Which times may be compared: those taken by one timing method, on one kind of processor, with the same software."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Self

import pandas as pd

from marginbench._analysis.labels import group_numbers, text
from marginbench._store.row_table import Rows
from marginbench.tasks._worker.software import Software

# The columns of the results that make up a row's setup.
SETUP = ("timing_method", "cpu", "python", "blas", "libraries")
METHOD, PROCESSOR = "timing method", "processor"  # the parts of a setup that are not software


@dataclass(frozen=True)
class Setups:
    """The setups of some rows: for each part, such as the processor or NumPy, the sorted values that they record."""

    parts: Mapping[str, list[str]]

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Self:
        parts = defaultdict(set)
        for row in rows[list(SETUP)].drop_duplicates().to_dict("records"):
            software = Software(python=text(row["python"]), blas=text(row["blas"]), libraries=text(row["libraries"]))
            setup = {METHOD: text(row["timing_method"]), PROCESSOR: text(row["cpu"]), **software.versions}
            for name in filter(setup.get, setup):
                parts[name].add(setup[name])
        return cls({name: sorted(values) for name, values in parts.items()})

    @classmethod
    def of_timed(cls, rows: Rows) -> Self:
        """The setups of those rows that have a time."""
        return cls.of(_timed(rows, *SETUP))

    @property
    def mixed(self) -> dict[str, list[str]]:
        """The parts that differ among these rows."""
        return {name: values for name, values in self.parts.items() if len(values) > 1}

    def unlike(self, other: "Setups") -> list[str]:
        """The parts that both record, and in which they differ."""
        return [name for name, values in self.parts.items() if other.parts.get(name, values) != values]


def latest_setup(rows: Rows) -> Setups:
    """The setup of the time that was taken last. In a sweep with several, the times of all the others are marked."""
    finished = _timed(rows, "finished")["finished"].fillna("")
    latest = finished.index[finished == finished.max()][-1:]
    return Setups.of(rows.loc[rows.index.isin(latest), list(SETUP)])


def setups_by_configuration(rows: Rows) -> pd.Series:
    """The ``Setups`` of each configuration that has a time, by its id."""
    timed = _timed(rows, *SETUP, "configuration")
    numbers = group_numbers(timed, SETUP)
    examples = timed.set_index(numbers)[~numbers.duplicated().to_numpy()]
    setups = cache(lambda present: Setups.of(examples.loc[list(present)]))
    return numbers.groupby(timed["configuration"]).agg(frozenset).map(setups)


def _timed(rows: Rows, *names: str) -> pd.DataFrame:
    return rows.loc[rows["solve_seconds"].notna(), list(names)]
