"""Following the central path with Mehrotra's predictor and corrector."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.robust.ipm import cones, hinges
from marginbench.tasks._families.robust.ipm.constraints import Constraints
from marginbench.tasks._families.robust.ipm.hessian import Hessian
from marginbench.tasks._families.robust.ipm.iterate import Iterate, cone_weights
from marginbench.tasks._families.robust.ipm.newton import NewtonSystem
from marginbench.tasks._families.robust.ipm.screening import WorkingSet

_STEP_FRACTION = 0.99
# The path ends when mu has risen this far above its least, or when the barrier is lost in the objective's rounding.
_DIVERGED, _EXHAUSTED = 1e4, 1e-15


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """How boldly to follow the path.

    Attributes:
        width: Of the working set, in units of sqrt(mu). With one, the primal and the dual also take steps of their own
            lengths. None is the textbook method, which is slower, but whose residuals fall at every step.
        iterations: When to give up.
    """

    width: float | None
    iterations: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Progress:
    """An iterate, with what is needed to judge it.

    Attributes:
        alpha, margins: The multipliers and the true robust margins of all the constraints.
        gradient: The paper's G, with the class imbalance as a last column.
    """

    constraints: Constraints
    point: Iterate
    alpha: Floats
    margins: Floats
    gradient: Floats

    def gap(self, *, hard: bool) -> float:
        """The certificate's gap, but for the little that balancing the classes will cost."""
        weights, intercept = self.point.coef[:, :-1], self.point.coef[:, -1]
        objective = np.vdot(weights, weights) / 2
        if not hard:
            objective += hinges.loss(self.margins, self.constraints.costs)
        elif (least := self.margins.min()) > 0:
            objective /= least**2
        else:
            return np.inf
        gradient, imbalance = self.gradient[:, :-1], self.gradient[:, -1]
        bound = self.alpha.sum() - np.vdot(gradient, gradient) / 2 - intercept @ imbalance
        return abs(float(1 - bound / objective))


def follow_path(constraints: Constraints, point: Iterate, strategy: Strategy) -> Iterator[Progress]:
    """Yield each iterate from ``point`` on, until rounding leaves no step to take."""
    system = NewtonSystem(constraints, exact=strategy.width is None)
    working, weights = WorkingSet(constraints), cone_weights(constraints)

    def barrier(at: Iterate) -> float:
        return at.complementarity(working.active.costs) / (2 * working.active.costs.sum() + weights.sum())

    def advance(step: Iterate, fraction: float) -> Iterate:
        primal, dual = point.step_lengths(step, fraction)
        if strategy.width is None:
            primal = dual = min(primal, dual)
        return point.moved(step, primal, dual)

    least = mu = barrier(point)
    for _ in range(strategy.iterations):
        if not 0 < mu < _DIVERGED * least:
            return
        scores, alpha = constraints.scores(point.coef), working.alpha(point)
        yield _progress(constraints, point, alpha, scores)
        if mu * working.active.costs.sum() < _EXHAUSTED * alpha.sum():
            return
        margins = constraints.margins(scores, point.cone[:, 0])
        if strategy.width is not None:
            point = working.update(point, margins, mu, strategy.width)
            mu, alpha = barrier(point), working.alpha(point)
        try:
            newton = _Linearisation(system, working.active, point, working.members(margins), *constraints.gather(alpha))
            predictor = newton.predictor()
            target = mu * min(barrier(advance(predictor, 1.0)) / mu, 1.0) ** 3
            point = advance(newton.corrector(predictor, target, target * weights), _STEP_FRACTION)
        except LinAlgError:
            return
        mu = barrier(point)
        least = min(least, mu)


def _progress(constraints: Constraints, point: Iterate, alpha: Floats, scores: Floats) -> Progress:
    gradient, reach = constraints.gather(alpha)
    vectors = point.cone_dual[:, 1:]
    constraints.add_to_pairs(gradient, vectors * np.fmin(reach / cones.tail_norms(point.cone_dual), 1)[:, None])
    margins = constraints.margins(scores, cones.tail_norms(point.cone))
    return Progress(constraints=constraints, point=point, alpha=alpha, margins=margins, gradient=gradient)


class _Linearisation:
    """The optimality conditions linearised at a point, and factorised once for both steps."""

    def __init__(
        self,
        system: NewtonSystem,
        active: Constraints,
        point: Iterate,
        margins: Floats,
        gradient: Floats,
        reach: Floats,
    ) -> None:
        self._system, self._active, self._point, self._reach = system, active, point, reach
        self._residual = gradient
        self._residual[:, :-1] -= point.coef[:, :-1]
        self._shortfall = 1 - margins
        self._compliance = hinges.compliance(point.hinges)
        self._stiffness = self._compliance * active.costs
        self._scaling = cones.scaling(point.cone, point.cone_dual)
        system.prepare(Hessian.of(active, self._stiffness, *self._scaling), point.complementarity(active.costs))

    def predictor(self) -> Iterate:
        """The step towards mu = 0."""
        return self._step(np.zeros((2, len(self._shortfall))), np.zeros(self._point.cone.shape))

    def corrector(self, predictor: Iterate, mu: float, cone_targets: Floats) -> Iterate:
        """The step towards the central path at ``mu``, allowing for the curvature that ``predictor`` shows."""
        point = self._point
        force = cones.centring_force(*self._scaling, point.cone_dual, predictor.cone, predictor.cone_dual, cone_targets)
        return self._step(hinges.aims(point.hinges, predictor.hinges, mu), force)

    def _step(self, aims: Floats, cone_force: Floats) -> Iterate:
        active, point = self._active, self._point
        wanted = self._shortfall + aims[hinges.SURPLUS] - aims[hinges.SLACK]
        force, reach = active.gather(self._stiffness * wanted)
        force += self._residual
        active.add_to_pairs(force, cone_force[:, 1:])
        coef, lengths = self._system.solve(force, cone_force[:, 0] - reach - self._reach)
        cone = np.concatenate([lengths[:, None], active.differences(coef[:, :-1])], axis=1)
        shares = self._compliance * (wanted - active.margins(active.scores(coef), lengths))
        return Iterate(
            coef=coef,
            cone=cone,
            cone_dual=cones.dual_step(*self._scaling, point.cone_dual, cone_force, cone),
            hinges=hinges.step(point.hinges, aims, shares),
        )
