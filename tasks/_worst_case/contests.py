"""Contests: the claims that one class beats another throughout a ball, which the attack and the bound each settle."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._kernels.pairwise import slices
from marginbench.tasks._worst_case.expansion import BLOCK_NUMBERS, KernelExpansion
from marginbench.tasks._worst_case.groups.base import Effort, KernelGroup, Terms
from marginbench.tasks._worst_case.quadratic import Quadratic

_LEAST_BLOCK = 8  # contests; with fewer, picking out their coefficients would take most of the time


@dataclass(frozen=True, kw_only=True, eq=False)
class Contests:
    """For each b, the claim that ``winners[b]`` beats ``losers[b]`` throughout the ball of ``examples[b]``.

    It holds if the contest's *margin*, the winner's lead less what it needs, is positive there. Each example has a row
    in ``points`` and ``radius``, and one in ``functions`` for the model's decision functions at that point.
    """

    model: KernelExpansion
    points: Floats
    radius: Floats
    functions: Floats
    examples: Ints
    winners: Ints
    losers: Ints

    @classmethod
    def against_rivals(cls, model: KernelExpansion, points: Floats, classes: Ints, radius: Floats) -> Self:
        """A contest between each point's class and every other class, point by point."""
        examples, losers = np.nonzero(classes[:, None] != np.arange(len(model.rule.needed)))
        balls = {"points": points, "radius": radius, "functions": model.functions(points)}
        return cls(model=model, examples=examples, winners=classes[examples], losers=losers, **balls)

    def __len__(self) -> int:
        return len(self.examples)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, examples=self.examples[rows], winners=self.winners[rows], losers=self.losers[rows])

    def lowest(self, values: Floats) -> Ints:
        """The position of each example's contest with the least value. All examples must have equally many."""
        return np.lexsort((values, self.examples))[:: len(self) // len(self.points)]

    @cached_property
    def safety(self) -> Floats:
        """The margin as a multiple of the most that it can fall by the norm bound. Above 1, the claim is proved."""
        margin, loss = self._margins(self.functions, self.examples), np.zeros(len(self))
        for part in self.model.parts:
            points, pairs = self.points[:, part.group.columns], (slice(None), self.winners, self.losers)
            # The norm bound uses no series, so it can hold at any radius.
            rounding = np.minimum(part.group.rounding(points, self.radius), part.group.most_rounding)[:, self.examples]
            margin -= (rounding * part.lead_sizes[pairs]).sum(axis=0)
            norms = np.sqrt(part.squared_norms[pairs] + rounding * part.norm_sizes[pairs])
            loss += (part.group.shifts(points, self.radius)[:, self.examples] * norms).sum(axis=0)
        return np.where(margin > 0, margin / loss, 0.0)

    def blocks(self, among: Ints) -> Iterator[tuple[Ints, Floats, Self]]:
        """The positions, centres and contests of a few of those at a time, which is how many the methods below suit.

        Those between the same two classes go together, since they often use only a few of the training examples.
        """
        order = among[np.lexsort(np.sort([self.winners[among], self.losers[among]], axis=0)[::-1])]
        numbers = sum(len(part.group.members) * len(part.train) for part in self.model.parts)
        for block in slices(len(order), max(_LEAST_BLOCK, BLOCK_NUMBERS // max(numbers, 1))):
            yield order[block], self.points[self.examples[order[block]]], self.take(order[block])

    def evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        """The value and the gradient of margin b at point b."""
        value, gradient = self._margins(self.model.constants), np.zeros(points.shape)
        for group, terms in self._terms:
            own_value, own_gradient = group.evaluate(terms, points[:, group.columns])
            value += own_value
            gradient[:, group.columns] += own_gradient
        return value, gradient

    def lower_quadratic(self, points: Floats, radius: Floats, effort: Effort) -> Quadratic:
        """A quadratic in the move from point b that margin b does not go below, for any move up to ``radius[b]``."""
        total = Quadratic.flat(self._margins(self.model.constants), points.shape[1])
        for group, terms in self._terms:
            total.add(group.lower_quadratic(terms, points[:, group.columns], radius, effort), group.columns)
            total.constant -= terms.allowance
        return total

    def _margins(self, functions: Floats, *rows: Ints) -> Floats:
        """The margins, if the decision functions have these values, or each contest's row of them."""
        rule, pairs = self.model.rule, (self.winners, self.losers)
        leads = functions[*rows, rule.plus[pairs]] - functions[*rows, rule.minus[pairs]]
        return leads - rule.needed[pairs] - self.model.intercept_rounding

    @cached_property
    def _terms(self) -> list[tuple[KernelGroup, Terms]]:
        balls = self.points[self.examples], self.radius[self.examples]
        return [(part.group, part.terms(self.winners, self.losers, *balls)) for part in self.model.parts]
