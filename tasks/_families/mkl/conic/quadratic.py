"""The hinge loss's dual as one QP (one kernel) or one QCQP (several), unfolded or compact."""

import time

import cvxpy as cp
import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats
from marginbench.tasks._families._base.monitor import IterationMonitor
from marginbench.tasks._families.mkl.conic.modelling import DualRegulariser, check_hinge, solve_model
from marginbench.tasks._families.mkl.conic.multipliers import DualVariableLayout, HingeDual, intercept_from
from marginbench.tasks._families.mkl.conic.scaled import require_nonzeros, scale_problem
from marginbench.tasks._families.mkl.problem import MKLProblem, MKLSolution


def qp_unfolded(
    problem: MKLProblem, *, tol: float, solver: str, monitor: IterationMonitor | None = None
) -> MKLSolution:
    """The multiclass SVM's dual over the nK entries of alpha, with the Hessian I_K (x) kernel."""
    return _solve_qp(problem, "qp_unfolded", compact=False, tol=tol, solver=solver, monitor=monitor)


def qp_compact(problem: MKLProblem, *, tol: float, solver: str, monitor: IterationMonitor | None = None) -> MKLSolution:
    """The multiclass SVM's dual over the n(K - 1) folded multipliers, whose Hessian is the psi_iu's Gram matrix."""
    return _solve_qp(problem, "qp_compact", compact=True, tol=tol, solver=solver, monitor=monitor)


def qcqp_unfolded(
    problem: MKLProblem, *, tol: float, solver: str, monitor: IterationMonitor | None = None
) -> MKLSolution:
    """The MKL dual, the slides' (9): minimise gamma - sum_i alpha_{i, y_i}, with each 1/2 |w_k(alpha)|^2 <= gamma."""
    return _solve_qcqp(problem, "qcqp_unfolded", compact=False, tol=tol, solver=solver, monitor=monitor)


def qcqp_compact(
    problem: MKLProblem, *, tol: float, solver: str, monitor: IterationMonitor | None = None
) -> MKLSolution:
    """The MKL dual over the slides' folded multipliers, in which w_k is a combination of the psi_kiu."""
    return _solve_qcqp(problem, "qcqp_compact", compact=True, tol=tol, solver=solver, monitor=monitor)


def svm_dual(layout: DualVariableLayout, dual: HingeDual, kernel: Floats) -> cp.Problem:
    """The SVM's dual QP. CVXPY does not check that ``kernel`` is semidefinite, so build it from factors, as L L'."""
    squared_length = cp.quad_form(dual.variables, layout.gram(kernel), assume_PSD=True)
    return cp.Problem(cp.Minimize(squared_length / 2 - dual.own_sum), dual.constraints)


def _solve_qp(
    problem: MKLProblem, name: str, *, compact: bool, tol: float, solver: str, monitor: IterationMonitor | None
) -> MKLSolution:
    started = time.process_time()
    check_hinge(problem, name)
    if len(problem.kernels) != 1:
        raise InputError(f"{name} takes one kernel, not {len(problem.kernels)}; give it their mean, or use a QCQP")
    layout = DualVariableLayout.of(problem, compact=compact)
    require_nonzeros(problem, layout.gram_nonzeros)
    scaled = scale_problem(problem)
    (factor,) = scaled.factors
    dual = HingeDual(layout, scaled.costs)

    def read() -> MKLSolution:
        alpha = layout.alpha(np.asarray(dual.variables.value))
        return scaled.solution(np.ones(1), alpha, intercept_from(dual.balance), alpha)

    model = svm_dual(layout, dual, factor @ factor.T)
    return solve_model(problem, model, read, solver=solver, tol=tol, started=started, monitor=monitor)


def _solve_qcqp(
    problem: MKLProblem, name: str, *, compact: bool, tol: float, solver: str, monitor: IterationMonitor | None
) -> MKLSolution:
    started = time.process_time()
    check_hinge(problem, name)
    layout = DualVariableLayout.of(problem, compact=compact)
    scaled = scale_problem(problem, factor_copies=layout.factor_copies)
    dual = HingeDual(layout, scaled.costs)
    regulariser = DualRegulariser(scaled, layout, dual.variables)
    model = cp.Problem(cp.Minimize(regulariser.gamma - dual.own_sum), dual.constraints + regulariser.constraints)
    return solve_model(
        problem,
        model,
        lambda: regulariser.solution(dual.balance),
        solver=solver,
        tol=tol,
        started=started,
        monitor=monitor,
    )
