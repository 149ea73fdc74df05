"""An MKL problem in the units that suit a conic solver, and the way back to a model of the original."""

import math
from dataclasses import dataclass

import numpy as np

from marginbench.tasks._common import memory
from marginbench.tasks._common.types import Floats
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.mkl.problem import MKLModel, MKLMultipliers, MKLProblem, MKLSolution

# The memory for each non-zero, at least: CVXPY copies the data several times, and the solver adds a factorisation.
_BYTES_PER_NONZERO = 150
# Factorising a kernel holds about four n x n arrays at once.
_FACTORISING_BYTES_PER_VALUE = 4 * memory.FLOAT_BYTES
_EPSILON = np.finfo(np.float64).eps


@dataclass(frozen=True, kw_only=True, eq=False)
class ScaledProblem:
    """The problem with each kernel centred and multiplied by ``unit``, and C divided by it.

    The intercept absorbs the centring. The scaling leaves the scores alone, and divides alpha and the objective by
    ``unit``. Without it a solver's absolute tolerances would swamp a small C.

    Attributes:
        original: The problem as it was given.
        unit: The scale of the original's alpha.
        costs: Each example's scaled C, shape (n,).
        factors: For each scaled kernel a lower-trapezoidal L_k of shape (n, rank), the kernel being L_k L_k'.
        means: The mean row of each original kernel, shape (p, n).
    """

    original: MKLProblem
    unit: float
    costs: Floats
    factors: tuple[Floats, ...]
    means: Floats

    def solution(self, kernel_weights: Floats, coef: Floats, intercept: Floats, alpha: Floats) -> MKLSolution:
        """The original's solution, from the scaled problem's model and unfolded multipliers."""
        # On columns that sum to zero, a kernel and its centred form give scores that differ by a constant.
        coef = self.unit * (coef - coef.mean(axis=0))
        intercept = intercept - kernel_weights @ self.means @ coef
        model = MKLModel(kernel_weights=kernel_weights, dual_coef=coef, intercept=intercept - intercept.mean())
        return Solution(model=model, multipliers=MKLMultipliers(alpha=self.unit * alpha))

    def solution_from_blocks(self, blocks: list[Floats], intercept: Floats, alpha: Floats) -> MKLSolution:
        """The original's solution, from the scaled primal's v_k, each of shape (rank, K).

        It takes the best beta for these v_k, and the coefficients that give the same scores on the weighted kernel.
        No model with those scores has a smaller norm, so this cannot raise P. At the optimum the coefficients are
        alpha, so only a correction to alpha is solved for.
        """
        weights = _best_weights(np.array([np.linalg.norm(block) for block in blocks]), self.original.norm)
        features = np.hstack(self.factors)
        kernel = features * np.repeat(weights, [len(block) for block in blocks]) @ features.T
        scores = features @ np.vstack(blocks)
        coef = alpha + np.linalg.pinv(kernel, hermitian=True, rtol=len(kernel) * _EPSILON) @ (scores - kernel @ alpha)
        return self.solution(weights, coef, intercept, alpha)


def scale_problem(problem: MKLProblem, *, factor_copies: int = 0) -> ScaledProblem:
    """Centre, scale and factorise the kernels, for a model that will hold each factor ``factor_copies`` times."""
    n_kernels, n_examples, _ = problem.kernels.shape
    memory.require(_FACTORISING_BYTES_PER_VALUE * n_examples**2, f"factorising a kernel of {n_examples:,} examples")
    rows = np.arange(n_examples)
    factors, means, entries = [], np.empty((n_kernels, n_examples)), 0
    for k in range(n_kernels):
        kernel = problem.kernels.block((np.arange(n_kernels) == k).astype(np.float64), rows, rows)
        means[k] = kernel.mean(axis=0)
        factors.append(_centred_factor(kernel, means[k]))
        # The ranks are not known beforehand, so check after each kernel, to refuse as early as possible.
        entries += int(np.count_nonzero(factors[-1]))
        require_nonzeros(problem, factor_copies * entries)
    costs = problem.c * problem.sample_weight
    unit = _unit(costs, factors)
    scaled = tuple(np.sqrt(unit) * factor for factor in factors)
    return ScaledProblem(original=problem, unit=unit, costs=costs / unit, factors=scaled, means=means)


def require_nonzeros(problem: MKLProblem, nonzeros: int) -> None:
    """Refuse a conic model whose data cannot fit in memory."""
    n_kernels, n_examples, _ = problem.kernels.shape
    sizes = f"examples: {n_examples:,}, classes: {problem.n_classes:,}, kernels: {n_kernels:,}"
    memory.require(_BYTES_PER_NONZERO * nonzeros, f"the conic model ({sizes})")


def _unit(costs: Floats, factors: list[Floats]) -> float:
    """A guess at the size of alpha: C while that is small, else between C and its hard-margin size, 1 / variance."""
    cost = float(costs.mean())
    variance = max(float(np.square(factor).sum()) for factor in factors) / len(costs)
    return cost / max(1.0, math.sqrt(cost * variance))


def _centred_factor(kernel: Floats, means: Floats) -> Floats:
    """A factor L of the centred kernel L L'. Eigenvalues at rounding level are dropped, since they may be negative."""
    values, vectors = np.linalg.eigh(kernel - means - means[:, None] + means.mean())
    kept = values > len(kernel) * _EPSILON * max(values[-1], kernel.diagonal().max())
    if not kept.any():  # a constant kernel; CVXPY has no empty variables
        return np.zeros((len(kernel), 1))
    # A triangular factor has half the non-zeros, and QR finds one at any rank, where Cholesky's method can fail.
    return np.transpose(np.linalg.qr((vectors[:, kept] * np.sqrt(values[kept])).T, mode="r"))


def _best_weights(lengths: Floats, norm: float) -> Floats:
    """The beta in the unit ball of ``norm`` that minimises the sum of |v_k|^2 / beta_k, given the |v_k|."""
    weights = (lengths / lengths.max()) ** (2 / (norm + 1)) if lengths.any() else np.ones_like(lengths)
    return weights / np.linalg.norm(weights, norm)
