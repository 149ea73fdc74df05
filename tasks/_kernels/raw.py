"""Kernel functions against one training set, before any centring or normalisation."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import sparse

from marginbench.tasks._common.catalog import locate
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Features, Floats, Ints
from marginbench.tasks._data.examples import Examples, dense_rows
from marginbench.tasks._kernels.checks import checked_block, checked_kernel
from marginbench.tasks._kernels.exponentials import RBFBank
from marginbench.tasks._kernels.pairwise import (
    NormedRows,
    ShiftedRows,
    inner_products,
    origin_of,
    slices,
    squared_norms,
)
from marginbench.tasks._kernels.spec import KernelSpec

# The most rows on which a user's function is checked to be a kernel. The check's cost grows with their cube.
_CHECKED_ROWS = 4000
# A user's function gives only whole blocks, so its diagonal comes from square blocks of about this many rows.
_DIAGONAL_BLOCK_ROWS = 64
# Numbers that will be squared must stay below 10 to this power, since floats end near 1e308.
_MAX_LOG10 = 150
# A variance below this share of the mean square that it came from is only rounding.
_VARIANCE_ROUNDING = 1e-9


class RawKernel(ABC):
    """A kernel function, computed in three steps: ``finish(pairwise(points(examples), train))``.

    The steps are apart so that kernels can share the first two. A bank of RBF kernels computes its distances once.

    Attributes:
        space: A key that is equal for kernels with the same points and pairwise values.
        train: The training examples' points. Like all points, they can be sliced by rows.
    """

    train: Any

    def __init__(self, spec: KernelSpec) -> None:
        self.spec = spec
        self.space: Hashable = spec.name

    @property
    def is_linear(self) -> bool:
        """Whether the kernel is the inner product of its points."""
        return self.spec.type in ("linear", "spectrum")

    @abstractmethod
    def points(self, examples: Examples) -> Any:
        """What the kernel uses of each example, such as some of its features or its motif counts."""

    @abstractmethod
    def pairwise(self, left: Any, right: Any) -> Floats:
        """The matrix that the kernel is a function of, such as squared distances or inner products."""

    @abstractmethod
    def diagonal(self, points: Any) -> Floats:
        """k(x, x) for each point."""

    def prepared(self, points: Any) -> Any:
        """The points in the form that ``pairwise`` takes most quickly, for those who pass them many times."""
        return points

    @property
    def prepared_train(self) -> Any:
        return self.train

    def finish(self, pairwise: Floats) -> Floats:
        """A new array of kernel values, which the caller may overwrite."""
        return pairwise.copy()

    def radii(self, points: Any, radius: Floats) -> Floats | None:
        """How far a move of ``radius`` can shift each point in feature space; None if that is not known."""
        given = self.spec.feature_radius
        return None if given is None else np.where(radius > 0, given, 0.0)


class FeatureKernel(RawKernel):
    """A kernel on some or all of the features."""

    # A stored pickle that lacks this reads it from the class.
    is_sparse = False

    def __init__(self, spec: KernelSpec, train: Examples) -> None:
        super().__init__(spec)
        self.features: Ints | slice = slice(None)
        if spec.columns is not None:
            origins = np.arange(train.features.shape[1]) if train.origins is None else train.origins
            # In the order given, which a user's function may rely on.
            self.features = np.concatenate([np.flatnonzero(origins == column) for column in spec.columns])
        self.is_sparse = sparse.issparse(train.features)
        self.train = self.points(train)

    def points(self, examples: Examples) -> Any:
        """The kernel's columns of the features, sparse or dense as the training examples' are."""
        columns = examples.features[:, self.features]
        return sparse.csr_array(columns) if self.is_sparse else dense_rows(columns)


class SmoothKernel(FeatureKernel):
    """A kernel with known derivatives."""

    @abstractmethod
    def gradient(self, points: Floats, coef: Floats) -> Floats:
        """Row i is the gradient of sum_j coef[i, j] k(x, train_j) at x = points[i]."""

    @abstractmethod
    def diagonal_gradient(self, points: Floats) -> Floats:
        """Row i is the gradient of k(x, x) at x = points[i]."""

    @abstractmethod
    def magnitudes(self, points: Any, radius: Floats) -> Floats:
        """What the rounding of its values is proportional to, within ``radius`` of each point or at a training row."""


class RBF(SmoothKernel):
    """exp(-|x - x'|^2 / kappa)."""

    def __init__(self, spec: KernelSpec, train: Examples) -> None:
        super().__init__(spec, train)
        self.space = ("distances", spec.columns)
        with np.errstate(over="ignore", invalid="ignore"):
            self.mean = origin_of(self.train)
            rows = self.prepared_train
        if not rows.norms.max() < 10.0 ** (2 * _MAX_LOG10):
            raise InputError(f"kernel {spec.name!r} overflows; scale the features")
        mean_square = float(rows.norms.mean())
        variance = mean_square - float(np.square(rows.rows.sum(axis=0) / len(train)).sum())
        # The mean squared distance between rows is twice their variance. If all rows are equal, any width gives the
        # same kernel, so take 1.
        self._scale = 2 * variance if variance > _VARIANCE_ROUNDING * mean_square else 1.0
        self.kappa = spec.width * (spec.kappa or self._scale)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "prepared_train"}

    def with_spec(self, spec: KernelSpec) -> "RBF":
        """The kernel of another width on the same columns, which shares this one's points."""
        other = copy.copy(self)
        other.spec, other.kappa = spec, spec.width * (spec.kappa or self._scale)
        other.prepared_train = self.prepared_train
        return other

    def prepared(self, points: Features | NormedRows) -> NormedRows:
        return points if isinstance(points, NormedRows) else NormedRows.about(self.mean, points)

    @cached_property
    def prepared_train(self) -> NormedRows:
        return self.prepared(self.train)

    def pairwise(self, left: Features | NormedRows, right: Features | NormedRows) -> Floats:
        return self.prepared(left).distances(self.prepared(right))

    def finish(self, pairwise: Floats) -> Floats:
        return RBFBank([self.kappa], [1.0]).to_sum(pairwise.copy())

    def diagonal(self, points: Floats) -> Floats:
        return np.ones(points.shape[0])

    def radii(self, points: Floats, radius: Floats) -> Floats:
        return np.sqrt(-2 * np.expm1(-(radius**2) / self.kappa))

    def gradient(self, points: Floats, coef: Floats) -> Floats:
        weighted = coef * self.finish(self.pairwise(points, self.prepared_train))
        return 2 / self.kappa * (weighted @ self.train - weighted.sum(axis=1, keepdims=True) * points)

    def diagonal_gradient(self, points: Floats) -> Floats:
        return np.zeros_like(points)

    def magnitudes(self, points: Features, radius: Floats) -> Floats:
        # A squared distance is off by eps times the squared lengths that it came from, and is divided by kappa.
        return 1 + self.spans(points, radius) ** 2 / self.kappa

    def spans(self, points: Features, radius: Floats) -> Floats:
        """The most that the two lengths behind one of those distances add up to. They are taken from ``mean``."""
        return np.maximum(np.sqrt(self.prepared(points).norms) + radius, self.reach) + self.reach

    @cached_property
    def reach(self) -> float:
        """The distance from ``mean`` to the furthest training example."""
        return float(np.sqrt(self.prepared_train.norms.max()))


class Polynomial(SmoothKernel):
    """(x . x' + 1)^degree, or the linear kernel x . x'."""

    def __init__(self, spec: KernelSpec, train: Examples) -> None:
        super().__init__(spec, train)
        self.space = ("products", spec.columns)
        self.degree, self.offset = (1, 0.0) if spec.type == "linear" else (spec.degree, 1.0)
        # The diagonal holds the largest values, and solvers square them.
        if self.degree * np.log10(1 + squared_norms(self.train).max()) > _MAX_LOG10:
            raise InputError(f"kernel {spec.name!r} overflows; scale the features or lower the degree")

    def points(self, examples: Examples) -> Any:
        rows = super().points(examples)
        return rows if examples.shift is None else ShiftedRows(rows, examples.shift[self.features])

    def pairwise(self, left: Floats, right: Floats) -> Floats:
        return inner_products(left, right)

    def finish(self, pairwise: Floats) -> Floats:
        return reduce(np.multiply, [pairwise + self.offset] * self.degree)  # many times quicker than a power

    def diagonal(self, points: Floats) -> Floats:
        return self.finish(squared_norms(points))

    def lengths(self, points: Floats) -> Floats:
        """sqrt(|x|^2 + offset) for each point: the r in the bound (r + rho)^d - r^d on its feature-space radius."""
        return np.sqrt(squared_norms(points) + self.offset)

    def radii(self, points: Floats, radius: Floats) -> Floats:
        # (r + rho)^d - r^d, factored so that a small rho loses no digits.
        lengths = self.lengths(points)
        return radius * sum((lengths + radius) ** i * lengths ** (self.degree - 1 - i) for i in range(self.degree))

    def gradient(self, points: Floats, coef: Floats) -> Floats:
        return (coef * self._slope(points @ self.train.T)) @ self.train

    def diagonal_gradient(self, points: Floats) -> Floats:
        return 2 * self._slope(squared_norms(points))[:, None] * points

    def magnitudes(self, points: Any, radius: Floats) -> Floats:
        longest = self._longest_training_row
        return self.degree * (np.maximum(self._stored_lengths(points) + radius, longest) * longest) ** self.degree

    @cached_property
    def _longest_training_row(self) -> float:
        return float(self._stored_lengths(self.train).max())

    def _stored_lengths(self, points: Any) -> Floats:
        """``lengths``, but with a shift and its sparse rows counted apart, since their products are rounded apart."""
        if isinstance(points, ShiftedRows):
            return self.lengths(points.rows) + np.linalg.norm(points.shift)
        return self.lengths(points)

    def _slope(self, products: Floats) -> Floats:
        return self.degree * (products + self.offset) ** (self.degree - 1)


class UserFunction(FeatureKernel):
    """A user's ``f(X, Y, **arguments)``."""

    def __init__(self, spec: KernelSpec, train: Examples) -> None:
        super().__init__(spec, train)
        if not spec.trusted:
            sample = self.train[:: 1 + (len(train) - 1) // _CHECKED_ROWS]
            checked_kernel(spec.name, self.pairwise(sample, sample), sample.shape[0])

    def pairwise(self, left: Floats, right: Floats) -> Floats:
        name, target = self.spec.name, self.spec.target
        function: Any = locate(target) if isinstance(target, str) else target
        try:
            # Copies, because later solves share these rows.
            values = function(left.copy(), right.copy(), **self.spec.arguments)
        except MemoryError:
            raise
        except Exception as error:  # a user's code can raise anything
            raise InputError(f"kernel {name!r}, called as f(X, Y), raised {type(error).__name__}: {error}") from error
        values = values.toarray() if sparse.issparse(values) and self.is_sparse else values
        return checked_block(name, values, (left.shape[0], right.shape[0]))

    def diagonal(self, points: Floats) -> Floats:
        parts = [points[rows] for rows in slices(points.shape[0], _DIAGONAL_BLOCK_ROWS)] or [points]
        return np.concatenate([self.pairwise(part, part).diagonal() for part in parts])


@dataclass(frozen=True, kw_only=True, eq=False)
class _MatrixRows:
    """A precomputed kernel's points: the rows ``index`` of ``matrix``."""

    index: Ints
    matrix: Floats

    def __getitem__(self, rows: Ints | slice) -> "_MatrixRows":
        return replace(self, index=self.index[rows])


class Precomputed(RawKernel):
    """A kernel that is looked up in a matrix which the examples carry, by their positions in the dataset."""

    def __init__(self, spec: KernelSpec, train: Examples) -> None:
        super().__init__(spec)
        self.train = self.points(train)

    def __getstate__(self) -> dict[str, Any]:
        # New examples bring their own rows of the matrix, so a saved model needs only the index.
        return {**vars(self), "train": replace(self.train, matrix=np.empty((0, 0)))}

    def points(self, examples: Examples) -> _MatrixRows:
        digest = self.spec.digest
        if examples.index is None or digest is None or digest not in examples.matrices:
            raise InputError(f"kernel {self.spec.name!r} is precomputed, and has no values for these examples")
        return _MatrixRows(index=examples.index, matrix=examples.matrices[digest])

    def pairwise(self, left: _MatrixRows, right: _MatrixRows) -> Floats:
        return left.matrix[np.ix_(left.index, right.index)]

    def diagonal(self, points: _MatrixRows) -> Floats:
        return points.matrix[points.index, points.index]
