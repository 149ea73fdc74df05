"""Running the robust family's CVXPY models, and proving it when a hard margin does not exist."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import cvxpy as cp
import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._families._base.cvxpy_runner import (
    CompiledModel,
    SolverFailedError,
    has_solution,
    solve_until_certified,
)
from marginbench.tasks._families._base.monitor import IterationMonitor
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.robust.certificate import RAY_TOLERANCE, certify
from marginbench.tasks._families.robust.conic.matrices import ConstraintMatrices
from marginbench.tasks._families.robust.problem import RobustProblem, RobustSolution

# The search for a ray runs at a tighter tolerance than the certificate asks for, because a conic solver's tolerance
# only roughly bounds its error.
_RAY_SEARCH_TOLERANCE = RAY_TOLERANCE / 100


def require_zero_radii(problem: RobustProblem, name: str) -> None:
    if problem.radii.any():
        raise InputError(f"{name} is the ordinary M-SVM and takes no radius; use radius 0, or a robust formulation")


def solve_conic(
    problem: RobustProblem,
    model: cp.Problem,
    read_solution: Callable[[], RobustSolution],
    *,
    solver: str,
    tol: float,
    started: float,
    monitor: IterationMonitor | None,
) -> RobustSolution:
    """Solve ``model`` to a certified gap or, if it is a hard margin that has no solution, look for the proof of that.

    ``read_solution`` is called only when the model's variables have values. ``started`` is the CPU time from before
    the model was built.
    """
    search: _RaySearch | None = None

    def read_solution_or_ray() -> RobustSolution:
        nonlocal search
        if has_solution(model):
            return read_solution()
        if problem.nu < 1:
            raise SolverFailedError(
                f"{solver} called a problem with an optimum {model.status}; scale the data, or try another solver"
            )
        search = search or _RaySearch(problem, solver, monitor)
        return search.solution

    solution = solve_until_certified(
        model,
        read_solution_or_ray,
        partial(certify, problem, tol=tol),
        solver=solver,
        tol=tol,
        started=started,
        monitor=monitor,
    )
    if search is None:
        return solution
    # The search ran outside the main solver, so its time was counted as building. Count it as solving.
    return replace(
        solution,
        build_seconds=solution.build_seconds - search.compiled.solve_seconds,
        iterations=(solution.iterations or 0) + search.compiled.iterations,
    )


class _RaySearch:
    """Looks for a ray: multipliers that prove that there is no hard margin.

    CVXPY does not pass on the solver's own ray, so this solves for the balanced multipliers of sum 1 with the least
    |G|. If that least value is 0, they are a ray.

    Attributes:
        compiled: The search's own model, with its time and iterations.
        solution: No model, and the multipliers found, if any.
    """

    def __init__(self, problem: RobustProblem, solver: str, monitor: IterationMonitor | None) -> None:
        matrices = ConstraintMatrices.from_problem(problem)
        alpha = cp.Variable(len(matrices.rows), nonneg=True)
        pair_vectors = cp.Variable((matrices.incidence.shape[0], problem.features.shape[1]))
        pair_gradients = cp.reshape(matrices.pair_map().T @ alpha, pair_vectors.shape, order="C") + pair_vectors
        spread = np.linalg.norm(matrices.features, axis=1).max() or 1.0
        constraints = [
            cp.sum(alpha) == 1,
            matrices.balance_map() @ alpha == 0,
            cp.SOC(matrices.by_pair(matrices.radii).T @ alpha, pair_vectors, axis=1),
        ]
        objective = cp.Minimize(cp.norm(matrices.incidence.T @ pair_gradients / spread, "fro"))
        self.compiled = CompiledModel(cp.Problem(objective, constraints), solver, monitor=monitor)
        self.compiled.solve(_RAY_SEARCH_TOLERANCE)
        ray = None
        if alpha.value is not None:
            ray = matrices.to_multipliers(np.asarray(alpha.value), np.asarray(pair_vectors.value))
        self.solution: RobustSolution = Solution(model=None, multipliers=ray)
