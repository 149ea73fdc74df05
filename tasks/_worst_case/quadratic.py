"""Batches of quadratics, and a proven lower bound on each within a ball: the dual of a trust-region problem."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from marginbench.tasks._common.types import Floats, Ints

# Newton's method on the multiplier usually needs under five steps. Stopping early only loosens the bound.
_NEWTON_STEPS, _NEWTON_TOLERANCE = 12, 1e-6
# An eigendecomposition is exact for a nearby quadratic. This share of its size, for each dimension, covers the change.
_ROUNDING = 64 * float(np.finfo(float).eps)
# Multipliers above the best one, in units of slope / radius. They give weaker bounds, but can give smaller balls.
_LARGER_MULTIPLIERS = np.array([0.0, 0.2, 0.5, 1.0, 2.0, 4.0])[:, None]
_TINY = 1e-150  # keeps a curvature above 0, and its square too


@dataclass(kw_only=True, eq=False)
class Quadratic:
    """``constant + linear . x + diagonal . x^2 + x' matrix x``, with any leading axes for a batch.

    ``diagonal`` may have one column, which then stands for all. A ``matrix`` of None is zero.
    """

    constant: Floats
    linear: Floats
    diagonal: Floats
    matrix: Floats | None = None

    def at(self, points: Floats) -> Floats:
        return self.constant + ((self.linear + self._curvature_times(points)) * points).sum(axis=-1)

    def moved_to(self, centres: Floats) -> "Quadratic":
        """The quadratic x -> self(x - centres)."""
        linear = self.linear - 2 * self._curvature_times(centres)
        return Quadratic(constant=self.at(-centres), linear=linear, diagonal=self.diagonal, matrix=self.matrix)

    @classmethod
    def flat(cls, constant: Floats, dimensions: int) -> Self:
        shape = (len(constant), dimensions)
        return cls(constant=constant.copy(), linear=np.zeros(shape), diagonal=np.zeros(shape))

    def add(self, other: "Quadratic", columns: Ints | slice) -> None:
        """Add, in place, a quadratic in only those of the variables."""
        self.constant += other.constant
        self.linear[:, columns] += other.linear
        self.diagonal[:, columns] += other.diagonal
        if other.matrix is not None:
            if self.matrix is None:
                self.matrix = np.zeros(self.linear.shape + self.linear.shape[-1:])
            self.matrix[:, columns if isinstance(columns, slice) else columns[:, None], columns] += other.matrix

    def _curvature_times(self, points: Floats) -> Floats:
        product = self.diagonal * points
        return product if self.matrix is None else product + (self.matrix @ points[..., None])[..., 0]


class BallMinimum:
    """What Lagrangian duality proves of each quadratic q within ``radius`` of the origin.

    Take any multiplier m >= 0 for which q(x) + m |x|^2 is strictly convex. In the ball, q(x) is at least
    q(x) + m (|x|^2 - radius^2), whose least value has a closed form. So the bound holds however m was found.
    """

    def __init__(self, quadratic: Quadratic, radius: Floats) -> None:
        linear, diagonal, matrix = quadratic.linear, quadratic.diagonal, quadratic.matrix
        slope = np.linalg.norm(linear, axis=1)
        curvature = np.abs(diagonal).max(axis=1) + (0 if matrix is None else np.linalg.norm(matrix, axis=(1, 2)))
        size = np.abs(quadratic.constant) + radius * (slope + radius * curvature)
        finite = np.isfinite(size)  # a quadratic that overflowed proves nothing
        self._constant = np.where(finite, quadratic.constant - _ROUNDING * linear.shape[1] * size, -np.inf)
        self._radius, self._unit = radius, slope / radius / 2
        self._vectors, self._values, self._half_slopes = None, diagonal, linear / 2
        if matrix is not None:
            whole = matrix + diagonal[:, :, None] * np.eye(linear.shape[1])
            self._values, self._vectors = np.linalg.eigh(np.where(finite[:, None, None], whole, 0.0))
            self._half_slopes = (self._half_slopes[:, None] @ self._vectors)[:, 0]

    @cached_property
    def bound(self) -> Floats:
        """No point of the ball has a lower value. It is -inf or NaN where the quadratic overflowed."""
        return self._dual(self._multiplier)

    def ball_with_nonpositive_part(self) -> tuple[Floats, Floats]:
        """The centre and radius of a ball that holds every point of this one where the quadratic is at most 0."""
        multipliers = self._multiplier + _LARGER_MULTIPLIERS * self._unit
        # Around its lowest point, the Lagrangian rises at least as fast as its smallest eigenvalue says.
        radii = np.sqrt(np.maximum(-self._dual(multipliers), 0) / (self._values.min(axis=1) + multipliers))
        best = radii.argmin(axis=0), np.arange(radii.shape[1])
        centres = -self._half_slopes / (self._values + multipliers[best][:, None])
        return centres if self._vectors is None else (self._vectors @ centres[:, :, None])[:, :, 0], radii[best]

    def _dual(self, multipliers: Floats) -> Floats:
        descent = (self._half_slopes**2 / (self._values + multipliers[..., None])).sum(axis=-1)
        return self._constant - (1 + _ROUNDING) * (descent + multipliers * self._radius**2)

    @cached_property
    def _multiplier(self) -> Floats:
        """The m that puts the Lagrangian's lowest point x(m) on the sphere, or else the least that is allowed.

        1 / |x(m)| is concave and nearly linear, so Newton's method rises to that m from any start below it.
        """
        values, slopes, radius = self._values, self._half_slopes, self._radius
        multiplier = np.maximum((np.abs(slopes) / radius[:, None] - values).max(axis=1), 0)
        multiplier += _ROUNDING * np.abs(values).max(axis=1) + _TINY
        for _ in range(_NEWTON_STEPS):
            shifted = values + multiplier[:, None]
            squares = (slopes / shifted) ** 2
            squared_length = squares.sum(axis=1)
            excess = np.sqrt(squared_length) / radius - 1
            if not (outside := excess > _NEWTON_TOLERANCE).any():
                break
            multiplier += np.where(outside, excess * squared_length / (squares / shifted).sum(axis=1), 0)
        return multiplier
