"""The examples as coordinate ascent needs them: by their features, dense or sparse, or by their kernel."""

from typing import Protocol

import numpy as np
from scipy import sparse

from marginbench.tasks._common import memory
from marginbench.tasks._common.jit import in_threads, jit, thread_parts
from marginbench.tasks._common.types import Features, Floats, Ints
from marginbench.tasks._families.robust.ascent.steps import DENSE, KERNEL, SPARSE, Singles, StepRows
from marginbench.tasks._kernels.gram import Gram, spread_rows
from marginbench.tasks._kernels.pairwise import squared_norms

_SINGLE_BYTES = 4
# The most examples in a kernel's working set, whose block then takes 400 MB.
_MOST_KERNEL_EXAMPLES = 10_000


class ExampleSpace(Protocol):
    """The training examples as points with an inner product, whose matrix is called K.

    Attributes:
        diagonal: Each example's inner product with itself.
        most_examples: The most that one round may work on.
    """

    diagonal: Floats
    most_examples: int

    def rows(self, examples: Ints) -> StepRows:
        """Those examples, as the steps read them."""

    def add_product(self, examples: Ints, coef: Floats, out: Floats, *, exact: bool = False) -> None:
        """Add ``(K[:, examples] @ coef).T`` to ``out``. Unless ``exact``, K may be rounded to single precision."""


class FeatureSpace:
    """Examples that are given by their features. Time and memory are linear in the non-zeros."""

    def __init__(self, features: Features) -> None:
        if sparse.issparse(features):
            used, columns = np.unique(features.indices, return_inverse=True)  # an epoch passes over every column
            features = sparse.csr_array((features.data, columns, features.indptr), (features.shape[0], len(used)))
        self._features, self.diagonal, self.most_examples = features, squared_norms(features), features.shape[0]

    def rows(self, examples: Ints) -> StepRows:
        rows = self._features[examples].astype(np.float32)
        if isinstance(rows, np.ndarray):
            return StepRows(DENSE, np.ascontiguousarray(rows), rows.shape[1])
        return StepRows(
            SPARSE, rows.data[None], rows.shape[1], rows.indptr.astype(np.intp), rows.indices.astype(np.intp)
        )

    def add_product(self, examples: Ints, coef: Floats, out: Floats, *, exact: bool = False) -> None:
        out += (self._features @ (self._features[examples].T @ coef)).T


class KernelSpace:
    """Examples in the feature space of a mean kernel.

    An example's row of the kernel is computed when it first works, and is kept while all such rows fit in memory.
    """

    def __init__(self, gram: Gram) -> None:
        self._gram, self.diagonal, self.most_examples = gram, gram.diagonal(gram.uniform), _MOST_KERNEL_EXAMPLES
        room = int(memory.storable() / (_SINGLE_BYTES * gram.order))
        self._kept = np.empty((min(room, gram.order), gram.order), np.float32)  # untouched memory costs nothing
        self._places, self._count = np.full(gram.order, -1), 0
        self._block = np.empty(0, np.float32)

    def rows(self, examples: Ints) -> StepRows:
        count = len(examples)
        if len(self._block) < count**2:
            memory.require(_SINGLE_BYTES * count**2, f"the kernel on {count:,} support vectors")
            self._block = np.empty(min(2 * count, self._gram.order, self.most_examples) ** 2, np.float32)
        block = self._block[: count**2].reshape(count, count)
        if (places := self._kept_places(examples)) is None:
            self._gram.block(self._gram.uniform, examples, examples, out=block)
        else:
            parts = thread_parts(count, block.size)
            in_threads(lambda part: _gather(self._kept, places[part], examples, block[part]), parts, work=block.size)
        return StepRows(KERNEL, block, count)

    def add_product(self, examples: Ints, coef: Floats, out: Floats, *, exact: bool = False) -> None:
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


def space_of(gram: Gram) -> ExampleSpace:
    """The mean kernel's feature space. For linear kernels on sparse rows it has those rows, less any shift."""
    rows = [getattr(member.raw.train, "rows", member.raw.train) for member in gram.members]
    if all(member.spec.type == "linear" and not member.cosine for member in gram.members) and sparse.issparse(rows[0]):
        roots = np.sqrt(gram.uniform * gram.scales())
        return FeatureSpace(sparse.hstack([root * each for root, each in zip(roots, rows, strict=True)], format="csr"))
    return KernelSpace(gram)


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
            if factor := coef[a, u]:
                for q in range(np.uintp(start), np.uintp(stop)):
                    out[u, q] += factor * matrix[row, q]
