"""By how much a prediction wins, and how far its example can move before it stops winning."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._families._base.axes import NOISE, RADIUS
from marginbench.tasks._families._base.steps import Evaluation
from marginbench.tasks._worst_case.bracket import AttackTarget

# Two scores closer than this differ only by the solver's rounding. The unit is the training margin, which is 1.
SCORE_TOLERANCE = 1e-4


def leads(scores: Floats, classes: Ints) -> Floats:
    """By how much each row's class beats each other class, shape (m, K). It is infinite against itself."""
    rows = np.arange(len(scores))
    lead = scores[rows, classes][:, None] - scores
    lead[rows, classes] = np.inf
    return lead


def safe_radius(scores: Floats, classes: Ints, distances: Floats) -> Floats:
    """For each row, the largest move in feature space that keeps its class winning. ``distances`` are |w_i - w_j|.

    A class wins when it leads every other by more than ``SCORE_TOLERANCE``, so the radius holds however ties are
    counted. It is 0 where the class does not win, and may be infinite.
    """
    room = leads(scores, classes) - SCORE_TOLERANCE
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(room > 0, room / distances[classes], 0.0).min(axis=1)


def with_norm_bound(
    target: AttackTarget, evaluation: Evaluation, distances: Callable[[], Floats], kernel_weights: Floats
) -> AttackTarget:
    """The target with the bound that lets an example move in any direction of the weighted kernels' feature space.

    ``distances`` computes the |w_i - w_j| there.
    """
    training, method, scores = evaluation.built.training, evaluation.built.method, evaluation.scores
    assert scores is not None

    @cache
    def safe() -> Floats:
        return safe_radius(scores, scores.argmax(axis=1), distances())

    def norm_bound(radius: float) -> Bools | None:
        radii = training.feature_radii(target.examples, radius, kernel_weights)
        return None if radii is None else safe() > radii

    members = (training.kernels.gram.members[k] for k in np.flatnonzero(kernel_weights))
    declared = any(member.spec.feature_radius is not None for member in members)
    # A feature_radius is one number, which was given for the move that the sweep adds or guards against.
    stands_for = max(method[NOISE], method.get(RADIUS) or 0.0) if declared else math.inf
    return replace(target, norm_bound=norm_bound, declared_radius=stands_for)
