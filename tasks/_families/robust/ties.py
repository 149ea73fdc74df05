"""Everything about ties in the robust family: which scores tie, who wins a tie, and making fused classes tie exactly.

A large radius can *fuse* two classes, which means that the optimum gives them the same weight vector. If they also
have the same total sample weight, the loss is flat in the difference of their intercepts. Each solver stops at another
point of that flat stretch, and the class with the larger intercept would take every example of both. So such classes
are given the same scores here, and a fixed rule decides between them.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist

from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._families._base.margins import SCORE_TOLERANCE
from marginbench.tasks._families._base.solution import Certificate, Status
from marginbench.tasks._families.robust.certificate import certify
from marginbench.tasks._families.robust.problem import RobustModel, RobustProblem, RobustSolution
from marginbench.tasks._families.robust.scoring import pair_distances

# Weight vectors this close are reported as a fused pair.
_FUSED_DISTANCE = 1e-4
# Solvers only approach a fused pair, so classes whose scores differ by up to this much are tried as one. The unit is
# the training margin, which is 1.
# It can be loose, because the change is kept only if the solution stays optimal.
_NEARLY_FUSED = 0.01
# Likewise, fused classes whose intercepts differ by less than this are tried with one intercept.
_NEAR_INTERCEPTS = 0.05
# The rise of the objective, as a share of tol, that is put down to the error in the other classes' weights.
_ALLOWED_RISE = 0.01
# The relative difference below which two sums of sample weights count as equal.
_ROUNDING = 1e-9


def tied(scores: Floats) -> Bools:
    """Which classes are within ``SCORE_TOLERANCE`` of each row's best score, shape (m, K)."""
    return scores >= scores.max(axis=1, keepdims=True) - SCORE_TOLERANCE


def predict(scores: Floats) -> Ints:
    """Each row's best class. Of several that tie, the lowest."""
    return tied(scores).argmax(axis=1)


def predict_by_rule(scores: Floats, is_true: Bools, rule: str) -> Ints:
    """Each test row's class under a value of the axis ``ties``. ``is_true`` marks its true class, shape (m, K).

    A tie that includes the true class goes to it under ``correct``, and to another class under ``wrong``.
    """
    if rule == "lowest":
        return predict(scores)
    best = tied(scores)
    preferred = best & (is_true if rule == "correct" else ~is_true)
    return np.where(preferred.any(axis=1, keepdims=True), preferred, best).argmax(axis=1)


def fused_pairs(model: RobustModel) -> int:
    """The number of class pairs that share their weights, which no example can tell apart."""
    return int((pdist(model.weights) <= _FUSED_DISTANCE).sum())


def fused_candidates(coef: Floats, fused: Bools) -> Iterator[Floats]:
    """Versions of ``coef`` in which the class pairs that ``fused`` marks have exactly the same weights.

    Each row of ``coef`` is a class's weights followed by its intercept. Where fused classes have nearly the same
    intercept, the first version equalises those too. The caller keeps the version with the least objective.
    """
    weights, intercept = _group_means(coef[:, :-1], fused), coef[:, -1]
    near = fused & (np.abs(intercept[:, None] - intercept) < _NEAR_INTERCEPTS)
    if near.any():
        yield np.column_stack([weights, _group_means(intercept[:, None], near)])
    yield np.column_stack([weights, intercept])


def _group_means(values: Floats, linked: Bools) -> Floats:
    """Each row replaced by the mean of the rows that a chain of links joins it to."""
    joined = linked | linked.T | np.eye(len(linked), dtype=bool)
    for _ in range(len(linked).bit_length()):
        joined = joined @ joined
    means = joined @ values / joined.sum(axis=1, keepdims=True)
    return means[joined.argmax(axis=1)]  # One row for the whole group, so that they are equal to the last bit.


def tie_fused_classes(
    problem: RobustProblem, solution: RobustSolution, certificate: Certificate, tol: float
) -> tuple[RobustSolution, Certificate]:
    """Give each group of fused classes of equal weight the same scores, if the solution stays optimal."""
    if solution.model is None or certificate.objective is None or problem.nu == 1:
        return solution, certificate
    model, ceiling = solution.model, certificate.objective * (1 + _ALLOWED_RISE * tol)
    for group in _fused_groups(problem, model):
        candidate = _with_equal_scores(problem, model, group)
        verdict = certify(problem, replace(solution, model=candidate), tol)
        if verdict.status is Status.SOLVED and verdict.objective is not None and verdict.objective <= ceiling:
            model, certificate = candidate, verdict
    return replace(solution, model=model), certificate


def _fused_groups(problem: RobustProblem, model: RobustModel) -> Iterator[Bools]:
    """A mask over the classes for each group that has nearly the same weight vector and the same total weight."""
    totals = np.bincount(problem.labels, problem.sample_weight)
    size = np.sqrt(problem.features.var(axis=0).sum()) + problem.radii.max()
    linked = size * pair_distances(model) <= _NEARLY_FUSED
    linked &= np.abs(totals[:, None] - totals) <= _ROUNDING * totals
    if linked.sum() > len(linked):
        _, groups = connected_components(linked, directed=False)
        yield from (groups == group for group in np.flatnonzero(np.bincount(groups) > 1))


def _with_equal_scores(problem: RobustProblem, model: RobustModel, group: Bools) -> RobustModel:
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
    """The middle of the interval of points that have a total weight of ``below`` to their left."""
    order = np.argsort(values)
    ends = np.searchsorted(np.cumsum(weights[order]), below * np.array([1 - _ROUNDING, 1 + _ROUNDING]))
    return float(values[order].take(ends, mode="clip").mean())
