"""Giving fused classes, those with w_i = w_j at the optimum, exactly equal weights. An iterate only approaches that."""

from collections.abc import Iterator

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.robust.interior_point.constraints import MarginConstraints
from marginbench.tasks._families.robust.interior_point.evaluation import EvaluatedIterate
from marginbench.tasks._families.robust.interior_point import cones, hinges
from marginbench.tasks._families.robust.ties import fused_candidates


def fused_coef(iterate: EvaluatedIterate) -> Floats:
    """The iterate's ``coef`` with fused classes averaged, if that does not raise the objective."""
    coef = iterate.point.coef
    candidates = list(_candidates(iterate))
    return min([*candidates, coef], key=lambda each: _objective(iterate.constraints, each)) if candidates else coef


def _candidates(iterate: EvaluatedIterate) -> Iterator[Floats]:
    constraints, point = iterate.constraints, iterate.point
    # At the optimum either w_i = w_j, which is the apex of the pair's cone, or its multiplier is on the cone's
    # boundary. Whichever of the two distances is smaller now is taken to be the one that is going to 0.
    multiplier_depths = 1 - cones.tail_norms(point.cone_dual) / point.cone_dual[:, 0]
    at_apex = cones.tail_norms(point.cone) < multiplier_depths
    if not at_apex.any():
        return
    fused = np.zeros((constraints.n_classes,) * 2, dtype=bool)
    fused[constraints.first[: constraints.n_cones], constraints.second[: constraints.n_cones]] = at_apex
    yield from fused_candidates(point.coef, fused)


def _objective(constraints: MarginConstraints, coef: Floats) -> float:
    weights = coef[:, :-1]
    distances = np.linalg.norm(constraints.differences(weights), axis=1)
    margins = constraints.margins(constraints.scores(coef), distances)
    return float(np.vdot(weights, weights) / 2 + hinges.loss(margins, constraints.costs))
