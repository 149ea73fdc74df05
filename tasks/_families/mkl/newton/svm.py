"""The multiclass SVM on a weighted sum of kernels, solved by passes over a growing working set."""

import numpy as np

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.mkl.newton.face import WorkingSetFace
from marginbench.tasks._families.mkl.newton.iterate import MKLIterate, evaluate, weighted_scores
from marginbench.tasks._families.mkl.newton.layout import movable_entries
from marginbench.tasks._families.mkl.newton.losses import dual_loss
from marginbench.tasks._families.mkl.newton.minimise import minimise
from marginbench.tasks._families.mkl.newton.numerics import PROGRESS_RATIO, TINY, normalise
from marginbench.tasks._families.mkl.newton.selection import (
    DualQuadratic,
    WorkingSetSelector,
    check_optimality,
    quasi_random,
    trim,
)
from marginbench.tasks._families.mkl.newton.subproblem import WorkingSetQP
from marginbench.tasks._families.mkl.newton.weighted_kernel import WeightedKernel
from marginbench.tasks._families.mkl.newton.whole_table import WholeTableSVM
from marginbench.tasks._families.mkl.problem import MKLProblem, MKLSolution

# A working set's blocks may take this many bytes, or this share of the memory limit, leaving room for the kernels.
_MAX_BLOCK_BYTES = 8e8
_BLOCK_SHARE_OF_MEMORY = 0.45
# About this many arrays of shape (p, n, K) exist at once: those of the iterates, and an update.
_PRODUCT_COPIES = 5.0
# A safeguard only: a solve ends at its accuracy or after idle passes.
_MAX_PASSES = 500
# Give up after this many passes without progress. A working set trimmed to fit in memory progresses more slowly.
_MAX_IDLE_PASSES = 6
_MAX_IDLE_PASSES_TRIMMED = 24
# A working set is solved to this share of the accuracy, which leaves the rest for the entries outside it.
_WORKING_SET_SHARE_OF_ACCURACY = 0.5
# While the set still grows its optimum will move, so it is enough to reduce the error to this share.
_GROWING_ERROR_RATIO = 0.1
# Where the loss's curvature is this many times the kernel's diagonal, as at a small C, moves between wrong classes are
# far cheaper than any other. The Hessian is then ill-conditioned.
_STIFF_CURVATURE = 3
# Products are updated, and not computed anew, if fewer than this share of the non-zero entries have changed.
_FEW_CHANGES_SHARE = 0.7


class WeightedSVM:
    """Maximises ``gain(alpha) - tr(alpha' K alpha) / 2 - ridge * |alpha - centre|^2 / 2``.

    K is the weighted sum of the kernels. Each solve starts from the one before. The last term is the proximal term:
    it starts at zero, and ``recentre`` sets it. It makes the maximiser unique, and so J smooth.
    """

    def __init__(self, problem: MKLProblem) -> None:
        self.problem = problem
        n_kernels, n_examples, _ = problem.kernels.shape
        shape = (n_examples, problem.n_classes)
        self._budget = min(_MAX_BLOCK_BYTES, _BLOCK_SHARE_OF_MEMORY * memory.limit())
        product_bytes = _PRODUCT_COPIES * memory.FLOAT_BYTES * n_kernels * n_examples * problem.n_classes
        if product_bytes > self._budget:
            memory.require(product_bytes, "mkl_newton's table of scores for each kernel")
        self._kernel, self._loss = WeightedKernel(problem.kernels, self._budget), dual_loss(problem)
        self._own = np.zeros(shape)
        self._own.put(self._loss.own_indices, 1)
        self._upper = self._own * self._loss.upper()[:, None]
        self._whole_table = WholeTableSVM(problem, self._upper)
        self._alpha, self._centre, self._ridge = np.zeros(shape), np.zeros(shape), 0.0
        self._products = np.zeros((n_kernels, problem.n_classes, n_examples)).transpose(0, 2, 1)
        self._accuracy = 1.0  # of the latest solve
        # The next solve starts from each class's mean score, not from the intercept. With uncentred kernels the
        # intercept changes much with the weights, and the mean scores little.
        self._mean_scores = np.zeros(problem.n_classes)
        self._averager = np.full(n_examples, 1 / n_examples)

    def start_from(self, solution: MKLSolution, default_weights: Floats) -> Floats:
        """Make the next solve start from ``solution``, and return the kernel weights to start at."""
        model, weights = solution.model, default_weights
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
        scores = weighted_scores(weights, products)
        # Of all multiples of alpha, alpha / overshoot has the best dual objective. Shrink it further to fit the bounds.
        overshoot = np.vdot(alpha, scores) / totals.sum()
        scale = 1 / max((totals / self._upper.max(axis=1)).max(), overshoot)
        self._alpha, self._products = np.minimum(scale * alpha, self._upper), scale * products
        # An overshoot above 1 means that these kernels are that much larger than the solution's own. Its intercept
        # belongs with the scores at their old size.
        self._mean_scores = self._averager @ scores / max(overshoot, 1) + model.intercept
        return weights

    def recentre(self, iterate: MKLIterate, smoothing: float) -> None:
        """Centre the proximal term on ``iterate``, with ``ridge * |alpha|^2 = smoothing * sum_i alpha[i, y_i]``."""
        self._centre = alpha = iterate.alpha
        self._whole_table.usable &= not smoothing
        self._ridge = smoothing * np.abs(alpha).sum() / 2 / max(np.vdot(alpha, alpha), TINY)

    def solve(self, weights: Floats, accuracy: float) -> MKLIterate:
        """The maximiser for ``weights``, to a relative gap of about ``accuracy``."""
        alpha, scores = self._alpha.copy(), weighted_scores(weights, self._products)
        self._accuracy = accuracy
        intercept, used_newton = self._mean_scores - self._averager @ scores, False
        if (found := self._whole_table.solve(weights, alpha, scores, intercept, accuracy)) is not None:
            intercept = found
        else:
            used_newton = self._pass_over_working_sets(weights, alpha, scores, intercept, accuracy)
        self._products = self._products_at(alpha)
        scores = weighted_scores(weights, self._products) + intercept
        self._alpha, self._mean_scores = alpha, self._averager @ scores
        return evaluate(
            self._loss,
            self.problem.norm,
            weights,
            alpha,
            intercept,
            self._products,
            scores,
            proximal_term=self._ridge * float(np.square(alpha - self._centre).sum()) / 2 if self._ridge else 0.0,
            ill_conditioned=used_newton,
        )

    def hessian(self, iterate: MKLIterate, kernels: Ints) -> Floats:
        """J's Hessian at ``iterate``, in the rows and columns of those ``kernels``."""
        if self._whole_table.usable:
            return self._whole_table.hessian(iterate.alpha, iterate.products, kernels)
        loose = movable_entries(iterate.alpha, self._upper)
        if not loose.any():
            return np.zeros((len(kernels), len(kernels)))
        # If the loose entries' blocks do not fit in memory, use a sample of the examples and scale the result up.
        n_loose = np.count_nonzero(loose)
        if memory.FLOAT_BYTES * n_loose**2 > self._budget:
            trim(loose, quasi_random(len(loose)).argsort(), self._budget)
        point = self._quadratic_at(
            iterate.alpha, weighted_scores(iterate.weights, iterate.products) + iterate.intercept
        )
        self._kernel.set_weights(iterate.weights)
        qp = WorkingSetQP(self._kernel, loose, point, self._ridge)
        face = WorkingSetFace(qp, np.ones(len(qp.alpha), dtype=bool))
        vectors = iterate.products[kernels[None], qp.rows[:, None], qp.classes[:, None]]
        stiff = point.curvatures.min() > _STIFF_CURVATURE * np.median((qp.diagonal - qp.curvatures) - qp.penalty)
        return face.inverse_form(vectors, iterate.ill_conditioned or stiff) * (n_loose / len(qp.alpha))

    def _pass_over_working_sets(
        self, weights: Floats, alpha: Floats, scores: Floats, intercept: Floats, accuracy: float
    ) -> bool:
        """Move the three arrays to the maximiser, in place, and say whether the last pass took Newton's method."""
        self._kernel.set_weights(weights)
        selector = WorkingSetSelector(alpha.shape, self._budget)
        least_error, idle_passes, used_newton = np.inf, 0, False
        for passes in range(_MAX_PASSES):
            point = self._quadratic_at(alpha, scores + intercept)
            check = check_optimality(point)
            error = check.error
            idle_passes = 0 if error < PROGRESS_RATIO * least_error or selector.growing else idle_passes + 1
            least_error = min(least_error, error)
            stalled = idle_passes >= (_MAX_IDLE_PASSES_TRIMMED if selector.trimmed else _MAX_IDLE_PASSES)
            # The error ignores the classes' balance, so at least one pass must run to establish it.
            if passes and (error <= accuracy or stalled):
                break

            qp = WorkingSetQP(self._kernel, selector.choose(check, point), point, self._ridge)
            if not np.isfinite(error + qp.gradient.sum()):
                raise InputError("a kernel contains NaN or infinity, or values so large that they overflow")
            rough_goal = _GROWING_ERROR_RATIO * min(error, 1) if selector.growing else 0
            entries, used_newton = minimise(qp, max(_WORKING_SET_SHARE_OF_ACCURACY * accuracy, rough_goal))

            change = np.zeros(alpha.shape)
            change.put(qp.flat_indices, entries - alpha.take(qp.flat_indices))
            alpha.put(qp.flat_indices, entries)
            scores += self._kernel.product(change)
            intercept += qp.intercept_change(entries)
        return used_newton

    def _quadratic_at(self, alpha: Floats, scores: Floats) -> DualQuadratic:
        """The quadratic that the next pass minimises. It overwrites ``scores``, which include the intercept."""
        slopes, curvatures = self._loss.model(self._loss.correct_entries(alpha), scores, self._accuracy)
        scores.ravel()[self._loss.own_indices] -= slopes
        if self._ridge:
            scores += self._ridge * (alpha - self._centre)
        return DualQuadratic(alpha, scores, self._upper, curvatures)

    def _products_at(self, alpha: Floats) -> Floats:
        """``K_k @ alpha`` for each kernel. If few examples have changed since the last, only they are multiplied."""
        change = alpha - self._alpha
        if np.count_nonzero(change) < _FEW_CHANGES_SHARE * np.count_nonzero(alpha):
            return self._products + self.problem.kernels.products(change)
        return self.problem.kernels.products(alpha)
