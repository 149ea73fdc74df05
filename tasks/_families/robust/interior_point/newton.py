"""The Newton steps of one iteration. The symbols are those of "The Newton system" in docs/robust-solver.md."""

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.robust.interior_point.constraints import ConstraintSums, MarginConstraints
from marginbench.tasks._families.robust.interior_point.hessian import PairBlockHessian
from marginbench.tasks._families.robust.interior_point.iterate import InteriorPointIterate
from marginbench.tasks._families.robust.interior_point.linear_solver import InteriorPointLinearSolver
from marginbench.tasks._families.robust.interior_point import cones, hinges


class InteriorPointNewtonSystem:
    """The optimality conditions linearised at a point. The predictor and the corrector share its matrix."""

    def __init__(
        self,
        linear_solver: InteriorPointLinearSolver,
        active: MarginConstraints,
        point: InteriorPointIterate,
        margins: Floats,
        alpha_sums: ConstraintSums,
    ) -> None:
        """``active`` and ``margins`` cover the working set. ``alpha_sums`` is A' alpha over all the constraints."""
        self._active, self._point, self._ball_radii = active, point, alpha_sums.by_cone
        self._residual = alpha_sums.by_class.copy()  # A' alpha - W
        self._residual[:, :-1] -= point.coef[:, :-1]
        self._shortfalls = 1 - margins
        self._sensitivities = hinges.share_sensitivities(point.hinges)
        self._scaling = cones.nesterov_todd_scaling(point.cone, point.cone_dual)
        self._hessian = PairBlockHessian.from_terms(active, self._sensitivities * active.costs, self._scaling)
        self._solve = linear_solver.inverse_of(self._hessian, point.complementarity(active.costs))

    def predictor(self) -> InteriorPointIterate:
        """The step towards mu = 0."""
        point = self._point
        return self._step(np.zeros(point.hinges[hinges.PRIMAL].shape), np.zeros(point.cone.shape))

    def corrector(self, predictor: InteriorPointIterate, mu: float, cone_weights: Floats) -> InteriorPointIterate:
        """The step towards the central path at ``mu``, with the second-order terms that ``predictor`` gives."""
        point = self._point
        cone_terms = cones.corrector_terms(
            self._scaling, point.cone_dual, predictor.cone, predictor.cone_dual, mu * cone_weights
        )
        return self._step(hinges.corrector_terms(point.hinges, predictor.hinges, mu), cone_terms)

    def _step(self, hinge_terms: Floats, cone_terms: Floats) -> InteriorPointIterate:
        """Solve for the model's step dv, and then substitute it back for the steps of the eliminated variables."""
        active, point = self._active, self._point
        wanted_rises = self._shortfalls + hinge_terms[hinges.SURPLUS] - hinge_terms[hinges.SLACK]  # q

        # The right-hand side is A'(alpha + D q) + H'g - W, where g is cone_terms.
        coef_rhs, radius_sums = active.weighted_sums(self._hessian.curvatures * wanted_rises)
        coef_rhs += self._residual
        active.add_to_pairs(coef_rhs, cone_terms[:, 1:])
        bound_rhs = cone_terms[:, 0] - radius_sums - self._ball_radii
        coef_step, bound_step = self._solve_for_model(coef_rhs, bound_rhs)

        cone_step = np.concatenate([bound_step[:, None], active.differences(coef_step[:, :-1])], axis=1)
        share_step = self._sensitivities * (wanted_rises - active.margins(active.scores(coef_step), bound_step))
        return InteriorPointIterate(
            coef=coef_step,
            cone=cone_step,
            cone_dual=cones.dual_step(self._scaling, point.cone_dual, cone_terms, cone_step),
            hinges=hinges.full_step(point.hinges, hinge_terms, share_step),
        )

    def _solve_for_model(self, coef_rhs: Floats, bound_rhs: Floats) -> tuple[Floats, Floats]:
        """The steps of ``coef`` and of the norm bounds t_ij, which the matrix has eliminated. Changes ``coef_rhs``."""
        active, couplings, pivot_roots = self._active, self._hessian.couplings, self._hessian.pivot_roots
        scaled_rhs = bound_rhs / pivot_roots
        active.add_to_pairs(coef_rhs, -scaled_rhs[:, None] * couplings)
        coef_step = self._solve(coef_rhs)
        # Adding one row to every class changes no margin, and the regulariser is least when the rows sum to 0.
        coef_step = coef_step - coef_step.sum(axis=0) / len(coef_step)
        return coef_step, (scaled_rhs - np.vecdot(couplings, active.differences(coef_step))) / pivot_roots
