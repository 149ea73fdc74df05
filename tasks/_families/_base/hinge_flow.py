"""Minimising a sum of hinges over the intercepts, as a minimum-cost flow between the classes.

Changing the intercepts by x turns a hinge of class y against class j into max(x_y, x_j + shortfall) - x_y. So each
hinge is a choice between classes, and in the dual it places its weight on the class with the largest value. x is
optimal when every class holds as much weight as its own hinges have.

The method is successive shortest paths, with x as the potentials. It starts from x = 0, and takes about one path for
each hinge whose choice changes, so it is quick from intercepts that are nearly optimal.
"""

from typing import Any, NamedTuple

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats, Ints

# Weight below this share of the total is rounding error, such as `class_weight="balanced"` leaves between classes.
_ROUNDING = 1e-9
# A reduced cost below this share of its terms, which include the margin of 1, is rounding error.
_COST_ROUNDING = 1e-13
# The search gives up after this many rounds for each choice. A round has about a path for each hinge, and one is usual.
_MOST_ROUNDS = 20


class HingeFlow(NamedTuple):
    """An optimal ``change`` x, which is NaN if the search gave up, and the weight that is ``placed`` on each choice.

    Any x is optimal just if x_v - x_u <= limits[u, v] for all classes u and v.
    """

    change: Floats
    limits: Floats
    placed: Floats


def minimise_hinges(shortfalls: Floats, labels: Ints, weights: Floats, *, worst_only: bool) -> HingeFlow:
    """The flow of the examples' hinges: with ``worst_only`` each one's largest, and otherwise all of them.

    ``shortfalls`` holds 1 less each margin, shape (n, K), and 0 for an example's own class.
    """
    classes = shortfalls.shape[1]
    # The second bound leaves even the lightest example a part that counts.
    negligible = min(_ROUNDING * weights.sum(), weights.min() / (2 * classes))
    if not worst_only:
        return pair_flow(shortfalls, labels, weights.repeat(classes), negligible)
    choices = np.zeros(shortfalls.shape, dtype=np.intp) + np.arange(classes)
    return _flow(np.ascontiguousarray(shortfalls, dtype=np.float64), choices, labels, weights, classes, negligible)


def pair_flow(shortfalls: Floats, labels: Ints, weights: Floats, negligible: float) -> HingeFlow:
    """The flow of a hinge for each entry of ``shortfalls``, whose choices are its row's label and its column."""
    count, classes = shortfalls.shape
    values, choices = np.zeros((count, classes, 2)), np.empty((count, classes, 2), dtype=np.intp)
    values[..., 1], choices[..., 0], choices[..., 1] = shortfalls, labels[:, None], np.arange(classes)
    return _flow(values.reshape(-1, 2), choices.reshape(-1, 2), labels.repeat(classes), weights, classes, negligible)


def _flow(values: Floats, choices: Ints, owners: Ints, weights: Floats, classes: int, negligible: float) -> HingeFlow:
    """Hinge h belongs to ``owners[h]``, and chooses among the classes ``choices[h]``, which have ``values[h]``."""
    (count, width), change, placed = values.shape, np.zeros(classes), np.zeros(values.size)
    best, values, choices = np.arange(0, values.size, width) + values.argmax(axis=1), values.ravel(), choices.ravel()
    placed[best] = weights
    excess: Any = np.bincount(choices[best], weights, classes) - np.bincount(owners, weights, classes)
    for _ in range(_MOST_ROUNDS * width):
        filled = np.flatnonzero(placed > negligible)
        sources = np.empty(1 + len(filled) + count + classes, dtype=np.intp)
        sources[1 : 1 + len(filled)] = filled
        costs, links = np.empty(len(sources) * width), np.empty((len(sources) * width, 2), dtype=np.intp)
        heaps = np.zeros((classes, classes), dtype=np.intp), costs, links, sources, 1 + len(filled)
        path = np.empty(classes), np.empty((3, classes), dtype=np.intp)
        if _balance(values, choices, width, placed, float(negligible), excess, change, *heaps, *path):
            break
    else:
        change.fill(np.nan)
    return HingeFlow(change, costs[heaps[0]], placed.reshape(count, width))


@jit
def _balance(
    values: Floats,
    choices: Ints,
    width: int,
    placed: Floats,
    negligible: float,
    excess: Floats,
    change: Floats,
    roots: Ints,
    costs: Floats,
    links: Ints,
    sources: Ints,
    count: int,
    distance: Floats,
    path: Ints,
) -> bool:
    """Move weight from classes with an excess to those that lack some; False if that outgrows the arrays.

    The moves from class u to class v are a heap with the cheapest at ``roots[u, v]``. Move number s * width + b takes
    weight from the choice ``sources[s]`` to the same hinge's choice b. Number 0 stands for no move.
    """
    classes, listed, costs[0], links[0, 1] = excess.shape[0], 1, np.inf, 0
    for _ in range(sources.shape[0]):
        for s in range(listed, count):
            source, first = sources[s], sources[s] // width * width
            for b in range(width):
                move, target = s * width + b, first + b
                u, v = choices[source], choices[target]
                if u != v:
                    costs[move], links[move, 0], links[move, 1] = values[source] - values[target], 0, 0
                    roots[u, v] = _merge(costs, links, roots[u, v], move)
        listed, sink = count, _shortest_path(costs, roots, negligible, excess, change, distance, path)
        if sink < 0 or count + classes > sources.shape[0]:
            return sink < 0
        amount, v = -excess[sink], sink
        while path[0, v] >= 0:
            amount, v = min(amount, placed[sources[roots[path[0, v], v] // width]]), path[0, v]
        amount = min(amount, excess[v])
        excess[v] -= amount
        excess[sink] += amount
        while path[0, sink] >= 0:  # backwards, so that no move changes the heap of a step that is still to come
            u = path[0, sink]
            source = sources[roots[u, sink] // width]
            target = source - source % width + roots[u, sink] % width
            if placed[target] <= negligible:
                sources[count], count = target, count + 1
            placed[source] -= amount
            placed[target] += amount
            for v in range(classes):
                while roots[u, v] and placed[sources[roots[u, v] // width]] <= negligible:
                    roots[u, v] = _pop(costs, links, roots[u, v])
            sink = u
    return False


@jit
def _merge(costs: Floats, links: Ints, one: Any, other: Any) -> Any:
    """Merge two pairing heaps, in which a move links to its first child and its next sibling, and return the root."""
    if costs[other] < costs[one]:
        one, other = other, one
    if other:
        links[other, 1], links[one, 0] = links[one, 0], other
    return one


@jit
def _pop(costs: Floats, links: Ints, root: Any) -> Any:
    """Drop the root, and return the next. These heaps take Numba a second less to compile than ``heapq``'s."""
    child, pairs, root = links[root, 0], np.intp(0), np.intp(0)  # a plain 0 would have ``_merge`` compiled twice
    while child:
        sibling = links[child, 1]
        child, pair = links[sibling, 1], _merge(costs, links, child, sibling)
        links[pair, 1], pairs = pairs, pair
    while pairs:
        pairs, root = links[pairs, 1], _merge(costs, links, root, pairs)
    return root


@jit
def _shortest_path(
    costs: Floats, roots: Ints, negligible: float, excess: Floats, change: Floats, distance: Floats, path: Ints
) -> int:
    """The nearest class that lacks weight, from any with an excess, by Dijkstra's method; -1 if there is none.

    The rows of ``path`` get the class before each, its number of steps, and whether it is settled. ``change`` is raised
    so that every move along the path costs nothing. Of equally cheap paths it takes the one with the fewest steps, or
    a detour could carry a heavy weight in tiny parts.
    """
    classes = excess.shape[0]
    for u in range(classes):
        distance[u], path[0, u], path[1, u], path[2, u] = 0.0 if excess[u] > negligible else np.inf, -1, 0, 0
    while True:
        u, least, fewest = -1, np.inf, 0
        for v in range(classes):
            if not path[2, v] and (distance[v] < least or (distance[v] == least and path[1, v] < fewest)):
                u, least, fewest = v, distance[v], path[1, v]
        if u < 0:
            return -1
        if excess[u] < -negligible:
            for v in range(classes):
                change[v] += min(distance[v], least)
            return u
        path[2, u] = 1
        for v in range(classes):
            reduced = costs[roots[u, v]] + change[u] - change[v]
            through = least if reduced <= _COST_ROUNDING * (1 + change[u] + change[v]) else least + reduced
            if through < distance[v] or (through == distance[v] and fewest + 1 < path[1, v]):
                distance[v], path[0, v], path[1, v] = through, u, fewest + 1
