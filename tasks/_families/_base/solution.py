"""The solution that a formulation returns, and the certificate's verdict on it."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, TypeVar

ModelT = TypeVar("ModelT")
MultipliersT = TypeVar("MultipliersT")


class Status(StrEnum):
    """How a solve ended."""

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
    """A solver's answer: a model, and the multipliers that prove how near it is to the optimum.

    A solver function takes a problem and returns one of these. It has no status, because the certificate decides
    that from ``model`` and ``multipliers`` alone. All arguments are keyword-only.

    Parameters
    ----------
    model : RobustModel, MKLModel or None
        The classifier, from which the primal objective is computed. None claims that a hard-margin problem of the
        robust family is infeasible, and ``multipliers`` must then be a ray that proves it.
    multipliers : RobustMultipliers, MKLMultipliers or None, default=None
        The dual point, from which the lower bound is computed. Without it the status is ``uncertified``.
    iterations : int or None, default=None
        The solver's own iterations, summed over all attempts.
    attempts : int, default=1
        How many times the solver ran, each time at a tighter tolerance.
    build_seconds : float, default=0.0
        CPU time spent building the optimisation model. It is left out of the result's ``solve_seconds``.
    check_seconds : float, default=0.0
        CPU time spent in the certificate between attempts. It is also left out of ``solve_seconds``.
    variables : int or None, default=None
        The number of variables that the solver saw.
    nonzeros : int or None, default=None
        The number of non-zeros in the data that the solver saw.
    trace : tuple of (float, float), default=()
        After each iteration, the CPU seconds of solving so far and the solver's own relative gap.
    message : str, default=""
        Anything that a reader of the result should know, such as why the solver stopped early.

    Attributes
    ----------
    model, multipliers, iterations, attempts, build_seconds, check_seconds, variables, nonzeros, trace, message
        The parameters as they were given, read-only.

    See Also
    --------
    RobustProblem, RobustModel, RobustMultipliers : What a solver of the robust family takes and returns.
    MKLProblem, MKLModel, MKLMultipliers : What a solver of the MKL family takes and returns.

    References
    ----------
    .. [1] docs/formulations.md, "The certificate", which says how a solution is judged.

    Examples
    --------
    The optimum of an MKL problem with two examples of different classes, the identity as its one kernel, and C = 1:

    >>> import numpy as np
    >>> from marginbench import MKLModel, MKLMultipliers, Solution
    >>> alpha = np.array([[0.5, -0.5], [-0.5, 0.5]])
    >>> model = MKLModel(kernel_weights=np.ones(1), dual_coef=alpha, intercept=np.zeros(2))
    >>> solution = Solution(model=model, multipliers=MKLMultipliers(alpha=alpha), iterations=1)
    >>> solution.model.kernel_weights
    array([1.])
    >>> solution.iterations, solution.attempts
    (1, 1)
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
        # The true objective is always positive, so 0 is an underflow and proves nothing.
        gap = (objective - bound) / objective if objective != 0 else math.inf
        # A bound clearly above the objective is a numerical failure, not a proof.
        if abs(gap) <= tol:
            return cls(status=Status.SOLVED, objective=objective, bound=bound, gap=gap)
        message = f"the certified gap is {gap:.2g}, and tol is {tol:g}"
        return cls(status=Status.INACCURATE, objective=objective, bound=bound, gap=gap, message=message)
