"""An iterate of ``mkl_newton``: multipliers at some kernel weights, and the bounds that they give."""

import math
from dataclasses import dataclass

import numpy as np

from marginbench.tasks._jit import jit
from marginbench.tasks._mkl.problem import MKLModel, MKLProblem
from marginbench.tasks._types import Floats, Ints


@dataclass(frozen=True, kw_only=True, eq=False)
class Point:
    """The SVM's answer at ``weights`` (beta).

    Attributes:
        products: ``K_k @ alpha`` for each kernel, shape (p, n, K).
        squares: The q_k = |w_k(alpha)|^2.
        normal: The gradient of the weights' norm.
        value: The SVM's dual objective with its proximal term: J(beta), which the weights minimise.
        stretch: The factor on the scores that gives the least primal objective.
        objective: That primal objective, P.
        bound: The dual objective D, or 0 if the classes do not balance.
        weights_gap: The share of the gap that only other weights can close.
        svm_gap: The share that only a better ``alpha`` can close.
    """

    weights: Floats
    alpha: Floats
    intercept: Floats
    products: Floats
    squares: Floats
    normal: Floats
    value: float
    stretch: float
    objective: float
    bound: float
    weights_gap: float
    svm_gap: float

    @property
    def gradient(self) -> Floats:
        """The gradient of J(beta / |beta|)."""
        return (self.weights @ self.squares * self.normal - self.squares) / 2

    def slope(self, direction: Floats) -> float:
        return float(self.gradient @ direction)

    def model(self) -> MKLModel:
        return MKLModel(
            kernel_weights=self.weights, dual_coef=self.stretch * self.alpha, intercept=self.stretch * self.intercept
        )


def evaluate(
    problem: MKLProblem, weights: Floats, alpha: Floats, intercept: Floats, products: Floats, proximal: float
) -> Point:
    """The point at ``alpha``, whose proximal term is ``proximal``."""
    flat = products.transpose(0, 2, 1).reshape(len(weights), -1)
    squares = np.maximum(flat @ alpha.T.ravel(), 0)
    scores = (weights @ flat).reshape(-1, len(alpha)) + intercept[:, None]
    mass = float(np.abs(alpha).sum() / 2)
    square = float(weights @ squares)
    primal_order = 2 / (1 + 1 / problem.norm)
    dual_order = math.inf if problem.norm == 1 else 1 / (1 - 1 / problem.norm)
    worst = norm(squares, dual_order)
    length = norm(weights * np.sqrt(squares), primal_order) ** 2
    stretch, loss = _best_stretch(scores, problem.labels.astype(np.intp), problem.c * problem.sample_weight, length)
    objective = length * stretch**2 / 2 + loss
    balanced = np.abs(alpha.sum(axis=0)).max() <= 1e-10 * mass
    return Point(
        weights=weights,
        alpha=alpha,
        intercept=intercept,
        products=products,
        squares=squares,
        normal=weights ** (problem.norm - 1),
        value=mass - square / 2 - proximal,
        stretch=stretch,
        objective=objective,
        bound=mass - worst / 2 if balanced else 0.0,
        weights_gap=(worst - square) / 2 / objective,
        svm_gap=(square * (1 + stretch**2) / 2 + loss - mass) / objective if balanced else 1.0,
    )


def norm(values: Floats, order: float) -> float:
    """The norm of non-negative values, of any order without overflow."""
    largest = float(values.max())
    if largest == 0 or order == math.inf:
        return largest
    return largest * float(((values / largest) ** order).sum()) ** (1 / order)


@jit
def _best_stretch(scores: Floats, labels: Ints, costs: Floats, length: float) -> tuple[float, float]:
    """The t in [0, 2] that minimises ``length * t^2 / 2`` plus the loss of ``t * scores`` (K, n), and that loss.

    At a large C, margins a little short of 1 cost far more than stretching the model until they reach it.
    """
    margins = np.empty(len(labels))
    for i, label in enumerate(labels):
        rival = -np.inf
        for u in range(len(scores)):
            if u != label:
                rival = max(rival, scores[u, i])
        margins[i] = scores[label, i] - rival
    low, high = 0.0, 2.0
    for _ in range(36):
        middle = (low + high) / 2
        slope = length * middle
        for i in range(len(margins)):
            slope -= costs[i] * margins[i] * (middle * margins[i] < 1)
        low, high = (middle, high) if slope < 0 else (low, middle)
    # A little more keeps the margins at 1 whatever rounding does to them in the certificate.
    high += 1e-10
    loss = 0.0
    for i in range(len(margins)):
        loss += costs[i] * max(0.0, 1 - high * margins[i])
    return high, loss
