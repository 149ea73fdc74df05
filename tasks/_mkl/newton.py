"""The tuned MKL solver: Newton steps on the kernel weights around a multiclass SVM. docs/mkl-solver.md derives it."""

import math
import time

import numpy as np

from marginbench.tasks._errors import InputError
from marginbench.tasks._mkl.newton_point import Point
from marginbench.tasks._mkl.newton_svm import WeightedSVM
from marginbench.tasks._mkl.newton_weights import candidates, newton_target, normalise
from marginbench.tasks._mkl.problem import MKLModel, MKLMultipliers, MKLProblem, MKLSolution
from marginbench.tasks._solution import Solution
from marginbench.tasks._types import Floats

_MAX_ITERATIONS = 300
_PATIENCE = 20
_MAX_TRIALS = 6
_FIRST_ACCURACY = 0.03
# The certificate adds the same numbers in another order.
_SAFETY = 0.98


def mkl_newton(problem: MKLProblem, *, tol: float, warm_start: MKLSolution | None = None) -> MKLSolution:
    """Solve ``problem`` to a relative duality gap of ``tol``, or as near as rounding allows.

    ``warm_start`` is a solution for the same examples and number of kernels, usually at a neighbouring C.
    """
    if problem.loss != "hinge":
        raise InputError(f"mkl_newton solves the hinge loss only; for {problem.loss!r} use conjugate_dual")
    progress = _Progress()
    svm = WeightedSVM(problem)
    weights = normalise(np.ones(len(problem.kernels)), problem.norm)
    if warm_start is not None:
        weights = svm.resume(warm_start, weights)
    point = svm.solve(weights, _FIRST_ACCURACY if len(weights) > 1 else tol / 2)
    progress.record(point)
    damping, smoothing = 1e-3, 0.0

    while progress.gap > _SAFETY * tol and not progress.stalled:
        last = point
        accuracy = min(_FIRST_ACCURACY, max(0.3 * tol, 0.03 * point.weights_gap))
        if smoothing:
            accuracy = max(1e-12, 0.03 * max(tol, point.weights_gap) * min(1, 3 * smoothing))
        if point.svm_gap > point.weights_gap:
            svm.recentre(point, smoothing)
            point = svm.solve(point.weights, accuracy)
            if point.svm_gap > 0.3 * last.svm_gap:
                smoothing /= 4
        else:
            free = candidates(point)
            target = newton_target(point, free, svm.curvature(point, free), damping, problem.norm)
            point, step = _line_search(svm, point, target, accuracy)
            damping = max(damping / 10, 1e-8) if step == 1 else min(damping / step, 1e3)
            if point.weights_gap > 0.7 * last.weights_gap and (step < 1 or not smoothing):
                smoothing = min(1.0, max(3 * smoothing, point.weights_gap))
                svm.recentre(point, smoothing)
                point = svm.solve(point.weights, 0.03 * point.weights_gap * min(1, 3 * smoothing))
        progress.record(point)
    return progress.solution(tol)


def _line_search(svm: WeightedSVM, start: Point, target: Floats, accuracy: float) -> tuple[Point, float]:
    """A point between the weights of ``start`` and ``target`` that is better than ``start``, and the step to it."""
    direction = target - start.weights
    first_slope = start.slope(direction)
    step, low, high = 1.0, (0.0, start.value, first_slope), None
    for _ in range(_MAX_TRIALS):
        trial = svm.solve(normalise(start.weights + step * direction, svm.problem.norm), accuracy)
        slope = trial.slope(direction)
        fell = slope <= 0 or trial.value - start.value <= 0.05 * step * first_slope
        if (fell and (high is None or slope >= 0.8 * first_slope)) or trial.weights_gap <= 0.5 * start.weights_gap:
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


class _Progress:
    """The best model and the best bound so far, which need not come from one iteration."""

    def __init__(self) -> None:
        self._started = time.process_time()
        self._trace: list[tuple[float, float]] = []
        self._objective, self._bound = math.inf, 0.0
        self._model: MKLModel | None = None
        self._alpha: Floats | None = None

    @property
    def gap(self) -> float:
        return 1 - self._bound / self._objective

    @property
    def stalled(self) -> bool:
        count = len(self._trace)
        return count >= _MAX_ITERATIONS or (count > _PATIENCE and self.gap > 0.97 * self._trace[-_PATIENCE][1])

    def record(self, point: Point) -> None:
        if self._alpha is None:
            self._alpha = np.zeros_like(point.alpha)
        if self._model is None or point.objective < self._objective:
            self._objective, self._model = point.objective, point.model()
        if point.bound > self._bound:
            self._bound, self._alpha = point.bound, point.alpha
        self._trace.append((time.process_time() - self._started, self.gap))

    def solution(self, tol: float) -> MKLSolution:
        assert self._alpha is not None
        return Solution(
            model=self._model,
            multipliers=MKLMultipliers(alpha=self._alpha),
            iterations=len(self._trace),
            variables=self._alpha.size,
            trace=tuple(self._trace),
            message="" if self.gap <= tol else f"mkl_newton stopped making progress at a gap of {self.gap:.2g}",
        )
