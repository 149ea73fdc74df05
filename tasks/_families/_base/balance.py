"""Balancing the flows between classes, which makes clipped multipliers dual feasible again.

Treat the multiplier of an example of class i against class j as a flow along the arc from i to j. Because the
intercepts are free, a dual feasible point has as much flow leaving each class as entering it. Multipliers stay within
their bounds when they are scaled down, so the repair only removes flow. Removing the least is a minimum-cost flow
problem, in which each unit taken off an arc costs 1.

A class's *excess* is its flow out minus its flow in. A *source* has a positive excess, and a *sink* a negative one.
"""

from itertools import pairwise

import numpy as np

from marginbench.tasks._common.types import Bools, Floats

# An excess below this share of the total flow is rounding error. Without it the search would chase such errors.
_ROUNDING = 4 * np.finfo(float).eps


def balancing_factors(flows: Floats) -> Floats:
    """Factors in [0, 1] that give ``flows * factors`` equal row and column sums, removing the least total flow.

    ``flows`` is (K, K), finite and non-negative. The method is successive shortest paths.
    """
    kept = _cut_direct_arcs(flows)
    while _cut_shortest_path(flows, kept):
        pass
    return np.minimum(np.divide(kept, flows, out=np.ones_like(kept), where=flows > 0), 1.0)


def _cut_direct_arcs(flows: Floats) -> Floats:
    """The flows that remain after reducing each arc that goes straight from a source to a sink.

    This nearly always balances the classes, and it needs no search for paths.
    """
    excess = (flows.sum(axis=1) - flows.sum(axis=0)).tolist()
    kept = flows.tolist()
    sinks = [j for j, value in enumerate(excess) if value < 0]
    for i, row in enumerate(kept):
        for j in sinks:
            amount = min(excess[i], -excess[j], row[j])
            if amount > 0:
                row[j] -= amount
                excess[i] -= amount
                excess[j] += amount
    return np.array(kept, dtype=float)


def _cut_shortest_path(flows: Floats, kept: Floats) -> bool:
    """Reduce ``kept``, in place, along the cheapest path from a source to a sink. False if there is no such path."""
    excess = kept.sum(axis=1) - kept.sum(axis=0)
    noise = _ROUNDING * kept.sum()
    # A source must exceed the rounding of all classes together, so that some class is clearly a sink.
    sources = excess > len(kept) * noise
    if not sources.any():
        return False
    # A step from i to j either restores flow that was taken off the arc (j, i), at a cost of -1, or takes flow off the
    # arc (i, j), at a cost of 1.
    removed = (flows - kept).T
    cost = np.where(removed > 0, -1.0, np.where(kept > 0, 1.0, np.inf))
    path = _shortest_path(cost, sources, excess < -noise)
    if not path:
        return False
    steps = list(pairwise(path))
    capacities = [removed[i, j] if cost[i, j] < 0 else kept[i, j] for i, j in steps]
    amount = min(excess[path[0]], -excess[path[-1]], *capacities)
    for i, j in steps:
        if cost[i, j] > 0:
            kept[i, j] -= amount
        else:
            # An arc that is restored in full gets its exact flow, so that no rounding error is left to restore.
            kept[j, i] = flows[j, i] if amount == removed[i, j] else kept[j, i] + amount
    return True


def _shortest_path(cost: Floats, sources: Bools, sinks: Bools) -> list[int]:
    """The cheapest path from any source to any sink, by the Bellman-Ford method; empty if there is none."""
    distance = np.where(sources, 0.0, np.inf)
    previous = np.full(len(cost), -1)
    for _ in range(len(cost)):
        through = distance[:, None] + cost
        best = through.min(axis=0)
        shorter = best < distance
        if not shorter.any():
            break
        previous[shorter] = through.argmin(axis=0)[shorter]
        distance[shorter] = best[shorter]
    distance[~sinks] = np.inf
    if distance.min() == np.inf:
        return []
    path = [int(distance.argmin())]
    while previous[path[-1]] >= 0:
        path.append(int(previous[path[-1]]))
    return path[::-1]
