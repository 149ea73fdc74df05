"""One answer where the optimum leaves open which of several fused classes wins.

Between two fused classes of equal total weight, the loss is flat in the difference of their intercepts. Each solver
stops somewhere else on that flat, and the class with the larger intercept then takes every example of both.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from marginbench.tasks._robust.certificate import certify
from marginbench.tasks._robust.problem import RobustModel, RobustProblem, RobustSolution
from marginbench.tasks._robust.scoring import pair_distances
from marginbench.tasks._solution import Certificate, Status
from marginbench.tasks._types import Bools, Floats

# Solvers only approach a fused pair. This is in margins, and can be loose because the objective decides.
_NEARLY_FUSED = 0.01
# The rise of the objective, as a share of tol, that is put down to the error in the other classes' weights.
_ALLOWED_RISE = 0.01
_ROUNDING = 1e-9


def tie_fused_classes(
    problem: RobustProblem, solution: RobustSolution, certificate: Certificate, tol: float
) -> tuple[RobustSolution, Certificate]:
    """Give each group of fused classes of equal weight the same scores, if the solution stays optimal."""
    if solution.model is None or certificate.objective is None or problem.nu == 1:
        return solution, certificate
    model, ceiling = solution.model, certificate.objective * (1 + _ALLOWED_RISE * tol)
    for group in _groups(problem, model):
        candidate = _tied(problem, model, group)
        verdict = certify(problem, replace(solution, model=candidate), tol)
        if verdict.status is Status.SOLVED and verdict.objective is not None and verdict.objective <= ceiling:
            model, certificate = candidate, verdict
    return replace(solution, model=model), certificate


def _groups(problem: RobustProblem, model: RobustModel) -> Iterator[Bools]:
    totals = np.bincount(problem.labels, problem.sample_weight)
    size = np.sqrt(problem.features.var(axis=0).sum()) + problem.radii.max()
    linked = size * pair_distances(model) <= _NEARLY_FUSED
    linked &= np.abs(totals[:, None] - totals) <= _ROUNDING * totals
    if linked.sum() > len(linked):
        _, groups = connected_components(linked, directed=False)
        yield from (groups == group for group in np.flatnonzero(np.bincount(groups) > 1))


def _tied(problem: RobustProblem, model: RobustModel, group: Bools) -> RobustModel:
    """The model with one weight vector for the group, and the best intercept that its classes can share."""
    weights = np.where(group[:, None], model.weights[group].mean(axis=0), model.weights)
    others = RobustModel(weights=weights, intercept=np.where(group, 0.0, model.intercept))
    shared = 0.0 if group.all() else _shared_intercept(problem, others, group)
    return replace(others, intercept=others.intercept + shared * group)


def _shared_intercept(problem: RobustProblem, model: RobustModel, group: Bools) -> float:
    """The middle of the interval of best shifts of the group's intercepts."""
    labels, inside = problem.labels, group[problem.labels][:, None]
    scores = problem.features @ model.weights.T + model.intercept
    leads = scores[np.arange(len(labels)), labels][:, None] - scores
    shortfalls = 1 - leads + problem.radii[:, None] * pair_distances(model)[labels]
    weights = np.broadcast_to(problem.sample_weight[:, None], scores.shape)
    # A shift lowers the hinges of the group's examples against outsiders, and raises those of outsiders against it.
    crossing = inside != group
    kinks = np.where(inside, shortfalls, -shortfalls)[crossing]
    return _middle_quantile(kinks, weights[crossing], weights[inside & crossing].sum())


def _middle_quantile(values: Floats, weights: Floats, below: float) -> float:
    """The middle of the points that have a weight of ``below`` to their left."""
    order = np.argsort(values)
    ends = np.searchsorted(np.cumsum(weights[order]), below * np.array([1 - _ROUNDING, 1 + _ROUNDING]))
    return float(values[order].take(ends, mode="clip").mean())
