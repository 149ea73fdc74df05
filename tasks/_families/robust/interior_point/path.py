"""The main loop: following the central path with Mehrotra's predictor and corrector."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.linalg import LinAlgError

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.robust.candidates import Attempt, CandidateAnswer
from marginbench.tasks._families.robust.certificate import RAY_TOLERANCE
from marginbench.tasks._families.robust.interior_point.cones import tail_norms
from marginbench.tasks._families.robust.interior_point.constraints import MarginConstraints
from marginbench.tasks._families.robust.interior_point.newton import InteriorPointIterate, InteriorPointNewtonSystem
from marginbench.tasks._families.robust.problem import RobustProblem

# A hard margin is solved as a soft one, whose optimum is the same once the cost is above every multiplier. The
# multipliers of a margin m grow as 1 / m^2, and the certificate counts a margin below RAY_TOLERANCE as none, so the
# second cost is enough for any separable problem, with a factor of 100 to spare. The first loses fewer digits.
_HARD_MARGIN_COSTS = (1e10, 100 / RAY_TOLERANCE**2)
# At the start each multiplier is this share of its cost: below a half, because most end at 0.
_FIRST_SHARE = 0.2
# A cone weighs as much in the barrier as this many hinges, times the root of its number of constraints. Empirical.
_CONE_WEIGHT_FACTOR = 0.5
# A step goes this share of the way to the boundary, so that the next point is still interior. It is the usual value.
_STEP_FRACTION = 0.99
# Mehrotra's rule: if the predictor would multiply mu by r, the corrector aims to multiply it by r to this power.
_CENTRING_EXPONENT = 3
# A path usually takes 10 to 40 iterations, but it is the last resort. It has diverged when mu has grown so much.
_MAX_ITERATIONS, _MAX_MU_GROWTH = 800, 1e4
# Complementarity below this share of sum(alpha) is lost in the objective's rounding, so further steps gain nothing.
_ROUNDING_LEVEL = 1e-15

# A rough model of running time, in the units of the ascent's.
_USUAL_ITERATIONS = 20
_OVERHEAD, _COST, _COST_PER_SQUARE = 5e5, 100, 0.01  # of an iteration; the last two for each constraint
_FACTORING_COST_PER_CUBE = 0.011


def path_cost(problem: RobustProblem) -> float:
    """About how long the method would take."""
    examples, width, classes = len(problem.labels), problem.features.shape[1] + 1, problem.n_classes
    assembling = examples * classes * (_COST + _COST_PER_SQUARE * width**2)
    return _USUAL_ITERATIONS * (_OVERHEAD + assembling + _FACTORING_COST_PER_CUBE * ((classes - 1) * width) ** 3)


def path_attempts(problem: RobustProblem) -> Iterator[Attempt]:
    for cost in _HARD_MARGIN_COSTS if problem.nu == 1 else [None]:
        yield _follow_path(MarginConstraints(problem, cost), hard_margin=problem.nu == 1)


def _follow_path(constraints: MarginConstraints, *, hard_margin: bool) -> Attempt:
    """Yield each iterate, until the path diverges or rounding leaves no step to take."""
    costs, counts = constraints.costs, constraints.cone_sums(np.ones(len(constraints.costs)))
    # Every constraint of a pair gains from a smaller t_ij. If the cone weighed as little as one of them, the path would
    # run close to its boundary, and the early steps would be short.
    cone_weights = constraints.cone_sums(costs) / counts * np.maximum(_CONE_WEIGHT_FACTOR * np.sqrt(counts), 1)

    def mu_at(point: InteriorPointIterate) -> float:
        """The weighted mean of the complementary products. A hinge has two products, and a cone has one."""
        return point.complementarity(costs) / (2 * costs.sum() + cone_weights.sum())

    point = _zero_model(constraints, cone_weights)
    least_mu, factorise = mu_at(point), False
    for _ in range(_MAX_ITERATIONS):
        if not 0 < (mu := mu_at(point)) < _MAX_MU_GROWTH * least_mu:  # NaN fails this too
            return
        yield _candidate(constraints, point, hard_margin=hard_margin)
        if mu * costs.sum() < _ROUNDING_LEVEL * (costs @ point.hinge_dual[0]):
            return
        try:
            system = InteriorPointNewtonSystem(constraints, point, factorise=factorise)
            predictor = system.predictor()
            target_mu = mu * min(mu_at(point.advanced(predictor, 1.0)) / mu, 1.0) ** _CENTRING_EXPONENT
            point = point.advanced(system.corrector(predictor, target_mu, cone_weights), _STEP_FRACTION)
        except LinAlgError:
            return
        # The systems grow more ill-conditioned along the path, so after one factorisation all are factorised.
        least_mu, factorise = min(least_mu, mu), system.hessian.factor is not None
        del system  # and its factor, before the next is made


def _zero_model(constraints: MarginConstraints, cone_weights: Floats) -> InteriorPointIterate:
    width, ones = constraints.design.shape[1], np.ones(len(constraints.costs))
    cone = np.tile(np.eye(1, width), (len(cone_weights), 1))
    return InteriorPointIterate(
        coef=np.zeros((len(constraints.members), width)),
        cone=cone,
        cone_dual=_FIRST_SHARE * cone_weights[:, None] * cone,
        hinge=np.array([ones, ones]),
        hinge_dual=np.outer((_FIRST_SHARE, 1 - _FIRST_SHARE), ones),
    )


def _candidate(constraints: MarginConstraints, point: InteriorPointIterate, *, hard_margin: bool) -> CandidateAnswer:
    """The point with an estimate of its gap, which is infinite until a hard-margin model separates the classes."""
    weights, alpha = point.coef[:, :-1], constraints.costs * point.hinge_dual[0]
    margins, objective = constraints.margins(point.coef, tail_norms(point.cone)), np.vdot(weights, weights) / 2
    # As in the certificate, each s_ij is shrunk into its ball. fmin passes over the NaN of 0 / 0.
    shrinkage = np.fmin(constraints.cone_sums(constraints.radii * alpha) / tail_norms(point.cone_dual), 1)
    gradient = constraints.class_sums(alpha)
    gradient[:, :-1] += constraints.incidence.T @ (point.cone_dual[:, 1:] * shrinkage[:, None])
    # The certificate removes the class imbalance from the multipliers. Here it is only priced at the intercepts.
    bound = alpha.sum() - np.vdot(gradient[:, :-1], gradient[:, :-1]) / 2 - point.coef[:, -1] @ gradient[:, -1]
    if hard_margin:
        gap = abs(1 - bound * margins.min() ** 2 / objective) if margins.min() > 0 else np.inf
    else:
        gap = abs(1 - bound / (objective + constraints.costs @ np.maximum(1 - margins, 0)))
    suggests_ray = hard_margin and bool(np.linalg.norm(gradient) <= RAY_TOLERANCE * alpha.sum())
    return CandidateAnswer(
        float(gap), partial(constraints.solution, point.coef, alpha, point.cone_dual[:, 1:]), suggests_ray
    )
