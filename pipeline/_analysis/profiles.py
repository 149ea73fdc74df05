"""Which formulation is fastest, among those that were given the very same optimisation problems."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from marginbench._analysis.labels import group_numbers, method
from marginbench._analysis.statistics import performance_ratios, shifted_geometric_mean
from marginbench.tasks._common.types import Floats

SHIFT_SECONDS = 0.01
_CLOCK_SECONDS = 1e-6
# A proof that a hard-margin problem is infeasible is its right answer.
ANSWERED = ("solved", "infeasible")


@dataclass(frozen=True, kw_only=True, eq=False)
class Race:
    """Methods that each attempted every one of some problems, at one tolerance.

    Attributes:
        seconds: (problems, methods) solve times, inf where the answer was not certified.
        charged: The same, with a failure charged the time limit, or the longest time here if that is more.
    """

    family: str
    tol: float
    methods: list[str]
    formulations: list[str]
    seconds: Floats
    charged: Floats

    @property
    def ratios(self) -> Floats:
        return performance_ratios(self.seconds)

    @property
    def means(self) -> Floats:
        return np.array([shifted_geometric_mean(column, SHIFT_SECONDS) for column in self.charged.T])


def races(rows: pd.DataFrame) -> list[Race]:
    """A race for each set of two or more methods that share problems, the one with most problems first."""
    columns = ["problem", "tol", "family", "formulation", "solver", "status", "solve_seconds", "limit_seconds"]
    rows = rows.loc[rows["problem"].notna() & rows["family"].isin(("robust", "mkl")), columns]
    if rows.empty:
        return []
    rows = rows.assign(
        task=group_numbers(rows, ["problem", "tol"]), entrant=group_numbers(rows, ["formulation", "solver"])
    )
    # Settings that do not change the problem, such as how ties count, solve it again.
    rows = rows.drop_duplicates(["task", "entrant"])
    attempted = np.zeros((rows["task"].max() + 1, rows["entrant"].max() + 1), dtype=bool)
    attempted[rows["task"], rows["entrant"]] = True
    field = np.unique(attempted, axis=0, return_inverse=True)[1].ravel()[rows["task"]]
    contested = rows.assign(field=field)[attempted.sum(axis=1)[rows["task"]] > 1]
    found = [_race(own) for _, own in contested.groupby(["field", "tol"], dropna=False)]
    return sorted(found, key=lambda race: -len(race.seconds))


def _race(rows: pd.DataFrame) -> Race:
    answered = rows["status"].isin(ANSWERED) & rows["solve_seconds"].notna()
    seconds = rows["solve_seconds"].clip(lower=_CLOCK_SECONDS)
    penalty = rows[["solve_seconds", "limit_seconds"]].max().max()
    table = rows.assign(seconds=seconds.where(answered, np.inf)).pivot(
        index="task", columns="entrant", values="seconds"
    )
    entrants = rows.drop_duplicates("entrant").sort_values("entrant").to_dict("records")
    return Race(
        family=entrants[0]["family"],
        tol=entrants[0]["tol"],
        methods=[method(row) for row in entrants],
        formulations=[row["formulation"] for row in entrants],
        seconds=table.to_numpy(),
        charged=table.replace(np.inf, penalty).to_numpy(),
    )
