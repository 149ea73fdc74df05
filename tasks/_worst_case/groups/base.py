"""What the attack and the bound need from each kind of kernel."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._kernels.member import Member
from marginbench.tasks._worst_case.quadratic import Quadratic


@dataclass(frozen=True, kw_only=True)
class Effort:
    """How hard to try for a proof.

    Attributes:
        order: 1 or 2: the highest power of the move that is kept exactly.
        local: Whether to bound the rest of a narrow kernel by what lies near the point, direction by direction. It
            needs order 2, and costs n^2 d.
        rounds: The most expansions, each about a smaller ball than the last.
    """

    order: int
    local: bool = False
    rounds: int = 1


@dataclass(frozen=True, kw_only=True, eq=False)
class Terms:
    """B sums ``sum_k sum_i coef[k, b, i] * kernel_k(x, train[i])``, over the p kernels of one group.

    Attributes:
        coef: Shape (p, B, n).
        squared_norms: Of each kernel's part of each sum, in that kernel's feature space, shape (p, B).
        slack: The most that rounding can have taken from such a squared norm.
        allowance: What a lower quadratic of each sum must leave for rounding. It may be infinite.
    """

    train: Floats
    coef: Floats
    squared_norms: Floats
    slack: Floats
    allowance: Floats


class KernelGroup(ABC):
    """Kernels of one kind that read the same columns. Points are given with only those columns.

    Attributes:
        raw: The members' kernel functions, before centring and normalisation.
        takes_raw_coef: Whether coefficients refer to those, so that rows without a coefficient can be left out.
        most_rounding: A limit on each kernel's ``rounding`` that holds for its values anywhere, if not for its series.
    """

    takes_raw_coef = True
    most_rounding: Floats | float = np.inf

    def __init__(self, members: Sequence[Member]) -> None:
        self.members = members
        self.raw: list[Any] = [member.raw for member in members]
        self.columns: Ints | slice = self.raw[0].features
        self.train: Floats = self.raw[0].train

    def values(self, points: Floats, train: Floats) -> Floats:
        """Each kernel between the points and those training examples, shape (p, m, n)."""
        return self.raw[0].finish(self.raw[0].pairwise(points, train))[None]

    def training_values(self, train: Floats, rows: slice) -> Floats:
        """Each kernel between those rows of ``train`` and all its rows up to their end."""
        return self.values(train[rows], train[: rows.stop])

    def shifts(self, points: Floats, radius: Floats) -> Floats:
        """How far a move of ``radius`` can shift each point in each kernel's feature space, shape (p, m)."""
        return np.array([raw.radii(points, radius) for raw in self.raw])

    @abstractmethod
    def rounding(self, points: Floats, radius: Floats) -> Floats:
        """``Member.rounding`` in a ball around each point, shape (p, m).

        A group with a series allows for twice the radius, since the bound also expands about other points of the ball.
        """

    @abstractmethod
    def evaluate(self, terms: Terms, points: Floats) -> tuple[Floats, Floats]:
        """The value and the gradient of sum b at point b."""

    @abstractmethod
    def lower_quadratic(self, terms: Terms, points: Floats, radius: Floats, effort: Effort) -> Quadratic:
        """A quadratic in the move from point b that sum b does not go below, for any move up to ``radius[b]``."""


def second_moments(weights: Floats, train: Floats, centres: Floats) -> Floats:
    """``sum_i weights[k, b, i] * u u'`` for u = ``train[i] - centres[b]``, shape (p, B, d, d)."""
    columns, moments = np.ascontiguousarray(train.T), np.empty((len(weights), *centres.shape, train.shape[1]))
    for b, used in enumerate(np.asarray(weights.any(axis=0))):  # one b at a time stays in the processor's cache
        offsets = columns.compress(used, axis=1) - centres[b, :, None]
        moments[:, b] = (weights[:, b, None].compress(used, axis=2) * offsets) @ offsets.T
    return moments
