"""The interior-point variables of the hinge losses, and their part of a Newton step.

An array ``hinges`` has a column for each constraint and four positive rows. SURPLUS and SLACK are how far the margin
is above and below 1. SHARE is alpha as a share of the constraint's cost, and ROOM is 1 - SHARE, kept apart so that it
has its own digits. On the central path SURPLUS * SHARE = SLACK * ROOM = mu. A step has the same layout.
"""

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats

SURPLUS, SLACK, SHARE, ROOM = range(4)


def centred(margins: Floats, mu: float) -> Floats:
    """The point of the central path at these margins."""
    excess = margins - 1
    larger = (np.sqrt(excess**2 + 4 * mu**2) + np.abs(excess)) / 2
    smaller = mu**2 / larger
    primal = mu + np.where(excess > 0, [larger, smaller], [smaller, larger])
    return np.concatenate([primal, mu / primal])


@jit
def compliance(hinges: Floats) -> Floats:
    """By how much each share falls in a Newton step as its margin rises by 1."""
    surplus, slack, share, room = hinges[SURPLUS], hinges[SLACK], hinges[SHARE], hinges[ROOM]
    result = np.empty(len(share))
    for c in range(len(share)):
        result[c] = share[c] * room[c] / (surplus[c] * room[c] + slack[c] * share[c])
    return result


@jit
def aims(hinges: Floats, predictor: Floats, mu: float) -> Floats:
    """The surplus and slack that would give products of mu, less the predictor's second-order terms."""
    result = np.empty((2, hinges.shape[1]))
    for side in range(2):
        dual, primal_step, dual_step, aim = hinges[side + 2], predictor[side], predictor[side + 2], result[side]
        for c in range(len(aim)):
            aim[c] = (mu - primal_step[c] * dual_step[c]) / dual[c]
    return result


@jit
def step(hinges: Floats, aims: Floats, share_step: Floats) -> Floats:
    """The step of all four rows that goes with a step in the shares."""
    result = np.empty(hinges.shape)
    for side in range(2):
        primal, dual, aim, sign = hinges[side], hinges[side + 2], aims[side], 1.0 - 2 * side
        primal_step, dual_step = result[side], result[side + 2]
        for c in range(len(aim)):
            dual_step[c] = sign * share_step[c]
            primal_step[c] = aim[c] - primal[c] * (1 + sign * share_step[c] / dual[c])
    return result


@jit
def steepest_approach(values: Floats, steps: Floats) -> float:
    """The reciprocal of the longest step that keeps ``values`` positive; 0 if every step does."""
    steepest = 0.0
    for row in range(len(values)):
        for c in range(values.shape[1]):
            if steps[row, c] + steepest * values[row, c] < 0:
                steepest = -steps[row, c] / values[row, c]
    return steepest


@jit
def complementarity(hinges: Floats, costs: Floats) -> float:
    total = 0.0
    for c in range(len(costs)):
        total += costs[c] * (hinges[SURPLUS, c] * hinges[SHARE, c] + hinges[SLACK, c] * hinges[ROOM, c])
    return total


@jit
def loss(margins: Floats, costs: Floats) -> float:
    total = 0.0
    for c in range(len(costs)):
        total += costs[c] * max(1 - margins[c], 0.0)
    return total
