"""The tuned MKL solver: Newton steps on the kernel weights around a multiclass SVM. docs/mkl-solver.md derives it."""

import math
import time
from functools import cache

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.mkl.newton.point import DualPoint, Point
from marginbench.tasks._families.mkl.newton.svm import WeightedSVM
from marginbench.tasks._families.mkl.newton.weights import candidates, newton_target, normalise
from marginbench.tasks._families.mkl.problem import MKLMultipliers, MKLProblem, MKLSolution
from marginbench.tasks._kernels.stack import DenseStack

_MAX_ITERATIONS = 300
_PATIENCE = 20
_MAX_TRIALS = 6
_FIRST_ACCURACY = 0.05
# The certificate adds the same numbers in another order.
_SAFETY = 0.98


def mkl_newton(problem: MKLProblem, *, tol: float, warm_start: MKLSolution | None = None) -> MKLSolution:
    """Solve ``problem`` to a relative duality gap of ``tol``, or as near as rounding allows.

    ``warm_start`` is a solution for the same examples and number of kernels, usually at a neighbouring C.
    """
    if problem.loss != "hinge":
        raise InputError(f"mkl_newton solves the hinge loss only; for {problem.loss!r} use conjugate_dual")
    _load_compiled_code()
    started = time.process_time()
    svm = WeightedSVM(problem)
    weights = normalise(np.ones(len(problem.kernels)), problem.norm)
    if warm_start is not None:
        weights = svm.resume(warm_start, weights)
    schedule = _Schedule(tol)
    point = svm.solve(weights, _FIRST_ACCURACY if len(weights) > 1 else tol / 2)
    progress = _Progress(point, problem.norm, started)

    while progress.gap > _SAFETY * tol and not progress.stalled:
        last = point
        if point.svm_gap > point.weights_gap or schedule.changed:
            svm.recentre(point, schedule.smoothing)
            point = svm.solve(point.weights, schedule.accuracy(point))
            schedule.after_recentring(last, point)
        else:
            free = candidates(point)
            target = newton_target(point, free, svm.curvature(point, free), schedule.damping, problem.norm)
            point, step = _line_search(svm, point, target, schedule.accuracy(point))
            schedule.after_step(last, point, step)
        progress.record(point)
    return progress.solution(tol)


def _line_search(svm: WeightedSVM, start: Point, target: Floats, accuracy: float) -> tuple[Point, float]:
    """A point between the weights of ``start`` and ``target`` that is better than ``start``, and the step to it."""
    direction = target - start.weights
    first_slope = start.slope(direction)
    # Each end of the bracket is a step, J there, and its slope.
    step, low, high = 1.0, (0.0, start.value, first_slope), (1.0, math.inf, math.inf)
    for _ in range(_MAX_TRIALS):
        trial = svm.solve(normalise(start.weights + step * direction, svm.problem.norm), accuracy)
        slope = trial.slope(direction)
        # Values are only as exact as the solves, so a slope that is still downhill counts as a fall.
        fell = slope <= 0 or (slope <= -1.5 * first_slope and trial.value <= start.value + 0.05 * step * first_slope)
        if (fell and (step == 1 or slope >= 0.8 * first_slope)) or trial.weights_gap <= 0.5 * start.weights_gap:
            break
        if fell:
            low = step, trial.value, slope
        else:
            high = step, trial.value, slope
        # The two tangents cross at the minimum if the function has a kink, and half way if it is a parabola.
        width = high[0] - low[0]
        crossing = (high[2] - (high[1] - low[1]) / width) / max(high[2] - low[2], 1e-300)
        step = low[0] + width * min(max(crossing, 0.05), 0.8)
    return trial, step


@cache
def _load_compiled_code() -> None:
    """Run every compiled loop once, so that after one warm-up no timed solve pays for those that few problems need."""
    positions = np.arange(6.0)
    kernels = DenseStack(np.exp(-np.square(positions - positions[:, None]))[None])
    svm = WeightedSVM(
        MKLProblem(kernels=kernels, labels=np.arange(6) % 3, n_classes=3, c=9.0, sample_weight=np.ones(6))
    )
    point = svm.solve(np.ones(1), 1e-30)  # beyond coordinate descent, so Newton's method runs too
    svm.curvature(point, np.arange(1))
    point.mixed(point, 1.0)


class _Schedule:
    """How carefully to go. It starts bold, which suits a smooth J, and turns careful when steps disappoint.

    Attributes:
        damping: The Levenberg-Marquardt term of the Newton step.
        smoothing: The strength of the SVM's proximal term.
        changed: Whether the SVM has yet to be solved with a stronger term.
    """

    def __init__(self, tol: float) -> None:
        self._tol, self._disappointments = tol, 0
        self.damping, self.smoothing, self.changed = 1e-3, 0.0, False

    def accuracy(self, point: Point) -> float:
        """The relative gap to which the next SVM is solved."""
        if self.smoothing:
            # The term settles alpha only where the error is smaller than the term.
            return max(1e-12, 0.03 * max(self._tol, point.weights_gap) * min(1, 3 * self.smoothing))
        return min(_FIRST_ACCURACY, max(0.5 * self._tol, 0.02 * point.weights_gap)) / 4**self._disappointments

    def after_recentring(self, last: Point, point: Point) -> None:
        if not self.changed and point.svm_gap > 0.3 * last.svm_gap:
            self.smoothing /= 4
        self.changed = False

    def after_step(self, last: Point, point: Point, step: float) -> None:
        self.damping = max(self.damping / 10, 1e-8) if step == 1 else min(self.damping / step, 1e3)
        if point.weights_gap > 0.7 * last.weights_gap and (step < 1 or not self.smoothing):
            self._disappointments += 1
            if self._disappointments > 1:
                self.smoothing, self.changed = min(1.0, max(3 * self.smoothing, point.weights_gap)), True


class _Progress:
    """The best model and the best bound so far, which need not come from one iteration."""

    def __init__(self, first: Point, order: float, started: float) -> None:
        self._order, self._started = order, started
        self._objective, self._model = first.objective, first.model()
        self._dual: DualPoint = first
        self._trace = [(time.process_time() - started, self.gap)]

    @property
    def gap(self) -> float:
        return 1 - max(self._dual.bound, 0.0) / self._objective

    @property
    def stalled(self) -> bool:
        count = len(self._trace)
        return count >= _MAX_ITERATIONS or (count > _PATIENCE and self.gap >= 0.97 * self._trace[-_PATIENCE][1])

    def record(self, point: Point) -> None:
        if point.objective < self._objective:
            self._objective, self._model = point.objective, point.model()
        if point.bound > -math.inf:
            self._dual = self._dual.mixed(point, self._order) if self._dual.bound > -math.inf else point
        self._trace.append((time.process_time() - self._started, self.gap))

    def solution(self, tol: float) -> MKLSolution:
        return Solution(
            model=self._model,
            multipliers=MKLMultipliers(alpha=self._dual.alpha),
            iterations=len(self._trace),
            variables=self._dual.alpha.size,
            trace=tuple(self._trace),
            message="" if self.gap <= tol else f"mkl_newton stopped making progress at a gap of {self.gap:.2g}",
        )
