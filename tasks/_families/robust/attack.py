"""A projected-gradient search for the inputs, within a ball, on which a model does worst."""

from collections.abc import Callable

import numpy as np

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families._base.margins import leads
from marginbench.tasks._families.robust.problem import RobustModel

# Each example is attacked towards at most this many other classes, so that the time does not grow with their number.
# The number is empirical. More could only lower the attacked accuracy, which is an upper bound either way.
_MAX_TARGET_CLASSES = 3
# The length of each step, in radii. The first ones are long enough to cross the ball, since the worst point is nearly
# always on its surface, and the last ones refine the position there. The schedule is empirical.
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
    """For each row of ``inputs``, the point found within ``radius`` where its label's lead in score is least.

    One search starts at the input for each of the classes most likely to overtake the label, and one more starts at a
    random point. The result is never better for the model than the input itself, and for a linear ``embed`` it is the
    exact worst case.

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

    def lead_gradient(points: Floats, targets: Ints | int) -> Floats:
        return pullback(points, model.weights[labels] - model.weights[targets])

    clean_leads = leads_at(inputs)
    least_lead = clean_leads.min(axis=1)
    classes = len(model.weights)
    slopes = np.column_stack([np.linalg.norm(lead_gradient(inputs, other), axis=1) for other in range(classes)])
    # Rank the other classes by the lead that would remain over each in the worst case, if the model were linear.
    ranked = np.argsort(clean_leads - radius * slopes, axis=1).T[: min(_MAX_TARGET_CLASSES, classes - 1)]
    searches = [(np.zeros_like(worst), targets) for targets in ranked]
    random_move = radius * _unit_rows(np.random.default_rng(seed).standard_normal(worst.shape))
    searches.append((random_move, ranked[0]))
    for move, targets in searches:
        points = inputs + move
        for length in _STEP_LENGTHS:
            move = move - length * radius * _unit_rows(lead_gradient(points, targets))
            # Project back into the ball.
            move *= radius / np.maximum(np.linalg.norm(move, axis=1, keepdims=True), radius)
            points = inputs + move
            lead = leads_at(points).min(axis=1)
            worse = lead < least_lead
            worst[worse], least_lead[worse] = points[worse], lead[worse]
    return worst


def _unit_rows(vectors: Floats) -> Floats:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(norms > 0, norms, 1.0)
