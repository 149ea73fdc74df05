"""`robust_ipm`: coordinate ascent, then an interior-point method if need be. docs/robust-solver.md derives both."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from marginbench.tasks._common import memory
from marginbench.tasks._common.clock import cpu_seconds
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.jit import loads_loops_of
from marginbench.tasks._families._base.monitor import IterationMonitor
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._families.robust.certificate import RAY_TOLERANCE, certify
from marginbench.tasks._families.robust.ipm.ascent import CoordinateAscent
from marginbench.tasks._families.robust.ipm.candidates import CandidateAnswer, PathCandidate
from marginbench.tasks._families.robust.ipm.constraints import MarginConstraints
from marginbench.tasks._families.robust.ipm.iterate import InteriorPointIterate, cold_start, warm_start_from
from marginbench.tasks._families.robust.ipm.path import PathStrategy, follow_path
from marginbench.tasks._families.robust.ipm.standard_form import StandardForm
from marginbench.tasks._families.robust.problem import RobustProblem, RobustSolution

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
# Estimates of the numbers held for each constraint: its data, the iterates, any steps and temporary arrays.
_ASCENT_FLOATS_PER_CONSTRAINT = 8
_PATH_FLOATS_PER_CONSTRAINT = 24
# The interior-point method starts from the ascent's model if its gap is below this. A rougher one is no help.
_USEFUL_GAP = 0.01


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
        raise InputError("robust_ipm cannot represent this problem in floating point; scale the features and weights")
    return _with_statistics(best.solution(), problem, trace, attempts)


@loads_loops_of(robust_ipm)
def _solve_tiny_problems() -> None:
    """One that the ascent solves, and a hard margin, which goes to the interior-point method."""
    ones = np.ones(3)
    for nu in (0.5, 1.0):
        problem = RobustProblem(
            features=np.eye(3), labels=np.arange(3), n_classes=3, nu=nu, radii=ones / 10, sample_weight=ones
        )
        robust_ipm(problem, tol=1e-3)


def _check_problem(problem: RobustProblem) -> None:
    if problem.n_classes < 2 or not np.bincount(problem.labels, minlength=problem.n_classes).all():
        raise InputError("robust_ipm needs at least two classes, and an example of each")
    if problem.radii.max() > _MAX_RADIUS:
        raise InputError("the radius overflows in the kernel's feature space; lower it")
    memory.require(
        _bytes(problem, _ASCENT_FLOATS_PER_CONSTRAINT if problem.nu < 1 else _PATH_FLOATS_PER_CONSTRAINT),
        f"robust_ipm on {len(problem.labels):,} examples, {problem.n_classes} classes and "
        f"{problem.features.shape[1]:,} components (a lower r_a keeps fewer)",
    )


def _bytes(problem: RobustProblem, floats_per_constraint: int) -> int:
    examples, dimension = problem.features.shape
    return memory.FLOAT_BYTES * examples * (dimension + 1 + (problem.n_classes - 1) * floats_per_constraint)


def _if_usable(earlier: RobustSolution | None, problem: RobustProblem) -> RobustSolution | None:
    """The earlier solution, unless it is incomplete or for other examples."""
    if earlier is None or earlier.model is None or earlier.multipliers is None:
        return None
    return earlier if earlier.multipliers.alpha.shape == (len(problem.labels), problem.n_classes) else None


def _attempts(problem: RobustProblem, start: RobustSolution | None, tol: float) -> Iterator[Iterator[CandidateAnswer]]:
    """The iterates of each attempt, from the quickest method to the most reliable."""
    form, hard_margin = StandardForm.from_problem(problem), problem.nu == 1
    if hard_margin:
        soft_forms = [replace(form, costs=np.full(len(form.costs), cost)) for cost in _HARD_MARGIN_COSTS]
    else:
        path_fits = _bytes(problem, _PATH_FLOATS_PER_CONSTRAINT) <= memory.limit()
        ascent = CoordinateAscent(form, start)
        yield ascent.rounds(tol, to_the_end=not path_fits)
        if not path_fits:
            return
        soft_forms, start = [form], ascent.best.solution() if ascent.best.gap < _USEFUL_GAP else start

    def path(constraints: MarginConstraints, point: InteriorPointIterate, how: PathStrategy) -> Iterator[PathCandidate]:
        return (PathCandidate(iterate, hard_margin) for iterate in follow_path(constraints, point, how))

    for soft_form in soft_forms:
        constraints = MarginConstraints.from_form(soft_form)
        if start is not None and soft_form is soft_forms[0]:
            yield path(constraints, warm_start_from(constraints, start), _WARM)
        for strategy in (_FAST, _TEXTBOOK):
            yield path(constraints, cold_start(constraints), strategy)


def _certified_answer(problem: RobustProblem, iterate: CandidateAnswer, tol: float) -> RobustSolution | None:
    """The iterate as a solution, or as a proof that there is no hard margin, if the certificate accepts it.

    The certificate takes time, so it is called only when the iterate's own estimates say that it should pass.
    """
    if iterate.gap <= tol:
        answer = iterate.solution()
    elif iterate.suggests_ray:
        answer = replace(iterate.solution(), model=None)
    else:
        return None
    return answer if certify(problem, answer, tol).status in (Status.SOLVED, Status.INFEASIBLE) else None


def _with_statistics(
    solution: RobustSolution, problem: RobustProblem, trace: list[tuple[float, float]], attempts: int
) -> RobustSolution:
    (examples, dimension), classes = problem.features.shape, problem.n_classes
    without_radii = classes - len(np.unique(problem.labels[problem.radii > 0]))
    cones = math.comb(classes, 2) - math.comb(without_radii, 2)
    return replace(
        solution,
        iterations=max(len(trace) - attempts, 0),  # Each attempt's first point is its start.
        attempts=attempts,
        variables=classes * (dimension + 1) + cones + examples * (classes - 1),
        nonzeros=int(np.count_nonzero(problem.features)) + examples,
        # Until a hard-margin iterate separates the classes it has no gap.
        trace=tuple((seconds, gap) for seconds, gap in trace if np.isfinite(gap)),
    )
