"""RBF kernels computed tile by tile from the features, for data whose matrices would not fit in memory."""

import math

import numpy as np
from numpy.typing import DTypeLike

from marginbench.tasks._common import memory
from marginbench.tasks._common.jit import in_threads, jit
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._kernels.stack import KernelStack

# A tile of squared distances stays in the processor's cache while every kernel reads it.
_TILE_ROWS, _TILE_COLUMNS = 96, 512
# Roughly the arithmetic operations in one exponential, for deciding whether threads pay.
_EXP_WORK = 10
# The coefficients of exp(r) up to r^13, which give full precision for |r| <= log(2) / 2.
_TAYLOR = tuple(1 / math.factorial(power) for power in range(14))
_TAYLOR_DEGREE = len(_TAYLOR) - 1
# The floor under an exponent. exp(-300), about 1e-130, keeps later products clear of subnormal numbers, which are slow.
_MIN_EXPONENT = -300.0
# The layout of a float64, from which 2^m is built directly.
_EXPONENT_BIAS, _MANTISSA_BITS = 1023, 52
# log(2) in two parts, the first so short that its product with an exponent is exact.
_LOG2_HIGH, _LOG2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10


class OnDemandRBF(KernelStack):
    """The kernels ``scales[k] * exp(-|x - x'|^2 / kappas[k])`` on the rows of ``features``."""

    def __init__(self, features: Floats, kappas: Floats, scales: Floats) -> None:
        self.features = np.asarray(features, dtype=np.float64)
        self.kappas = np.array(kappas, dtype=np.float64)
        self.scales = np.array(scales, dtype=np.float64)
        # Distances come from inner products, which lose digits far from the origin.
        centred = self.features - self.features.mean(axis=0)
        squares, ones = np.square(centred).sum(axis=1), np.ones(len(centred))
        # _left @ _right.T is the matrix of squared distances.
        self._left = np.column_stack([-2 * centred, squares, ones])
        self._right = np.column_stack([centred, ones, squares])

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.kappas), len(self.features), len(self.features)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        count, order, _ = self.shape
        memory.require(memory.FLOAT_BYTES * count * order**2, f"storing {count} kernels on {order:,} examples")
        everything = np.arange(order)
        matrices = np.empty(self.shape, dtype=dtype)
        for k, weights in enumerate(np.eye(count)):
            matrices[k] = self.block(weights, everything, everything)
        return matrices

    def diagonals(self) -> Floats:
        return np.repeat(self.scales[:, None], len(self.features), axis=1)

    def block(self, weights: Floats, rows: Ints, columns: Ints) -> Floats:
        out = np.empty((len(rows), len(columns)))
        left, factors = self._left[rows], weights * self.scales

        def fill(part: slice) -> None:
            right = self._right[columns[part]].T
            for tile in _slices(len(rows), _TILE_ROWS):
                out[tile, part] = _weighted_sum(left[tile] @ right, self.kappas, factors)

        in_threads(fill, _slices(len(columns), _TILE_COLUMNS), work=_EXP_WORK * out.size * np.count_nonzero(weights))
        return out

    def products(self, coef: Floats) -> Floats:
        return self._mixed_products(np.eye(len(self)), coef)

    def weighted_product(self, weights: Floats, coef: Floats) -> Floats:
        return self._mixed_products(weights[None], coef)[0]

    def _mixed_products(self, mixtures: Floats, coef: Floats) -> Floats:
        """``weighted_product`` for each row of ``mixtures``, with each distance computed once."""
        order = len(self.features)
        support = np.flatnonzero(coef.any(axis=1))
        left, factors = self._left[support], mixtures * self.scales
        coef = np.ascontiguousarray(coef[support], dtype=np.float64)
        out = np.empty((len(mixtures), coef.shape[1], order))

        def fill(part: slice) -> None:
            right = self._right[part].T
            total = np.zeros((*out.shape[:2], right.shape[1]))
            for tile in _slices(len(support), _TILE_ROWS):
                _add_products(left[tile] @ right, self.kappas, factors, coef[tile], total)
            out[:, :, part] = total

        work = _EXP_WORK * order * len(support) * np.count_nonzero(mixtures)
        in_threads(fill, _slices(order, _TILE_COLUMNS), work=work)
        return out.transpose(0, 2, 1)


def _slices(length: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, length, size)]


@jit
def _mix_row(distances: Floats, kappas: Floats, factors: Floats, out: Floats) -> None:
    """``out = sum_k factors[k] * exp(-distances / kappas[k])``, to rounding.

    The exponential is written out as 2^m * exp(r) because a call to libm would stop the loop from using SIMD.
    """
    for j in range(len(out)):
        out[j] = 0.0
    for k in range(len(kappas)):
        factor, rate = factors[k], -1 / kappas[k]
        if factor == 0:
            continue
        for j in range(len(out)):
            x = min(max(rate * distances[j], _MIN_EXPONENT), 0.0)
            m = np.floor(x * (1 / _LOG2_HIGH) + 0.5)
            r = x - m * _LOG2_HIGH - m * _LOG2_LOW
            # Horner's rule on the even and the odd powers apart, which the processor can run side by side.
            square, even, odd = r * r, _TAYLOR[_TAYLOR_DEGREE - 1], _TAYLOR[_TAYLOR_DEGREE]
            for power in range(_TAYLOR_DEGREE - 3, 0, -2):
                even, odd = even * square + _TAYLOR[power], odd * square + _TAYLOR[power + 1]
            series = 1 + (r + square * (even + r * odd))
            power_of_two = np.int64((np.int32(m) + _EXPONENT_BIAS) << _MANTISSA_BITS).view(np.float64)
            out[j] += factor * series * power_of_two


@jit
def _weighted_sum(distances: Floats, kappas: Floats, factors: Floats) -> Floats:
    out = np.empty(distances.shape)
    for i in range(len(distances)):
        _mix_row(distances[i], kappas, factors, out[i])
    return out


@jit
def _add_products(distances: Floats, kappas: Floats, factors: Floats, coef: Floats, out: Floats) -> None:
    """Add each mixture's ``coef.T @ kernel`` on a tile of ``distances`` to ``out[mixture]``."""
    row = np.empty(distances.shape[1])
    for mixture in range(len(factors)):
        for i in range(len(distances)):
            _mix_row(distances[i], kappas, factors[mixture], row)
            for u in range(coef.shape[1]):
                factor = coef[i, u]
                if factor != 0:
                    for j in range(len(row)):
                        out[mixture, u, j] += factor * row[j]
