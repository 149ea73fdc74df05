"""The one choice among optimal models that every solver of the robust family is scored with."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse.csgraph import connected_components

from marginbench.tasks._common.types import Bools, Floats
from marginbench.tasks._families._base.intercepts import centre_keeping_margins, centre_of_least_hinge_loss
from marginbench.tasks._families._base.margins import leads
from marginbench.tasks._families.robust.certificate import primal_objective
from marginbench.tasks._families.robust.problem import RobustModel, RobustProblem
from marginbench.tasks._families.robust.scoring import pair_distances
from marginbench.tasks._families.robust.ties import group_means

# Solvers only approach a fused pair, so classes whose scores differ by up to this much are tried as one. The unit is
# the training margin, which is 1. It can be loose, because the change is kept only if the objective allows it.
_NEARLY_FUSED = 0.01
# How much of what the new intercepts gained may be spent on fusing a group, as a share of tol.
_FUSING_ALLOWANCE = 0.01
# Intercepts this close differ only by rounding.
_SAME_INTERCEPT = 1e-12


def canonical(problem: RobustProblem, model: RobustModel, objective: float, tol: float) -> tuple[RobustModel, float]:
    """The model with nearly fused classes made equal and the centre of the optimal intercepts, and its objective."""
    weights, intercept = np.asarray(model.weights, dtype=float), np.asarray(model.intercept, dtype=float)
    model, least = _centred(problem, weights, intercept)
    if problem.nu == 1:  # fused classes cannot be separated
        return model, least
    ceiling = min(objective, least * (1 + _FUSING_ALLOWANCE * tol))
    for group in _nearly_fused_groups(problem, model):
        fused = np.where(group[:, None], model.weights[group].mean(axis=0), model.weights)
        candidate, value = _centred(problem, fused, model.intercept)
        if value <= ceiling:
            model, least = candidate, value
    return model, least


def _centred(problem: RobustProblem, weights: Floats, start: Floats) -> tuple[RobustModel, float]:
    """The model with these weights and the centre of their optimal intercepts, and its objective."""
    # A large common intercept would round the scores' differences away.
    intercept, labels = start - start[0], problem.labels
    distances = pair_distances(RobustModel(weights=weights, intercept=intercept))
    margins = leads(problem.features @ weights.T + intercept, labels)
    margins -= problem.radii[:, None] * distances[labels]
    if problem.nu == 1:
        intercept += centre_keeping_margins(margins, labels, margins.min())
    else:
        intercept += centre_of_least_hinge_loss(margins, labels, problem.sample_weight, worst_only=False)
    intercept -= intercept.mean()
    if np.count_nonzero(fused := distances == 0) > len(fused):
        tying = fused & (np.abs(intercept[:, None] - intercept) <= _SAME_INTERCEPT)
        intercept = group_means(intercept[:, None], tying)[:, 0]
    model = RobustModel(weights=weights, intercept=intercept)
    objective = primal_objective(problem, model)
    return model, np.inf if objective is None else objective


def _nearly_fused_groups(problem: RobustProblem, model: RobustModel) -> Iterator[Bools]:
    """A mask over the classes for each group whose weight vectors are nearly the same, but not exactly."""
    size = np.sqrt(problem.features.var(axis=0).sum()) + problem.radii.max()
    distances = pair_distances(model)
    linked = size * distances <= _NEARLY_FUSED
    unequal = (linked & (distances > 0)).any(axis=1)
    if unequal.any():
        _, groups = connected_components(linked, directed=False)
        yield from (groups == group for group in np.unique(groups[unequal]))
