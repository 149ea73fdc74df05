"""A kernel's leading principal components: exact for few examples, and from a block Krylov space for many.

``spectrum.py`` defines S, R_a and R_t. The Krylov space is spanned by B, KB, K^2 B, ... for a random block B.
The leading eigenvectors of K soon lie almost within it, and building it needs only products with K.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg

from marginbench.tasks._common import memory
from marginbench.tasks._common.stopwatch import cached
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._kernels.gram import Gram
from marginbench.tasks._kernels.linear import explicit_features
from marginbench.tasks._kernels.spectrum import Eigenpairs, held_share, kept_count

# The sizes and thresholds below are practical choices, not derived ones. Changing one can change results.
# Up to this many examples, a full eigendecomposition takes only seconds.
EXACT_ORDER = 2000
# The vectors added to the Krylov space at a time. Each step may compute the whole kernel, so the block is wide.
_BLOCK = 96
# The Krylov space has at most one vector for this many examples. Past that it saves little on a full decomposition.
_EXAMPLES_PER_VECTOR = 3
# When all components are wanted, a Krylov space pays only if the rank is low, so only this many blocks are tried.
_LOW_RANK_BLOCKS = 6
# Each size that is examined costs two eigendecompositions, so the space grows by about one part in this many between.
_GROWTH_DIVISOR = 6
# The Krylov space is large enough once a step leaves S unchanged and adds less than this to R_t.
_CONVERGED_GAIN = 1e-4
# The relative size of the noise in each new block, which keeps it independent once the kernel's range is spanned.
_BLOCK_NOISE = 1e-12


@dataclass(frozen=True, kw_only=True, eq=False)
class Projection:
    """An orthogonal projection of feature space: an example's components are ``kernel row @ coef - offset``.

    Attributes:
        train: The training examples' components, shape (n, S).
        r_t: The share of the kernel's trace that they hold.
        basis_size: The size of the Krylov space that they came from, if they did.
        support: The training examples that ``coef`` has rows for, if they are the landmarks of ``landmarks.py``.
    """

    train: Floats
    coef: Floats
    offset: Floats
    r_t: float
    basis_size: int | None = None
    support: Ints | None = None


def centred(matrix: Floats) -> Floats:
    """The kernel of the same examples about their mean in feature space, in place."""
    matrix -= matrix.mean(axis=0)
    matrix -= matrix.mean(axis=1, keepdims=True)
    return matrix


class Eigenbasis:
    """The eigenvectors of a weighted sum of a set's kernels, computed as far as they are asked for, and kept.

    The Krylov spaces form one fixed, growing sequence, and a request takes the first one in which it converges. So
    the answer is the same whatever was asked before.
    """

    def __init__(self, gram: Gram, weights: Floats, *, center: bool) -> None:
        self._gram, self._weights, self._center = gram, weights, center
        self._order = gram.order
        self._exact: Eigenpairs | None = None
        self._ritz: dict[int, Eigenpairs] = {}
        # An orthonormal basis of the Krylov space, and the kernel matrix times that basis.
        self._basis = self._image = np.empty((self._order, 0))
        # The kernel matrix is large, so it is dropped at the end of each request.
        self._matrix: Floats | None = None
        self._means: Floats | None = None

    @property
    def nbytes(self) -> int:
        computed = [*self._ritz.values(), *filter(None, [self._exact])]
        return self._basis.nbytes + self._image.nbytes + sum(pairs.vectors.nbytes for pairs in computed)

    def leading(self, r_a: float, count: int | None, *, exact: bool = False) -> Projection:
        """``count`` components, or else the fewest that hold the share ``r_a`` of the trace; at most the rank."""
        try:
            projection = None if exact else self._from_krylov(r_a, count)
            return projection or self._from_pairs(cached(self, "_exact", self._all_pairs), r_a, count)
        finally:
            self._matrix = None

    def from_features(self, r_a: float, count: int | None, *, exact: bool = False) -> Projection | None:
        """The same for a linear kernel with fewer features than examples, which is exact and quick; else None.

        With the features F, the kernel F F' has the left singular vectors of F. Finding them from F'F would be quicker,
        but would lose twice as many digits when the features lie far from 0.
        """
        if (features := explicit_features(self._gram, self._weights, any_size=exact or count is None)) is None:
            return None
        if self._center:
            self._means = features @ features.mean(axis=0)
            features = features - features.mean(axis=0)
        vectors, roots, _ = linalg.svd(features, full_matrices=False, check_finite=False)
        return self._from_pairs(self._above_rounding(roots[::-1] ** 2, vectors[:, ::-1]), r_a, count)

    def _all_pairs(self) -> Eigenpairs:
        # The matrix, which becomes the eigenvectors, and LAPACK's workspace of twice its size.
        memory.require(3 * memory.FLOAT_BYTES * self._order**2, f"finding all components of {self._order:,} examples")
        matrix = self._stored()
        self._row_means()  # cache them now, since the matrix is about to be overwritten
        matrix = centred(matrix) if self._center else matrix
        return self._above_rounding(*linalg.eigh(matrix.T, overwrite_a=True, check_finite=False, driver="evd"))

    def _from_pairs(self, pairs: Eigenpairs, r_a: float, count: int | None) -> Projection:
        kept, share = self._kept(pairs, r_a, count)
        vectors, roots = pairs.vectors[:, :kept], np.sqrt(pairs.values[:kept])
        return self._projection(vectors * roots, vectors / roots, share, None)

    def _from_krylov(self, r_a: float, count: int | None) -> Projection | None:
        """The components from the first Krylov space in which they converge; None if a full decomposition is better."""
        wants_all = r_a >= 1 and count is None
        largest = _LOW_RANK_BLOCKS * _BLOCK if wants_all else self._order // _EXAMPLES_PER_VECTOR
        # To converge, the space needs room for many more vectors than there are components.
        if self._order <= EXACT_ORDER or (count or 0) > largest / 2:
            return None
        last_size, last_kept, last_share = 0, -1, 0.0
        for size in _sizes(largest):
            pairs = cached(self, size, partial(self._ritz_pairs, size), self._ritz)
            kept, share = self._kept(pairs, r_a, count)
            if kept == last_kept and share - last_share < _CONVERGED_GAIN:
                vectors = pairs.vectors[:, :kept]
                return self._projection(self._image[:, :size] @ vectors, self._basis[:, :size] @ vectors, share, size)
            # Give up early if R_a is out of reach. Later vectors add less than the last did, so this overestimates.
            reachable = share + max(share - last_share, 0) * (largest - size) / (size - last_size)
            if count is None and last_size and reachable < r_a - _CONVERGED_GAIN:
                break
            last_size, last_kept, last_share = size, kept, share
        return None

    def _ritz_pairs(self, size: int) -> Eigenpairs:
        """The principal axes of the examples within the part of feature space that ``size`` basis vectors span."""
        # The basis, its image and the examples' coordinates.
        needed = 3 * memory.FLOAT_BYTES * self._order * size
        memory.require(needed, f"finding {size:,} components of {self._order:,} examples")
        while self._basis.shape[1] < size:
            self._extend()
        basis, image = self._basis[:, :size], self._image[:, :size]
        inner = self._above_rounding(*linalg.eigh(basis.T @ image, driver="evd"))
        # basis @ whitening is orthonormal in feature space, so any rotation of it is an orthogonal projection.
        whitening = inner.vectors / np.sqrt(inner.values)
        coordinates = image @ whitening
        axes = self._above_rounding(*np.linalg.eigh(coordinates.T @ coordinates))
        return Eigenpairs(values=axes.values, vectors=whitening @ axes.vectors)

    def _extend(self) -> None:
        """Add a block to the Krylov basis: the kernel times the last block, made orthonormal to all before it."""
        block = np.random.default_rng(self._basis.shape[1]).standard_normal((self._order, _BLOCK))
        if self._basis.size:
            latest = self._image[:, -_BLOCK:]
            block = latest + block * _BLOCK_NOISE * (np.abs(latest).max() or 1)
        for _ in range(2):  # rounding leaves one pass of Gram-Schmidt short of orthogonal
            block -= self._basis @ (self._basis.T @ block)
            block = linalg.qr(block, mode="economic", overwrite_a=True, check_finite=False)[0]
        image = self._product(block - block.mean(axis=0) if self._center else block)
        if self._center:
            image -= image.mean(axis=0)
        self._basis, self._image = np.hstack([self._basis, block]), np.hstack([self._image, image])

    def _product(self, vectors: Floats) -> Floats:
        if memory.may_store(memory.FLOAT_BYTES * self._order**2):
            return self._stored() @ vectors
        return self._gram.product(self._weights, vectors)

    def _stored(self) -> Floats:
        return cached(self, "_matrix", lambda: self._gram.matrix(self._weights))

    def _row_means(self) -> Floats:
        """The row means that centring subtracts from the kernel; zeros if it is not centred."""
        if not self._center:
            return np.zeros(self._order)
        return cached(self, "_means", lambda: self._product(np.full((self._order, 1), 1 / self._order))[:, 0])

    def _mean_diagonal(self) -> float:
        return float(self._gram.diagonal(self._weights).mean())

    def _trace(self) -> float:
        return self._order * self._mean_diagonal() - float(self._row_means().sum())

    def _above_rounding(self, values: Floats, vectors: Floats) -> Eigenpairs:
        return Eigenpairs.above_rounding(values, vectors, order=self._order, mean_diagonal=self._mean_diagonal())

    def _kept(self, pairs: Eigenpairs, r_a: float, count: int | None) -> tuple[int, float]:
        """S and R_t."""
        kept = kept_count(pairs.values, self._trace(), r_a, count)
        return kept, held_share(pairs.values[:kept], self._trace())

    def _projection(self, train: Floats, coef: Floats, r_t: float, basis_size: int | None) -> Projection:
        if self._center:
            coef = coef - coef.mean(axis=0)
        train = np.ascontiguousarray(train)
        return Projection(train=train, coef=coef, offset=self._row_means() @ coef, r_t=r_t, basis_size=basis_size)


def approximation(projections: list[Projection]) -> str:
    """The text of a result's ``approximation`` column, which is empty if the components are exact."""
    if landmarks := [len(projection.support) for projection in projections if projection.support is not None]:
        return f"components from a randomly pivoted Cholesky factor of {max(landmarks)} columns"
    sizes = [projection.basis_size for projection in projections if projection.basis_size is not None]
    return f"components from a randomised block Krylov space of {max(sizes)} vectors" if sizes else ""


def _sizes(largest: int) -> Iterator[int]:
    """The sizes, up to ``largest``, at which the Krylov space is tested for convergence."""
    blocks = 1
    while blocks * _BLOCK <= largest:
        yield blocks * _BLOCK
        blocks += 1 + blocks // _GROWTH_DIVISOR
