"""A straight line through log value against log size, with an interval that allows for unequal variances."""

import numpy as np
from numpy.typing import ArrayLike

from marginbench._analysis.statistics import Estimate
from marginbench.tasks._common.types import Floats

# The line passes through a point of leverage 1 whatever its noise, so no error can be estimated.
_FULL_LEVERAGE = 1 - 1e-9
# Values within this share of each other count as equal. A cost is a difference of two readings, so it carries rounding.
_EQUAL_VALUES = 1e-6


class PowerLaw:
    """The least-squares fit of value = constant * size^exponent on log scales. It needs two distinct sizes.

    Standard errors are the HC2 sandwich estimate, with Bell and McCaffrey's degrees of freedom. The textbook error
    assumes equal variances and would be too small: short solves are noisier than long ones, and they lie at the end of
    the line, where they have the most leverage.
    """

    def __init__(self, sizes: ArrayLike, values: ArrayLike) -> None:
        self._x, self._y = np.log(np.asarray(sizes, dtype=float)), np.log(np.asarray(values, dtype=float))
        self._design = np.vander(self._x, 2)
        self._pseudoinverse = np.linalg.pinv(self._design)
        self._residuals = self._y - self._design @ (self._pseudoinverse @ self._y)
        self._leverage = np.einsum("ij,ji->i", self._design, self._pseudoinverse)

    @property
    def exponent(self) -> Estimate:
        return self._estimate(self._pseudoinverse[0])

    @property
    def r_squared(self) -> float:
        """The share of the variance that the line explains; NaN if the values are all equal, apart from rounding."""
        return float(1 - self._residuals.var() / self._y.var()) if np.ptp(self._y) > _EQUAL_VALUES else np.nan

    def log_value(self, size: float) -> Estimate:
        """The logarithm of the fitted value at a size."""
        return self._estimate(np.log(size) * self._pseudoinverse[0] + self._pseudoinverse[1])

    def bend_p_value(self) -> float:
        """The t-test of a quadratic term; NaN where there are too few points for one."""
        freedom = len(self._x) - 3
        if len(np.unique(self._x)) < 3 or freedom < 1:
            return np.nan
        coefficients, covariance = np.polyfit(self._x - self._x.mean(), self._y, 2, cov=True)
        return Estimate(value=coefficients[0], error=np.sqrt(covariance[0, 0]), freedom=freedom).p_value()

    def _estimate(self, weights: Floats) -> Estimate:
        """The estimate ``weights @ log(values)``, with its standard error."""
        value = float(weights @ self._y)
        if self._leverage.max() > _FULL_LEVERAGE:
            return Estimate(value=value)
        scale = weights**2 / (1 - self._leverage)
        # With D = diag(scale) and H the hat matrix, the freedom is tr(D(I - H))^2 / tr((D(I - H))^2).
        projected = (self._pseudoinverse * scale) @ self._design
        square_trace = scale**2 @ (1 - 2 * self._leverage) + np.trace(projected @ projected)
        freedom = (weights @ weights) ** 2 / square_trace
        return Estimate(value=value, error=float(np.sqrt(scale @ self._residuals**2)), freedom=float(freedom))


def half_fits(sizes: Floats, values: Floats) -> tuple[PowerLaw, PowerLaw]:
    """The lines through the smaller and the larger half of three or more sizes, which share a middle one."""
    middle = np.median(np.unique(sizes))
    lower, upper = sizes <= middle, sizes >= middle
    return PowerLaw(sizes[lower], values[lower]), PowerLaw(sizes[upper], values[upper])
