"""The rounds of coordinate ascent, in the terms of "Coordinate ascent" in docs/robust-solver.md.

A *round* is some epochs over a working set of constraints, and then a review of all, which gives the gap. The
objective is |W|^2 / 2 + sum(cost * slack).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._families.robust.ascent.spaces import ExampleSpace
from marginbench.tasks._families.robust.ascent.steps import (
    KERNEL,
    SPARSE,
    PairState,
    StepRows,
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
# The ascent has stalled if this many rounds have not halved the gap, as when tol is below rounding.
_STALL_ROUNDS = 50
# A direction in which the sums v have less than this share of their squared length is only rounding.
_LEAST_EIGENVALUE = 1e-10
# How often the directions are updated in a review.
_TURNS = 3
# A margin just short of 1 costs more than it saves, so the model is tried larger by these multiples of the violation.
_ENLARGEMENTS = np.array([0, 0.5, 1, 2, 3])

# A rough model of running time, in about nanoseconds. Work is counted and not timed, so that results do not depend on
# the machine's load.
_VISIT_COST, _DENSE_VALUE_COST, _SPARSE_VALUE_COST = 10, 0.06, 1.0
_REVIEW_OVERHEAD, _REVIEW_STEPS = 2e5, 6  # the second for each example
# A round's epochs may cost this many reviews, but must return to Python often enough for it to hear Ctrl-C.
_REVIEWS_PER_ROUND, _MOST_ROUND_COST = 4, 3e8


@dataclass(frozen=True, kw_only=True, eq=False)
class AscentIterate:
    """The model and the multipliers after a round, in terms of the sums ``V = coef.T @ examples[support]``.

    Attributes:
        weight_mix: The model's weights are ``weight_mix @ V``.
        intercept: The scores at the mean of the support vectors.
        alpha: The support vectors' multipliers.
        pair_mix: The pairs' vectors s_ij are ``pair_mix @ V``.
        gap: An estimate of the certificate's.
        cost: That of all rounds so far.
    """

    support: Ints
    coef: Floats
    weight_mix: Floats
    intercept: Floats
    alpha: Floats
    pair_mix: Floats
    gap: float
    cost: float


class CoordinateAscent:
    """The method on one problem, from zero or from a neighbouring problem's multipliers and training scores."""

    def __init__(
        self, space: ExampleSpace, labels: Ints, radii: Floats, costs: Floats, start: tuple[Floats, Floats] | None
    ) -> None:
        self._space, self._labels, self._radii, self._costs = space, labels, radii, costs
        count, classes = len(labels), labels.max() + 1
        self._random, self._one_hot = np.random.default_rng(0), np.eye(classes)[labels]
        self._alpha, self._intercept = np.zeros((count, classes)), np.zeros(classes)
        # The signed multipliers A, with a last column that marks the support vectors; and the transpose of K times that.
        self._table, self._products = np.zeros((count, classes + 1)), np.zeros((classes + 1, count))
        self._pairs = PairState(
            np.zeros((classes, classes, 0)), np.zeros((classes, classes)), *np.zeros((2, classes, 0))
        )
        self._coordinates = np.zeros((count, 0))
        self._violation = self._cost = 0.0
        self._queue = self._random.permutation(count)
        self._support = np.sort(self._queue[:_FIRST_EXAMPLES])
        if start is not None and start[0].any():
            self._alpha = np.clip(start[0], 0, costs[:, None]) * (1 - self._one_hot)
            self._support = np.flatnonzero(self._alpha.any(axis=1))
            self._intercept = start[1][self._support].mean(axis=0)
        self._record(self._support, np.ones(len(self._support), dtype=bool))

    def rounds(self, tol: float) -> Iterator[AscentIterate]:
        """Yield the start and each round's iterate, until it stalls. The caller stops when one is good enough."""
        least_gaps = [np.inf]
        while np.isfinite((iterate := self._review()).gap):
            yield iterate
            least_gaps.append(min(iterate.gap, least_gaps[-1]))
            if len(least_gaps) > _STALL_ROUNDS and least_gaps[-1] >= least_gaps[-_STALL_ROUNDS] / 2:
                return
            if iterate.gap <= tol:  # the certificate disagreed, perhaps since it does not round the kernel
                self._products[:] = 0
                self._space.add_product(self._support, self._table[self._support], self._products, exact=True)
                self._review()
            self._ascend(seed=len(least_gaps))

    def _record(self, examples: Ints, in_support: Bools) -> None:
        """Bring the table and its products up to date with those examples' multipliers."""
        alpha = self._alpha[examples]
        rows = np.column_stack([self._one_hot[examples] * alpha.sum(axis=1, keepdims=True) - alpha, in_support])
        change = rows - self._table[examples]
        changed = change.any(axis=1)
        self._table[examples] = rows
        self._space.add_product(examples[changed], change[changed], self._products)

    def _review(self) -> AscentIterate:
        """Centre the examples on the support vectors, find every constraint's error, and estimate the gap."""
        labels, products = self._labels, self._products
        before, support = self._support, np.flatnonzero(self._table[:, -1])
        table, alpha = self._table[support, :-1], self._alpha[support]
        imbalance = table.sum(axis=0)
        coef = table - imbalance / len(support)
        leans = products[-1] / len(support)
        scores = products[:-1].T - leans[:, None] * imbalance
        scores -= scores[support].mean(axis=0)
        self._support, self._imbalance, self._scores = support, imbalance, scores
        self._leans = leans - leans[support].mean() / 2
        self._squares = self._space.diagonal - 2 * self._leans + self._radii**2

        gram, classes = coef.T @ scores[support], len(imbalance)
        if self._radii.any():
            mix, pair_mix, weights = self._turn(gram, coef, alpha)
            scores, regulariser = scores @ mix.T, np.vdot(weights, weights) / 2
            errors = -self._radii[:, None] * cdist(weights, weights)[labels] - scores
        else:
            mix, pair_mix, regulariser = (
                np.eye(classes),
                np.zeros((classes * (classes - 1) // 2, classes)),
                gram.trace() / 2,
            )
            errors = -scores
        self._intercept -= scores[before].mean(axis=0)  # it is the score at the centre, which has moved
        intercept = self._intercept
        own = np.arange(len(labels)), labels
        errors += (scores[own] + intercept[labels] - 1)[:, None] - intercept
        errors[own] = np.inf
        self._errors = errors

        violated = np.nonzero(errors < 0)
        factors = 1 + self._violation * _ENLARGEMENTS
        losses = np.maximum(1 - factors[:, None] * (errors[violated] + 1), 0) @ self._costs[violated[0]]
        objectives = factors**2 * regulariser + losses
        # The certificate removes the imbalance from the multipliers, which costs about as much as it removes.
        bound = alpha.sum() - regulariser - intercept @ imbalance - np.abs(imbalance).sum() / 2
        factor = factors[objectives.argmin()]
        return AscentIterate(
            support=support,
            coef=coef,
            weight_mix=factor * mix,
            intercept=factor * intercept,
            alpha=alpha,
            pair_mix=pair_mix,
            gap=abs(float(1 - bound / objectives.min())),
            cost=self._cost,
        )

    def _turn(self, gram: Floats, coef: Floats, alpha: Floats) -> tuple[Floats, Floats, Floats]:
        """Project the pairs' directions on the span of the sums v, whose inner products are ``gram``, and update them.

        It returns ``AscentIterate``'s two mixes, and the weights in orthonormal coordinates.
        """
        support = self._support
        values, vectors = np.linalg.eigh(np.nan_to_num(gram + gram.T) / 2)
        kept, roots = values > _LEAST_EIGENVALUE * max(values[-1], 0), np.sqrt(np.maximum(values, 0))
        to_basis, sums = vectors[:, kept] / roots[kept], np.ascontiguousarray(vectors[:, kept] * roots[kept])
        directions = self._pairs.directions @ (self._coordinates[support].T @ coef @ to_basis)
        flows = self._one_hot[support].T @ (self._radii[support, None] * alpha)
        self._pairs = pairs = PairState(directions, np.triu(flows + flows.T), sums, np.zeros(sums.shape))
        for _ in range(_TURNS):
            turn_directions(*pairs, True)
        self._coordinates = self._scores @ to_basis
        pair_vectors = (-pairs.ball_radii[:, :, None] * directions)[np.triu_indices(len(gram), 1)]
        weights = np.hstack([sums + pairs.shifts, vectors[:, ~kept] * roots[~kept]])
        return np.eye(len(gram)) + pairs.shifts @ to_basis.T, pair_vectors @ to_basis.T, weights

    def _ascend(self, seed: int) -> None:
        """Run epochs over the constraints whose multipliers would move, or nearly would."""
        alpha, errors, near = self._alpha, self._errors, self._violation
        movable = ((alpha > 0) | (errors < near)) & ((alpha < self._costs[:, None]) | (errors > -near))
        examples = self._working_examples(movable.any(axis=1))
        slots, rivals = np.divmod(np.flatnonzero(movable[examples]), alpha.shape[1])
        owners, penalty = examples[slots], _PENALTY * (self._squares[self._support].mean() or 1.0)
        working = WorkingConstraints(
            examples=slots,
            rivals=rivals,
            leads=self._scores[owners, self._labels[owners]] - self._scores[owners, rivals] - 1,
            labels=self._labels[examples],
            radii=self._radii[examples],
            costs=self._costs[examples],
            squares=self._squares[examples] + penalty,
            leans=self._leans[examples],
            coordinates=self._coordinates[examples],
            penalty=penalty,
        )
        rows, values = self._space.rows(examples), alpha[owners, rivals]
        visit_cost, step_cost = _costs(rows, self._coordinates.shape[1])
        review_cost = _REVIEW_OVERHEAD + alpha.size * _VISIT_COST + len(alpha) * _REVIEW_STEPS * step_cost
        budget = min(_REVIEWS_PER_ROUND * review_cost, _MOST_ROUND_COST)
        spent, self._violation = ascend(
            rows, working, self._pairs, values, self._intercept, self._imbalance, visit_cost, step_cost, budget, seed
        )
        alpha[owners, rivals] = values
        self._cost += spent + review_cost
        self._record(examples, alpha[examples].any(axis=1))

    def _working_examples(self, wanted: Bools) -> Ints:
        """The wanted support vectors, and as many of the other wanted examples as may join them."""
        in_support = self._table[:, -1] > 0
        waiting = self._queue[(wanted & ~in_support)[self._queue]]
        room = max(len(self._support), _FIRST_EXAMPLES) if self._cost else 0
        examples = np.concatenate([np.flatnonzero(wanted & in_support), waiting[:room]])
        if len(examples) > self._space.most_examples:
            examples = self._random.choice(examples, self._space.most_examples, replace=False)
        return np.sort(examples)


def _costs(rows: StepRows, span: int) -> tuple[float, float]:
    """The cost of finding one constraint's error, and that of a step."""
    if rows.kind == SPARSE:
        row_cost = _SPARSE_VALUE_COST * rows.values.size / max(len(rows.starts) - 1, 1)
    else:
        row_cost = _DENSE_VALUE_COST * rows.width
    return _VISIT_COST + span + (0.0 if rows.kind == KERNEL else row_cost), _VISIT_COST + span + row_cost
