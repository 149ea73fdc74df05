"""Batches of quadratics, and where in a ball each is proved positive, by the dual of a trust-region problem."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from marginbench.tasks._common.types import Floats, Ints

# Newton's method on the multiplier usually needs under five steps. Stopping early only loosens the bound.
_NEWTON_STEPS, _NEWTON_TOLERANCE = 12, 1e-6
# An eigendecomposition is exact for a nearby quadratic. This share of its size, for each dimension, covers the change.
_ROUNDING = 64 * float(np.finfo(float).eps)
# The multipliers that are tried, in units of slope / (2 radius). For the ball they are added to the best one, which
# gives weaker bounds, but can give a smaller suspect ball. On a plane, these space that ball's centres evenly.
_LARGER_MULTIPLIERS = 1 / np.linspace(1, 0.08, 12)[:, None, None] - 1
_SUSPECT_MULTIPLIERS = np.array([0.0, 0.2, 0.6, 2.0])[:, None]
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


def narrow_down(
    quadratic: Quadratic, radius: Floats, centres: Floats, suspect_radius: Floats
) -> tuple[Floats, Floats, Floats]:
    """Where each quadratic q can be at most 0, among the points of a *suspect* ball within ``radius`` of the origin.

    Take any multipliers m, l >= 0 for which the Lagrangian q(x) + m |x|^2 + l (|x - centre|^2 - suspect_radius^2) is
    strictly convex, so that its least value has a closed form. At those points it is at most m |x|^2. So the results
    hold however the multipliers were found.

    Returns:
        A radius within which there is no such point; and the centre and the radius of a ball that holds them all.
    """
    linear, diagonal, matrix = quadratic.linear, quadratic.diagonal, quadratic.matrix
    slope, vectors = np.linalg.norm(linear, axis=1), None
    curvature = np.abs(diagonal).max(axis=1) + (0 if matrix is None else np.linalg.norm(matrix, axis=(1, 2)))
    size = np.abs(quadratic.constant) + radius * (slope + radius * curvature)
    finite = np.isfinite(size)  # a quadratic that overflowed proves nothing
    constant = np.where(finite, quadratic.constant - _ROUNDING * linear.shape[1] * size, -np.inf)
    if matrix is not None:
        whole = matrix + diagonal[:, :, None] * np.eye(linear.shape[1])
        diagonal, vectors = np.linalg.eigh(np.where(finite[:, None, None], whole, 0.0))
        linear, centres = ((vector[:, None] @ vectors)[:, 0] for vector in (linear, centres))
    inner = _SUSPECT_MULTIPLIERS * slope / (2 * radius)
    constant = constant + inner * ((centres**2).sum(axis=1) - suspect_radius**2)
    values, slopes = diagonal + inner[..., None], linear / 2 - inner[..., None] * centres
    outer = _best_multiplier(values, slopes, radius) + _LARGER_MULTIPLIERS * np.linalg.norm(slopes, axis=-1) / radius
    lowest = -slopes / (values + outer[..., None])
    least = constant + (1 + _ROUNDING) * np.einsum("...i,...i", slopes, lowest)
    cleared = np.sqrt(np.fmax(least / ((1 + _ROUNDING) * outer), 0).max(axis=(0, 1)))
    # Around its lowest point, the Lagrangian rises at least as fast as its smallest eigenvalue says.
    squares = np.maximum((1 + _ROUNDING) * outer * radius**2 - least, 0) / (values.min(axis=-1) + outer)
    best = *np.unravel_index(squares.reshape(-1, len(radius)).argmin(axis=0), squares.shape[:2]), np.arange(len(radius))
    centres = lowest[best] if vectors is None else (vectors @ lowest[best][:, :, None])[:, :, 0]
    return np.minimum(cleared, radius), centres, np.sqrt(squares[best])


def _best_multiplier(values: Floats, slopes: Floats, radius: Floats) -> Floats:
    """The m that puts the lowest point x(m) of (values + m) . x^2 + 2 slopes . x on the sphere, or the least allowed.

    1 / |x(m)| is concave and nearly linear, so Newton's method rises to that m from any start below it.
    """
    multiplier = np.maximum((np.abs(slopes) / radius[:, None] - values).max(axis=-1), 0)
    multiplier += _ROUNDING * np.abs(values).max(axis=-1) + _TINY
    for _ in range(_NEWTON_STEPS):
        shifted = values + multiplier[..., None]
        squares = (slopes / shifted) ** 2
        squared_length = squares.sum(axis=-1)
        excess = np.sqrt(squared_length) / radius - 1
        if not (outside := excess > _NEWTON_TOLERANCE).any():
            break
        multiplier += np.where(outside, excess * squared_length / (squares / shifted).sum(axis=-1), 0)
    return multiplier
