"""Block coordinate descent on a working set, with its projection and its stopping test.

The arguments are the attributes of ``WorkingSetQP`` that have the same names.
"""

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.loop_helpers import project_on_simplex, shuffle
from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.mkl.newton.layout import WorkingSetLayout
from marginbench.tasks._families.mkl.newton.numerics import TINY

# Nesterov's momentum grows from zero after this many epochs in a row that agree with it, up to the limit. It saves
# most of the epochs of an ill-conditioned problem. Without the limit, the random order's noise would build up.
_PLAIN_EPOCHS = 3
_MAX_MOMENTUM = 0.9
# The share of their usual step that the multipliers take. After a single epoch, the full step can make them cycle.
_MULTIPLIER_STEP = 0.5
# Applying a step costs far more than finding it, so skip one that gains less than this share of the last epoch's mean.
_MIN_GAIN_SHARE = 0.5


@jit
def coordinate_descent(
    layout: WorkingSetLayout,
    alpha: Floats,
    gradient: Floats,
    imbalance: Floats,
    shifts: Floats,
    flat_blocks: Floats,
    diagonal: Floats,
    upper: Floats,
    curvatures: Floats,
    penalty: float,
    own_sum_outside: float,
    accuracy: float,
    epochs: int,
) -> bool:
    """Minimise over one example's entries at a time, in random order, and say whether ``accuracy`` was reached.

    It updates ``alpha``, ``gradient``, ``imbalance`` and ``shifts`` in place.
    """
    classes, class_starts, row_starts = layout.classes, layout.class_starts, layout.row_starts
    example_starts, by_example = layout.example_starts, layout.by_example
    n_examples = len(example_starts) - 1
    order, step_sizes = np.arange(n_examples).astype(np.uintp), np.zeros(len(alpha))
    scratch = np.zeros((4, len(class_starts)))
    target, scales, bounds, new = scratch[0], scratch[1], scratch[2], scratch[3]
    for e in range(len(alpha)):
        step_sizes[e] = 1 / diagonal[e]
    seed, min_gain = 1, 0.0
    state = (alpha, gradient, imbalance, shifts)
    last_state, streak = (alpha.copy(), gradient.copy(), imbalance.copy(), shifts.copy()), 0
    for _ in range(epochs):
        # Go on in the direction of the last epoch. An example that so leaves its bounds returns with its own step.
        momentum = min(max(streak - _PLAIN_EPOCHS, 0) / (streak + _PLAIN_EPOCHS), _MAX_MOMENTUM)
        for part in range(len(state)):
            _extrapolate(state[part], last_state[part], momentum)
        epoch_start = alpha.copy()
        total_gain = 0.0
        seed = shuffle(order, seed)
        for r in order:
            first = example_starts[r]
            count = example_starts[np.intp(r) + 1] - first

            # Find its projected gradient step. The projection ignores a constant in the gradient, and removing one
            # first keeps more digits.
            base = gradient[by_example[first]]
            for j in range(count):
                e = by_example[first + j]
                target[j] = alpha[e] - (gradient[e] - base) * step_sizes[e]
                scales[j], bounds[j] = step_sizes[e], upper[e]
            project_on_simplex(count, target, scales, bounds, new)
            gain, outside = 0.0, False
            for j in range(count):
                outside |= alpha[by_example[first + j]] > bounds[j]
                gain += (new[j] - alpha[by_example[first + j]]) ** 2 * diagonal[by_example[first + j]]
            total_gain += gain
            if gain <= min_gain and not outside:
                continue

            # Take the step. Each changed entry adds one row of its class's block to the gradient.
            for j in range(count):
                e = by_example[first + j]
                change, u = new[j] - alpha[e], classes[e]
                if change != 0:
                    alpha[e] = new[j]
                    imbalance[u] += change
                    # Unsigned indices cannot wrap around, which lets the loop use SIMD.
                    class_start, row_start = np.uintp(class_starts[u]), np.uintp(row_starts[e])
                    for k in range(np.uintp(class_starts[u + 1] - class_starts[u])):
                        gradient[class_start + k] += change * flat_blocks[row_start + k]
        min_gain = _MIN_GAIN_SHARE * total_gain / n_examples

        # The momentum starts afresh when the steps have turned against it.
        agreement = 0.0
        for e in range(len(alpha)):
            agreement += (alpha[e] - epoch_start[e]) * (alpha[e] - last_state[0][e]) * diagonal[e]
        streak = streak + 1 if agreement >= 0 else 0

        # Update the Lagrange multipliers of the class sums.
        for u in range(len(imbalance)):
            shift = _MULTIPLIER_STEP * penalty * imbalance[u]
            shifts[u] += shift
            for e in range(class_starts[u], class_starts[u + 1]):
                gradient[e] += shift
        if relative_error(layout, alpha, gradient, imbalance, upper, curvatures, own_sum_outside) <= accuracy:
            return True
    return False


@jit
def _extrapolate(values: Floats, last: Floats, momentum: float) -> None:
    """Add to ``values`` that share of their change since ``last``, and keep them as they were in ``last``."""
    for e in range(len(values)):
        values[e], last[e] = values[e] + momentum * (values[e] - last[e]), values[e]


@jit
def relative_error(
    layout: WorkingSetLayout,
    alpha: Floats,
    gradient: Floats,
    imbalance: Floats,
    upper: Floats,
    curvatures: Floats,
    own_sum_outside: float,
) -> float:
    """The working set's relative gap, as ``selection.py`` estimates the whole SVM's, plus the classes' imbalance."""
    example_starts, by_example = layout.example_starts, layout.by_example
    own_sum, wrong_gap, own_gap, own_violation = own_sum_outside + TINY, 0.0, 0.0, 0.0
    for r in range(len(example_starts) - 1):
        greatest = -np.inf
        for m in range(example_starts[r], example_starts[r + 1]):
            greatest = max(greatest, gradient[by_example[m]])
        for m in range(example_starts[r], example_starts[r + 1]):
            e = by_example[m]
            slack, shortfall = upper[e] - alpha[e], greatest - gradient[e]
            if upper[e] == 0:
                wrong_gap += slack * shortfall
            else:
                own_sum += alpha[e]
                own_gap += min(slack, shortfall / (2 * curvatures[e] + TINY)) * shortfall
                own_violation = max(own_violation, shortfall * (slack > 0))
    for amount in imbalance:
        wrong_gap += abs(amount)
    return wrong_gap / own_sum + min(own_gap / own_sum, 2 * own_violation)


@jit
def project_examples(layout: WorkingSetLayout, vector: Floats, upper: Floats) -> Floats:
    """The point nearest to ``vector`` that is within the bounds and whose entries sum to zero for each example."""
    example_starts, by_example = layout.example_starts, layout.by_example
    out, scratch = np.zeros(len(vector)), np.zeros((4, len(layout.class_starts)))
    target, scales, bounds, new = scratch[0], scratch[1], scratch[2], scratch[3]
    for r in range(len(example_starts) - 1):
        first, count = example_starts[r], example_starts[r + 1] - example_starts[r]
        for j in range(count):
            target[j], scales[j], bounds[j] = vector[by_example[first + j]], 1.0, upper[by_example[first + j]]
        project_on_simplex(count, target, scales, bounds, new)
        for j in range(count):
            out[by_example[first + j]] = new[j]
    return out
