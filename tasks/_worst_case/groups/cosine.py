"""A kernel with cosine normalisation. It has a gradient but no series here, so it keeps the norm bound."""

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._worst_case.groups.base import Effort, KernelGroup, Terms
from marginbench.tasks._worst_case.quadratic import Quadratic


class CosineGroup(KernelGroup):
    """One kernel. Its centring needs every training example, so its coefficients refer to the finished kernel."""

    takes_raw_coef = False

    def values(self, points: Floats, train: Floats) -> Floats:
        """``train`` must be the first training examples."""
        return self.members[0].finish_cross(super().values(points, self.train)[0], points)[None, :, : len(train)]

    def shifts(self, points: Floats, radius: Floats) -> Floats:
        return np.array([self.members[0].radii(points, radius)])

    def rounding(self, points: Floats, radius: Floats) -> Floats:
        return np.full((1, len(points)), self._relative_rounding * self.members[0].spec.degree)

    def evaluate(self, terms: Terms, points: Floats) -> tuple[Floats, Floats]:
        return self._sums(terms, points), self.members[0].gradient(points, terms.coef[0])

    def lower_quadratic(self, terms: Terms, points: Floats, radius: Floats, effort: Effort) -> Quadratic:
        (loss,) = self.shifts(points, radius) * np.sqrt(terms.squared_norms + terms.slack)
        return Quadratic.flat(self._sums(terms, points) - loss, points.shape[1])

    def _sums(self, terms: Terms, points: Floats) -> Floats:
        return (terms.coef * self.values(points, terms.train))[0].sum(axis=1)
