"""A kernel's leading principal components: exact, or by subspace iteration. ``spectrum.py`` defines S, R_a and R_t."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg
from scipy.linalg import blas

from marginbench.tasks._common import memory
from marginbench.tasks._common.factorisations import eigh_in_place
from marginbench.tasks._common.stopwatch import cached
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._kernels.gram import Gram
from marginbench.tasks._kernels.linear import explicit_features
from marginbench.tasks._kernels.spectrum import held_share, kept_count, rounding_level

# The sizes below are practical choices, not derived ones. Changing one can change results.
# Up to this many examples, a full eigendecomposition takes under a second.
EXACT_ORDER = 2000
# Subspace iteration multiplies by the kernel this often. It has this many vectors for each component, and at least so
# many in all. With more than one for this many examples, it saves little on a full decomposition.
_PRODUCTS, _VECTORS_PER_COMPONENT, _LEAST_VECTORS, _EXAMPLES_PER_VECTOR = 3, 3, 64, 4
# Above this R_a, a kernel that needs many landmarks needs too many components for subspace iteration as well.
MOST_ITERATED_SHARE = 0.9


@dataclass(frozen=True, kw_only=True, eq=False)
class Projection:
    """An orthogonal projection of feature space: an example's components are ``kernel row @ coef - offset``.

    Attributes:
        train: The training examples' components, shape (n, S).
        r_t: The share of the kernel's trace that they hold.
        basis_size: The size of the iterated subspace that they came from, if they did.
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
    """The principal axes of a weighted sum of a set's kernels, about the origin or with ``center`` about the mean.

    Each method gives ``count`` components, or else the fewest that hold the share ``r_a``; at most the rank.
    """

    def __init__(self, gram: Gram, weights: Floats, *, center: bool) -> None:
        self.gram, self.weights, self._center, self.order = gram, weights, center, gram.order
        self.diagonal = gram.diagonal(weights)
        # The row means that centring subtracts from the kernel.
        self._means = gram.product(weights, np.full((self.order, 1), center / self.order))[:, 0]
        self.trace = float(self.diagonal.sum() - self._means.sum())
        self._exact: tuple[Floats, Floats] | None = None

    @property
    def nbytes(self) -> int:
        return self._exact[1].nbytes if self._exact else 0

    def exact(self, r_a: float, count: int | None) -> Projection:
        """From all the eigenvectors, which are kept for the next request."""
        return self._from_eigenpairs(*cached(self, "_exact", self._all_eigenpairs), r_a, count)

    def from_features(self, r_a: float, count: int | None, *, exact: bool) -> Projection | None:
        """For a linear kernel with fewer features than examples, which is exact and quick; else None.

        With the features F, the kernel F F' has the left singular vectors of F. Finding them from F'F would be quicker,
        but would lose twice as many digits when the features lie far from 0.
        """
        if (features := explicit_features(self.gram, self.weights, any_size=exact or count is None)) is None:
            return None
        vectors, roots, _ = linalg.svd(self._about_mean(features), full_matrices=False, check_finite=False)
        return self._from_eigenpairs(*self._above_rounding(roots[::-1] ** 2, vectors[:, ::-1]), r_a, count)

    def by_iteration(self, r_a: float, count: int | None) -> Projection | None:
        """From K^q B for a random block B, whose span holds K's leading axes; None if ``exact`` would be as quick."""
        if count is None and r_a > MOST_ITERATED_SHARE:
            return None
        size, matrix = max(_VECTORS_PER_COMPONENT * (count or 0), _LEAST_VECTORS), None
        while self.order > max(EXACT_ORDER, _EXAMPLES_PER_VECTOR * size):
            # The basis, its image and the examples' coordinates.
            what = f"finding {size:,} components of {self.order:,} examples"
            memory.require(3 * memory.FLOAT_BYTES * self.order * size, what)
            is_linear = all(member.raw.is_linear for member in self.gram.members)  # its products need no matrix
            if matrix is None and not is_linear and memory.may_store(memory.FLOAT_BYTES * self.order**2):
                matrix = self.gram.matrix(self.weights)
            image = np.random.default_rng(size).standard_normal((self.order, size))
            for _ in range(_PRODUCTS):
                basis = linalg.qr(self._about_mean(image), mode="economic", check_finite=False)[0]
                image = self.gram.product(self.weights, basis) if matrix is None else times(matrix, basis)
            # basis @ whitening is orthonormal in feature space, so any rotation of it is an orthogonal projection.
            squares, vectors = self._above_rounding(*linalg.eigh(times(basis.T, image), driver="evd"))
            coordinates = times(image, whitening := vectors / np.sqrt(squares))
            values, axes = self.principal_axes(coordinates)
            needed = kept = kept_count(values, self.trace, r_a, count)
            if count is None and len(values) == size:  # the eigenvalues that follow are about the last at most
                needed += max(int((r_a * self.trace - values.sum()) / values[-1]), 0)
            if _VECTORS_PER_COMPONENT * needed <= size or len(values) < size:
                train, coef = times(coordinates, axes[:, :kept]), times(basis, whitening @ axes[:, :kept])
                return self.projection(train, coef, r_a, count, basis_size=size)
            size = (_VECTORS_PER_COMPONENT + 1) * needed
        return None

    def principal_axes(self, coordinates: Floats) -> tuple[Floats, Floats]:
        """The eigenvalues and the axes, as columns, of examples that have these coordinates in an orthonormal basis."""
        if not coordinates.size:
            return np.empty(0), np.empty((0, 0))
        products = blas.dsyrk(1.0, self._about_mean(coordinates), trans=True, lower=True)
        return self._above_rounding(*eigh_in_place(products))

    def projection(self, train: Floats, coef: Floats, r_a: float, count: int | None, **source: Any) -> Projection:
        """As many as are asked for of the components ``train``, which are the kernel times ``coef``."""
        train = self._about_mean(train)
        squares = np.einsum("is,is->s", train, train)
        kept = kept_count(squares, self.trace, r_a, count)
        train, coef, r_t = np.ascontiguousarray(train[:, :kept]), coef[:, :kept], held_share(squares[:kept], self.trace)
        offset = self._means[source.get("support", slice(None))] @ coef
        return Projection(train=train, coef=coef, offset=offset, r_t=r_t, **source)

    def _all_eigenpairs(self) -> tuple[Floats, Floats]:
        # The matrix, which becomes the eigenvectors, and LAPACK's workspace of twice its size.
        memory.require(3 * memory.FLOAT_BYTES * self.order**2, f"finding all components of {self.order:,} examples")
        matrix = self.gram.matrix(self.weights)
        matrix = centred(matrix) if self._center else matrix
        return self._above_rounding(*eigh_in_place(matrix.T))

    def _from_eigenpairs(self, values: Floats, vectors: Floats, r_a: float, count: int | None) -> Projection:
        roots = np.sqrt(values[: kept_count(values, self.trace, r_a, count)])
        vectors = vectors[:, : len(roots)]
        return self.projection(vectors * roots, self._about_mean(vectors / roots), r_a, count)

    def _about_mean(self, rows: Floats) -> Floats:
        return rows - rows.mean(axis=0) if self._center else rows

    def _above_rounding(self, values: Floats, vectors: Floats) -> tuple[Floats, Floats]:
        """The result of ``eigh`` in decreasing order, without the eigenvalues that are only rounding."""
        rank = np.count_nonzero(values > rounding_level(self.order, values.max(initial=0), self.diagonal.mean()))
        return values[::-1][:rank], vectors[:, ::-1][:, :rank]


def times(left: Floats, right: Floats) -> Floats:
    """``left @ right`` in C order by SciPy's BLAS, which keeps its threads during a fit. ``left`` is not copied."""
    by_rows = left.flags.c_contiguous
    return blas.dgemm(1.0, right.T, left.T if by_rows else left, trans_b=not by_rows).T


def approximation(projections: list[Projection]) -> str:
    """The text of a result's ``approximation`` column, which is empty if the components are exact."""
    if landmarks := [len(projection.support) for projection in projections if projection.support is not None]:
        return f"components from a randomly pivoted Cholesky factor of {max(landmarks)} columns"
    sizes = [projection.basis_size for projection in projections if projection.basis_size is not None]
    return f"components from randomised subspace iteration on {max(sizes)} vectors" if sizes else ""
