"""Block coordinate descent on a working set, one example at a time.

It keeps the change of the gradient in single precision, which halves what a step reads. That only guides the steps:
alpha stays in double precision, and each pass starts from an exact gradient.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from marginbench.tasks._common.jit import jit, jit_reordering
from marginbench.tasks._common.loop_helpers import shuffle
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.mkl.newton.centred_kernel import CentredKernel
from marginbench.tasks._families.mkl.newton.numerics import CALL_WORK, TINY
from marginbench.tasks._families.mkl.newton.quadratic import DualQuadratic

Singles = NDArray[np.float32]

# Nesterov's momentum grows from zero after this many epochs in a row that agree with it, up to the limit. It saves
# most of the epochs of an ill-conditioned problem. Without the limit, the random order's noise would build up.
_PLAIN_EPOCHS, _MAX_MOMENTUM = 2, 0.95
# The share of their usual step that the multipliers take. After a single epoch, the full step can make them cycle.
_MULTIPLIER_STEP = 0.5
# The work of finding one example's step, and of reading one sparse feature for one class.
_STEP_WORK, _FEATURE_WORK = 1000, 8


class CoordinateDescent:
    """Minimises ``point``, the quadratic on those ``examples``. With sparse features it forms no matrix.

    Attributes:
        epochs: How many it has run. An epoch visits each example once.
        epoch_work: About the work of one.
    """

    def __init__(self, point: DualQuadratic, kernel: CentredKernel, examples: Ints) -> None:
        (n_classes, size), self._point = point.alpha.shape, point
        # In units of the penalty, which is near the kernel's size, any kernel is within single precision's range.
        if kernel.features is None:
            matrix, row_means = kernel.matrix(examples, np.float32, point.penalty), np.zeros(size)
            compressed, width = (np.empty(0),) * 3, size
            self.epoch_work = size * (_STEP_WORK + size)
        else:
            features = kernel.features / point.penalty**0.5
            centre = features[kernel.sample].mean(axis=0)
            features, matrix = features[examples], np.empty((0, 0), np.float32)
            row_means = features @ centre - centre @ centre / 2
            compressed, width = (features.indptr, features.indices, features.data), features.shape[1]
            self.epoch_work = size * _STEP_WORK + _FEATURE_WORK * n_classes * features.nnz
        rows = (array.astype(dtype) for array, dtype in zip(compressed, (np.uintp, np.uint32, np.float32), strict=True))

        # Momentum moves all of this state: a row of alpha for each example, and then four sums for each class.
        self._state = np.vstack([point.alpha.T, point.imbalance, point.mean_scores, np.zeros((2, n_classes))]).copy()
        self._change = np.zeros((n_classes, width), np.float32)
        self._last_state, self._last_change = self._state.copy(), self._change.copy()
        # The gradient without the terms that a visit adds at their present values.
        stiffness = point.curvatures * (point.upper > 0)
        base = (point.gradient - stiffness * point.alpha - point.mean_scores[:, None]).T.copy()
        diagonal = kernel.diagonal[examples] + point.penalty
        self._arguments: tuple[Any, ...] = (
            *(matrix, *rows, row_means, diagonal),
            *(base, point.labels, point.upper.max(axis=0), point.curvatures, point.penalty),
            *(self._state, self._last_state, self._change, np.empty(n_classes, np.uintp), *np.empty((4, n_classes))),
        )
        self.epochs = 0
        self._order, self._seed, self._streak = np.arange(size, dtype=np.uintp), 1, 0

    def run(self, accuracy: float, epochs: int) -> float:
        """Move the point until its error is within ``accuracy``, for at most so many epochs, and return the error."""
        point, order, state = self._point, self._order, self._state
        imbalance, mean_scores, last_mean_scores = state[-4], state[-3], self._last_state[-3]
        parts = np.array_split(order, 1 + self.epoch_work // CALL_WORK)
        for _ in range(epochs):
            # Go on in the direction of the last epoch. An example that so leaves its bounds returns with its own step.
            momentum = min(max(self._streak - _PLAIN_EPOCHS, 0) / (self._streak + _PLAIN_EPOCHS), _MAX_MOMENTUM)
            _extrapolate(state, self._last_state, momentum)
            _extrapolate(self._change, self._last_change, momentum)
            self.epochs += 1
            self._seed, totals = shuffle(order, self._seed), (0.0,) * 5
            for part in parts:
                arguments: tuple[Any, ...] = (*self._arguments, part, *totals)
                totals = _visit(*arguments)
            own_sum, gap, own_gap, own_violation, agreement = totals
            self._streak = self._streak + 1 if agreement >= 0 else 0
            # The multipliers' step enters the last state too, so it gets no momentum, with which it can diverge.
            shift = _MULTIPLIER_STEP * point.penalty * imbalance
            mean_scores += shift
            last_mean_scores += shift
            # The error as ``selection.py`` defines it, but as it was met on the way, and with the classes' imbalance.
            own_sum = max(own_sum + point.own_sum_outside, TINY)
            error = (gap + sum(map(abs, imbalance.tolist()))) / own_sum + min(own_gap / own_sum, 2 * own_violation)
            if error <= accuracy:
                break
        point.alpha[:], point.imbalance[:], point.mean_scores[:] = state[:-4].T, imbalance, mean_scores
        return error


@jit
def _extrapolate(values: np.ndarray, last: np.ndarray, momentum: float) -> None:
    """Add to ``values`` that share of their change since ``last``, and keep them as they were in ``last``."""
    for e in range(values.size):
        value = values.flat[e]
        values.flat[e], last.flat[e] = value + momentum * (value - last.flat[e]), value


@jit_reordering
def _visit(
    matrix: Singles,
    starts: NDArray[np.uintp],
    columns: NDArray[np.uint32],
    values: Singles,
    row_means: Floats,
    diagonal: Floats,
    base: Floats,
    labels: Ints,
    costs: Floats,
    curvatures: Floats,
    penalty: float,
    alpha: Floats,
    last_alpha: Floats,
    change: Singles,
    classes: NDArray[np.uintp],
    gradient: Floats,
    target: Floats,
    steps: Floats,
    upper: Floats,
    order: NDArray[np.uintp],
    *totals: float,
) -> tuple[float, float, float, float, float]:
    """Minimise over each of those examples' entries in turn, and return the ``totals`` with theirs added.

    With a ``matrix``, ``change`` is that of the gradient. With features in CSR format it is that of the classes' weight
    vectors, and two sums for each class make up for the centring, which would make the features dense.
    Unsigned indices cannot wrap around, which lets the loops use SIMD.
    """
    own_sum, wrong_gap, own_gap, own_violation, agreement = totals
    size, n_classes, dense = np.uintp(base.shape[0]), np.uintp(base.shape[1]), matrix.shape[0] > 0
    imbalance, mean_scores, moved, moments = alpha[-4], alpha[-3], alpha[-2], alpha[-1]
    for i in order:
        label, least, greatest, outside = np.uintp(labels[i]), np.inf, -np.inf, False
        for u in range(n_classes):
            if dense:
                value = np.float64(change[u, i])
            else:
                product = np.float32(0)
                for k in range(starts[i], starts[i + np.uintp(1)]):
                    product += values[k] * change[u, columns[k]]
                value = product - row_means[i] * moved[u] - moments[u]
            bound, stiffness = (costs[i], curvatures[i]) if u == label else (0.0, 0.0)
            gradient[u] = value = value + base[i, u] + mean_scores[u] + stiffness * alpha[i, u]
            greatest, least = max(greatest, value), min(least, value if alpha[i, u] < bound else np.inf)
            outside |= alpha[i, u] > bound
        own_sum += alpha[i, label]
        # The example is optimal if no entry has a greater gradient than a loose one.
        if greatest <= least and not outside:
            continue
        slack, shortfall = costs[i] - alpha[i, label], greatest - gradient[label]
        own_gap += min(abs(slack), shortfall / (2 * curvatures[i] + TINY)) * shortfall
        own_violation = max(own_violation, shortfall * (slack > 0))

        # Find its projected gradient step, among the entries that can move.
        count, step, own_step = np.uintp(0), 1 / diagonal[i], 1 / (diagonal[i] + curvatures[i])
        for u in range(n_classes):
            wrong_gap += abs(alpha[i, u]) * (greatest - gradient[u]) * (u != label)
            classes[count] = u
            upper[count], steps[count] = (costs[i], own_step) if u == label else (0.0, step)
            target[count] = alpha[i, u] - (gradient[u] - least) * steps[count]
            count += np.uintp((alpha[i, u] != 0) | (gradient[u] >= least) | (u == label) | outside)
        _project(count, target, steps, upper)

        # Take the step. Each changed entry adds the example's row to its class's row of ``change``.
        for j in range(count):
            u = classes[j]
            move = target[j] - alpha[i, u]
            if move == 0:
                continue
            alpha[i, u], factor = target[j], np.float32(penalty * move)
            agreement += move * (target[j] - last_alpha[i, u]) / steps[j]
            imbalance[u] += move
            mean_scores[u] += penalty * move
            if dense:
                for k in range(size):
                    change[u, k] += factor * matrix[i, k]
            else:
                for k in range(starts[i], starts[i + np.uintp(1)]):
                    change[u, columns[k]] += factor * values[k]
                moved[u] += factor
                moments[u] += factor * row_means[i]
    return own_sum, wrong_gap, own_gap, own_violation, agreement


@jit
def _project(count: np.uintp, target: Floats, steps: Floats, upper: Floats) -> None:
    """Replace the first ``count`` values of ``target`` by ``min(upper, target - level * steps)``, summing to zero.

    This is a projection on a shifted simplex. Michelot's method finds the level.
    """
    level, previous_loose = np.inf, -1
    for _ in range(count + np.uintp(1)):
        total = weight = 0.0
        n_loose = 0
        for j in range(count):
            below = target[j] - level * steps[j] < upper[j]
            total += target[j] if below else upper[j]
            weight += steps[j] if below else 0.0
            n_loose += below
        if n_loose == previous_loose or n_loose == 0:
            break
        level, previous_loose = total / weight, n_loose
    # The entry with the most slack takes the rounding error, so that an example at a corner is exactly there.
    total, most_slack, loosest = 0.0, -np.inf, np.uintp(0)
    for j in range(count):
        value = target[j] - level * steps[j]
        if upper[j] - value > most_slack:
            most_slack, loosest = upper[j] - value, np.uintp(j)
        target[j] = min(value, upper[j])
    target[loosest] = 0.0
    for j in range(count):
        total += target[j]
    target[loosest] = min(-total, upper[loosest])
