"""The spectrum kernel on sequences, with or without gaps."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels.raw import RawKernel
from marginbench.tasks._kernels.spec import KernelSpec

# Up to about this many distinct motifs, a dense product is faster than a sparse one.
_DENSE_MOTIFS = 1000


class MotifSpectrum(RawKernel):
    """The cosine between two sequences' counts of each motif that fits the pattern.

    Raw counts would let long sequences outweigh the rest, so a point is a sequence's counts scaled to length 1. It
    has an entry for each motif of the training set, and a last entry with the length of the counts of all others.
    """

    def __init__(self, spec: KernelSpec, train: Examples) -> None:
        super().__init__(spec)
        self.motifs, counts = self._count(train)
        self.train = self._unit_rows(self.motifs, counts)

    def points(self, examples: Examples) -> Floats | sparse.csr_array:
        return self._unit_rows(*self._count(examples))

    def pairwise(self, left: Floats | sparse.csr_array, right: Floats | sparse.csr_array) -> Floats:
        # The training examples are always on the right, where the last entry is zero.
        products = right @ left.T
        return (products.toarray() if isinstance(products, sparse.sparray) else products).T

    def diagonal(self, points: Floats | sparse.csr_array) -> Floats:
        return (points * points).sum(axis=1)

    def _count(self, examples: Examples) -> tuple[np.ndarray, sparse.csr_array]:
        if examples.sequences is None:
            raise InputError(f"kernel {self.spec.name!r} needs sequences, such as a FASTA file gives")
        return count_motifs([_region(text, self.spec.region) for text in examples.sequences], self.spec.pattern)

    def _unit_rows(self, motifs: np.ndarray, counts: sparse.csr_array) -> Floats | sparse.csr_array:
        """The points of sequences that have these ``counts`` of these ``motifs``."""
        lengths = np.sqrt(self.diagonal(counts))
        unit = sparse.csr_array(sparse.diags_array(1 / np.maximum(lengths, 1)) @ counts)
        _, seen, columns = np.intersect1d(motifs, self.motifs, assume_unique=True, return_indices=True)
        placement = sparse.csr_array((np.ones(len(seen)), (seen, columns)), shape=(len(motifs), len(self.motifs)))
        unseen = np.sqrt((unit * unit) @ (1 - placement.sum(axis=1)))
        points = sparse.hstack([unit @ placement, sparse.csr_array(unseen[:, None])], format="csr")
        return points.toarray() if len(self.motifs) <= _DENSE_MOTIFS else points


def count_motifs(sequences: Sequence[str], pattern: str) -> tuple[np.ndarray, sparse.csr_array]:
    """The motifs that occur, each packed into an integer, and how often each sequence holds each."""
    encoded = [text.encode() for text in sequences]
    letters = np.frombuffer(b"".join(encoded), dtype=np.uint8)
    owners = np.repeat(np.arange(len(encoded)), [len(text) for text in encoded])
    last = len(pattern) - 1
    # The positions at which the whole pattern lies within one sequence.
    starts = np.flatnonzero(owners[: max(len(owners) - last, 0)] == owners[last:])
    codes = np.zeros(len(starts), dtype=np.int64)
    for offset, symbol in enumerate(pattern):
        if symbol == "x":
            codes = codes << 8 | letters[starts + offset]
    motifs, columns = np.unique(codes, return_inverse=True)
    counts = sparse.csr_array((np.ones(len(starts)), (owners[starts], columns)), shape=(len(encoded), len(motifs)))
    return motifs, counts


def _region(sequence: str, region: str) -> str:
    if region.startswith("first"):
        return sequence[: int(region.removeprefix("first"))]
    if region.startswith("last"):
        return sequence[-int(region.removeprefix("last")) :]
    return sequence
