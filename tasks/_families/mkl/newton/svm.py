"""The multiclass SVM on a weighted sum of kernels, solved by passes over working sets."""

import numpy as np

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.mkl.newton.centred_kernel import CentredKernel
from marginbench.tasks._families.mkl.newton.hessian import inverse_form
from marginbench.tasks._families.mkl.newton.iterate import MKLIterate, evaluate, weighted_scores
from marginbench.tasks._families.mkl.newton.losses import dual_loss
from marginbench.tasks._families.mkl.newton.minimise import WorkingSetSolver
from marginbench.tasks._families.mkl.newton.numerics import normalise
from marginbench.tasks._families.mkl.newton.quadratic import DualQuadratic
from marginbench.tasks._families.mkl.newton.selection import WorkingSetChoice, check_optimality, choose_working_set
from marginbench.tasks._families.mkl.problem import MKLProblem, MKLSolution

# A working set's matrices may take this many bytes, or this share of the memory limit, leaving room for the kernels.
_MAX_BYTES = 8e8
_SHARE_OF_MEMORY = 0.45
# About this many arrays of shape (p, K, n) exist at once: those of the iterates, and an update.
_PRODUCT_COPIES = 5.0
# A safeguard only: a solve ends at its accuracy or after idle passes.
_MAX_PASSES = 500
# A pass is idle unless it brings the error below this share of the least so far. Give up after so many in a row.
# A working set that was trimmed to fit in memory progresses more slowly.
_PROGRESS_RATIO = 0.9
_MAX_IDLE_PASSES, _MAX_IDLE_PASSES_TRIMMED = 8, 24
# A working set is solved to this share of the accuracy, which leaves the rest for the examples outside it.
_WORKING_SET_SHARE_OF_ACCURACY = 0.4
# A pass need not reduce the error below the first share while violating examples are left out, since its optimum will
# move. It cannot be trusted to go below the second, in single precision.
_ROUGH_ERROR_RATIO, _LEAST_ERROR_RATIO = 0.1, 1e-5
# The augmented Lagrangian's penalty, as a share of the Hessian's mean diagonal. A larger one balances the classes
# sooner, but couples all entries of a class and so slows coordinate descent.
_PENALTY_SHARE = 0.04
# This over C * sqrt(n) is added to the penalty. At a small C the class sums are tiny, and the intercept would barely
# move without it.
_SMALL_C_PENALTY = 0.1


class WeightedSVM:
    """Maximises ``gain(alpha) - tr(alpha K alpha') / 2`` for the kernels' weighted sum K, each time from the last."""

    def __init__(self, problem: MKLProblem) -> None:
        self.problem = problem
        n_kernels, n_examples, _ = problem.kernels.shape
        shape = (problem.n_classes, n_examples)
        self._budget = min(_MAX_BYTES, _SHARE_OF_MEMORY * memory.limit())
        product_bytes = _PRODUCT_COPIES * memory.FLOAT_BYTES * n_kernels * n_examples * problem.n_classes
        if product_bytes > self._budget:
            memory.require(product_bytes, "mkl_newton's table of scores for each kernel")
        self._kernel, self._loss = CentredKernel(problem.kernels), dual_loss(problem)
        self._solver = WorkingSetSolver(self._kernel, self._budget)
        self._upper = np.zeros(shape)
        self._upper.put(self._loss.own_indices, self._loss.upper())
        self._least_penalty = _SMALL_C_PENALTY / (self._upper.max() * n_examples**0.5)
        self._alpha, self._products = np.zeros(shape), np.zeros((n_kernels, *shape))
        # The next solve starts from the scores at the kernel's centre, not from the intercept. With uncentred kernels
        # the intercept changes much with the weights, and those scores little.
        self._mean_scores = np.zeros(problem.n_classes)

    def start_from(self, solution: MKLSolution, default_weights: Floats) -> Floats:
        """Make the next solve start from ``solution``, and return the kernel weights to start at."""
        model, weights = solution.model, default_weights
        if model is None:
            return weights
        if model.dual_coef.T.shape != self._alpha.shape or model.kernel_weights.shape != weights.shape:
            raise InputError("warm_start must come from a problem with as many examples, classes and kernels")
        # In the maximum norm, equal weights are always optimal.
        if model.kernel_weights.max() > 0 and self.problem.norm < np.inf:
            weights = normalise(np.maximum(model.kernel_weights, 0), self.problem.norm)
        alpha = np.minimum(model.dual_coef.T, 0, order="C") * (self._upper == 0)
        totals = -alpha.sum(axis=0)
        if not totals.max() > 0:
            return weights
        alpha.put(self._loss.own_indices, totals)
        products = self._products_of(alpha)
        scores = weighted_scores(weights, products)
        # Of all multiples of alpha, alpha / overshoot has the best dual objective. Shrink it further to fit the bounds.
        overshoot = np.vdot(alpha, scores) / totals.sum()
        scale = 1 / max((totals / self._loss.upper()).max(), overshoot)
        self._alpha, self._products = np.minimum(scale * alpha, self._upper), scale * products
        # An overshoot above 1 means that these kernels are that much larger than the solution's own. Its intercept
        # belongs with the scores at their old size.
        self._mean_scores = self._kernel.at_centre(scores) / max(overshoot, 1) + model.intercept
        return weights

    def solve(self, weights: Floats, accuracy: float) -> MKLIterate:
        """The maximiser for ``weights``, to a relative gap of about ``accuracy``."""
        self._kernel.set_weights(weights)
        scores = self._pass_over_working_sets(weights, accuracy)
        intercept = self._mean_scores - self._kernel.at_centre(scores)
        return evaluate(self._loss, self.problem.norm, weights, self._alpha, intercept, self._products)

    def hessian(self, kernels: Ints, *, exact: bool = False) -> Floats:
        """J's Hessian at the latest solution, in the rows and columns of those ``kernels``. It may be rough."""
        examples = free = self._free
        if not len(free):
            return np.zeros((len(kernels), len(kernels)))
        # If the free examples' kernel does not fit in memory, use a sample of them and scale the result up.
        if len(free) > (most := self._solver.largest_matrix()):
            examples = np.sort(np.random.default_rng(0).permutation(free)[:most])
        point, vectors = self._point.on(examples), self._products.take(examples, axis=2)[kernels]
        form = inverse_form(point, self._kernel, examples, vectors, exact or self._solver.ill_conditioned, self._budget)
        return form * (len(free) / len(examples))

    def _pass_over_working_sets(self, weights: Floats, accuracy: float) -> Floats:
        """Move alpha to the maximiser, and return the weighted kernel times it."""
        alpha, scores = self._alpha.copy(), weighted_scores(weights, self._products)
        choice, solver = WorkingSetChoice(np.arange(0), growing=False, trimmed=False), self._solver
        least_error, idle_passes, settled = np.inf, 0, False
        for passes in range(_MAX_PASSES):
            point = self._quadratic_at(alpha, scores, accuracy)
            check = check_optimality(point)
            if not np.isfinite(check.error + point.penalty):
                raise InputError("a kernel contains NaN or infinity, or values so large that they overflow")
            idle_passes = 0 if check.error < _PROGRESS_RATIO * least_error or choice.growing else idle_passes + 1
            least_error = min(least_error, check.error) if passes else np.inf
            stalled = idle_passes >= (_MAX_IDLE_PASSES_TRIMMED if choice.trimmed else _MAX_IDLE_PASSES)
            # The error ignores the classes' balance, so a pass must have established it.
            if stalled or (settled and check.error <= accuracy):
                break

            if not passes:
                solver.reconsider(point)
            if solver.needs_matrix:
                choice = choose_working_set(check, choice.examples, solver.largest_matrix(), seed=passes)
            else:
                choice = WorkingSetChoice(np.arange(alpha.shape[1]), growing=False, trimmed=False)
            rough, part = choice.growing or choice.trimmed, point.on(choice.examples)
            goal = (_ROUGH_ERROR_RATIO if rough else _LEAST_ERROR_RATIO) * min(check.error, 1)
            settled = solver.minimise(part, choice.examples, max(goal, _WORKING_SET_SHARE_OF_ACCURACY * accuracy))

            before = alpha.copy()
            alpha[:, choice.examples] = part.alpha
            if rough or not settled:
                scores = scores + self.problem.kernels.weighted_product(weights, (alpha - before).T).T
            else:  # it may be the last pass, after which each kernel's product is needed
                self._move_to(alpha)
                scores = weighted_scores(weights, self._products)
        self._move_to(alpha)
        self._point, self._free = point, np.flatnonzero(check.free)
        return scores

    def _quadratic_at(self, alpha: Floats, scores: Floats, accuracy: float) -> DualQuadratic:
        """The quadratic that the next pass minimises, given the uncentred kernel times ``alpha``."""
        kernel, loss, imbalance = self._kernel, self._loss, alpha.sum(axis=1)
        gradient = scores + (self._mean_scores - kernel.at_centre(scores))[:, None]
        # While a class's sum is not zero, centring changes its scores by more than a constant.
        gradient -= imbalance[:, None] * kernel.row_means
        slopes, curvatures = loss.model(loss.correct_entries(alpha), gradient, accuracy)
        gradient.ravel()[loss.own_indices] -= slopes
        penalty = float(_PENALTY_SHARE * (kernel.variance + curvatures.min()) + self._least_penalty)
        tables = alpha, gradient, self._upper, loss.labels, curvatures
        return DualQuadratic(*tables, imbalance, self._mean_scores, penalty)

    def _move_to(self, alpha: Floats) -> None:
        """Bring each kernel's product up to date. If few entries have changed, only they are multiplied."""
        change = alpha - self._alpha
        if 2 * (changed := np.count_nonzero(change)) > np.count_nonzero(alpha):
            self._products = self._products_of(alpha)
        elif changed:
            self._products = self._products + self._products_of(change)
        self._alpha = alpha.copy()

    def _products_of(self, alpha: Floats) -> Floats:
        return np.ascontiguousarray(self.problem.kernels.products(alpha.T).transpose(0, 2, 1))
