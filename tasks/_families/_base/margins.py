"""By how much a prediction wins, and how far its example can move before it stops winning."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._declarations.axes import NOISE, RADIUS
from marginbench.tasks._families._base.steps import Evaluation
from marginbench.tasks._worst_case.bracket import AttackTarget
from marginbench.tasks._worst_case.expansion import KernelExpansion

# Two scores closer than this differ only by the solver's rounding. The unit is the training margin, which is 1.
SCORE_TOLERANCE = 1e-4


def leads(scores: Floats, classes: Ints) -> Floats:
    """By how much each row's class beats each other class, shape (m, K). It is infinite against itself."""
    rows = np.arange(len(scores))
    lead = scores[rows, classes][:, None] - scores
    lead[rows, classes] = np.inf
    return lead


def safe_radius(model: KernelExpansion, examples: Examples, scores: Floats, distances: Floats, radius: float) -> Floats:
    """For each example, the largest move in feature space that keeps its best class winning.

    ``scores`` are the model's at the examples, and ``distances`` the |w_i - w_j|. Both get an allowance for rounding
    within ``radius`` in input space. A class wins when it leads every other by more than ``SCORE_TOLERANCE``, so the
    result holds however ties are counted. It is 0 where no class wins, and may be infinite.
    """
    classes, used = scores.argmax(axis=1), np.flatnonzero(model.weights).tolist()
    rounding, sizes = model.gram.rounding(examples, radius, used).T, model.scaled_sizes[used]

    def with_own_class(values: Floats) -> Floats:
        return values + np.take_along_axis(values, classes[:, None], axis=1)

    with np.errstate(all="ignore"):
        room = leads(scores, classes) - SCORE_TOLERANCE - model.intercept_rounding - with_own_class(rounding @ sizes)
        # The squared distance is in the feature space of the weighted sum, where a kernel's weight counts only once.
        factors = (model.weights * model.gram.scales())[used, None]
        slack = 2 * with_own_class(rounding @ (sizes**2 / factors))
        return np.where(room > 0, room / np.sqrt(distances[classes] ** 2 + slack), 0.0).min(axis=1)


def with_norm_bound(target: AttackTarget, evaluation: Evaluation, distances: Callable[[], Floats]) -> AttackTarget:
    """The target with the bound that lets an example move in any direction of the weighted kernels' feature space.

    ``distances`` computes the |w_i - w_j| there.
    """
    training, method, scores = evaluation.built.training, evaluation.built.method, evaluation.scores
    model, distances = target.expansion, cache(distances)
    assert scores is not None and model is not None

    def norm_bound(radius: float) -> Bools | None:
        radii = training.feature_radii(target.examples, radius, model.weights)
        return None if radii is None else safe_radius(model, target.examples, scores, distances(), radius) > radii

    members = (training.kernels.gram.members[k] for k in np.flatnonzero(model.weights))
    declared = any(member.spec.feature_radius is not None for member in members)
    # A feature_radius is one number, which was given for the move that the sweep adds or guards against.
    stands_for = max(method[NOISE], method.get(RADIUS) or 0.0) if declared else math.inf
    return replace(target, norm_bound=norm_bound, declared_radius=stands_for)
