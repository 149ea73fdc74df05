"""The two convex primals, which the slides' Theorem 1 shows to have one dual."""

import time
from collections.abc import Callable

import cvxpy as cp
import numpy as np

from marginbench.tasks._families._base.monitor import IterationMonitor
from marginbench.tasks._families.mkl.conic.modelling import check_loss_and_norm, norm_at_most, solve_model
from marginbench.tasks._families.mkl.conic.multipliers import DualVariableLayout
from marginbench.tasks._families.mkl.conic.scaled import scale_problem
from marginbench.tasks._families.mkl.problem import MKLProblem, MKLSolution

# Takes the v_k and the norm of the kernel weights; gives the objective's term and the constraints that define it.
_Regulariser = Callable[[list[cp.Variable], float], tuple[cp.Expression, list[cp.Constraint]]]


def mkl_primal(problem: MKLProblem, *, tol: float, solver: str, monitor: IterationMonitor | None = None) -> MKLSolution:
    """The convex primal, the slides' (4): minimise 1/2 sum_k |v_k|^2 / beta_k plus the loss, over v, b and beta."""
    return _solve(problem, _weighted_squares, tol=tol, solver=solver, monitor=monitor)


def block_norm_primal(
    problem: MKLProblem, *, tol: float, solver: str, monitor: IterationMonitor | None = None
) -> MKLSolution:
    """The block-norm primal: minimise 1/2 (sum_k |v_k|)^2 plus the loss, over v and b."""
    return _solve(problem, _block_norm, tol=tol, solver=solver, monitor=monitor)


def _weighted_squares(blocks: list[cp.Variable], norm: float) -> tuple[cp.Expression, list[cp.Constraint]]:
    weights = cp.Variable(len(blocks))
    squares = cp.hstack([cp.quad_over_lin(block, weights[k]) for k, block in enumerate(blocks)])
    return cp.sum(squares) / 2, norm_at_most(weights, norm, 1.0)


def _block_norm(blocks: list[cp.Variable], norm: float) -> tuple[cp.Expression, list[cp.Constraint]]:
    lengths, total = cp.Variable(len(blocks)), cp.Variable()
    cones = [cp.SOC(lengths[k], cp.vec(block, order="F")) for k, block in enumerate(blocks)]
    return cp.square(total) / 2, [*cones, *norm_at_most(lengths, 2 / (1 + 1 / norm), total)]


def _solve(
    problem: MKLProblem, regulariser: _Regulariser, *, tol: float, solver: str, monitor: IterationMonitor | None
) -> MKLSolution:
    started = time.process_time()
    check_loss_and_norm(problem)
    n, classes = len(problem.labels), problem.n_classes
    layout = DualVariableLayout.of(problem, compact=True)
    scaled = scale_problem(problem, factor_copies=classes)
    blocks = [cp.Variable((factor.shape[1], classes)) for factor in scaled.factors]
    # With the scores as variables, each dense row of a factor is not repeated in the K - 1 margins that use it.
    scores, intercept = cp.Variable((n, classes)), cp.Variable(classes)
    scoring = scores == np.hstack([*scaled.factors, np.ones((n, 1))]) @ cp.vstack([*blocks, intercept[None, :]])
    # Every loss falls as the margin grows, so an example's largest loss is that of its least margin.
    margins = cp.Variable(n)
    margin_bounds = margins[layout.examples] <= layout.unfolding.T @ cp.vec(scores, order="F")
    penalty, definitions = regulariser(blocks, problem.norm)
    objective = cp.Minimize(penalty + scaled.costs @ _losses(problem.loss, margins))
    # Only differences of intercepts matter, so one is pinned.
    model = cp.Problem(objective, [scoring, margin_bounds, intercept[-1] == 0, *definitions])

    def read() -> MKLSolution:
        alpha = layout.alpha(margin_bounds.dual_value)
        values = [np.asarray(block.value) for block in blocks]
        return scaled.solution_from_blocks(values, np.asarray(intercept.value), alpha)

    return solve_model(problem, model, read, solver=solver, tol=tol, started=started, monitor=monitor)


def _losses(loss: str, margins: cp.Variable) -> cp.Expression:
    if loss == "hinge":
        return cp.pos(1 - margins)
    if loss == "squared_hinge":
        return cp.square(1 - margins)  # no maximum is needed: a margin is only bounded above, so it can stay at 1
    return cp.logistic(-margins)
