"""The compiled steps of dual coordinate ascent. "Coordinate ascent" in docs/robust-solver.md derives them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marginbench.tasks._common.jit import jit, jit_reordering
from marginbench.tasks._common.loop_helpers import prefetch, shuffle
from marginbench.tasks._common.types import Floats, Ints

# The five values below are empirical.
# Each step goes this much further than the exact maximiser. As in successive over-relaxation, that saves epochs.
_OVER_RELAXATION = 1.4
# The augmented Lagrangian's penalty on the classes' imbalance, beside features of unit mean square norm. A larger one
# balances the classes sooner, but couples all the multipliers of a class.
_PENALTY = 0.05
# The share of their usual step that the intercepts take after an epoch. The full step can make them cycle.
_INTERCEPT_STEP = 0.5
# A constraint whose multiplier is at a bound is set aside when its margin is this many typical violations from 1.
_SHRINKING_WIDTH = 3.0
# The pairs' directions are updated after this many steps for each pair. Stale ones make fused classes oscillate.
_STEPS_PER_PAIR = 4
# A design with more values than this does not stay in the processor's cache, and is loaded this many examples ahead.
_CACHED_VALUES, _PREFETCH_DISTANCE = 200_000, 4
_VALUES_PER_CACHE_LINE = 8
# Keeps a divisor from being zero, and is too small to change any other value.
_TINY = 1e-300


class AscentData(NamedTuple):
    """The fields of ``StandardForm``, and what follows from them.

    Attributes:
        squares: Each example's |z|^2 + rho^2.
        pairs: Each two classes' position among the pairs, shape (K, K).
        has_radii: Whether any radius is positive. If not, the pairs' directions play no part.
    """

    design: Floats
    labels: Ints
    radii: Floats
    costs: Floats
    squares: Floats
    pairs: Ints
    has_radii: bool


class AscentState(NamedTuple):
    """The variables, which the steps change in place. Pair (i, j), with i < j, has s_ij = -ball_radius * direction.

    Attributes:
        alpha: The multipliers, shape (n, K).
        directions: Each pair's u_ij, of norm at most 1.
        ball_radii: Each pair's sum of radius times alpha.
        weights: The W that these give.
        imbalance: Each class's alpha of its own examples, less the alpha against it.
        intercept: The augmented Lagrangian's estimate of the intercepts.
        rivals, n_rivals: Example p's constraints that are still visited are against ``rivals[p, : n_rivals[p]]``.
    """

    alpha: Floats
    directions: Floats
    ball_radii: Floats
    weights: Floats
    imbalance: Floats
    intercept: Floats
    rivals: NDArray[np.int32]
    n_rivals: Ints


@jit_reordering
def ascend(data: AscentData, state: AscentState, epochs: int, violation: float, seed: int) -> tuple[int, float]:
    """Visit the examples in random order, ``epochs`` times, and maximise over each of their multipliers in turn.

    ``violation`` is the root mean square of the margins' errors in the epoch before. The result is the number of
    constraints that were visited, and the last epoch's violation.
    """
    design, labels, radii, costs, squares, pairs, has_radii = data
    alpha, directions, ball_radii, weights, imbalance, intercept, rivals, n_rivals = state
    # Unsigned indices skip Numba's test for negative ones.
    examples, width = np.flatnonzero(n_rivals).astype(np.uintp), np.uintp(weights.shape[1])
    visits = 0
    for _ in range(epochs):
        seed = shuffle(examples, seed)
        remaining, steps, squared_errors, limit = 0, 0, 0.0, _SHRINKING_WIDTH * violation
        next_turn = _STEPS_PER_PAIR * len(directions)
        for position, p in enumerate(examples):
            if design.size > _CACHED_VALUES:
                _prefetch_example(data, state, examples[min(position + _PREFETCH_DISTANCE, len(examples) - 1)])
            i, step_size = np.uintp(labels[p]), _OVER_RELAXATION / (2 * (squares[p] + _PENALTY))
            kept = 0
            for slot in range(n_rivals[p]):
                # The constraint's error: its margin at the worst point of the example's ball, less 1.
                j = np.uintp(rivals[p, slot])
                pair, radius = np.uintp(pairs[i, j] * has_radii), radii[p] if i < j else -radii[p]
                error = intercept[i] - intercept[j] - 1
                for s in range(width):
                    error += (weights[i, s] - weights[j, s]) * (design[p, s] - radius * directions[pair, s])
                old = alpha[p, j]
                rivals[p, kept] = j
                kept += ((old > 0) | (error <= limit)) & ((old < costs[p]) | (error >= -limit))

                new = min(max(old - step_size * error, 0.0), costs[p])
                if new != old:
                    change = new - old
                    alpha[p, j] = new
                    ball_radii[pair] += radii[p] * change
                    for s in range(width):
                        move = change * (design[p, s] - radius * directions[pair, s])
                        weights[i, s] += move
                        weights[j, s] -= move
                    imbalance[i] += change
                    imbalance[j] -= change
                    intercept[i] += _PENALTY * change
                    intercept[j] -= _PENALTY * change
                    steps, squared_errors = steps + 1, squared_errors + error**2
            visits += n_rivals[p]
            n_rivals[p] = kept
            examples[remaining] = p
            remaining += kept > 0
            if has_radii and steps >= next_turn:
                turn_directions(weights, directions, ball_radii, False)
                next_turn = steps + _STEPS_PER_PAIR * len(directions)
        examples = examples[:remaining]
        if has_radii:
            turn_directions(weights, directions, ball_radii, False)
        for u in range(len(intercept)):
            intercept[u] += _INTERCEPT_STEP * _PENALTY * imbalance[u]
        violation = np.sqrt(squared_errors / max(steps, 1))
    return visits, violation


@jit
def _prefetch_example(data: AscentData, state: AscentState, p: int) -> None:
    """Start loading an example from memory. In a random order, waiting for that takes longer than its steps."""
    for s in range(0, data.design.shape[1], _VALUES_PER_CACHE_LINE):
        prefetch(data.design, np.intp(p) * data.design.shape[1] + s)
    prefetch(state.alpha, np.intp(p) * state.alpha.shape[1])
    prefetch(state.rivals, np.intp(p) * state.rivals.shape[1])
    prefetch(state.n_rivals, p)
    prefetch(data.labels, p)
    prefetch(data.radii, p)
    prefetch(data.costs, p)
    prefetch(data.squares, p)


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


@jit
def review_constraints(data: AscentData, state: AscentState, scores: Floats, distances: Floats) -> float:
    """List as rivals the constraints whose multipliers would move, of all, and return the model's loss.

    ``scores`` has shape (n, K), and ``distances`` holds the |w_i - w_j|.
    """
    labels, radii, costs = data.labels, data.radii, data.costs
    alpha, rivals, n_rivals = state.alpha, state.rivals, state.n_rivals
    loss = 0.0
    for p in range(np.uintp(len(labels))):
        i, count, hinges = np.uintp(labels[p]), 0, 0.0
        for j in range(np.uintp(len(distances))):
            error = scores[p, i] - scores[p, j] - radii[p] * distances[i, j] - 1 if i != j else 0.0
            hinges += max(-error, 0.0)
            rivals[p, count] = j
            count += ((alpha[p, j] > 0) | (error < 0)) & ((alpha[p, j] < costs[p]) | (error > 0))
        n_rivals[p] = count
        loss += costs[p] * hinges
    return loss
