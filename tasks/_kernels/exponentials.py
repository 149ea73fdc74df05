"""The compiled loops that turn squared distances into the values of RBF kernels.

Halving an RBF's width squares its values, and a square costs a tenth of an exponential. So the kernels of a bank
share one exponential as far as their widths allow.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats, Ints

# The floor under an RBF's exponent. Values that underflow, or whose products do, slow exp and every solver many
# times over, and exp(-200) is too small to affect a result.
MIN_RBF_EXPONENT = -200.0
# The same for values that will be rounded to single precision, whose range ends near exp(-87).
_MIN_SINGLE_EXPONENT = -40.0
# A squared distance below this share of the two points' squared norms is only rounding, and is set to 0.
_DISTANCE_ROUNDING = 5e-15
# Each squaring doubles the relative error, so after this many a new exponential is taken.
_MAX_SQUARINGS = 6
# How near the base-2 logarithm of two widths' ratio must be to a whole number. A bank's widths have 12 digits.
_RATIO_ROUNDING = 1e-11
# The values that one loop hands to the next, few enough to stay in the processor's first cache.
_RUN = 512
# No rows, and one column, with which the compiled loop adds each value once.
_NO_COEF = np.empty((0, 1))

# The coefficients of exp(r) up to r^13, which give full precision for |r| <= log(2) / 2.
_TAYLOR = tuple(1 / math.factorial(power) for power in range(14))
# Adding this rounds a number to a whole one, which then stands in the last bits of the sum.
_ROUNDER = 1.5 * 2.0**52
# The layout of a float64, from which 2^m is built directly.
_EXPONENT_BIAS, _MANTISSA_BITS = 1023, 52
# log(2) in two parts, the first so short that its product with an exponent is exact.
_LOG2_HIGH, _LOG2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10


class RBFBank:
    """The kernels ``factors[k] * exp(-distance / kappas[k])``, on squared distances in arrays in C order."""

    def __init__(self, kappas: Sequence[float], factors: Sequence[float]) -> None:
        self._order, rates, squarings = _steps(tuple(kappas))
        self._steps = rates, squarings, np.array(factors, dtype=np.float64)[self._order]

    def to_sum(self, distances: Floats, *, single: bool = False) -> Floats:
        """Replace each distance by the sum of the kernels, which will be kept in ``single`` precision or in double."""
        self._evaluate(distances, 0 * self._order, _NO_COEF, distances[None], 0, single)
        return distances

    def write(self, out: Floats, layers: Ints, rows: slice) -> None:
        """Write those rows of kernel k to ``out[layers[k]]``, from the distances that the first of those holds."""
        self._evaluate(out[layers[0], rows], layers[self._order], _NO_COEF, out, rows.start * out.shape[2])

    def add_products(self, distances: Floats, coef: Floats, out: Floats) -> None:
        """Add ``coef.T`` times kernel k to ``out[k]``. Zeros in ``coef`` cost nothing, which BLAS cannot offer."""
        self._evaluate(distances, self._order, coef, out, 0)

    def _evaluate(
        self, distances: Floats, layers: Ints, coef: Floats, out: Floats, at: int, single: bool = False
    ) -> None:
        if distances.size:
            scratch = np.empty((3, distances.shape[1] if len(coef) else _RUN))
            floor, flat = _MIN_SINGLE_EXPONENT if single else MIN_RBF_EXPONENT, out.reshape(len(out), -1)
            _evaluate(distances.reshape(-1), *self._steps, floor, layers, coef, flat, at, *scratch)


@lru_cache(maxsize=64)
def _steps(kappas: tuple[float, ...]) -> tuple[Ints, Floats, Ints]:
    """An order of the kernels in which most follow from the one before by squaring.

    It gives each step's kernel, its -1 / kappa, and how often to square the step before, or 0 to take an exponential.
    """
    # A chain lists (kernel, halvings of the width since the chain's first kernel).
    chains: list[list[tuple[int, int]]] = []
    for k in sorted(range(len(kappas)), key=lambda k: -kappas[k]):
        # Only the latest chains can be within reach, which keeps this quick for thousands of widths.
        for chain in chains[-_MAX_SQUARINGS:]:
            halvings = math.log2(kappas[chain[0][0]]) - math.log2(kappas[k])
            if chain[-1][1] < round(halvings) <= _MAX_SQUARINGS and abs(halvings - round(halvings)) < _RATIO_ROUNDING:
                chain.append((k, round(halvings)))
                break
        else:
            chains.append([(k, 0)])
    order, totals = zip(*(step for chain in chains for step in chain), strict=True)
    squarings = [max(total - before, 0) for before, total in zip((0, *totals), totals, strict=False)]
    return np.array(order, dtype=np.intp), np.array([-1 / kappas[k] for k in order]), np.array(squarings, dtype=np.intp)


@jit
def to_distances(products: Floats, left_norms: Floats, right_norms: Floats) -> None:
    """Turn the inner products a . b into |a|^2 + |b|^2 - 2 a . b in place, given the squared norms."""
    for i in range(products.shape[0]):
        norm = left_norms[i]
        for j in range(products.shape[1]):
            norms = norm + right_norms[j]
            distance = norms - 2 * products[i, j]
            products[i, j] = 0.0 if distance < _DISTANCE_ROUNDING * norms else distance


@jit
def _evaluate(
    distances: Floats,
    rates: Floats,
    squarings: Ints,
    factors: Floats,
    floor: float,
    layers: Ints,
    coef: Floats,
    out: Floats,
    offset: int,
    run: Floats,
    values: Floats,
    remainders: Floats,
) -> None:
    """Take every step of a bank on one ``run`` of the distances after another, and put the values in ``out``.

    With ``coef``, a run is a row of the distances. Without, steps that share a layer are added up. It is all one
    function because each costs time to compile, and its indices are unsigned to skip Numba's test for negative ones.
    """
    c, least, width = _TAYLOR, math.exp(floor), run.shape[0]
    for i in range((distances.shape[0] + width - 1) // width):
        start, left = np.uintp(i * width), distances.shape[0] - i * width
        count = np.uintp(width if width < left else left)
        for j in range(count):  # a copy, since ``out`` may be the distances
            run[j] = distances[start + j]
        for step in range(rates.shape[0]):
            rate, factor, layer = rates[step], factors[step], np.uintp(layers[step])
            if not squarings[step]:
                # exp(x) is written out as 2^m * exp(r), because a call to libm would prevent SIMD. Two short loops,
                # and a series summed in groups, let the processor work on many values side by side.
                for j in range(count):
                    x = rate * run[j]
                    x = floor if x < floor else x  # unlike max, this keeps a NaN
                    rounded = x * (1 / _LOG2_HIGH) + _ROUNDER
                    m = rounded - _ROUNDER
                    remainders[j] = x - m * _LOG2_HIGH - m * _LOG2_LOW
                    exponent_bits = (np.float64(rounded).view(np.int64) + _EXPONENT_BIAS) << _MANTISSA_BITS
                    values[j] = np.int64(exponent_bits).view(np.float64)
                for j in range(count):
                    r = remainders[j]
                    square = r * r
                    low = c[2] + r * c[3] + square * (c[4] + r * c[5])
                    middle = c[6] + r * c[7] + square * (c[8] + r * c[9])
                    high = c[10] + r * c[11] + square * (c[12] + r * c[13])
                    values[j] *= 1 + (r + square * (low + square * square * (middle + square * square * high)))
            for _ in range(squarings[step]):
                for j in range(count):
                    square = values[j] * values[j]
                    values[j] = least if square < least else square
            at = np.uintp(offset) + start
            if not coef.shape[0] and (not step or layers[step] != layers[step - 1]):
                for j in range(count):
                    out[layer, at + j] = factor * values[j]
                continue
            for u in range(coef.shape[1]):
                multiple = factor
                if coef.shape[0]:
                    at, multiple = np.uintp(u * width), factor * coef[i, u]
                if multiple != 0:
                    for j in range(count):
                        out[layer, at + j] += multiple * values[j]
