"""A point of the interior-point method, and where it starts."""

from dataclasses import dataclass

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.robust.ipm import cones, hinges
from marginbench.tasks._families.robust.ipm.constraints import Constraints

# The share of its cost at which each multiplier starts cold, and the barrier at which a warm start resumes.
_COLD_SHARE = 0.2
_WARM_MU = 0.2


@dataclass(frozen=True, kw_only=True, eq=False)
class Iterate:
    """A primal-dual point, or a step from one.

    Attributes:
        coef: The weights and intercepts.
        cone: Each cone's (t, w_i - w_j).
        cone_dual: Each cone's multiplier. Its tail is the pair's vector s_ij.
        hinges: The variables of the constraints in the working set.
    """

    coef: Floats
    cone: Floats
    cone_dual: Floats
    hinges: Floats

    def step_lengths(self, step: "Iterate", fraction: float) -> tuple[float, float]:
        """The primal and dual lengths, at most 1, that go ``fraction`` of the way to the boundary."""
        primal = max(
            hinges.steepest_approach(self.hinges[:2], step.hinges[:2]), cones.steepest_approach(self.cone, step.cone)
        )
        dual = max(
            hinges.steepest_approach(self.hinges[2:], step.hinges[2:]),
            cones.steepest_approach(self.cone_dual, step.cone_dual),
        )
        return fraction / max(primal, fraction), fraction / max(dual, fraction)

    def moved(self, step: "Iterate", primal: float, dual: float) -> "Iterate":
        moved = np.array([[primal], [primal], [dual], [dual]]) * step.hinges
        moved += self.hinges
        return Iterate(
            coef=self.coef + primal * step.coef,
            cone=self.cone + primal * step.cone,
            cone_dual=self.cone_dual + dual * step.cone_dual,
            hinges=moved,
        )

    def complementarity(self, costs: Floats) -> float:
        return hinges.complementarity(self.hinges, costs) + float(np.vdot(self.cone, self.cone_dual))


def cone_weights(constraints: Constraints) -> Floats:
    """Each cone's weight in the barrier. If it weighed as one hinge, the many would press it to its boundary."""
    counts = np.diff(constraints.starts)
    means = np.add.reduceat(constraints.costs, constraints.starts[:-1]) / counts
    return (means * np.maximum(np.sqrt(counts) / 2, 1))[: constraints.cones]


def cold_start(constraints: Constraints) -> Iterate:
    """The zero model, with every multiplier at the same share of its cost."""
    width = constraints.design.shape[1]
    cone = np.zeros((constraints.cones, width))
    cone[:, 0] = 1
    return Iterate(
        coef=np.zeros((constraints.n_classes, width)),
        cone=cone,
        cone_dual=_COLD_SHARE * cone_weights(constraints)[:, None] * cone,
        hinges=np.repeat([[1.0], [1.0], [_COLD_SHARE], [1 - _COLD_SHARE]], len(constraints.rows), axis=1),
    )


def warm_start_from(constraints: Constraints, coef: Floats, alpha: Floats) -> Iterate:
    """A neighbouring problem's model, with all else put on the central path around it, well back from the boundary."""
    shares = np.clip(alpha / constraints.costs, 0, 1)
    typical = typical_share(shares)
    mu = _WARM_MU * typical
    targets, differences = mu * cone_weights(constraints), constraints.differences(coef[:, :-1])
    reach = np.maximum(constraints.gather(shares * constraints.costs)[1], targets)
    # A cone is central when its dual is reach * (1, -u / t), and t^2 - |u|^2 = t * target / reach.
    half = targets / reach / 2
    lengths = half + np.hypot(half, np.linalg.norm(differences, axis=1))
    margins = constraints.margins(constraints.scores(coef), lengths)
    if typical < 1:
        # Where no multiplier came near its cost, a violated margin must not send one there.
        margins = np.maximum(margins, 1 + mu / typical - mu / (1 - typical))
    return Iterate(
        coef=coef,
        cone=np.column_stack([lengths, differences]),
        cone_dual=np.column_stack([lengths, -differences]) * (reach / lengths)[:, None],
        hinges=hinges.centred(margins, mu),
    )


def typical_share(shares: Floats) -> float:
    """The scale of the shares that carry the model: 1, unless the costs are so high that few multipliers reach them."""
    total = shares.sum()
    return min(1.0, 2 * float(shares @ shares / total)) if total > 0 else 1.0
