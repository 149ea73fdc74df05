"""The order in which a working set's entries and Hessian blocks are stored."""

from typing import NamedTuple

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Bools, Floats, Ints


class WorkingSetLayout(NamedTuple):
    """Index arrays with which compiled code finds a working set's entries, which are sorted by class.

    Attributes:
        classes: Each entry's class.
        class_starts: Class u has the entries from ``class_starts[u]`` up to ``class_starts[u + 1]``.
        row_starts: Where each entry's row of its class's block begins in the flat array of blocks.
        example_starts: The r-th example has the entries ``by_example[example_starts[r] : example_starts[r + 1]]``.
        by_example: The entries' indices, sorted by example.
    """

    classes: Ints
    class_starts: Ints
    row_starts: Ints
    example_starts: Ints
    by_example: Ints


@jit
def arrange(chosen: Bools) -> tuple[Ints, Ints, WorkingSetLayout]:
    """For the entries ``chosen`` (n, K): each one's example, the examples that have any, and their layout."""
    n_examples, n_classes = chosen.shape
    class_starts, next_entry = np.zeros(n_classes + 1, np.intp), np.zeros(n_classes, np.intp)
    for u in range(n_classes):
        next_entry[u] = class_starts[u + 1] = class_starts[u]
        for i in range(n_examples):
            class_starts[u + 1] += chosen[i, u]

    size = class_starts[n_classes]
    rows, classes, by_example = np.zeros(size, np.intp), np.zeros(size, np.intp), np.zeros(size, np.intp)
    examples, example_starts = np.zeros(n_examples, np.intp), np.zeros(n_examples + 1, np.intp)
    filled = used = 0
    for i in range(n_examples):
        for u in range(n_classes):
            if chosen[i, u]:
                e = next_entry[u]
                rows[e], classes[e], by_example[filled] = i, u, e
                next_entry[u] += 1
                filled += 1
        if filled > example_starts[used]:
            examples[used], example_starts[used + 1] = i, filled
            used += 1

    row_starts = np.zeros(size, np.intp)
    for e in range(1, size):
        row_starts[e] = row_starts[e - 1] + class_starts[classes[e - 1] + 1] - class_starts[classes[e - 1]]
    layout = WorkingSetLayout(classes, class_starts, row_starts, example_starts[: used + 1], by_example)
    return rows, examples[:used], layout


@jit
def movable_entries(alpha: Floats, upper: Floats) -> Bools:
    """The loose entries of the free examples. An example's only loose entry cannot move, since its sum is fixed."""
    movable = np.empty(alpha.shape, np.bool_)
    for i in range(len(alpha)):
        n_loose = 0
        for u in range(alpha.shape[1]):
            n_loose += alpha[i, u] < upper[i, u]
        for u in range(alpha.shape[1]):
            movable[i, u] = (n_loose > 1) & (alpha[i, u] < upper[i, u])
    return movable
