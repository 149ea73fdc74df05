"""A kernel's leading components: exact for few examples, and from a block Krylov space for many."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from marginbench.tasks._common import memory
from marginbench.tasks._common.types import Floats
from marginbench.tasks._kernels.gram import Gram

EXACT_ORDER = 2000
STORED_BYTES = 1e9
_BLOCK = 96
# The Krylov space is large enough once a step keeps S and adds less than this to R_t. What then remains is far less.
_SETTLED = 1e-4


@dataclass(frozen=True, kw_only=True, eq=False)
class Projection:
    """An orthogonal projection of feature space: an example's components are ``kernel row @ coef - offset``.

    Attributes:
        train: The training examples' components, shape (n, S).
        r_t: The share of the kernel's trace that they hold.
        basis_size: The size of the Krylov space that they came from; None if they are exact.
    """

    train: Floats
    coef: Floats
    offset: Floats
    r_t: float
    basis_size: int | None


@dataclass(frozen=True, kw_only=True, eq=False)
class _Spectrum:
    """Eigenvalues above rounding, falling, with their vectors: as they are, or as coordinates in the Krylov basis."""

    values: Floats
    vectors: Floats


def may_store(size: float) -> bool:
    """Whether that many bytes of kernel values are better kept than computed again."""
    return size <= min(STORED_BYTES, memory.limit() / 4)


def centred(matrix: Floats) -> Floats:
    """The kernel of the same examples about their mean in feature space, in place."""
    matrix -= matrix.mean(axis=0)
    matrix -= matrix.mean(axis=1, keepdims=True)
    return matrix


def rounding_level(order: int, largest: float, mean_diagonal: float) -> float:
    """n * eps * lambda_1. Centring can shrink lambda_1 but not the entries' errors, hence the uncentred diagonal."""
    return order * float(np.finfo(float).eps) * max(largest, mean_diagonal)


class Eigenbasis:
    """The eigenvectors of a weighted sum of a set's kernels, computed as far as they are asked for, and kept.

    The Krylov spaces are one fixed nested sequence, and a request takes the first that settles it. So the answer is
    the same whatever was asked before.
    """

    def __init__(self, gram: Gram, weights: Floats, *, center: bool) -> None:
        self._gram, self._weights, self._center = gram, weights, center
        self._order = gram.order
        self._exact: _Spectrum | None = None
        self._ritz: dict[int, _Spectrum] = {}
        self._basis = self._image = np.empty((self._order, 0))
        # Only for the length of one request.
        self._matrix: Floats | None = None
        self._means: Floats | None = None

    @property
    def nbytes(self) -> int:
        spectra = [*self._ritz.values(), *filter(None, [self._exact])]
        return self._basis.nbytes + self._image.nbytes + sum(spectrum.vectors.nbytes for spectrum in spectra)

    def leading(self, r_a: float, count: int | None) -> Projection:
        """``count`` components, or else the fewest that hold the share ``r_a`` of the trace; at most the rank."""
        try:
            return self._from_krylov(r_a, count) or self._from_exact(r_a, count)
        finally:
            self._matrix = None

    def _from_exact(self, r_a: float, count: int | None) -> Projection:
        if self._exact is None:
            # The matrix, which becomes the eigenvectors, and LAPACK's workspace of twice its size.
            memory.require(24 * self._order**2, f"finding all components of {self._order:,} examples")
            matrix = self._stored()
            self._row_means()
            matrix = centred(matrix) if self._center else matrix
            self._exact = self._spectrum(*linalg.eigh(matrix.T, overwrite_a=True, check_finite=False, driver="evd"))
        kept = self._kept(self._exact, r_a, count)
        vectors, roots = self._exact.vectors[:, :kept], np.sqrt(self._exact.values[:kept])
        return self._projection(vectors * roots, vectors / roots, self._share(self._exact, kept), None)

    def _from_krylov(self, r_a: float, count: int | None) -> Projection | None:
        """None if a full decomposition is the better way."""
        # All components are cheap only at a low rank.
        largest = self._order // 3 if r_a < 1 or count is not None else 6 * _BLOCK
        if self._order <= EXACT_ORDER or (count or 0) > largest / 2:
            return None
        last_size, last_kept, last_share = 0, -1, 0.0
        for size in _sizes(largest):
            spectrum = self._ritz_spectrum(size)
            kept = self._kept(spectrum, r_a, count)
            share = self._share(spectrum, kept)
            if kept == last_kept and share - last_share < _SETTLED:
                vectors = spectrum.vectors[:, :kept]
                return self._projection(self._image[:, :size] @ vectors, self._basis[:, :size] @ vectors, share, size)
            # Later vectors add less than these did, so this is about the most that the largest space could hold.
            reachable = share + max(share - last_share, 0) * (largest - size) / (size - last_size)
            if count is None and last_size and reachable < r_a - _SETTLED:
                break
            last_size, last_kept, last_share = size, kept, share
        return None

    def _ritz_spectrum(self, size: int) -> _Spectrum:
        """The principal axes of the examples within the part of feature space that the basis spans."""
        if size not in self._ritz:
            memory.require(24 * self._order * size, f"finding {size:,} components of {self._order:,} examples")
            while self._basis.shape[1] < size:
                self._extend()
            basis, image = self._basis[:, :size], self._image[:, :size]
            inner = self._spectrum(*linalg.eigh(basis.T @ image, driver="evd"))
            # basis @ whitening is orthonormal in feature space, so any rotation of it is an orthogonal projection.
            whitening = inner.vectors / np.sqrt(inner.values)
            coordinates = image @ whitening
            axes = self._spectrum(*np.linalg.eigh(coordinates.T @ coordinates))
            self._ritz[size] = _Spectrum(values=axes.values, vectors=whitening @ axes.vectors)
        return self._ritz[size]

    def _extend(self) -> None:
        block = np.random.default_rng(self._basis.shape[1]).standard_normal((self._order, _BLOCK))
        if self._basis.size:
            # A trace of noise keeps the block independent once the kernel's range is used up.
            latest = self._image[:, -_BLOCK:]
            block = latest + block * 1e-12 * (np.abs(latest).max() or 1)
        for _ in range(2):
            block -= self._basis @ (self._basis.T @ block)
            block = linalg.qr(block, mode="economic", overwrite_a=True, check_finite=False)[0]
        image = self._product(block - block.mean(axis=0) if self._center else block)
        if self._center:
            image -= image.mean(axis=0)
        self._basis, self._image = np.hstack([self._basis, block]), np.hstack([self._image, image])

    def _product(self, vectors: Floats) -> Floats:
        if may_store(8 * self._order**2):
            return self._stored() @ vectors
        return self._gram.product(self._weights, vectors)

    def _stored(self) -> Floats:
        if self._matrix is None:
            self._matrix = self._gram.matrix(self._weights)
        return self._matrix

    def _row_means(self) -> Floats:
        """What centring takes from each kernel row; zeros without it."""
        if self._means is None:
            shares = np.full((self._order, 1), 1 / self._order)
            self._means = self._product(shares)[:, 0] if self._center else np.zeros(self._order)
        return self._means

    def _mean_diagonal(self) -> float:
        chosen = np.flatnonzero(self._weights).tolist()
        return float(sum(self._weights[k] * self._gram.diagonal(k).mean() for k in chosen))

    def _trace(self) -> float:
        return self._order * self._mean_diagonal() - float(self._row_means().sum())

    def _spectrum(self, values: Floats, vectors: Floats) -> _Spectrum:
        level = rounding_level(self._order, values.max(initial=0), self._mean_diagonal())
        rank = np.count_nonzero(values > level)
        return _Spectrum(values=values[::-1][:rank], vectors=vectors[:, ::-1][:, :rank])

    def _kept(self, spectrum: _Spectrum, r_a: float, count: int | None) -> int:
        if count is None and r_a < 1:
            # The slack lets a share that equals r_a but for rounding reach it.
            count = int(np.searchsorted(np.cumsum(spectrum.values), (r_a - 1e-12) * self._trace())) + 1
        return len(spectrum.values[:count])

    def _share(self, spectrum: _Spectrum, kept: int) -> float:
        held = float(spectrum.values[:kept].sum())
        # Rounded, so that all the components hold 1 and not 0.9999999999999997.
        return round(held / max(held, self._trace()), 12) if kept else 1.0

    def _projection(self, train: Floats, coef: Floats, r_t: float, basis_size: int | None) -> Projection:
        if self._center:
            coef = coef - coef.mean(axis=0)
        train = np.ascontiguousarray(train)
        return Projection(train=train, coef=coef, offset=self._row_means() @ coef, r_t=r_t, basis_size=basis_size)


def approximation(projections: list[Projection]) -> str:
    """What a result's row says of these components: nothing if they are exact."""
    sizes = [projection.basis_size for projection in projections if projection.basis_size is not None]
    return f"components from a randomised block Krylov space of {max(sizes)} vectors" if sizes else ""


def _sizes(largest: int) -> Iterator[int]:
    """The sizes at which the Krylov space is examined. They spread out, since each costs two eigendecompositions."""
    blocks = 1
    while blocks * _BLOCK <= largest:
        yield blocks * _BLOCK
        blocks += 1 + blocks // 6
