"""Solving the Newton system: by conjugate gradients for as long as they are cheaper, and then by Cholesky."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from marginbench.tasks._common import memory
from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.robust.ipm.cholesky import Cholesky, factor_bytes
from marginbench.tasks._families.robust.ipm.constraints import Constraints
from marginbench.tasks._families.robust.ipm.hessian import Hessian

# The residual that conjugate gradients may leave: as a share of what the gap allows, and of the force.
_SHARE_OF_GAP, _SHARE_OF_FORCE = 0.2, 0.01
_FEWEST_PRODUCTS, _MOST_PRODUCTS = 20, 5000


class NewtonSystem:
    """Finds the step in ``coef``, and in each cone's length t, that answers a force on each."""

    def __init__(self, constraints: Constraints, *, exact: bool) -> None:
        """``exact`` factorises from the start, if there is the memory to."""
        self._shape = constraints.n_classes, constraints.design.shape[1]
        self._fits = 2 * factor_bytes(*self._shape) <= memory.limit()
        direct = self._fits and (exact or self._budget(constraints) < _FEWEST_PRODUCTS)
        self._cholesky = Cholesky(*self._shape) if direct else None

    def prepare(self, hessian: Hessian, gap: float) -> None:
        """``gap`` is the iterate's total complementarity, which says how accurate the steps must be."""
        self._hessian = hessian
        if self._cholesky is not None:
            self._cholesky.factorise(hessian)
            return
        self._inverses = np.linalg.inv(hessian.component_blocks())
        self._guess: Floats | None = None
        # A residual adds its square to the gap if it is in the weights, and itself if it is in the intercepts.
        self._tolerance = _SHARE_OF_GAP * min(np.sqrt(gap), gap)

    def solve(self, force: Floats, length_force: Floats) -> tuple[Floats, Floats]:
        hessian, scaled = self._hessian, length_force / self._hessian.pivot_roots
        force = force.copy()
        hessian.active.add_to_pairs(force, -scaled[:, None] * hessian.couplings)
        step = self._iterate(force) if self._cholesky is None else self._cholesky.solve(force)
        step = step - step.sum(axis=0) / len(step)
        return step, (scaled - np.vecdot(hessian.couplings, hessian.active.differences(step))) / hessian.pivot_roots

    def _iterate(self, force: Floats) -> Floats:
        def multiply(coef: Floats) -> Floats:
            return self._hessian.times(coef.reshape(self._shape))

        def precondition(residual: Floats) -> Floats:
            return np.einsum("sij,js->is", self._inverses, residual.reshape(self._shape))

        if not np.isfinite(force).all():
            raise np.linalg.LinAlgError("the Newton system has overflowed")
        square = (force.size, force.size)
        self._guess, unfinished = cg(
            LinearOperator(square, multiply, dtype=float),
            force.ravel(),
            self._guess,
            rtol=0.0,
            atol=min(self._tolerance, _SHARE_OF_FORCE * np.linalg.norm(force)),
            maxiter=self._budget(self._hessian.active),
            M=LinearOperator(square, precondition, dtype=float),
        )
        if not (unfinished and self._fits):
            return np.reshape(self._guess, self._shape)
        # The system only grows harder along the path, so there is no going back.
        self._cholesky = Cholesky(*self._shape)
        self._cholesky.factorise(self._hessian)
        return self._cholesky.solve(force)

    def _budget(self, active: Constraints) -> int:
        """How many products with the matrix take half as long as factorising it."""
        if not self._fits:
            return _MOST_PRODUCTS
        classes, width = self._shape
        # In operations at a factorisation's speed: two thin, memory-bound multiplications, and the calls' overhead.
        product = 12 * len(active.design) * classes * width + 3e6
        return min(int(((classes - 1) * width) ** 3 / 3 / product / 2), _MOST_PRODUCTS)
