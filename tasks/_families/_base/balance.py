"""Balancing the flows between classes, which makes clipped multipliers dual feasible again.

Free intercepts require that the multipliers leaving each class equal those entering it. Scaling multipliers down keeps
them in their box, so the repair is a minimum-cost flow: what to take off each arc, at unit cost.
"""

from itertools import pairwise

import numpy as np

from marginbench.tasks._common.types import Bools, Floats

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
    """Use up the paths of one arc, which nearly always suffice, without searching for them."""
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
    """Take flow off the cheapest path from a class with a surplus to one with a deficit; False if there is none."""
    excess = kept.sum(axis=1) - kept.sum(axis=0)
    noise = _ROUNDING * kept.sum()
    sources = excess > len(kept) * noise
    if not sources.any():
        return False
    # A step from i to j either gives back flow already taken off the arc (j, i), or takes flow off (i, j).
    removed = (flows - kept).T
    cost = np.where(removed > 0, -1.0, np.where(kept > 0, 1.0, np.inf))
    path = _shortest_path(cost, sources, excess < -noise)
    if not path:
        return False
    steps = list(pairwise(path))
    room = [removed[i, j] if cost[i, j] < 0 else kept[i, j] for i, j in steps]
    amount = min(excess[path[0]], -excess[path[-1]], *room)
    for i, j in steps:
        if cost[i, j] > 0:
            kept[i, j] -= amount
        else:
            kept[j, i] = flows[j, i] if amount == removed[i, j] else kept[j, i] + amount
    return True


def _shortest_path(cost: Floats, sources: Bools, sinks: Bools) -> list[int]:
    """Bellman and Ford's cheapest path from any source to any sink; empty if there is none."""
    distance = np.where(sources, 0.0, np.inf)
    previous = np.full(len(cost), -1)
    for _ in cost:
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
