"""Contests: the claims that one class beats another throughout a ball, which the attack and the bound each settle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._worst_case.expansion import BLOCK_NUMBERS, KernelExpansion
from marginbench.tasks._worst_case.groups.base import Effort, KernelGroup, Terms
from marginbench.tasks._worst_case.quadratic import Quadratic

_LEAST_BLOCK = 16  # contests; with fewer, picking out their coefficients would take most of the time


@dataclass(frozen=True, kw_only=True, eq=False)
class Margins:
    """A block of contests as functions of the input. Each is the winner's lead, less what it needs."""

    constant: Floats
    allowance: Floats
    parts: Sequence[tuple[KernelGroup, Terms]]

    def evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        """The value and the gradient of margin b at point b."""
        value, gradient = self.constant.copy(), np.zeros(points.shape)
        for group, terms in self.parts:
            own_value, own_gradient = group.evaluate(terms, points[:, group.columns])
            value += own_value
            gradient[:, group.columns] += own_gradient
        return value, gradient

    def lower_quadratic(self, points: Floats, radius: Floats, effort: Effort) -> Quadratic:
        """A quadratic in the move from point b that margin b does not go below, for any move up to ``radius[b]``."""
        total = Quadratic.flat(self.constant - self.allowance, points.shape[1])
        for group, terms in self.parts:
            total.add(group.lower_quadratic(terms, points[:, group.columns], radius, effort), group.columns)
        return total

    def take(self, rows: Bools) -> Self:
        parts = [(group, terms.take(rows)) for group, terms in self.parts]
        return replace(self, constant=self.constant[rows], allowance=self.allowance[rows], parts=parts)


@dataclass(frozen=True, kw_only=True, eq=False)
class Balls:
    """A ball of ``radius`` around each point, with the model's decision ``functions`` at those centres."""

    model: KernelExpansion
    points: Floats
    functions: Floats
    radius: Floats

    def against_rivals(self, examples: Ints, classes: Ints) -> "Contests":
        """A contest between each example's class and every other class, example by example."""
        rows, losers = np.nonzero(classes[:, None] != np.arange(len(self.model.rule.needed)))
        return self.contests(examples[rows], classes[rows], losers)

    def contests(self, examples: Ints, winners: Ints, losers: Ints) -> "Contests":
        model, rule = self.model, self.model.rule
        plus, minus = rule.plus[winners, losers], rule.minus[winners, losers]
        needed = rule.needed[winners, losers] + model.intercept_rounding
        (allowance, value_rounding, loss), slacks = np.zeros((3, len(examples))), []
        for part in model.parts:
            points = self.points[:, part.group.columns]
            lead_sizes, norm_sizes = part.lead_sizes[:, winners, losers], part.norm_sizes[:, winners, losers]
            rounding = part.group.rounding(points, self.radius)[:, examples]
            allowance += (rounding * lead_sizes).sum(axis=0)
            slacks.append(rounding * norm_sizes)
            # The norm bound uses no series, so it can hold at any radius.
            rounding = np.minimum(rounding, part.group.most_rounding)
            value_rounding += (rounding * lead_sizes).sum(axis=0)
            norms = np.sqrt(part.squared_norms[:, winners, losers] + rounding * norm_sizes)
            loss += (part.group.shifts(points, self.radius)[:, examples] * norms).sum(axis=0)
        return Contests(
            balls=self,
            examples=examples,
            winners=winners,
            losers=losers,
            constant=model.constants[plus] - model.constants[minus] - needed,
            allowance=allowance,
            at_centre=self.functions[examples, plus] - self.functions[examples, minus] - needed - value_rounding,
            norm_loss=loss,
            slacks=slacks,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Contests:
    """For each b, the claim that ``winners[b]`` beats ``losers[b]`` throughout the ball of ``examples[b]``.

    It holds if the contest's *margin* is positive there.

    Attributes:
        constant: The margin's constant term.
        allowance: What a lower quadratic of it must leave for rounding. It may be infinite.
        at_centre: Its value at the example itself, less the most that rounding changes it in the ball.
        norm_loss: The most that it can fall by the norm bound, which lets the example move any way in feature space.
        slacks: ``Terms.slack`` for each part of the model.
    """

    balls: Balls
    examples: Ints
    winners: Ints
    losers: Ints
    constant: Floats
    allowance: Floats
    at_centre: Floats
    norm_loss: Floats
    slacks: Sequence[Floats]

    def __len__(self) -> int:
        return len(self.examples)

    def take(self, rows: np.ndarray) -> Self:
        arrays = {name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, slacks=[slack[:, rows] for slack in self.slacks], **arrays)

    @property
    def safety(self) -> Floats:
        """The margin as a multiple of what the norm bound lets it fall. Above 1, the claim is proved."""
        return np.where(self.at_centre > 0, self.at_centre / self.norm_loss, 0.0)

    def blocks(self) -> Iterator[tuple[Ints, Floats, Floats, Margins]]:
        """The positions, centres, radii and margins of a few contests at a time.

        Those between the same two classes go together, since they often use only a few of the training examples.
        """
        parts, balls = self.balls.model.parts, self.balls
        order = np.lexsort((np.maximum(self.winners, self.losers), np.minimum(self.winners, self.losers)))
        numbers = sum(len(part.group.members) * len(part.train) for part in parts)
        step = max(_LEAST_BLOCK, BLOCK_NUMBERS // max(numbers, 1))
        for start in range(0, len(order), step):
            rows = order[start : start + step]
            winners, losers, examples = self.winners[rows], self.losers[rows], self.examples[rows]
            terms = [
                (part.group, part.terms(winners, losers, slack[:, rows]))
                for part, slack in zip(parts, self.slacks, strict=True)
            ]
            margins = Margins(constant=self.constant[rows], allowance=self.allowance[rows], parts=terms)
            yield rows, balls.points[examples], balls.radius[examples], margins
