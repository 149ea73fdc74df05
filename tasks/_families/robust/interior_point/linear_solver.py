"""The Newton system's matrix, solved by conjugate gradients for as long as they are cheaper, and then by Cholesky."""

from itertools import combinations

import numpy as np
from scipy.linalg import LinAlgError, cho_solve
from scipy.sparse.linalg import LinearOperator, cg

from marginbench.tasks._common import memory
from marginbench.tasks._common.factorisations import cholesky_in_place
from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.robust.interior_point.cones import NesterovToddScaling
from marginbench.tasks._families.robust.interior_point.constraints import MarginConstraints

# The shares by which the diagonal is raised. The first is at the level of rounding. Each larger one is tried only if
# rounding has left the matrix indefinite with the one before, since it makes the step less accurate.
_RIDGES = (1e-15, 1e-12, 1e-9)
# The same for the preconditioner, in which the regulariser's 1 is lost beside large curvatures.
_PRECONDITIONER_RIDGE = 1e-10
# Conjugate gradients stop at a residual that is small beside the iterate's gap, and also beside the right-hand side.
# Both shares are empirical: tighter ones cost products, and looser ones spoil the steps.
_RESIDUAL_SHARE_OF_GAP, _RESIDUAL_SHARE_OF_RHS = 0.2, 0.01
# They would seldom finish in fewer products. The most ends a solve that stagnates when Cholesky has no room.
_MIN_PRODUCTS, _MAX_PRODUCTS = 20, 5000
# The time of one product, in operations at a factorisation's speed: for each example and entry of coef, and besides.
_PRODUCT_COST, _PRODUCT_OVERHEAD = 12, 3e6
# The factor may take this share of the memory limit. The rest is left for the features and the iterates.
_FACTOR_SHARE_OF_MEMORY = 0.5


class PairBlockHessian:
    """The matrix I + A'DA + H'N^-2 H of docs/robust-solver.md, after each cone's t_ij has been eliminated.

    It is the regulariser's identity plus a block for each pair, which acts on the difference of the pair's two rows of
    ``coef``. With a for a row of the design, and with an I that leaves out the intercept, the block is::

        sum over the pair's constraints of curvature * a a'
          + cone_diagonal * I + cone_vector cone_vector' - coupling coupling'

    Attributes:
        couplings: The entries between each t_ij and ``coef`` before the elimination, divided by the pivot's root.
        pivot_roots: The square root of the diagonal entry of each t_ij.
        factor: Its Cholesky factor, once conjugate gradients have proved too slow.
    """

    def __init__(self, constraints: MarginConstraints, curvatures: Floats, scaling: NesterovToddScaling) -> None:
        self._constraints, self._curvatures, first, second = (
            constraints,
            curvatures,
            constraints.first,
            constraints.second,
        )
        scaled, self._cone_diagonals = np.sqrt(2) * scaling.points / scaling.etas, scaling.etas[:, 0] ** -2
        self._cone_vectors = np.hstack([scaled[:, 1:], np.zeros((len(scaled), 1))])
        pivots = scaled[:, 0] ** 2 - self._cone_diagonals + constraints.cone_sums(curvatures * constraints.radii**2)
        sums, self.pivot_roots = (
            constraints.rival_sums(curvatures * constraints.radii, constraints.design),
            np.sqrt(pivots),
        )
        couplings = sums[second, first] - sums[first, second] - scaled[:, :1] * self._cone_vectors
        self.couplings = couplings / self.pivot_roots[:, None]
        self.factor: Floats | None = None
        self._guess: Floats | None = None

    def solve(self, rhs: Floats, complementarity: float, *, factorise: bool) -> Floats:
        """The step for a right-hand side shaped like ``coef``, as accurate as the iterate's own gap calls for."""
        if not np.isfinite(rhs).all():
            raise LinAlgError("the Newton system has overflowed")
        unknowns = rhs[:-1].size
        fits = memory.FLOAT_BYTES * unknowns**2 <= _FACTOR_SHARE_OF_MEMORY * memory.limit()
        # One factorisation serves both the predictor and the corrector.
        products = unknowns**3 / 6 / (_PRODUCT_COST * len(self._constraints.design) * rhs.size + _PRODUCT_OVERHEAD)
        if self.factor is None and (not fits or (products >= _MIN_PRODUCTS and not factorise)):
            most = min(int(products), _MAX_PRODUCTS) if fits else _MAX_PRODUCTS
            step, converged = self._conjugate_gradients(rhs, complementarity, most)
            if converged or not fits:
                return step
        if self.factor is None:
            self.factor = self._factorised()
        # Margins depend only on differences between classes, so the last class's step is fixed at 0.
        step = cho_solve((self.factor, True), rhs[:-1].ravel(), check_finite=False)
        return np.append(step, np.zeros(rhs.shape[1])).reshape(rhs.shape)

    def _factorised(self) -> Floats:
        for ridge in _RIDGES:
            matrix = self._assembled()
            matrix.ravel()[:: len(matrix) + 1] *= 1 + ridge
            if cholesky_in_place(matrix.T):
                return matrix.T
        raise LinAlgError("the Newton system is not positive definite")

    def _assembled(self) -> Floats:
        """The upper triangle of the matrix, without the last class."""
        constraints, roots = self._constraints, self._constraints.table(np.sqrt(self._curvatures))
        members, design = constraints.members, constraints.design
        last, width, weights = len(members) - 1, design.shape[1], np.arange(design.shape[1] - 1)
        cones = {
            pair: k for k, pair in enumerate(zip(constraints.first.tolist(), constraints.second.tolist(), strict=True))
        }
        matrix = np.zeros((last, width, last, width))
        # The step is centred over the classes afterwards, so in these unknowns the regulariser's Hessian is I - 11'/K.
        matrix[:, weights, :, weights] = np.eye(last) - 1 / len(members)
        for i, j in combinations(range(len(members)), 2):
            rows = np.vstack([design[members[a]] * roots[members[a], b, None] for a, b in ((i, j), (j, i))])
            block = rows.T @ rows
            if (k := cones.get((i, j))) is not None:
                terms = np.array([self._cone_vectors[k], self.couplings[k]])
                block += terms.T * (1, -1) @ terms
                block[weights, weights] += self._cone_diagonals[k]
            matrix[i, :, i] += block
            if j < last:
                matrix[j, :, j] += block
                matrix[i, :, j] -= block
        return matrix.reshape(last * width, -1)

    def _conjugate_gradients(self, rhs: Floats, complementarity: float, most: int) -> tuple[Floats, bool]:
        """The step, from the last one on this matrix, and whether it was accurate within ``most`` products."""
        constraints, classes = self._constraints, np.arange(len(rhs))
        # The preconditioner is the (K, K) block for each column of coef, without the cones' terms of rank one.
        blocks = -constraints.rival_sums(self._curvatures, constraints.design**2).T
        blocks[:-1, constraints.first, constraints.second] -= self._cone_diagonals
        blocks = blocks + blocks.mT
        blocks[:, classes, classes] = 1 - blocks.sum(axis=2) * (1 + _PRECONDITIONER_RIDGE)
        inverses, shape = np.linalg.inv(blocks), (rhs.size, rhs.size)
        # A residual adds its square to the gap if it is in the weights, and itself if it is in the intercepts.
        tolerance = _RESIDUAL_SHARE_OF_GAP * min(np.sqrt(complementarity), complementarity)
        self._guess, unfinished = cg(
            LinearOperator(shape, lambda coef: self._times(coef.reshape(rhs.shape)), dtype=float),
            rhs.ravel(),
            self._guess,
            rtol=0.0,
            atol=min(tolerance, _RESIDUAL_SHARE_OF_RHS * np.linalg.norm(rhs)),
            maxiter=most,
            M=LinearOperator(shape, lambda r: np.einsum("sij,js->is", inverses, r.reshape(rhs.shape)), dtype=float),
        )
        return np.reshape(self._guess, rhs.shape), not unfinished

    def _times(self, coef: Floats) -> Floats:
        constraints, differences = self._constraints, self._constraints.incidence @ coef
        product = constraints.class_sums(self._curvatures * constraints.margins(coef, np.zeros(len(differences))))
        product[:, :-1] += coef[:, :-1]
        vectors = self._cone_vectors * np.vecdot(self._cone_vectors, differences)[:, None]
        vectors -= self.couplings * np.vecdot(self.couplings, differences)[:, None]
        vectors[:, :-1] += self._cone_diagonals[:, None] * differences[:, :-1]
        return product + constraints.incidence.T @ vectors
