"""Solving the Newton system: by conjugate gradients for as long as they are cheaper, and then by Cholesky."""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from marginbench.tasks._common import memory
from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.robust.interior_point.cholesky import CholeskyWorkspace, factor_bytes
from marginbench.tasks._families.robust.interior_point.constraints import MarginConstraints
from marginbench.tasks._families.robust.interior_point.hessian import PairBlockHessian

# Conjugate gradients stop at a residual that is small beside the iterate's gap, and also beside the right-hand side.
# Both shares are empirical: tighter ones cost products, and looser ones spoil the steps.
_RESIDUAL_SHARE_OF_GAP = 0.2
_RESIDUAL_SHARE_OF_RHS = 0.01
# Conjugate gradients are not tried with a smaller budget of products, since they would seldom finish. Empirical.
_MIN_PRODUCTS = 20
# This ends a solve that stagnates when there is no memory for Cholesky to take over.
_MAX_PRODUCTS = 5000
# One factorisation serves both the predictor and the corrector.
_SOLVES_PER_FACTORISATION = 2
# The time of one product with the matrix, in operations at a factorisation's speed. Both figures are empirical. Its two
# thin multiplications do 4 operations for each example and entry of coef, but are limited by memory and so are slower.
_PRODUCT_COST_PER_ENTRY = 12
_PRODUCT_CALL_OVERHEAD = 3e6
# The factor may take this share of the memory limit. The rest is left for the features and the iterates.
_FACTOR_SHARE_OF_MEMORY = 0.5

MatrixInverse = Callable[[Floats], Floats]


class InteriorPointLinearSolver:
    """Chooses how each Newton system along one path is solved.

    The systems grow more ill-conditioned along the path, so after its first factorisation it always factorises.
    """

    def __init__(self, constraints: MarginConstraints, *, prefer_cholesky: bool) -> None:
        self._shape = constraints.n_classes, constraints.design.shape[1]
        self._factor_fits = factor_bytes(*self._shape) <= _FACTOR_SHARE_OF_MEMORY * memory.limit()
        factorise = self._factor_fits and (prefer_cholesky or self._product_budget(constraints) < _MIN_PRODUCTS)
        self._cholesky = CholeskyWorkspace(*self._shape) if factorise else None

    def inverse_of(self, hessian: PairBlockHessian, complementarity: float) -> MatrixInverse:
        """A function that solves ``hessian @ step = rhs``, for arrays shaped like ``coef``.

        ``complementarity`` is the iterate's own gap, which says how accurate the steps must be. The function serves
        one iteration, since the next matrix is factorised in the same memory.
        """
        if self._cholesky is not None:
            return self._cholesky.factorise(hessian)
        iterative = _NewtonConjugateGradients(hessian, complementarity, self._product_budget(hessian.active))
        factorised: MatrixInverse | None = None

        def solve(rhs: Floats) -> Floats:
            nonlocal factorised
            if factorised is None:
                step, converged = iterative.solve(rhs)
                if converged or not self._factor_fits:
                    return step
                self._cholesky = CholeskyWorkspace(*self._shape)
                factorised = self._cholesky.factorise(hessian)
            return factorised(rhs)

        return solve

    def _product_budget(self, active: MarginConstraints) -> int:
        """How many products with the matrix one solve may take before factorising would have been quicker."""
        if not self._factor_fits:
            return _MAX_PRODUCTS
        classes, width = self._shape
        factorisation_cost = ((classes - 1) * width) ** 3 / 3
        product_cost = _PRODUCT_COST_PER_ENTRY * len(active.design) * classes * width + _PRODUCT_CALL_OVERHEAD
        return min(int(factorisation_cost / product_cost / _SOLVES_PER_FACTORISATION), _MAX_PRODUCTS)


class _NewtonConjugateGradients:
    """Preconditioned conjugate gradients on one matrix. Each solve starts from the answer of the one before."""

    def __init__(self, hessian: PairBlockHessian, complementarity: float, max_products: int) -> None:
        self._hessian, self._max_products = hessian, max_products
        self._block_inverses = np.linalg.inv(hessian.component_blocks())
        # A residual adds its square to the gap if it is in the weights, and itself if it is in the intercepts.
        self._tolerance = _RESIDUAL_SHARE_OF_GAP * min(np.sqrt(complementarity), complementarity)
        self._guess: Floats | None = None

    def solve(self, rhs: Floats) -> tuple[Floats, bool]:
        """The step, and whether it reached the tolerance within the budget of products."""

        def multiply(coef: Floats) -> Floats:
            return self._hessian.times(coef.reshape(rhs.shape))

        def precondition(residual: Floats) -> Floats:
            return np.einsum("sij,js->is", self._block_inverses, residual.reshape(rhs.shape))

        if not np.isfinite(rhs).all():
            raise np.linalg.LinAlgError("the Newton system has overflowed")
        matrix_shape = (rhs.size, rhs.size)
        self._guess, unfinished = cg(
            LinearOperator(matrix_shape, multiply, dtype=float),
            rhs.ravel(),
            self._guess,
            rtol=0.0,
            atol=min(self._tolerance, _RESIDUAL_SHARE_OF_RHS * np.linalg.norm(rhs)),
            maxiter=self._max_products,
            M=LinearOperator(matrix_shape, precondition, dtype=float),
        )
        return np.reshape(self._guess, rhs.shape), not unfinished
