"""The SVM's dual restricted to a working set."""

from itertools import pairwise

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Bools, Floats
from marginbench.tasks._families.mkl.newton.cache import WeightedKernelCache
from marginbench.tasks._families.mkl.newton.descent import coordinate_descent, project_examples, relative_error
from marginbench.tasks._families.mkl.newton.layout import WorkingSetLayout, arrange

# The augmented Lagrangian's penalty, as a share of the centred kernel's mean diagonal. A larger one balances the
# classes sooner, but couples all entries of a class and so slows coordinate descent.
_PENALTY_SHARE = 0.05
# This over C * sqrt(n) is added to the penalty. At a small C the class sums are tiny, and the intercept would barely
# move without it.
_SMALL_C_PENALTY = 0.1


class WorkingSetQP:
    """A quadratic to minimise over ``alpha <= upper``, where each example's entries and each class's have fixed sums.

    Entries of different classes do not interact, so the Hessian is one block for each class. Each block is centred,
    which changes only the intercept because the class's sum is fixed. That sum is enforced by an augmented Lagrangian,
    so ``penalty`` is then added to every value of the block.

    Attributes:
        alpha, upper: The entries' present values and their bounds, in the order of ``layout``.
        gradient: The augmented Lagrangian's gradient at ``alpha``.
        examples: The examples that have entries.
        rows, classes: Each entry's example and class.
        flat_indices: Each entry's index in a flattened (n, K) array.
        blocks, flat_blocks, diagonal: The Hessian's blocks, the same memory as one flat array, and its diagonal.
        imbalance: Each class's sum over all examples, which should be zero.
        own_sum_outside: The sum of the alpha[i, y_i] that are not in the working set.
        budget: The bytes allowed for the blocks.
    """

    def __init__(
        self,
        cache: WeightedKernelCache,
        weights: Floats,
        chosen: Bools,
        alpha: Floats,
        gradient: Floats,
        upper: Floats,
        ridge: float,
    ) -> None:
        """``chosen``, ``alpha``, ``gradient`` and ``upper`` describe the whole SVM, and have shape (n, K)."""
        n_examples, n_classes = chosen.shape
        self.rows, self.examples, *indices = arrange(chosen)
        self.layout = WorkingSetLayout(*indices)
        self.classes, self.budget = self.layout.classes, cache.budget
        self.flat_indices = flat = self.rows * n_classes + self.classes
        self.alpha, self.gradient, self.upper = alpha.take(flat), gradient.take(flat), upper.take(flat)
        self.imbalance = np.ones(n_examples) @ alpha
        self.own_sum_outside = float(np.vdot(alpha, upper > 0) - self.alpha @ (self.upper > 0))
        self._first_alpha, self._first_imbalance = self.alpha.copy(), self.imbalance.copy()
        # What the method of multipliers has added to each class's gradient.
        self._shifts = np.zeros(n_classes)

        self._spans = [slice(*pair) for pair in pairwise(self.layout.class_starts.tolist())]
        self.flat_blocks, self.blocks = cache.blocks(weights, [self.rows[span] for span in self._spans])
        self._row_means, self._block_means = np.zeros(len(flat)), np.zeros(n_classes)
        self.diagonal = np.empty(len(flat))
        min_penalty = _SMALL_C_PENALTY / (upper.max() * n_examples**0.5)
        self.penalty = _centre_blocks(
            self.layout, self.flat_blocks, ridge, min_penalty, self._row_means, self._block_means, self.diagonal
        )
        # While a class's sum is not zero, centring changes its gradient by more than a constant.
        self.gradient -= (self._row_means - self._block_means[self.classes]) * self.imbalance[self.classes]

    def class_sums(self, vector: Floats) -> Floats:
        return np.asarray(np.bincount(self.classes, vector, len(self.blocks)), dtype=np.float64)

    def multiply(self, vectors: Floats) -> Floats:
        """The Hessian times a vector, or times each column of a matrix."""
        out = np.empty(vectors.shape)
        for span, block in zip(self._spans, self.blocks, strict=True):
            np.dot(block, vectors[span], out=out[span])
        return out

    def move_to(self, alpha: Floats) -> None:
        change = alpha - self.alpha
        self.gradient += self.multiply(change)
        self.imbalance += self.class_sums(change)
        self.alpha = alpha

    def shift_multipliers(self, amounts: Floats) -> None:
        """Add ``amounts`` to the Lagrange multipliers of the class sums."""
        self._shifts += amounts
        self.gradient += amounts[self.classes]

    def intercept_change(self, alpha: Floats) -> Floats:
        """What the SVM's intercept must gain for the uncentred kernel to give this QP's gradient at ``alpha``."""
        imbalance = self.imbalance + self.class_sums(alpha - self.alpha)
        from_penalty = self.penalty * (imbalance - self._first_imbalance)
        from_row_means = self.class_sums(self._row_means * (alpha - self._first_alpha))
        return self._shifts + from_penalty + self._block_means * imbalance - from_row_means

    def descend(self, accuracy: float, epochs: int) -> bool:
        """Run coordinate descent, and say whether it reached ``accuracy`` within ``epochs``."""
        return coordinate_descent(
            self.layout,
            self.alpha,
            self.gradient,
            self.imbalance,
            self._shifts,
            self.flat_blocks,
            self.diagonal,
            self.upper,
            self.penalty,
            self.own_sum_outside,
            float(accuracy),
            epochs,
        )

    def error(self) -> float:
        return relative_error(self.layout, self.alpha, self.gradient, self.imbalance, self.upper, self.own_sum_outside)

    def project(self, vector: Floats) -> Floats:
        return project_examples(self.layout, vector, self.upper)


@jit
def _centre_blocks(
    layout: WorkingSetLayout,
    flat_blocks: Floats,
    ridge: float,
    min_penalty: float,
    row_means: Floats,
    block_means: Floats,
    diagonal: Floats,
) -> float:
    """Turn the kernel's blocks into the Hessian's in place, fill in the last three arrays, and return the penalty."""
    classes, class_starts, row_starts = layout.classes, layout.class_starts, layout.row_starts
    variance = 0.0
    # A block is symmetric, so its row means are the mean of its rows, which reads memory in order.
    for e, u in enumerate(classes):
        means = row_means[class_starts[u] : class_starts[u + 1]]
        row, share = flat_blocks[row_starts[e] : row_starts[e] + len(means)], 1 / len(means)
        for j in range(len(means)):
            means[j] += share * row[j]
    for e, u in enumerate(classes):
        block_means[u] += row_means[e] / (class_starts[u + 1] - class_starts[u])
        variance += (flat_blocks[row_starts[e] + e - class_starts[u]] - row_means[e]) / len(classes)
    penalty = _PENALTY_SHARE * (max(variance, 0.0) + ridge) + min_penalty
    for e, u in enumerate(classes):
        means = row_means[class_starts[u] : class_starts[u + 1]]
        row = flat_blocks[row_starts[e] : row_starts[e] + len(means)]
        constant = block_means[u] - row_means[e] + penalty
        for j in range(len(means)):
            row[j] += constant - means[j]
        row[e - class_starts[u]] += ridge
        diagonal[e] = max(row[e - class_starts[u]], penalty)
    return penalty
