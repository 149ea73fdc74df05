"""An iterate of ``mkl_newton``: multipliers at some kernel weights, and the objectives P and D that they give."""

import math
from dataclasses import dataclass

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.mkl.newton.numerics import TINY, dual_order, norm
from marginbench.tasks._families.mkl.problem import MKLModel, MKLProblem

# Class sums below this share of ``own_sum`` are rounding, and count as balanced.
_BALANCE_TOLERANCE = 1e-10
# D is evaluated anew at the mixture, so an error of 2^-24 in its share cannot make the bound wrong.
_MIXTURE_BISECTIONS = 24
# The best multiple of a nearly optimal model is close to 1, so the search need go no further than this.
_MAX_MODEL_SCALE = 2.0
# At a large C the loss is steep in that multiple, so it is found to 3e-11.
_SCALE_BISECTIONS = 36
# Added to the multiple, so that margins of exactly 1 do not fall short through rounding in the certificate.
_SCALE_ALLOWANCE = 1e-10


@dataclass(frozen=True, kw_only=True, eq=False)
class MKLDualPoint:
    """Multipliers ``alpha`` within their bounds, with the terms of the dual objective.

    Attributes:
        products: ``K_k @ alpha`` for each kernel, shape (p, n, K).
        squares: The q_k = |w_k(alpha)|^2.
        own_sum: The sum of the alpha[i, y_i], which is the linear term of D.
        bound: The dual objective D, or minus infinity if the classes do not balance.
    """

    alpha: Floats
    products: Floats
    squares: Floats
    own_sum: float
    bound: float

    def best_mixture(self, other: "MKLDualPoint", order: float) -> "MKLDualPoint":
        """The convex combination of this point and ``other`` with the greatest D, for weights in that norm.

        It needs no kernel values, and cancels most of the error of two iterates on either side of the optimum.
        """
        cross = _inner_products(self.products, other.alpha)
        mix = _best_mix(self.own_sum, other.own_sum, self.squares, cross, other.squares, dual_order(order))
        squares = np.maximum((1 - mix) ** 2 * self.squares + 2 * mix * (1 - mix) * cross + mix**2 * other.squares, 0)
        own_sum = (1 - mix) * self.own_sum + mix * other.own_sum
        bound = own_sum - norm(squares, dual_order(order)) / 2
        if bound <= max(self.bound, other.bound):
            return self if self.bound >= other.bound else other
        return MKLDualPoint(
            alpha=(1 - mix) * self.alpha + mix * other.alpha,
            products=(1 - mix) * self.products + mix * other.products,
            squares=squares,
            own_sum=own_sum,
            bound=bound,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class MKLIterate(MKLDualPoint):
    """The SVM's solution at ``weights`` (beta).

    Attributes:
        normal: The gradient of the weights' norm, which is normal to the unit ball.
        value: The SVM's dual objective with its proximal term: J(beta), which the weights minimise.
        model_scale: The multiple of the model that has the least primal objective.
        objective: That primal objective, P.
        weights_gap: The part of the relative gap that only other weights can close.
        svm_gap: The part that only a better ``alpha`` can close.
        ridge: The coefficient of the proximal term with which the SVM was solved.
        ill_conditioned: Whether coordinate descent was too slow on the SVM's last working set.
    """

    weights: Floats
    intercept: Floats
    normal: Floats
    value: float
    model_scale: float
    objective: float
    weights_gap: float
    svm_gap: float
    ridge: float
    ill_conditioned: bool

    @property
    def gradient(self) -> Floats:
        """The gradient of J(beta / |beta|)."""
        return (self.weights @ self.squares * self.normal - self.squares) / 2

    def slope(self, direction: Floats) -> float:
        return float(self.gradient @ direction)

    def model(self) -> MKLModel:
        scale = self.model_scale
        return MKLModel(kernel_weights=self.weights, dual_coef=scale * self.alpha, intercept=scale * self.intercept)


def evaluate(
    problem: MKLProblem,
    weights: Floats,
    alpha: Floats,
    intercept: Floats,
    products: Floats,
    *,
    ridge: float,
    centre: Floats,
    ill_conditioned: bool,
) -> MKLIterate:
    """The iterate for an SVM's solution, found with the proximal term ``ridge * |alpha - centre|^2 / 2``."""
    squares = np.maximum(_inner_products(products, alpha), 0)
    scores = weighted_scores(weights, products) + intercept[:, None]
    own_sum = float(np.abs(alpha).sum() / 2)  # each row sums to zero, and only its own entry is positive
    # Twice the regulariser: of the SVM at these weights, of D, and of P.
    svm_square = float(weights @ squares)
    dual_square = norm(squares, dual_order(problem.norm))
    primal_square = norm(weights * np.sqrt(squares), 2 / (1 + 1 / problem.norm)) ** 2
    costs = problem.c * problem.sample_weight.astype(np.float64)
    scale, loss = _best_model_scale(scores, problem.labels.astype(np.intp), costs, primal_square)
    objective = primal_square * scale**2 / 2 + loss
    proximal_term = ridge * float(np.square(alpha - centre).sum()) / 2
    balanced = np.abs(np.ones(len(alpha)) @ alpha).max() <= _BALANCE_TOLERANCE * own_sum
    return MKLIterate(
        weights=weights,
        alpha=alpha,
        intercept=intercept,
        products=products,
        squares=squares,
        own_sum=own_sum,
        normal=weights ** (problem.norm - 1),
        value=own_sum - svm_square / 2 - proximal_term,
        model_scale=scale,
        objective=objective,
        bound=own_sum - dual_square / 2 if balanced else -math.inf,
        weights_gap=(dual_square - svm_square) / 2 / objective,
        svm_gap=(svm_square * (1 + scale**2) / 2 + loss - own_sum) / objective if balanced else 1.0,
        ridge=ridge,
        ill_conditioned=ill_conditioned,
    )


def weighted_scores(weights: Floats, products: Floats) -> Floats:
    """``sum_k weights[k] * products[k]``, transposed to (K, n) to follow the order of ``products`` in memory."""
    return (weights @ products.transpose(0, 2, 1).reshape(len(weights), -1)).reshape(-1, products.shape[1])


def _inner_products(products: Floats, alpha: Floats) -> Floats:
    """``tr(alpha' products[k])`` for each kernel."""
    return products.transpose(0, 2, 1).reshape(len(products), -1) @ alpha.T.ravel()


@jit
def _best_mix(first_sum: float, last_sum: float, first: Floats, cross: Floats, last: Floats, order: float) -> float:
    """The share of the last of two dual points in the mixture that maximises D, by bisection on the slope of D.

    ``first`` and ``last`` are their q_k, ``cross`` the inner products of their w_k, and ``order`` the norm's in D.
    """
    low, high, squares = 0.0, 1.0, np.zeros(len(first))
    for _ in range(_MIXTURE_BISECTIONS):
        mix, largest = (low + high) / 2, TINY
        for k in range(len(first)):
            squares[k] = max(0.0, (1 - mix) ** 2 * first[k] + 2 * mix * (1 - mix) * cross[k] + mix**2 * last[k])
            largest = max(largest, squares[k])
        # The slope of |squares| / 2 by the chain rule, relative to the largest square so that no power overflows.
        rise, total = 0.0, TINY
        for k in range(len(first)):
            share = (squares[k] / largest) ** (order - 1)
            rise += share * ((1 - mix) * (cross[k] - first[k]) + mix * (last[k] - cross[k]))
            total += share * squares[k] / largest
        low, high = (mix, high) if last_sum - first_sum > rise / total ** (1 - 1 / order) else (low, mix)
    return (low + high) / 2


@jit
def _best_model_scale(scores: Floats, labels: Ints, costs: Floats, square: float) -> tuple[float, float]:
    """The t that minimises ``square * t^2 / 2`` plus the loss of ``t * scores`` (K, n), and that loss.

    At a large C, margins a little short of 1 cost far more than scaling the model up until they reach it.
    """
    margins = np.empty(len(labels))
    for i, label in enumerate(labels):
        best_wrong = -np.inf
        for u in range(len(scores)):
            if u != label:
                best_wrong = max(best_wrong, scores[u, i])
        margins[i] = scores[label, i] - best_wrong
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
