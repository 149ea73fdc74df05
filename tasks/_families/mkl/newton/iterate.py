"""An iterate of ``mkl_newton``: multipliers at some kernel weights, and the objectives P and D that they give."""

import math
from dataclasses import dataclass

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.mkl.newton.losses import DualLoss
from marginbench.tasks._families.mkl.newton.numerics import BALANCE_TOLERANCE, TINY, dual_order, norm
from marginbench.tasks._families.mkl.problem import MKLModel

# D is evaluated anew at the mixture, so an error of 2^-24 in its share cannot make the bound wrong.
_MIXTURE_BISECTIONS = 24


@dataclass(frozen=True, kw_only=True, eq=False)
class MKLDualPoint:
    """Multipliers ``alpha`` within their bounds, with the terms of the dual objective.

    Attributes:
        squares: The q_k = |w_k(alpha)|^2.
        gain: The first term of D. For a mixture of two points it may be a little less, since the term is concave.
        bound: The dual objective D, or minus infinity if the classes do not balance.
    """

    alpha: Floats
    squares: Floats
    gain: float
    bound: float

    def best_mixture(self, other: "MKLIterate", order: float) -> "MKLDualPoint":
        """The convex combination of this point and ``other`` with the greatest D, for weights in that norm.

        It needs no kernel values, and cancels most of the error of two iterates on either side of the optimum.
        """
        cross = _inner_products(other.products, self.alpha)
        mix = _best_mix(self.gain, other.gain, self.squares, cross, other.squares, dual_order(order))
        squares = np.maximum((1 - mix) ** 2 * self.squares + 2 * mix * (1 - mix) * cross + mix**2 * other.squares, 0)
        gain = (1 - mix) * self.gain + mix * other.gain
        bound = gain - norm(squares, dual_order(order)) / 2
        if bound <= max(self.bound, other.bound):
            return self if self.bound >= other.bound else other
        return MKLDualPoint(alpha=(1 - mix) * self.alpha + mix * other.alpha, squares=squares, gain=gain, bound=bound)


@dataclass(frozen=True, kw_only=True, eq=False)
class MKLIterate(MKLDualPoint):
    """The SVM's solution at ``weights`` (beta).

    Attributes:
        products: ``K_k @ alpha`` for each kernel, shape (p, K, n).
        normal: The gradient of the weights' norm, which is normal to the unit ball.
        value: The SVM's dual objective: J(beta), which the weights minimise.
        model_scale: The multiple of the model that has the least primal objective.
        objective: That primal objective, P.
        weights_gap: The part of the relative gap that only other weights can close.
        svm_gap: The part that only a better ``alpha`` can close.
    """

    weights: Floats
    intercept: Floats
    products: Floats
    normal: Floats
    value: float
    model_scale: float
    objective: float
    weights_gap: float
    svm_gap: float

    @property
    def gradient(self) -> Floats:
        """The gradient of J(beta / |beta|)."""
        return (self.weights @ self.squares * self.normal - self.squares) / 2

    def slope(self, direction: Floats) -> float:
        return float(self.gradient @ direction)

    def model(self) -> MKLModel:
        scale = self.model_scale
        coef = np.multiply(scale, self.alpha.T, order="C")
        return MKLModel(kernel_weights=self.weights, dual_coef=coef, intercept=scale * self.intercept)


def evaluate(
    loss: DualLoss, order: float, weights: Floats, alpha: Floats, intercept: Floats, products: Floats
) -> MKLIterate:
    """The iterate for an SVM's solution, with ``weights`` of unit norm of that ``order``."""
    squares = np.maximum(_inner_products(products, alpha), 0)
    correct = loss.correct_entries(alpha)
    gain = loss.gain(correct)
    # Twice the regulariser: of the SVM at these weights, of D, and of P.
    svm_square = float(weights @ squares)
    dual_square = norm(squares, dual_order(order))
    primal_square = norm(weights * np.sqrt(squares), 2 / (1 + 1 / order)) ** 2
    scale, total_loss = loss.at_best_scale(weighted_scores(weights, products) + intercept[:, None], primal_square)
    objective = primal_square * scale**2 / 2 + total_loss
    balanced = np.abs(alpha.sum(axis=1)).max() <= BALANCE_TOLERANCE * correct.sum()
    return MKLIterate(
        weights=weights,
        alpha=alpha,
        intercept=intercept,
        products=products,
        squares=squares,
        gain=gain,
        normal=weights ** (order - 1),
        value=gain - svm_square / 2,
        model_scale=scale,
        objective=objective,
        bound=gain - dual_square / 2 if balanced else -math.inf,
        weights_gap=(dual_square - svm_square) / 2 / objective,
        svm_gap=(svm_square * (1 + scale**2) / 2 + total_loss - gain) / objective if balanced else 1.0,
    )


def weighted_scores(weights: Floats, products: Floats) -> Floats:
    """``sum_k weights[k] * products[k]``, shape (K, n)."""
    return (weights @ products.reshape(len(weights), -1)).reshape(products.shape[1:])


def _inner_products(products: Floats, alpha: Floats) -> Floats:
    """``tr(alpha' products[k])`` for each kernel."""
    return products.reshape(len(products), -1) @ alpha.ravel()


@jit
def _best_mix(first_gain: float, last_gain: float, first: Floats, cross: Floats, last: Floats, order: float) -> float:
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
        low, high = (mix, high) if last_gain - first_gain > rise / total ** (1 - 1 / order) else (low, mix)
    return (low + high) / 2
