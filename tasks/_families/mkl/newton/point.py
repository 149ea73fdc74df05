"""An iterate of ``mkl_newton``: multipliers at some kernel weights, and the bounds that they give."""

import math
from dataclasses import dataclass

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.mkl.problem import MKLModel, MKLProblem


@dataclass(frozen=True, kw_only=True, eq=False)
class DualPoint:
    """Feasible multipliers.

    Attributes:
        products: ``K_k @ alpha`` for each kernel, shape (p, n, K).
        squares: The q_k = |w_k(alpha)|^2.
        mass: The sum of the alpha[i, y_i].
        bound: The dual objective D, or minus infinity if the classes do not balance.
    """

    alpha: Floats
    products: Floats
    squares: Floats
    mass: float
    bound: float

    def mixed(self, other: "DualPoint", order: float) -> "DualPoint":
        """The point with the best bound between this and ``other``, for weights of that norm.

        It needs no kernel values, and cancels most of the error of two iterates on either side of the optimum.
        """
        cross = _inner_products(self.products, other.alpha)
        mix = _best_mix(self.mass, other.mass, self.squares, cross, other.squares, _dual_order(order))
        squares = np.maximum((1 - mix) ** 2 * self.squares + 2 * mix * (1 - mix) * cross + mix**2 * other.squares, 0)
        mass = (1 - mix) * self.mass + mix * other.mass
        bound = mass - norm(squares, _dual_order(order)) / 2
        if bound <= max(self.bound, other.bound):
            return self if self.bound >= other.bound else other
        return DualPoint(
            alpha=(1 - mix) * self.alpha + mix * other.alpha,
            products=(1 - mix) * self.products + mix * other.products,
            squares=squares,
            mass=mass,
            bound=bound,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Point(DualPoint):
    """The SVM's answer at ``weights`` (beta).

    Attributes:
        normal: The gradient of the weights' norm.
        value: The SVM's dual objective with its proximal term: J(beta), which the weights minimise.
        stretch: The factor on the scores that gives the least primal objective.
        objective: That primal objective, P.
        weights_gap: The share of the gap that only other weights can close.
        svm_gap: The share that only a better ``alpha`` can close.
    """

    weights: Floats
    intercept: Floats
    normal: Floats
    value: float
    stretch: float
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
        return MKLModel(
            kernel_weights=self.weights, dual_coef=self.stretch * self.alpha, intercept=self.stretch * self.intercept
        )


def evaluate(
    problem: MKLProblem, weights: Floats, alpha: Floats, intercept: Floats, products: Floats, proximal: float
) -> Point:
    """The point at ``alpha``, whose proximal term is ``proximal``."""
    squares = np.maximum(_inner_products(products, alpha), 0)
    scores = weighted_scores(weights, products) + intercept[:, None]
    mass = float(np.abs(alpha).sum() / 2)
    square = float(weights @ squares)
    primal_order = 2 / (1 + 1 / problem.norm)
    worst = norm(squares, _dual_order(problem.norm))
    length = norm(weights * np.sqrt(squares), primal_order) ** 2
    costs = problem.c * problem.sample_weight.astype(np.float64)
    stretch, loss = _best_stretch(scores, problem.labels.astype(np.intp), costs, length)
    objective = length * stretch**2 / 2 + loss
    balanced = np.abs(np.ones(len(alpha)) @ alpha).max() <= 1e-10 * mass
    return Point(
        weights=weights,
        alpha=alpha,
        intercept=intercept,
        products=products,
        squares=squares,
        mass=mass,
        normal=weights ** (problem.norm - 1),
        value=mass - square / 2 - proximal,
        stretch=stretch,
        objective=objective,
        bound=mass - worst / 2 if balanced else -math.inf,
        weights_gap=(worst - square) / 2 / objective,
        svm_gap=(square * (1 + stretch**2) / 2 + loss - mass) / objective if balanced else 1.0,
    )


def weighted_scores(weights: Floats, products: Floats) -> Floats:
    """``sum_k weights[k] * products[k]``, transposed to (K, n), which is how the stacks lay products out."""
    return (weights @ products.transpose(0, 2, 1).reshape(len(weights), -1)).reshape(-1, products.shape[1])


def _inner_products(products: Floats, alpha: Floats) -> Floats:
    return products.transpose(0, 2, 1).reshape(len(products), -1) @ alpha.T.ravel()


def _dual_order(order: float) -> float:
    return math.inf if order == 1 else 1 / (1 - 1 / order)


def norm(values: Floats, order: float) -> float:
    """The norm of non-negative values, of any order without overflow."""
    largest = float(values.max())
    if largest == 0 or order == math.inf:
        return largest
    if order == 1:
        return float(values.sum())
    return largest * float(((values / largest) ** order).sum()) ** (1 / order)


@jit
def _best_mix(first_mass: float, last_mass: float, first: Floats, cross: Floats, last: Floats, order: float) -> float:
    """The share of the last point that maximises D, by bisection on its slope."""
    low, high, squares = 0.0, 1.0, np.zeros(len(first))
    for _ in range(24):
        mix, largest = (low + high) / 2, 1e-300
        for k in range(len(first)):
            squares[k] = max(0.0, (1 - mix) ** 2 * first[k] + 2 * mix * (1 - mix) * cross[k] + mix**2 * last[k])
            largest = max(largest, squares[k])
        rise, total = 0.0, 1e-300
        for k in range(len(first)):
            share = (squares[k] / largest) ** (order - 1)
            rise += share * ((1 - mix) * (cross[k] - first[k]) + mix * (last[k] - cross[k]))
            total += share * squares[k] / largest
        low, high = (mix, high) if last_mass - first_mass > rise / total ** (1 - 1 / order) else (low, mix)
    return (low + high) / 2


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
