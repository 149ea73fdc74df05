"""A weighted sum of kernels, computed in tiles that stay in the processor's cache, on several cores if that pays.

The tiles do not depend on the number of cores, so neither do the values.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np

from marginbench.tasks._common.blas_threads import numpy_on_one_thread
from marginbench.tasks._common.jit import in_threads
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels.exponentials import RBFBank
from marginbench.tasks._kernels.member import Member
from marginbench.tasks._kernels.pairwise import slices
from marginbench.tasks._kernels.raw import RBF, SmoothKernel

# The side of a tile, which affects how sums are rounded. With smaller ones, threads wait too often for Python's lock.
_SIDE = 512
# A symmetric matrix has smaller tiles, since each must stay in the processor's cache to be transposed.
_SYMMETRIC_SIDE = 256
# The features whose inner product takes as long as one kernel's value, which is one unit of work for ``in_threads``.
_FEATURES_PER_VALUE = 12


@dataclass(frozen=True, eq=False)
class Side:
    """The examples along one side of a block of kernel values.

    Attributes:
        points: Their prepared points, for each ``space`` of the kernels.
        positions: Their positions in the training set, or if they are ``new`` among themselves.
    """

    points: dict[Hashable, Any]
    positions: Ints
    new: bool = False

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, part: Ints | slice) -> "Side":
        return Side({space: points[part] for space, points in self.points.items()}, self.positions[part], self.new)


class KernelSum:
    """The sum of some members' kernels on ``order`` training examples. ``terms`` maps each member to its weight.

    With ``raw``, the kernels are left unfinished.

    Attributes:
        train: All the training examples. The right side of a block always holds some of them.
    """

    def __init__(self, terms: Mapping[Member, float], order: int, *, raw: bool = False) -> None:
        self._terms, self._raw, self._kernels = terms, raw, {member.raw.space: member.raw for member in terms}
        self.train = Side({space: kernel.prepared_train for space, kernel in self._kernels.items()}, np.arange(order))
        self._others: list[Member] = []
        by_space: dict[Hashable, list[Any]] = defaultdict(list)
        for member in terms:
            is_plain_rbf = isinstance(member.raw, RBF) and (raw or member.scaled_only)
            (by_space[member.raw.space] if is_plain_rbf else self._others).append(member)
        # The RBF kernels that share their distances and their exponentials.
        self._banks = [
            (bank, RBFBank([m.raw.kappa for m in bank], [terms[m] * (1 if raw else m.scale) for m in bank]))
            for bank in by_space.values()
        ]
        dense = [own for own in self._kernels.values() if isinstance(own, SmoothKernel) and not own.is_sparse]
        self._work = 1 + len(terms) + sum(kernel.train.shape[1] for kernel in dense) / _FEATURES_PER_VALUE
        if any(member.spec.type == "function" for member in terms):
            self._work = 0  # it may not be safe to call from several threads

    def side(self, examples: Examples) -> Side:
        points = {space: kernel.prepared(kernel.points(examples)) for space, kernel in self._kernels.items()}
        return Side(points, np.arange(len(examples)), new=True)

    def block(self, left: Side, right: Side, out: np.ndarray | None = None) -> Floats:
        """The values between the two sides."""
        block = np.empty((len(left), len(right))) if out is None else out

        def fill(tile: tuple[slice, slice]) -> None:
            block[tile] = self._values(left[tile[0]], right[tile[1]], single=block.dtype == np.float32)

        self._each(fill, list(product(*self._cuts(left, right))), block.size)
        return block

    def fill_matrix(self, out: Floats, of: Callable[[Side, Side], Floats] | None = None) -> Floats:
        """Write the training matrix to ``out``, from its lower triangle. ``of`` gives other values in its place."""

        def fill(tile: tuple[slice, slice]) -> None:
            columns, rows = tile
            values = (of or self._values)(self.train[rows], self.train[columns])
            # On the diagonal, the two halves can differ by rounding.
            out[columns, rows] = np.maximum(values, values.T) if rows == columns else values.T
            if rows != columns:
                out[rows, columns] = values

        self._each(fill, list(combinations_with_replacement(slices(len(out), _SYMMETRIC_SIDE), 2)), out.size / 2)
        return out

    def fill_stack(self, out: Floats) -> Floats:
        """Write each term's own training matrix to a layer of ``out``."""
        layers = {member: layer for layer, member in enumerate(self._terms)}
        for member in self._others:
            self._alone(member).fill_matrix(out[layers[member]])
        for members, bank in self._banks:
            # For a bank, mirroring each kernel would cost more than computing it. So only the distances are mirrored.
            own = np.array([layers[member] for member in members])
            distances = self.fill_matrix(out[own[0]], partial(_pairwise, members[0]))
            self._each(partial(bank.write, out, own), slices(len(distances), _SYMMETRIC_SIDE), distances.size)
        return out

    def add_product(self, left: Side, right: Side, coef: Floats, out: Floats) -> None:
        """Add the block times ``coef`` to ``out``."""
        strips, parts = self._cuts(left, right)
        rights = [right[part] for part in parts]

        def add(rows: slice) -> None:
            strip = left[rows]
            for part, columns in zip(parts, rights, strict=True):
                out[rows] += self._values(strip, columns) @ coef[part]

        self._each(add, strips, len(left) * len(right))

    def products(self, support: Ints | slice, coef: Floats) -> Floats:
        """Each term's own columns at the ``support`` times ``coef``, transposed: shape (terms, K, n)."""
        left, right = self.train, self.train[support]
        result = np.zeros((len(self._terms), coef.shape[1], len(left)))
        layers = {member: layer for layer, member in enumerate(self._terms)}
        for member in self._others:
            self._alone(member).add_product(left, right, coef, result[layers[member]].T)
        parts, strips = self._cuts(right, left)
        rights = [right[part] for part in parts]

        def fill(rows: slice) -> None:
            strip = left[rows]
            for members, bank in self._banks:
                total = np.zeros((len(members), coef.shape[1], len(strip)))
                for part, columns in zip(parts, rights, strict=True):
                    bank.add_products(_pairwise(members[0], columns, strip), coef[part], total)
                result[[layers[member] for member in members], :, rows] = total

        self._each(fill, strips, len(left) * len(right) * len(self._banks))
        return result

    def _alone(self, member: Member) -> "KernelSum":
        return KernelSum({member: self._terms[member]}, len(self.train), raw=self._raw)

    def _values(self, left: Side, right: Side, *, single: bool = False) -> Floats:
        """One tile, as a new array."""
        total = None
        for members, bank in self._banks:
            total = _add(total, bank.to_sum(_pairwise(members[0], left, right), single=single))
        for member in self._others:
            values = member.raw.finish(_pairwise(member, left, right))
            if left.new:
                member.finish_cross(values, left.points[member.raw.space], right.positions)
            elif not self._raw:
                member.finish_train(values, left.positions, right.positions)
            if (weight := self._terms[member]) != 1:
                values *= weight
            total = _add(total, values)
        return np.zeros((len(left), len(right))) if total is None else total

    def _cuts(self, left: Side, right: Side) -> tuple[list[slice], list[slice]]:
        """The tiles' rows and their columns. With few rows, a tile has more columns."""
        if left.new and not all(member.scaled_only for member in self._others):
            # Finishing a new example's values takes its whole row.
            return slices(len(left), _SYMMETRIC_SIDE), [slice(len(right))]
        return _even_parts(len(left), _SIDE), _even_parts(len(right), _SIDE**2 // min(len(left) + 1, _SIDE))

    def _each(self, function: Callable[[Any], None], parts: Sequence[Any], values: float) -> None:
        def quietly(part: Any) -> None:
            with np.errstate(over="ignore", invalid="ignore"):  # ``Gram.cross`` refuses what overflows
                function(part)

        with numpy_on_one_thread:  # tiles are too small for its threads
            in_threads(quietly, parts, work=self._work * values)


def _even_parts(count: int, most: int) -> list[slice]:
    """Slices of about one size, near ``most`` or less. A multiple of 32 suits the unrolled SIMD loops."""
    number = max(math.ceil(count / most), 1)
    return slices(count, 32 * max(math.ceil(count / number / 32), 1))


def _pairwise(member: Member, left: Side, right: Side) -> Floats:
    return member.raw.pairwise(left.points[member.raw.space], right.points[member.raw.space])


def _add(total: Floats | None, values: Floats) -> Floats:
    return values if total is None else np.add(total, values, out=total)
