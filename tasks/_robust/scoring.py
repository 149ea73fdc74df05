"""Predictions that do not depend on the solver where scores tie, and how far each is safe from a move."""

import numpy as np
from scipy.spatial.distance import pdist, squareform

from marginbench.tasks._robust.problem import RobustModel
from marginbench.tasks._types import Bools, Floats, Ints

TIE_TOLERANCE = 1e-4
FUSED_DISTANCE = 1e-4


def tied(scores: Floats, tolerance: float = TIE_TOLERANCE) -> Bools:
    """Which classes are within ``tolerance`` of each row's best score; shape (m, K)."""
    return scores >= scores.max(axis=1, keepdims=True) - tolerance


def predict(scores: Floats, tolerance: float = TIE_TOLERANCE) -> Ints:
    """The lowest class within ``tolerance`` of each row's best score."""
    return tied(scores, tolerance).argmax(axis=1)


def pair_distances(model: RobustModel) -> Floats:
    """The |w_i - w_j|, shape (K, K)."""
    return squareform(pdist(model.weights))


def fused_pairs(model: RobustModel) -> int:
    """The number of class pairs that share their weights, which no example can tell apart."""
    return int((pdist(model.weights) <= FUSED_DISTANCE).sum())


def leads(scores: Floats, classes: Ints) -> Floats:
    """By how much each row's class beats each other class; infinite against itself."""
    rows = np.arange(len(scores))
    lead = scores[rows, classes][:, None] - scores
    lead[rows, classes] = np.inf
    return lead


def safe_radius(scores: Floats, classes: Ints, distances: Floats) -> Floats:
    """The largest move in feature space that keeps each row's class winning; 0 if it does not win, maybe infinite.

    To win is to lead every other class by more than the tie tolerance, so the radius holds however ties are counted.
    """
    room = leads(scores, classes) - TIE_TOLERANCE
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(room > 0, room / distances[classes], 0.0).min(axis=1)
