"""The interior-point variables of the hinge losses, and their part of a Newton step.

An array ``hinges`` has a column for each constraint and four positive rows. With the symbols of docs/robust-solver.md:

    SURPLUS     s       how far the margin is above 1
    SLACK       xi      how far it is below 1
    SHARE       a       the multiplier alpha as a share of the constraint's cost
    COMPLEMENT  1 - a   stored apart, since subtracting would lose its digits when a is near 1

On the central path SURPLUS * SHARE = SLACK * COMPLEMENT = mu. A step has the same layout.
"""

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats

SURPLUS, SLACK, SHARE, COMPLEMENT = range(4)
# The primal rows come first, and the multiplier of each is this many rows below it.
_PRIMAL_ROWS = 2
PRIMAL, DUAL = slice(_PRIMAL_ROWS), slice(_PRIMAL_ROWS, None)
# Shares whose weighted mean is above this count as being of full size. It is the middle of their range.
_FULL_SIZE_SHARE = 0.5


def at_equal_shares(share: float, count: int) -> Floats:
    """The variables of ``count`` constraints that each have a surplus and a slack of 1, and this share."""
    return np.repeat([[1.0], [1.0], [share], [1 - share]], count, axis=1)


def on_central_path(margins: Floats, mu: float) -> Floats:
    """The variables at which SURPLUS - SLACK = margin - 1 and both products are ``mu``."""
    excess = margins - 1
    # SURPLUS - mu and SLACK - mu differ by the excess, and their product is mu^2. Dividing for the smaller of the two
    # avoids cancellation.
    larger = (np.sqrt(excess**2 + 4 * mu**2) + np.abs(excess)) / 2
    smaller = mu**2 / larger
    primal = mu + np.where(excess > 0, [larger, smaller], [smaller, larger])
    return np.concatenate([primal, mu / primal])


def typical_share(shares: Floats) -> float:
    """The scale of the support vectors' shares: 1, unless the costs are far above the multipliers.

    The mean weighs each share by itself, so that the many shares near 0 do not count.
    """
    total = shares.sum()
    return min(1.0, float(shares @ shares / total) / _FULL_SIZE_SHARE) if total > 0 else 1.0


@jit
def share_sensitivities(hinges: Floats) -> Floats:
    """By how much each share falls in a Newton step as its margin rises by 1. Times the cost, this is D."""
    surplus, slack, share, complement = hinges[SURPLUS], hinges[SLACK], hinges[SHARE], hinges[COMPLEMENT]
    result = np.empty(len(share))
    for c in range(len(share)):
        result[c] = share[c] * complement[c] / (surplus[c] * complement[c] + slack[c] * share[c])
    return result


@jit
def corrector_terms(hinges: Floats, predictor: Floats, mu: float) -> Floats:
    """The surplus and slack that would give products of ``mu``, less the predictor's second-order terms."""
    result = np.empty((_PRIMAL_ROWS, hinges.shape[1]))
    for row in range(_PRIMAL_ROWS):
        dual, terms = hinges[row + _PRIMAL_ROWS], result[row]
        primal_step, dual_step = predictor[row], predictor[row + _PRIMAL_ROWS]
        for c in range(len(terms)):
            terms[c] = (mu - primal_step[c] * dual_step[c]) / dual[c]
    return result


@jit
def full_step(hinges: Floats, terms: Floats, share_step: Floats) -> Floats:
    """The step of all four rows that goes with a step in the shares. ``terms`` are ``corrector_terms``, or zeros."""
    result = np.empty(hinges.shape)
    for row in range(_PRIMAL_ROWS):
        primal, dual, term = hinges[row], hinges[row + _PRIMAL_ROWS], terms[row]
        primal_step, dual_step = result[row], result[row + _PRIMAL_ROWS]
        sign = 1.0 if row == SURPLUS else -1.0  # COMPLEMENT moves against SHARE.
        for c in range(len(term)):
            dual_step[c] = sign * share_step[c]
            primal_step[c] = term[c] - primal[c] * (1 + sign * share_step[c] / dual[c])
    return result


@jit
def inverse_max_step(values: Floats, steps: Floats) -> float:
    """The reciprocal of the longest step that keeps ``values`` positive; 0 if every step does."""
    inverse = 0.0
    for row in range(len(values)):
        for c in range(values.shape[1]):
            if steps[row, c] + inverse * values[row, c] < 0:
                inverse = -steps[row, c] / values[row, c]
    return inverse


@jit
def complementarity(hinges: Floats, costs: Floats) -> float:
    total = 0.0
    for c in range(len(costs)):
        total += costs[c] * (hinges[SURPLUS, c] * hinges[SHARE, c] + hinges[SLACK, c] * hinges[COMPLEMENT, c])
    return total


@jit
def loss(margins: Floats, costs: Floats) -> float:
    total = 0.0
    for c in range(len(costs)):
        total += costs[c] * max(1 - margins[c], 0.0)
    return total
