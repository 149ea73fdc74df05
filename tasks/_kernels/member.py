"""One kernel of a set: its raw values, centred and normalised with the training set's statistics."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels.pairwise import linear_product
from marginbench.tasks._kernels.raw import RBF, Polynomial, Precomputed, RawKernel, SmoothKernel, UserFunction
from marginbench.tasks._kernels.sequences import MotifSpectrum
from marginbench.tasks._kernels.spec import KernelSpec

_TYPES: dict[str, Callable[[KernelSpec, Examples], RawKernel]] = {
    "rbf": RBF,
    "linear": Polynomial,
    "poly": Polynomial,
    "spectrum": MotifSpectrum,
    "precomputed": Precomputed,
    "function": UserFunction,
}
# A variance or a squared length below this share of the raw diagonal is only rounding, so nothing is divided by it.
_NEGLIGIBLE = 1e-12
# A sum of n products is off by at most about n * eps times the sum of their sizes. The factor leaves room for the few
# operations around each sum.
_ROUNDING_PER_TERM = 8 * float(np.finfo(float).eps)


class Member:
    """One kernel of a ``Gram``, fitted to the training examples. To finish raw values is to centre and normalise them.

    Only ``Gram`` should ask a member for values, because it has to supply ``row_means`` first. The member does not
    compute them itself, since that takes a pass over the whole training kernel. ``Gram`` shares that pass among its
    members. A member also shares its points with the one ``before`` it, if both are RBF kernels on the same columns.

    Attributes:
        needs_means: Whether finishing uses ``row_means``, as centring and variance normalisation do.
        row_means: The mean of each row of the raw training kernel. None until ``Gram`` has computed them.
        cosine: Whether values are divided by both examples' lengths in feature space.
    """

    row_means: Floats | None = None

    def __init__(self, spec: KernelSpec, train: Examples, before: "Member | None" = None) -> None:
        self.spec = spec
        if before and isinstance(before.raw, RBF) and (spec.type, spec.columns) == ("rbf", before.spec.columns):
            self.raw: RawKernel = before.raw.with_spec(spec)
        else:
            self.raw = _TYPES[spec.type](spec, train)
        self.raw_diagonal = self.raw.diagonal(self.raw.train)
        self.needs_means = spec.center or spec.normalize == "variance"
        # An RBF's diagonal is 1 already.
        self.cosine = spec.normalize == "cosine" and (spec.center or spec.type != "rbf")

    @property
    def scaled_only(self) -> bool:
        """Whether the finished kernel is just the raw one times ``scale``."""
        return not self.spec.center and not self.cosine

    @cached_property
    def scale(self) -> float:
        """The factor that trace or variance normalisation puts on the kernel."""
        if self.spec.normalize not in ("trace", "variance"):
            return 1.0
        size = self.raw_diagonal.mean()
        divisor = size - self._means.mean() if self.needs_means else size
        return float(1 / divisor) if divisor > _NEGLIGIBLE * size else 1.0

    def subset(self, rows: Ints) -> "Member":
        """The same kernel, with the same scale, on some of the training examples. It must be ``scaled_only``."""
        assert self.scaled_only
        other = copy.copy(self)
        other.scale, other.needs_means, other.raw_diagonal = self.scale, False, self.raw_diagonal[rows]
        other.raw = copy.copy(self.raw)  # which leaves out ``prepared_train``, as a pickle does
        other.raw.train = self.raw.train[rows]
        return other

    def diagonal(self) -> Floats:
        """The diagonal of the finished training kernel."""
        squares = self._squared_lengths(self.raw_diagonal, self._train_means())
        return squares * (self._train_inverses**2 if self.cosine else self.scale)

    def finish_train(self, values: Floats, rows: Ints | slice, columns: Ints | slice) -> Floats:
        """Finish that block of the raw training kernel, in place."""
        inverses = self._train_inverses[rows] if self.cosine else None
        return self._finish(values, self._train_means()[rows], inverses, columns)

    def finish_cross(self, values: Floats, points: Any, columns: Ints | slice = slice(None)) -> Floats:
        """Finish the raw kernel between ``points`` and those training examples, in place. Centring needs them all."""
        means = values.mean(axis=1) if self.spec.center else np.zeros(len(values))
        inverses = self._inverse_lengths(self.raw.diagonal(points), means) if self.cosine else None
        return self._finish(values, means, inverses, columns)

    def linear_product(self, points: Any, coef: Floats, support: Ints) -> Floats:
        """The finished kernel between ``points`` and the ``support``, times ``coef``, for a linear raw kernel."""
        coef = coef * (self._train_inverses[support, None] if self.cosine else self.scale)
        product = linear_product(points, self.raw.train[support], coef)
        means = self.linear_means(points) if self.spec.center else np.zeros(len(product))
        if self.spec.center:
            product -= np.outer(means, coef.sum(axis=0)) + (self._means[support] - self._means.mean()) @ coef
        return product * self._inverse_lengths(self.raw.diagonal(points), means)[:, None] if self.cosine else product

    def linear_means(self, points: Any) -> Floats:
        """The mean of a linear raw kernel between each point and the training examples."""
        order = len(self.raw_diagonal)
        return linear_product(points, self.raw.train, np.full((order, 1), 1 / order))[:, 0]

    def radii(self, points: Any, radius: Floats) -> Floats | None:
        """How far a move of ``radius`` can shift each point in the finished kernel's feature space."""
        radii = self.raw.radii(points, radius)
        if radii is None or not self.cosine:
            return None if radii is None else radii * np.sqrt(self.scale)
        if isinstance(self.raw, Polynomial) and not self.spec.center:
            return _chord(radius, self.raw.lengths(points), self.raw.degree)
        means = self._raw_cross(points).mean(axis=1) if self.spec.center else np.zeros(len(radii))
        inverses = self._inverse_lengths(self.raw.diagonal(points), means)
        return _chord(radii, _reciprocal(inverses, inverses > 0), 1)

    @cached_property
    def relative_rounding(self) -> float:
        """The most that rounding changes a sum of raw values, as a share of the sum of its terms' magnitudes."""
        n_features = self.raw.train.shape[1] if isinstance(self.raw, SmoothKernel) else 0
        return _ROUNDING_PER_TERM * (len(self.raw_diagonal) + n_features)

    def rounding(self, points: Any, radius: Floats) -> Floats:
        """The most that rounding changes sum_i a_i k(x, train_i), for each unit of ``scale`` times sum_i |a_i|.

        It holds for any x within ``radius`` of each point, and for any training example. It may be infinite.
        """
        if self.cosine and not self.spec.center:  # each value is divided by its own magnitude
            return np.full(len(radius), self.relative_rounding * self.spec.degree)
        if isinstance(self.raw, SmoothKernel):
            magnitudes = self.raw.magnitudes(points, radius)
        else:
            magnitudes = np.maximum(np.abs(self._raw_cross(points)).max(axis=1), self.raw_diagonal.max())
        if self.cosine:
            return self._centred_cosine_rounding(points, radius, magnitudes)
        return self.relative_rounding * magnitudes

    def gradient(self, points: Floats, coef: Floats) -> Floats:
        """Row i is the gradient of sum_j coef[i, j] k(x, train_j) at x = points[i], for the finished kernel."""
        assert isinstance(self.raw, SmoothKernel)
        if not self.cosine:
            return self.raw.gradient(points, self._centred(coef * self.scale))
        values = self._raw_cross(points)
        inverses = self._inverse_lengths(self.raw.diagonal(points), values.mean(axis=1))[:, None]
        # The chain rule has two terms: x changes the raw values, and the length that they are divided by.
        through_values = self._centred(coef * inverses * self._train_inverses)
        # The derivative with respect to x's squared length, which centring ties to x's mean kernel value.
        through_length = -0.5 * inverses**2 * (coef * self.finish_cross(values, points)).sum(axis=1, keepdims=True)
        if self.spec.center:
            through_values -= 2 * through_length / coef.shape[1]
        return self.raw.gradient(points, through_values) + through_length * self.raw.diagonal_gradient(points)

    @property
    def _means(self) -> Floats:
        assert self.row_means is not None, "Gram supplies the row means before it asks for values"
        return self.row_means

    def _centred_cosine_rounding(self, points: Any, radius: Floats, magnitudes: Floats) -> Floats:
        """Centring subtracts large numbers, and their errors are then divided by the short lengths that are left.

        There is no limit for a ball that comes so near the training mean that a point in it may count as the origin.
        """
        if not (largest_inverse := self._train_inverses.max()):
            return np.zeros(len(radius))  # every finished value is exactly 0
        diagonal, shifts = self.raw.diagonal(points), self.raw.radii(points, radius)
        assert shifts is not None, "a kernel without radii has no bound to allow for rounding in"
        largest_diagonal = (np.sqrt(np.abs(diagonal)) + shifts) ** 2
        error = self.relative_rounding * (magnitudes + self.spec.degree * largest_diagonal)
        squares = self._squared_lengths(diagonal, self._raw_cross(points).mean(axis=1))
        shortest = np.maximum(np.sqrt(np.maximum(squares - error, 0)) - shifts, 0)
        clear = shortest**2 > error + _NEGLIGIBLE * largest_diagonal
        return np.where(clear, error * (largest_inverse + _reciprocal(shortest, clear)) ** 2, np.inf)

    def _finish(self, values: Floats, means: Floats, inverses: Floats | None, columns: Ints | slice) -> Floats:
        """Centre and normalise ``values`` in place, given its rows' ``means`` and ``inverses`` of their lengths."""
        if self.spec.center:
            values -= means[:, None]
            values -= self._means[columns] - self._means.mean()
        if inverses is not None:
            values *= inverses[:, None]
            values *= self._train_inverses[columns]
        elif self.scale != 1:
            values *= self.scale
        return values

    def _raw_cross(self, points: Any) -> Floats:
        return self.raw.finish(self.raw.pairwise(points, self.raw.prepared_train))

    def _centred(self, coef: Floats) -> Floats:
        return coef - coef.mean(axis=1, keepdims=True) if self.spec.center else coef

    def _train_means(self) -> Floats:
        return self._means if self.spec.center else np.zeros_like(self.raw_diagonal)

    def _squared_lengths(self, diagonal: Floats, means: Floats) -> Floats:
        """Each point's squared length in feature space after any centring, from its raw k(x, x) and row mean."""
        return diagonal - 2 * means + self._means.mean() if self.spec.center else diagonal

    def _inverse_lengths(self, diagonal: Floats, means: Floats) -> Floats:
        """One over each point's length in feature space; 0 for a point at the origin, which cannot be normalised."""
        squares = self._squared_lengths(diagonal, means)
        return np.sqrt(_reciprocal(squares, squares > _NEGLIGIBLE * np.abs(diagonal)))

    @cached_property
    def _train_inverses(self) -> Floats:
        return self._inverse_lengths(self.raw_diagonal, self._train_means())


def _reciprocal(values: Floats, where: np.ndarray) -> Floats:
    return np.divide(1, values, out=np.zeros_like(values), where=where)


def _chord(move: Floats, lengths: Floats, degree: int) -> Floats:
    """How far a ``move`` can shift a vector of each length, after cosine normalisation.

    That is sqrt(2 - 2 cos^degree) of the widest angle through which the vector can turn. A move that can reach the
    origin can reverse the vector, which shifts it by 2.
    """
    inside = move < lengths
    sines = np.where(inside, move, 0) * _reciprocal(lengths, inside)
    chords = np.sqrt(-2 * np.expm1(degree / 2 * np.log1p(-(sines**2))))
    return np.where(inside | (move == 0), chords, 2.0)
