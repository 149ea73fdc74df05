"""Probabilities for a model that has none, from its scores on rows that it was not fitted on."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples

PARTS = 3  # of the training rows. Five gave 1% less log loss on eight tables, for nearly twice the time.


@dataclass(frozen=True, kw_only=True, eq=False)
class Calibration:
    """softmax(``scale`` * scores + ``bias``): temperature scaling with a bias for each class. For two, Platt's sigmoid.

    Saved models hold it. ``by_scores`` is as in ``scores_of``.
    """

    scale: float
    bias: Floats
    by_scores: bool

    def probabilities(self, predictor: Any, examples: Examples) -> Floats:
        from scipy.special import softmax  # slow to import

        return softmax(self.scale * scores_of(predictor, examples, len(self.bias), self.by_scores) + self.bias, axis=1)


def has_scores(predictor: Any, examples: Examples) -> bool:
    with suppress(Exception):  # a classifier needs only `predict`
        return bool(np.isfinite(predictor.scores(examples)).all())
    return False


def scores_of(predictor: Any, examples: Examples, n_classes: int, by_scores: bool) -> Floats:
    """The model's scores. Unless it goes ``by_scores``, the class that it predicts scores 1 and the others 0."""
    return predictor.scores(examples) if by_scores else np.eye(n_classes)[predictor(examples)]


def fit_calibration(scores: Floats, labels: Ints, *, by_scores: bool) -> Calibration:
    """The calibration with the least log loss on held-out scores, under a standard normal prior on each bias."""
    from scipy import optimize, special  # slow to import

    count, n_classes = scores.shape
    centred = scores - scores.mean(axis=1, keepdims=True)
    spread = float(centred.std()) or 1.0
    # As in Platt's method, the targets stop short of 0 and 1. Otherwise separable scores would get an infinite scale.
    slip = 1 / (count + 2)
    targets = np.where(np.eye(n_classes, dtype=bool)[labels], 1 - slip, slip / (n_classes - 1))

    def loss(parameters: Floats) -> tuple[float, Floats]:
        bias = parameters[1:]
        logs = special.log_softmax(parameters[0] / spread * centred + bias, axis=1)
        excess = np.exp(logs) - targets
        gradient = np.append((excess * centred).sum() / spread, excess.sum(axis=0) + bias)
        return bias @ bias / 2 - (targets * logs).sum(), gradient

    # Held-out scores of a model without skill lean the wrong way, which the final model's on new rows do not.
    bounds = [(0, None)] + [(None, None)] * n_classes
    best = optimize.minimize(loss, np.zeros(n_classes + 1), jac=True, method="L-BFGS-B", bounds=bounds).x
    return Calibration(scale=float(best[0] / spread), bias=best[1:], by_scores=by_scores)
