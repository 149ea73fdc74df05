"""The tuned MKL solver: Newton steps on the kernel weights around a multiclass SVM. docs/mkl-solver.md derives it."""

import math
from functools import partial

import numpy as np

from marginbench.tasks._common.clock import cpu_seconds
from marginbench.tasks._families._base.monitor import IterationMonitor
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.mkl.newton.control import LOOSEST_ACCURACY, SVM_SHARE_OF_TOL, WeightStepControl
from marginbench.tasks._families.mkl.newton.iterate import MKLDualPoint, MKLIterate
from marginbench.tasks._families.mkl.newton.line_search import line_search
from marginbench.tasks._families.mkl.newton.numerics import normalise
from marginbench.tasks._families.mkl.newton.sampling import start_from_sample
from marginbench.tasks._families.mkl.newton.svm import WeightedSVM
from marginbench.tasks._families.mkl.newton.weights import candidate_kernels, newton_target
from marginbench.tasks._families.mkl.problem import MKLMultipliers, MKLProblem, MKLSolution

# A safeguard only: a smooth problem takes about ten iterations.
_MAX_ITERATIONS = 300
# A sample's optimum is only near the whole problem's, so it need not be found precisely.
_SAMPLE_TOL = 0.02
# Give up when this many iterations leave the gap above this share of what it was, as when tol is below rounding.
_STALL_ITERATIONS = 20
_STALL_RATIO = 0.97
# Stop a little inside tol, because the certificate adds the same numbers in another order and so rounds differently.
_STOPPING_SHARE_OF_TOL = 0.98


def mkl_newton(
    problem: MKLProblem, *, tol: float, warm_start: MKLSolution | None = None, monitor: IterationMonitor | None = None
) -> MKLSolution:
    """Solve ``problem`` to a relative duality gap of ``tol``, or as near as rounding allows.

    ``warm_start`` is a solution for the same examples and number of kernels, usually at a neighbouring C.
    """
    started = cpu_seconds()
    svm = WeightedSVM(problem)
    weights = normalise(np.ones(len(problem.kernels)), problem.norm)
    if start := warm_start or start_from_sample(problem, partial(mkl_newton, tol=_SAMPLE_TOL)):
        weights = svm.start_from(start, weights)
    control = WeightStepControl(tol)
    # With one kernel the weights cannot change, so the first SVM may as well be the last.
    iterate = svm.solve(weights, LOOSEST_ACCURACY if len(weights) > 1 else SVM_SHARE_OF_TOL * tol)
    best = _BestMKLBounds(iterate, problem.norm, started, monitor or IterationMonitor())

    while best.gap > _STOPPING_SHARE_OF_TOL * tol and not best.stalled and not best.out_of_iterations:
        previous = iterate
        # Reduce the larger part of the gap: the SVM's by solving it again, or the weights' by a Newton step.
        if iterate.svm_gap > iterate.weights_gap:
            iterate = svm.solve(iterate.weights, control.svm_accuracy(iterate))
            control.adapt_to_gap(previous.svm_gap, iterate.svm_gap)
        else:
            kernels = candidate_kernels(iterate)
            hessian = svm.hessian(kernels, exact=control.cautious)
            target = newton_target(iterate, kernels, hessian, control.damping, problem.norm)
            iterate, step = line_search(svm, iterate, target, control.svm_accuracy(iterate))
            control.adapt_to_gap(previous.weights_gap, iterate.weights_gap)
            control.adapt_to_step(step)
        best.record(iterate)
    return best.solution(tol)


class _BestMKLBounds:
    """The model with the least P and the multipliers with the greatest D so far, which need not share an iteration."""

    def __init__(self, first: MKLIterate, order: float, started: float, monitor: IterationMonitor) -> None:
        self._order, self._started, self._monitor = order, started, monitor
        self._objective, self._model = first.objective, first.model()
        self._dual: MKLDualPoint = first
        self._trace = [(cpu_seconds() - started, self.gap)]
        monitor.record(self.gap)

    @property
    def gap(self) -> float:
        return 1 - max(self._dual.bound, 0.0) / self._objective

    @property
    def stalled(self) -> bool:
        if len(self._trace) <= _STALL_ITERATIONS:
            return False
        _, earlier_gap = self._trace[-_STALL_ITERATIONS]
        return self.gap >= _STALL_RATIO * earlier_gap

    @property
    def out_of_iterations(self) -> bool:
        return len(self._trace) >= (self._monitor.max_iter or _MAX_ITERATIONS)

    def record(self, iterate: MKLIterate) -> None:
        if iterate.objective < self._objective:
            self._objective, self._model = iterate.objective, iterate.model()
        if iterate.bound > -math.inf:
            self._dual = self._dual.best_mixture(iterate, self._order) if self._dual.bound > -math.inf else iterate
        self._trace.append((cpu_seconds() - self._started, self.gap))
        self._monitor.record(self.gap)

    def solution(self, tol: float) -> MKLSolution:
        gave_up = not (self.gap <= tol or self._monitor.exhausted)
        return Solution(
            model=self._model,
            multipliers=MKLMultipliers(alpha=self._dual.alpha.T.copy()),
            iterations=len(self._trace),
            variables=self._dual.alpha.size,
            trace=tuple(self._trace),
            message=f"mkl_newton stopped making progress at a gap of {self.gap:.2g}" if gave_up else "",
        )
