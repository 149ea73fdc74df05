"""A set's kernel values, computed a block of rows at a time so that no caller needs a whole matrix."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from marginbench.tasks._common import memory
from marginbench.tasks._common.clock import cpu_seconds
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.stopwatch import Stopwatch, stopwatch_of
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels import exponentials
from marginbench.tasks._kernels.member import Member
from marginbench.tasks._kernels.on_demand import OnDemandRBF
from marginbench.tasks._kernels.pairwise import ShiftedRows, slices, tiles
from marginbench.tasks._kernels.raw import RBF
from marginbench.tasks._kernels.spec import KernelSet

# Enough rows for efficient matrix products, and few enough to take little memory. It affects how sums are rounded.
_BLOCK_ROWS = 256

# The points of some examples, for each ``space`` of the members.
_Points = dict[Hashable, Any]


class Gram:
    """The kernels of a set on one training set. It holds their statistics and no matrix, so it is small to pickle.

    Some members need the row means of their raw training kernel (see ``Member``). Every public method here computes
    those that are still missing, so the methods can be called in any order. The means always come from the same
    blocks of the lower triangle. That halves the work, and they round alike whichever method found them.

    Attributes:
        order: n, the number of training examples.
        uniform: The weights that give the mean of the members.
    """

    def __init__(self, kernels: KernelSet, train: Examples) -> None:
        self.members = [Member(spec, train) for spec in kernels.members]
        self.order = len(train)
        self.uniform = np.full(len(self.members), 1 / len(self.members))
        # The members that still lack their row means.
        self._unmeasured = {k for k, member in enumerate(self.members) if member.needs_means}

    def only(self, k: int) -> Floats:
        """The weights that pick member k."""
        return np.eye(1, len(self.members), k)[0]

    def stack(self, chosen: Sequence[int]) -> Floats:
        """The training matrices of the chosen members, shape (len(chosen), n, n)."""
        size = memory.FLOAT_BYTES * len(chosen) * self.order**2
        memory.require(size, f"storing {len(chosen)} kernels on {self.order:,} examples")
        self._ensure_rbf_means()
        stack = np.empty((len(chosen), self.order, self.order))
        matrices = dict(zip(chosen, stack, strict=True))
        for k, rows, values in self._raw_lower_with_means(chosen):
            matrices[k][rows, : rows.stop] = values
        for k, matrix in matrices.items():
            stopwatch_of(self, k).charge(free=True)
            for rows in _row_blocks(self.order):
                self.members[k].finish_train(matrix[rows, : rows.stop], rows, slice(rows.stop))
            _mirror(matrix)
        return stack

    def matrix(self, weights: Floats) -> Floats:
        """The weighted sum of the training matrices."""
        chosen = np.flatnonzero(weights).tolist()
        if len(chosen) == 1 and weights[chosen[0]] == 1:
            return self.stack(chosen)[0]
        memory.require(memory.FLOAT_BYTES * self.order**2, f"storing a kernel on {self.order:,} examples")
        matrix = np.empty((self.order, self.order))
        for rows, values in self._summed_lower(weights):
            matrix[rows, : rows.stop] = values
        return _mirror(matrix)

    def block(self, weights: Floats, rows: Ints | slice, columns: Ints | slice) -> Floats:
        """Those rows and columns of ``matrix(weights)``, as a new array."""
        self._ensure_means()
        chosen = np.flatnonzero(weights).tolist()
        left, right = self._train_points(chosen, rows), self._train_points(chosen, columns)
        return self._weighted(weights, left, right, lambda member, values: member.finish_train(values, rows, columns))

    def on_demand(self) -> OnDemandRBF | None:
        """The members as kernels that need no matrices, if they are uncentred RBF kernels on the same columns."""
        if not (rbfs := self._rbf_bank(range(len(self.members)))):
            return None
        return OnDemandRBF(rbfs[0].train, np.array([raw.kappa for raw in rbfs]), self.scales())

    def product(self, weights: Floats, vectors: Floats) -> Floats:
        """``matrix(weights) @ vectors``, without the matrix."""
        result = np.zeros_like(vectors)
        for rows, values in self._summed_lower(weights):
            result[rows] += values @ vectors[: rows.stop]
            result[: rows.start] += values[:, : rows.start].T @ vectors[rows]
        return result

    def diagonal(self, weights: Floats) -> Floats:
        """The diagonal of ``matrix(weights)``."""
        chosen = np.flatnonzero(weights).tolist()
        self._ensure_means(chosen)
        return np.sum([weights[k] * self.members[k].diagonal() for k in chosen], axis=0)

    def scales(self) -> Floats:
        """The factor that trace or variance normalisation puts on each member."""
        self._ensure_means()
        return np.array([member.scale for member in self.members])

    def cross(
        self, examples: Examples, weights: Floats, coef: Floats | None = None, support: Ints | None = None
    ) -> Floats:
        """The weighted sum of the kernels between ``examples`` and the training set, times ``coef`` if given.

        ``coef`` has a row for each training example, or for each of those in ``support``. Its zero rows cost nothing,
        unless a kernel is centred.
        """
        self._ensure_means()
        width = self.order if coef is None else coef.shape[1]
        size = memory.FLOAT_BYTES * len(examples) * width
        memory.require(size, f"a kernel between {len(examples):,} and {self.order:,} examples")
        chosen = np.flatnonzero(weights).tolist()
        members, points = [self.members[k] for k in chosen], self._points(examples, chosen)
        if coef is not None and support is not None:
            coef = spread_rows(coef, support, self.order) if any(m.spec.center for m in members) else coef
        result = np.zeros((len(examples), width))
        with np.errstate(over="ignore", invalid="ignore"):
            if coef is None or any(member.spec.center for member in members):
                for rows, values in self._cross_blocks(weights, points, len(examples), slice(None)):
                    result[rows] = values if coef is None else values @ coef
            else:
                used = np.flatnonzero(coef.any(axis=1))
                self._add_expansion(weights, points, coef[used], used if support is None else support[used], result)
        # Refuse NaN scores here, since an argmax would silently turn them into a prediction of the first class.
        if not (finite := np.isfinite(result).all(axis=1)).all():
            raise InputError(f"a kernel overflows at new example {finite.argmin()}; look for a huge value in that row")
        return result

    def radii(self, examples: Examples, radius: float | Floats) -> Floats | None:
        """Each kernel's feature-space radius at each example, shape (p, m); None if a kernel has no bound."""
        moves = np.broadcast_to(np.asarray(radius, dtype=float), len(examples))
        radii = np.zeros((len(self.members), len(examples)))
        if not moves.any():
            return radii
        self._ensure_means()
        points = self._points(examples, range(len(self.members)))
        for k, member in enumerate(self.members):
            for rows in _row_blocks(len(examples)):
                if (bound := member.radii(points[member.raw.space][rows], moves[rows])) is None:
                    return None
                radii[k, rows] = bound
        return radii

    def rounding(self, examples: Examples, radius: float, chosen: Sequence[int]) -> Floats:
        """``Member.rounding`` of each chosen kernel at each example, shape (len(chosen), m)."""
        self._ensure_means()
        points, moves = self._points(examples, chosen), np.full(len(examples), radius)
        rounding = np.empty((len(chosen), len(examples)))
        for member, member_rounding in zip((self.members[k] for k in chosen), rounding, strict=True):
            for rows in _row_blocks(len(examples)):
                member_rounding[rows] = member.rounding(points[member.raw.space][rows], moves[rows])
        return rounding

    def _add_expansion(self, weights: Floats, points: _Points, coef: Floats, support: Ints, out: Floats) -> None:
        """Add the uncentred kernels between ``points`` and the ``support``, times ``coef``, to ``out``."""
        weights = weights.copy()
        for k in np.flatnonzero(weights).tolist():
            member = self.members[k]
            if member.spec.type == "linear" and member.scaled_only and not isinstance(member.raw.train, ShiftedRows):
                # Multiplying from the right first saves forming the kernel.
                out += weights[k] * member.scale * (points[member.raw.space] @ (member.raw.train[support].T @ coef))
                weights[k] = 0
        if weights.any():
            rbfs = self._rbf_bank(np.flatnonzero(weights).tolist())
            for part in tiles(rbfs[0].train, 0, len(support))[1] if rbfs else slices(len(support), self.order):
                for rows, values in self._cross_blocks(weights, points, len(out), support[part]):
                    out[rows] += values @ coef[part]

    def _cross_blocks(
        self, weights: Floats, points: _Points, count: int, columns: Ints | slice
    ) -> Iterator[tuple[slice, Floats]]:
        """The weighted sum of the kernels between ``count`` points and those training examples, by blocks of rows."""
        right = self._train_points(np.flatnonzero(weights).tolist(), columns)
        for rows in _row_blocks(count):
            left = {space: mapped[rows] for space, mapped in points.items()}

            def finish(member: Member, values: Floats, left: _Points = left) -> Floats:
                return member.finish_cross(values, left[member.raw.space], columns)

            yield rows, self._weighted(weights, left, right, finish)

    def _weighted(
        self, weights: Floats, left: _Points, right: _Points, finish: Callable[[Member, Floats], Floats]
    ) -> Floats:
        """The weighted sum of the kernels between two sets of points. ``finish`` centres and normalises in place."""
        chosen = np.flatnonzero(weights).tolist()
        if rbfs := self._rbf_bank(chosen):
            factors = weights[chosen] * [self.members[k].scale for k in chosen]
            order = exponentials.width_order(np.array([raw.kappa for raw in rbfs]), factors)
            values = rbfs[0].pairwise(left[rbfs[0].space], right[rbfs[0].space])
            exponentials.to_weighted_sum(values, order, factors)
            return values
        total: Any = 0.0
        for k, values in self._raw_block(chosen, left, right):
            total += np.multiply(finish(self.members[k], values), weights[k], out=values)
        return total

    def _rbf_bank(self, chosen: Sequence[int]) -> list[RBF]:
        """The chosen members' raw kernels if they are all uncentred RBF kernels on the same columns, or else none."""
        members = [self.members[k] for k in chosen]
        rbfs = [member.raw for member in members if isinstance(member.raw, RBF) and member.scaled_only]
        return rbfs if len(rbfs) == len(members) and len({raw.space for raw in rbfs}) == 1 else []

    def _ensure_means(self, chosen: Sequence[int] | None = None) -> None:
        """Compute the missing row means of the chosen members, or of all, and charge for them."""
        self._ensure_rbf_means()
        needed = [k for k in chosen or range(len(self.members)) if self.members[k].needs_means]
        if missing := sorted(self._unmeasured.intersection(needed)):
            with Stopwatch().running():  # they are charged for below, member by member
                for _ in self._raw_lower_with_means(missing):
                    pass
        for k in needed:
            if not isinstance(self.members[k].raw, RBF):
                stopwatch_of(self, k).charge()

    def _ensure_rbf_means(self) -> None:
        """Compute the missing row means of the RBF kernels, in one pass for all that share their distances."""
        banks: dict[Hashable, dict[int, RBF]] = defaultdict(dict)
        for k in sorted(self._unmeasured):
            if isinstance(raw := self.members[k].raw, RBF):
                banks[raw.space][k] = raw
        watch = stopwatch_of(self, RBF)
        if banks:
            with watch.making():
                for bank in banks.values():
                    kappas = np.array([raw.kappa for raw in bank.values()])
                    means = OnDemandRBF(bank[min(bank)].train, kappas, np.ones(len(bank))).row_means()
                    for k, row_means in zip(bank, means, strict=True):
                        self.members[k].row_means = row_means
                        self._unmeasured.remove(k)
        watch.charge()

    def _raw_lower_with_means(self, chosen: Sequence[int]) -> Iterator[tuple[int, slice, Floats]]:
        """Each member's raw lower triangle, block by block. After the last block, the members have their row means."""
        start, sums = cpu_seconds(), {k: np.zeros(self.order) for k in self._unmeasured.intersection(chosen)}
        for rows in _row_blocks(self.order):
            left, right = self._train_points(chosen, rows), self._train_points(chosen, slice(rows.stop))
            for k, values in self._raw_block(chosen, left, right):
                if k in sums:
                    sums[k][rows] += values.sum(axis=1)
                    sums[k][: rows.start] += values[:, : rows.start].sum(axis=0)
                yield k, rows, values
        for k, total in sums.items():
            self.members[k].row_means = total / self.order
            stopwatch_of(self, k).direct_seconds = (cpu_seconds() - start) / len(chosen)
            self._unmeasured.remove(k)

    def _summed_lower(self, weights: Floats) -> Iterator[tuple[slice, Floats]]:
        """The lower triangle of the weighted sum of the finished kernels, a block of rows at a time."""
        return ((rows, self.block(weights, rows, slice(rows.stop))) for rows in _row_blocks(self.order))

    def _raw_block(self, chosen: Sequence[int], left: _Points, right: _Points) -> Iterator[tuple[int, Floats]]:
        """Each chosen member's raw values in one block. Neighbours with one ``space`` share their pairwise values."""
        space = None
        for k in chosen:
            raw = self.members[k].raw
            if raw.space != space:
                space, pairwise = raw.space, raw.pairwise(left[raw.space], right[raw.space])
            yield k, raw.finish(pairwise)

    def _points(self, examples: Examples, chosen: Sequence[int]) -> _Points:
        kernels = {self.members[k].raw.space: self.members[k].raw for k in chosen}
        return {space: raw.points(examples) for space, raw in kernels.items()}

    def _train_points(self, chosen: Sequence[int], rows: Ints | slice) -> _Points:
        kernels = {self.members[k].raw.space: self.members[k].raw for k in chosen}
        return {space: raw.train[rows] for space, raw in kernels.items()}


def spread_rows(values: Floats, rows: Ints, count: int) -> Floats:
    """An array of ``count`` rows that holds ``values`` at ``rows``, and zeros elsewhere."""
    spread = np.zeros((count, values.shape[1]))
    spread[rows] = values
    return spread


def _row_blocks(count: int) -> list[slice]:
    return slices(count, _BLOCK_ROWS)


def _mirror(matrix: Floats) -> Floats:
    """Copy the lower triangle to the upper."""
    for rows in _row_blocks(len(matrix)):
        matrix[: rows.start, rows] = matrix[rows, : rows.start].T
        square = matrix[rows, rows]
        np.copyto(square, square.T, where=~np.tri(len(square), dtype=bool))
    return matrix
