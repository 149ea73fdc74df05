"""The matrix of the Newton system, stored as its terms so that products with it need no dense matrix."""

from dataclasses import dataclass

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.robust.interior_point.cones import NesterovToddScaling
from marginbench.tasks._families.robust.interior_point.constraints import MarginConstraints

# The share by which the preconditioner's diagonal is raised. Beside large curvatures the regulariser's 1 is lost to
# rounding, and the blocks would be singular. The value only has to be well above rounding error and well below 1.
_PRECONDITIONER_RIDGE = 1e-10


@dataclass(frozen=True, kw_only=True, eq=False)
class PairBlockHessian:
    """The matrix I + A'DA + H'N^-2 H of docs/robust-solver.md, after each cone's t_ij has been eliminated.

    It is the regulariser's identity plus a block for each pair, which acts on the difference of the pair's two rows of
    ``coef``. With a for a row of the design, and with an I that leaves out the intercept, the block is::

        sum over the pair's constraints of curvature * a a'
          + cone_diagonal * I + cone_vector cone_vector' - coupling coupling'

    Only pairs with a cone have the second line.

    Attributes:
        active: The constraints in the working set.
        curvatures: The diagonal of D, with an entry for each of those constraints.
        cone_diagonals, cone_vectors: The part of each cone's N^-2 that acts on w_i - w_j.
        couplings: The entries between t_ij and ``coef`` before the elimination, divided by the pivot's root.
        pivot_roots: The square root of the diagonal entry of each t_ij.
    """

    active: MarginConstraints
    curvatures: Floats
    cone_diagonals: Floats
    cone_vectors: Floats
    couplings: Floats
    pivot_roots: Floats

    @classmethod
    def from_terms(
        cls, active: MarginConstraints, curvatures: Floats, scaling: NesterovToddScaling
    ) -> "PairBlockHessian":
        points, etas = scaling
        cone_vectors, couplings, pivot_roots = _cone_terms(
            points, etas, active.design, active.starts, active.rows, active.signs, active.radii, curvatures
        )
        return cls(
            active=active,
            curvatures=curvatures,
            cone_diagonals=etas**-2,
            cone_vectors=cone_vectors,
            couplings=couplings,
            pivot_roots=pivot_roots,
        )

    def times(self, coef: Floats) -> Floats:
        """The product of the matrix with an array shaped like ``coef``."""
        active, differences = self.active, self.active.differences(coef)
        score_leads = active.margins(active.scores(coef), norm_bounds=np.zeros(0))
        product = active.weighted_sums(self.curvatures * score_leads).by_class
        product[:, :-1] += coef[:, :-1]
        vectors = self.cone_vectors * np.vecdot(self.cone_vectors, differences)[:, None]
        vectors -= self.couplings * np.vecdot(self.couplings, differences)[:, None]
        vectors[:, :-1] += self.cone_diagonals[:, None] * differences[:, :-1]
        active.add_to_pairs(product, vectors)
        return product

    def component_blocks(self) -> Floats:
        """The preconditioner: the matrix's (K, K) diagonal block for each column of ``coef``, shape (S + 1, K, K).

        The cones' two terms of rank one are left out.
        """
        active = self.active
        pair_diagonals = _pair_diagonals(active.design, active.starts, active.rows, self.curvatures)
        pair_diagonals[: active.n_cones, :-1] += self.cone_diagonals[:, None]
        blocks = np.zeros((pair_diagonals.shape[1], active.n_classes, active.n_classes))
        blocks[:, active.first, active.second] = blocks[:, active.second, active.first] = -pair_diagonals.T
        classes = np.arange(active.n_classes)
        blocks[:, classes, classes] = 1 - blocks.sum(axis=2) * (1 + _PRECONDITIONER_RIDGE)
        return blocks


@jit
def _cone_terms(
    points: Floats,
    etas: Floats,
    design: Floats,
    starts: Ints,
    rows: Ints,
    signs: Floats,
    radii: Floats,
    curvatures: Floats,
) -> tuple[Floats, Floats, Floats]:
    """The fields ``cone_vectors``, ``couplings`` and ``pivot_roots``, from the cones' scaling."""
    cone_vectors, couplings, pivot_roots = np.zeros(points.shape), np.zeros(points.shape), np.empty(len(points))
    for pair in range(len(points)):
        w, vector, coupling, scale = points[pair], cone_vectors[pair], couplings[pair], np.sqrt(2.0) / etas[pair]
        for s in range(len(w) - 1):
            vector[s] = scale * w[s + 1]
            coupling[s] = -scale * w[0] * vector[s]
        pivot = scale**2 * (w[0] ** 2 - 0.5)
        for c in range(starts[pair], starts[pair + 1]):
            row, weight = design[rows[c]], curvatures[c] * signs[c] * radii[c]
            pivot += curvatures[c] * radii[c] ** 2
            for s in range(len(row)):
                coupling[s] -= weight * row[s]
        pivot_roots[pair] = np.sqrt(pivot)
        for s in range(len(w)):
            coupling[s] /= pivot_roots[pair]
    return cone_vectors, couplings, pivot_roots


@jit
def _pair_diagonals(design: Floats, starts: Ints, rows: Ints, curvatures: Floats) -> Floats:
    """The diagonal of each pair's sum of curvature * a a'."""
    sums = np.zeros((len(starts) - 1, design.shape[1]))
    for pair in range(len(sums)):
        for c in range(starts[pair], starts[pair + 1]):
            row, total, weight = design[rows[c]], sums[pair], curvatures[c]
            for s in range(len(row)):
                total[s] += weight * row[s] ** 2
    return sums
