"""The weighted sum of the kernels, as ``mkl_newton`` reads it: about a centre in feature space."""

import numpy as np
from numpy.typing import DTypeLike

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._kernels.stack import KernelStack

# The centre is the mean of about this many examples. Any centre gives the same optimum.
_CENTRING_ROWS = 32


class CentredKernel:
    """``sum_k weights[k] * K_k``, with the mean of a ``sample`` of the examples as the origin of its feature space.

    Balanced multipliers give the same scores about any origin, but for the intercept. Centring removes the kernel's
    largest eigenvalue, which would slow coordinate descent, and any large constant, which would take up its digits.

    Attributes:
        row_means: Each example's mean value against the sample before centring, less the mean of those in the sample.
        diagonal, variance: The centred kernel's diagonal, and its mean.
        features: Sparse rows whose inner products are the kernel, about some origin, if there are any.
    """

    def __init__(self, kernels: KernelStack) -> None:
        self._kernels, order = kernels, kernels.shape[1]
        self.sample = slice(None, None, 1 + order // _CENTRING_ROWS)
        averager = np.zeros((order, 1))
        averager[self.sample] = 1 / len(averager[self.sample])
        self._row_means, self._diagonals = kernels.products(averager)[:, :, 0], kernels.diagonals()
        self._averager = averager[:, 0]

    def set_weights(self, weights: Floats) -> None:
        means = weights @ self._row_means
        self._weights, self._mean = weights, self.at_centre(means)
        self.row_means = means - self._mean
        self.diagonal = np.maximum(weights @ self._diagonals - means - self.row_means, 0)
        self.variance = float(self.diagonal.sum()) / len(means)
        self.features = self._kernels.sparse_features(weights)

    def at_centre(self, scores: Floats) -> Floats:
        """The values at the centre of linear functions, given their values at the examples along the last axis."""
        return scores @ self._averager

    def matrix(self, examples: Ints, dtype: DTypeLike, unit: float = 1.0) -> np.ndarray:
        """The centred kernel on those examples, divided by ``unit``, which can keep it in a narrow type's range."""
        out = np.empty((len(examples), len(examples)), dtype)
        offsets = (self.row_means[examples] + self._mean / 2) / unit
        self._kernels.fill_centred(self._weights / unit, examples, offsets, out)
        return out
