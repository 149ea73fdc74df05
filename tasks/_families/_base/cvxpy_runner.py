"""Running a CVXPY model on a conic solver until the certificate accepts its answer, with building timed apart.

This is the only module that may touch CVXPY's internals. ``Problem.solve`` cannot time compiling apart from solving,
nor resume from an iterate that did not converge, so ``CompiledModel`` drives the solving chain itself. The chain can
change between releases, and pyproject.toml bounds CVXPY's version for that reason.

Importing this module does not import CVXPY.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from marginbench.tasks._common.errors import MarginbenchError
from marginbench.tasks._declarations.conic_solvers import SCS_LINEAR_SOLVERS, check_solver
from marginbench.tasks._families._base.monitor import IterationMonitor
from marginbench.tasks._families._base.solution import Certificate, Solution, Status

if TYPE_CHECKING:
    import cvxpy as cp

# A solver's tolerance bounds its residuals, not the gap. So it starts at tol over the divisor, and each further
# attempt divides it by the tightening. These values are empirical.
_FIRST_TOLERANCE_DIVISOR = 100
_TIGHTENING = 10
_MAX_ATTEMPTS = 4
# A solver's test for infeasibility is this much stricter than its tolerance, to keep a badly scaled model from passing
# it. For Clarabel it is never looser than its default.
_INFEASIBILITY_DIVISOR = 100
_CLARABEL_INFEASIBILITY_TOLERANCE = 1e-8
# Both solvers may hold their limit on iterations in 32 bits.
_LARGEST_LIMIT = 2**31 - 1
# The status with which SCS reports Ctrl-C.
_SCS_INTERRUPTED = -5
# With its default steps Clarabel can stall at the boundary of an exponential or power cone. These empirical settings
# keep it further inside, and let it go on with shorter steps.
_SHORT_STEPS = {"max_step_fraction": 0.8, "min_switch_step_length": 1e-3, "min_terminate_step_length": 1e-6}


class SolverFailedError(MarginbenchError):
    """A solver stopped without an answer."""


def tolerances(tol: float) -> list[float]:
    """The solver's own tolerance at each attempt to reach a certified gap of ``tol``."""
    return [tol / _FIRST_TOLERANCE_DIVISOR / _TIGHTENING**attempt for attempt in range(_MAX_ATTEMPTS)]


def has_solution(model: "cp.Problem") -> bool:
    """Whether the last solve left values in the model's variables, however inaccurate."""
    from cvxpy.settings import SOLUTION_PRESENT

    return model.status in SOLUTION_PRESENT


class CompiledModel:
    """A model in one solver's standard form, which can be solved again at another tolerance.

    Attributes:
        variables: The number of variables that the solver sees.
        nonzeros: The non-zeros in its constraint matrix and in one triangle of its Hessian.
        iterations: The solver's iterations so far.
        solve_seconds: CPU time so far inside the solver, its setup and factorisations included.
        stalled: Whether a tighter tolerance would only repeat the last run.
    """

    def __init__(
        self,
        model: "cp.Problem",
        solver: str,
        *,
        warm_start: "CompiledModel | None" = None,
        monitor: IterationMonitor | None = None,
    ) -> None:
        """``warm_start`` is a solved model with the same variables and constraints."""
        check_solver(solver)
        self._monitor = monitor or IterationMonitor()
        self._model, self._solver, self._is_scs = model, solver, solver in SCS_LINEAR_SOLVERS
        # Clarabel's last iterate is often good when it stops for lack of progress, and the certificate will judge it.
        name, options = ("SCS", {}) if self._is_scs else ("CLARABEL", {"accept_unknown": True})
        self._data, self._chain, self._inverse = model.get_problem_data(name, solver_opts=options)
        self._solver_cache: dict[str, Any] = dict(warm_start._solver_cache) if warm_start else {}
        self.variables = int(self._data["c"].size)
        self.nonzeros = int(self._data["A"].nnz)
        if (hessian := self._data.get("P")) is not None:
            self.nonzeros += int(hessian.nnz + np.count_nonzero(hessian.diagonal())) // 2
        self.iterations = 0
        self.solve_seconds = 0.0
        self.stalled = False
        self._short_steps = False

    def solve(self, tolerance: float) -> None:
        """Run the solver, and leave its answer in the model's variables, constraints and status."""
        if self._monitor.exhausted:
            raise SolverFailedError(f"{self._solver} has no iterations left")
        start = time.process_time()
        raw = self._run_scs(tolerance) if self._is_scs else self._run_clarabel(tolerance)
        self.solve_seconds += time.process_time() - start
        answer = self._chain.invert(raw, self._inverse)
        iterations = int(answer.attr["num_iters"])
        self.iterations += iterations
        self._monitor.count += iterations
        if answer.status == "solver_error":
            cause = raw["info"]["status"] if self._is_scs else raw.status
            raise SolverFailedError(f"{self._solver} failed ({cause}); scale the data, or try another solver")
        # Unpacking evaluates the objective, at a point that may lie just outside its domain.
        with np.errstate(all="ignore"):
            self._model.unpack(answer)

    def _run_scs(self, tolerance: float) -> Any:
        options = {
            "eps_abs": tolerance,
            "eps_rel": tolerance,
            "eps_infeas": tolerance / _INFEASIBILITY_DIVISOR,
            **_linear_solver_option(SCS_LINEAR_SOLVERS[self._solver]),
            **self._iteration_limit("max_iters"),
        }
        raw = self._chain.solver.solve_via_data(
            self._data,
            warm_start=True,
            verbose=self._monitor.verbose,
            solver_opts=options,
            solver_cache=self._solver_cache,
        )
        if raw["info"]["status_val"] == _SCS_INTERRUPTED:  # SCS takes over Ctrl-C while it runs
            raise KeyboardInterrupt
        # CVXPY keeps only a converged iterate, but one that ran out of iterations is a good start too.
        if all(np.isfinite(raw[part]).all() for part in ("x", "y", "s")):
            self._solver_cache["SCS"] = raw
        return raw

    def _run_clarabel(self, tolerance: float) -> Any:
        options = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), tolerance)
        infeasibility = min(tolerance / _INFEASIBILITY_DIVISOR, _CLARABEL_INFEASIBILITY_TOLERANCE)
        options |= {"tol_infeas_rel": infeasibility, "max_threads": 1, **self._iteration_limit("max_iter")}
        if self._short_steps:
            options |= _SHORT_STEPS
        raw = self._chain.solver.solve_via_data(
            self._data, warm_start=False, verbose=self._monitor.verbose, solver_opts=options
        )
        if str(raw.status) not in ("Solved", "PrimalInfeasible", "DualInfeasible"):
            # Clarabel cannot resume, so with the same steps it would stop at the same point. Try short steps once.
            self.stalled, self._short_steps = self._short_steps, True
        return raw

    def _iteration_limit(self, option: str) -> dict[str, int]:
        """The solver's ``option`` set to what is left of ``max_iter``; nothing if that is not set."""
        remaining = self._monitor.remaining
        return {} if remaining is None else {option: min(remaining, _LARGEST_LIMIT)}


def solve_until_certified(
    model: "cp.Problem",
    read: Callable[[], Solution[Any, Any]],
    certify: Callable[[Solution[Any, Any]], Certificate],
    *,
    solver: str,
    tol: float,
    started: float,
    monitor: IterationMonitor | None = None,
) -> Solution[Any, Any]:
    """Solve at ever tighter tolerances until ``certify`` accepts, and return the attempt with the least gap.

    Only the time inside the solver counts as solving, that of every attempt. The certificate's goes to
    ``check_seconds``, and all the rest since ``started`` to ``build_seconds``.

    Args:
        model: The CVXPY problem.
        read: Turns the variables' values into a solution. It is also called when the solver reports the model
            infeasible or unbounded, and the variables have no values. It may raise SolverFailedError to discard
            the attempt.
        certify: The family's certificate for this problem and ``tol``.
        solver: A value of the axis ``solver``.
        tol: The certified gap to reach.
        started: ``time.process_time()`` from before the model was built.
        monitor: Limits the iterations of all attempts together, and turns on the solver's own log.

    Raises:
        SolverFailedError: No attempt gave an answer.
    """
    monitor = monitor or IterationMonitor()
    compiled = CompiledModel(model, solver, monitor=monitor)
    best: Solution[Any, Any] | None = None
    least_gap, attempts, check_seconds, failure = math.inf, 0, 0.0, ""
    for tolerance in tolerances(tol):
        if compiled.stalled or least_gap == 0 or monitor.exhausted:
            break
        attempts += 1
        try:
            compiled.solve(tolerance)
            solution = read()
        except SolverFailedError as error:
            failure = f"at attempt {attempts}, {error}"
            continue
        start = time.process_time()
        gap = _remaining_gap(certify(solution))
        check_seconds += time.process_time() - start
        if gap <= least_gap:
            best, least_gap = solution, gap
    if best is None:
        raise SolverFailedError(failure)
    return replace(
        best,
        iterations=compiled.iterations,
        attempts=attempts,
        build_seconds=time.process_time() - started - compiled.solve_seconds - check_seconds,
        check_seconds=check_seconds,
        variables=compiled.variables,
        nonzeros=compiled.nonzeros,
        message="; ".join(filter(None, (best.message, failure if least_gap else ""))),
    )


def _remaining_gap(certificate: Certificate) -> float:
    """What attempts are ranked by: 0 for an accepted answer, else its gap, or infinity if it has none."""
    if certificate.status in (Status.SOLVED, Status.INFEASIBLE):
        return 0.0
    return math.inf if certificate.gap is None or math.isnan(certificate.gap) else abs(certificate.gap)


def _linear_solver_option(name: str) -> dict[str, Any]:
    """SCS 3.2, the last with wheels for Intel Macs, has no ``linear_solver``. It uses QDLDL unless asked for MKL."""
    import scs

    return {"linear_solver": name} if hasattr(scs, "LinearSolver") else {"mkl": name == "mkl"}
