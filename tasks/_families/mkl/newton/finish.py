"""Minimising over a working set: coordinate descent, then Newton's method where that crawls (low rank, a large C)."""

import numpy as np

from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.mkl.newton.face import Face, balanced
from marginbench.tasks._families.mkl.newton.subproblem import Subproblem

_TYPICAL_STEPS = 80
_MAX_EPOCHS = 5000
_MAX_ROUNDS = 60
_MAX_STEPS = 25
_PATIENCE = 8


def minimise(part: Subproblem, accuracy: float) -> bool:
    """Minimise to ``accuracy`` with balanced classes, and say whether that took Newton's method.

    Coordinate descent goes on while its rate promises to be the cheaper. Costs are counted, not timed, so that results
    do not depend on the machine's load.
    """
    spent, epochs, error, goal = 0, 50, np.inf, accuracy
    while True:
        reached = part.descend(goal, epochs)
        if reached and (alpha := balanced(part)) is not None:
            part.settle(alpha)
            return False
        goal /= 4 if reached else 1
        spent, previous, error = spent + epochs, error, part.error()
        allowed = min(_newton_cost(part), _MAX_EPOCHS)
        promising = 0 < error < previous and np.log(error / goal) * epochs <= np.log(previous / error) * allowed
        if spent >= allowed * (1 if promising else 0.2):
            break
        epochs = spent
    _finish(part, accuracy)
    if (alpha := balanced(part)) is not None:
        part.settle(alpha)
    return True


def _newton_cost(part: Subproblem) -> float:
    """Roughly what Newton's method would cost, in epochs of coordinate descent."""
    size, order = len(part.values), int(np.count_nonzero(part.alpha < part.upper)) - len(part.examples)
    overhead, factoring, iterating = 1e6, order**3 / 20, 5e9 + 200 * size
    return _TYPICAL_STEPS * (overhead + 4 * size + min(factoring, iterating)) / (size / 2 + 100 * len(part.alpha))


def _finish(part: Subproblem, accuracy: float) -> None:
    """The proximal method of multipliers: ever longer proximal steps, each found by semismooth Newton."""
    error = least = part.error()
    size = max(np.abs(part.alpha).max(), 1e-9 * part.upper.max())
    floor = 1e-13 * part.diagonal.mean()
    ridge = max(10 * min(error, 1.0) / size, floor)
    idle = 0
    for _ in range(_MAX_ROUNDS):
        penalty = 30 * part.penalty + ridge
        alpha, steps = _proximal_step(part, ridge, penalty)
        if steps == _MAX_STEPS:
            ridge *= 10
            continue
        part.move(alpha)
        part.shift((part.penalty + penalty) * part.excess)
        error = part.error()
        if error <= accuracy and (feasible := balanced(part)) is not None:
            part.move(feasible)
            if part.error() <= accuracy:
                return
        least, idle = min(least, error), 0 if error < 0.9 * least else idle + 1
        if idle >= _PATIENCE:
            return
        ridge = max(ridge / (10 if steps <= 3 else 4 if steps <= 8 else 1.5), floor)


def _proximal_step(part: Subproblem, ridge: float, penalty: float) -> tuple[Floats, int]:
    """The minimiser with ``ridge * |alpha - part.alpha|^2 / 2`` and more penalty added, and the steps that it took.

    It is ``part.alpha + move`` where the move equals the projected gradient step that the gradient after it gives.
    """

    def multiply(vector: Floats) -> Floats:
        return part.multiply(vector) + penalty * part.class_sums(vector)[part.classes]

    move = np.zeros(len(part.alpha))
    wanted = part.alpha - (part.gradient + penalty * part.excess[part.classes]) / ridge
    for steps in range(_MAX_STEPS):
        alpha = part.project(wanted)
        residual = alpha - part.alpha - move
        image = multiply(residual)
        if steps and np.abs(image).max() <= 0.5 * ridge * np.abs(alpha - part.alpha).max():
            return alpha, steps
        loose = alpha < part.upper
        direction = residual - Face(part, loose).solve(image, ridge, penalty)
        image = multiply(direction)
        length = _step_length(part, wanted, part.alpha + move, direction, image, ridge, -float(image @ residual))
        move += length * direction
        wanted -= length / ridge * image
        if length == 1 and np.array_equal(part.project(wanted) < part.upper, loose):
            # The step was exact, and the move has none of the rounding that dividing by the ridge gave the projection.
            return part.project(np.where(loose, part.alpha + move, part.upper + 1)), steps + 1
    return alpha, _MAX_STEPS


def _step_length(
    part: Subproblem, wanted: Floats, start: Floats, direction: Floats, image: Floats, ridge: float, first: float
) -> float:
    """Near the minimum along ``direction`` of the proximal step's dual, whose slope at ``start`` is ``first``."""
    low, high, low_slope, high_slope, length = 0.0, 1.0, first, 0.0, 1.0
    for _ in range(30):
        slope = float(image @ (start + length * direction - part.project(wanted - length / ridge * image)))
        if first >= 0 or abs(slope) <= -0.1 * first or (length == 1 and slope < 0):
            break
        if slope < 0:
            low, low_slope, high_slope = length, slope, high_slope / 2
        else:
            high, high_slope, low_slope = length, slope, low_slope / 2
        length = low + (high - low) * max(low_slope / (low_slope - high_slope), 0.02)
    return length
