"""Making each class's entries sum to zero, by a small move that keeps each example's sum."""

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.mkl.newton.layout import WorkingSetLayout
from marginbench.tasks._families.mkl.newton.subproblem import WorkingSetQP

# The class sums that may remain, as a share of the own entries' sum. It is a tenth of what ``iterate.py`` accepts.
_BALANCE_TOLERANCE = 1e-11
# A Laplacian has a zero pivot for each connected part of its graph. A ridge of this share of the trace stands in for
# it, and the least ridge serves a graph with no edges.
_RIDGE_SHARE = 1e-13
_MIN_RIDGE = 1e-100


def balanced_alpha(qp: WorkingSetQP) -> Floats | None:
    """Alpha after the least move, weighted by the entries' slack, that balances the classes; None if that fails."""
    slack, column = qp.upper - qp.alpha, np.zeros((len(qp.alpha), 1))
    remainder = cancel_class_sums(qp.layout, slack, column, qp.imbalance)
    change = column.ravel()
    own_sum = qp.own_sum_outside + np.abs(qp.alpha).sum() / 2
    if not (remainder <= _BALANCE_TOLERANCE * own_sum and (change <= slack).all()):
        return None
    return np.minimum(qp.alpha + change, qp.upper)


@jit
def cancel_class_sums(layout: WorkingSetLayout, weights: Floats, vectors: Floats, imbalance: Floats) -> float:
    """Change each column of ``vectors`` in place, so that its class sums plus ``imbalance`` are zero.

    The change keeps each example's sum, and is the least in the norm ``sum(change^2 / weights)``. Take the classes as
    the nodes of a graph, in which each example joins the classes of its entries. One system in the graph's Laplacian
    gives each class a potential, and along each edge flows its weight times the difference of the potentials.

    Returns the largest sum that remains, which can be large only if the graph is not connected.
    """
    classes, example_starts, by_example = layout.classes, layout.example_starts, layout.by_example
    n_classes, n_columns = len(imbalance), vectors.shape[1]
    laplacian, sums = np.zeros((n_classes, n_classes)), np.zeros((n_classes, n_columns))
    totals = np.zeros(len(example_starts))
    for r in range(len(example_starts) - 1):
        for m in range(example_starts[r], example_starts[r + 1]):
            totals[r] += weights[by_example[m]]
        for m in range(example_starts[r], example_starts[r + 1]):
            e = by_example[m]
            for k in range(n_columns):
                sums[classes[e], k] += vectors[e, k]
            for other in range(example_starts[r], example_starts[r + 1]):
                if other != m and weights[e] > 0:
                    edge = weights[e] * weights[by_example[other]] / totals[r]
                    laplacian[classes[e], classes[e]] += edge
                    laplacian[classes[e], classes[by_example[other]]] -= edge

    potentials = np.zeros((n_classes, n_columns))
    for u in range(n_classes):
        for k in range(n_columns):
            potentials[u, k] = sums[u, k] = sums[u, k] + imbalance[u]
    _solve_laplacian(laplacian, potentials)

    for r in range(len(example_starts) - 1):
        for m in range(example_starts[r], example_starts[r + 1]):
            e = by_example[m]
            for other in range(example_starts[r], example_starts[r + 1] if weights[e] > 0 else 0):
                edge = weights[e] * weights[by_example[other]] / totals[r]
                u, v = classes[e], classes[by_example[other]]
                for k in range(n_columns):
                    flow = edge * (potentials[u, k] - potentials[v, k])
                    vectors[e, k] -= flow
                    sums[u, k] -= flow
    remainder = 0.0
    for amount in sums.ravel():
        remainder = max(remainder, abs(amount))
    return remainder


@jit
def _solve_laplacian(matrix: Floats, vectors: Floats) -> None:
    """Replace each column of ``vectors`` by its solution, by Gaussian elimination, which overwrites ``matrix``."""
    count, ridge = len(matrix), _MIN_RIDGE
    for u in range(count):
        ridge += _RIDGE_SHARE * matrix[u, u]
    for u in range(count):
        matrix[u, u] += ridge
        for v in range(u + 1, count):
            factor = matrix[v, u] / matrix[u, u]
            for w in range(u + 1, count):
                matrix[v, w] -= factor * matrix[u, w]
            for k in range(vectors.shape[1]):
                vectors[v, k] -= factor * vectors[u, k]
    for u in range(count - 1, -1, -1):
        for k in range(vectors.shape[1]):
            for v in range(u + 1, count):
                vectors[u, k] -= matrix[u, v] * vectors[v, k]
            vectors[u, k] /= matrix[u, u]
