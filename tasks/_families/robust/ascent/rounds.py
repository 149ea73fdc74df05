"""The rounds of coordinate ascent, in the terms of "Coordinate ascent" in docs/robust-solver.md.

A *round* is some epochs over a working set of constraints, and then a review of all, which gives the gap. The
objective is |W|^2 / 2 + sum(cost * slack).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy.spatial.distance import cdist

from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._families.robust.ascent.spaces import ExampleSpace, Frame
from marginbench.tasks._families.robust.ascent.steps import (
    AscentState,
    Remainders,
    RoundLimits,
    WorkingConstraints,
    ascend,
    review_constraints,
    turn_directions,
)

# The values below are empirical.
# The augmented Lagrangian's penalty on the classes' imbalance, as a share of the support vectors' variance plus one
# over their cost. A larger one balances the classes sooner, but couples all the multipliers of a class. It grows by
# the second value after a round that left the imbalance most of the gap, and did not halve it.
_PENALTY, _URGENCY_GROWTH = 0.03, 3.0
# The examples of the first round. After it the support vectors at most double, so that few others ever take a step.
_FIRST_EXAMPLES = 256
# A round ends when the violation has fallen to this share of its first value.
_ROUND_GOAL = 0.1
# The margin that an enlarged model has to spare, so that the certificate's rounding leaves it no loss.
_SPARE_MARGIN = 1e-9
# How often the directions are updated in a review.
_TURNS = 3
# The limit on a pair's coupling r / t, which is infinite where its classes have fused.
_MOST_COUPLING = 1e3

# A rough model of running time, in about nanoseconds. Work is counted and not timed, so that results do not depend on
# the machine's load.
_VISIT_COST, _COORDINATE_COST, _BLOCK_VALUE_COST, _SPARSE_VALUE_COST = 20, 0.4, 0.08, 1.0
_REVIEW_OVERHEAD, _REVIEW_STEPS = 2e5, 6  # the second for each example
# The first round's epochs may cost this many reviews, and each later one's one more. But they must return to Python
# often enough for it to hear Ctrl-C.
_FIRST_BUDGET, _MOST_BUDGET = 4, 3e8


@dataclass(frozen=True, kw_only=True, eq=False)
class AscentIterate:
    """The model and the multipliers after a round, in the coordinates of a ``Frame`` that has these ``axes``.

    Attributes:
        alpha: The multipliers of the ``support``.
        pair_vectors: The s_ij; one row of zeros if no example has a radius.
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


@dataclass(frozen=True, kw_only=True, eq=False)
class _Review:
    """An iterate, and what the next round starts from: the multipliers that would move, and their examples."""

    iterate: AscentIterate
    frame: Frame
    state: AscentState
    penalty: float
    repair: float
    distances: Floats
    movable: Bools
    wanted: Bools


class CoordinateAscent:
    """The method on one problem, from zero or from a neighbouring problem's multipliers and training scores."""

    def __init__(
        self, space: ExampleSpace, labels: Ints, radii: Floats, costs: Floats, start: tuple[Floats, Floats] | None
    ) -> None:
        self._space, self._labels, self._radii, self._costs = space, labels, radii, costs
        size, classes = len(labels), labels.max() + 1
        self._random, self._eye, self._has_radii = np.random.default_rng(0), np.eye(classes), radii.any()
        self._pairs = np.nonzero(np.arange(classes)[:, None] < np.arange(classes))
        self._incidence = self._eye[:, self._pairs[0]] - self._eye[:, self._pairs[1]]
        self._alpha, self._signed = np.zeros((2, size, classes))
        self._in_support, self._queue = np.zeros(size, dtype=bool), self._random.permutation(size)
        self._start, self._violation, self._cost, self._urgency = start, 0.0, 0.0, 1.0
        self._store(self._queue[:_FIRST_EXAMPLES], self._alpha[:_FIRST_EXAMPLES])
        if start is not None and start[0].any():
            self._store(np.arange(size), np.clip(start[0], 0, costs[:, None]) * (1 - self._eye[labels]))

    def rounds(self) -> Iterator[AscentIterate]:
        """Yield the start and each round's iterate, for as long as the caller reads them and they are finite."""
        review, numbers = self._review(None, np.flatnonzero(self._in_support)), count()
        while np.isfinite(review.iterate.gap):
            yield review.iterate
            review = self._review(review, self._ascend(review, next(numbers)))

    def _store(self, examples: Ints, alpha: Floats) -> None:
        """Set those examples' multipliers."""
        totals, signed = alpha @ np.ones(len(self._eye)), -alpha
        signed[np.arange(len(examples)), self._labels[examples]] = totals
        self._alpha[examples], self._signed[examples], self._in_support[examples] = alpha, signed, totals > 0
        if not self._in_support.any():  # the origin is the mean of the support, and must be somewhere
            self._in_support[examples] = True

    def _review(self, last: _Review | None, changed: Ints) -> _Review:
        """Move to the multipliers' frame, find every constraint's margin, and estimate the gap."""
        support = np.flatnonzero(self._in_support)
        frame, alpha = self._space.frame(support, self._signed, changed), self._alpha.take(support, axis=0)
        state = self._state_in(frame, support, alpha, last)
        weights, imbalance = state.weights, state.imbalance
        scores = frame.coordinates @ weights.T
        if last is not None:
            intercept = last.state.intercept + last.penalty * imbalance
            if frame.axes is not None:  # it is the score at the origin, which has moved
                intercept -= _mean(scores, last.iterate.support)
        else:
            intercept = np.zeros(len(weights)) if self._start is None else _mean(self._start[1] - scores, support)

        distances, movable, wanted = cdist(weights, weights), np.empty(scores.shape, bool), np.empty(len(scores), bool)
        examples, model = (self._labels, self._radii, self._costs, self._alpha), (scores, intercept, distances)
        loss, least_margin = review_constraints(examples, model, self._violation, movable, wanted)
        regulariser = np.vdot(weights, weights) / 2
        objective, bound = regulariser + loss, alpha.sum() - regulariser - intercept @ imbalance
        # At huge costs a margin just short of 1 outweighs all else, and the model is better enlarged until none is.
        enlargement = (1 + _SPARE_MARGIN) / least_margin if least_margin > 0 else np.inf
        enlargement = enlargement if enlargement**2 * regulariser < objective else 1.0
        objective = objective if enlargement == 1 else enlargement**2 * regulariser
        # The certificate removes the imbalance from the multipliers, which costs about as much as it removes.
        repair = np.abs(imbalance).sum() / 2
        stuck = last is not None and 2 * repair > max(objective - bound + repair, last.repair)
        self._urgency = _URGENCY_GROWTH * self._urgency if stuck else max(self._urgency / _URGENCY_GROWTH, 1)
        variance = (frame.squares + self._radii**2)[support].mean() + 1 / self._costs[support].mean()
        penalty = _PENALTY * self._urgency * (variance or 1.0)
        state.intercept[:] = intercept - penalty * imbalance
        iterate = AscentIterate(
            support=support,
            axes=frame.axes,
            weights=enlargement * weights,
            intercept=enlargement * intercept,
            alpha=alpha,
            pair_vectors=-state.ball_radii[:, None] * state.directions,
            gap=abs(float(1 - (bound - repair) / objective)),
            cost=self._cost,
        )
        return _Review(
            iterate=iterate,
            frame=frame,
            state=state,
            penalty=penalty,
            repair=repair,
            distances=distances,
            movable=movable,
            wanted=wanted,
        )

    def _state_in(self, frame: Frame, support: Ints, alpha: Floats, last: _Review | None) -> AscentState:
        """The state in a new frame, but for its intercepts. Projecting the directions on it cannot lower the bound."""
        (classes, span), pairs = frame.sums.shape, len(self._pairs[0]) if self._has_radii else 1
        values = np.zeros((classes + pairs) * (span + 1))
        vectors, numbers = values[: -classes - pairs].reshape(-1, span), values[-classes - pairs :]
        weights, directions, ball_radii, imbalance = (
            vectors[:classes],
            vectors[classes:],
            numbers[:pairs],
            numbers[pairs:],
        )
        weights[:], imbalance[:] = frame.sums, frame.imbalance
        if self._has_radii:
            flows = (self._eye[:, self._labels[support]] * self._radii[support]) @ alpha
            ball_radii[:] = (flows + flows.T)[self._pairs]
            if last is not None:
                directions[:] = last.state.directions
                if frame.axes is not None:
                    directions[:] = directions @ (last.frame.coordinates.take(support, axis=0).T @ frame.axes)
                weights -= self._incidence @ (ball_radii[:, None] * directions)
            for _ in range(_TURNS):
                turn_directions(weights, directions, ball_radii)
        return AscentState(values, weights, directions, ball_radii, imbalance, np.empty(classes))

    def _ascend(self, review: _Review, number: int) -> Ints:
        """Run a round's epochs, and return the examples that they worked on."""
        examples, penalty = self._working_examples(review), review.penalty
        alpha, places = self._alpha.take(examples, axis=0), np.flatnonzero(review.movable.take(examples, axis=0))
        slots, rivals = np.divmod(places, len(self._eye))
        remainders, coordinates = self._space.remainders(examples), review.frame.coordinates.take(examples, axis=0)
        labels, radii, inside = self._labels[examples], self._radii[examples], np.vecdot(coordinates, coordinates)
        mix, outside = self._eye, np.maximum(review.frame.squares[examples] - inside, 0)[slots]
        if self._has_radii and remainders.width:
            couplings = np.fmin(review.state.ball_radii / review.distances[self._pairs], _MOST_COUPLING)
            mix = np.linalg.inv(self._eye + (self._incidence * couplings) @ self._incidence.T).astype(float)
            outside *= ((mix.diagonal()[:, None] + mix.diagonal()) / 2 - mix)[labels[slots], rivals]
        working = WorkingConstraints(
            examples=slots,
            rivals=rivals,
            curvatures=2 * ((inside + radii**2 + penalty)[slots] + outside),
            labels=labels,
            radii=radii,
            costs=self._costs[examples],
            coordinates=coordinates,
            mix=mix.astype(np.float32),
        )
        visit_cost, step_cost = _costs(remainders, coordinates.shape[1])
        review_cost = _REVIEW_OVERHEAD + self._alpha.size * _VISIT_COST + len(self._alpha) * _REVIEW_STEPS * step_cost
        limits = RoundLimits(
            _ROUND_GOAL, min((_FIRST_BUDGET + number) * review_cost, _MOST_BUDGET), visit_cost, step_cost
        )
        values = alpha.take(places)
        spent, self._violation = ascend(working, remainders, review.state, values, penalty, limits, number)
        alpha.put(places, values)
        self._store(examples, alpha)
        self._cost += spent + review_cost
        return examples

    def _working_examples(self, review: _Review) -> Ints:
        """The wanted support vectors, and as many of the other wanted examples as may join them."""
        support, waiting = review.iterate.support, (review.wanted & ~self._in_support)[self._queue]
        room = max(len(support), _FIRST_EXAMPLES) if review.iterate.alpha.any() else 0
        examples = np.concatenate([support[review.wanted[support]], self._queue[waiting][:room]])
        if len(examples) > self._space.most_examples:
            examples = self._random.choice(examples, self._space.most_examples, replace=False)
        return np.sort(examples)


def _mean(values: Floats, rows: Ints) -> Floats:
    return np.full(len(rows), 1 / len(rows)) @ values.take(rows, axis=0)


def _costs(remainders: Remainders, span: int) -> tuple[float, float]:
    """The cost of finding one constraint's error, and that of a step."""
    visit = _VISIT_COST + _COORDINATE_COST * span
    visit += _SPARSE_VALUE_COST * len(remainders.columns) / max(len(remainders.starts) - 1, 1)
    return visit, visit + _BLOCK_VALUE_COST * len(remainders.block)
