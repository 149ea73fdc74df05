"""Which formulation is fastest, among those that were given the very same optimisation problems."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from marginbench._analysis.labels import group_numbers, method
from marginbench._store.row_table import Rows
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.registry import CERTIFIED_FAMILIES

SHIFT_SECONDS = 0.01  # added to each time in a geometric mean, so that very short solves do not dominate it
# A time below the clock's tick is raised to it, so that no ratio divides by zero. This is the tick if none is recorded.
_CLOCK_SECONDS = 1e-6
# A proof that a hard-margin problem is infeasible is its right answer.
ANSWERED = ("solved", "infeasible")


@dataclass(frozen=True, kw_only=True, eq=False)
class PerformanceProfile:
    """The solve times of methods that all attempted the same problems at one tolerance, after Dolan and More.

    Attributes:
        seconds: (problems, methods) solve times, inf where the answer was not certified.
        measured_seconds: The same with the times of uncertified answers too, and NaN where a solve gave no time.
        datasets: Where the problems came from.
        training_rows: The least and the greatest number of training rows in a problem, or NaN if none is recorded.
    """

    family: str
    tol: float
    methods: list[str]
    formulations: list[str]
    seconds: Floats
    measured_seconds: Floats
    datasets: list[str]
    training_rows: tuple[float, float]

    @property
    def ratios(self) -> Floats:
        """Each time over its problem's best. A failure stays inf."""
        best = self.seconds.min(axis=1, keepdims=True)
        return self.seconds / np.where(np.isfinite(best), best, 1.0)

    @property
    def means(self) -> Floats:
        """Each method's shifted geometric mean of its measured times; NaN if it has none."""
        logarithms = pd.DataFrame(np.log(self.measured_seconds + SHIFT_SECONDS))
        return np.exp(logarithms.mean().to_numpy()) - SHIFT_SECONDS

    @property
    def unsolved(self) -> Ints:
        return np.isinf(self.seconds).sum(axis=0)

    @property
    def solved_shares(self) -> Floats:
        return np.isfinite(self.seconds).mean(axis=0)

    @property
    def fastest_shares(self) -> Floats:
        return (self.ratios == 1).mean(axis=0)

    @property
    def order(self) -> Ints:
        """The methods by how many problems they solved and only then by time, since failing can be quick."""
        return np.lexsort((self.means, self.unsolved))


def performance_profiles(rows: Rows) -> list[PerformanceProfile]:
    """A profile for each set of two or more methods that share problems, the one with most problems first."""
    if (shared := _shared_problems(rows)).empty:
        return []
    columns = ["tol", "family", "formulation", "solver", "status", "solve_seconds", "clock_tick", "dataset", "n_train"]
    timed = rows.loc[rows.index.isin(shared.index), columns].assign(**shared.to_dict("series"))
    found = [_profile(part) for _, part in timed.groupby(["method_set", "tol"], dropna=False)]
    return sorted(found, key=lambda profile: -len(profile.seconds))


def _shared_problems(rows: Rows) -> pd.DataFrame:
    """The ``problem_id``, ``method_id`` and ``method_set`` of the rows whose problem several methods attempted."""
    certified = rows["family"].isin(CERTIFIED_FAMILIES) & rows["problem"].notna()
    if not certified.any():
        return pd.DataFrame()
    parts = {"problem_id": ["problem", "tol"], "method_id": ["formulation", "solver"]}
    ids = pd.DataFrame({name: group_numbers(rows.loc[certified, labels], labels) for name, labels in parts.items()})
    # Settings that do not change the problem, such as how ties count, give it several rows. Count it only once.
    ids = ids.drop_duplicates()
    attempted = np.zeros((ids["problem_id"].max() + 1, ids["method_id"].max() + 1), dtype=bool)
    attempted[ids["problem_id"], ids["method_id"]] = True
    # Problems that were attempted by exactly the same methods go into one profile.
    method_set = np.unique(attempted, axis=0, return_inverse=True)[1].ravel()[ids["problem_id"]]
    return ids.assign(method_set=method_set)[attempted.sum(axis=1)[ids["problem_id"]] > 1]


def _profile(rows: pd.DataFrame) -> PerformanceProfile:
    answered = rows["status"].isin(ANSWERED) & rows["solve_seconds"].notna()
    seconds = rows["solve_seconds"].clip(lower=rows["clock_tick"].fillna(_CLOCK_SECONDS))
    table = (
        rows[["problem_id", "method_id"]]
        .assign(seconds=seconds.where(answered, np.inf), measured=seconds)
        .pivot(index="problem_id", columns="method_id")
    )
    methods = rows.drop_duplicates("method_id").sort_values("method_id").to_dict("records")
    sizes = rows["n_train"].astype(float)
    return PerformanceProfile(
        family=methods[0]["family"],
        tol=methods[0]["tol"],
        methods=[method(row) for row in methods],
        formulations=[row["formulation"] for row in methods],
        seconds=table["seconds"].to_numpy(),
        measured_seconds=table["measured"].to_numpy(),
        datasets=list(rows["dataset"].unique()),
        training_rows=(sizes.min(), sizes.max()),
    )
