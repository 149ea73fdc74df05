"""Minimising a sum of hinges over the intercepts, as a minimum-cost flow between the classes.

Changing the intercepts by x turns example p's hinge against class j into max(x_y, x_j + shortfall_pj) - x_y, where y is
its class. So each hinge is a choice between classes, and in the dual it places its example's weight on the class with
the largest value. x is optimal when every class holds as much weight as the hinges of its own examples have placed.

The method is successive shortest paths, with x as the potentials. It starts from x = 0, and takes about one path for
each hinge whose choice changes, so it is quick from intercepts that are nearly optimal.
"""

from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats, Ints

# Weight below this share of the total is rounding error, such as `class_weight="balanced"` leaves between classes.
_ROUNDING = 1e-9
# A reduced cost below this share of its terms, which include the margin of 1, is rounding error.
_COST_ROUNDING = 1e-13
# The search gives up after this many paths for each example and class. About one is the most that it needs.
_MOST_PATHS = 20

# For each pair (u, v), at index u * K + v: the examples with weight that can move from u to v, the cheapest first.
_Heaps = list[list[tuple[float, int]]]


class _Flow(NamedTuple):
    """The hinges, and where their weight is placed.

    Attributes:
        shortfalls: Shape (n, K), with 0 for an example's own class.
        worst_only: Whether an example has one hinge that chooses among all classes, and not one for each other class.
        placed: Each example's weight on each class. Unless ``worst_only``, the own class holds the rest of each hinge.
        costs: The cost of the cheapest move from class u to class v, which is infinite if nothing can move.
        negligible: So little weight counts as none.
    """

    shortfalls: Floats
    labels: Ints
    weights: Floats
    worst_only: bool
    placed: Floats
    costs: Floats
    negligible: float


def minimise_hinges(shortfalls: Floats, labels: Ints, weights: Floats, *, worst_only: bool) -> tuple[Floats, Floats]:
    """One optimal change x of the intercepts, and limits such that x is optimal just if x_v - x_u <= limits[u, v].

    ``shortfalls`` holds 1 less each margin, shape (n, K), and 0 for an example's own class. With ``worst_only``, an
    example is charged for its largest hinge, and otherwise for all of them. x is NaN if the search gives up.
    """
    classes = shortfalls.shape[1]
    # The arrays are copied to one type each, so that Numba compiles once.
    flow = _Flow(
        shortfalls=np.ascontiguousarray(shortfalls, dtype=np.float64),
        labels=np.array(labels, dtype=np.intp),
        weights=np.array(weights, dtype=np.float64),
        worst_only=worst_only,
        placed=np.zeros(shortfalls.shape),
        costs=np.full((classes, classes), np.inf),
        # The second bound leaves even the lightest example a part that counts.
        negligible=float(min(_ROUNDING * weights.sum(), weights.min() / (2 * classes))),
    )
    change = np.zeros(classes)
    _balance(flow, change)
    return change, flow.costs


@jit
def _balance(flow: _Flow, change: Floats) -> None:
    """Move weight from classes with an excess to those that lack some, and keep ``change`` in step."""
    classes = len(change)
    # Numba learns the type of an empty list from an element.
    heaps = [[(0.0, 0)][:0] for _ in range(classes * classes)]
    excess, previous = np.zeros(classes), np.zeros(classes, np.intp)
    _place_on_best_classes(flow, heaps, excess)
    for _ in range(_MOST_PATHS * flow.placed.size):
        sink = _shortest_path(flow, excess, change, previous)
        if sink < 0:
            return
        amount, source = -excess[sink], sink
        while previous[source] >= 0:
            u, v = previous[source], source
            amount, source = min(amount, _movable(flow, heaps[u * classes + v][0][1], u, v)), u
        amount = min(amount, excess[source])
        excess[source] -= amount
        excess[sink] += amount
        # Backwards, so that no move changes the heap of a step that is still to come.
        while sink != source:
            _move(flow, heaps, previous[sink], sink, amount)
            sink = previous[sink]
    change.fill(np.nan)


@jit
def _place_on_best_classes(flow: _Flow, heaps: _Heaps, excess: Floats) -> None:
    """Make each hinge's choice at x = 0, list the moves that it allows, and add up each class's excess."""
    shortfalls, classes = flow.shortfalls, len(excess)
    for p in range(len(shortfalls)):
        label, weight = flow.labels[p], flow.weights[p]
        best = shortfalls[p].argmax()
        for j in range(classes):
            if j == best if flow.worst_only else shortfalls[p, j] > 0:
                flow.placed[p, j] = weight
                excess[j] += weight
                excess[label] -= weight
            u, v = (best, j) if flow.worst_only else (j, label) if shortfalls[p, j] > 0 else (label, j)
            if u != v:
                cost = shortfalls[p, u] - shortfalls[p, v]
                heappush(heaps[u * classes + v], (cost, p))
                flow.costs[u, v] = min(flow.costs[u, v], cost)


@jit
def _shortest_path(flow: _Flow, excess: Floats, change: Floats, previous: Ints) -> int:
    """The nearest class that lacks weight, from any with an excess, by Dijkstra's method; -1 if there is none.

    It writes the path to ``previous``, and raises ``change`` so that every move along the path costs nothing. Of
    equally cheap paths it takes the one with the fewest steps, or a detour could carry a heavy weight in tiny parts.
    """
    classes = len(excess)
    distance, steps, settled = np.empty(classes), np.zeros(classes, np.intp), np.zeros(classes, np.bool_)
    for u in range(classes):
        distance[u], previous[u] = 0.0 if excess[u] > flow.negligible else np.inf, -1
    while True:
        u, least, fewest = -1, np.inf, 0
        for v in range(classes):
            if not settled[v] and (distance[v], steps[v]) < (least, fewest):
                u, least, fewest = v, distance[v], steps[v]
        if u < 0:
            return -1
        if excess[u] < -flow.negligible:
            for v in range(classes):
                change[v] += min(distance[v], least)
            return u
        settled[u] = True
        for v in range(classes):
            reduced = flow.costs[u, v] + change[u] - change[v]
            through = least if reduced <= _COST_ROUNDING * (1 + change[u] + change[v]) else least + reduced
            if (through, fewest + 1) < (distance[v], steps[v]):
                distance[v], steps[v], previous[v] = through, fewest + 1, u


@jit
def _movable(flow: _Flow, p: int, u: int, v: int) -> float:
    """How much of example p's weight can move from class u to class v."""
    if flow.worst_only or u != flow.labels[p]:
        return flow.placed[p, u]
    return flow.weights[p] - flow.placed[p, v]


@jit
def _move(flow: _Flow, heaps: _Heaps, u: int, v: int, amount: float) -> None:
    """Move weight of the cheapest example from class u to class v, and bring the heaps and the costs up to date."""
    classes = len(flow.costs)
    p = heaps[u * classes + v][0][1]
    listed = _movable(flow, p, v, u) > flow.negligible
    flow.placed[p, u] -= amount
    flow.placed[p, v] += amount
    for j in range(classes):
        if not listed and j != v and (flow.worst_only or j == u):
            cost = flow.shortfalls[p, v] - flow.shortfalls[p, j]
            heappush(heaps[v * classes + j], (cost, p))
            flow.costs[v, j] = min(flow.costs[v, j], cost)
        if flow.worst_only or j == v:
            heap = heaps[u * classes + j]
            while heap and _movable(flow, heap[0][1], u, j) <= flow.negligible:
                heappop(heap)
            flow.costs[u, j] = heap[0][0] if heap else np.inf
