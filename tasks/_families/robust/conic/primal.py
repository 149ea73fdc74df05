"""The primal formulations of the robust paper, through CVXPY.

The differences w^i - w^j are variables of their own, which halves the non-zeros and is quicker on both solvers.
"""

import time

import cvxpy as cp
import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families._base.monitor import IterationMonitor
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.robust.conic.matrices import ConstraintMatrices
from marginbench.tasks._families.robust.conic.solving import require_zero_radii, solve_conic
from marginbench.tasks._families.robust.problem import RobustProblem, RobustSolution


class _RobustPrimalTerms:
    """The variables and expressions that the primal formulations share.

    Attributes:
        differences: The w^i - w^j for i < j. The constraint ``definition`` ties them to ``weights``.
        surplus: Each constraint's margin plus its slack, minus 1. The ordinary M-SVM (1) asks that it be at least 0.
        loss: The total cost of the slacks. A hard margin has none.
    """

    def __init__(self, problem: RobustProblem) -> None:
        self.matrices = matrices = ConstraintMatrices.from_problem(problem)
        classes, dimension = problem.n_classes, problem.features.shape[1]
        self.weights = cp.Variable((classes, dimension))
        # Only differences between intercepts count, so the last is 0.
        self.intercept = cp.Variable(classes - 1)
        self.differences = cp.Variable((matrices.incidence.shape[0], dimension))
        self.definition = self.differences == matrices.incidence @ self.weights
        leads = matrices.pair_map() @ cp.vec(self.differences, order="C")
        self.surplus = leads + matrices.intercept_map()[:, :-1] @ self.intercept - 1
        self.loss: cp.Expression | float = 0.0
        if problem.nu < 1:
            slack = cp.Variable(len(matrices.rows), nonneg=True)
            self.surplus, self.loss = self.surplus + slack, matrices.costs @ slack

    def regulariser(self) -> cp.Expression:
        return (cp.sum_squares(self.differences) + cp.sum_squares(self.weights)) / 2

    def solution(self, alpha: Floats, pair_vectors: Floats) -> RobustSolution:
        model = self.matrices.to_model(np.asarray(self.weights.value), np.append(np.asarray(self.intercept.value), 0.0))
        return Solution(model=model, multipliers=self.matrices.to_multipliers(alpha, pair_vectors))


def msvm_primal(
    problem: RobustProblem, *, tol: float, solver: str, monitor: IterationMonitor | None = None
) -> RobustSolution:
    """The ordinary M-SVM's quadratic programme (1)."""
    require_zero_radii(problem, "msvm_primal")
    return socp_compact(problem, tol=tol, solver=solver, monitor=monitor)


def socp_compact(
    problem: RobustProblem, *, tol: float, solver: str, monitor: IterationMonitor | None = None
) -> RobustSolution:
    """The robust problem (7), with one cone t_ij >= |w^i - w^j| for each class pair that has a positive radius.

    With every radius 0 there are no cones, and this is the ordinary M-SVM (1).
    """
    started = time.process_time()
    primal = _RobustPrimalTerms(problem)
    pairs_with_cone = np.unique(primal.matrices.pairs[primal.matrices.radii > 0])
    surplus, cones = primal.surplus, []
    if pairs_with_cone.size:
        norm_bounds = cp.Variable(pairs_with_cone.size)
        surplus = surplus - primal.matrices.by_pair(primal.matrices.radii)[:, pairs_with_cone] @ norm_bounds
        cones.append(cp.SOC(norm_bounds, primal.differences[pairs_with_cone], axis=1))
    margins = surplus >= 0

    def read_solution() -> RobustSolution:
        pair_vectors = np.zeros(primal.differences.shape)
        for cone in cones:
            _, pair_vectors[pairs_with_cone] = cone.dual_value
        return primal.solution(margins.dual_value, pair_vectors)

    objective = cp.Minimize(problem.nu * primal.regulariser() + primal.loss)
    model = cp.Problem(objective, [primal.definition, margins, *cones])
    return solve_conic(problem, model, read_solution, solver=solver, tol=tol, started=started, monitor=monitor)


def socp_primal(
    problem: RobustProblem, *, tol: float, solver: str, monitor: IterationMonitor | None = None
) -> RobustSolution:
    """The paper's primal cone programme (17), with a cone for the regulariser and one for each margin constraint.

    A cone of radius 0 is written as a linear constraint.
    """
    started = time.process_time()
    primal = _RobustPrimalTerms(problem)
    radii, classes = primal.matrices.radii, problem.n_classes
    with_radius, without_radius = np.flatnonzero(radii > 0), np.flatnonzero(radii == 0)
    radii_by_pair = primal.matrices.by_pair(radii)[with_radius]
    cones = []
    if with_radius.size:
        cones.append(cp.SOC(primal.surplus[with_radius], radii_by_pair @ primal.differences, axis=1))
    linear = [primal.surplus[without_radius] >= 0] if without_radius.size else []

    # The C of Proposition 2.1, for which the regulariser is |C W|^2 / 2. The cone says that t is at least that.
    root = np.sqrt(classes + 1) * np.eye(classes) - (np.sqrt(classes + 1) - 1) / classes
    t = cp.Variable(1)
    epigraph = cp.SOC(1 + t[0], cp.hstack([cp.vec(np.sqrt(2) * root @ primal.weights, order="C"), 1 - t]))

    def read_solution() -> RobustSolution:
        alpha, pair_vectors = np.zeros(len(radii)), np.zeros(primal.differences.shape)
        for constraint in linear:
            alpha[without_radius] = constraint.dual_value
        for cone in cones:
            alpha[with_radius], constraint_vectors = cone.dual_value
            pair_vectors = radii_by_pair.T @ constraint_vectors
        return primal.solution(alpha, pair_vectors)

    model = cp.Problem(cp.Minimize(problem.nu * t[0] + primal.loss), [primal.definition, epigraph, *cones, *linear])
    return solve_conic(problem, model, read_solution, solver=solver, tol=tol, started=started, monitor=monitor)
