"""Coordinate ascent on a robust problem: into the method's units and back, and when to give up."""

import math
from functools import partial

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.robust.ascent.rounds import AscentIterate, CoordinateAscent
from marginbench.tasks._families.robust.ascent.spaces import DenseSpace, ExampleSpace, KernelSpace, SparseSpace
from marginbench.tasks._families.robust.candidates import Attempt, CandidateAnswer
from marginbench.tasks._families.robust.kernel_rows import KernelRows
from marginbench.tasks._families.robust.problem import RobustModel, RobustMultipliers, RobustProblem, RobustSolution
from marginbench.tasks._families.robust.whole_kernel import AnyRobustProblem, as_stated, projected
from marginbench.tasks._kernels.gram import spread_rows

# The ascent may spend this share of the next method's cost, and more as it nears tol, up to the second. Empirical.
_FIRST_BUDGET_SHARE, _LAST_BUDGET_SHARE = 0.4, 1.5
# It has stalled if this many rounds have not halved the gap, as when tol is below rounding. On the whole kernel an
# eigendecomposition comes next, so there it has a round for every so many examples, up to the last value.
_STALL_ROUNDS, _EXAMPLES_PER_STALL_ROUND, _MOST_STALL_ROUNDS = 30, 20, 300


def ascent_attempt(problem: AnyRobustProblem, start: RobustSolution | None, tol: float, rival_cost: float) -> Attempt:
    """The iterates, until they stall or a method that costs ``rival_cost`` looks the quicker."""
    earlier = None
    if start is not None and start.model is not None and start.multipliers is not None:
        scores = as_stated(problem, start.model).features @ start.model.weights.T + start.model.intercept
        earlier = start.multipliers.alpha / _objective_scale(problem), scores
    cost = (1 - problem.nu) / _objective_scale(problem) or np.inf  # a hard margin's multipliers have no limit
    costs = cost * np.asarray(problem.sample_weight, dtype=float)
    ascent = CoordinateAscent(
        _space(problem), problem.labels.astype(np.intp), problem.radii.astype(float), costs, earlier
    )
    patience = _STALL_ROUNDS
    if not isinstance(problem, RobustProblem):
        patience = min(max(len(costs) // _EXAMPLES_PER_STALL_ROUND, _STALL_ROUNDS), _MOST_STALL_ROUNDS)
    least_gaps = [1.0]
    for iterate in ascent.rounds():
        yield CandidateAnswer(iterate.gap, partial(_solution, problem, iterate))
        least_gaps.append(least := min(least_gaps[-1], iterate.gap))
        progress = math.log(max(least, tol)) / math.log(tol) if tol < 1 else 1.0
        budget = rival_cost * (_FIRST_BUDGET_SHARE + progress * (_LAST_BUDGET_SHARE - _FIRST_BUDGET_SHARE))
        if iterate.cost > budget or (len(least_gaps) > patience and least >= least_gaps[-patience] / 2):
            return


def _space(problem: AnyRobustProblem) -> ExampleSpace:
    if isinstance(problem, RobustProblem):
        return DenseSpace(problem.features)
    if isinstance(problem.examples, KernelRows):
        return KernelSpace(problem.examples, problem.n_classes)
    return SparseSpace(problem.examples, problem.n_classes)


def _objective_scale(problem: AnyRobustProblem) -> float:
    """At the optimum the w_i sum to 0, and the regulariser is then this many times |W|^2 / 2."""
    return problem.nu * (problem.n_classes + 1)


def _solution(problem: AnyRobustProblem, iterate: AscentIterate) -> RobustSolution:
    support, scale = iterate.support, _objective_scale(problem)
    alpha = spread_rows(scale * iterate.alpha, support, len(problem.labels))

    def stated(weights: Floats, pair_vectors: Floats, origin: Floats) -> RobustSolution:
        intercept, shape = iterate.intercept - weights @ origin, (math.comb(len(weights), 2), len(origin))
        return Solution(
            model=RobustModel(weights=weights, intercept=intercept - intercept.mean()),
            multipliers=RobustMultipliers(alpha=alpha, pair_vectors=np.broadcast_to(scale * pair_vectors, shape)),
        )

    if isinstance(problem, RobustProblem):
        return stated(iterate.weights, iterate.pair_vectors, problem.features.mean(axis=0))
    assert iterate.axes is not None
    components = problem.spanning(support, alpha)
    origin = components.train[support].mean(axis=0)
    axes = iterate.axes.T @ (components.train[support] - origin)
    return projected(stated(iterate.weights @ axes, iterate.pair_vectors @ axes, origin), components)
