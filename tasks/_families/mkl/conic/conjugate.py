"""The slides' dual for a general convex loss, through the perspective of the loss's conjugate."""

import time

import cvxpy as cp

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families._base.monitor import IterationMonitor
from marginbench.tasks._families.mkl.conic.modelling import DualRegulariser, check_loss_and_norm, solve_model
from marginbench.tasks._families.mkl.conic.multipliers import DualVariableLayout
from marginbench.tasks._families.mkl.conic.scaled import scale_problem
from marginbench.tasks._families.mkl.problem import MKLProblem, MKLSolution


def conjugate_dual(
    problem: MKLProblem, *, tol: float, solver: str, monitor: IterationMonitor | None = None
) -> MKLSolution:
    """The dual for any of the losses.

    It minimises gamma + sum_iu eta_iu * conjugate(-alpha~_iu / eta_iu), with each example's eta on the simplex. Here
    gamma bounds the regulariser, and the alpha~_iu are the folded multipliers, one for each wrong class of an example.
    """
    started = time.process_time()
    check_loss_and_norm(problem)
    layout = DualVariableLayout.of(problem, compact=True)
    scaled = scale_problem(problem, factor_copies=layout.factor_copies)
    folded, eta = cp.Variable(layout.size), cp.Variable(layout.size)
    perspective, domain = _perspective(problem.loss, folded, eta, scaled.costs[layout.examples])
    regulariser = DualRegulariser(scaled, layout, folded)
    balance = layout.balance(folded)
    constraints = [*domain, layout.per_example(eta) == 1, balance, *regulariser.constraints]
    model = cp.Problem(cp.Minimize(regulariser.gamma + perspective), constraints)
    return solve_model(
        problem, model, lambda: regulariser.solution(balance), solver=solver, tol=tol, started=started, monitor=monitor
    )


def _perspective(
    loss: str, folded: cp.Variable, eta: cp.Variable, costs: Floats
) -> tuple[cp.Expression, list[cp.Constraint]]:
    """The sum of eta * conjugate(-alpha~ / eta), and its domain, which in each case implies eta >= 0."""
    if loss == "hinge":
        return -cp.sum(folded), [folded >= 0, folded <= cp.multiply(costs, eta)]
    if loss == "squared_hinge":
        ratios = cp.Variable(folded.size)  # at least alpha~^2 / eta, by a rotated cone each
        cones = cp.SOC(ratios + eta, cp.vstack([2 * folded, ratios - eta]), axis=0)
        return ratios @ (0.25 / costs) - cp.sum(folded), [folded >= 0, cones]
    # The logistic loss's conjugate is minus a binary entropy, whose perspective is two relative entropies.
    over_cost = cp.multiply(1 / costs, folded)
    return costs @ (cp.rel_entr(over_cost, eta) + cp.rel_entr(eta - over_cost, eta)), []
