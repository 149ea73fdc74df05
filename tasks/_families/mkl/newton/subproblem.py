"""The SVM's dual restricted to a working set."""

from functools import cached_property

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Bools, Floats
from marginbench.tasks._families.mkl.newton.descent import coordinate_descent, project_examples, relative_error
from marginbench.tasks._families.mkl.newton.layout import WorkingSetLayout, arrange
from marginbench.tasks._families.mkl.newton.selection import DualQuadratic
from marginbench.tasks._families.mkl.newton.weighted_kernel import WeightedKernel, split_blocks

# The augmented Lagrangian's penalty, as a share of the centred kernel's mean diagonal. A larger one balances the
# classes sooner, but couples all entries of a class and so slows coordinate descent.
_PENALTY_SHARE = 0.05
# This over C * sqrt(n) is added to the penalty. At a small C the class sums are tiny, and the intercept would barely
# move without it.
_SMALL_C_PENALTY = 0.1
# A block is centred on the mean of about this many of its examples. Any centre gives the same optimum.
_CENTRING_ROWS = 64


def small_c_penalty(upper: Floats) -> float:
    """The part of the penalty that does not depend on the kernel. ``upper`` has a row for each example."""
    return float(_SMALL_C_PENALTY / (upper.max() * len(upper) ** 0.5))


class WorkingSetQP:
    """A quadratic to minimise over ``alpha <= upper``, where each example's entries and each class's have fixed sums.

    Entries of different classes do not interact, so the Hessian is one block for each class. Each block is centred,
    which changes only the intercept because the class's sum is fixed. That sum is enforced by an augmented Lagrangian,
    so ``penalty`` is then added to every value of the block.

    Attributes:
        alpha, upper: The entries' present values and their bounds, in the order of ``layout``.
        gradient: The augmented Lagrangian's gradient at ``alpha``.
        curvatures: What the loss adds to the diagonal at each entry.
        examples: The examples that have entries.
        rows, classes: Each entry's example and class.
        flat_indices: Each entry's index in a flattened (n, K) array.
        flat_blocks, diagonal: The Hessian's blocks as one flat array, and its diagonal.
        imbalance: Each class's sum over all examples, which should be zero.
        own_sum_outside: The sum of the alpha[i, y_i] that are not in the working set.
        budget: The bytes allowed for the blocks.
    """

    def __init__(self, kernel: WeightedKernel, chosen: Bools, point: DualQuadratic, ridge: float) -> None:
        """``chosen`` has shape (n, K). ``ridge`` is the coefficient of the SVM's proximal term."""
        (n_examples, n_classes), alpha, upper = chosen.shape, point.alpha, point.upper
        self.rows, self.examples, self.layout = arrange(chosen)
        self.classes, self.budget = self.layout.classes, kernel.budget
        self.flat_indices = flat = self.rows * n_classes + self.classes
        self.alpha, self.gradient, self.upper = alpha.take(flat), point.gradient.take(flat), upper.take(flat)
        self.curvatures = point.curvatures[self.rows] * (self.upper > 0)
        self.imbalance = np.ones(n_examples) @ alpha
        self.own_sum_outside = float(np.vdot(alpha, upper > 0) - self.alpha @ (self.upper > 0))
        self._first_alpha, self._first_imbalance = self.alpha.copy(), self.imbalance.copy()
        # What the method of multipliers has added to each class's gradient.
        self._shifts = np.zeros(n_classes)

        self.flat_blocks = kernel.blocks(self.layout, self.rows, self.examples)
        self._row_means, self._block_means = np.zeros(len(flat)), np.zeros(n_classes)
        self.diagonal = np.empty(len(flat))
        least_penalty = _PENALTY_SHARE * (ridge + point.curvatures.min()) + small_c_penalty(upper)
        self.penalty = _centre_blocks(
            self.layout,
            self.flat_blocks,
            ridge + self.curvatures,
            least_penalty,
            self._row_means,
            self._block_means,
            self.diagonal,
        )
        # While a class's sum is not zero, centring changes its gradient by more than a constant.
        self.gradient -= (self._row_means - self._block_means[self.classes]) * self.imbalance[self.classes]

    @cached_property
    def _blocks(self) -> list[Floats]:
        return split_blocks(self.layout, self.flat_blocks)

    def class_sums(self, vector: Floats) -> Floats:
        return np.asarray(np.bincount(self.classes, vector, len(self.imbalance)), dtype=np.float64)

    def multiply(self, vectors: Floats) -> Floats:
        """The Hessian times a vector, or times each column of a matrix."""
        out = np.empty(vectors.shape)
        for first, block in zip(self.layout.class_starts.tolist(), self._blocks, strict=False):
            np.dot(block, vectors[first : first + len(block)], out=out[first : first + len(block)])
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
            self.curvatures,
            self.penalty,
            self.own_sum_outside,
            float(accuracy),
            epochs,
        )

    def error(self) -> float:
        return relative_error(
            self.layout, self.alpha, self.gradient, self.imbalance, self.upper, self.curvatures, self.own_sum_outside
        )

    def project(self, vector: Floats) -> Floats:
        return project_examples(self.layout, vector, self.upper)


@jit
def _centre_blocks(
    layout: WorkingSetLayout,
    flat_blocks: Floats,
    ridges: Floats,
    least_penalty: float,
    row_means: Floats,
    block_means: Floats,
    diagonal: Floats,
) -> float:
    """Turn the kernel's blocks into the Hessian's in place, fill in the last three arrays, and return the penalty."""
    classes, class_starts, row_starts = layout.classes, layout.class_starts, layout.row_starts
    variance = 0.0
    for u in range(len(block_means)):
        first, size = class_starts[u], class_starts[u + 1] - class_starts[u]
        sample = range(first, first + size, 1 + size // _CENTRING_ROWS)
        for e in sample:
            for j in range(np.uintp(size)):
                row_means[np.uintp(first) + j] += flat_blocks[np.uintp(row_starts[e]) + j] * (1 / len(sample))
        for e in sample:
            block_means[u] += row_means[e] / len(sample)
        for e in range(first, first + size):
            variance += (flat_blocks[row_starts[e] + e - first] - 2 * row_means[e] + block_means[u]) / len(classes)
    penalty = _PENALTY_SHARE * max(variance, 0.0) + least_penalty
    for e, u in enumerate(classes):
        first, row_start = np.uintp(class_starts[u]), np.uintp(row_starts[e])
        constant = block_means[u] - row_means[e] + penalty
        for j in range(np.uintp(class_starts[u + 1]) - first):
            flat_blocks[row_start + j] += constant - row_means[first + j]
        flat_blocks[row_starts[e] + e - class_starts[u]] += ridges[e]
        diagonal[e] = max(flat_blocks[row_starts[e] + e - class_starts[u]], penalty)
    return penalty
