"""Estimating how near an iterate is to the optimum of the whole problem, more cheaply than the certificate does."""

from dataclasses import dataclass

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.robust.interior_point.constraints import MarginConstraints
from marginbench.tasks._families.robust.interior_point.iterate import InteriorPointIterate
from marginbench.tasks._families.robust.interior_point import cones, hinges


@dataclass(frozen=True, kw_only=True, eq=False)
class EvaluatedIterate:
    """An iterate with the terms of its objective and its dual bound, over all constraints, screened out or not.

    Attributes:
        alpha: Each constraint's multiplier.
        margins: Each constraint's robust margin, with the true |w_i - w_j| in place of its bound t_ij.
        gradient: The paper's G, shape (K, S + 1). The last column is each class's imbalance: the alpha of its own
            examples less the alpha against it, which is 0 at a dual feasible point.
    """

    constraints: MarginConstraints
    point: InteriorPointIterate
    alpha: Floats
    margins: Floats
    gradient: Floats

    def gap(self, *, hard_margin: bool) -> float:
        """An estimate of the certificate's gap, which is infinite until a hard-margin model separates the classes.

        The certificate removes the class imbalance from the multipliers. Here it is only priced at the intercepts.
        """
        weights, intercept = self.point.coef[:, :-1], self.point.coef[:, -1]
        objective = np.vdot(weights, weights) / 2
        if not hard_margin:
            objective += hinges.loss(self.margins, self.constraints.costs)
        elif (least_margin := self.margins.min()) > 0:
            objective /= least_margin**2
        else:
            return np.inf
        gradient, imbalance = self.gradient[:, :-1], self.gradient[:, -1]
        bound = self.alpha.sum() - np.vdot(gradient, gradient) / 2 - intercept @ imbalance
        return abs(float(1 - bound / objective))


def evaluate(
    constraints: MarginConstraints, point: InteriorPointIterate, alpha: Floats, scores: Floats
) -> EvaluatedIterate:
    gradient, ball_radii = constraints.weighted_sums(alpha)
    # As in the certificate, each s_ij is shrunk into its ball. fmin passes over the NaN of 0 / 0.
    shrinkage = np.fmin(ball_radii / cones.tail_norms(point.cone_dual), 1)
    constraints.add_to_pairs(gradient, point.pair_vectors * shrinkage[:, None])
    margins = constraints.margins(scores, cones.tail_norms(point.cone))
    return EvaluatedIterate(constraints=constraints, point=point, alpha=alpha, margins=margins, gradient=gradient)
