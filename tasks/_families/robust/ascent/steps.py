"""The compiled steps of dual coordinate ascent. "Coordinate ascent" in docs/robust-solver.md derives them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marginbench.tasks._common.jit import jit, jit_reordering
from marginbench.tasks._common.loop_helpers import shuffle
from marginbench.tasks._common.types import Floats, Ints

Singles = NDArray[np.float32]

# The values below are empirical. The *violation* is the root mean square error of the margins that should move.
# A round ends when the violation has fallen to this share of its first value.
_ROUND_GOAL = 0.15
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

# The kinds of ``StepRows``.
KERNEL, DENSE, SPARSE = range(3)


class StepRows(NamedTuple):
    """The working examples in the form in which a step adds one to its two classes.

    Attributes:
        values: A row for each example, of its kernel values with the others or of its features. Sparse features are
            in one row, with ``starts`` and ``columns`` as in a CSR matrix.
        width: The number of columns.
    """

    kind: int
    values: Singles
    width: int
    starts: Ints = np.zeros(0, np.intp)
    columns: Ints = np.zeros(0, np.intp)


class WorkingConstraints(NamedTuple):
    """The constraints of one round. Constraint c is that of example ``examples[c]`` against class ``rivals[c]``.

    Attributes:
        leads: Each constraint's lead in score at the start of the round, by the sums v alone, less 1.
        labels, radii, costs: Each example's.
        squares: Each example's squared distance from the centre, plus its squared radius and the penalty.
        leans: Each example's inner product with the centre, less half the centre's with itself.
        coordinates: Each example's position in the span of the sums v.
        penalty: The augmented Lagrangian's.
    """

    examples: Ints
    rivals: Ints
    leads: Floats
    labels: Ints
    radii: Floats
    costs: Floats
    squares: Floats
    leans: Floats
    coordinates: Floats
    penalty: float


class PairState(NamedTuple):
    """The vectors s_ij = -ball_radius * direction, in coordinates of the span of the sums v.

    Attributes:
        directions: Each pair's u_ij = -u_ji, of norm at most 1, at [i, j] for i < j.
        ball_radii: Each pair's sum of radius times alpha, at [i, j] for i < j.
        sums: Each class's v.
        shifts: What the s_ij add to each class's weights, so that w = v + shift.
    """

    directions: Floats
    ball_radii: Floats
    sums: Floats
    shifts: Floats


@jit_reordering
def ascend(
    rows: StepRows,
    working: WorkingConstraints,
    pairs: PairState,
    alpha: Floats,
    intercept: Floats,
    imbalance: Floats,
    visit_cost: float,
    step_cost: float,
    budget: float,
    seed: int,
) -> tuple[float, float]:
    """Visit the constraints in random order, epoch after epoch, and maximise over each multiplier in turn.

    It changes ``pairs``, ``alpha`` and ``intercept``, and returns the cost that it spent and the last violation.
    """
    directions, ball_radii, sums, shifts = pairs
    classes, span = sums.shape
    # The round's changes to each class: its sum of rows; and its imbalance and offset. Only changes are held in
    # single precision, so their rounding shrinks as the ascent converges.
    table, totals = np.zeros((classes, rows.width), np.float32), np.zeros((classes, 2))
    # Each variable at the end of the epoch before.
    old_alpha, old_table, old_totals = alpha.copy(), table.copy(), totals.copy()
    old_radii, old_sums = ball_radii.copy(), sums.copy()
    order = np.empty(len(alpha), np.uintp)  # unsigned indices skip Numba's test for negative ones
    for c in range(len(order)):
        order[c] = c
    spent, violation, goal, streak = 0.0, 0.0, -1.0, 0
    while violation > goal and spent < budget:
        # Nesterov's momentum. All else is linear in alpha, so only a multiplier that passes a bound costs a step.
        momentum, steps = streak / (streak + 3), 0
        _extrapolate(table, old_table, np.float32(momentum))
        _extrapolate(totals, old_totals, momentum)
        _extrapolate(ball_radii, old_radii, momentum)
        _extrapolate(sums, old_sums, momentum)
        for c in order:
            wanted = alpha[c] + momentum * (alpha[c] - old_alpha[c])
            old_alpha[c], alpha[c] = alpha[c], min(max(wanted, 0.0), working.costs[working.examples[c]])
            if alpha[c] != wanted:
                _step(rows, working, pairs, table, totals, c, alpha[c] - wanted)
                steps += 1
        if span:
            turn_directions(directions, ball_radii, sums, shifts, False)

        seed = shuffle(order, seed)
        least = _LEAST_KERNEL_STEP * violation if rows.kind == KERNEL else 0.0
        limit = _SHRINKING_WIDTH * violation if goal >= 0 else np.inf
        squared_errors, movable, kept, progress = 0.0, 0, 0, 0.0
        next_turn = steps + _STEPS_PER_PAIR * classes * classes // 2
        for c in order:
            p, j = np.uintp(working.examples[c]), np.uintp(working.rivals[c])
            i = np.uintp(working.labels[p])
            # The constraint's error: its margin at the worst point of the example's ball, less 1.
            error = working.leads[c] + intercept[i] - intercept[j] + _lead(rows, table, p, i, j)
            error += totals[i, 1] - totals[j, 1] - working.leans[p] * (totals[i, 0] - totals[j, 0])
            curvature, radius = working.squares[p], working.radii[p] if i < j else -working.radii[p]
            for s in range(np.uintp(span)):
                shift, move = shifts[i, s] - shifts[j, s], radius * directions[min(i, j), max(i, j), s]
                error += shift * working.coordinates[p, s] - move * (sums[i, s] - sums[j, s] + shift)
                curvature -= 2 * move * working.coordinates[p, s]

            old, cost = alpha[c], working.costs[p]
            order[kept] = c
            kept += ((old > 0) | (error <= limit)) & ((old < cost) | (error >= -limit)) | (old != old_alpha[c])
            if ((old > 0) | (error < 0)) & ((old < cost) | (error > 0)):
                squared_errors, movable = squared_errors + error**2, movable + 1
                if abs(error) > least:
                    alpha[c] = min(max(old - error / (2 * max(curvature, working.penalty)), 0.0), cost)
                    _step(rows, working, pairs, table, totals, c, alpha[c] - old)
                    steps, progress = steps + 1, progress + (alpha[c] - old) * (alpha[c] - old_alpha[c])
                    if span and steps >= next_turn:
                        turn_directions(directions, ball_radii, sums, shifts, False)
                        next_turn = steps + _STEPS_PER_PAIR * classes * classes // 2

        for u in range(classes):
            intercept[u] += _INTERCEPT_STEP * working.penalty * (imbalance[u] + totals[u, 0])
        spent += (len(order) + classes * classes) * visit_cost + (steps + classes) * step_cost
        order, violation = order[:kept], np.sqrt(squared_errors / max(movable, 1))
        streak = streak + 1 if progress >= 0 else 0  # the momentum starts again when the steps turn against it
        if goal < 0:
            goal = _ROUND_GOAL * violation
    for u in range(classes):
        intercept[u] += working.penalty * totals[u, 0]
    return spent, violation


@jit_reordering
def _lead(rows: StepRows, table: Singles, p: np.uintp, i: np.uintp, j: np.uintp) -> np.float32:
    """What the round's steps have added to example p's score for class i, less that for class j."""
    lead = np.float32(0)
    if rows.kind == KERNEL:
        lead = table[i, p] - table[j, p]
    elif rows.kind == DENSE:
        for s in range(np.uintp(rows.width)):
            lead += rows.values[p, s] * (table[i, s] - table[j, s])
    else:
        for k in range(np.uintp(rows.starts[p]), np.uintp(rows.starts[p + np.uintp(1)])):
            s = np.uintp(rows.columns[k])
            lead += rows.values[0, k] * (table[i, s] - table[j, s])
    return lead


@jit
def _step(
    rows: StepRows,
    working: WorkingConstraints,
    pairs: PairState,
    table: Singles,
    totals: Floats,
    c: np.uintp,
    change: float,
) -> None:
    """Follow a change in constraint c's multiplier in all that depends on it."""
    p, j = np.uintp(working.examples[c]), np.uintp(working.rivals[c])
    i, factor = np.uintp(working.labels[p]), np.float32(change)
    if rows.kind == SPARSE:
        for k in range(np.uintp(rows.starts[p]), np.uintp(rows.starts[p + np.uintp(1)])):
            s, value = np.uintp(rows.columns[k]), factor * rows.values[0, k]
            table[i, s] += value
            table[j, s] -= value
    else:
        for s in range(np.uintp(rows.width)):
            value = factor * rows.values[p, s]
            table[i, s] += value
            table[j, s] -= value
    for column, value in enumerate((change, change * (working.penalty - working.leans[p]))):
        totals[i, column] += value
        totals[j, column] -= value
    pairs.ball_radii[min(i, j), max(i, j)] += change * working.radii[p]
    radius = working.radii[p] if i < j else -working.radii[p]
    for s in range(np.uintp(pairs.sums.shape[1])):
        position, move = change * working.coordinates[p, s], change * radius * pairs.directions[min(i, j), max(i, j), s]
        pairs.sums[i, s] += position
        pairs.sums[j, s] -= position
        pairs.shifts[i, s] -= move
        pairs.shifts[j, s] += move


@jit
def _extrapolate(values: NDArray[np.floating], old: NDArray[np.floating], momentum: float | np.float32) -> None:
    for i in range(np.uintp(len(values))):
        for j in range(np.uintp(values.shape[1])):
            values[i, j], old[i, j] = values[i, j] + momentum * (values[i, j] - old[i, j]), values[i, j]


@jit_reordering
def turn_directions(directions: Floats, ball_radii: Floats, sums: Floats, shifts: Floats, unused_too: bool) -> None:
    """Maximise over each pair's direction in turn. A pair with no multipliers is left out, unless ``unused_too``."""
    classes, span = np.uintp(len(sums)), np.uintp(sums.shape[1])
    for i in range(classes):
        for s in range(span):
            shifts[i, s] = 0.0
    for i in range(classes):
        for j in range(i + np.uintp(1), classes):
            for s in range(span if ball_radii[i, j] else np.uintp(0)):
                shifts[i, s] -= ball_radii[i, j] * directions[i, j, s]
                shifts[j, s] += ball_radii[i, j] * directions[i, j, s]
    free = np.empty(span)
    for i in range(classes):
        for j in range(i + np.uintp(1), classes):
            ball_radius = ball_radii[i, j]
            if ball_radius > 0 or unused_too:
                # The new direction is w_i - w_j as it would be without this pair's s_ij, over 2 * ball_radius, and
                # shortened to a norm of at most 1.
                square = 0.0
                for s in range(span):
                    free[s] = (
                        sums[i, s] - sums[j, s] + shifts[i, s] - shifts[j, s] + 2 * ball_radius * directions[i, j, s]
                    )
                    square += free[s] ** 2
                factor = 1 / max(np.sqrt(square), 2 * ball_radius, _TINY)
                for s in range(span):
                    move = ball_radius * (directions[i, j, s] - factor * free[s])
                    directions[i, j, s] = factor * free[s]
                    shifts[i, s] += move
                    shifts[j, s] -= move
