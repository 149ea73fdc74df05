"""Balancing the flows between classes, which makes clipped multipliers dual feasible again.

Treat the multiplier of an example of class i against class j as a flow along the arc from i to j. Because the
intercepts are free, a dual feasible point has as much flow leaving each class as entering it. Multipliers stay within
their bounds when they are scaled down, so the repair only removes flow. Keeping the most is the dual of minimising a
hinge for each arc, with a shortfall of 1 and the arc's flow as its weight.
"""

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families._base.hinge_flow import pair_flow

_EPS = float(np.finfo(float).eps)
# A difference below this share of the total flow, for each class, is rounding error.
_ROUNDING = 8 * _EPS
# Each pass balances to the rounding of what it was given, so more are needed only where it removes nearly all.
_MOST_PASSES = 40


def balancing_factors(flows: Floats) -> Floats:
    """Factors in [0, 1] that give the (K, K) ``flows``, all finite and not negative, equal row and column sums."""
    kept, classes = flows, len(flows)
    for _ in range(_MOST_PASSES):
        total = kept.sum()
        if np.abs(kept.sum(axis=0) - kept.sum(axis=1)).max() <= _ROUNDING * classes * total:
            return np.minimum(np.divide(kept, flows, out=np.ones(flows.shape), where=flows > 0), 1.0)
        flow = pair_flow(np.ones(flows.shape), np.arange(classes), kept.ravel(), _EPS * total / classes)
        kept = flow.placed[:, 1].reshape(flows.shape)
    return np.zeros(flows.shape)
