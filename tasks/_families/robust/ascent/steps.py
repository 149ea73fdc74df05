"""The compiled steps of dual coordinate ascent. "Coordinate ascent" in docs/robust-solver.md derives them.

Their indices are unsigned where it matters, which skips Numba's test for negative ones.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marginbench.tasks._common.jit import jit_reordering
from marginbench.tasks._common.loop_helpers import shuffle
from marginbench.tasks._common.types import Bools, Floats, Ints

Singles = NDArray[np.float32]

# The values below are empirical. The *violation* is the root mean square error of the margins that should move.
# On a kernel a step costs far more than a look at its margin, so it is skipped below this share of the violation.
_LEAST_KERNEL_STEP = 0.7
# A constraint whose multiplier rests at a bound is set aside when its margin is this many violations from 1.
_SHRINKING_WIDTH = 3.0
# The share of their usual step that the intercepts take after the first epoch, since the full step can make them cycle.
# It has halved after the second value's epochs, since a working set that cannot be balanced would drive them far off.
_INTERCEPT_STEP, _INTERCEPT_EPOCHS = 0.5, 10
# The momentum starts again when the squared errors are this many times their least, since it can make them diverge.
_MOST_ERROR_GROWTH = 3.0
# Keeps a divisor from being zero, and is too small to change any other value.
_TINY = 1e-300


class Remainders(NamedTuple):
    """The part of the working examples that their coordinates leave out. It has one of two forms, or is empty.

    Attributes:
        block: Their inner products.
        starts, columns, values: Sparse rows, as in a CSR matrix with ``width`` columns. The inner product of two
            examples is that of one's ``values[0]`` with the other's ``values[1]``.
    """

    width: int = 0
    block: Singles = np.zeros((0, 0), np.float32)
    starts: Ints = np.zeros(0, np.intp)
    columns: NDArray[np.uint32] = np.zeros(0, np.uint32)
    values: Singles = np.zeros((2, 0), np.float32)


class WorkingConstraints(NamedTuple):
    """The constraints of one round. Constraint c is that of example ``examples[c]`` against class ``rivals[c]``.

    Attributes:
        curvatures: The dual's along each constraint's multiplier, or a little more.
        labels, radii, costs, coordinates: Each example's.
        mix: The (K, K) matrix that takes the classes' sums of the remainders to their weights.
    """

    examples: Ints
    rivals: Ints
    curvatures: Floats
    labels: Ints
    radii: Floats
    costs: Floats
    coordinates: Floats
    mix: Singles


class AscentState(NamedTuple):
    """What follows from the multipliers. Pair (i, j), with i < j, has s_ij = -ball_radius * direction.

    Attributes:
        values: The one array that holds the next four fields.
        weights: The coordinates of W.
        directions: Those of each pair's u_ij, of norm at most 1. If no example has a radius, there is one row of zeros.
        ball_radii: Each pair's sum of radius times alpha.
        imbalance: Each class's alpha of its own examples, less the alpha against it.
        intercept: The augmented Lagrangian's multipliers. The model's intercepts add the penalty times ``imbalance``.
    """

    values: Floats
    weights: Floats
    directions: Floats
    ball_radii: Floats
    imbalance: Floats
    intercept: Floats


class RoundLimits(NamedTuple):
    """A round ends when the violation is ``goal_share`` of its first value, or when it has spent ``budget``."""

    goal_share: float
    budget: float
    visit_cost: float
    step_cost: float


def ascend(
    working: WorkingConstraints,
    remainders: Remainders,
    state: AscentState,
    alpha: Floats,
    penalty: float,
    limits: RoundLimits,
    seed: int,
) -> tuple[float, float]:
    """Visit the constraints in random order, epoch after epoch, and maximise over each multiplier in turn.

    It changes ``state`` and ``alpha``, and returns what it spent and the last violation.
    """
    # Each class's sum of the remainders, for this round's changes alone, so that its rounding shrinks as they do.
    table, old_table = np.zeros((2, len(state.weights), remainders.width), np.float32)
    earlier = np.zeros(len(alpha)), np.zeros(len(state.values)), old_table
    order, has_radii = np.arange(len(alpha), dtype=np.uintp), bool(working.radii.any())
    return _epochs(working, remainders, state, alpha, table, earlier, order, has_radii, penalty, limits, seed)


@jit_reordering
def _epochs(
    working: WorkingConstraints,
    remainders: Remainders,
    state: AscentState,
    alpha: Floats,
    table: Singles,
    earlier: tuple[Floats, Floats, Singles],
    order: NDArray[np.uintp],
    has_radii: bool,
    penalty: float,
    limits: RoundLimits,
    seed: int,
) -> tuple[float, float]:
    """``earlier`` has room for the variables as they were after the epoch before."""
    examples, rivals, curvatures, labels, radii, costs, coordinates, mix = working
    width, block, starts, columns, values = remainders
    variables, weights, directions, ball_radii, imbalance, intercept = state
    (old_alpha, old_variables, old_table), (goal_share, budget, visit_cost, step_cost) = earlier, limits
    classes, span = len(weights), np.uintp(weights.shape[1])
    spent, violation, goal, epochs, streak, calmest = 0.0, 0.0, -1.0, 0, 0, np.inf
    while violation > goal and spent < budget:
        # Nesterov's momentum. Without the s_ij the rest is linear in alpha, so only passing a bound costs a step.
        momentum = streak / (streak + 3)
        if has_radii:
            _add_pair_vectors(weights, directions, ball_radii, -1.0)
        for k in range(len(variables)):
            variables[k], old_variables[k] = variables[k] + momentum * (variables[k] - old_variables[k]), variables[k]
        for u in range(np.uintp(classes)):
            for q in range(np.uintp(width)):
                now = table[u, q]
                table[u, q], old_table[u, q] = now + np.float32(momentum) * (now - old_table[u, q]), now
        if has_radii:
            _add_pair_vectors(weights, directions, ball_radii, 1.0)

        seed = shuffle(order, seed)  # with momentum, any fixed order diverges, even among one example's constraints
        least = _LEAST_KERNEL_STEP * violation if len(block) else 0.0
        limit = _SHRINKING_WIDTH * violation if epochs else np.inf
        squared_errors, movable, kept, steps, progress = 0.0, 0, 0, 0, 0.0
        for clipping in (True, False):
            if has_radii and not clipping:
                turn_directions(weights, directions, ball_radii)
            for c in order:
                p, j = np.uintp(examples[c]), np.uintp(rivals[c])
                i, old, cost = np.uintp(labels[p]), alpha[c], costs[p]
                first, second, radius = (i, j, radii[p]) if i < j else (j, i, -radii[p])
                pair = np.uintp(
                    has_radii * (np.intp(first) * (2 * classes - np.intp(first) - 3) // 2 + np.intp(second) - 1)
                )
                if clipping:
                    old, old_alpha[c] = old + momentum * (old - old_alpha[c]), old
                    new = 0.0 if old < 0 else cost if old > cost else old
                else:
                    # The constraint's error: its margin at the worst point of the example's ball, less 1.
                    error, lead = intercept[i] - intercept[j] + penalty * (imbalance[i] - imbalance[j]), np.float32(0)
                    for s in range(span):
                        error += (weights[i, s] - weights[j, s]) * (coordinates[p, s] - radius * directions[pair, s])
                    if len(block) and not has_radii:
                        lead = table[i, p] - table[j, p]
                    elif len(block):
                        for u in range(np.uintp(classes)):
                            lead += (mix[i, u] - mix[j, u]) * table[u, p]
                    elif width:
                        for u in range(np.uintp(classes)):
                            factor = mix[i, u] - mix[j, u]
                            for k in range(np.uintp(starts[p]), np.uintp(starts[p + np.uintp(factor != 0)])):
                                lead += factor * values[0, k] * table[u, columns[k]]
                    error += lead - 1
                    new, order[kept] = old, c
                    kept += ((old > 0) | (error <= limit)) & ((old < cost) | (error >= -limit)) | (old != old_alpha[c])
                    if ((old > 0) | (error < 0)) & ((old < cost) | (error > 0)):
                        squared_errors, movable = squared_errors + error * error, movable + 1
                        if abs(error) > least:
                            new = old - error / curvatures[c]
                            new = 0.0 if new < 0 else cost if new > cost else new
                            progress += (new - old) * (new - old_alpha[c])
                alpha[c], change = new, new - old
                if change == 0:
                    continue

                steps, factor = steps + 1, np.float32(change)
                ball_radii[pair] += change * radii[p]
                imbalance[i] += change
                imbalance[j] -= change
                for s in range(span):
                    move = change * (coordinates[p, s] - radius * directions[pair, s])
                    weights[i, s] += move
                    weights[j, s] -= move
                if has_radii and not clipping:  # a stale direction makes fused classes oscillate
                    _turn(weights, directions, ball_radii[pair], first, second, pair)
                if len(block):
                    for q in range(np.uintp(width)):
                        value = factor * block[p, q]
                        table[i, q] += value
                        table[j, q] -= value
                elif width:
                    for k in range(np.uintp(starts[p]), np.uintp(starts[p + np.uintp(1)])):
                        value = factor * values[1, k]
                        table[i, columns[k]] += value
                        table[j, columns[k]] -= value

        for u in range(np.uintp(classes)):
            intercept[u] += _INTERCEPT_STEP / (1 + epochs / _INTERCEPT_EPOCHS) * penalty * imbalance[u]
        spent += (len(order) + 2 * len(directions)) * visit_cost + (steps + classes) * step_cost
        order, violation = order[:kept], (squared_errors / (movable + _TINY)) ** 0.5
        # The momentum also starts again when the steps turn against it.
        streak = streak + 1 if progress >= 0 and squared_errors <= _MOST_ERROR_GROWTH * calmest else 0
        calmest = calmest if streak > 1 and calmest < squared_errors else squared_errors
        goal, epochs = goal if epochs else goal_share * violation, epochs + 1
    return spent, violation


@jit_reordering
def _add_pair_vectors(weights: Floats, directions: Floats, ball_radii: Floats, sign: float) -> None:
    pair = np.uintp(0)
    for i in range(np.uintp(len(weights))):
        for j in range(i + np.uintp(1), np.uintp(len(weights))):
            for s in range(np.uintp(weights.shape[1] if ball_radii[pair] else 0)):
                move = sign * ball_radii[pair] * directions[pair, s]
                weights[i, s] -= move
                weights[j, s] += move
            pair += np.uintp(1)


@jit_reordering
def turn_directions(weights: Floats, directions: Floats, ball_radii: Floats) -> None:
    """Maximise over each pair's direction in turn."""
    pair = np.uintp(0)
    for i in range(np.uintp(len(weights))):
        for j in range(i + np.uintp(1), np.uintp(len(weights))):
            _turn(weights, directions, ball_radii[pair], np.uintp(i), np.uintp(j), pair)
            pair += np.uintp(1)


@jit_reordering
def _turn(weights: Floats, directions: Floats, ball_radius: float, i: np.uintp, j: np.uintp, pair: np.uintp) -> None:
    """The best direction is w_i - w_j as it would be without s_ij, over 2 * ball_radius, cut to a norm of at most 1."""
    span, square = np.uintp(weights.shape[1]), _TINY
    for s in range(span):
        free = weights[i, s] - weights[j, s] + 2 * ball_radius * directions[pair, s]
        square += free * free
    factor = 1 / (np.sqrt(square) if square > 4 * ball_radius * ball_radius else 2 * ball_radius)
    for s in range(span):
        new = factor * (weights[i, s] - weights[j, s] + 2 * ball_radius * directions[pair, s])
        move = ball_radius * (directions[pair, s] - new)
        directions[pair, s] = new
        weights[i, s] += move
        weights[j, s] -= move


@jit_reordering
def review_constraints(
    examples: tuple[Ints, Floats, Floats, Floats],
    model: tuple[Floats, Floats, Floats],
    near: float,
    movable: Bools,
    wanted: Bools,
) -> tuple[float, float]:
    """Mark the multipliers that would move, or whose margins are ``near`` that, and the examples that have any.

    ``examples`` holds their labels, radii, costs and alpha, and ``model`` its scores, its intercepts and the
    |w_i - w_j|. It returns the model's loss and its least margin.
    """
    (labels, radii, costs, alpha), (scores, intercept, distances) = examples, model
    loss, least = 0.0, np.inf
    for p in range(np.uintp(len(labels))):
        i, count = np.uintp(labels[p]), 0
        for j in range(np.uintp(len(intercept))):
            margin = scores[p, i] - scores[p, j] + intercept[i] - intercept[j] - radii[p] * distances[i, j]
            moves = ((alpha[p, j] > 0) | (margin < 1 + near)) & ((alpha[p, j] < costs[p]) | (margin > 1 - near))
            movable[p, j] = moves & (i != j)
            count += movable[p, j]
            loss += 0.0 if margin >= 1 or i == j else costs[p] * (1 - margin)
            least = margin if margin < least and i != j else least
        wanted[p] = count > 0
    return loss, least
