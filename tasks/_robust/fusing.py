"""Making fused classes exactly equal, which an interior point only approaches."""

from collections.abc import Iterator

import numpy as np

from marginbench.tasks._robust import cones, hinges
from marginbench.tasks._robust.path import Progress
from marginbench.tasks._types import Bools, Floats

# Fused classes whose intercepts are this close, in margins, are tried as a tie.
_NEAR_TIE = 0.05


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
    weights, intercept = _average(point.coef[:, :-1], fused), point.coef[:, -1]
    tied = fused & (np.abs(intercept[:, None] - intercept) < _NEAR_TIE)
    if tied.any():
        yield np.column_stack([weights, _average(intercept[:, None], tied)])
    yield np.column_stack([weights, intercept])


def _average(values: Floats, linked: Bools) -> Floats:
    """Each row replaced by the mean of the rows that a chain of links joins it to."""
    joined = linked | linked.T | np.eye(len(linked), dtype=bool)
    for _ in range(len(linked).bit_length()):
        joined = joined @ joined
    means = joined @ values / joined.sum(axis=1, keepdims=True)
    return means[joined.argmax(axis=1)]  # One row for the whole group, so that they are equal to the last bit.


def _objective(progress: Progress, coef: Floats) -> float:
    constraints = progress.constraints
    margins = constraints.margins(
        constraints.scores(coef), np.linalg.norm(constraints.differences(coef[:, :-1]), axis=1)
    )
    return float(np.vdot(coef[:, :-1], coef[:, :-1]) / 2 + hinges.loss(margins, constraints.costs))
