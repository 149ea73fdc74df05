"""The solver `robust_ipm`: coordinate ascent, then an interior-point method if need be. See docs/robust-solver.md."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from marginbench.tasks._common import memory
from marginbench.tasks._common.clock import cpu_seconds
from marginbench.tasks._common.errors import InputError, TooLargeError
from marginbench.tasks._families._base.monitor import IterationMonitor
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._families.robust.ascent.attempt import ascent_attempt
from marginbench.tasks._families.robust.candidates import Attempt, CandidateAnswer
from marginbench.tasks._families.robust.certificate import certify
from marginbench.tasks._families.robust.interior_point.path import path_attempts, path_cost
from marginbench.tasks._families.robust.problem import RobustProblem, RobustSolution
from marginbench.tasks._families.robust.whole_kernel import AnyRobustProblem, WholeKernelProblem, as_stated, projected
from marginbench.tasks._kernels.fitted import Components

# Radii are squared, and a float overflows just above 1e308.
_MAX_RADIUS = 1e150
# Estimates of the numbers held for each constraint: its data, the iterates, any steps and temporary arrays.
_ASCENT_FLOATS_PER_CONSTRAINT = 10
_PATH_FLOATS_PER_CONSTRAINT = 32


def robust_ipm(
    problem: AnyRobustProblem,
    *,
    tol: float,
    warm_start: RobustSolution | None = None,
    monitor: IterationMonitor | None = None,
) -> RobustSolution:
    """Solve to a certified gap of ``tol``, or return the best iterate if rounding or ``max_iter`` prevents that.

    ``warm_start`` is a solution for the same examples at other radii, nu or sample weights. It changes only the time
    taken, and is ignored if it is for other examples or lacks a model or multipliers.
    """
    started = cpu_seconds()
    _check_problem(problem)
    monitor = monitor or IterationMonitor()
    trace: list[tuple[float, float]] = []
    best: CandidateAnswer | None = None
    attempts = 0
    with np.errstate(all="ignore"):  # An attempt that overflows ends, and the next takes over.
        for attempt in _attempts(problem, _if_usable(warm_start, problem), tol):
            attempts += 1
            for steps, iterate in enumerate(attempt):
                trace.append((cpu_seconds() - started, iterate.gap))
                monitor.record(iterate.gap, iterations=1 if steps else 0)  # An attempt's first point is its start.
                if (answer := _certified_answer(problem, iterate, tol)) is not None:
                    return _with_statistics(answer, problem, trace, attempts)
                if not np.isnan(iterate.gap) and (best is None or iterate.gap < best.gap):
                    best = iterate
                if monitor.exhausted:
                    # A gap of 1 says nothing about a model, so until there is a smaller one take the latest.
                    chosen = best if best and best.gap < 1 else iterate
                    return _with_statistics(chosen.solution(), problem, trace, attempts)
        if best is None:
            raise InputError(
                "robust_ipm cannot represent this problem in floating point; scale the features and weights"
            )
        return _with_statistics(best.solution(), problem, trace, attempts)


def _check_problem(problem: AnyRobustProblem) -> None:
    if problem.n_classes < 2 or not np.bincount(problem.labels, minlength=problem.n_classes).all():
        raise InputError("robust_ipm needs at least two classes, and an example of each")
    if problem.radii.max() > _MAX_RADIUS:
        raise InputError("the radius overflows in the kernel's feature space; lower it")
    components = f" and {_width(problem):,} components (a lower r_a keeps fewer)" if _width(problem) else ""
    memory.require(
        _bytes(problem, _ASCENT_FLOATS_PER_CONSTRAINT),
        f"robust_ipm on {len(problem.labels):,} examples, {problem.n_classes} classes{components}",
    )


def _width(problem: AnyRobustProblem) -> int:
    if isinstance(problem, RobustProblem):
        return problem.features.shape[1]
    return problem.examples.count if isinstance(problem.examples, Components) else 0


def _bytes(problem: AnyRobustProblem, floats_per_constraint: int) -> int:
    floats = _width(problem) + 1 + (problem.n_classes - 1) * floats_per_constraint
    return memory.FLOAT_BYTES * len(problem.labels) * floats


def _if_usable(earlier: RobustSolution | None, problem: AnyRobustProblem) -> RobustSolution | None:
    """The earlier solution, unless it is incomplete or for other examples."""
    if earlier is None or earlier.model is None or earlier.multipliers is None:
        return None
    features = as_stated(problem, earlier.model).features
    shapes = earlier.multipliers.alpha.shape, earlier.model.weights.shape[1]
    return earlier if shapes == ((len(features), problem.n_classes), features.shape[1]) else None


def _attempts(problem: AnyRobustProblem, start: RobustSolution | None, tol: float) -> Iterator[Attempt]:
    """From the quickest method to the most reliable."""
    if isinstance(problem, WholeKernelProblem):
        if not isinstance(problem.examples, Components):
            yield ascent_attempt(problem, start, tol, np.inf)
            start = None
        try:
            components = (
                problem.examples if isinstance(problem.examples, Components) else problem.kernels.components(1.0)
            )
        except TooLargeError:
            return
        for attempt in _attempts(problem.on(components.train), start, tol):
            yield (_on_whole_kernel(each, components) for each in attempt)
        return
    path_fits = _bytes(problem, _PATH_FLOATS_PER_CONSTRAINT) <= memory.limit()
    yield ascent_attempt(problem, start, tol, path_cost(problem) if path_fits else np.inf)
    if path_fits:
        yield from path_attempts(problem)


def _on_whole_kernel(candidate: CandidateAnswer, components: Components) -> CandidateAnswer:
    return candidate._replace(solution=lambda: projected(candidate.solution(), components))


def _certified_answer(problem: AnyRobustProblem, iterate: CandidateAnswer, tol: float) -> RobustSolution | None:
    """The iterate as a solution, or as a proof that there is no hard margin, if the certificate accepts it.

    The certificate takes time, so it is called only when the iterate's own estimates say that it should pass.
    """
    if iterate.gap <= tol:
        answer = iterate.solution()
    elif iterate.suggests_ray:
        answer = replace(iterate.solution(), model=None)
    else:
        return None
    # What components leave out of a whole kernel is for the final verdict, since no further iterate could mend it.
    status = certify(as_stated(problem, answer.model), answer, tol).status
    return answer if status in (Status.SOLVED, Status.INFEASIBLE) else None


def _with_statistics(
    solution: RobustSolution, problem: AnyRobustProblem, trace: list[tuple[float, float]], attempts: int
) -> RobustSolution:
    examples, classes = len(problem.labels), problem.n_classes
    without_radii = classes - len(np.unique(problem.labels[problem.radii > 0]))
    cones = math.comb(classes, 2) - math.comb(without_radii, 2)
    return replace(
        solution,
        iterations=max(len(trace) - attempts, 0),  # Each attempt's first point is its start.
        attempts=attempts,
        variables=classes * (_width(problem) + 1) + cones + examples * (classes - 1),
        nonzeros=int(np.count_nonzero(problem.features)) + examples if isinstance(problem, RobustProblem) else None,
        # Until a hard-margin iterate separates the classes it has no gap.
        trace=tuple((seconds, gap) for seconds, gap in trace if np.isfinite(gap)),
    )
