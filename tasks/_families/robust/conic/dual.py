"""The dual formulations of the robust paper, through CVXPY."""

import time

import cvxpy as cp
import numpy as np

from marginbench.tasks._families._base.monitor import IterationMonitor
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.robust.conic.matrices import ConstraintMatrices
from marginbench.tasks._families.robust.conic.solving import require_zero_radii, solve_conic
from marginbench.tasks._families.robust.problem import RobustProblem, RobustSolution


def msvm_dual(
    problem: RobustProblem, *, tol: float, solver: str, monitor: IterationMonitor | None = None
) -> RobustSolution:
    """The ordinary M-SVM's dual (38), with the alpha >= 0 that the paper omits."""
    require_zero_radii(problem, "msvm_dual")
    return socp_dual(problem, tol=tol, solver=solver, monitor=monitor)


def socp_dual(
    problem: RobustProblem, *, tol: float, solver: str, monitor: IterationMonitor | None = None
) -> RobustSolution:
    """The dual cone programme (21), which on kernel components is (35).

    A constraint of radius 0 needs no vector s, so with every radius 0 this is the ordinary M-SVM's dual (38).
    """
    started = time.process_time()
    matrices = ConstraintMatrices.from_problem(problem)
    classes, dimension = problem.n_classes, problem.features.shape[1]
    with_radius, without_radius = np.flatnonzero(matrices.radii > 0), np.flatnonzero(matrices.radii == 0)
    # The names are the paper's. At the optimum, sigma + tau is the quadratic term |G|^2 / (2 nu (K + 1)).
    alpha, sigma, tau = cp.Variable(len(matrices.rows)), cp.Variable(), cp.Variable(1)
    balance = matrices.balance_map() @ alpha == 0
    constraints = [balance, sigma - tau == problem.nu]
    if problem.nu < 1:
        constraints.append(alpha <= matrices.costs)
    if without_radius.size:
        constraints.append(alpha[without_radius] >= 0)

    # Each class pair's part of the paper's G is a variable, which halves the non-zeros.
    pair_gradients = cp.Variable((matrices.incidence.shape[0], dimension))
    pair_vectors: cp.Expression = cp.Constant(np.zeros(pair_gradients.shape))
    if with_radius.size:
        s = cp.Variable((with_radius.size, dimension))
        pair_vectors = matrices.by_pair(matrices.radii)[with_radius].T @ s
        constraints.append(cp.SOC(alpha[with_radius], s, axis=1))
    definition = (
        cp.reshape(matrices.pair_map().T @ alpha, pair_gradients.shape, order="C") + pair_vectors == pair_gradients
    )
    gradient = matrices.incidence.T @ pair_gradients
    constraints.append(cp.SOC(sigma, cp.hstack([cp.vec(gradient, order="C") / -np.sqrt(2 * (classes + 1)), tau])))

    def read_solution() -> RobustSolution:
        # The multipliers of `definition` are the w^i - w^j. The paper's (29) takes w = G / (nu (K + 1)), which is the
        # same at the optimum, but before that its error is about the square root of the gap.
        weights = matrices.incidence.T @ definition.dual_value / classes
        return Solution(
            model=matrices.to_model(weights, np.append(balance.dual_value, 0.0)),
            multipliers=matrices.to_multipliers(np.asarray(alpha.value), np.asarray(pair_vectors.value)),
        )

    model = cp.Problem(cp.Maximize(cp.sum(alpha) - (sigma + tau[0])), [definition, *constraints])
    return solve_conic(problem, model, read_solution, solver=solver, tol=tol, started=started, monitor=monitor)
