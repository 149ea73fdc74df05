"""The parts that the CVXPY formulations of MKL share."""

import math
from collections.abc import Callable

import cvxpy as cp
import numpy as np

from marginbench.tasks._common.errors import InputError, unknown
from marginbench.tasks._declarations.axes import LOSSES
from marginbench.tasks._families._base.cvxpy_runner import SolverFailedError, has_solution, solve_until_certified
from marginbench.tasks._families._base.monitor import IterationMonitor
from marginbench.tasks._families.mkl.certificate import certify
from marginbench.tasks._families.mkl.conic.multipliers import DualVariableLayout, intercept_from
from marginbench.tasks._families.mkl.conic.scaled import ScaledProblem
from marginbench.tasks._families.mkl.problem import MKLProblem, MKLSolution


def check_loss_and_norm(problem: MKLProblem) -> None:
    """Refuse a loss or norm that no formulation has."""
    if problem.loss not in LOSSES:
        raise unknown("loss", problem.loss, LOSSES)
    if not problem.norm >= 1:
        raise InputError(f"norm must be at least 1, not {problem.norm}")


def check_hinge(problem: MKLProblem, name: str) -> None:
    """Refuse all but the hinge loss with kernel weights on the simplex."""
    check_loss_and_norm(problem)
    if problem.loss != "hinge" or problem.norm != 1:
        raise InputError(
            f"{name} solves only loss=hinge with norm=1, not loss={problem.loss} with norm={problem.norm:g}; "
            "use mkl_primal, block_norm_primal or conjugate_dual"
        )


def norm_at_most(values: cp.Expression, order: float, limit: cp.Expression | float) -> list[cp.Constraint]:
    """Constraints that bound a norm of non-negative values.

    They use power cones, which are exact, since CVXPY's ``pnorm`` rounds the order to a fraction.
    """
    if order == 1:
        return [cp.sum(values) <= limit]
    if order == 2:
        return [cp.norm(values) <= limit]
    if order == math.inf:
        return [values <= limit]
    shares = cp.Variable(values.size)
    return [cp.PowCone3D(shares, limit * np.ones(values.size), values, 1 / order), cp.sum(shares) == limit]


class DualRegulariser:
    """The dual's regulariser: the slides' gamma >= 1/2 |w_k|^2 for every k, or its counterpart for another norm.

    It is written as gamma = r^2 / 2 with |w_k| <= r, whose cones stay well scaled however large gamma is.

    Attributes:
        gamma: The term to add to the objective.
        constraints: The constraints that define it.
    """

    def __init__(self, scaled: ScaledProblem, layout: DualVariableLayout, variables: cp.Variable) -> None:
        self._scaled, self._layout, self._variables = scaled, layout, variables
        radius, norm, count = cp.Variable(), scaled.original.norm, len(scaled.factors)
        lengths: list[cp.Expression] = [radius] * count
        ball = []
        if norm > 1:
            each = cp.Variable(count)
            lengths, ball = [each[k] for k in range(count)], norm_at_most(each, 2 / (1 - 1 / norm), radius)
        self._cones = [
            cp.SOC(length, layout.features(factor) @ variables)
            for length, factor in zip(lengths, scaled.factors, strict=True)
        ]
        self.gamma = cp.square(radius) / 2
        self.constraints = [*self._cones, *ball]

    def solution(self, balance: cp.Constraint) -> MKLSolution:
        """The solution that the solver left in the variables and the constraints' multipliers.

        The primal's v_k are read as minus the cones' multipliers, which is more accurate than beta_k w_k(alpha).
        """
        shape = (-1, self._layout.shape[1])
        blocks = [-np.reshape(cone.dual_value[1], shape, order="F") for cone in self._cones]
        alpha = self._layout.alpha(np.asarray(self._variables.value))
        return self._scaled.solution_from_blocks(blocks, intercept_from(balance), alpha)


def solve_model(
    problem: MKLProblem,
    model: cp.Problem,
    read: Callable[[], MKLSolution],
    *,
    solver: str,
    tol: float,
    started: float,
    monitor: IterationMonitor | None,
) -> MKLSolution:
    """Solve ``model`` until the certificate of ``problem`` accepts what ``read`` makes of its variables."""

    def read_solution() -> MKLSolution:
        require_solution(model, solver)
        return read()

    return solve_until_certified(
        model,
        read_solution,
        lambda found: certify(problem, found, tol),
        solver=solver,
        tol=tol,
        started=started,
        monitor=monitor,
    )


def require_solution(model: cp.Problem, solver: str) -> None:
    """Raise if the solver called the model infeasible or unbounded, since every MKL problem has an optimum."""
    if not has_solution(model):
        raise SolverFailedError(
            f"{solver} called a problem with an optimum {model.status}; scale the data, lower c, or try another solver"
        )
