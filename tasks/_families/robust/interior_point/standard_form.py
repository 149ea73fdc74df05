"""The problem in the units that the interior-point method works in.

The features are centred and scaled to unit mean square norm, and the objective is divided so that it reads
``|W|^2 / 2 + sum(cost * slack)``. A model is an array ``coef`` (K, S + 1), whose last column is the intercept.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.robust.problem import RobustModel, RobustMultipliers, RobustProblem


@dataclass(frozen=True, kw_only=True, eq=False)
class StandardForm:
    """A ``RobustProblem`` in those units.

    Attributes:
        design: The scaled features with a last column of ones, shape (n, S + 1).
        radii, costs: Each example's radius, and the cost of the slack of each of its constraints.
        centre, feature_scale: What was subtracted from the features, and what they were then divided by.
        objective_scale: The given problem's objective and alpha are this many times the scaled ones.
    """

    design: Floats
    labels: Ints
    n_classes: int
    radii: Floats
    costs: Floats
    centre: Floats
    feature_scale: float
    objective_scale: float

    @classmethod
    def from_problem(cls, problem: RobustProblem) -> Self:
        centre = problem.features.mean(axis=0)
        design = np.ones((len(problem.labels), len(centre) + 1))
        centred = np.subtract(problem.features, centre, out=design[:, :-1])
        scale = float(np.sqrt(np.einsum("ps,ps->", centred, centred) / len(design) + np.mean(problem.radii**2))) or 1.0
        centred /= scale
        # At the optimum the w_i sum to 0, and the regulariser is then nu (K + 1) |W|^2 / 2.
        objective_scale = problem.nu * (problem.n_classes + 1) / scale**2
        return cls(
            design=design,
            labels=np.array(problem.labels, dtype=np.intp),
            n_classes=problem.n_classes,
            radii=np.asarray(problem.radii, dtype=np.float64) / scale,
            costs=np.asarray(problem.sample_weight, dtype=np.float64) * ((1 - problem.nu) / objective_scale),
            centre=centre,
            feature_scale=scale,
            objective_scale=objective_scale,
        )

    def to_model(self, coef: Floats) -> RobustModel:
        """The model for the features as they were given."""
        weights = coef[:, :-1] / self.feature_scale
        intercept = coef[:, -1] - weights @ self.centre
        return RobustModel(weights=weights, intercept=intercept - intercept.mean())

    def to_coef(self, model: RobustModel) -> Floats:
        """The inverse of ``to_model``."""
        weights = model.weights
        coef = np.column_stack([weights * self.feature_scale, model.intercept + weights @ self.centre])
        return coef - coef.mean(axis=0)

    def to_multipliers(self, alpha: Floats, pair_vectors: Floats) -> RobustMultipliers:
        """The given problem's multipliers, from scaled ones of the same shapes."""
        return RobustMultipliers(
            alpha=alpha * self.objective_scale, pair_vectors=pair_vectors * (self.objective_scale * self.feature_scale)
        )
