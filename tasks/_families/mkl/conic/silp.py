"""The slides' semi-infinite linear program (11), by column generation.

A master LP chooses the kernel weights beta that are best against the alphas found so far. A QP on the kernel weighted
by that beta then finds the alpha whose constraint the master violates most.
"""

import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from marginbench.tasks._common import memory
from marginbench.tasks._common.types import Floats
from marginbench.tasks._families._base.cvxpy_runner import CompiledModel, SolverFailedError, tolerances
from marginbench.tasks._families._base.monitor import IterationMonitor
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.mkl.certificate import certify
from marginbench.tasks._families.mkl.conic.modelling import check_hinge, require_solution
from marginbench.tasks._families.mkl.conic.multipliers import DualVariableLayout, HingeDual, intercept_from
from marginbench.tasks._families.mkl.conic.quadratic import svm_dual
from marginbench.tasks._families.mkl.conic.scaled import require_nonzeros, scale_problem
from marginbench.tasks._families.mkl.problem import MKLModel, MKLMultipliers, MKLProblem, MKLSolution

# A safeguard only. The master is not stabilised, so a dozen kernels can take hundreds of rounds.
MAX_ROUNDS = 2000
# HiGHS's default of 1e-7 would limit the gap that can be reached.
_LP_TOLERANCE = 1e-9
# Two empirical divisors of tol. The master has converged when its value is within tol / _CONVERGENCE_DIVISOR of the
# best QP's, since a gap that is still above tol is then mostly due to the QPs' own tolerance.
_CONVERGENCE_DIVISOR = 10
# Its columns are then discarded if the bound that they claim exceeds the certified one by tol / _RESTART_DIVISOR.
_RESTART_DIVISOR = 4


def silp_unfolded(
    problem: MKLProblem, *, tol: float, solver: str, monitor: IterationMonitor | None = None
) -> MKLSolution:
    """Column generation with ``qp_unfolded`` as the subproblem."""
    check_hinge(problem, "silp_unfolded")
    return _ColumnGeneration(problem, compact=False, tol=tol, solver=solver, monitor=monitor).run()


def silp_compact(
    problem: MKLProblem, *, tol: float, solver: str, monitor: IterationMonitor | None = None
) -> MKLSolution:
    """Column generation with ``qp_compact`` as the subproblem."""
    check_hinge(problem, "silp_compact")
    return _ColumnGeneration(problem, compact=True, tol=tol, solver=solver, monitor=monitor).run()


class _WeightedKernelQP:
    """The QP on a weighted sum of the kernels, each solve starting from the last where the solver can.

    Attributes:
        build_seconds: CPU time so far spent on building and compiling the QPs.
        variables, nonzeros: The size of the latest QP, as the solver saw it.
    """

    def __init__(self, problem: MKLProblem, *, compact: bool, solver: str) -> None:
        started = time.process_time()
        self._solver = solver
        self._layout = DualVariableLayout.of(problem, compact=compact)
        require_nonzeros(problem, self._layout.gram_nonzeros)
        kernel_bytes = memory.FLOAT_BYTES * math.prod(problem.kernels.shape)
        memory.require(kernel_bytes, f"a copy of {len(problem.kernels):,} kernels")
        self._scaled = scale_problem(problem)
        self._kernels = np.stack([factor @ factor.T for factor in self._scaled.factors])
        self._dual = HingeDual(self._layout, self._scaled.costs)
        self._compiled: CompiledModel | None = None
        self.variables = self.nonzeros = 0
        self.build_seconds = time.process_time() - started

    def solve(self, weights: Floats, tolerance: float) -> MKLSolution:
        kernel = np.tensordot(weights, self._kernels, axes=1)
        started = time.process_time()
        model = svm_dual(self._layout, self._dual, kernel)
        self._compiled = CompiledModel(model, self._solver, warm_start=self._compiled)
        self.variables, self.nonzeros = self._compiled.variables, self._compiled.nonzeros
        try:
            self._compiled.solve(tolerance)
        finally:
            self.build_seconds += time.process_time() - started - self._compiled.solve_seconds
        require_solution(model, self._solver)
        alpha = self._layout.alpha(np.asarray(self._dual.variables.value))
        return self._scaled.solution(weights, alpha, intercept_from(self._dual.balance), alpha)

    def column(self, alpha: Floats) -> Floats:
        """The master's coefficients for ``alpha``: 1/2 |w_k(alpha)|^2 - sum_i alpha_{i, y_i} for each kernel k."""
        squares = np.einsum("iu,kiu->k", alpha, self._kernels @ alpha) / self._scaled.unit
        return squares / 2 - alpha.ravel(order="F")[self._layout.correct].sum()


class _MasterOptimum(NamedTuple):
    """The master LP's solution.

    Attributes:
        weights: The next beta.
        theta: The LP's value.
        alpha: The columns' alphas, averaged by the LP's multipliers. Its dual objective is at least -theta.
    """

    weights: Floats
    theta: float
    alpha: Floats


class _MasterLP:
    """The master LP: maximise theta over beta on the simplex, with theta <= column . beta for every column."""

    def __init__(self) -> None:
        self._columns: list[Floats] = []
        self._alphas: list[Floats] = []

    def add_and_solve(self, column: Floats, alpha: Floats, *, scale: float) -> _MasterOptimum:
        """Add the column of ``alpha``, and solve the LP again."""
        self._columns.append(column)
        self._alphas.append(alpha)
        # The LP solver's tolerances are absolute, so theta is measured in ``scale``, a guess at its size.
        columns = np.array(self._columns) / scale
        rounds, count = columns.shape
        result = linprog(
            c=np.append(np.zeros(count), -1),
            A_ub=np.column_stack([-columns, np.ones(rounds)]),
            b_ub=np.zeros(rounds),
            A_eq=[np.append(np.ones(count), 0)],
            b_eq=[1],
            bounds=[(0, None)] * count + [(None, None)],
            options={"primal_feasibility_tolerance": _LP_TOLERANCE, "dual_feasibility_tolerance": _LP_TOLERANCE},
        )
        if not result.success:
            raise SolverFailedError(f"the master LP failed: {result.message}")
        weights = np.maximum(result.x[:-1], 0)
        average = np.tensordot(-result.ineqlin.marginals, self._alphas, axes=1)
        return _MasterOptimum(weights=weights / weights.sum(), theta=result.x[-1] * scale, alpha=average)


class _ColumnGeneration:
    """The SILP's main loop. It keeps the best model and multipliers so far, since a round can make either worse."""

    def __init__(
        self, problem: MKLProblem, *, compact: bool, tol: float, solver: str, monitor: IterationMonitor | None
    ) -> None:
        self._started = time.process_time()
        self._problem, self._tol = problem, tol
        self._monitor = monitor or IterationMonitor()
        self._subproblem = _WeightedKernelQP(problem, compact=compact, solver=solver)
        self._master = _MasterLP()
        self._model: MKLModel | None = None
        self._multipliers: MKLMultipliers | None = None
        self._objective, self._bound = math.inf, -math.inf
        self._trace: list[tuple[float, float]] = []

    def run(self) -> MKLSolution:
        count = len(self._problem.kernels)
        weights, attempts, message = np.full(count, 1 / count), 0, ""
        try:
            for tolerance in tolerances(self._tol):
                attempts += 1
                self._add_columns(weights if self._model is None else self._model.kernel_weights, tolerance)
                if self._gap() <= self._tol:
                    break
        except SolverFailedError as error:
            if self._model is None:
                raise
            message = f"after round {len(self._trace)}, {error}"
        return Solution(
            model=self._model,
            multipliers=self._multipliers,
            iterations=len(self._trace),
            attempts=attempts,
            build_seconds=self._subproblem.build_seconds,
            variables=self._subproblem.variables,
            nonzeros=self._subproblem.nonzeros,
            trace=tuple(self._trace),
            message=message,
        )

    def _add_columns(self, weights: Floats, tolerance: float) -> None:
        """Add columns until the gap is closed, or what is left of it is due to the subproblems' ``tolerance``."""
        # The optimal theta lies between the best value that a QP has had and the master's theta.
        best_value = -math.inf
        while len(self._trace) < (self._monitor.max_iter or MAX_ROUNDS):
            found = self._subproblem.solve(weights, tolerance)
            assert found.multipliers is not None
            column = self._subproblem.column(found.multipliers.alpha)
            best_value = max(best_value, float(column @ weights))
            optimum = self._master.add_and_solve(column, found.multipliers.alpha, scale=abs(best_value) or 1.0)
            weights, theta = optimum.weights, optimum.theta
            self._record(replace(found, multipliers=MKLMultipliers(alpha=optimum.alpha)))
            if self._gap() <= self._tol:
                return
            if theta - best_value <= self._tol / _CONVERGENCE_DIVISOR * abs(theta):
                if -theta - self._bound > self._tol / _RESTART_DIVISOR * abs(theta):
                    # The alphas are slightly infeasible, so the master would prefer them to more accurate ones.
                    self._master = _MasterLP()
                return
        raise SolverFailedError("column generation reached its limit of rounds")

    def _record(self, candidate: MKLSolution) -> None:
        """Keep the model or the multipliers of ``candidate`` if they are the best so far.

        The certificate is the stopping rule here, so its time counts as solving.
        """
        certificate = certify(self._problem, candidate, self._tol)
        if certificate.objective is None or certificate.bound is None:
            raise SolverFailedError(certificate.message)
        if certificate.objective < self._objective:
            self._objective, self._model = certificate.objective, candidate.model
        if certificate.bound > self._bound:
            self._bound, self._multipliers = certificate.bound, candidate.multipliers
        self._trace.append((time.process_time() - self._started - self._subproblem.build_seconds, self._gap()))
        self._monitor.record(self._gap())

    def _gap(self) -> float:
        return (self._objective - self._bound) / self._objective
