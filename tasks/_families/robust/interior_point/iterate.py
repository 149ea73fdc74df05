"""The variables of the interior-point method, and their cold and warm starting values."""

from dataclasses import dataclass

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.robust.interior_point.constraints import MarginConstraints
from marginbench.tasks._families.robust.interior_point.hinges import DUAL, PRIMAL
from marginbench.tasks._families.robust.interior_point import cones, hinges
from marginbench.tasks._families.robust.problem import RobustSolution

# At a cold start each multiplier is this share of its cost. It is empirical, and below a half because most
# multipliers end at 0.
_COLD_SHARE = 0.2
# The mu at which a warm start resumes. It is empirical: a smaller one starts too near the boundary to take long steps,
# and a larger one gains less over a cold start.
_WARM_MU = 0.2
# A cone weighs as much in the barrier as this many hinges, times the root of its number of constraints. Empirical.
_CONE_WEIGHT_FACTOR = 0.5


@dataclass(frozen=True, kw_only=True, eq=False)
class InteriorPointIterate:
    """The primal and dual variables at one point. A step from a point has the same fields.

    Attributes:
        coef: Each class's weights and then its intercept, shape (K, S + 1).
        cone: Each cone's primal variable x_ij = (t_ij, w_i - w_j), shape (cones, S + 1).
        cone_dual: Each cone's multiplier z_ij, of the same shape.
        hinges: The variables of the constraints in the working set, in the layout that ``hinges.py`` describes.
    """

    coef: Floats
    cone: Floats
    cone_dual: Floats
    hinges: Floats

    @property
    def norm_bounds(self) -> Floats:
        """Each cone's t_ij, the upper bound on |w_i - w_j| that its margin constraints use."""
        return self.cone[:, 0]

    @property
    def pair_vectors(self) -> Floats:
        """Each cone's s_ij, as in the certificate."""
        return self.cone_dual[:, 1:]

    def step_lengths(self, step: "InteriorPointIterate", fraction: float) -> tuple[float, float]:
        """The primal and dual lengths, at most 1, that go ``fraction`` of the way to the boundary."""
        inverse_primal = max(
            hinges.inverse_max_step(self.hinges[PRIMAL], step.hinges[PRIMAL]),
            cones.inverse_max_step(self.cone, step.cone),
        )
        inverse_dual = max(
            hinges.inverse_max_step(self.hinges[DUAL], step.hinges[DUAL]),
            cones.inverse_max_step(self.cone_dual, step.cone_dual),
        )
        return fraction / max(inverse_primal, fraction), fraction / max(inverse_dual, fraction)

    def moved(self, step: "InteriorPointIterate", primal_length: float, dual_length: float) -> "InteriorPointIterate":
        moved_hinges = np.array([[primal_length], [primal_length], [dual_length], [dual_length]]) * step.hinges
        moved_hinges += self.hinges
        return InteriorPointIterate(
            coef=self.coef + primal_length * step.coef,
            cone=self.cone + primal_length * step.cone,
            cone_dual=self.cone_dual + dual_length * step.cone_dual,
            hinges=moved_hinges,
        )

    def complementarity(self, costs: Floats) -> float:
        """The sum of each primal variable times its multiplier. At a feasible point it is the duality gap."""
        return hinges.complementarity(self.hinges, costs) + float(np.vdot(self.cone, self.cone_dual))


def cone_barrier_weights(constraints: MarginConstraints) -> Floats:
    """Each cone's weight gamma in the barrier, where a hinge's weight is its cost.

    Every constraint of a pair gains from a smaller t_ij. If the cone weighed as little as one of them, the path would
    run close to its boundary, and the early steps would be short.
    """
    counts = np.diff(constraints.starts)
    mean_costs = np.add.reduceat(constraints.costs, constraints.starts[:-1]) / counts
    return (mean_costs * np.maximum(_CONE_WEIGHT_FACTOR * np.sqrt(counts), 1))[: constraints.n_cones]


def cold_start(constraints: MarginConstraints) -> InteriorPointIterate:
    """The zero model, with every multiplier at the same share of its cost."""
    width = constraints.design.shape[1]
    cone = np.zeros((constraints.n_cones, width))
    cone[:, 0] = 1
    return InteriorPointIterate(
        coef=np.zeros((constraints.n_classes, width)),
        cone=cone,
        cone_dual=_COLD_SHARE * cone_barrier_weights(constraints)[:, None] * cone,
        hinges=hinges.at_equal_shares(_COLD_SHARE, len(constraints.rows)),
    )


def warm_start_from(constraints: MarginConstraints, earlier: RobustSolution) -> InteriorPointIterate:
    """A start at a rough solution, or at that of a neighbouring problem.

    An optimum lies on the boundary, where the method cannot move. So only the model is kept, and every other variable
    is put on the central path around it.
    """
    assert earlier.model is not None and earlier.multipliers is not None
    coef, alpha = constraints.form.to_coef(earlier.model), constraints.to_alpha(earlier.multipliers)
    shares = np.clip(alpha / constraints.costs, 0, 1)
    typical_share = hinges.typical_share(shares)
    mu = _WARM_MU * typical_share

    # With u = w_i - w_j, a cone is on the path when its dual is ball_radius * (1, -u / t) and t solves the quadratic
    # t^2 - |u|^2 = t * target / ball_radius.
    targets, differences = mu * cone_barrier_weights(constraints), constraints.differences(coef[:, :-1])
    ball_radii = np.maximum(constraints.weighted_sums(shares * constraints.costs).by_cone, targets)
    half_ratios = targets / ball_radii / 2
    norm_bounds = half_ratios + np.hypot(half_ratios, np.linalg.norm(differences, axis=1))

    margins = constraints.margins(constraints.scores(coef), norm_bounds)
    if typical_share < 1:
        # The costs are far above the multipliers, but a violated margin would start its multiplier near its cost.
        # So take no margin as lower than the one at which the central path has the typical share.
        margins = np.maximum(margins, 1 + mu / typical_share - mu / (1 - typical_share))
    return InteriorPointIterate(
        coef=coef,
        cone=np.column_stack([norm_bounds, differences]),
        cone_dual=np.column_stack([norm_bounds, -differences]) * (ball_radii / norm_bounds)[:, None],
        hinges=hinges.on_central_path(margins, mu),
    )
