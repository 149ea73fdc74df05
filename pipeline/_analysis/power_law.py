"""A straight line through log value against log size, with an interval that allows for unequal variances."""

import numpy as np
from numpy.typing import ArrayLike

from marginbench._analysis.statistics import Estimate
from marginbench.tasks._common.types import Floats


class PowerLaw:
    """Least squares on two or more distinct sizes.

    Errors are the HC2 sandwich with Bell and McCaffrey's degrees of freedom: short solves are noisier than long ones,
    and they sit at the end of the line, where the textbook error would understate their pull.
    """

    def __init__(self, sizes: ArrayLike, values: ArrayLike) -> None:
        self._x, self._y = np.log(np.asarray(sizes, dtype=float)), np.log(np.asarray(values, dtype=float))
        self._design = np.vander(self._x, 2)
        self._solver = np.linalg.pinv(self._design)
        self._residuals = self._y - self._design @ (self._solver @ self._y)
        self._leverage = np.einsum("ij,ji->i", self._design, self._solver)

    @property
    def exponent(self) -> Estimate:
        return self._estimate(self._solver[0])

    @property
    def r_squared(self) -> float:
        return float(1 - self._residuals.var() / self._y.var()) if np.ptp(self._y) > 0 else np.nan

    def log_value(self, size: float) -> Estimate:
        return self._estimate(np.log(size) * self._solver[0] + self._solver[1])

    def bend_p_value(self) -> float:
        """The t-test of a quadratic term; NaN where there are too few points for one."""
        freedom = len(self._x) - 3
        if len(np.unique(self._x)) < 3 or freedom < 1:
            return np.nan
        design = np.vander(self._x - self._x.mean(), 3)
        solver = np.linalg.pinv(design)
        residuals = self._y - design @ (solver @ self._y)
        error = np.sqrt(residuals @ residuals / freedom) * np.linalg.norm(solver[0])
        return Estimate(value=float(solver[0] @ self._y), error=float(error), freedom=freedom).p_value()

    def _estimate(self, weights: Floats) -> Estimate:
        value = float(weights @ self._y)
        if self._leverage.max() > 1 - 1e-9:  # the line passes through that point, whatever its noise
            return Estimate(value=value)
        scale = weights**2 / (1 - self._leverage)
        # With D = diag(scale) and H the hat matrix, the freedom is tr(D(I - H))^2 / tr((D(I - H))^2).
        small = (self._solver * scale) @ self._design
        square_trace = scale**2 @ (1 - 2 * self._leverage) + np.trace(small @ small)
        freedom = (weights @ weights) ** 2 / square_trace
        return Estimate(value=value, error=float(np.sqrt(scale @ self._residuals**2)), freedom=float(freedom))


def half_fits(sizes: Floats, values: Floats) -> tuple[PowerLaw, PowerLaw]:
    """The lines through the smaller and the larger half of three or more sizes, which share a middle one."""
    middle = np.median(np.unique(sizes))
    lower, upper = sizes <= middle, sizes >= middle
    return PowerLaw(sizes[lower], values[lower]), PowerLaw(sizes[upper], values[upper])
