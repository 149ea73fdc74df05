"""Making each class's entries sum to zero, by a small move that keeps each example's sum."""

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.mkl.newton.layout import WorkingSetLayout, arrange, movable_entries
from marginbench.tasks._families.mkl.newton.subproblem import WorkingSetQP

# The class sums that may remain, as a share of the own entries' sum. It is a tenth of what ``iterate.py`` accepts.
_BALANCE_TOLERANCE = 1e-11
# A Laplacian has a zero pivot for each connected part of its graph. A ridge of this share of the trace stands in for
# it, and the least ridge serves a graph with no edges.
_RIDGE_SHARE = 1e-13
_MIN_RIDGE = 1e-100


def balanced_alpha(qp: WorkingSetQP) -> Floats | None:
    """Alpha after the least move, weighted by the entries' slack, that balances the classes; None if that fails."""
    alpha = qp.alpha.copy()
    return alpha if _balance(qp.layout, alpha, qp.upper, qp.imbalance, qp.own_sum_outside) else None


def balance_table(alpha: Floats, upper: Floats) -> bool:
    """The same for all of alpha, shape (n, K), in place. It says whether it succeeded."""
    rows, _, layout = arrange(movable_entries(alpha, upper))
    return _balance_table(layout, rows, alpha, upper)


@jit
def _balance_table(layout: WorkingSetLayout, rows: Ints, alpha: Floats, upper: Floats) -> bool:
    imbalance, own_sum_outside = np.zeros(alpha.shape[1]), 0.0
    for i in range(len(alpha)):
        for u in range(alpha.shape[1]):
            imbalance[u] += alpha[i, u]
            own_sum_outside += alpha[i, u] * (alpha[i, u] == upper[i, u])
    entries, bounds = np.empty(len(rows)), np.empty(len(rows))
    for e, u in enumerate(layout.classes):
        entries[e], bounds[e] = alpha[rows[e], u], upper[rows[e], u]
    balanced = _balance(layout, entries, bounds, imbalance, own_sum_outside)
    for e, u in enumerate(layout.classes):
        alpha[rows[e], u] = entries[e]
    return balanced


@jit
def _balance(layout: WorkingSetLayout, alpha: Floats, upper: Floats, imbalance: Floats, own_sum_outside: float) -> bool:
    slack, change, own_sum = np.empty(len(alpha)), np.zeros((len(alpha), 1)), own_sum_outside
    for e in range(len(alpha)):
        slack[e] = upper[e] - alpha[e]
        own_sum += max(alpha[e], 0.0)
    balanced = cancel_class_sums(layout, slack, change, imbalance) <= _BALANCE_TOLERANCE * own_sum
    for e in range(len(alpha)):
        balanced &= change[e, 0] <= slack[e]
        alpha[e] = min(alpha[e] + change[e, 0], upper[e])
    return balanced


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
    shares = np.zeros(len(classes))  # of each entry in its example's weight
    for r in range(len(example_starts) - 1):
        total = 0.0
        for m in range(example_starts[r], example_starts[r + 1]):
            total += weights[by_example[m]]
        for m in range(example_starts[r], example_starts[r + 1] if total > 0 else 0):
            e = by_example[m]
            shares[e] = weights[e] / total
            for other in range(example_starts[r], example_starts[r + 1]):
                edge = shares[e] * weights[by_example[other]] * (other != m)
                laplacian[classes[e], classes[e]] += edge
                laplacian[classes[e], classes[by_example[other]]] -= edge
    for e, u in enumerate(classes):
        for k in range(n_columns):
            sums[u, k] += vectors[e, k]

    potentials = np.zeros((n_classes, n_columns))
    for u in range(n_classes):
        for k in range(n_columns):
            potentials[u, k] = sums[u, k] = sums[u, k] + imbalance[u]
    _solve_laplacian(laplacian, potentials)

    for r in range(len(example_starts) - 1):
        for m in range(example_starts[r], example_starts[r + 1]):
            e = np.uintp(by_example[m])
            for other in range(example_starts[r], m):
                f = np.uintp(by_example[other])
                edge, u, v = shares[e] * weights[f], np.uintp(classes[e]), np.uintp(classes[f])
                for k in range(np.uintp(n_columns)):
                    flow = edge * (potentials[u, k] - potentials[v, k])
                    vectors[e, k] -= flow
                    vectors[f, k] += flow
                    sums[u, k] -= flow
                    sums[v, k] += flow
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
