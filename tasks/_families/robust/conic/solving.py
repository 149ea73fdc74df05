"""Running the robust family's CVXPY models, and proving it when a hard margin does not exist."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import cvxpy as cp
import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._families._base.cvxpy_runner import CompiledModel, SolverFailedError, solve_until_certified
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.robust.certificate import RAY_TOLERANCE, certify
from marginbench.tasks._families.robust.conic.operators import Operators
from marginbench.tasks._families.robust.problem import RobustProblem, RobustSolution


def require_zero_radii(problem: RobustProblem, name: str) -> None:
    if problem.radii.any():
        raise InputError(f"{name} is the ordinary M-SVM and takes no radius; use radius 0, or a robust formulation")


def solve(
    problem: RobustProblem,
    model: cp.Problem,
    read: Callable[[], RobustSolution],
    *,
    solver: str,
    tol: float,
    started: float,
) -> RobustSolution:
    """Solve ``model`` to a certified gap. ``read`` is called only when its variables have values."""
    search: _RaySearch | None = None

    def read_or_refute() -> RobustSolution:
        nonlocal search
        if model.status in cp.settings.SOLUTION_PRESENT:
            return read()
        if problem.nu < 1:
            raise SolverFailedError(
                f"{solver} called a problem with an optimum {model.status}; scale the data, or try another solver"
            )
        search = search or _RaySearch(problem, solver)
        return search.solution

    solution = solve_until_certified(
        model, read_or_refute, partial(certify, problem, tol=tol), solver=solver, tol=tol, started=started
    )
    if search is None:
        return solution
    return replace(
        solution,
        build_seconds=solution.build_seconds - search.compiled.solve_seconds,
        iterations=(solution.iterations or 0) + search.compiled.iterations,
    )


class _RaySearch:
    """The balanced multipliers of sum 1 with the least |G|. CVXPY does not pass on the ray of an unbounded model."""

    def __init__(self, problem: RobustProblem, solver: str) -> None:
        operators = Operators.of(problem)
        alpha = cp.Variable(len(operators.rows), nonneg=True)
        vectors = cp.Variable((operators.incidence.shape[0], problem.features.shape[1]))
        parts = cp.reshape(operators.pair_map().T @ alpha, vectors.shape, order="C") + vectors
        spread = np.linalg.norm(operators.features, axis=1).max() or 1.0
        constraints = [
            cp.sum(alpha) == 1,
            operators.intercept_map()[:, :-1].T @ alpha == 0,
            cp.SOC(operators.by_pair(operators.radii).T @ alpha, vectors, axis=1),
        ]
        objective = cp.Minimize(cp.norm(operators.incidence.T @ parts / spread, "fro"))
        self.compiled = CompiledModel(cp.Problem(objective, constraints), solver)
        self.compiled.solve(RAY_TOLERANCE / 100)
        ray = None if alpha.value is None else operators.multipliers(alpha.value, vectors.value)
        self.solution: RobustSolution = Solution(model=None, multipliers=ray)
