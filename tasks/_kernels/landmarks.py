"""A kernel's leading components from a few of its columns, chosen by randomly pivoted Cholesky.

The examples behind those columns are the *landmarks*. The factor's rows are every example's coordinates in the part of
feature space that the landmarks span, and its principal axes give the components. So they are an orthogonal
projection, however few the landmarks are. The *residual* is the part of the kernel's trace that lies outside the span.
``spectrum.py`` defines S, R_a and R_t, and docs/kernels.md has the method's reasons and its reference.
"""

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from marginbench.tasks._common import memory
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._kernels.eigen import EXACT_ORDER, Projection
from marginbench.tasks._kernels.gram import Gram
from marginbench.tasks._kernels.pairwise import slices
from marginbench.tasks._kernels.spectrum import Eigenpairs, held_share, kept_count, reaches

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
# Eigenvalues are first looked at when the residual is this share of what R_a leaves out.
_FIRST_RESIDUAL_SHARE = 0.3
# Up to EXACT_ORDER examples, exact components are affordable, so the residual must also be below this share.
_NEARLY_EXACT = 0.003
# Each look at the eigenvalues costs a decomposition, so the residual must fall to at most this share before the next.
_NEXT_RESIDUAL_SHARE = 0.7
# With more than one landmark for this many examples, little is saved on a full decomposition.
_EXAMPLES_PER_LANDMARK = 2
# For a given number of components, the most landmarks: this many, or this multiple of the components.
_MAX_LANDMARKS, _MAX_LANDMARKS_PER_COMPONENT = 2048, 8
# With more examples than this, the landmarks and the axes come from a sample of this size.
SAMPLE_ORDER = 20_000
# The axes fit the sample a little better than the other examples, so it leaves out only this share of what R_a may.
_SAMPLE_ALLOWANCE = 0.8
# The columns that the factor has room for at first, which is enough for most kernels.
_FIRST_ROOM = 512
# The rows that are projected at a time.
_PROJECTED_ROWS = 512


def leading(gram: Gram, r_a: float, count: int | None) -> Projection | None:
    """The uncentred mean kernel's leading components; None where landmarks would not pay or not be close enough."""
    if gram.order <= MIN_ORDER or (count is None and r_a >= 1):
        return None
    size = SAMPLE_ORDER
    while size < gram.order:
        projection = _from_sample(gram, size, r_a, count)
        if projection is None or count is not None or reaches(projection.r_t, r_a):
            return projection
        size *= 2
    factor = _PivotedCholesky(gram, slice(None))
    if (axes := _principal_axes(factor, r_a, count, settle=False)) is None:
        return None
    return Projection(
        train=factor.columns.T @ axes.vectors,
        coef=factor.coef(axes.vectors),
        offset=np.zeros(len(axes.values)),
        r_t=held_share(axes.values, factor.trace),
        support=factor.landmarks,
    )


def _from_sample(gram: Gram, size: int, r_a: float, count: int | None) -> Projection | None:
    """All the examples' components on the axes of a sample. The work and the memory are linear in their number."""
    factor = _PivotedCholesky(gram, np.sort(np.random.default_rng(size).choice(gram.order, size, replace=False)))
    # Any other method would take the whole kernel, so a given number of components settles for the most landmarks.
    axes = _principal_axes(factor, 1 - _SAMPLE_ALLOWANCE * (1 - r_a), count, settle=count is not None)
    if axes is None:
        return None
    coef, landmarks = factor.coef(axes.vectors), factor.landmarks
    del factor
    shape = (gram.order, coef.shape[1])
    memory.require(memory.FLOAT_BYTES * shape[0] * shape[1], f"{shape[1]:,} components of {shape[0]:,} examples")
    train = np.empty(shape)
    for rows in slices(gram.order, _PROJECTED_ROWS):
        np.matmul(gram.block(gram.uniform, rows, landmarks), coef, out=train[rows])
    squares, trace = np.einsum("is,is->s", train, train), float(gram.diagonal(gram.uniform).sum())
    kept = kept_count(squares, trace, r_a, count)
    return Projection(
        train=np.ascontiguousarray(train[:, :kept]),
        coef=coef[:, :kept],
        offset=np.zeros(kept),
        r_t=held_share(squares[:kept], trace),
        support=landmarks,
    )


def _principal_axes(factor: "_PivotedCholesky", r_a: float, count: int | None, *, settle: bool) -> Eigenpairs | None:
    """Add landmarks until the leading axes are close to the exact ones, and return the S of them that are kept.

    If that takes too many landmarks, the result is None, or with ``settle`` the best that they give.
    """
    most = factor.order // _EXAMPLES_PER_LANDMARK
    if count is not None:
        most = min(most, max(_MAX_LANDMARKS, _MAX_LANDMARKS_PER_COMPONENT * count))
    goal = factor.trace * (_FIRST_RESIDUAL_SHARE * (1 - r_a) if count is None else 1)
    if factor.order <= EXACT_ORDER:
        goal = min(goal, _NEARLY_EXACT * factor.trace)
    while True:
        reached = factor.extend(goal, least=2 * (count or 1), most=most, hopeful=settle)
        if not reached and not (settle and len(factor.landmarks)):
            return None
        pairs = factor.eigenpairs()
        kept = kept_count(pairs.values, factor.trace, r_a, count)
        shortfall, allowed = factor.residual / len(factor.landmarks), _SHORTFALL * pairs.values[kept - 1]
        fewest = kept_count(pairs.values + shortfall, factor.trace, r_a, count)
        if not reached or (shortfall <= allowed and (count or 0) <= kept <= (1 + _SHORTFALL) * fewest):
            return Eigenpairs(values=pairs.values[:kept], vectors=pairs.vectors[:, :kept])
        goal = factor.residual * min(_NEXT_RESIDUAL_SHARE, np.sqrt(allowed / shortfall))


class _PivotedCholesky:
    """A growing factor of the mean kernel on some of the training examples, which is about ``columns.T @ columns``.

    Attributes:
        order, trace: Those of the kernel on these examples.
    """

    def __init__(self, gram: Gram, rows: Ints | slice) -> None:
        self._gram, self._rows, self._positions = gram, rows, np.arange(gram.order)[rows]
        self._residuals = np.maximum(gram.diagonal(gram.uniform)[rows], 0)
        self.order, self.trace = len(self._residuals), float(self._residuals.sum())
        self._pivots = np.empty(0, dtype=np.intp)
        self._storage = np.empty((0, self.order))
        self._products = np.empty((0, 0))
        self._random = np.random.default_rng(0)

    @property
    def columns(self) -> Floats:
        """The factor, transposed: a row for each landmark."""
        return self._storage[: len(self._pivots)]

    @property
    def landmarks(self) -> Ints:
        """Their positions in the training set."""
        return self._positions[self._pivots]

    @property
    def residual(self) -> float:
        return float(self._residuals.sum())

    def extend(self, goal: float, *, least: int, most: int, hopeful: bool) -> bool:
        """Add landmarks until there are ``least`` and the residual is at most ``goal``, and say whether that was so.

        It stops at about ``most``. Unless ``hopeful``, it stops as soon as the goal is plainly out of reach.
        """
        while self.residual > goal or len(self._pivots) < least:
            before, size = self.residual, len(self._pivots)
            if size >= most or before <= _LEAST_RESIDUAL * self.trace:
                return False
            if not (added := self._add_block()):
                return False
            # Later landmarks remove less than the last did, so this overestimates what they can do.
            if not hopeful and before - (before - self.residual) * (most - size + _BLOCK) / added > goal:
                return False
        return True

    def eigenpairs(self) -> Eigenpairs:
        """The principal axes of the examples within the landmarks' span."""
        known, columns = len(self._products), self.columns
        products = np.empty((len(columns), len(columns)))
        products[:known, :known] = self._products
        products[known:, :known] = columns[known:] @ columns[:known].T
        products[known:, known:] = columns[known:] @ columns[known:].T
        self._products = products  # only its lower triangle is filled and read
        pairs = linalg.eigh(products, lower=True, check_finite=False, driver="evd")
        return Eigenpairs.above_rounding(*pairs, order=self.order, mean_diagonal=self.trace / self.order)

    def coef(self, axes: Floats) -> Floats:
        """The matrix that takes an example's kernel values at the landmarks to its coordinates on ``axes``."""
        return linalg.solve_triangular(self.columns[:, self._pivots], axes, check_finite=False)

    def _add_block(self) -> int:
        """Draw landmarks in proportion to the examples' residuals, add their columns, and return their number."""
        drawn = np.unique(self._random.choice(self.order, _BLOCK, p=self._residuals / self.residual))
        known, positions = self.columns[:, drawn], self._positions[drawn]
        square = self._gram.block(self._gram.uniform, positions, positions) - known.T @ known
        scales, least_pivot = 1 - _TIE_BREAK * np.arange(len(drawn)), _LEAST_PIVOT * self.residual / self.order
        root, order, rank, _ = lapack.dpstrf(square * np.outer(scales, scales), tol=least_pivot, lower=True)
        if not rank:
            return 0
        chosen = order[:rank] - 1  # LAPACK counts from 1
        root = root[:rank, :rank] / scales[chosen, None]
        size = len(self._pivots)
        self._reserve(size + rank)
        new = self._storage[size : size + rank]
        new[:] = self._gram.block(self._gram.uniform, positions[chosen], self._rows)
        # The transposes are in Fortran's order, so BLAS works in place.
        if size:
            blas.dgemm(-1.0, self.columns.T, known[:, chosen], beta=1.0, c=new.T, overwrite_c=True)
        blas.dtrsm(1.0, root, new.T, side=1, lower=True, trans_a=True, overwrite_b=True)
        self._pivots = np.concatenate([self._pivots, drawn[chosen]])
        self._residuals = np.maximum(self._residuals - np.einsum("ri,ri->i", new, new), 0)
        self._residuals[self._pivots] = 0
        return int(rank)

    def _reserve(self, size: int) -> None:
        """Make room for ``size`` columns, and for as many again. Memory that is never touched costs nothing."""
        if size > len(self._storage):
            what = f"finding {size:,} components of {self.order:,} examples"
            memory.require(2 * memory.FLOAT_BYTES * size * self.order, what)  # the old columns and their copy
            storage = np.empty((max(2 * size, _FIRST_ROOM), self.order))
            storage[: len(self._pivots)] = self.columns
            self._storage = storage
