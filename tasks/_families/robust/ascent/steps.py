"""The compiled steps of dual coordinate ascent. "Coordinate ascent" in docs/robust-solver.md derives them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marginbench.tasks._common.jit import jit, jit_reordering
from marginbench.tasks._common.loop_helpers import shuffle
from marginbench.tasks._common.types import Floats, Ints

Singles = NDArray[np.float32]

# The values below are empirical. The *violation* is the root mean square error of the margins that should move.
# On a kernel a step costs far more than a look at its margin, so it is skipped below this share of the violation.
_LEAST_KERNEL_STEP = 0.7
# A constraint whose multiplier rests at a bound is set aside when its margin is this many violations from 1.
_SHRINKING_WIDTH = 3.0
# The share of their usual step that the intercepts take after an epoch. The full step can make them cycle.
_INTERCEPT_STEP = 0.5
# The pairs' directions are updated after this many steps for each pair. Stale ones make fused classes oscillate.
_STEPS_PER_PAIR = 4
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
    columns: Ints = np.zeros(0, np.intp)
    values: Singles = np.zeros((2, 0), np.float32)


class WorkingConstraints(NamedTuple):
    """The constraints of one round. Constraint c is that of example ``examples[c]`` against class ``rivals[c]``.

    Attributes:
        labels, radii, costs, coordinates: Each example's.
        curvatures: The dual's along each constraint's multiplier, or a little more.
        pairs: Each two classes' position among the pairs, shape (K, K).
        mix: The (K, K) matrix that takes the classes' sums of ``block``'s remainders to their weights; empty for I.
    """

    examples: Ints
    rivals: Ints
    curvatures: Floats
    labels: Ints
    radii: Floats
    costs: Floats
    coordinates: Floats
    pairs: Ints
    mix: Singles


class AscentState(NamedTuple):
    """What follows from the multipliers. Pair (i, j), with i < j, has s_ij = -ball_radius * direction.

    Attributes:
        weights: The coordinates of W.
        directions: Those of each pair's u_ij, of norm at most 1.
        ball_radii: Each pair's sum of radius times alpha.
        imbalance: Each class's alpha of its own examples, less the alpha against it.
        intercept: The augmented Lagrangian's multipliers. The model's intercepts add the penalty times ``imbalance``.
    """

    weights: Floats
    directions: Floats
    ball_radii: Floats
    imbalance: Floats
    intercept: Floats


@jit_reordering
def ascend(
    working: WorkingConstraints,
    remainders: Remainders,
    state: AscentState,
    alpha: Floats,
    penalty: float,
    goal_share: float,
    visit_cost: float,
    step_cost: float,
    budget: float,
    seed: int,
    tune,
) -> tuple[float, float]:
    """Visit the constraints in random order, epoch after epoch, and maximise over each multiplier in turn.

    It changes ``state`` and ``alpha``, until the violation falls to ``goal_share`` of its first value or the budget is
    spent. It returns what it spent, and the last violation.
    """
    examples, rivals, curvatures, labels, radii, costs, coordinates, pairs, mix = working
    width, block, starts, columns, values = remainders
    weights, directions, ball_radii, imbalance, intercept = state
    # Unsigned indices skip Numba's test for negative ones.
    classes, span, order = np.uintp(len(weights)), np.uintp(weights.shape[1]), np.arange(len(alpha)).view(np.uintp)
    # Each class's sum of the remainders, for this round's changes alone, so its rounding shrinks as they do.
    table = np.zeros((len(weights), width), np.float32)
    # Each variable at the end of the epoch before.
    old_alpha, old_table, old_imbalance = alpha.copy(), table.copy(), imbalance.copy()
    old_weights, old_directions, old_radii = weights.copy(), directions.copy(), ball_radii.copy()
    _add_pair_vectors(old_weights, directions, ball_radii, -1.0)
    has_radii, calmest = radii.any(), np.inf
    spent, violation, goal, streak = 0.0, 0.0, -1.0, 0
    while violation > goal and spent < budget:
        # Nesterov's momentum. The rest is linear in alpha, so only a multiplier that passes a bound costs a step.
        momentum = streak / (streak + 3)
        _add_pair_vectors(weights, directions, ball_radii, -1.0)
        _extrapolate(weights.ravel(), old_weights.ravel(), momentum)
        _extrapolate(directions.ravel(), old_directions.ravel(), momentum * tune[0])
        _extrapolate(ball_radii, old_radii, momentum)
        _extrapolate(imbalance, old_imbalance, momentum)
        _extrapolate(table.ravel(), old_table.ravel(), momentum)
        _add_pair_vectors(weights, directions, ball_radii, 1.0)

        seed = shuffle(order, seed)
        least = tune[2] * violation if len(block) else 0.0
        limit = _SHRINKING_WIDTH * violation if goal >= 0 else np.inf
        squared_errors, movable, kept, steps, next_turn, progress = 0.0, 0, 0, 0, 0, 0.0
        for clipping in (True, False):
            for c in order:
                p, j = np.uintp(examples[c]), np.uintp(rivals[c])
                i, old, cost = np.uintp(labels[p]), alpha[c], costs[p]
                pair, radius = np.uintp(pairs[i, j]), radii[p] if i < j else -radii[p]
                if clipping:
                    old, old_alpha[c] = old + momentum * (old - old_alpha[c]), old
                    new = min(max(old, 0.0), cost)
                else:
                    if steps >= next_turn and has_radii:
                        turn_directions(weights, directions, ball_radii, False)
                        next_turn = steps + int(tune[4] * len(directions))
                    # The constraint's error: its margin at the worst point of the example's ball, less 1.
                    error, lead = intercept[i] - intercept[j] + penalty * (imbalance[i] - imbalance[j]) - 1, np.float32(0)
                    for s in range(span):
                        error += (weights[i, s] - weights[j, s]) * (coordinates[p, s] - radius * directions[pair, s])
                    if len(mix):
                        for u in range(classes):
                            lead += (mix[i, u] - mix[j, u]) * table[u, p]
                    elif len(block):
                        lead = table[i, p] - table[j, p]
                    elif width:
                        for k in range(np.uintp(starts[p]), np.uintp(starts[p + np.uintp(1)])):
                            lead += values[0, k] * (table[i, np.uintp(columns[k])] - table[j, np.uintp(columns[k])])
                    error += lead
                    new, order[kept] = old, c
                    kept += ((old > 0) | (error <= limit)) & ((old < cost) | (error >= -limit)) | (old != old_alpha[c])
                    if ((old > 0) | (error < 0)) & ((old < cost) | (error > 0)):
                        squared_errors, movable = squared_errors + error**2, movable + 1
                        if abs(error) > least:
                            new = min(max(old - tune[5] * error / curvatures[c], 0.0), cost)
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
                if tune[6] and not clipping and radius:
                    lo, hi, ball_radius, square = min(i, j), max(i, j), max(ball_radii[pair], 0.0), 0.0
                    for s in range(span):
                        square += (weights[lo, s] - weights[hi, s] + 2 * ball_radius * directions[pair, s]) ** 2
                    scale = 1 / max(np.sqrt(square), 2 * ball_radius, _TINY)
                    for s in range(span):
                        turned = scale * (weights[lo, s] - weights[hi, s] + 2 * ball_radius * directions[pair, s])
                        move = ball_radius * (directions[pair, s] - turned)
                        directions[pair, s] = turned
                        weights[lo, s] += move
                        weights[hi, s] -= move
                if len(block):
                    for q in range(np.uintp(width)):
                        value = factor * block[p, q]
                        table[i, q] += value
                        table[j, q] -= value
                elif width:
                    for k in range(np.uintp(starts[p]), np.uintp(starts[p + np.uintp(1)])):
                        value = factor * values[1, k]
                        table[i, np.uintp(columns[k])] += value
                        table[j, np.uintp(columns[k])] -= value

        for u in range(classes):
            intercept[u] += tune[3] * penalty * imbalance[u]
        spent += (len(order) + 2 * len(directions)) * visit_cost + (steps + len(weights)) * step_cost
        order, violation = order[:kept], np.sqrt(squared_errors / max(movable, 1))
        streak = streak + 1 if progress >= 0 and squared_errors <= tune[1] * calmest else 0  # the momentum starts again when the steps turn against it
        calmest = min(calmest, squared_errors) if streak > 1 else squared_errors
        if goal < 0:
            goal = goal_share * violation
    return spent, violation


@jit
def _extrapolate(values: NDArray[np.floating], old: NDArray[np.floating], momentum: float) -> None:
    for k in range(len(values)):
        values[k], old[k] = values[k] + momentum * (values[k] - old[k]), values[k]


@jit
def _add_pair_vectors(weights: Floats, directions: Floats, ball_radii: Floats, sign: float) -> None:
    pair = 0
    for i in range(len(weights)):
        for j in range(i + 1, len(weights)):
            if ball_radii[pair]:
                factor, direction, first, second = sign * ball_radii[pair], directions[pair], weights[i], weights[j]
                for s in range(len(direction)):
                    first[s] -= factor * direction[s]
                    second[s] += factor * direction[s]
            pair += 1


@jit_reordering
def turn_directions(weights: Floats, directions: Floats, ball_radii: Floats, unused_too: bool) -> None:
    """Maximise over each pair's direction in turn. A pair with no multipliers is left out, unless ``unused_too``."""
    pair, width = np.uintp(0), np.uintp(weights.shape[1])
    for i in range(np.uintp(len(weights))):
        for j in range(i + np.uintp(1), np.uintp(len(weights))):
            ball_radius = max(ball_radii[pair], 0.0)
            if ball_radius > 0 or unused_too:
                # The new direction is w_i - w_j as it would be without this pair's s_ij, over 2 * ball_radius, and
                # shortened to a norm of at most 1.
                square = 0.0
                for s in range(width):
                    square += (weights[i, s] - weights[j, s] + 2 * ball_radius * directions[pair, s]) ** 2
                factor = 1 / max(np.sqrt(square), 2 * ball_radius, _TINY)
                for s in range(width):
                    new = factor * (weights[i, s] - weights[j, s] + 2 * ball_radius * directions[pair, s])
                    move = ball_radius * (directions[pair, s] - new)
                    directions[pair, s] = new
                    weights[i, s] += move
                    weights[j, s] -= move
            pair += np.uintp(1)
