"""`robust_ipm`: a primal-dual interior-point method for the robust M-SVM. docs/robust-solver.md derives it."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._families._base.monitor import IterationMonitor
from marginbench.tasks._families._base.solution import Solution, Status
from marginbench.tasks._families.robust.certificate import RAY_TOLERANCE, certify
from marginbench.tasks._families.robust.ipm.constraints import MarginConstraints
from marginbench.tasks._families.robust.ipm.evaluation import EvaluatedIterate
from marginbench.tasks._families.robust.ipm.fusing import fused_coef
from marginbench.tasks._families.robust.ipm.iterate import InteriorPointIterate, cold_start, warm_start_from
from marginbench.tasks._families.robust.ipm.path import PathStrategy, follow_path
from marginbench.tasks._families.robust.problem import RobustModel, RobustProblem, RobustSolution

# The widths and the iteration limits are empirical. A path that converges usually takes 10 to 40 iterations.
_FAST = PathStrategy(screening_width=2.0, equal_step_lengths=False, prefer_cholesky=False, max_iterations=80)
# A warm start's margins are already near their final values, so it can screen out more constraints.
_WARM = replace(_FAST, screening_width=1.0)
# The textbook method is slower, but its residuals fall at every step. It is the last resort, so it may run long.
_TEXTBOOK = PathStrategy(screening_width=None, equal_step_lengths=True, prefer_cholesky=True, max_iterations=800)

# A hard margin is solved as a soft one, whose optimum is the same once the cost is above every multiplier. The
# multipliers of a margin m grow as 1 / m^2, and the certificate counts a margin below RAY_TOLERANCE as none, so the
# second cost is enough for any separable problem, with a factor of 100 to spare. The first loses fewer digits.
_HARD_MARGIN_COSTS = (1e10, 100 / RAY_TOLERANCE**2)
# Radii are squared, and a float overflows just above 1e308.
_MAX_RADIUS = 1e150
# An estimate of the numbers held for each constraint: its data, the iterate, two steps and temporary arrays.
_FLOATS_PER_CONSTRAINT = 24


def robust_ipm(
    problem: RobustProblem,
    *,
    tol: float,
    warm_start: RobustSolution | None = None,
    monitor: IterationMonitor | None = None,
) -> RobustSolution:
    """Solve to a certified gap of ``tol``, or return the best iterate if rounding or ``max_iter`` prevents that.

    ``warm_start`` is a solution for the same examples at other radii, nu, sample weights or number of components.
    It changes only the time taken, and is ignored if it is for other examples or lacks a model or multipliers.
    """
    started = time.process_time()
    _check_problem(problem)
    monitor = monitor or IterationMonitor()
    trace: list[tuple[float, float]] = []
    best, least_gap, attempts = None, np.inf, 0
    with np.errstate(all="ignore"):  # A path that overflows ends, and the next attempt takes over.
        for path in _paths_to_try(problem, warm_start):
            attempts += 1
            for steps, iterate in enumerate(path):
                gap = iterate.gap(hard_margin=problem.nu == 1)
                trace.append((time.process_time() - started, gap))
                monitor.record(gap, iterations=1 if steps else 0)  # A path's first point is its start.
                if (answer := _certified_answer(problem, iterate, gap, tol)) is not None:
                    return _with_statistics(answer, iterate, trace, attempts)
                if best is None or gap < least_gap:
                    best, least_gap = iterate, gap
                if monitor.exhausted:
                    # A gap above 1 says nothing about a model, so until there is a smaller one take the latest.
                    return _with_statistics(_solution(best if least_gap < 1 else iterate), iterate, trace, attempts)
    if best is None:
        raise InputError("robust_ipm cannot represent this problem in floating point; scale the features and weights")
    return _with_statistics(_solution(best), best, trace, attempts)


def _check_problem(problem: RobustProblem) -> None:
    (examples, dimension), other_classes = problem.features.shape, problem.n_classes - 1
    if other_classes < 1 or not np.bincount(problem.labels, minlength=problem.n_classes).all():
        raise InputError("robust_ipm needs at least two classes, and an example of each")
    if problem.radii.max() > _MAX_RADIUS:
        raise InputError("the radius overflows in the kernel's feature space; lower it")
    floats = examples * (dimension + 1 + other_classes * _FLOATS_PER_CONSTRAINT)
    memory.require(
        memory.FLOAT_BYTES * floats,
        f"robust_ipm on {examples:,} examples, {problem.n_classes} classes and {dimension:,} components "
        "(a lower r_a keeps fewer)",
    )


def _paths_to_try(problem: RobustProblem, warm_start: RobustSolution | None) -> Iterator[Iterator[EvaluatedIterate]]:
    """One run of the method for each attempt, from the quickest to the most reliable."""
    given = MarginConstraints.from_problem(problem)
    soft_problems = [given]
    if problem.nu == 1:
        soft_problems = [replace(given, costs=np.full(len(given.rows), cost)) for cost in _HARD_MARGIN_COSTS]
    if warm_start is not None and (start := _start_from_solution(soft_problems[0], warm_start)) is not None:
        yield follow_path(soft_problems[0], start, _WARM)
    for constraints in soft_problems:
        for strategy in (_FAST, _TEXTBOOK):
            yield follow_path(constraints, cold_start(constraints), strategy)


def _start_from_solution(constraints: MarginConstraints, earlier: RobustSolution) -> InteriorPointIterate | None:
    """The warm start that an earlier solution gives, or None if it is incomplete or of the wrong shape."""
    model, multipliers = earlier.model, earlier.multipliers
    if (
        model is None
        or multipliers is None
        or multipliers.alpha.shape != (len(constraints.design), constraints.n_classes)
    ):
        return None
    # Components come in order, so a model with more or fewer of them shares the leading ones.
    weights = np.zeros((constraints.n_classes, len(constraints.centre)))
    weights[:, : model.weights.shape[1]] = model.weights[:, : weights.shape[1]]
    coef = constraints.to_coef(RobustModel(weights=weights, intercept=model.intercept))
    return warm_start_from(constraints, coef, constraints.to_alpha(multipliers))


def _certified_answer(
    problem: RobustProblem, iterate: EvaluatedIterate, gap: float, tol: float
) -> RobustSolution | None:
    """The iterate as a solution, or as a proof that there is no hard margin, if the certificate accepts it.

    The certificate takes time, so it is called only when the iterate's own estimates say that it should pass.
    """
    if gap <= tol:
        answer = _solution(iterate)
    elif problem.nu == 1 and np.linalg.norm(iterate.gradient) <= RAY_TOLERANCE * iterate.alpha.sum():
        answer = replace(_solution(iterate), model=None)
    else:
        return None
    return answer if certify(problem, answer, tol).status in (Status.SOLVED, Status.INFEASIBLE) else None


def _solution(iterate: EvaluatedIterate) -> RobustSolution:
    constraints = iterate.constraints
    multipliers = constraints.to_multipliers(iterate.alpha, iterate.point.pair_vectors)
    return Solution(model=constraints.to_model(fused_coef(iterate)), multipliers=multipliers)


def _with_statistics(
    solution: RobustSolution, iterate: EvaluatedIterate, trace: list[tuple[float, float]], attempts: int
) -> RobustSolution:
    constraints = iterate.constraints
    return replace(
        solution,
        iterations=max(len(trace) - attempts, 0),  # Each attempt's first point is its start.
        attempts=attempts,
        variables=iterate.point.coef.size + constraints.n_cones + len(constraints.rows),
        nonzeros=int(np.count_nonzero(constraints.design)),
        # Until a hard-margin iterate separates the classes it has no gap.
        trace=tuple((seconds, gap) for seconds, gap in trace if np.isfinite(gap)),
    )
