"""Ties in the robust family: which scores tie, who wins a tie, and making fused classes exactly equal.

A large radius can *fuse* two classes, which means that the optimum gives them the same weight vector. If they have the
same intercept too, their scores tie everywhere, and a fixed rule decides between them.
"""

import numpy as np
from scipy.spatial.distance import pdist

from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._families._base.margins import SCORE_TOLERANCE
from marginbench.tasks._families.robust.problem import RobustModel

# Weight vectors this close are reported as a fused pair.
_FUSED_DISTANCE = 1e-4
# On large, unscaled features even such vectors can tell classes apart. They do if the gap in score varies by this much.
_FUSED_SCORE_RANGE = 1e-2


def tied(scores: Floats) -> Bools:
    """Which classes are within ``SCORE_TOLERANCE`` of each row's best score, shape (m, K)."""
    return scores >= scores.max(axis=1, keepdims=True) - SCORE_TOLERANCE


def predict(scores: Floats) -> Ints:
    """Each row's best class. Of several that tie, the lowest."""
    return tied(scores).argmax(axis=1)


def predict_by_rule(scores: Floats, labels: Ints, rule: str) -> Ints:
    """Each test row's class under a value of the axis ``ties``. ``labels`` are the true ones.

    A tie that includes the true class goes to it under ``correct``, and to another class under ``wrong``.
    """
    if rule == "lowest":
        return predict(scores)
    best, is_true = tied(scores), labels[:, None] == np.arange(scores.shape[1])
    preferred = best & (is_true if rule == "correct" else ~is_true)
    return np.where(preferred.any(axis=1, keepdims=True), preferred, best).argmax(axis=1)


def needed_leads(n_classes: int, rule: str) -> Floats:
    """The lead over class j above which a true class i is sure not to lose to it under that rule, shape (K, K)."""
    true, rival = np.indices((n_classes, n_classes))
    wins_tie = true < rival if rule == "lowest" else np.full(true.shape, rule == "correct")
    return np.where(wins_tie, -SCORE_TOLERANCE, SCORE_TOLERANCE)


def fused_pairs(model: RobustModel) -> int:
    """The number of class pairs that share their weights, which no example can tell apart."""
    return int((pdist(model.weights) <= _FUSED_DISTANCE).sum())


def fuses_classes(model: RobustModel, features: Floats) -> bool:
    """Whether a fused pair's scores differ by the same amount on all these examples, given by their components."""
    pairs = np.column_stack(np.triu_indices(len(model.weights), 1))[pdist(model.weights) <= _FUSED_DISTANCE]
    return any(np.ptp(features @ (model.weights[i] - model.weights[j])) < _FUSED_SCORE_RANGE for i, j in pairs)


def group_means(values: Floats, linked: Bools) -> Floats:
    """Each row replaced by the mean of the rows that a chain of links joins it to."""
    joined = linked | linked.T | np.eye(len(linked), dtype=bool)
    for _ in range(len(linked).bit_length()):
        joined = joined @ joined
    means = joined @ values / joined.sum(axis=1, keepdims=True)
    return means[joined.argmax(axis=1)]  # One row for the whole group, so that they are equal to the last bit.
