"""A short cut for an easy SVM on a few thousand examples: coordinate descent on all of alpha, in single precision.

The weighted kernel then stays in the processor's cache, and choosing working sets would cost more than it saves. Single
precision only guides the steps. Alpha, and the objectives that judge it, stay in double precision.
"""

import numpy as np

from marginbench.tasks._common import memory
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.mkl.newton.balancing import balance_table
from marginbench.tasks._families.mkl.newton.conjugate_gradients import rough_inverse_form
from marginbench.tasks._families.mkl.newton.layout import arrange, movable_entries
from marginbench.tasks._families.mkl.newton.subproblem import small_c_penalty
from marginbench.tasks._families.mkl.newton.table_descent import centred_kernel, class_blocks, descend_table
from marginbench.tasks._families.mkl.problem import MKLProblem
from marginbench.tasks._kernels.stack import DenseStack

# With more examples, or more classes, most entries are zero and working sets are quicker.
_MAX_EXAMPLES, _MAX_CLASSES = 2000, 30
# Single precision cannot be trusted with a smaller relative gap.
_TIGHTEST_ACCURACY = 1e-5
# The error is only estimated, so descent aims at this share of the accuracy.
_SHARE_OF_ACCURACY = 0.5
# A problem that takes more epochs is ill-conditioned, and is left to the methods of the working sets.
_MAX_EPOCHS = 200
# The matrix and the classes' blocks may take this share of the memory limit.
_SHARE_OF_MEMORY = 0.1


class WholeTableSVM:
    """Solves the SVM for as long as it can. After its first failure it declines, and working sets take over."""

    def __init__(self, problem: MKLProblem, upper: Floats) -> None:
        """``upper`` holds the entries' bounds."""
        order, kernels = len(problem.labels), problem.kernels
        small = order <= _MAX_EXAMPLES and problem.n_classes <= _MAX_CLASSES
        fits = memory.FLOAT_BYTES * order**2 <= _SHARE_OF_MEMORY * memory.limit()
        self.usable = small and fits and problem.loss == "hinge" and isinstance(kernels, DenseStack)
        if self.usable:
            assert isinstance(kernels, DenseStack)
            self._matrices = kernels.matrices
            self._labels, self._upper, self._costs = np.array(problem.labels, np.intp), upper, upper.max(axis=1)
            self._least_penalty = small_c_penalty(self._costs)
            self._weights, self._storage = np.empty(0), np.empty((order, order), np.float32)

    def solve(
        self, weights: Floats, alpha: Floats, scores: Floats, intercept: Floats, accuracy: float
    ) -> Floats | None:
        """Move ``alpha``, which has these ``scores``, and return the new intercept; None if it fell short."""
        self.usable &= accuracy >= _TIGHTEST_ACCURACY
        if not self.usable:
            return None
        if weights is not self._weights:
            self._kernel = centred_kernel(self._matrices, weights, self._least_penalty, self._storage)
            self._weights = weights
        moved, intercept = alpha.copy(), intercept.copy()
        arguments = (
            self._kernel,
            self._labels,
            self._costs,
            moved,
            scores,
            intercept,
            _SHARE_OF_ACCURACY * accuracy,
            _MAX_EPOCHS,
        )
        self.usable = descend_table(*arguments) and balance_table(moved, self._upper)
        if not self.usable:
            return None
        alpha[:] = moved
        return intercept - self._kernel.row_means @ alpha

    def hessian(self, alpha: Floats, products: Floats, kernels: Ints) -> Floats:
        """J's Hessian at the latest solution, whose ``products`` are those of ``MKLIterate``."""
        rows, _, layout = arrange(movable_entries(alpha, self._upper))
        vectors = products[kernels[None], rows[:, None], layout.classes[:, None]]
        return rough_inverse_form(layout, class_blocks(self._storage, layout.class_starts, rows), vectors, False)
