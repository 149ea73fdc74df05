"""By how much a prediction wins, and how far its example can move before it stops winning."""

import numpy as np

from marginbench.tasks._common.types import Bools, Floats, Ints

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


def certified_examples(scores: Floats, distances: Floats, radii: Floats | None) -> Bools | None:
    """Which rows keep their best class under any move of ``radii`` in feature space. None if the radii are unknown."""
    return None if radii is None else safe_radius(scores, scores.argmax(axis=1), distances) > radii
