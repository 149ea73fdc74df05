"""Which times may be compared: those taken by one timing method, on one kind of processor, with the same software."""

from collections import defaultdict
from functools import cache

import pandas as pd

from marginbench._analysis.labels import group_numbers, text
from marginbench._store.row_table import Rows
from marginbench.tasks._worker.software import Software

# The columns of the results that make up a row's setup.
SETUP = ("timing_method", "cpu", "python", "blas", "libraries")
METHOD = "timing method"

# For each part of a setup, such as the processor or NumPy, the sorted values that some rows record.
Setups = dict[str, list[str]]


def setups_of(rows: Rows) -> Setups:
    """The setups of those rows that have a time."""
    parts = defaultdict(set)
    for row in _timed(rows, *SETUP).drop_duplicates().to_dict("records"):
        software = Software(python=text(row["python"]), blas=text(row["blas"]), libraries=text(row["libraries"]))
        setup = {METHOD: text(row["timing_method"]), "processor": text(row["cpu"]), **software.versions}
        for name in filter(setup.get, setup):
            parts[name].add(setup[name])
    return {name: sorted(values) for name, values in parts.items()}


def unlike(setups: Setups, reference: Setups) -> Setups:
    """The parts that have several values, or another value than the reference records."""
    return {name: values for name, values in setups.items() if len(values) > 1 or reference.get(name, values) != values}


def latest_setup(rows: Rows) -> Setups:
    """The setup of the time that was taken last. In a sweep with several, the times of all the others are marked."""
    finished = _timed(rows, "finished")["finished"].fillna("")
    latest = finished.index[finished == finished.max()][-1:]
    return setups_of(rows.loc[rows.index.isin(latest), [*SETUP, "solve_seconds"]])


def setups_by_configuration(rows: Rows) -> pd.Series:
    """The ``Setups`` of each configuration that has a time, by its id."""
    timed = _timed(rows, *SETUP, "solve_seconds", "configuration")
    numbers = group_numbers(timed, SETUP)
    examples = timed.set_index(numbers)[~numbers.duplicated().to_numpy()]
    setups = cache(lambda present: setups_of(examples.loc[list(present)]))
    return numbers.groupby(timed["configuration"]).agg(frozenset).map(setups)


def _timed(rows: Rows, *names: str) -> pd.DataFrame:
    return rows.loc[rows["solve_seconds"].notna(), list(names)]
