"""The rounds of coordinate ascent, in the terms of "Coordinate ascent" in docs/robust-solver.md.

A *round* is some epochs over a working set of constraints, and then a review of all, which gives the gap. The
objective is |W|^2 / 2 + sum(cost * slack).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist, squareform

from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._families.robust.ascent.spaces import ExampleSpace
from marginbench.tasks._families.robust.ascent.steps import (
    AscentState,
    Remainders,
    WorkingConstraints,
    ascend,
    turn_directions,
)

# The values below are empirical.
# The augmented Lagrangian's penalty on the classes' imbalance, as a share of the support vectors' variance. A larger
# one balances the classes sooner, but couples all the multipliers of a class.
_PENALTY = 0.05
# The examples of the first round. After it the support vectors at most double, so that few others ever take a step.
_FIRST_EXAMPLES = 256
# A round ends when the violation has fallen to this share of its first value.
_ROUND_GOAL = 0.15
# The ascent has stalled if this many rounds have not halved the gap, as when tol is below rounding.
_STALL_ROUNDS = 50
# How often the directions are updated in a review.
_TURNS = 3
# A margin just short of 1 costs more than it saves, so the model is tried larger by these multiples of the violation.
_ENLARGEMENTS = np.array([0, 0.5, 1, 2, 3])
# The limit on a pair's coupling r / t grows by this factor after a round that raised the bound, and else falls by this.
_COUPLING_GROWTH, _COUPLING_CUT = 3, 10
_FIRST_COUPLING = 1.0
_OWN = 0
_DM, _CALM, _THR, _IS, _SPP, _OM, _GROW, _CAP = 1, 2, 0.7, 0.5, 4, 1, 1, 1e3

# A rough model of running time, in about nanoseconds. Work is counted and not timed, so that results do not depend on
# the machine's load.
_VISIT_COST, _COORDINATE_COST, _BLOCK_VALUE_COST, _SPARSE_VALUE_COST = 15, 0.3, 0.06, 1.0
_REVIEW_OVERHEAD, _REVIEW_STEPS = 2e5, 6  # the second for each example
# A round's epochs may cost this many reviews, but must return to Python often enough for it to hear Ctrl-C.
_REVIEWS_PER_ROUND, _MOST_ROUND_COST = 4, 3e8


@dataclass(frozen=True, kw_only=True, eq=False)
class AscentIterate:
    """The model and the multipliers after a round, in the coordinates of a ``Frame`` that has these ``axes``.

    Attributes:
        alpha: The multipliers of the ``support``.
        gap: An estimate of the certificate's.
        cost: That of all rounds so far.
    """

    support: Ints
    axes: Floats | None
    weights: Floats
    intercept: Floats
    alpha: Floats
    pair_vectors: Floats
    gap: float
    cost: float


class CoordinateAscent:
    """The method on one problem, from zero or from a neighbouring problem's multipliers and training scores."""

    def __init__(
        self, space: ExampleSpace, labels: Ints, radii: Floats, costs: Floats, start: tuple[Floats, Floats] | None
    ) -> None:
        self._space, self._labels, self._radii, self._costs = space, labels, radii, costs
        count, classes = len(labels), labels.max() + 1
        self._random, self._eye = np.random.default_rng(0), np.eye(classes)
        self._pairs = np.triu_indices(classes, 1)
        self._incidence = self._eye[:, self._pairs[0]] - self._eye[:, self._pairs[1]]
        self._alpha, self._queue = np.zeros((count, classes)), self._random.permutation(count)
        self._support, self._scores = np.sort(self._queue[:_FIRST_EXAMPLES]), self._alpha.copy()
        if start is not None and start[0].any():
            self._alpha, self._scores = np.clip(start[0], 0, costs[:, None]) * (1 - self._eye[labels]), start[1]
            self._support = np.flatnonzero(self._alpha.any(axis=1))
        self._violation = self._cost = 0.0
        self._state: AscentState | None = None
        self._coupling, self._bound = _FIRST_COUPLING, -np.inf

    def rounds(self, tol: float) -> Iterator[AscentIterate]:
        """Yield the start and each round's iterate, until it stalls. The caller stops when one is good enough."""
        least_gaps = [np.inf]
        while np.isfinite((iterate := self._review(exact=False)).gap):
            yield iterate
            least_gaps.append(min(iterate.gap, least_gaps[-1]))
            if len(least_gaps) > _STALL_ROUNDS and least_gaps[-1] >= least_gaps[-_STALL_ROUNDS] / 2:
                return
            if iterate.gap <= tol:  # the certificate disagreed, perhaps since it does not round the kernel
                self._review(exact=True)
            self._ascend(seed=len(least_gaps))

    def _review(self, *, exact: bool) -> AscentIterate:
        """Move to the multipliers' frame, find every constraint's error, and estimate the gap."""
        labels, before = self._labels, self._support
        support = np.flatnonzero(self._alpha.any(axis=1)) if self._cost else before
        alpha, one_hot = self._alpha[support], self._eye[labels[support]]
        signed = one_hot * alpha.sum(axis=1, keepdims=True) - alpha
        frame, imbalance = self._space.frame(support, signed, exact=exact), signed.sum(axis=0)
        flows = one_hot.T @ (self._radii[support, None] * alpha)
        ball_radii, weights = (flows + flows.T)[self._pairs], np.array(frame.sums, order="C")
        directions = np.zeros((len(ball_radii), weights.shape[1]))
        if self._radii.any():
            if self._state is not None:
                directions = self._state.directions
                if frame.axes is not None:
                    directions = directions @ (self._frame.coordinates[support].T @ frame.axes)
                weights -= self._incidence @ (ball_radii[:, None] * directions)
            for _ in range(_TURNS):
                turn_directions(weights, directions, ball_radii, True)
        scores = frame.coordinates @ weights.T
        if self._state is None:
            intercept = (self._scores - scores)[support].mean(axis=0)
        else:  # it is the score at the origin, which may have moved
            intercept = self._state.intercept + self._penalty * imbalance
            intercept -= 0 if frame.axes is None else scores[before].mean(axis=0)
        self._support, self._frame = support, frame
        self._penalty = _PENALTY * ((frame.squares[support] + self._radii[support] ** 2).mean() or 1.0)
        self._state = AscentState(weights, directions, ball_radii, imbalance, intercept - self._penalty * imbalance)

        own, self._distances = (np.arange(len(labels)), labels), cdist(weights, weights)
        scores += intercept
        errors = self._errors = np.subtract(scores[own][:, None] - 1, scores, out=scores)
        if self._radii.any():
            errors -= self._radii[:, None] * self._distances[labels]
        errors[own] = np.inf
        violated, regulariser = np.flatnonzero(errors < 0), np.vdot(weights, weights) / 2
        factors = 1 + self._violation * _ENLARGEMENTS
        losses = np.maximum(1 - factors[:, None] * (errors.flat[violated] + 1), 0) @ self._costs[violated // len(weights)]
        objectives = factors**2 * regulariser + losses
        # The certificate removes the imbalance from the multipliers, which costs about as much as it removes.
        bound = alpha.sum() - regulariser - intercept @ imbalance
        self._coupling *= _COUPLING_GROWTH if bound >= self._bound else 1 / _COUPLING_CUT
        self._coupling = min(max(self._coupling, 0.1), _CAP)
        self._bound = bound
        bound -= np.abs(imbalance).sum() / 2
        factor = factors[objectives.argmin()]
        return AscentIterate(
            support=support,
            axes=frame.axes,
            weights=factor * weights,
            intercept=factor * intercept,
            alpha=alpha,
            pair_vectors=-ball_radii[:, None] * directions,
            gap=abs(float(1 - bound / objectives.min())),
            cost=self._cost,
        )

    def _ascend(self, seed: int) -> None:
        """Run epochs over the constraints whose multipliers would move, or nearly would."""
        alpha, errors, near, state = self._alpha, self._errors, self._violation, self._state
        movable = ((alpha > 0) | (errors < near)) & ((alpha < self._costs[:, None]) | (errors > -near))
        examples = self._working_examples(movable.any(axis=1))
        slots, rivals = np.divmod(np.flatnonzero(movable[examples]), alpha.shape[1])
        remainders, coordinates = self._space.remainders(examples), self._frame.coordinates[examples]
        labels, radii = self._labels[examples], self._radii[examples]
        inside, mix = np.einsum("ps,ps->p", coordinates, coordinates), self._eye
        if mixed := len(remainders.block) and radii.any():
            couplings = np.fmin(state.ball_radii / self._distances[self._pairs], self._coupling)
            mix = np.linalg.inv(self._eye + (self._incidence * couplings) @ self._incidence.T)
        resistances = (mix.diagonal()[:, None] + mix.diagonal() - 2 * mix)[labels[slots], rivals]
        curvatures = 2 * (inside + radii**2 + self._penalty)[slots]
        curvatures += resistances * np.maximum(self._frame.squares[examples] - inside, 0)[slots]
        working = WorkingConstraints(
            examples=slots,
            rivals=rivals,
            curvatures=curvatures,
            labels=labels,
            radii=radii,
            costs=self._costs[examples],
            coordinates=coordinates,
            pairs=squareform(np.arange(len(state.ball_radii))),
            mix=(mix if mixed else mix[:0]).astype(np.float32),
        )
        values = alpha[examples[slots], rivals]
        visit_cost, step_cost = _costs(remainders, coordinates.shape[1])
        review_cost = _REVIEW_OVERHEAD + alpha.size * _VISIT_COST + len(alpha) * _REVIEW_STEPS * step_cost
        budget = min((_REVIEWS_PER_ROUND + _GROW * seed) * review_cost, _MOST_ROUND_COST)
        spent, self._violation = ascend(
            working, remainders, state, values, self._penalty, _ROUND_GOAL, visit_cost, step_cost, budget, seed, np.array([_DM, _CALM, _THR, _IS, _SPP, _OM, _OWN], float)
        )
        alpha[examples[slots], rivals] = values
        self._cost += spent + review_cost

    def _working_examples(self, wanted: Bools) -> Ints:
        """The wanted support vectors, and as many of the other wanted examples as may join them."""
        examples = self._support[wanted[self._support]]
        wanted[examples] = False
        room = max(len(self._support), _FIRST_EXAMPLES) if self._cost else _FIRST_EXAMPLES - len(examples)
        examples = np.concatenate([examples, self._queue[wanted[self._queue]][: max(room, 0)]])
        if len(examples) > self._space.most_examples:
            examples = self._random.choice(examples, self._space.most_examples, replace=False)
        return np.sort(examples)


def _costs(remainders: Remainders, span: int) -> tuple[float, float]:
    """The cost of finding one constraint's error, and that of a step."""
    visit = _VISIT_COST + _COORDINATE_COST * span
    visit += _SPARSE_VALUE_COST * len(remainders.columns) / max(len(remainders.starts) - 1, 1)
    return visit, visit + _BLOCK_VALUE_COST * len(remainders.block)
