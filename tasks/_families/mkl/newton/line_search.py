"""The line search on J along a Newton step of the kernel weights."""

import math
from typing import NamedTuple

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.mkl.newton.iterate import MKLIterate
from marginbench.tasks._families.mkl.newton.numerics import TINY, normalise
from marginbench.tasks._families.mkl.newton.svm import WeightedSVM

# Each trial solves an SVM, so a rough step is cheaper than a long search.
_MAX_TRIALS = 6
# Armijo's condition: J must fall by this share of what the first slope predicts.
_SUFFICIENT_DECREASE = 0.05
# An uphill slope of more than this multiple of the first slope's size means that the step went far past the minimum.
_MAX_UPHILL_RATIO = 1.5
# Wolfe's curvature condition: a shortened step is too short while its slope is still this share of the first.
_CURVATURE_RATIO = 0.8
# A trial that leaves at most this share of the weights' gap is accepted whatever J does, since the gap is the goal.
_GOOD_GAP_RATIO = 0.5
# The next trial lies between these shares of the bracket, so that the bracket always shrinks.
_MIN_BRACKET_SHARE = 0.05
_MAX_BRACKET_SHARE = 0.8


class _BracketEnd(NamedTuple):
    """A step length, with the value and the slope of J there."""

    step: float
    value: float
    slope: float


def line_search(svm: WeightedSVM, start: MKLIterate, target: Floats, accuracy: float) -> tuple[MKLIterate, float]:
    """An iterate between the weights of ``start`` and ``target`` that improves on ``start``, and the step length.

    If no trial is accepted, it returns the last one, with the step length that it would have tried next.
    """
    direction = target - start.weights
    first_slope = start.slope(direction)
    low, high = _BracketEnd(0.0, start.value, first_slope), _BracketEnd(1.0, math.inf, math.inf)
    step = 1.0
    for _ in range(_MAX_TRIALS):
        trial = svm.solve(normalise(start.weights + step * direction, svm.problem.norm), accuracy)
        slope = trial.slope(direction)
        # Values are only as exact as the solves, so a slope that is still downhill counts as a decrease.
        decreased = slope <= 0 or (
            slope <= -_MAX_UPHILL_RATIO * first_slope
            and trial.value <= start.value + _SUFFICIENT_DECREASE * step * first_slope
        )
        long_enough = step == 1 or slope >= _CURVATURE_RATIO * first_slope
        if (decreased and long_enough) or trial.weights_gap <= _GOOD_GAP_RATIO * start.weights_gap:
            break
        if decreased:
            low = _BracketEnd(step, trial.value, slope)
        else:
            high = _BracketEnd(step, trial.value, slope)
        step = _tangent_crossing(low, high)
    return trial, step


def _tangent_crossing(low: _BracketEnd, high: _BracketEnd) -> float:
    """The step where the tangents at the two ends cross: at the minimum if J has a kink, half way for a parabola."""
    width = high.step - low.step
    share = (high.slope - (high.value - low.value) / width) / max(high.slope - low.slope, TINY)
    return low.step + width * min(max(share, _MIN_BRACKET_SHARE), _MAX_BRACKET_SHARE)
