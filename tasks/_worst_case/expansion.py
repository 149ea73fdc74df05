"""A fitted model written as sums of kernel values, which is the form that the attack and the bound work on."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._kernels.gram import Gram
from marginbench.tasks._kernels.member import Member
from marginbench.tasks._kernels.pairwise import slices
from marginbench.tasks._kernels.raw import RBF, SmoothKernel
from marginbench.tasks._worst_case.groups.base import KernelGroup, Terms
from marginbench.tasks._worst_case.groups.cosine import CosineGroup
from marginbench.tasks._worst_case.groups.polynomial import PolynomialGroup
from marginbench.tasks._worst_case.groups.rbf import RBFGroup

# The most numbers in one array of kernel values. It keeps the memory small, and the work in the processor's cache.
BLOCK_NUMBERS = 2**17
_LEAST_BLOCK_ROWS = 32  # fewer would make matrix products slow
# For the rounding of a model's own scores where no kernel value is involved, as a share of its intercepts.
_INTERCEPT_ROUNDING = 1e-12


@dataclass(frozen=True, kw_only=True, eq=False)
class DecisionRule:
    """How a model's F decision functions choose among K classes.

    Class a's *lead* over class b is the function ``plus[a, b]`` less the function ``minus[a, b]``. Class a beats b
    where that exceeds ``needed[a, b]``, and a class that beats all others is predicted.
    """

    plus: Ints
    minus: Ints
    needed: Floats

    @classmethod
    def highest_score(cls, needed: Floats) -> Self:
        """One function for each class."""
        plus = np.arange(len(needed))[:, None].repeat(len(needed), axis=1)
        return cls(plus=plus, minus=plus.T, needed=needed)

    @classmethod
    def one_against_one(cls, n_classes: int) -> Self:
        """One function for each pair a < b in the order of ``triu_indices``, positive for a; and a last that is 0."""
        pairs = np.triu_indices(n_classes, 1)
        plus = np.full((n_classes, n_classes), len(pairs[0]))
        plus[pairs] = np.arange(len(pairs[0]))
        return cls(plus=plus, minus=plus.T, needed=np.zeros(plus.shape))

    def both(self, values: Floats) -> Floats:
        """For each lead, the sum of the ``values`` of its two functions, which are along the last axis."""
        return values[..., self.plus] + values[..., self.minus]


class GroupExpansion:
    """The part of the decision functions that one group of kernels gives.

    Attributes:
        train: The training examples that have a coefficient.
        offset: The constant that centring adds to each function.
        squared_norms: For each kernel and pair of classes, the squared norm of their lead in feature space. Shape
            (p, K, K), like the next two.
        lead_sizes, norm_sizes: These times the group's ``rounding`` are the most that rounding changes the lead, and
            its squared norm.
    """

    def __init__(self, group: KernelGroup, weights: Floats, coef: Floats, sizes: Floats, rule: DecisionRule) -> None:
        """``coef`` has shape (p, F, n), or (1, F, n) if the kernels share it. It refers to the finished kernels.

        ``sizes`` are these kernels' rows of ``KernelExpansion.scaled_sizes``.
        """
        self.group, self._rule, self.offset = group, rule, np.zeros(coef.shape[1])
        self._scales = (weights * [member.scale for member in group.members])[:, None, None]
        if group.takes_raw_coef and any(member.spec.center for member in group.members):
            coef = np.array(np.broadcast_to(coef, (len(weights), *coef.shape[1:])))
            for member, member_coef, scale in zip(group.members, coef, self._scales.flat, strict=True):
                if member.spec.center:
                    member_coef -= member_coef.mean(axis=1, keepdims=True)
                    self.offset -= scale * member_coef @ member.row_means
        used = self._used(coef)
        self.train, self._coef = group.train[used], np.ascontiguousarray(coef[:, :, used])
        self.squared_norms, differences = self._norms()
        # A lead's two functions are rounded apart, so their errors do not cancel as their coefficients may.
        self.lead_sizes = rule.both(sizes)
        self.norm_sizes = differences * rule.both(self._scales[:, 0] * np.abs(self._coef).sum(axis=2))

    def functions(self, points: Floats) -> Floats:
        """Its part of each decision function at each point, without the offset, shape (m, F)."""
        blocks = (self.group.values(points[rows], self.train) for rows in self._row_blocks(len(points)))
        return np.concatenate([self._by_kernel(values, self._coef).sum(axis=0) for values in blocks])

    def terms(self, winners: Ints, losers: Ints, points: Floats, radius: Floats) -> Terms:
        """Its part of each winner's lead over its loser in a ball, on the training examples that any of them uses."""
        coef = self._coef[:, self._rule.plus[winners, losers]] - self._coef[:, self._rule.minus[winners, losers]]
        used, rounding = self._used(coef), self.group.rounding(points[:, self.group.columns], radius)
        return Terms(
            train=self.train[used],
            coef=self._scales * np.ascontiguousarray(coef[:, :, used]),
            squared_norms=self.squared_norms[:, winners, losers],
            slack=rounding * self.norm_sizes[:, winners, losers],
            allowance=(rounding * self.lead_sizes[:, winners, losers]).sum(axis=0),
        )

    def _used(self, coef: Floats) -> np.ndarray | slice:
        used = np.asarray(coef.any(axis=(0, 1)))
        return used if self.group.takes_raw_coef and used.any() and not used.all() else slice(None)

    def _by_kernel(self, values: Floats, coef: Floats) -> Floats:
        """Each kernel's ``values`` times its ``coef``, shape (p, m, F)."""
        return self._scales * (values @ coef.transpose(0, 2, 1))

    def _norms(self) -> tuple[Floats, Floats]:
        """Each lead's squared norm, and the sum of its coefficients' absolute values."""
        rule, pairs = self._rule, np.triu_indices(len(self._rule.needed), 1)
        plus, minus = rule.plus[pairs], rule.minus[pairs]
        totals = np.zeros((2, len(self._scales), len(plus)))
        for rows in self._row_blocks(len(self.train)):
            # Subtracting before multiplying keeps the digits of a small lead between large scores.
            lead_coef = self._coef[:, plus, rows] - self._coef[:, minus, rows]
            active = np.flatnonzero(lead_coef.any(axis=(0, 2)))
            needed, places = np.unique([plus[active], minus[active]], return_inverse=True)
            coef = self._coef[:, needed, : rows.stop]
            coef[:, :, : rows.start] *= 2  # for the other triangle of the kernel
            products = self._by_kernel(self.group.training_values(self.train, rows), coef)
            first, second = places.reshape(2, -1)
            lead_coef = self._scales * lead_coef[:, active]
            totals[0][:, active] += np.einsum("kdi,kid->kd", lead_coef, products[:, :, first] - products[:, :, second])
            totals[1][:, active] += np.abs(lead_coef).sum(axis=2)
        square = np.zeros((*totals.shape[:2], *rule.needed.shape))
        square[:, :, pairs[0], pairs[1]] = square[:, :, pairs[1], pairs[0]] = np.maximum(totals, 0)
        return square[0], square[1]

    def _row_blocks(self, count: int) -> list[slice]:
        return slices(count, max(_LEAST_BLOCK_ROWS, BLOCK_NUMBERS // (len(self._scales) * len(self.train))))


@dataclass(frozen=True, kw_only=True, eq=False)
class KernelExpansion:
    """Decision functions ``sum_k weights[k] * K_k(x, train) @ coef + intercept``, and the rule that reads them.

    Nothing is computed until it is needed.

    Attributes:
        coef: Shape (n, F), or (p, n, F) if each kernel has its own.
        sizes: Shape (F,) or (p, F): the sum of the absolute coefficients that the model's own predictions apply to
            kernel values. For a model that goes through components, it can be far above the sum of |``coef``|.
    """

    gram: Gram
    weights: Floats
    coef: Floats
    sizes: Floats
    intercept: Floats
    rule: DecisionRule

    @property
    def smooth(self) -> bool:
        """Whether every kernel that it uses has known derivatives. All else here needs that."""
        return all(isinstance(self.gram.members[k].raw, SmoothKernel) for k in np.flatnonzero(self.weights))

    @cached_property
    def scaled_sizes(self) -> Floats:
        """These times each kernel's ``Member.rounding`` are the most that rounding changes a function, shape (p, F)."""
        return (self.weights * self.gram.scales())[:, None] * self.sizes

    @cached_property
    def intercept_rounding(self) -> float:
        """The most that adding the intercepts changes a lead by rounding."""
        return _INTERCEPT_ROUNDING * float(np.abs(self.intercept).max())

    @cached_property
    def parts(self) -> Sequence[GroupExpansion]:
        sizes = self.scaled_sizes  # which also gives the members their statistics
        grouped: dict[tuple[Any, Hashable], list[int]] = defaultdict(list)
        for k in np.flatnonzero(self.weights).tolist():
            grouped[_group_of(self.gram.members[k], k)].append(k)
        coef = np.swapaxes(np.asarray(self.coef, dtype=float), -1, -2)
        return [
            GroupExpansion(
                kind([self.gram.members[k] for k in chosen]),
                self.weights[chosen],
                coef[None] if coef.ndim == 2 else coef[chosen],
                sizes[chosen],
                self.rule,
            )
            for (kind, _), chosen in grouped.items()
        ]

    @cached_property
    def constants(self) -> Floats:
        """Each decision function's constant term, centring included."""
        return self.intercept + sum(part.offset for part in self.parts)

    def functions(self, points: Floats) -> Floats:
        """Each decision function at each point, shape (m, F)."""
        start = np.broadcast_to(self.constants, (len(points), len(self.constants)))
        return sum((part.functions(points[:, part.group.columns]) for part in self.parts), start)


def _group_of(member: Member, position: int) -> tuple[type[KernelGroup], Hashable]:
    """The member's kind of group, and a key that is equal for the members that can share one."""
    if member.cosine:
        return CosineGroup, position
    return (RBFGroup, member.raw.space) if isinstance(member.raw, RBF) else (PolynomialGroup, position)
