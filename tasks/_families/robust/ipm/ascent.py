"""Dual coordinate ascent, with which `robust_ipm` starts, and which finishes most problems by itself.

A *round* is some epochs over the constraints that may still move, and then a review of all, which gives the gap.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.robust.ipm.ascent_steps import (
    AscentData,
    AscentState,
    ascend,
    review_constraints,
    turn_directions,
)
from marginbench.tasks._families.robust.ipm.standard_form import StandardForm
from marginbench.tasks._families.robust.problem import RobustSolution

# Early rounds are short, since the constraints that matter change quickly. Each has this many more epochs than the
# one before, up to the limit. Both are empirical.
_MORE_EPOCHS_PER_ROUND = 4
_MAX_EPOCHS_PER_ROUND = 100
# The ascent has stalled if this many rounds have not halved the gap, as when tol is below rounding.
_STALL_ROUNDS = 50

# A rough model of running time, in about nanoseconds. Only the ratio of the two methods matters. Work is counted and
# not timed, so that results do not depend on the machine's load.
_VISIT_COST, _VISIT_COST_PER_COMPONENT = 40, 0.8
_REVIEW_OVERHEAD, _REVIEW_COST, _REVIEW_COST_PER_COMPONENT = 5e4, 3, 0.08  # the last two for each constraint
_PATH_ITERATIONS = 12
_PATH_OVERHEAD, _PATH_COST, _PATH_COST_PER_SQUARE = 5e5, 100, 0.01  # of an iteration; the last two as above
_FACTORING_COST_PER_CUBE = 0.011
# The ascent may spend this share of the interior-point method's cost, and more as it nears tol, up to the second.
_FIRST_BUDGET_SHARE, _LAST_BUDGET_SHARE = 0.4, 1.5


@dataclass(frozen=True, kw_only=True, eq=False)
class AscentIterate:
    """The model and the multipliers after a round, with an estimate of the certificate's gap."""

    form: StandardForm
    coef: Floats
    alpha: Floats
    pair_vectors: Floats
    gap: float
    # Its multipliers are never near enough to a ray to be worth checking.
    suggests_ray = False

    def solution(self) -> RobustSolution:
        return Solution(
            model=self.form.to_model(self.coef), multipliers=self.form.to_multipliers(self.alpha, self.pair_vectors)
        )


class CoordinateAscent:
    """The method on one problem, from zero or from a neighbouring problem's solution.

    Attributes:
        best: The iterate with the least gap so far.
    """

    def __init__(self, form: StandardForm, start: RobustSolution | None) -> None:
        self._form = form
        self._data, self._state = _cold_start(form)
        if start is not None:
            _move_to(form, self._state, start)
        self.best = _reviewed(form, self._data, self._state)

    def rounds(self, tol: float, *, to_the_end: bool) -> Iterator[AscentIterate]:
        """Yield the start and each round's iterate. The caller stops reading when one is good enough.

        It ends when it stalls or, unless ``to_the_end``, when the interior-point method looks the quicker.
        """
        form, data, state = self._form, self._data, self._state
        components, constraints = state.weights.shape[1], state.alpha.size
        iterate, spent, violation, least_gaps = self.best, 0.0, np.inf, []
        while np.isfinite(iterate.gap):
            yield iterate
            self.best = min(self.best, iterate, key=lambda each: each.gap)
            least_gaps.append(self.best.gap)
            stalled = len(least_gaps) > _STALL_ROUNDS and self.best.gap >= least_gaps[-_STALL_ROUNDS] / 2
            if stalled or (spent > _budget(form, self.best.gap, tol) and not to_the_end):
                return
            epochs = min(1 + _MORE_EPOCHS_PER_ROUND * (len(least_gaps) - 1), _MAX_EPOCHS_PER_ROUND)
            visits, violation = ascend(data, state, epochs, violation, len(least_gaps))
            iterate = _reviewed(form, data, state)
            spent += visits * (_VISIT_COST + _VISIT_COST_PER_COMPONENT * components)
            spent += _REVIEW_OVERHEAD + constraints * (_REVIEW_COST + _REVIEW_COST_PER_COMPONENT * components)


def _cold_start(form: StandardForm) -> tuple[AscentData, AscentState]:
    (examples, width), classes = form.design.shape, form.n_classes
    first, second = np.triu_indices(classes, 1)
    pairs = np.zeros((classes, classes), dtype=np.intp)
    pairs[first, second] = pairs[second, first] = np.arange(len(first))
    features = form.design[:, :-1]
    data = AscentData(
        design=form.design,
        labels=form.labels,
        radii=form.radii,
        costs=form.costs,
        squares=np.einsum("ps,ps->p", features, features) + form.radii**2,
        pairs=pairs,
        has_radii=bool(form.radii.any()),
    )
    state = AscentState(
        alpha=np.zeros((examples, classes)),
        directions=np.zeros((len(first), width - 1)),
        ball_radii=np.zeros(len(first)),
        weights=np.zeros((classes, width - 1)),
        imbalance=np.zeros(classes),
        intercept=np.zeros(classes),
        rivals=np.zeros((examples, classes), dtype=np.int32),
        n_rivals=np.zeros(examples, dtype=np.intp),
    )
    return data, state


def _move_to(form: StandardForm, state: AscentState, start: RobustSolution) -> None:
    """Take the multipliers and the model of a neighbouring problem, as far as this problem's costs allow."""
    assert start.model is not None and start.multipliers is not None
    one_hot, coef = np.eye(form.n_classes)[form.labels], form.to_coef(start.model)
    alpha = np.clip(start.multipliers.alpha / form.objective_scale, 0, form.costs[:, None]) * (1 - one_hot)
    first, second = np.triu_indices(form.n_classes, 1)
    radius_sums = one_hot.T @ (form.radii[:, None] * alpha)
    sums = (one_hot * alpha.sum(axis=1, keepdims=True) - alpha).T @ form.design
    state.alpha[:], state.ball_radii[:] = alpha, (radius_sums + radius_sums.T)[first, second]
    state.imbalance[:], state.intercept[:] = sums[:, -1], coef[:, -1]
    differences = coef[first, :-1] - coef[second, :-1]
    norms = np.linalg.norm(differences, axis=1, keepdims=True)
    np.divide(differences, norms, out=state.directions, where=norms > 0)
    state.weights[:], pair_vectors = sums[:, :-1], _pair_vectors(state)
    np.add.at(state.weights, first, pair_vectors)
    np.subtract.at(state.weights, second, pair_vectors)


def _reviewed(form: StandardForm, data: AscentData, state: AscentState) -> AscentIterate:
    """Choose the next round's constraints from all of them, and return a copy of the point with its gap."""
    if data.has_radii:
        turn_directions(state.weights, state.directions, state.ball_radii, True)
    coef = np.column_stack([state.weights, state.intercept])
    loss = review_constraints(data, state, form.design @ coef.T, cdist(state.weights, state.weights))
    regulariser = np.vdot(state.weights, state.weights) / 2
    # The certificate removes the imbalance from the multipliers, which costs about as much as it removes.
    bound = state.alpha.sum() - regulariser - state.intercept @ state.imbalance - np.abs(state.imbalance).sum() / 2
    gap = abs(float(1 - bound / (regulariser + loss)))
    return AscentIterate(form=form, coef=coef, alpha=state.alpha.copy(), pair_vectors=_pair_vectors(state), gap=gap)


def _pair_vectors(state: AscentState) -> Floats:
    return -state.ball_radii[:, None] * state.directions


def _budget(form: StandardForm, gap: float, tol: float) -> float:
    """The work that the ascent may have spent on reaching ``gap``."""
    (examples, width), classes = form.design.shape, form.n_classes
    iteration = _PATH_OVERHEAD + examples * classes * (_PATH_COST + _PATH_COST_PER_SQUARE * width**2)
    iteration += _FACTORING_COST_PER_CUBE * ((classes - 1) * width) ** 3
    progress = 0.0 if gap >= 1 else 1.0 if gap <= tol else np.log(gap) / np.log(tol)
    return _PATH_ITERATIONS * iteration * (_FIRST_BUDGET_SHARE + (_LAST_BUDGET_SHARE - _FIRST_BUDGET_SHARE) * progress)
