"""Second-order cones {(t, u): t >= |u|}, one to a row, with Nesterov-Todd scaling.

The scaling of a primal x and a dual z is the matrix N with N z = N^-1 x. It is kept as a point w, of determinant 1,
and a factor eta: N^2 = eta^2 (2 w w' - J), with J = diag(1, -1, ..., -1).
"""

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats


@jit
def scaling(primal: Floats, dual: Floats) -> tuple[Floats, Floats]:
    """Each cone's w and eta."""
    points, etas = np.empty(primal.shape), np.empty(len(primal))
    for k in range(len(primal)):
        x, z = primal[k], dual[k]
        x_size, z_size = np.sqrt(_determinant(x)), np.sqrt(_determinant(z))
        norm = np.sqrt(2 + 2 * (x[0] * z[0] + _tail_dot(x, z)) / (x_size * z_size))
        for s in range(len(x)):
            points[k, s] = (x[s] / x_size - z[s] / z_size) / norm
        points[k, 0] = (x[0] / x_size + z[0] / z_size) / norm
        etas[k] = np.sqrt(x_size / z_size)
    return points, etas


@jit
def centring_force(
    points: Floats, etas: Floats, dual: Floats, primal_step: Floats, dual_step: Floats, targets: Floats
) -> Floats:
    """N^-1 v, where v solves (N z) o v = target e - (N^-1 dx) o (N dz), and o is the Jordan product."""
    force = np.empty(dual.shape)
    for k in range(len(dual)):
        w, eta = points[k], etas[k]
        scaled = _scale(w, 1.0, eta, dual[k])
        dx, dz = _scale(w, -1.0, 1 / eta, primal_step[k]), _scale(w, 1.0, eta, dual_step[k])
        v = np.empty(len(w))
        for s in range(1, len(w)):
            v[s] = -dx[0] * dz[s] - dz[0] * dx[s]
        head = targets[k] - dx[0] * dz[0] - _tail_dot(dx, dz)
        v[0] = (scaled[0] * head - _tail_dot(scaled, v)) / (eta**2 * _determinant(dual[k]))
        for s in range(1, len(w)):
            v[s] = (v[s] - v[0] * scaled[s]) / scaled[0]
        v = _scale(w, -1.0, 1 / eta, v)
        for s in range(len(w)):
            force[k, s] = v[s]
    return force


@jit
def dual_step(points: Floats, etas: Floats, dual: Floats, force: Floats, primal_step: Floats) -> Floats:
    """dz = force - z - N^-2 dx."""
    step = np.empty(dual.shape)
    for k in range(len(dual)):
        w, dx, stiffness = points[k], primal_step[k], 1 / etas[k] ** 2
        along = 2 * (w[0] * dx[0] - _tail_dot(w, dx))
        step[k, 0] = force[k, 0] - dual[k, 0] - stiffness * (along * w[0] - dx[0])
        for s in range(1, len(w)):
            step[k, s] = force[k, s] - dual[k, s] - stiffness * (dx[s] - along * w[s])
    return step


@jit
def steepest_approach(points: Floats, steps: Floats) -> float:
    """The reciprocal of the longest step that keeps every row in its cone; 0 if every step does."""
    steepest = 0.0
    for k in range(len(points)):
        x, dx = points[k], steps[k]
        size = np.sqrt(_determinant(x))
        # The step as seen after the cone's automorphism that takes x to (1, 0).
        head = (x[0] * dx[0] - _tail_dot(x, dx)) / size
        along = (head + dx[0]) / (x[0] + size)
        tail = 0.0
        for s in range(1, len(x)):
            tail += (dx[s] - along * x[s]) ** 2
        steepest = max(steepest, (np.sqrt(tail) - head) / size)
    return steepest


@jit
def _scale(w: Floats, sign: float, factor: float, v: Floats) -> Floats:
    """N v with sign 1 and factor eta; N^-1 v with sign -1 and factor 1 / eta."""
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
