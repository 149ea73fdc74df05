"""The problem as the interior-point method uses it: scaled, with its margin constraints in one flat list.

The features are centred and scaled to unit mean square norm, and the objective is divided so that it reads
``|W|^2 / 2 + sum(cost * slack)``. A model is an array ``coef`` (K, S + 1), whose last column is the intercept.
"""

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.robust.problem import RobustModel, RobustMultipliers, RobustProblem, RobustSolution


class MarginConstraints:
    """Each example must beat each other class by a robust margin of 1. They are listed example by example.

    Attributes:
        design: The scaled features with a last column of ones, shape (n, S + 1).
        members: Each class's examples.
        first, second: The classes of each pair that has a cone, as it does if any of its examples has a radius.
        incidence: Takes ``coef`` to each of those pairs' first row less its second.
        radii, costs: Each constraint's radius and the cost of its slack.
    """

    def __init__(self, problem: RobustProblem, cost: float | None = None) -> None:
        """``cost``, if given, is that of every slack."""
        labels, classes, eye = problem.labels, problem.n_classes, np.eye(problem.n_classes)
        self._centre = problem.features.mean(axis=0)
        self._scale = float(np.sqrt(problem.features.var(axis=0).sum() + np.mean(problem.radii**2))) or 1.0
        self.design = np.column_stack([(problem.features - self._centre) / self._scale, np.ones(len(labels))])
        self._objective_scale = problem.nu * (classes + 1) / self._scale**2
        self.members = [np.flatnonzero(labels == label) for label in range(classes)]
        self._own, self._is_rival = (np.arange(len(labels)), labels), eye[labels] == 0
        rows, rivals = np.nonzero(self._is_rival)
        self.radii = problem.radii[rows] / self._scale
        costs = problem.sample_weight[rows] * ((1 - problem.nu) / self._objective_scale)
        self.costs = costs if cost is None else np.full(len(rows), cost)

        has_radius = np.bincount(labels, problem.radii) > 0
        has_cone = np.triu(has_radius[:, None] | has_radius, 1)
        self.first, self.second = np.nonzero(has_cone)
        self.incidence, self._has_cone = eye[self.first] - eye[self.second], has_cone[np.triu_indices(classes, 1)]
        positions = np.full((classes, classes), len(self.first))  # a pair without a cone points past the last
        positions[self.first, self.second] = positions[self.second, self.first] = np.arange(len(self.first))
        self._cones = positions[labels[rows], rivals]

    def margins(self, coef: Floats, norm_bounds: Floats) -> Floats:
        """Each constraint's lead in score, less its radius times its pair's bound on |w_i - w_j|."""
        scores = self.design @ coef.T
        return (scores[self._own][:, None] - scores)[self._is_rival] - self.radii * np.append(norm_bounds, 0)[
            self._cones
        ]

    def table(self, values: Floats) -> Floats:
        """The constraints' values by example and rival, shape (n, K)."""
        table = np.zeros(self._is_rival.shape)
        table[self._is_rival] = values
        return table

    def class_sums(self, alpha: Floats) -> Floats:
        """The product A' alpha, shaped like ``coef``. Its last column is each class's imbalance."""
        signed = -self.table(alpha)
        signed[self._own] = alpha.reshape(len(signed), -1) @ np.ones(len(self.members) - 1)
        return signed.T @ self.design

    def cone_sums(self, values: Floats) -> Floats:
        """The sum of the values of each cone's constraints."""
        return np.bincount(self._cones, values, len(self.first) + 1)[:-1].astype(float)

    def rival_sums(self, values: Floats, rows: Floats) -> Floats:
        """At [i, j], the sum of class i's ``rows``, each times the value of its constraint against class j."""
        table = self.table(values)
        return np.array([table[members].T @ rows[members] for members in self.members])

    def solution(self, coef: Floats, alpha: Floats, cone_vectors: Floats) -> RobustSolution:
        """The model and the multipliers in the units of the given problem."""
        weights = coef[:, :-1] / self._scale
        intercept = coef[:, -1] - weights @ self._centre
        pair_vectors = np.zeros((len(self._has_cone), weights.shape[1]))
        pair_vectors[self._has_cone] = cone_vectors * (self._objective_scale * self._scale)
        return Solution(
            model=RobustModel(weights=weights, intercept=intercept - intercept.mean()),
            multipliers=RobustMultipliers(alpha=self.table(alpha * self._objective_scale), pair_vectors=pair_vectors),
        )
