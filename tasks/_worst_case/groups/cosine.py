"""A kernel with cosine normalisation. It has a gradient but no series here, so it keeps the norm bound."""

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._worst_case.groups.base import Effort, KernelGroup, Terms
from marginbench.tasks._worst_case.quadratic import Quadratic


class CosineGroup(KernelGroup):
    """One kernel. Its centring needs every training example, so its coefficients refer to the finished kernel."""

    takes_raw_coef = False

    def values(self, points: Floats, train: Floats) -> Floats:
        """``train`` must be all the training examples."""
        return self.members[0].finish_cross(super().values(points, train)[0], points)[None]

    def training_values(self, train: Floats, rows: slice) -> Floats:
        (raw,) = super().values(train[rows], train[: rows.stop])
        return self.members[0].finish_train(raw, rows, slice(rows.stop))[None]

    def shifts(self, points: Floats, radius: Floats) -> Floats:
        return np.array([self.members[0].radii(points, radius)])

    def rounding(self, points: Floats, radius: Floats) -> Floats:
        return self.members[0].rounding(points, radius)[None]

    def evaluate(self, terms: Terms, points: Floats) -> tuple[Floats, Floats]:
        return self._sums(terms, points), self.members[0].gradient(points, terms.coef[0])

    def lower_quadratic(self, terms: Terms, points: Floats, radius: Floats, effort: Effort) -> Quadratic:
        (loss,) = self.shifts(points, radius) * np.sqrt(terms.squared_norms + terms.slack)
        # These points may lie outside the contest's own ball, and nearer to the training mean than it allowed for.
        loss += self.rounding(points, np.zeros(len(points)))[0] * np.abs(terms.coef[0]).sum(axis=1)
        return Quadratic.flat(self._sums(terms, points) - loss, points.shape[1])

    def _sums(self, terms: Terms, points: Floats) -> Floats:
        return (terms.coef * self.values(points, terms.train))[0].sum(axis=1)
