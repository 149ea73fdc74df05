"""Which times may be compared: those taken by one timing method, on one kind of processor, with the same software."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import pandas as pd

from marginbench._analysis.labels import group_numbers, listing, text
from marginbench._store.row_table import Rows
from marginbench.tasks._worker.software import TIMING_METHOD, Software

# The columns of the results that make up a row's setup.
SETUP = ("timing_method", "cpu", "python", "blas", "libraries")
TIMED = (*SETUP, "solve_seconds")  # those that `timing_warnings` reads
_METHOD, _PROCESSOR = "timing method", "processor"


@dataclass(frozen=True)
class Setups:
    """The setups of some rows: for each part, such as the processor or NumPy, the distinct values that they record."""

    parts: Mapping[str, frozenset[str]]

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Self:
        parts: dict[str, set[str]] = {}
        for row in rows[list(SETUP)].drop_duplicates().to_dict("records"):
            for name, value in _parts(row).items():
                parts.setdefault(name, set()).add(value)
        return cls({name: frozenset(values) for name, values in parts.items()})

    @property
    def mixture(self) -> str:
        """What differs among these rows, such as ``mixed hardware: Epyc, Xeon``. Empty if nothing does."""
        mixed = {name: sorted(values) for name, values in self.parts.items() if len(values) > 1}
        methods, processors = mixed.pop(_METHOD, ()), mixed.pop(_PROCESSOR, ())
        software = [f"{name} {' and '.join(versions)}" for name, versions in mixed.items()]
        kinds = {"timing methods": methods, "hardware": processors, "software": software}
        return "; ".join(f"mixed {kind}: {listing(values)}" for kind, values in kinds.items() if values)

    def differences(self, other: "Setups") -> dict[str, tuple[str, str]]:
        """The parts that both record and in which they differ, each with its values here and in ``other``."""
        return {
            name: (listing(sorted(values)), listing(sorted(other.parts[name])))
            for name, values in self.parts.items()
            if other.parts.get(name, values) != values
        }

    def note(self, latest: "Setups") -> str:
        """Why these times do not compare with each other, or with those of the ``latest`` setup. Empty if they do."""
        unlike = [f"{name} {own} (not {other})" for name, (own, other) in self.differences(latest).items()]
        return self.mixture or (f"timed with {listing(unlike)}" if unlike else "")


def latest_setup(rows: Rows) -> Setups:
    """The setup of the time that was taken last. In a sweep with several, the times of all the others are marked."""
    finished = _timed(rows, "finished")["finished"].fillna("")
    latest = finished.index[finished == finished.max()][-1:]
    return Setups.of(rows.loc[rows.index.isin(latest), list(SETUP)])


def timing_notes(rows: Rows) -> pd.Series:
    """``Setups.note`` for each configuration that needs one, by its id."""
    timed = _timed(rows, *SETUP, "configuration")
    if not Setups.of(timed).mixture:
        return pd.Series(dtype=object)
    numbers, latest = group_numbers(timed, SETUP), latest_setup(rows)
    examples = timed.set_index(numbers)[~numbers.duplicated().to_numpy()]

    @cache
    def note(present: frozenset[int]) -> str | None:
        return Setups.of(examples.loc[list(present)]).note(latest) or None

    return numbers.groupby(timed["configuration"]).agg(frozenset).map(note).dropna().astype(object)


def timing_warnings(rows: Rows) -> Iterator[str]:
    """What a reader must know before quoting or comparing the times of these rows, in sentences."""
    setups = Setups.of(_timed(rows, *SETUP))
    if setups.mixture:
        yield f"Not all times were taken alike ({setups.mixture})."
    if earlier := sorted(method for method in setups.parts.get(_METHOD, ()) if int(method) < TIMING_METHOD):
        yield (
            f"Times taken by timing method {listing(earlier)}, before an upgrade, can be too long and their exponents "
            "too high. Run the sweep in a new `output` to time it again."
        )


def _timed(rows: Rows, *names: str) -> pd.DataFrame:
    return rows.loc[rows["solve_seconds"].notna(), list(names)]


def _parts(row: Mapping[Any, Any]) -> dict[str, str]:
    parts = {_METHOD: text(row["timing_method"]), _PROCESSOR: text(row["cpu"])}
    software = Software(python=text(row["python"]), blas=text(row["blas"]), libraries=text(row["libraries"]))
    return {name: value for name, value in {**parts, **software.versions}.items() if value}
