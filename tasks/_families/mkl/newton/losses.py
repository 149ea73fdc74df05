"""The losses as ``mkl_newton`` sees them. "Other losses" in docs/mkl-solver.md derives their models.

In the dual, a loss is a concave *gain* in each example's own entry t = alpha[i, y_i], and an upper bound on t.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy.special import entr, expit, logit

from marginbench.tasks._common.errors import unknown
from marginbench.tasks._common.jit import jit_reordering
from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.mkl.problem import MKLProblem

# The best multiple of a nearly optimal model is close to 1, so the search need go no further than this.
_MAX_MODEL_SCALE = 2.0
# At a large C the loss is steep in that multiple, so it is found to 3e-11.
_SCALE_BISECTIONS = 36
# Added to the multiple, so that margins of exactly 1 do not fall short through rounding in the certificate.
_SCALE_ALLOWANCE = 1e-10
# A logistic t / C below this share of the accuracy, times the mean t / C, is modelled as that. Rounding sets the least.
_NEGLIGIBLE_SHARE = 0.01
_LEAST_SHARE = 1e-14
# A secant between two logits closer than this would lose its digits, and the tangent stands in.
_MIN_SECANT_WIDTH = 1e-3


class GainModel(NamedTuple):
    """A quadratic that stands for each example's gain near its present t: its slope there, and minus its curvature."""

    slopes: Floats
    curvatures: Floats


class DualLoss(ABC):
    """A problem's loss. Scores have shape (K, n), and ``correct`` holds each example's t.

    Attributes:
        costs: Each example's C times its weight.
        own_indices: The own entries' indices in a flattened (K, n) array.
    """

    def __init__(self, problem: MKLProblem) -> None:
        self.costs = problem.c * np.asarray(problem.sample_weight, dtype=np.float64)
        self.labels = np.array(problem.labels, dtype=np.intp)
        self.own_indices = self.labels * len(self.labels) + np.arange(len(self.labels))

    def correct_entries(self, table: Floats) -> Floats:
        return table.take(self.own_indices)

    def upper(self) -> Floats:
        """The bound on each t."""
        return self.costs

    @abstractmethod
    def gain(self, correct: Floats) -> float:
        """The first term of D."""

    @abstractmethod
    def model(self, correct: Floats, scores: Floats, accuracy: float) -> GainModel:
        """The quadratic for a pass of an SVM that is to be solved to the relative gap ``accuracy``."""

    @abstractmethod
    def at_best_scale(self, scores: Floats, square: float) -> tuple[float, float]:
        """A good multiple of a model whose regulariser is ``square / 2``, and the loss of that multiple."""

    def _margins(self, scores: Floats) -> Floats:
        wrong = scores.copy()
        wrong.put(self.own_indices, -np.inf)
        return self.correct_entries(scores) - wrong.max(axis=0)


class HingeLoss(DualLoss):
    """The gain is t."""

    def gain(self, correct: Floats) -> float:
        return float(correct.sum())

    def model(self, correct: Floats, scores: Floats, accuracy: float) -> GainModel:
        return GainModel(np.ones(len(correct)), np.zeros(len(correct)))

    def at_best_scale(self, scores: Floats, square: float) -> tuple[float, float]:
        return _best_hinge_scale(self._margins(scores), self.costs, square)


class SquaredHingeLoss(DualLoss):
    """The gain is t - t^2 / (4 C), and t has no bound."""

    def upper(self) -> Floats:
        # The optimal t is 2 C times the example's shortfall, whose loss is at most the zero model's total. So a bound
        # of twice that never binds, and lets the solver treat all losses alike.
        return 4 * np.sqrt(self.costs) * np.sqrt(self.costs.sum())

    def gain(self, correct: Floats) -> float:
        return float(correct @ (1 - correct / (4 * self.costs)))

    def model(self, correct: Floats, scores: Floats, accuracy: float) -> GainModel:
        return GainModel(1 - correct / (2 * self.costs), 1 / (2 * self.costs))

    def at_best_scale(self, scores: Floats, square: float) -> tuple[float, float]:
        return 1.0, float(self.costs @ np.maximum(1 - self._margins(scores), 0) ** 2)


class LogisticLoss(DualLoss):
    """The gain is C times the entropy of t / C."""

    def gain(self, correct: Floats) -> float:
        shares = np.clip(correct / self.costs, 0, 1)
        return float(self.costs @ (entr(shares) + entr(1 - shares)))

    def model(self, correct: Floats, scores: Floats, accuracy: float) -> GainModel:
        """The quadratic whose slope is right at t, and also at the t that the example's margin asks for.

        The optimum lies between the two, so this is safe where a tangent would overshoot. The slope is infinite at the
        bounds, so both points are kept a little inside them, by too little to matter at this accuracy.
        """
        total = self.costs.sum()
        least = max(_NEGLIGIBLE_SHARE * accuracy * (correct.sum() or total) / total, _LEAST_SHARE)
        shares, wanted = (
            np.clip(each, least, 1 - least) for each in (correct / self.costs, expit(-self._margins(scores)))
        )
        widths = logit(wanted) - logit(shares)
        curvatures = 1 / (shares * (1 - shares))
        np.divide(widths, wanted - shares, out=curvatures, where=np.abs(widths) > _MIN_SECANT_WIDTH)
        return GainModel(-logit(shares), curvatures / self.costs)

    def at_best_scale(self, scores: Floats, square: float) -> tuple[float, float]:
        return 1.0, float(self.costs @ np.logaddexp(0, -self._margins(scores)))


_LOSSES = {"hinge": HingeLoss, "squared_hinge": SquaredHingeLoss, "logistic": LogisticLoss}


def dual_loss(problem: MKLProblem) -> DualLoss:
    if problem.loss not in _LOSSES:
        raise unknown("loss", problem.loss, _LOSSES)
    return _LOSSES[problem.loss](problem)  # type: ignore[abstract]


@jit_reordering
def _best_hinge_scale(margins: Floats, costs: Floats, square: float) -> tuple[float, float]:
    """The t that minimises ``square * t^2 / 2`` plus the hinge loss of ``t * margins``, and that loss.

    At a large C, margins a little short of 1 cost far more than scaling the model up until they reach it.
    """
    low, high = 0.0, _MAX_MODEL_SCALE
    for _ in range(_SCALE_BISECTIONS):
        middle = (low + high) / 2
        slope = square * middle
        for i in range(len(margins)):
            slope -= costs[i] * margins[i] * (middle * margins[i] < 1)
        low, high = (middle, high) if slope < 0 else (low, middle)
    scale = high + _SCALE_ALLOWANCE
    loss = 0.0
    for i in range(len(margins)):
        loss += costs[i] * max(0.0, 1 - scale * margins[i])
    return scale, loss
