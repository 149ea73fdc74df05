"""Inner products and squared distances between rows of features, dense or sparse."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from marginbench.tasks._common.sparse_rows import less_vector
from marginbench.tasks._common.types import Features, Floats, Ints
from marginbench.tasks._kernels.exponentials import to_distances


def slices(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def origin_of(points: Features) -> Floats:
    """The origin from which to compute distances between such points: see ``NormedRows.about``."""
    if isinstance(points, np.ndarray):
        return points.mean(axis=0)
    # A column that is zero in half of the rows has a mean no larger than its spread, so it can stay as sparse as it is.
    mostly_filled = 2 * (points != 0).sum(axis=0) > points.shape[0]
    return np.where(mostly_filled, points.mean(axis=0), 0.0)


@dataclass(frozen=True, eq=False)
class ShiftedRows:
    """Sparse ``rows`` with ``shift`` added to each. The sum would be dense, so it is never formed."""

    rows: sparse.csr_array
    shift: Floats

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape

    def __getitem__(self, chosen: Ints | slice) -> "ShiftedRows":
        return ShiftedRows(self.rows[chosen], self.shift)

    def terms(self) -> Floats:
        """The t for which the inner product of rows a and b is a . b + t_a + t_b."""
        return self.rows @ self.shift + self.shift @ self.shift / 2


def squared_norms(points: Features | ShiftedRows) -> Floats:
    if isinstance(points, ShiftedRows):
        return np.maximum(squared_norms(points.rows) + 2 * points.terms(), 0)
    if isinstance(points, np.ndarray):
        return np.einsum("ij,ij->i", points, points)
    return points.multiply(points).sum(axis=1)


def inner_products(left: Any, right: Any) -> Floats:
    """A new dense array in C order, from two sets of rows of one kind: dense, sparse or shifted."""
    if isinstance(left, ShiftedRows):
        return inner_products(left.rows, right.rows) + left.terms()[:, None] + right.terms()
    products = left @ right.T
    return np.ascontiguousarray(products) if isinstance(products, np.ndarray) else products.toarray(order="C")


def linear_product(left: Any, right: Any, coef: Floats) -> Floats:
    """``inner_products(left, right) @ coef``, multiplied from the right so that it is linear in the non-zeros."""
    if not isinstance(left, ShiftedRows):
        return left @ (right.T @ coef)
    weights = right.rows.T @ coef + np.outer(right.shift, coef.sum(axis=0))
    return left.rows @ weights + left.shift @ weights


@dataclass(frozen=True, eq=False)
class NormedRows:
    """Rows of features with their squared norms, from which distances take one matrix product."""

    rows: Features
    norms: Floats

    @classmethod
    def about(cls, origin: Floats, points: Features) -> Self:
        """The points less ``origin``, since inner products lose the digits of a distance far from the origin."""
        if origin.any():
            points = less_vector(points, origin) if sparse.issparse(points) else np.subtract(points, origin, order="C")
        return cls(points, squared_norms(points))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    def __getitem__(self, chosen: Ints | slice) -> "NormedRows":
        return NormedRows(self.rows[chosen], self.norms[chosen])

    def distances(self, other: "NormedRows") -> Floats:
        """The squared distance from each of these rows to each of the other's."""
        products = inner_products(self.rows, other.rows)
        to_distances(products, self.norms, other.norms)
        return products
