"""Making fused classes exactly equal, which an interior point only approaches."""

from collections.abc import Iterator

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.robust.ipm import cones, hinges
from marginbench.tasks._families.robust.ipm.path import Progress
from marginbench.tasks._families.robust.ties import fused_candidates


def fuse(progress: Progress) -> Floats:
    """The iterate's ``coef`` with fused classes averaged, if that does not raise the objective."""
    coef = progress.point.coef
    candidates = list(_candidates(progress))
    return min([*candidates, coef], key=lambda each: _objective(progress, each)) if candidates else coef


def _candidates(progress: Progress) -> Iterator[Floats]:
    constraints, point = progress.constraints, progress.point
    # A pair is at its cone's apex when its multiplier is further inside the cone than its weights are apart.
    at_apex = cones.tail_norms(point.cone) < 1 - cones.tail_norms(point.cone_dual) / point.cone_dual[:, 0]
    if not at_apex.any():
        return
    fused = np.zeros((constraints.n_classes,) * 2, dtype=bool)
    fused[constraints.first[: constraints.cones], constraints.second[: constraints.cones]] = at_apex
    yield from fused_candidates(point.coef, fused)


def _objective(progress: Progress, coef: Floats) -> float:
    constraints = progress.constraints
    margins = constraints.margins(
        constraints.scores(coef), np.linalg.norm(constraints.differences(coef[:, :-1]), axis=1)
    )
    return float(np.vdot(coef[:, :-1], coef[:, :-1]) / 2 + hinges.loss(margins, constraints.costs))
