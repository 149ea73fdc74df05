"""RBF kernels computed tile by tile from the features, so that their matrices need not be stored."""

from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from marginbench.tasks._common import memory
from marginbench.tasks._common.jit import in_threads
from marginbench.tasks._common.types import Features, Floats, Ints
from marginbench.tasks._kernels import exponentials
from marginbench.tasks._kernels.pairwise import NormedRows, origin_of, tiles
from marginbench.tasks._kernels.stack import DenseStack, KernelStack

# Roughly the arithmetic operations in one kernel value, for deciding whether threads pay.
_VALUE_WORK = 10
# A subset is used only once, so it is stored only if it is this many times smaller than other kernels may be.
_SUBSET_WEIGHT = 8


class OnDemandRBF(KernelStack):
    """The kernels ``scales[k] * exp(-|x - x'|^2 / kappas[k])`` on the rows of ``features``."""

    def __init__(self, features: Features, kappas: Floats, scales: Floats) -> None:
        self.features = features.astype(np.float64, copy=False)
        self.kappas = np.array(kappas, dtype=np.float64)
        self.scales = np.array(scales, dtype=np.float64)

    @cached_property
    def _points(self) -> NormedRows:
        return NormedRows.about(origin_of(self.features), self.features)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.kappas), self.features.shape[0], self.features.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        count, order, _ = self.shape
        memory.require(memory.FLOAT_BYTES * count * order**2, f"storing {count} kernels on {order:,} examples")
        matrices = np.empty(self.shape)
        exponentials.write_kernels(self._points.distances(self._points), self._order(), self.scales, matrices)
        return np.asarray(matrices, dtype=dtype)

    def diagonals(self) -> Floats:
        return np.repeat(self.scales[:, None], self.shape[1], axis=1)

    def row_means(self) -> Floats:
        """The mean of each row of each kernel, shape (p, n). It computes only the lower triangles."""
        count, size, _ = self.shape
        sums, order = np.zeros((count, size)), self._order()
        _, parts = tiles(self.features, size, size)
        for columns in parts:
            right = self._points[columns]
            column_sums = np.zeros((count, len(right.norms)))
            for rows in parts[parts.index(columns) :]:
                row_sums = np.zeros((count, rows.stop - rows.start))
                exponentials.add_sums(self._points[rows].distances(right), order, row_sums, column_sums)
                if rows != columns:  # a tile on the diagonal is its own mirror image
                    sums[:, rows] += row_sums
            sums[:, columns] += column_sums
        return sums * self.scales[:, None] / size

    def block(self, weights: Floats, rows: Ints, columns: Ints) -> Floats:
        out = np.empty((len(rows), len(columns)))
        self._fill(weights, rows, columns, out)
        return out

    def fill_block(self, weights: Floats, rows: Ints, out: Floats) -> None:
        self._fill(weights, rows, rows, out)

    def products(self, coef: Floats) -> Floats:
        return self._products(coef, None) * self.scales[:, None, None]

    def weighted_product(self, weights: Floats, coef: Floats) -> Floats:
        return self._products(coef, weights)[0]

    def subset(self, rows: Ints) -> KernelStack:
        kernels = OnDemandRBF(self.features[rows], self.kappas, self.scales)
        size = memory.FLOAT_BYTES * len(self) * len(rows) ** 2
        return DenseStack(np.asarray(kernels)) if memory.may_store(_SUBSET_WEIGHT * size) else kernels

    def _order(self, weights: Floats | None = None) -> exponentials.WidthOrder:
        return exponentials.width_order(self.kappas, np.ones(len(self)) if weights is None else weights)

    def _fill(self, weights: Floats, rows: Ints, columns: Ints, out: Floats) -> None:
        order, factors = self._order(weights), weights * self.scales
        row_parts, column_parts = tiles(self.features, len(rows), len(columns))
        rights = [self._points[columns[part]] for part in column_parts]

        def fill(tile: slice) -> None:
            left = self._points[rows[tile]]
            for part, right in zip(column_parts, rights, strict=True):
                exponentials.to_weighted_sum(values := left.distances(right), order, factors)
                out[tile, part] = values

        in_threads(fill, row_parts, work=_VALUE_WORK * out.size)

    def _products(self, coef: Floats, weights: Floats | None) -> Floats:
        """The product of ``coef`` with each unscaled kernel, or if ``weights`` are given with their weighted sum."""
        size, support, order = self.shape[1], np.flatnonzero(coef.any(axis=1)), self._order(weights)
        coef = np.ascontiguousarray(coef[support], dtype=np.float64)
        out = np.empty((len(self) if weights is None else 1, coef.shape[1], size))
        row_parts, column_parts = tiles(self.features, len(support), size)
        lefts = [self._points[support[tile]] for tile in row_parts]

        def fill(part: slice) -> None:
            right = self._points[part]
            total = np.zeros((*out.shape[:2], len(right.norms)))
            for tile, left in zip(row_parts, lefts, strict=True):
                if weights is None:
                    exponentials.add_products(left.distances(right), order, coef[tile], total)
                else:
                    exponentials.to_weighted_sum(values := left.distances(right), order, weights * self.scales)
                    exponentials.add_product(values, coef[tile], total[0])
            out[:, :, part] = total

        in_threads(fill, column_parts, work=_VALUE_WORK * size * len(support))
        return out.transpose(0, 2, 1)
