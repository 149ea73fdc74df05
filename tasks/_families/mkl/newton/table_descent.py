"""The compiled loops of ``whole_table.py``. Gradients have shape (K, n) here, so that a step updates one row."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marginbench.tasks._common.jit import jit, jit_reordering
from marginbench.tasks._common.loop_helpers import project_on_simplex, shuffle
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.mkl.newton.numerics import TINY

Singles = NDArray[np.float32]

# These are as in ``descent.py`` and ``subproblem.py``, but tuned for the few epochs that an easy problem takes.
_PENALTY_SHARE = 0.04
_CENTRING_ROWS = 48
_MULTIPLIER_STEP = 0.5
_MIN_GAIN_SHARE = 0.25
# Each step goes this much further than the exact minimiser. Over so few epochs that saves more than momentum would.
_OVER_RELAXATION = 1.15


class CentredKernel(NamedTuple):
    """The weighted kernel, less its ``row_means`` along the rows and the columns, plus their mean and ``penalty``."""

    matrix: Singles
    row_means: Floats
    penalty: float


@jit_reordering
def centred_kernel(matrices: Floats, weights: Floats, least_penalty: float, out: Singles) -> CentredKernel:
    """Fill ``out`` from the kernels. Only the result is rounded to single precision."""
    order, used = np.uintp(len(out)), np.flatnonzero(weights).astype(np.uintp)
    sample = np.arange(0, len(out), 1 + len(out) // _CENTRING_ROWS).astype(np.uintp)
    row_means, row, mean, variance = np.zeros(order), np.empty(order), 0.0, 0.0
    for k in used:
        share = weights[k] / len(sample)
        for i in sample:
            variance += share * matrices[k, i, i]
            for j in range(order):
                row_means[j] += share * matrices[k, i, j]
    for i in sample:
        mean += row_means[i] / len(sample)
    penalty = _PENALTY_SHARE * max(variance - mean, 0.0) + least_penalty
    for r in range(order):
        for j in range(order):
            row[j] = (mean + penalty - row_means[r]) - row_means[j]
        for k in used:
            weight = weights[k]
            for j in range(order):
                row[j] += weight * matrices[k, r, j]
        for j in range(order):
            out[r, j] = row[j]
    return CentredKernel(out, row_means, penalty)


@jit
def descend_table(
    kernel: CentredKernel,
    labels: Ints,
    costs: Floats,
    alpha: Floats,
    scores: Floats,
    intercept: Floats,
    accuracy: float,
    epochs: int,
) -> bool:
    """Minimise over one example's entries at a time, in random order, and say whether ``accuracy`` was reached.

    ``scores`` is the uncentred kernel times ``alpha``, whose classes balance. It updates ``alpha``, and leaves in
    ``intercept`` what makes the scores of the centred kernel, without its penalty, those of the model.
    """
    (n_examples, n_classes), matrix = alpha.shape, kernel.matrix
    gradient, imbalance = np.empty((n_classes, n_examples), np.float32), np.zeros(n_classes)
    for i in range(n_examples):
        for u in range(n_classes):
            gradient[u, i] = scores[i, u] + intercept[u] - (u == labels[i])
            imbalance[u] += alpha[i, u]
    for i in range(n_examples):
        for u in range(n_classes):
            intercept[u] += kernel.row_means[i] * alpha[i, u]

    order, seed, min_gain = np.arange(n_examples).astype(np.uintp), 1, 0.0
    for epoch in range(epochs):
        seed = shuffle(order, seed)
        error, total_gain = _epoch(matrix, kernel.penalty, labels, costs, alpha, gradient, imbalance, order, min_gain)
        min_gain = _MIN_GAIN_SHARE * total_gain / n_examples
        # Update the Lagrange multipliers of the class sums.
        for u in range(n_classes):
            shift = _MULTIPLIER_STEP * kernel.penalty * imbalance[u]
            intercept[u] += shift
            for i in range(n_examples):
                gradient[u, i] += np.float32(shift)
        if epoch and error <= accuracy:
            for u in range(n_classes):
                intercept[u] += kernel.penalty * imbalance[u]
            return True
    return False


@jit_reordering
def _epoch(
    matrix: Singles,
    least_diagonal: float,
    labels: Ints,
    costs: Floats,
    alpha: Floats,
    gradient: Singles,
    imbalance: Floats,
    order: NDArray[np.uintp],
    min_gain: float,
) -> tuple[float, float]:
    """Visit each example. Return the error, as ``selection.py`` defines it but met on the way, and the steps' gain."""
    n_classes = np.uintp(len(imbalance))
    classes, ones = np.empty(n_classes, np.uintp), np.ones(n_classes)
    target, upper, new = np.empty(n_classes), np.empty(n_classes), np.empty(n_classes)
    own_sum, wrong_gap, own_gap, own_violation, total_gain = TINY, 0.0, 0.0, 0.0, 0.0
    for i in order:
        # The example is optimal if no entry has a greater gradient than a loose one.
        label, slack = np.uintp(labels[i]), costs[i] - alpha[i, np.uintp(labels[i])]
        least, greatest, weighted = gradient[label, i] if slack > 0 else np.float32(np.inf), gradient[label, i], 0.0
        for u in range(n_classes):
            greatest = max(greatest, gradient[u, i])
            least = min(least, gradient[u, i] if alpha[i, u] < 0 else np.float32(np.inf))
            weighted += alpha[i, u] * gradient[u, i]
        own_sum += alpha[i, label]
        if greatest <= least:
            continue
        shortfall = np.float64(greatest) - gradient[label, i]
        wrong_gap, own_gap = wrong_gap + weighted + alpha[i, label] * shortfall, own_gap + slack * shortfall
        own_violation = max(own_violation, shortfall * (slack > 0))

        # Find its projected gradient step, among the entries that can move.
        diagonal, count = max(np.float64(matrix[i, i]), least_diagonal), 0
        step_size = _OVER_RELAXATION / diagonal
        for u in range(n_classes):
            classes[count], upper[count] = u, costs[i] if u == label else 0.0
            target[count] = alpha[i, u] - (np.float64(gradient[u, i]) - least) * step_size
            count += (alpha[i, u] != 0) | (gradient[u, i] >= least) | (u == label)
        project_on_simplex(count, target, ones, upper, new)
        gain = 0.0
        for j in range(count):
            gain += (new[j] - alpha[i, classes[j]]) ** 2 * diagonal
        total_gain += gain

        # Take the step. Each changed entry adds the example's row of the kernel to its class's gradient.
        for j in range(count if gain > min_gain else 0):
            u = classes[j]
            change = new[j] - alpha[i, u]
            if change != 0:
                alpha[i, u] = new[j]
                imbalance[u] += change
                factor = np.float32(change)
                for k in range(np.uintp(len(matrix))):
                    gradient[u, k] += factor * matrix[i, k]
    for amount in imbalance:
        wrong_gap += abs(amount)
    return wrong_gap / own_sum + min(own_gap / own_sum, 2 * own_violation), total_gain


@jit
def class_blocks(matrix: Singles, class_starts: Ints, rows: Ints) -> Singles:
    """Each class's block of ``matrix``, on the ``rows`` of its entries, in one flat array."""
    sizes = class_starts[1:] - class_starts[:-1]
    flat, start = np.empty((sizes * sizes).sum(), np.float32), np.uintp(0)
    for u in range(len(sizes)):
        class_rows = rows[class_starts[u] : class_starts[u + 1]].astype(np.uintp)
        for i in class_rows:
            for j in range(np.uintp(len(class_rows))):
                flat[start + j] = matrix[i, class_rows[j]]
            start += np.uintp(len(class_rows))
    return flat
