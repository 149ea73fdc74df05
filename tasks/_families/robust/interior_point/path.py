"""The main loop: following the central path with Mehrotra's predictor and corrector."""

from collections.abc import Iterator
from dataclasses import dataclass

from scipy.linalg import LinAlgError

from marginbench.tasks._families.robust.interior_point.constraints import MarginConstraints
from marginbench.tasks._families.robust.interior_point.evaluation import EvaluatedIterate, evaluate
from marginbench.tasks._families.robust.interior_point.iterate import InteriorPointIterate, cone_barrier_weights
from marginbench.tasks._families.robust.interior_point.linear_solver import InteriorPointLinearSolver
from marginbench.tasks._families.robust.interior_point.newton import InteriorPointNewtonSystem
from marginbench.tasks._families.robust.interior_point.screening import ConstraintWorkingSet

# A step goes this share of the way to the boundary, so that the next point is still interior. It is the usual value.
_STEP_FRACTION = 0.99
# Mehrotra's rule: if the predictor would multiply mu by r, the corrector aims to multiply it by r to this power.
_CENTRING_EXPONENT = 3
# The path has diverged when mu is this many times its least value so far. It is an empirical limit, and is generous
# because mu also rises when constraints return to the working set.
_MAX_MU_GROWTH = 1e4
# Complementarity below this share of sum(alpha) is lost in the objective's rounding, so further steps gain nothing.
_ROUNDING_LEVEL = 1e-15


@dataclass(frozen=True, kw_only=True)
class PathStrategy:
    """The settings of one attempt, which trade speed against reliability.

    Attributes:
        screening_width: How far from 1 a margin may be and stay in the working set, in units of sqrt(mu).
            None keeps every constraint.
        equal_step_lengths: Whether the primal and the dual both take the shorter of their two step lengths.
        prefer_cholesky: Whether to factorise from the first iteration, even if conjugate gradients look cheaper.
        max_iterations: When to give up.
    """

    screening_width: float | None
    equal_step_lengths: bool
    prefer_cholesky: bool
    max_iterations: int


def follow_path(
    constraints: MarginConstraints, point: InteriorPointIterate, strategy: PathStrategy
) -> Iterator[EvaluatedIterate]:
    """Yield each iterate from ``point`` on, until the path diverges or rounding leaves no step to take.

    There is no test for convergence here: the caller stops reading when an iterate is good enough.
    """
    linear_solver = InteriorPointLinearSolver(constraints, prefer_cholesky=strategy.prefer_cholesky)
    working_set, cone_weights = ConstraintWorkingSet(constraints), cone_barrier_weights(constraints)

    def mu_at(point: InteriorPointIterate) -> float:
        """The weighted mean of the complementary products. A hinge has two products, and a cone has one."""
        costs = working_set.active.costs
        return point.complementarity(costs) / (2 * costs.sum() + cone_weights.sum())

    def advance(point: InteriorPointIterate, step: InteriorPointIterate, fraction: float) -> InteriorPointIterate:
        primal_length, dual_length = point.step_lengths(step, fraction)
        if strategy.equal_step_lengths:
            primal_length = dual_length = min(primal_length, dual_length)
        return point.moved(step, primal_length, dual_length)

    least_mu = mu = mu_at(point)
    for _ in range(strategy.max_iterations):
        if not 0 < mu < _MAX_MU_GROWTH * least_mu:  # NaN fails this too.
            return
        scores, alpha = constraints.scores(point.coef), working_set.alpha(point)
        yield evaluate(constraints, point, alpha, scores)
        if mu * working_set.active.costs.sum() < _ROUNDING_LEVEL * alpha.sum():
            return

        margins = constraints.margins(scores, point.norm_bounds)
        if strategy.screening_width is not None:
            point = working_set.update(point, margins, mu, strategy.screening_width)
            mu, alpha = mu_at(point), working_set.alpha(point)

        try:
            system = InteriorPointNewtonSystem(
                linear_solver, working_set.active, point, working_set.select(margins), constraints.weighted_sums(alpha)
            )
            predictor = system.predictor()
            predicted_mu = mu_at(advance(point, predictor, 1.0))
            target_mu = mu * min(predicted_mu / mu, 1.0) ** _CENTRING_EXPONENT
            corrector = system.corrector(predictor, target_mu, cone_weights)
        except LinAlgError:
            return
        point = advance(point, corrector, _STEP_FRACTION)
        mu = mu_at(point)
        least_mu = min(least_mu, mu)
