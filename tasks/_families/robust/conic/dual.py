"""The dual formulations of the robust paper, through CVXPY."""

import time

import cvxpy as cp
import numpy as np

from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.robust.conic.operators import Operators
from marginbench.tasks._families.robust.conic.solving import require_zero_radii, solve
from marginbench.tasks._families.robust.problem import RobustProblem, RobustSolution


def msvm_dual(problem: RobustProblem, *, tol: float, solver: str) -> RobustSolution:
    """The ordinary M-SVM's dual (38), with the alpha >= 0 that the paper omits."""
    require_zero_radii(problem, "msvm_dual")
    return socp_dual(problem, tol=tol, solver=solver)


def socp_dual(problem: RobustProblem, *, tol: float, solver: str) -> RobustSolution:
    """(21), which on kernel components is (35). A constraint of radius 0 needs no s, so with all at 0 it is (38)."""
    started = time.process_time()
    operators = Operators.of(problem)
    classes, dimension = problem.n_classes, problem.features.shape[1]
    uncertain, exact = np.flatnonzero(operators.radii > 0), np.flatnonzero(operators.radii == 0)
    alpha, sigma, tau = cp.Variable(len(operators.rows)), cp.Variable(), cp.Variable(1)
    # The last class balances when the others do.
    balance = operators.intercept_map()[:, :-1].T @ alpha == 0
    constraints = [balance, sigma - tau == problem.nu]
    if problem.nu < 1:
        constraints.append(alpha <= operators.costs)
    if exact.size:
        constraints.append(alpha[exact] >= 0)

    # Each pair's part of G is a variable, which halves the non-zeros.
    parts = cp.Variable((operators.incidence.shape[0], dimension))
    pair_vectors: cp.Expression = cp.Constant(np.zeros(parts.shape))
    if uncertain.size:
        s = cp.Variable((uncertain.size, dimension))
        pair_vectors = operators.by_pair(operators.radii)[uncertain].T @ s
        constraints.append(cp.SOC(alpha[uncertain], s, axis=1))
    definition = cp.reshape(operators.pair_map().T @ alpha, parts.shape, order="C") + pair_vectors == parts
    gradient = operators.incidence.T @ parts
    constraints.append(cp.SOC(sigma, cp.hstack([cp.vec(gradient, order="C") / -np.sqrt(2 * (classes + 1)), tau])))

    def read() -> RobustSolution:
        # The definition's multipliers are the w^i - w^j. At the optimum this is G / (nu (K + 1)), the w of (29), but
        # short of it G has only half the digits of the gap.
        weights = operators.incidence.T @ definition.dual_value / classes
        return Solution(
            model=operators.model(weights, np.append(balance.dual_value, 0.0)),
            multipliers=operators.multipliers(np.asarray(alpha.value), pair_vectors.value),
        )

    model = cp.Problem(cp.Maximize(cp.sum(alpha) - (sigma + tau[0])), [definition, *constraints])
    return solve(problem, model, read, solver=solver, tol=tol, started=started)
