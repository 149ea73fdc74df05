"""The examples as coordinate ascent needs them: by coordinates, and by the remainders that those leave out.

Dense features are their own coordinates. With sparse features or a kernel, the coordinates are those in the span of
the classes' *sums* v, which add up the examples by their signed multipliers. The best weights lie in that span.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.blas import sgemm

from marginbench.tasks._common import memory
from marginbench.tasks._common.jit import in_threads, jit, thread_parts
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.robust.ascent.steps import Remainders, Singles
from marginbench.tasks._kernels.gram import Gram, spread_rows
from marginbench.tasks._kernels.pairwise import squared_norms

_SINGLE_BYTES = 4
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
    def frame(self, support: Ints, signed_alpha: Floats, changed: Ints | None) -> Frame:
        """The frame for the multipliers, of which only those of the ``changed`` examples differ from the last call's.

        If that is None, it is computed afresh and with no kernel value rounded.
        """

    def remainders(self, examples: Ints) -> Remainders:
        """What the latest frame leaves out of those examples."""
        return Remainders()


class DenseSpace(ExampleSpace):
    def __init__(self, features: Floats) -> None:
        self._centred = np.subtract(features, features.mean(axis=0), dtype=float, order="C")
        self._squares = squared_norms(self._centred)

    def frame(self, support: Ints, signed_alpha: Floats, changed: Ints | None) -> Frame:
        signed = signed_alpha.take(support, axis=0)
        return Frame(self._centred, signed.T @ self._centred.take(support, axis=0), signed.sum(axis=0), self._squares)


class _SpanSpace(ExampleSpace):
    """Its frames span the classes' sums, about the mean of the support vectors. K is the matrix of inner products."""

    def __init__(self, diagonal: Floats, classes: int) -> None:
        self._diagonal = diagonal
        # The signed multipliers, with a last column that marks the support vectors; and the transpose of K times that.
        self._table, self._products = np.zeros((len(diagonal), classes + 1)), np.zeros((classes + 1, len(diagonal)))

    def frame(self, support: Ints, signed_alpha: Floats, changed: Ints | None) -> Frame:
        count, table, products = len(support), self._table, self._products
        if exact := changed is None:
            table[:], products[:] = 0, 0
        changed = support if changed is None else changed
        marks = np.zeros((len(table), 1))
        marks[support] = 1
        rows = np.concatenate([signed_alpha.take(changed, axis=0), marks[changed]], axis=1)
        self._add_product(changed, rows - table.take(changed, axis=0), products, exact=exact)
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

    def _held(self, examples: Ints) -> Singles:
        """Two matrices, of which the first times the second's transpose turns K into the remainders' products."""
        held = np.ones((2, len(examples), self._coordinates.shape[1] + 2), np.float32)
        held[:, :, :-2] = self._coordinates.take(examples, axis=0)
        held[0, :, -2] = held[1, :, -1] = self._leans[examples]
        held[0] *= -1
        return held

    @abstractmethod
    def _add_product(self, examples: Ints, coef: Floats, out: Floats, *, exact: bool) -> None:
        """Add ``(K[:, examples] @ coef).T`` to ``out``."""


class SparseSpace(_SpanSpace):
    """Sparse features. Time and memory are linear in their non-zeros."""

    def __init__(self, features: sparse.csr_array, classes: int) -> None:
        used = np.bincount(features.indices, minlength=features.shape[1]) > 0  # an epoch passes over every column
        self._features = features[:, used]
        super().__init__(squared_norms(self._features), classes)

    def remainders(self, examples: Ints) -> Remainders:
        rows, held = self._features[examples], self._held(examples)
        count, extra = held.shape[1:]
        ends = np.repeat(rows.indptr[1:], extra)
        columns = np.insert(rows.indices.astype(np.intp), ends, np.tile(rows.shape[1] + np.arange(extra), count))
        values = np.array([np.insert(rows.data, ends, each.ravel()) for each in held], np.float32)
        starts = rows.indptr + extra * np.arange(count + 1)
        return Remainders(rows.shape[1] + extra, starts=starts, columns=columns, values=values)

    def _add_product(self, examples: Ints, coef: Floats, out: Floats, *, exact: bool) -> None:
        out += (self._features @ (self._features[examples].T @ coef)).T


class KernelSpace(_SpanSpace):
    """The feature space of a mean kernel.

    An example's row of the kernel is computed when it first works, and is kept while all such rows fit in memory.
    """

    most_examples = _MOST_KERNEL_EXAMPLES

    def __init__(self, gram: Gram, classes: int) -> None:
        super().__init__(gram.diagonal(gram.uniform), classes)
        room = int(memory.storable() / (_SINGLE_BYTES * gram.order))
        self._kept = np.empty((min(room, gram.order), gram.order), np.float32)  # untouched memory costs nothing
        self._gram, self._places, self._count = gram, np.full(gram.order, -1), 0
        self._block = np.empty(min(gram.order, self.most_examples) ** 2, np.float32)

    def remainders(self, examples: Ints) -> Remainders:
        count = len(examples)
        memory.require(_SINGLE_BYTES * count**2, f"the kernel on {count:,} support vectors")
        block = self._block[: count**2].reshape(count, count)
        if (places := self._kept_places(examples)) is None:
            self._gram.block(self._gram.uniform, examples, examples, out=block)
        else:
            parts = thread_parts(count, block.size)
            in_threads(lambda part: _gather(self._kept, places[part], examples, block[part]), parts, work=block.size)
        left, right = self._held(examples)
        sgemm(1.0, left.T, right.T, beta=1.0, c=block.T, trans_a=True, overwrite_c=True)  # .T is in Fortran's order
        return Remainders(count, block=block)

    def _add_product(self, examples: Ints, coef: Floats, out: Floats, *, exact: bool) -> None:
        if exact or (places := self._kept_places(examples)) is None:
            out += self._gram.product(self._gram.uniform, spread_rows(coef, examples, self._gram.order)).T
        else:
            parts = thread_parts(self._gram.order, work := len(examples) * self._gram.order)
            in_threads(lambda part: _add_rows(self._kept, places, coef, part.start, part.stop, out), parts, work=work)

    def _kept_places(self, examples: Ints) -> Ints | None:
        """Where those examples' rows are kept, computing any that are new; None if there is no room for them."""
        new = examples[self._places[examples] < 0]
        if (count := self._count + len(new)) > len(self._kept):
            return None
        if len(new):
            self._gram.block(self._gram.uniform, new, slice(None), out=self._kept[self._count : count])
            self._places[new], self._count = np.arange(self._count, count), count
        return self._places[examples]


def space_of(gram: Gram, classes: int) -> ExampleSpace:
    """The mean kernel's feature space. For linear kernels on sparse rows it has those rows, less any shift."""
    rows = [getattr(member.raw.train, "rows", member.raw.train) for member in gram.members]
    if all(member.spec.type == "linear" and not member.cosine for member in gram.members) and sparse.issparse(rows[0]):
        roots = np.sqrt(gram.uniform * gram.scales())
        scaled = [root * each for root, each in zip(roots, rows, strict=True)]
        return SparseSpace(sparse.hstack(scaled, format="csr"), classes)
    return KernelSpace(gram, classes)


@jit
def _gather(matrix: Singles, rows: Ints, columns: Ints, out: Singles) -> None:
    for a in range(np.uintp(len(rows))):
        row = np.uintp(rows[a])
        for b in range(np.uintp(len(columns))):
            out[a, b] = matrix[row, np.uintp(columns[b])]


@jit
def _add_rows(matrix: Singles, rows: Ints, coef: Floats, start: int, stop: int, out: Floats) -> None:
    """Add ``coef.T @ matrix[rows]`` to those columns of ``out``. Most of ``coef`` is zero, so this beats BLAS."""
    for a in range(np.uintp(len(rows))):
        row = np.uintp(rows[a])
        for u in range(np.uintp(len(out))):
            factor = coef[a, u]
            if factor:
                for q in range(np.uintp(start), np.uintp(stop)):
                    out[u, q] += factor * matrix[row, q]
