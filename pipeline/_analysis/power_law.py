"""A straight line through log value against log size, with two ways to tell the error of its slope."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from marginbench._analysis.statistics import ALPHA, Estimate

# The line passes through a point of leverage 1 whatever its noise, so no error can be estimated.
_FULL_LEVERAGE = 1 - 1e-9
# Values within this share of each other count as equal. A cost is a difference of two readings, so it carries rounding.
_EQUAL_VALUES = 1e-6


class PowerLaw:
    """The least-squares fit of value = constant * size^exponent on log scales. It needs two distinct sizes.

    Each size counts once, by its mean log value, however many repeats it has. Otherwise the cheap sizes, which can be
    repeated most often, would decide the slope.

    Attributes:
        sizes: The distinct sizes, from the smallest.
        means: The mean log value at each.
        fitted: The line's log value at each.
    """

    def __init__(self, sizes: ArrayLike, values: ArrayLike) -> None:
        self.sizes, self._place, self._repeats = np.unique(
            np.asarray(sizes, dtype=float), return_inverse=True, return_counts=True
        )
        self._x, self._y = np.log(self.sizes), np.log(np.asarray(values, dtype=float))
        self.means = np.bincount(self._place, self._y) / self._repeats
        self.exponent, intercept = map(float, np.polyfit(self._x, self.means, 1))
        self.fitted = self.exponent * self._x + intercept

    @property
    def by_points(self) -> Estimate:
        """The slope with the HC2 sandwich error, and Bell and McCaffrey's degrees of freedom.

        The textbook error assumes equal variances and would be too small: short solves are noisier than long ones,
        and they lie at the end of the line, where they have the most leverage.
        """
        root = self._repeats[self._place] ** -0.5  # of each point's weight
        design = np.vander(self._x[self._place], 2) * root[:, None]
        pseudoinverse = np.linalg.pinv(design)
        leverage, weights = np.einsum("ij,ji->i", design, pseudoinverse), pseudoinverse[0]
        if leverage.max() > _FULL_LEVERAGE:
            return Estimate(value=self.exponent)
        scale = weights**2 / (1 - leverage)
        # With D = diag(scale) and H the hat matrix, the freedom is tr(D(I - H))^2 / tr((D(I - H))^2).
        projected = (pseudoinverse * scale) @ design
        freedom = (weights @ weights) ** 2 / (scale**2 @ (1 - 2 * leverage) + np.trace(projected @ projected))
        error = np.sqrt(scale @ (root * (self._y - self.fitted[self._place])) ** 2)
        return Estimate(value=self.exponent, error=float(error), freedom=float(freedom))

    @property
    def by_sizes(self) -> Estimate:
        """The slope with the error that the sizes' means show, which holds where each size has an offset of its own."""
        if not (freedom := len(self.sizes) - 2):
            return Estimate(value=self.exponent)
        variance = np.var(self.means - self.fitted) / np.var(self._x) / freedom
        return Estimate(value=self.exponent, error=float(np.sqrt(variance)), freedom=freedom)

    @cached_property
    def slope(self) -> Estimate:
        """The one of ``by_points`` and ``by_sizes`` whose interval is wider, widened by the part due to a jump."""
        by_points, by_sizes = self.by_points, self.by_sizes
        slope = by_points if by_points.margin > by_sizes.margin else by_sizes
        margin_per_error = replace(slope, error=1).margin
        return replace(slope, error=slope.error + abs(self._due_to_jump()) / margin_per_error)

    def _due_to_jump(self) -> float:
        """What the likeliest step between two sizes adds to the slope, if it is significant among all; else 0."""
        if (freedom := len(self.sizes) - 3) < 1:
            return 0.0
        steps = np.tri(len(self.sizes), k=-1)[:, :-1]  # a column for each place, with 1 at the sizes after it
        tilts, levels = np.polyfit(self._x, steps, 1)
        shapes = steps - np.outer(self._x, tilts) - levels  # what a straight line leaves of each step
        norms, residuals = np.linalg.norm(shapes, axis=0), self.means - self.fitted
        heights = residuals @ shapes / norms**2
        best = np.abs(heights * norms).argmax()
        error = np.linalg.norm(residuals - heights[best] * shapes[:, best]) / np.sqrt(freedom) / norms[best]
        p_value = Estimate(value=heights[best], error=error, freedom=freedom).p_value()
        return float(heights[best] * tilts[best]) if p_value * len(heights) < ALPHA else 0.0

    @property
    def r_squared(self) -> float:
        """The share of the variance that the line explains; NaN if the values are all equal, apart from rounding."""
        unexplained = np.mean((self._y - self.fitted[self._place]) ** 2)
        return float(1 - unexplained / self._y.var()) if np.ptp(self._y) > _EQUAL_VALUES else np.nan

    @property
    def half_slopes(self) -> tuple[float, float]:
        """The slopes over the smaller and the larger half of the sizes, which share a middle one."""
        if not (middle := (len(self.sizes) - 1) // 2):
            return self.exponent, self.exponent
        halves = slice(middle + 1), slice(middle, None)
        lower, upper = (np.polyfit(self._x[half], self.means[half], 1)[0] for half in halves)
        return float(lower), float(upper)

    @property
    def curvature(self) -> Estimate:
        """The quadratic term of a parabola through the points; its error is NaN where there are too few for one."""
        if len(self.sizes) < 3 or (freedom := len(self._y) - 3) < 1:
            return Estimate(value=0.0)
        coefficients, covariance = np.polyfit((self._x - self._x.mean())[self._place], self._y, 2, cov=True)
        return Estimate(value=coefficients[0], error=np.sqrt(covariance[0, 0]), freedom=freedom)
