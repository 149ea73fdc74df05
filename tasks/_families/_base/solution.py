"""What a formulation returns, and what the certificate makes of it."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, TypeVar

ModelT = TypeVar("ModelT")
MultipliersT = TypeVar("MultipliersT")


class Status(StrEnum):
    SOLVED = "solved"
    INACCURATE = "inaccurate"
    UNCERTIFIED = "uncertified"
    INFEASIBLE = "infeasible"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    CRASHED = "crashed"
    ERROR = "error"


@dataclass(frozen=True, kw_only=True, eq=False)
class Solution(Generic[ModelT, MultipliersT]):
    """A solver's answer. It has no status: the certificate decides that.

    Attributes:
        model: The classifier. None claims that a hard-margin problem is infeasible, with ``multipliers`` as the ray.
        multipliers: The dual point. Without it the solve is ``uncertified``.
        iterations: The solver's own iterations, over all attempts.
        attempts: How many times the solver ran, each at a tighter tolerance.
        build_seconds: CPU time spent building the model, which is kept out of ``solve_seconds``.
        check_seconds: CPU time spent in the certificate between attempts, likewise kept out.
        variables: The number of variables in the model that the solver saw.
        nonzeros: The number of non-zeros in its data.
        trace: (CPU seconds of solving, the solver's own gap) after each iteration.
        message: Anything that a reader of the result should know.
    """

    model: ModelT | None
    multipliers: MultipliersT | None = None
    iterations: int | None = None
    attempts: int = 1
    build_seconds: float = 0.0
    check_seconds: float = 0.0
    variables: int | None = None
    nonzeros: int | None = None
    trace: tuple[tuple[float, float], ...] = ()
    message: str = ""


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """The primal objective P, the lower bound D, the gap (P - D) / P, and the status that follows from them."""

    status: Status
    objective: float | None = None
    bound: float | None = None
    gap: float | None = None
    message: str = ""

    @classmethod
    def from_bounds(cls, objective: float, bound: float | None, tol: float) -> "Certificate":
        if bound is None:
            return cls(status=Status.UNCERTIFIED, objective=objective, message="the solver gave no multipliers")
        # No model reaches 0, so that value is an underflow and proves nothing.
        gap = (objective - bound) / objective if objective != 0 else math.inf
        # A bound clearly above the objective is a numerical failure, not a proof.
        if abs(gap) <= tol:
            return cls(status=Status.SOLVED, objective=objective, bound=bound, gap=gap)
        message = f"the certified gap is {gap:.2g}, and tol is {tol:g}"
        return cls(status=Status.INACCURATE, objective=objective, bound=bound, gap=gap, message=message)
