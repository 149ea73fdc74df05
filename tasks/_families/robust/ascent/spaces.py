"""The examples as coordinate ascent needs them: by coordinates, and by the remainders that those leave out.

Dense features are their own coordinates. With sparse features or a kernel, the coordinates are those in the span of
the classes' *sums* v, which add up the examples by their signed multipliers. The best weights lie in that span.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.blas import sgemm

from marginbench.tasks._common import memory
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.robust.ascent.steps import Remainders
from marginbench.tasks._families.robust.kernel_rows import KernelRows
from marginbench.tasks._kernels.pairwise import squared_norms

# The most examples in a kernel's working set, whose block then takes 400 MB.
_MOST_KERNEL_EXAMPLES = 10_000
# A direction in which the sums have less than this share of their squared length is scaled as if it had so much.
_LEAST_EIGENVALUE = 1e-10


class Frame(NamedTuple):
    """Orthonormal axes, and an origin amid the examples.

    Attributes:
        coordinates, sums: Those of the examples, and of the classes' sums.
        imbalance: Each class's total of signed multipliers.
        squares: Each example's squared distance from the origin, its remainder included.
        axes: The coefficients of the support vectors in each axis; None if the axes are the features.
    """

    coordinates: Floats
    sums: Floats
    imbalance: Floats
    squares: Floats
    axes: Floats | None = None


class ExampleSpace(ABC):
    """The training examples as points with an inner product.

    Attributes:
        most_examples: The most that one round may work on.
    """

    most_examples = np.iinfo(int).max

    @abstractmethod
    def frame(self, support: Ints, signed_alpha: Floats, changed: Ints) -> Frame:
        """The frame for the signed multipliers. Since the last call, only those of the ``changed`` examples have."""

    def remainders(self, examples: Ints) -> Remainders:
        """What the latest frame leaves out of those examples."""
        return Remainders()


class DenseSpace(ExampleSpace):
    def __init__(self, features: Floats) -> None:
        self._centred = np.subtract(features, features.mean(axis=0), dtype=float, order="C")
        self._squares = squared_norms(self._centred)

    def frame(self, support: Ints, signed_alpha: Floats, changed: Ints) -> Frame:
        signed = signed_alpha.take(support, axis=0)
        return Frame(self._centred, signed.T @ self._centred.take(support, axis=0), signed.sum(axis=0), self._squares)


class _SpanSpace(ExampleSpace):
    """Its frames span the classes' sums, about the mean of the support vectors. K is the matrix of inner products."""

    def __init__(self, diagonal: Floats, classes: int) -> None:
        self._diagonal = diagonal
        # The signed multipliers, with a last column that marks the support vectors; and the transpose of K times that.
        self._table, self._products = np.zeros((len(diagonal), classes + 1)), np.zeros((classes + 1, len(diagonal)))

    def frame(self, support: Ints, signed_alpha: Floats, changed: Ints) -> Frame:
        count, table, products = len(support), self._table, self._products
        marks = np.zeros((len(table), 1))
        marks[support] = 1
        rows = np.concatenate([signed_alpha.take(changed, axis=0), marks[changed]], axis=1)
        self._add_product(changed, rows - table.take(changed, axis=0), products)
        table[changed] = rows

        # A sum about the mean is the signed multipliers' sum, less their total times the mean.
        imbalance = marks[:, 0] @ signed_alpha
        to_sums = np.concatenate([np.eye(len(imbalance)), imbalance[None] / -count])
        coef, at_mean = table.take(support, axis=0) @ to_sums, products @ marks[:, 0] / count
        centred = products - at_mean[:, None]
        inner = to_sums.T @ (centred.take(support, axis=1) @ coef)
        values, vectors = np.linalg.eigh(np.where(np.isfinite(inner), inner, 0))
        roots = np.sqrt(np.maximum(np.abs(values), _LEAST_EIGENVALUE * np.abs(values).sum() + np.finfo(float).tiny))
        self._coordinates = centred.T @ (to_sums @ (vectors / roots))
        # About the mean, the inner product of examples p and q is K[p, q] - leans[p] - leans[q].
        self._leans = (products[-1] - at_mean[-1] / 2) / count
        squares = self._diagonal - 2 * self._leans
        return Frame(self._coordinates, vectors * roots, imbalance, squares, coef @ (vectors / roots))

    @abstractmethod
    def _add_product(self, examples: Ints, coef: Floats, out: Floats) -> None:
        """Add ``(K[:, examples] @ coef).T`` to ``out``."""


class SparseSpace(_SpanSpace):
    """Sparse features. Time and memory are linear in their non-zeros."""

    def __init__(self, features: sparse.csr_array, classes: int) -> None:
        used = np.bincount(features.indices, minlength=features.shape[1]) > 0  # an epoch passes over every column
        self._features = features[:, used]
        super().__init__(squared_norms(self._features), classes)

    def remainders(self, examples: Ints) -> Remainders:
        rows, (count, extra) = self._features[examples], (len(examples), len(self._products) + 1)
        # Further columns take the coordinates and the leans out of the rows' inner products.
        coordinates, leans, ones = self._coordinates[examples], self._leans[examples, None], np.ones((count, 1))
        held = -np.hstack([coordinates, leans, ones]), np.hstack([coordinates, ones, leans])
        ends = np.repeat(rows.indptr[1:], extra)
        columns = np.insert(rows.indices.astype(np.uint32), ends, np.tile(rows.shape[1] + np.arange(extra), count))
        values = np.array([np.insert(rows.data, ends, each.ravel()) for each in held], np.float32)
        starts = rows.indptr + extra * np.arange(count + 1)
        return Remainders(rows.shape[1] + extra, starts=starts, columns=columns, values=values)

    def _add_product(self, examples: Ints, coef: Floats, out: Floats) -> None:
        out += (self._features @ (self._features[examples].T @ coef)).T


class KernelSpace(_SpanSpace):
    """The feature space of a mean kernel."""

    def __init__(self, kernel: KernelRows, classes: int) -> None:
        super().__init__(kernel.gram.diagonal(kernel.gram.uniform), classes)
        # The block takes at most half as much memory as the kernel's rows may.
        self.most_examples = min(_MOST_KERNEL_EXAMPLES, math.isqrt(int(memory.storable()) // memory.FLOAT_BYTES))
        self._kernel, self._block = kernel, np.empty(min(kernel.gram.order, self.most_examples) ** 2, np.float32)

    def remainders(self, examples: Ints) -> Remainders:
        count, coordinates = len(examples), self._coordinates.take(examples, axis=0).astype(np.float32).T
        block = self._block[: count**2].reshape(count, count)
        if count:
            self._kernel.fill_centred(examples, self._leans[examples], block)
            # The transposes are in Fortran's order, so BLAS works in place.
            sgemm(-1.0, coordinates, coordinates, beta=1.0, c=block.T, trans_a=True, overwrite_c=True)
        return Remainders(count, block=block)

    def _add_product(self, examples: Ints, coef: Floats, out: Floats) -> None:
        self._kernel.add_product(examples, coef, out)
