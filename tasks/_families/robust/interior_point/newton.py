"""The method's variables, and one iteration's Newton steps, in the symbols of docs/robust-solver.md."""

from typing import NamedTuple

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.robust.interior_point import cones
from marginbench.tasks._families.robust.interior_point.constraints import MarginConstraints
from marginbench.tasks._families.robust.interior_point.linear_solver import PairBlockHessian


class InteriorPointIterate(NamedTuple):
    """The primal and dual variables at one point. A step from a point has the same fields.

    Attributes:
        coef: Each class's weights and then its intercept, shape (K, S + 1).
        cone: Each cone's primal variable x_ij = (t_ij, w_i - w_j), shape (cones, S + 1).
        cone_dual: Each cone's multiplier z_ij, whose tail is the certificate's s_ij.
        hinge: Two rows: each constraint's surplus s above a margin of 1, and its slack xi below it.
        hinge_dual: Their multipliers: alpha's share a of the cost, and 1 - a, whose digits subtracting would lose.
    """

    coef: Floats
    cone: Floats
    cone_dual: Floats
    hinge: Floats
    hinge_dual: Floats

    def advanced(self, step: "InteriorPointIterate", fraction: float) -> "InteriorPointIterate":
        """The point after the whole step, or after ``fraction`` of the way to the boundary if that is shorter."""
        inverse_length = max(
            -(step.hinge / self.hinge).min(),
            -(step.hinge_dual / self.hinge_dual).min(),
            cones.inverse_max_step(self.cone, step.cone),
            cones.inverse_max_step(self.cone_dual, step.cone_dual),
        )
        length = fraction / max(inverse_length, fraction)
        return InteriorPointIterate(*(value + length * change for value, change in zip(self, step, strict=True)))

    def complementarity(self, costs: Floats) -> float:
        """The sum of each primal variable times its multiplier. At a feasible point it is the duality gap."""
        return float(((self.hinge * self.hinge_dual) @ costs).sum() + np.vdot(self.cone, self.cone_dual))


class InteriorPointNewtonSystem:
    """The optimality conditions linearised at a point. The predictor and the corrector share its matrix."""

    def __init__(self, constraints: MarginConstraints, point: InteriorPointIterate, *, factorise: bool) -> None:
        self._constraints, self._point, self._factorise = constraints, point, factorise
        self._shortfalls = 1 - constraints.margins(point.coef, point.cone[:, 0])
        # By how much each share falls in a step as its margin rises by 1. Times the cost, this is D.
        self._sensitivities = 1 / (point.hinge / point.hinge_dual).sum(axis=0)
        self._scaling = cones.NesterovToddScaling(point.cone, point.cone_dual)
        self.hessian = PairBlockHessian(constraints, self._sensitivities * constraints.costs, self._scaling)

    def predictor(self) -> InteriorPointIterate:
        """The step towards mu = 0."""
        return self._step(np.zeros(self._point.hinge.shape), np.zeros(self._point.cone.shape))

    def corrector(self, predictor: InteriorPointIterate, mu: float, cone_weights: Floats) -> InteriorPointIterate:
        """The step towards the central path at ``mu``, with the second-order terms that ``predictor`` gives."""
        hinge_terms = (mu - predictor.hinge * predictor.hinge_dual) / self._point.hinge_dual
        return self._step(
            hinge_terms, self._scaling.corrector_terms(predictor.cone, predictor.cone_dual, mu * cone_weights)
        )

    def _step(self, hinge_terms: Floats, cone_terms: Floats) -> InteriorPointIterate:
        """Solve for the model's step dv, and then substitute it back for the steps of the eliminated variables."""
        constraints, point, hessian, incidence = (
            self._constraints,
            self._point,
            self.hessian,
            self._constraints.incidence,
        )
        wanted_rises = self._shortfalls + hinge_terms[0] - hinge_terms[1]  # q

        # The right-hand side is A'(alpha + D q) + H'g - W, where g is cone_terms. The matrix has eliminated the t_ij.
        alpha = constraints.costs * (point.hinge_dual[0] + self._sensitivities * wanted_rises)
        bound_rhs = (cone_terms[:, 0] - constraints.cone_sums(constraints.radii * alpha)) / hessian.pivot_roots
        rhs = constraints.class_sums(alpha) - incidence.T @ (bound_rhs[:, None] * hessian.couplings)
        rhs[:, :-1] += incidence.T @ cone_terms[:, 1:] - point.coef[:, :-1]
        coef_step = hessian.solve(rhs, point.complementarity(constraints.costs), factorise=self._factorise)
        # Adding one row to every class changes no margin, and the regulariser is least when the rows sum to 0.
        coef_step = coef_step - coef_step.mean(axis=0)

        differences = incidence @ coef_step
        bound_step = (bound_rhs - np.vecdot(hessian.couplings, differences)) / hessian.pivot_roots
        cone_step = np.column_stack([bound_step, differences[:, :-1]])
        dual_step = np.outer((1, -1), self._sensitivities * (wanted_rises - constraints.margins(coef_step, bound_step)))
        return InteriorPointIterate(
            coef=coef_step,
            cone=cone_step,
            cone_dual=self._scaling.dual_step(cone_terms, cone_step),
            hinge=hinge_terms - point.hinge * (1 + dual_step / point.hinge_dual),
            hinge_dual=dual_step,
        )
