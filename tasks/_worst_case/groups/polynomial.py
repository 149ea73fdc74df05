"""A linear or polynomial kernel, whose series in the move ends at its degree."""

from math import comb

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._worst_case.groups.base import Effort, KernelGroup, Terms, second_moments
from marginbench.tasks._worst_case.quadratic import Quadratic


class PolynomialGroup(KernelGroup):
    """One kernel (x . x' + offset)^degree."""

    def rounding(self, points: Floats, radius: Floats) -> Floats:
        return self.members[0].rounding(points, 2 * radius)[None]

    def evaluate(self, terms: Terms, points: Floats) -> tuple[Floats, Floats]:
        (raw,) = self.raw
        products = points @ terms.train.T + raw.offset
        slopes = terms.coef[0] * products ** (raw.degree - 1)
        return (slopes * products).sum(axis=1), raw.degree * slopes @ terms.train

    def lower_quadratic(self, terms: Terms, points: Floats, radius: Floats, effort: Effort) -> Quadratic:
        (raw,) = self.raw
        degree, lengths, matrix = raw.degree, raw.lengths(points), None
        value, gradient = self.evaluate(terms, points)
        if effort.order == 2 and degree >= 2:
            weights = comb(degree, 2) * terms.coef * (points @ terms.train.T + raw.offset) ** (degree - 2)
            (matrix,) = second_moments(weights, terms.train, np.zeros(points.shape))
        # How far the orders that are not kept can move the point in feature space.
        rest = sum(comb(degree, m) * lengths ** (degree - m) * radius**m for m in range(effort.order + 1, degree + 1))
        constant = value - rest * np.sqrt(terms.squared_norms[0] + terms.slack[0])
        return Quadratic(constant=constant, linear=gradient, diagonal=np.zeros((len(points), 1)), matrix=matrix)
