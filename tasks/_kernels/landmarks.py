"""A kernel's leading components from a few of its columns, chosen by randomly pivoted Cholesky.

The examples behind those columns are the *landmarks*. The factor's rows are every example's coordinates in the part of
feature space that the landmarks span, and its principal axes give the components. So they are an orthogonal
projection, however few the landmarks are. The *residual* is the part of the kernel's trace that lies outside the span.
``spectrum.py`` defines S, R_a and R_t, and docs/kernels.md has the method's reasons and its reference.
"""

from functools import partial

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from marginbench.tasks._common import memory
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._kernels.eigen import EXACT_ORDER, MOST_ITERATED_SHARE, Eigenbasis, Projection, times
from marginbench.tasks._kernels.spectrum import kept_count, reaches

# The sizes and thresholds below are practical choices, not derived ones. Changing one can change results.
# Up to this many examples, exact components take only some hundredths of a second.
MIN_ORDER = 600
# The landmarks that are drawn at a time.
_BLOCK = 64
# A drawn landmark is dropped if those before it leave less than this share of the mean residual, as it adds little.
_LEAST_PIVOT = 0.25
# Each drawn landmark counts this much less than the one before, so that rounding does not choose among equal pivots.
_TIE_BREAK = 1e-6
# A residual below this share of the trace is too near rounding to be trusted.
_LEAST_RESIDUAL = 1e-9
# Each eigenvalue falls short of the exact one by about the residual for each landmark. Landmarks are added until that
# is at most this share of the last eigenvalue kept, and making it up would lower S by at most this share.
_SHORTFALL = 0.05
# Eigenvalues are first looked at when the residual is this share of what R_a leaves out, and landmarks are given up
# when they are this share of the examples.
_FIRST_RESIDUAL_SHARE, _LANDMARK_SHARE = 0.3, 0.5
# The same where the rank may be high. A second look is then costly, and only a slow full decomposition would be left.
_AT_HIGH_RANK = 0.2, 0.8
# Up to EXACT_ORDER examples, exact components are affordable, so the residual must also be below this share.
_NEARLY_EXACT = 0.003
# Each look at the eigenvalues costs a decomposition, so the residual must fall to at most this share before the next.
_NEXT_RESIDUAL_SHARE = 0.7
# For a given number of components, the most landmarks: this many, or this multiple of the components.
_MAX_LANDMARKS, _MAX_LANDMARKS_PER_COMPONENT = 2048, 8
# With more examples than this, the landmarks and the axes come from a sample of this size.
SAMPLE_ORDER = 20_000
# The axes fit the sample a little better than the other examples, so it leaves out only this share of what R_a may.
_SAMPLE_ALLOWANCE = 0.8


def leading(basis: Eigenbasis, r_a: float, count: int | None) -> Projection | None:
    """The leading components; None where landmarks would not pay or not be close enough."""
    size, wants_all = SAMPLE_ORDER, count is None and r_a >= 1
    while basis.order > (EXACT_ORDER if wants_all else MIN_ORDER):
        # On a sample, the work and the memory are linear in the number of examples.
        sampled, rows = size < basis.order, np.sort(np.random.default_rng(size).permutation(basis.order)[:size])
        factor = _PivotedCholesky(basis, rows)
        # Any other method would then take the whole kernel, so a given ``count`` settles for the most landmarks.
        settle, share = sampled and count is not None, 1 - _SAMPLE_ALLOWANCE * (1 - r_a) if sampled else r_a
        if (axes := _principal_axes(basis, factor, share, count, settle=settle)) is None:
            return None
        what = f"{axes.shape[1]:,} components of {basis.order:,} examples"
        memory.require(memory.FLOAT_BYTES * basis.order * axes.shape[1], what)
        coef = linalg.solve_triangular(factor.columns[:, factor.pivots], axes, check_finite=False)
        support = rows[factor.pivots]
        train = basis.gram.product(basis.weights, coef, support) if sampled else times(factor.columns.T, axes)
        projection = basis.projection(train, coef, r_a, count, support=support)
        if settle or axes.shape[1] == count or reaches(projection.r_t, 1 if count else r_a):
            return projection
        if not sampled:
            break
        size *= 2
    return None


def _principal_axes(
    basis: Eigenbasis, factor: "_PivotedCholesky", r_a: float, count: int | None, *, settle: bool
) -> Floats | None:
    """Add landmarks until the leading axes are close to the exact ones, and return the S of them that are kept.

    If that takes too many landmarks, the result is None, or with ``settle`` the best that they give.
    """
    trace = basis.trace * factor.trace / (basis.diagonal.sum() or 1)  # the sample's part, after any centring
    high_rank = factor.order > EXACT_ORDER and count is None and MOST_ITERATED_SHARE < r_a < 1
    first_share, most_share = _AT_HIGH_RANK if high_rank else (_FIRST_RESIDUAL_SHARE, _LANDMARK_SHARE)
    most = int(most_share * factor.order)
    if count is not None:
        most = min(most, max(_MAX_LANDMARKS, _MAX_LANDMARKS_PER_COMPONENT * count))
    goal = first_share * (1 - r_a) * trace if count is None else factor.trace
    if factor.order <= EXACT_ORDER:
        goal = min(goal, _NEARLY_EXACT * trace)
    while (reached := factor.extend(goal, least=2 * (count or 1), most=most, hopeful=settle)) or factor.spent or settle:
        values, axes = basis.principal_axes(factor.columns.T)
        if not (kept := kept_count(values, trace, r_a, count)):
            break
        shortfall, allowed = factor.residual / len(factor.pivots), _SHORTFALL * values[kept - 1]
        fewest = kept_count(values + shortfall, trace, r_a, count)
        if not reached or (shortfall <= allowed and (count or 0) <= kept <= (1 + _SHORTFALL) * fewest):
            return axes[:, :kept]
        goal = factor.residual * min(_NEXT_RESIDUAL_SHARE, np.sqrt(allowed / shortfall))
    return None


class _PivotedCholesky:
    """A growing factor of the kernel on those ``rows`` of the training set, which is about ``columns.T @ columns``.

    Attributes:
        order, trace, residual: Those of the uncentred kernel on these rows.
        pivots: The landmarks' positions among the rows.
        columns: The factor, transposed: a row for each landmark.
    """

    def __init__(self, basis: Eigenbasis, rows: Ints) -> None:
        self._block, self._rows = partial(basis.gram.block, basis.weights), rows
        self._all = rows if len(rows) < basis.order else slice(None)  # a slice copies no features
        self._residuals = np.maximum(basis.diagonal[rows], 0)
        self.order, self.trace = len(rows), float(self._residuals.sum())
        self.pivots, self.residual = np.empty(0, dtype=np.intp), self.trace
        self.columns = self._storage = np.empty((0, self.order))
        self._random = np.random.default_rng(0)

    @property
    def spent(self) -> bool:
        """Whether the landmarks span all of the kernel that can be told from rounding."""
        return self.residual <= _LEAST_RESIDUAL * self.trace

    def extend(self, goal: float, *, least: int, most: int, hopeful: bool) -> bool:
        """Add landmarks until there are ``least`` and the residual is at most ``goal``, and say whether that was so.

        It stops at about ``most``. Unless ``hopeful``, it stops as soon as the goal is plainly out of reach.
        """
        while not self.spent and (self.residual > goal or len(self.pivots) < least):
            before, size = self.residual, len(self.pivots)
            if size >= most or not (added := self._add_block()):
                return False
            # Later landmarks remove less than the last did, so this overestimates what they can do.
            if not hopeful and before - (before - self.residual) * (most - size + _BLOCK) / added > goal:
                return False
        return not self.spent

    def _add_block(self) -> int:
        """Draw landmarks in proportion to the examples' residuals, add their columns, and return their number."""
        drawn = np.unique(self._random.choice(self.order, _BLOCK, p=self._residuals / self.residual))
        known, positions, size = self.columns[:, drawn], self._rows[drawn], len(self.pivots)
        square = self._block(positions, positions) - known.T @ known
        scales, least_pivot = 1 - _TIE_BREAK * np.arange(len(drawn)), _LEAST_PIVOT * self.residual / self.order
        root, order, rank, _ = lapack.dpstrf(square * np.outer(scales, scales), tol=least_pivot, lower=True)
        if not rank:
            return 0
        chosen = order[:rank] - 1  # LAPACK counts from 1
        if size + rank > len(self._storage):
            what = f"finding {size + rank:,} components of {self.order:,} examples"
            memory.require(2 * memory.FLOAT_BYTES * (size + rank) * self.order, what)  # the old columns and their copy
            self._storage = np.empty((3 * (size + rank), self.order))  # memory that is never touched costs nothing
            self._storage[:size] = self.columns
        new = self._block(positions[chosen], self._all, self._storage[size : size + rank])
        # The transposes are in Fortran's order, so BLAS works in place.
        if size:
            blas.dgemm(-1.0, self.columns.T, known[:, chosen], beta=1.0, c=new.T, overwrite_c=True)
        root = root[:rank, :rank] / scales[chosen, None]
        blas.dtrsm(1.0, root, new.T, side=1, lower=True, trans_a=True, overwrite_b=True)
        self.pivots, self.columns = np.concatenate([self.pivots, drawn[chosen]]), self._storage[: size + rank]
        self._residuals = np.maximum(self._residuals - np.einsum("ri,ri->i", new, new), 0)
        self._residuals[self.pivots] = 0
        self.residual = float(self._residuals.sum())
        return int(rank)
