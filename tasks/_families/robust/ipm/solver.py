"""`robust_ipm`: a primal-dual interior-point method for the robust M-SVM. docs/robust-solver.md derives it."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._families._base.solution import Solution, Status
from marginbench.tasks._families.robust.certificate import RAY_TOLERANCE, certify
from marginbench.tasks._families.robust.ipm.constraints import Constraints
from marginbench.tasks._families.robust.ipm.fusing import fuse
from marginbench.tasks._families.robust.ipm.iterate import Iterate, cold_start, warm_start_from
from marginbench.tasks._families.robust.ipm.path import Progress, Strategy, follow_path
from marginbench.tasks._families.robust.problem import RobustModel, RobustProblem, RobustSolution

_WARM = Strategy(width=1.0, iterations=80)
_COLD = (Strategy(width=2.0, iterations=80), Strategy(width=None, iterations=800))
# A hard margin is a soft one whose cost no multiplier reaches. The last suits the thinnest margin that is no ray.
_PENALTIES = (1e10, 100 / RAY_TOLERANCE**2)
_ARRAYS_PER_CONSTRAINT = 24


def robust_ipm(problem: RobustProblem, *, tol: float, warm_start: RobustSolution | None = None) -> RobustSolution:
    """Solve to a certified gap of ``tol``, or return the best iterate if rounding prevents that.

    ``warm_start`` is a solution for the same examples at other radii, nu, sample weights or number of components.
    It changes only the time taken, and is ignored if it is for other examples or lacks a model or multipliers.
    """
    started = time.process_time()
    _check(problem)
    trace: list[tuple[float, float]] = []
    best, least, attempts = None, np.inf, 0
    with np.errstate(all="ignore"):  # A path that overflows ends, and the next attempt takes over.
        for path in _attempts(problem, warm_start):
            attempts += 1
            for progress in path:
                gap = progress.gap(hard=problem.nu == 1)
                trace.append((time.process_time() - started, gap))
                if (answer := _certified_answer(problem, progress, gap, tol)) is not None:
                    return _reported(answer, progress, trace, attempts)
                if best is None or gap < least:
                    best, least = progress, gap
    if best is None:
        raise InputError("robust_ipm cannot represent this problem in floating point; scale the features and weights")
    return _reported(_solution(best), best, trace, attempts)


def _check(problem: RobustProblem) -> None:
    (examples, dimension), rivals = problem.features.shape, problem.n_classes - 1
    if rivals < 1 or not np.bincount(problem.labels, minlength=problem.n_classes).all():
        raise InputError("robust_ipm needs at least two classes, and an example of each")
    if problem.radii.max() > 1e150:  # They are squared.
        raise InputError("the radius overflows in the kernel's feature space; lower it")
    numbers = examples * (dimension + 1 + rivals * _ARRAYS_PER_CONSTRAINT)
    memory.require(
        8 * numbers,
        f"robust_ipm on {examples:,} examples, {problem.n_classes} classes and {dimension:,} components "
        "(a lower r_a keeps fewer)",
    )


def _attempts(problem: RobustProblem, warm_start: RobustSolution | None) -> Iterator[Iterator[Progress]]:
    """The paths to try, from the quickest to the surest."""
    constraints = Constraints.of(problem)
    stages = [constraints]
    if problem.nu == 1:
        stages = [replace(constraints, costs=np.full(len(constraints.rows), penalty)) for penalty in _PENALTIES]
    if warm_start is not None and (start := _resumed(stages[0], warm_start)) is not None:
        yield follow_path(stages[0], start, _WARM)
    for stage in stages:
        for strategy in _COLD:
            yield follow_path(stage, cold_start(stage), strategy)


def _resumed(constraints: Constraints, earlier: RobustSolution) -> Iterate | None:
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
    coef = constraints.coef(RobustModel(weights=weights, intercept=model.intercept))
    return warm_start_from(constraints, coef, constraints.alpha(multipliers))


def _certified_answer(problem: RobustProblem, progress: Progress, gap: float, tol: float) -> RobustSolution | None:
    """The solution or the ray that this iterate gives, if the certificate accepts it."""
    if gap <= tol:
        answer = _solution(progress)
    elif problem.nu == 1 and np.linalg.norm(progress.gradient) <= RAY_TOLERANCE * progress.alpha.sum():
        answer = replace(_solution(progress), model=None)
    else:
        return None
    return answer if certify(problem, answer, tol).status in (Status.SOLVED, Status.INFEASIBLE) else None


def _solution(progress: Progress) -> RobustSolution:
    constraints = progress.constraints
    multipliers = constraints.multipliers(progress.alpha, progress.point.cone_dual[:, 1:])
    return Solution(model=constraints.model(fuse(progress)), multipliers=multipliers)


def _reported(
    solution: RobustSolution, progress: Progress, trace: list[tuple[float, float]], attempts: int
) -> RobustSolution:
    constraints = progress.constraints
    return replace(
        solution,
        iterations=max(len(trace) - attempts, 0),  # Each attempt's first point is its start.
        attempts=attempts,
        variables=progress.point.coef.size + constraints.cones + len(constraints.rows),
        nonzeros=int(np.count_nonzero(constraints.design)),
        # Until a hard-margin iterate separates the classes it has no gap.
        trace=tuple(entry for entry in trace if np.isfinite(entry[1])),
    )
