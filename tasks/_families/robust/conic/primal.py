"""The primal formulations of the robust paper, through CVXPY.

The differences w^i - w^j are variables of their own, which halves the non-zeros and is quicker on both solvers.
"""

import time

import cvxpy as cp
import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.robust.conic.operators import Operators
from marginbench.tasks._families.robust.conic.solving import require_zero_radii, solve
from marginbench.tasks._families.robust.problem import RobustProblem, RobustSolution


class _Primal:
    """What all three share: ``surplus`` is each constraint of (1) as an expression that must not be negative."""

    def __init__(self, problem: RobustProblem) -> None:
        self.operators = operators = Operators.of(problem)
        classes, dimension = problem.n_classes, problem.features.shape[1]
        self.weights = cp.Variable((classes, dimension))
        # Only differences between intercepts count, so the last is 0.
        self.intercept = cp.Variable(classes - 1)
        self.differences = cp.Variable((operators.incidence.shape[0], dimension))
        self.definition = self.differences == operators.incidence @ self.weights
        leads = operators.pair_map() @ cp.vec(self.differences, order="C")
        self.surplus = leads + operators.intercept_map()[:, :-1] @ self.intercept - 1
        self.loss: cp.Expression | float = 0.0
        if problem.nu < 1:
            slack = cp.Variable(len(operators.rows), nonneg=True)
            self.surplus, self.loss = self.surplus + slack, operators.costs @ slack

    def regulariser(self) -> cp.Expression:
        return (cp.sum_squares(self.differences) + cp.sum_squares(self.weights)) / 2

    def solution(self, alpha: Floats, pair_vectors: Floats | None = None) -> RobustSolution:
        model = self.operators.model(np.asarray(self.weights.value), np.append(np.asarray(self.intercept.value), 0.0))
        return Solution(model=model, multipliers=self.operators.multipliers(alpha, pair_vectors))


def msvm_primal(problem: RobustProblem, *, tol: float, solver: str) -> RobustSolution:
    """The ordinary M-SVM's quadratic programme (1)."""
    require_zero_radii(problem, "msvm_primal")
    return socp_compact(problem, tol=tol, solver=solver)


def socp_compact(problem: RobustProblem, *, tol: float, solver: str) -> RobustSolution:
    """(7) with one cone t_ij >= |w^i - w^j| for each class pair that has a positive radius. With none it is (1)."""
    started = time.process_time()
    primal = _Primal(problem)
    coned = np.unique(primal.operators.pairs[primal.operators.radii > 0])
    surplus, cones = primal.surplus, []
    if coned.size:
        lengths = cp.Variable(coned.size)
        surplus = surplus - primal.operators.by_pair(primal.operators.radii)[:, coned] @ lengths
        cones.append(cp.SOC(lengths, primal.differences[coned], axis=1))
    margins = surplus >= 0

    def read() -> RobustSolution:
        pair_vectors = np.zeros(primal.differences.shape)
        for cone in cones:
            pair_vectors[coned] = cone.dual_value[1]
        return primal.solution(margins.dual_value, pair_vectors)

    objective = cp.Minimize(problem.nu * primal.regulariser() + primal.loss)
    model = cp.Problem(objective, [primal.definition, margins, *cones])
    return solve(problem, model, read, solver=solver, tol=tol, started=started)


def socp_primal(problem: RobustProblem, *, tol: float, solver: str) -> RobustSolution:
    """(17): a cone for the regulariser, and one for each constraint. A cone of radius 0 is a linear constraint."""
    started = time.process_time()
    primal = _Primal(problem)
    radii, classes = primal.operators.radii, problem.n_classes
    uncertain, exact = np.flatnonzero(radii > 0), np.flatnonzero(radii == 0)
    reach = primal.operators.by_pair(radii)[uncertain]
    cones = [cp.SOC(primal.surplus[uncertain], reach @ primal.differences, axis=1)] if uncertain.size else []
    linear = [primal.surplus[exact] >= 0] if exact.size else []

    root = np.sqrt(classes + 1) * np.eye(classes) - (np.sqrt(classes + 1) - 1) / classes  # C of Proposition 2.1
    t = cp.Variable(1)
    epigraph = cp.SOC(1 + t[0], cp.hstack([cp.vec(np.sqrt(2) * root @ primal.weights, order="C"), 1 - t]))

    def read() -> RobustSolution:
        alpha, pair_vectors = np.zeros(len(radii)), None
        for constraint in linear:
            alpha[exact] = constraint.dual_value
        for cone in cones:
            alpha[uncertain], pair_vectors = cone.dual_value[0], reach.T @ cone.dual_value[1]
        return primal.solution(alpha, pair_vectors)

    model = cp.Problem(cp.Minimize(problem.nu * t[0] + primal.loss), [primal.definition, epigraph, *cones, *linear])
    return solve(problem, model, read, solver=solver, tol=tol, started=started)
