"""The examples that a kernel is evaluated on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from marginbench.tasks._common import memory
from marginbench.tasks._common.types import Features, Floats, Ints


@dataclass(frozen=True, kw_only=True, eq=False)
class Examples:
    """Some rows of a dataset, encoded, scaled and with any noise added.

    Attributes:
        features: Shape (m, d), all finite. They may be sparse.
        shift: Shape (d,): what scaling adds to every row, if it has been left out to keep ``features`` sparse.
        origins: Shape (d,): the dataset's column behind each feature. A categorical column gives several features.
        sequences: The rows' sequences, if the dataset has any.
        index: Shape (m,): the rows' positions in the dataset, and so in ``matrices``.
        matrices: Precomputed kernels over the whole dataset, by digest.
    """

    features: Features
    shift: Floats | None = None
    origins: Ints | None = None
    sequences: tuple[str, ...] | None = None
    index: Ints | None = None
    matrices: Mapping[str, Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.features.shape[0]

    def take(self, rows: Ints) -> Self:
        sequences = self.sequences and tuple(self.sequences[row] for row in rows)
        index = None if self.index is None else self.index[rows]
        return replace(self, features=self.features[rows], sequences=sequences, index=index)


def dense_rows(features: Features) -> Floats:
    """The features as a dense array, if they fit in memory as one."""
    if isinstance(features, np.ndarray):
        return features
    rows, columns = features.shape
    memory.require(memory.FLOAT_BYTES * rows * columns, f"making {rows:,} sparse rows of {columns:,} features dense")
    return features.toarray()
