"""The compiled loops that turn squared distances into the values of RBF kernels.

Halving an RBF's width squares its values, and a square costs a tenth of an exponential. So the kernels of a bank
share one exponential as far as their widths allow.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from marginbench.tasks._common.jit import jit, jit_reordering
from marginbench.tasks._common.types import Floats, Ints

# The floor under an RBF's exponent. Values that underflow, or whose products do, slow exp and every solver many
# times over, and exp(-200) is too small to affect a result.
MIN_RBF_EXPONENT = -200.0
_MIN_VALUE = math.exp(MIN_RBF_EXPONENT)
# A squared distance below this share of the two points' squared norms is only rounding, and is set to 0.
_DISTANCE_ROUNDING = 5e-15
# Each squaring doubles the relative error, so after this many a new exponential is taken.
_MAX_SQUARINGS = 6
# How near the base-2 logarithm of two widths' ratio must be to a whole number. A bank's widths have 12 digits.
_RATIO_ROUNDING = 1e-11
# The values that one loop hands to the next, few enough to stay in the processor's first cache.
_RUN = 512

# The coefficients of exp(r) up to r^13, which give full precision for |r| <= log(2) / 2.
_TAYLOR = tuple(1 / math.factorial(power) for power in range(14))
# Adding this rounds a number to a whole one, which then stands in the last bits of the sum.
_ROUNDER = 1.5 * 2.0**52
# The layout of a float64, from which 2^m is built directly.
_EXPONENT_BIAS, _MANTISSA_BITS = 1023, 52
# log(2) in two parts, the first so short that its product with an exponent is exact.
_LOG2_HIGH, _LOG2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10


class WidthOrder(NamedTuple):
    """The order in which to compute some RBF kernels, so that most follow from the one before by squaring.

    Attributes:
        kernels: Each step's kernel, as its position among the widths that were given.
        rates: Its -1 / kappa.
        squarings: How often to square the values of the step before; 0 to take an exponential.
    """

    kernels: Ints
    rates: Floats
    squarings: Ints


def width_order(kappas: Floats, needed: Floats) -> WidthOrder:
    """The order for the kernels that have a non-zero in ``needed``."""
    return _width_order(tuple((kappas[k], k) for k in np.flatnonzero(needed).tolist()))


@lru_cache(maxsize=64)
def _width_order(widths: tuple[tuple[float, int], ...]) -> WidthOrder:
    # A chain lists (kernel, rate, halvings of the width since the chain's first kernel).
    chains: list[list[tuple[int, float, int]]] = []
    for kappa, k in sorted(widths, reverse=True):
        # Only the latest chains can be within reach, which keeps this quick for thousands of widths.
        for chain in chains[-_MAX_SQUARINGS:]:
            halvings = -math.log2(-chain[0][1]) - math.log2(kappa)
            if chain[-1][2] + 0.5 < halvings < _MAX_SQUARINGS + 0.5 and _is_whole(halvings):
                chain.append((k, -1 / kappa, round(halvings)))
                break
        else:
            chains.append([(k, -1 / kappa, 0)])
    steps = [step for chain in chains for step in chain]
    return WidthOrder(
        kernels=np.array([k for k, _, _ in steps], dtype=np.intp),
        rates=np.array([rate for _, rate, _ in steps], dtype=np.float64),
        squarings=np.diff(np.array([0, *(halvings for _, _, halvings in steps)], dtype=np.intp)).clip(min=0),
    )


def _is_whole(value: float) -> bool:
    return abs(value - round(value)) < _RATIO_ROUNDING


@jit
def to_distances(products: Floats, left_norms: Floats, right_norms: Floats) -> None:
    """Turn the inner products a . b into |a|^2 + |b|^2 - 2 a . b in place, given the squared norms."""
    for i in range(len(products)):
        row, norm = products[i], left_norms[i]
        for j in range(len(row)):
            norms = norm + right_norms[j]
            distance = norms - 2 * row[j]
            row[j] = 0.0 if distance < _DISTANCE_ROUNDING * norms else distance


@jit
def to_weighted_sum(distances: Floats, order: WidthOrder, factors: Floats) -> None:
    """Replace each squared distance by ``sum_k factors[k] * exp(-distance / kappa_k)``, in an array in C order."""
    flat, values, scratch, total = distances.reshape(-1), np.empty(_RUN), np.empty(_RUN), np.empty(_RUN)
    for start in range(0, len(flat), _RUN):
        run = flat[start : start + _RUN]
        total.fill(0.0)
        for step in range(len(order.kernels)):
            _next_kernel(run, order.rates[step], order.squarings[step], values, scratch)
            _add_multiple(values, factors[order.kernels[step]], total, len(run))
        for j in range(len(run)):
            run[j] = total[j]


@jit
def write_kernels(distances: Floats, order: WidthOrder, factors: Floats, out: Floats) -> None:
    """Set ``out[k]`` to ``factors[k] * exp(-distances / kappa_k)``, for each kernel k."""
    values, scratch = np.empty(distances.shape[1]), np.empty(distances.shape[1])
    for i in range(len(distances)):
        for step in range(len(order.kernels)):
            _next_kernel(distances[i], order.rates[step], order.squarings[step], values, scratch)
            row, factor = out[order.kernels[step], i], factors[order.kernels[step]]
            for j in range(len(row)):
                row[j] = factor * values[j]


@jit
def add_products(distances: Floats, order: WidthOrder, coef: Floats, out: Floats) -> None:
    """Add ``coef.T @ kernel`` on a tile of squared ``distances`` to ``out[k]``, for each kernel k."""
    values, scratch = np.empty(distances.shape[1]), np.empty(distances.shape[1])
    for i in range(len(distances)):
        for step in range(len(order.kernels)):
            _next_kernel(distances[i], order.rates[step], order.squarings[step], values, scratch)
            for u in range(coef.shape[1]):
                if coef[i, u] != 0:
                    _add_multiple(values, coef[i, u], out[order.kernels[step], u], len(values))


@jit
def add_product(values: Floats, coef: Floats, out: Floats) -> None:
    """Add ``coef.T @ values`` to ``out``. Most of ``coef`` is zero, so this is quicker than BLAS."""
    for i in range(len(values)):
        for u in range(coef.shape[1]):
            if coef[i, u] != 0:
                _add_multiple(values[i], coef[i, u], out[u], values.shape[1])


@jit
def add_sums(distances: Floats, order: WidthOrder, row_sums: Floats, column_sums: Floats) -> None:
    """Add each kernel's sums along the rows and the columns of a tile of squared ``distances`` to those arrays."""
    values, scratch = np.empty(distances.shape[1]), np.empty(distances.shape[1])
    for i in range(len(distances)):
        for step in range(len(order.kernels)):
            _next_kernel(distances[i], order.rates[step], order.squarings[step], values, scratch)
            _add_multiple(values, 1.0, column_sums[order.kernels[step]], len(values))
            row_sums[order.kernels[step], i] += _total(values)


@jit
def _next_kernel(distances: Floats, rate: float, squarings: int, values: Floats, scratch: Floats) -> None:
    """Take one step of a ``WidthOrder`` on the start of ``values``."""
    if not squarings:
        _exponentials(distances, rate, values, scratch)
    for _ in range(squarings):
        for j in range(len(distances)):
            square = values[j] * values[j]
            values[j] = _MIN_VALUE if square < _MIN_VALUE else square


@jit
def _exponentials(distances: Floats, rate: float, values: Floats, remainders: Floats) -> None:
    """``exp(rate * distances)``, written out as 2^m * exp(r) because a call to libm would prevent SIMD.

    Two short loops, and a series summed in groups, let the processor work on many values side by side.
    """
    for j in range(len(distances)):
        x = rate * distances[j]
        x = MIN_RBF_EXPONENT if x < MIN_RBF_EXPONENT else x  # unlike max, this keeps a NaN
        rounded = x * (1 / _LOG2_HIGH) + _ROUNDER
        m = rounded - _ROUNDER
        remainders[j] = x - m * _LOG2_HIGH - m * _LOG2_LOW
        exponent_bits = (np.float64(rounded).view(np.int64) + _EXPONENT_BIAS) << _MANTISSA_BITS
        values[j] = np.int64(exponent_bits).view(np.float64)
    c = _TAYLOR
    for j in range(len(distances)):
        r = remainders[j]
        square = r * r
        low = c[2] + r * c[3] + square * (c[4] + r * c[5])
        middle = c[6] + r * c[7] + square * (c[8] + r * c[9])
        high = c[10] + r * c[11] + square * (c[12] + r * c[13])
        values[j] *= 1 + (r + square * (low + square * square * (middle + square * square * high)))


@jit
def _add_multiple(values: Floats, factor: float, out: Floats, count: int) -> None:
    for j in range(count):
        out[j] += factor * values[j]


@jit_reordering
def _total(values: Floats) -> float:
    total = 0.0
    for j in range(len(values)):
        total += values[j]
    return total
