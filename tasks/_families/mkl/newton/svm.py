"""The multiclass SVM on a weighted sum of kernels, solved by passes over a growing working set."""

import numpy as np

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.mkl.newton.cache import KernelCache
from marginbench.tasks._families.mkl.newton.face import Face
from marginbench.tasks._families.mkl.newton.finish import minimise
from marginbench.tasks._families.mkl.newton.point import Point, evaluate, weighted_scores
from marginbench.tasks._families.mkl.newton.selection import Selector, scatter, trim
from marginbench.tasks._families.mkl.newton.subproblem import Subproblem
from marginbench.tasks._families.mkl.newton.weights import normalise
from marginbench.tasks._families.mkl.problem import MKLProblem, MKLSolution

_MAX_BYTES = 2e9
_MAX_PASSES = 500
_PATIENCE = 6


class WeightedSVM:
    """Maximises ``sum_i alpha[i, y_i] - tr(alpha' K alpha) / 2 - ridge * |alpha - centre|^2 / 2``.

    Each solve starts from the one before. The proximal term makes the maximiser unique, and so J smooth.
    """

    def __init__(self, problem: MKLProblem) -> None:
        self.problem = problem
        count, order, _ = problem.kernels.shape
        shape = (order, problem.n_classes)
        self._budget = min(_MAX_BYTES, 0.45 * memory.limit())
        if (size := 40.0 * count * order * problem.n_classes) > self._budget:
            memory.require(size, "mkl_newton's table of scores for each kernel")
        self._cache = KernelCache(problem.kernels, self._budget)
        self._own = np.zeros(shape)
        self._own[np.arange(order), problem.labels] = 1
        self._upper = self._own * (problem.c * problem.sample_weight)[:, None]
        self._alpha, self._centre, self._ridge = np.zeros(shape), np.zeros(shape), 0.0
        self._products = np.zeros((count, *shape[::-1])).transpose(0, 2, 1)
        # Unlike the intercept, the mean scores change little with the weights of uncentred kernels.
        self._mean_scores, self._averager = np.zeros(problem.n_classes), np.full(order, 1 / order)
        self._stiff = False

    def resume(self, solution: MKLSolution, weights: Floats) -> Floats:
        """Start from ``solution``, and return its kernel weights; ``weights`` if it has none."""
        model = solution.model
        if model is None:
            return weights
        if model.dual_coef.shape != self._alpha.shape or model.kernel_weights.shape != weights.shape:
            raise InputError("warm_start must come from a problem with as many examples, classes and kernels")
        # In the maximum norm, equal weights are always optimal.
        if model.kernel_weights.max() > 0 and self.problem.norm < np.inf:
            weights = normalise(np.maximum(model.kernel_weights, 0), self.problem.norm)
        alpha = np.minimum(model.dual_coef, 0) * (1 - self._own)
        totals = -alpha.sum(axis=1)
        if not totals.max() > 0:
            return weights
        alpha += self._own * totals[:, None]
        products = self.problem.kernels.products(alpha)
        scores = weighted_scores(weights, products).T
        # The dual's best point on the ray through alpha, within the new box.
        overshoot = np.vdot(alpha, scores) / totals.sum()
        scale = 1 / max((totals / self._upper.max(axis=1)).max(), overshoot)
        self._alpha, self._products = np.minimum(scale * alpha, self._upper), scale * products
        # A solution overshoots only on larger kernels than its own, where its scores are that much too large.
        self._mean_scores = self._averager @ scores / max(overshoot, 1) + model.intercept
        return weights

    def recentre(self, point: Point, share: float) -> None:
        """Centre the proximal term on ``point``, so weak that a move as long as alpha costs ``share`` of the value."""
        self._centre = point.alpha
        self._ridge = share * np.abs(point.alpha).sum() / 2 / max(np.vdot(point.alpha, point.alpha), 1e-300)

    def solve(self, weights: Floats, accuracy: float) -> Point:
        """The maximiser for ``weights``, to a relative gap of about ``accuracy``."""
        self._cache.reweigh(weights)
        alpha = self._alpha.copy()
        scores = np.ascontiguousarray(weighted_scores(weights, self._products).T)
        intercept = self._mean_scores - self._averager @ scores
        offset = self._own + self._ridge * self._centre
        selector = Selector(self._upper, self._budget)
        least, idle = np.inf, 0
        for count in range(_MAX_PASSES):
            gradient = scores + intercept - offset + self._ridge * alpha
            error = selector.survey(alpha, gradient)
            least, idle = min(least, error), 0 if error < 0.9 * least or selector.growing else idle + 1
            if count and (error <= accuracy or idle >= _PATIENCE * (4 if selector.trimmed else 1)):
                break
            part = Subproblem(self._cache, selector.choose(alpha, gradient), alpha, gradient, self._upper, self._ridge)
            if not np.isfinite(error + part.gradient.sum()):
                raise InputError("a kernel contains NaN or infinity, or values so large that they overflow")
            self._stiff = minimise(part, max(0.5 * accuracy, 0.1 * min(error, 1) if selector.growing else 0))
            change = np.zeros(alpha.shape)
            change.put(part.places, part.alpha - alpha.take(part.places))
            alpha.put(part.places, part.alpha)
            scores += self._cache.product(change, part.examples)
            intercept += part.intercept_change()
        self._alpha, self._products = alpha, self.problem.kernels.products(alpha)
        self._mean_scores = self._averager @ scores + intercept
        proximal = self._ridge * float(np.square(alpha - self._centre).sum()) / 2
        return evaluate(self.problem, weights, alpha, intercept, self._products, proximal)

    def curvature(self, point: Point, kernels: Ints) -> Floats:
        """Those rows and columns of J's Hessian at ``point``, which the last solve returned."""
        loose = point.alpha < self._upper
        loose[loose @ np.ones(loose.shape[1]) < 2] = False
        if not loose.any():
            return np.zeros((len(kernels), len(kernels)))
        # If the face does not fit, a sample of its examples stands for it.
        size = np.count_nonzero(loose)
        if 8 * size**2 > self._budget:
            trim(loose, scatter(len(loose)).argsort(), self._budget)
        part = Subproblem(self._cache, loose, point.alpha, np.zeros(loose.shape), self._upper, self._ridge)
        face = Face(part, np.ones(len(part.alpha), dtype=bool))
        vectors = point.products[kernels[None], part.rows[:, None], part.classes[:, None]]
        return face.curvature(vectors, self._stiff) * (size / len(part.alpha))
