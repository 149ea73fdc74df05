"""The slides' dual for a general convex loss, through the perspective of the loss's conjugate."""

import time

import cvxpy as cp

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.mkl.conic.modelling import DualRegulariser, check_general, solve_model
from marginbench.tasks._families.mkl.conic.multipliers import Layout
from marginbench.tasks._families.mkl.conic.scaled import scale_problem
from marginbench.tasks._families.mkl.problem import MKLProblem, MKLSolution


def conjugate_dual(problem: MKLProblem, *, tol: float, solver: str) -> MKLSolution:
    """Minimise gamma + sum_iu eta_iu * conjugate(-alpha~_iu / eta_iu), with each example's eta on the simplex."""
    started = time.process_time()
    check_general(problem)
    layout = Layout.of(problem, compact=True)
    scaled = scale_problem(problem, factor_copies=layout.factor_copies)
    folded, shares = cp.Variable(layout.size), cp.Variable(layout.size)
    perspective, domain = _perspective(problem.loss, folded, shares, scaled.costs[layout.examples])
    regulariser = DualRegulariser(scaled, layout, folded)
    balance = layout.balance(folded)
    constraints = [*domain, layout.per_example(shares) == 1, balance, *regulariser.constraints]
    model = cp.Problem(cp.Minimize(regulariser.gamma + perspective), constraints)
    return solve_model(problem, model, lambda: regulariser.solution(balance), solver=solver, tol=tol, started=started)


def _perspective(
    loss: str, folded: cp.Variable, shares: cp.Variable, costs: Floats
) -> tuple[cp.Expression, list[cp.Constraint]]:
    """The sum of eta * conjugate(-alpha~ / eta), and its domain, which in each case implies eta >= 0."""
    if loss == "hinge":
        return -cp.sum(folded), [folded >= 0, folded <= cp.multiply(costs, shares)]
    if loss == "squared_hinge":
        ratios = cp.Variable(folded.size)  # at least alpha~^2 / eta, by a rotated cone each
        cones = cp.SOC(ratios + shares, cp.vstack([2 * folded, ratios - shares]), axis=0)
        return ratios @ (0.25 / costs) - cp.sum(folded), [folded >= 0, cones]
    used = cp.multiply(1 / costs, folded)
    return costs @ (cp.rel_entr(used, shares) + cp.rel_entr(shares - used, shares)), []
