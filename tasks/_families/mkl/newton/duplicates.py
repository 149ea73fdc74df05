"""Steps on pairs of examples that are alike, or nearly so, but have different labels.

The two can gain together at no cost in the regulariser, so at the optimum one has reached its bound C. Coordinate
descent moves one example at a time, and would take a number of epochs in proportion to C.
"""

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.mkl.newton.layout import WorkingSetLayout
from marginbench.tasks._families.mkl.newton.numerics import TINY

# Two examples are duplicates if their squared distance is below this share of the Hessian's diagonal.
_DUPLICATE_SHARE = 1e-6


@jit
def step_duplicates(
    layout: WorkingSetLayout, alpha: Floats, gradient: Floats, flat_blocks: Floats, upper: Floats
) -> None:
    """Minimise along each such pair's joint direction, updating ``alpha`` and ``gradient`` in place.

    Each of the two gains in its own class what it loses in the other's, so no sum of an example or a class changes.
    The arguments are the attributes of ``WorkingSetQP`` that have the same names.
    """
    classes, class_starts, row_starts = layout.classes, layout.class_starts, layout.row_starts
    example_starts, by_example = layout.example_starts, layout.by_example
    examples, diagonal = np.empty(len(alpha), np.intp), np.empty(len(alpha))
    for r in range(len(example_starts) - 1):
        for m in range(example_starts[r], example_starts[r + 1]):
            e = by_example[m]
            examples[e], diagonal[e] = r, flat_blocks[row_starts[e] + e - class_starts[classes[e]]]
    for correct in range(len(alpha)):
        if not 0 <= alpha[correct] < upper[correct]:
            continue
        first = class_starts[classes[correct]]
        for wrong in range(first, class_starts[classes[correct] + 1]):
            distance = diagonal[correct] + diagonal[wrong] - 2 * flat_blocks[row_starts[correct] + wrong - first]
            if distance > _DUPLICATE_SHARE * diagonal[correct] or upper[wrong] > 0:
                continue
            # The same two examples in the other's class, if the working set has both entries.
            other_correct = other_wrong = -1
            for m in range(example_starts[examples[wrong]], example_starts[examples[wrong] + 1]):
                if upper[by_example[m]] > 0:
                    other_correct = by_example[m]
            for m in range(example_starts[examples[correct]], example_starts[examples[correct] + 1]):
                if other_correct >= 0 and classes[by_example[m]] == classes[other_correct]:
                    other_wrong = by_example[m]
            if other_wrong < 0:
                continue
            between = flat_blocks[row_starts[other_correct] + other_wrong - class_starts[classes[other_correct]]]
            curvature = distance + diagonal[other_correct] + diagonal[other_wrong] - 2 * between
            descent = gradient[wrong] + gradient[other_wrong] - gradient[correct] - gradient[other_correct]
            room = min(upper[correct] - alpha[correct], upper[other_correct] - alpha[other_correct])
            step = min(descent / max(curvature, TINY), room)
            if step > 0:
                _transfer(layout, alpha, gradient, flat_blocks, upper, correct, wrong, step)
                _transfer(layout, alpha, gradient, flat_blocks, upper, other_correct, other_wrong, step)


@jit
def _transfer(
    layout: WorkingSetLayout,
    alpha: Floats,
    gradient: Floats,
    flat_blocks: Floats,
    upper: Floats,
    gaining: int,
    losing: int,
    amount: float,
) -> None:
    """Move ``amount`` between two entries of one class."""
    alpha[gaining] = min(alpha[gaining] + amount, upper[gaining])
    alpha[losing] -= amount
    u, row_starts = layout.classes[gaining], layout.row_starts
    first = layout.class_starts[u]
    for k in range(layout.class_starts[u + 1] - first):
        gradient[first + k] += amount * (flat_blocks[row_starts[gaining] + k] - flat_blocks[row_starts[losing] + k])
