"""Inner products and squared distances between rows of features, dense or sparse."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from marginbench.tasks._common.types import Features, Floats, Ints
from marginbench.tasks._kernels.exponentials import to_distances

# The rows and columns of a tile of kernel values. A dense tile stays in the processor's cache while it is worked on.
# A product of sparse rows has a high cost for each call, so their tiles are larger.
_DENSE_TILE = (128, 384)
_SPARSE_TILE = (1024, 2048)


def tiles(points: Features, rows: int, columns: int) -> tuple[list[slice], list[slice]]:
    """The slices that cut so many rows, and so many columns, of a kernel on such ``points`` into tiles."""
    height, width = _SPARSE_TILE if sparse.issparse(points) else _DENSE_TILE
    return slices(rows, height), slices(columns, width)


def slices(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def origin_of(points: Features) -> Floats:
    """The origin from which to compute distances between such points: see ``NormedRows.about``."""
    return np.zeros(points.shape[1]) if sparse.issparse(points) else points.mean(axis=0)


def squared_norms(points: Features) -> Floats:
    if sparse.issparse(points):
        return points.multiply(points).sum(axis=1)  # type: ignore[union-attr]
    return np.einsum("ij,ij->i", points, points)


def inner_products(left: Features, right: Features) -> Floats:
    """A new dense array in C order."""
    products: Any = left @ right.T
    return products.toarray(order="C") if sparse.issparse(products) else np.ascontiguousarray(products)


@dataclass(frozen=True, eq=False)
class NormedRows:
    """Rows of features with their squared norms, from which distances take one matrix product."""

    rows: Features
    norms: Floats

    @classmethod
    def about(cls, origin: Floats, points: Features) -> Self:
        """The points less ``origin``, since inner products lose the digits of a distance far from the origin.

        Sparse points would become dense, so their origin is 0.
        """
        rows = points - origin if origin.any() else points
        return cls(rows, squared_norms(rows))

    def __getitem__(self, chosen: Ints | slice) -> "NormedRows":
        return NormedRows(self.rows[chosen], self.norms[chosen])

    def distances(self, other: "NormedRows") -> Floats:
        """The squared distance from each of these rows to each of the other's."""
        products = inner_products(self.rows, other.rows)
        to_distances(products, self.norms, other.norms)
        return products
