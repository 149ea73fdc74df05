"""Second-order cones {(t, u): t >= |u|}, and their part of a Newton step.

An array holds one cone's vector in each row. Its *head* is t, its *tail* is u, and its *determinant* is t^2 - |u|^2.
x is a primal vector, z is a dual one, and dx and dz are their steps.
"""

from typing import NamedTuple

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats


class NesterovToddScaling(NamedTuple):
    """For each cone, the symmetric matrix N with N z = N^-1 x, in the form N^2 = eta^2 (2 w w' - J).

    J is diag(1, -1, ..., -1).

    Attributes:
        points: Each cone's scaling point w, whose determinant is 1. It has nothing to do with the model's weights.
        etas: Each cone's factor eta.
    """

    points: Floats
    etas: Floats


@jit
def nesterov_todd_scaling(primal: Floats, dual: Floats) -> NesterovToddScaling:
    points, etas = np.empty(primal.shape), np.empty(len(primal))
    for k in range(len(primal)):
        x, z = primal[k], dual[k]
        x_size, z_size = np.sqrt(_determinant(x)), np.sqrt(_determinant(z))
        norm = np.sqrt(2 + 2 * (x[0] * z[0] + _tail_dot(x, z)) / (x_size * z_size))
        for s in range(len(x)):
            points[k, s] = (x[s] / x_size - z[s] / z_size) / norm
        points[k, 0] = (x[0] / x_size + z[0] / z_size) / norm
        etas[k] = np.sqrt(x_size / z_size)
    return NesterovToddScaling(points, etas)


@jit
def corrector_terms(
    scaling: NesterovToddScaling, dual: Floats, primal_step: Floats, dual_step: Floats, targets: Floats
) -> Floats:
    """Each cone's term g in the corrector's right-hand side, from the predictor's steps and its target for x . z.

    g = N^-1 v, where v solves (N z) o v = (target, 0) - (N^-1 dx) o (N dz). The Jordan product a o b has the head
    a . b and the tail head(a) tail(b) + head(b) tail(a).
    """
    terms = np.empty(dual.shape)
    for k in range(len(dual)):
        w, eta = scaling.points[k], scaling.etas[k]
        scaled_z = _apply_scaling(w, 1.0, eta, dual[k])
        dx, dz = _apply_scaling(w, -1.0, 1 / eta, primal_step[k]), _apply_scaling(w, 1.0, eta, dual_step[k])
        # Form the right-hand side, with its tail in v, and then solve for v in place.
        v = np.empty(len(w))
        for s in range(1, len(w)):
            v[s] = -dx[0] * dz[s] - dz[0] * dx[s]
        head = targets[k] - dx[0] * dz[0] - _tail_dot(dx, dz)
        v[0] = (scaled_z[0] * head - _tail_dot(scaled_z, v)) / (eta**2 * _determinant(dual[k]))
        for s in range(1, len(w)):
            v[s] = (v[s] - v[0] * scaled_z[s]) / scaled_z[0]
        v = _apply_scaling(w, -1.0, 1 / eta, v)
        for s in range(len(w)):
            terms[k, s] = v[s]
    return terms


@jit
def dual_step(scaling: NesterovToddScaling, dual: Floats, terms: Floats, primal_step: Floats) -> Floats:
    """The dual step dz = g - z - N^-2 dx that goes with a primal step. g is ``terms``."""
    step = np.empty(dual.shape)
    for k in range(len(dual)):
        w, dx, factor = scaling.points[k], primal_step[k], 1 / scaling.etas[k] ** 2
        along = 2 * (w[0] * dx[0] - _tail_dot(w, dx))
        step[k, 0] = terms[k, 0] - dual[k, 0] - factor * (along * w[0] - dx[0])
        for s in range(1, len(w)):
            step[k, s] = terms[k, s] - dual[k, s] - factor * (dx[s] - along * w[s])
    return step


@jit
def inverse_max_step(points: Floats, steps: Floats) -> float:
    """The reciprocal of the longest step that keeps every row in its cone; 0 if every step does."""
    inverse = 0.0
    for k in range(len(points)):
        x, dx = points[k], steps[k]
        size = np.sqrt(_determinant(x))
        # Apply the linear map that keeps the cone and takes x to (size, 0). From there the boundary is reached at a
        # step length of size / (|tail| - head), in terms of the mapped step.
        head = (x[0] * dx[0] - _tail_dot(x, dx)) / size
        along = (head + dx[0]) / (x[0] + size)
        tail_squared = 0.0
        for s in range(1, len(x)):
            tail_squared += (dx[s] - along * x[s]) ** 2
        inverse = max(inverse, (np.sqrt(tail_squared) - head) / size)
    return inverse


@jit
def _apply_scaling(w: Floats, sign: float, factor: float, v: Floats) -> Floats:
    """Multiply by the scaling matrix: N v for sign 1 and factor eta, or N^-1 v for sign -1 and factor 1 / eta."""
    inner = sign * _tail_dot(w, v)
    along = sign * (v[0] + inner / (1 + w[0]))
    result = np.empty(len(v))
    result[0] = factor * (w[0] * v[0] + inner)
    for s in range(1, len(v)):
        result[s] = factor * (v[s] + along * w[s])
    return result


@jit
def _determinant(x: Floats) -> float:
    norm = np.sqrt(_tail_dot(x, x))
    # The factored form keeps its digits near the boundary, where the two squares nearly cancel.
    return (x[0] - norm) * (x[0] + norm)


@jit
def _tail_dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for s in range(1, len(a)):
        total += a[s] * b[s]
    return total


@jit
def tail_norms(points: Floats) -> Floats:
    """Each row's |u|."""
    norms = np.empty(len(points))
    for k in range(len(points)):
        norms[k] = np.sqrt(_tail_dot(points[k], points[k]))
    return norms
