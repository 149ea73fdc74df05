"""The interior-point method's attempts on a robust problem, from the quickest to the most reliable."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.robust.candidates import Attempt, CandidateAnswer
from marginbench.tasks._families.robust.certificate import RAY_TOLERANCE
from marginbench.tasks._families.robust.interior_point.constraints import MarginConstraints
from marginbench.tasks._families.robust.interior_point.evaluation import EvaluatedIterate
from marginbench.tasks._families.robust.interior_point.fusing import fused_coef
from marginbench.tasks._families.robust.interior_point.iterate import InteriorPointIterate, cold_start, warm_start_from
from marginbench.tasks._families.robust.interior_point.path import PathStrategy, follow_path
from marginbench.tasks._families.robust.interior_point.standard_form import StandardForm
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

# A rough model of running time, in the units of the ascent's.
_ITERATIONS = 12
_OVERHEAD, _COST, _COST_PER_SQUARE = 5e5, 100, 0.01  # of an iteration; the last two for each constraint
_FACTORING_COST_PER_CUBE = 0.011


def path_cost(problem: RobustProblem) -> float:
    """About how long the method would take."""
    examples, width, classes = len(problem.labels), problem.features.shape[1] + 1, problem.n_classes
    assembling = examples * classes * (_COST + _COST_PER_SQUARE * width**2)
    return _ITERATIONS * (_OVERHEAD + assembling + _FACTORING_COST_PER_CUBE * ((classes - 1) * width) ** 3)


def path_attempts(problem: RobustProblem, start: RobustSolution | None) -> Iterator[Attempt]:
    form, hard_margin = StandardForm.from_problem(problem), problem.nu == 1
    forms = (
        [replace(form, costs=np.full(len(form.costs), cost)) for cost in _HARD_MARGIN_COSTS] if hard_margin else [form]
    )

    def attempt(constraints: MarginConstraints, point: InteriorPointIterate, strategy: PathStrategy) -> Attempt:
        for iterate in follow_path(constraints, point, strategy):
            ray = hard_margin and bool(np.linalg.norm(iterate.gradient) <= RAY_TOLERANCE * iterate.alpha.sum())
            yield CandidateAnswer(iterate.gap(hard_margin=hard_margin), partial(_solution, iterate), ray)

    for soft_form in forms:
        constraints = MarginConstraints.from_form(soft_form)
        if start is not None and soft_form is forms[0]:
            yield attempt(constraints, warm_start_from(constraints, start), _WARM)
        for strategy in (_FAST, _TEXTBOOK):
            yield attempt(constraints, cold_start(constraints), strategy)


def _solution(iterate: EvaluatedIterate) -> RobustSolution:
    multipliers = iterate.constraints.to_multipliers(iterate.alpha, iterate.point.pair_vectors)
    return Solution(model=iterate.constraints.form.to_model(fused_coef(iterate)), multipliers=multipliers)
