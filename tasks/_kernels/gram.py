"""A set's kernel values, in whichever form a caller needs, so that none has to hold a whole matrix."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.stopwatch import cached
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels.member import Member
from marginbench.tasks._kernels.pairwise import slices
from marginbench.tasks._kernels.spec import KernelSet
from marginbench.tasks._kernels.tiles import KernelSum

# The new examples whose radii are found at a time, since some kernels take each one's whole row for that.
_RADIUS_ROWS = 256
# Members with their weights.
_Terms = dict[Member, float]


class Gram:
    """The kernels of a set on one training set. It holds their statistics and no matrix, so it is small to pickle.

    Some members need the row means of their raw training kernel (see ``Member``). The first method that needs any
    computes them all, so the methods can be called in any order.

    Attributes:
        order: n, the number of training examples.
        uniform: The weights that give the mean of the members.
    """

    def __init__(self, kernels: KernelSet, train: Examples) -> None:
        self.members: list[Member] = []
        for spec in kernels.members:
            self.members.append(Member(spec, train, self.members[-1] if self.members else None))
        self.order = len(train)
        self.uniform = np.full(len(self.members), 1 / len(self.members))

    def only(self, k: int) -> Floats:
        """The weights that pick member k."""
        return np.eye(1, len(self.members), k)[0]

    def subset(self, rows: Ints) -> "Gram":
        """The same kernels on some of the training examples. They must be kernels on features, and ``scaled_only``."""
        other = copy.copy(self)
        other.members, other.order = [member.subset(rows) for member in self._measured()], len(rows)
        return other

    def stack(self, chosen: Sequence[int]) -> Floats:
        """The training matrices of the chosen members, shape (len(chosen), n, n)."""
        size = memory.FLOAT_BYTES * len(chosen) * self.order**2
        memory.require(size, f"storing {len(chosen)} kernels on {self.order:,} examples")
        return KernelSum(self._each_of(chosen), self.order).fill_stack(np.empty((len(chosen), self.order, self.order)))

    def matrix(self, weights: Floats) -> Floats:
        """The weighted sum of the training matrices."""
        memory.require(memory.FLOAT_BYTES * self.order**2, f"storing a kernel on {self.order:,} examples")
        return KernelSum(self._terms(weights), self.order).fill_matrix(np.empty((self.order, self.order)))

    def block(self, weights: Floats, rows: Ints | slice, columns: Ints | slice, out: Any = None) -> Floats:
        """Those rows and columns of ``matrix(weights)``, as a new array or in ``out``, which may hold float32."""
        total = KernelSum(self._terms(weights), self.order)
        return total.block(total.train[rows], total.train[columns], out)

    def product(self, weights: Floats, coef: Floats, support: Ints | None = None) -> Floats:
        """``matrix(weights) @ coef``, without the matrix. ``coef`` is as in ``cross``, and zero rows cost nothing."""
        return self._expansion(None, self._terms(weights), coef, support)

    def products(self, coef: Floats) -> Floats:
        """The ``product`` with each member, shape (p, n, K)."""
        if any(member.raw.is_linear for member in self.members):
            return np.stack([self.product(self.only(k), coef) for k in range(len(self.members))])
        each, support = KernelSum(dict.fromkeys(self._measured(), 1.0), self.order), np.flatnonzero(coef.any(axis=1))
        return each.products(support, np.ascontiguousarray(coef[support], dtype=np.float64)).transpose(0, 2, 1)

    def diagonal(self, weights: Floats) -> Floats:
        """The diagonal of ``matrix(weights)``."""
        return np.sum([weight * member.diagonal() for member, weight in self._terms(weights).items()], axis=0)

    def scales(self) -> Floats:
        """The factor that trace or variance normalisation puts on each member."""
        return np.array([member.scale for member in self._measured()])

    def cross(
        self, examples: Examples, weights: Floats, coef: Floats | None = None, support: Ints | None = None
    ) -> Floats:
        """The weighted sum of the kernels between ``examples`` and the training set, times ``coef`` if given.

        ``coef`` has a row for each training example, or for each of those in ``support``. Its zero rows cost nothing,
        unless a kernel is centred.
        """
        terms, shape = self._terms(weights), (len(examples), self.order if coef is None else coef.shape[1])
        what = f"a kernel between {len(examples):,} and {self.order:,} examples"
        memory.require(memory.FLOAT_BYTES * shape[0] * shape[1], what)
        with np.errstate(over="ignore", invalid="ignore"):
            if coef is None:
                total = KernelSum(terms, self.order)
                result = total.block(total.side(examples), total.train)
            else:
                result = self._expansion(examples, terms, coef, support)
        # Refuse NaN scores here, since an argmax would silently turn them into a prediction of the first class.
        if not (finite := np.isfinite(result).all(axis=1)).all():
            raise InputError(f"a kernel overflows at new example {finite.argmin()}; look for a huge value in that row")
        return result

    def radii(self, examples: Examples, radius: float | Floats) -> Floats | None:
        """Each kernel's feature-space radius at each example, shape (p, m); None if a kernel has no bound."""
        moves = np.broadcast_to(np.asarray(radius, dtype=float), len(examples))
        radii = np.zeros((len(self.members), len(examples)))
        for k, member in enumerate(self._measured() if moves.any() else ()):
            points = member.raw.points(examples)
            for rows in slices(len(examples), _RADIUS_ROWS):
                if (bound := member.radii(points[rows], moves[rows])) is None:
                    return None
                radii[k, rows] = bound
        return radii

    def rounding(self, examples: Examples, radius: float, chosen: Sequence[int]) -> Floats:
        """``Member.rounding`` of each chosen kernel at each example, shape (len(chosen), m)."""
        moves, rounding = np.full(len(examples), radius), np.empty((len(chosen), len(examples)))
        for member, member_rounding in zip(self._each_of(chosen), rounding, strict=True):
            points = member.raw.points(examples)
            for rows in slices(len(examples), _RADIUS_ROWS):
                member_rounding[rows] = member.rounding(points[rows], moves[rows])
        return rounding

    def _expansion(self, new: Examples | None, terms: _Terms, coef: Floats, support: Ints | None) -> Floats:
        """The kernels between ``new`` examples, or else the training set, and the ``support``, times ``coef``."""
        support = np.arange(self.order) if support is None else support
        if not (used := coef.any(axis=1)).all():
            coef, support = coef[used], support[used]
        result, others = np.zeros((self.order if new is None else len(new), coef.shape[1])), {}
        for member, weight in terms.items():
            raw = member.raw
            # Multiplying from the right saves forming a linear kernel, but takes a weight for each feature.
            if raw.is_linear and memory.may_store(memory.FLOAT_BYTES * raw.train.shape[1] * coef.shape[1]):
                result += member.linear_product(raw.train if new is None else raw.points(new), weight * coef, support)
            else:
                others[member] = weight
        if others:
            if new is not None and any(member.spec.center for member in others):  # a new row's mean takes all of it
                coef, support = spread_rows(coef, support, self.order), np.arange(self.order)
            total = KernelSum(others, self.order)
            total.add_product(total.train if new is None else total.side(new), total.train[support], coef, result)
        return result

    def _terms(self, weights: Floats) -> _Terms:
        """The members that have a weight, ready to give values."""
        return {member: weight for member, weight in zip(self._measured(), weights.tolist(), strict=True) if weight}

    def _each_of(self, chosen: Sequence[int]) -> _Terms:
        members = self._measured()
        return {members[k]: 1.0 for k in chosen}

    def _measured(self) -> list[Member]:
        """The members, with the row means that they need."""
        if any(member.needs_means for member in self.members):
            cached(self, "_has_means", self._measure)
        return self.members

    def _measure(self) -> bool:
        missing = [member for member in self.members if member.needs_means and member.row_means is None]
        others = {member: 1 / self.order for member in missing if not member.raw.is_linear}
        sums = iter(KernelSum(others, self.order, raw=True).products(slice(None), np.ones((self.order, 1))))
        for member in missing:
            member.row_means = next(sums)[0] if member in others else member.linear_means(member.raw.train)
        return True


def spread_rows(values: Floats, rows: Ints | None, count: int) -> Floats:
    """An array of ``count`` rows that holds ``values`` at ``rows``, and zeros elsewhere. None stands for all rows."""
    if rows is None:
        return values
    spread = np.zeros((count, values.shape[1]))
    spread[rows] = values
    return spread
