"""A projected-gradient search for the inputs, within a ball, on which a model does worst."""

from collections.abc import Callable

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families._base.margins import leads
from marginbench.tasks._families.robust.problem import RobustModel

_RIVALS = 3
# In radii. Long steps reach the sphere, where the worst point nearly always is; short ones settle on it.
_STEP_LENGTHS = np.geomspace(2.0, 0.1, 10)


def attack(
    model: RobustModel,
    inputs: Floats,
    labels: Ints,
    radius: float,
    embed: Callable[[Floats], Floats],
    pullback: Callable[[Floats, Floats], Floats],
    seed: int,
) -> Floats:
    """For each row of ``inputs``, the point found within ``radius`` at which its label's lead is least.

    One search starts at the input for each of its most dangerous rival classes, and one at a random point. The result
    is never better for the model than the input itself, and for a linear ``embed`` it is the exact worst case.

    Args:
        embed: Maps inputs (m, d) to the model's features (m, S).
        pullback: Maps inputs and directions (m, S) to the gradients (m, d) of ``directions . embed(inputs)``.
            Both are always given all the rows, in their order.
    """
    worst = np.array(inputs, dtype=float)
    if radius == 0 or len(inputs) == 0:
        return worst

    def leads_at(points: Floats) -> Floats:
        return leads(embed(points) @ model.weights.T + model.intercept, labels)

    def slope(points: Floats, rivals: Ints | int) -> Floats:
        return pullback(points, model.weights[labels] - model.weights[rivals])

    clean = leads_at(inputs)
    least = clean.min(axis=1)
    classes = len(model.weights)
    steepness = np.column_stack([np.linalg.norm(slope(inputs, rival), axis=1) for rival in range(classes)])
    ranked = np.argsort(clean - radius * steepness, axis=1).T[: min(_RIVALS, classes - 1)]
    searches = [(np.zeros_like(worst), rivals) for rivals in ranked]
    searches.append((radius * _unit(np.random.default_rng(seed).standard_normal(worst.shape)), ranked[0]))
    for move, rivals in searches:
        points = inputs + move
        for length in _STEP_LENGTHS:
            move = move - length * radius * _unit(slope(points, rivals))
            move *= radius / np.maximum(np.linalg.norm(move, axis=1, keepdims=True), radius)
            points = inputs + move
            lead = leads_at(points).min(axis=1)
            worse = lead < least
            worst[worse], least[worse] = points[worse], lead[worse]
    return worst


def _unit(vectors: Floats) -> Floats:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(norms > 0, norms, 1.0)
