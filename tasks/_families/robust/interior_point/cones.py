"""Second-order cones {(t, u): t >= |u|}, and their part of a Newton step.

An array holds one cone's vector in each row. Its *head* is t, its *tail* is u, and its *determinant* is t^2 - |u|^2.
x is a primal vector, z is a dual one, and dx and dz are their steps. J is diag(1, -1, ..., -1).
"""

import numpy as np

from marginbench.tasks._common.types import Floats


class NesterovToddScaling:
    """For each cone, the symmetric matrix N with N z = N^-1 x, in the form N^2 = eta^2 (2 w w' - J).

    Attributes:
        points: Each cone's scaling point w, whose determinant is 1. It has nothing to do with the model's weights.
        etas: Each cone's factor eta, as a column.
    """

    def __init__(self, primal: Floats, dual: Floats) -> None:
        primal_size, dual_size = np.sqrt(_determinants(primal)), np.sqrt(_determinants(dual))
        x, z = primal / primal_size, dual / dual_size
        self.points = (x + _reflected(z)) / np.sqrt(2 + 2 * _dots(x, z))
        self.etas, self._dual = np.sqrt(primal_size / dual_size), dual

    def corrector_terms(self, primal_step: Floats, dual_step: Floats, targets: Floats) -> Floats:
        """Each cone's term g in the corrector's right-hand side, from the predictor's steps and its target for x . z.

        g = N^-1 v, where v solves (N z) o v = (target, 0) - (N^-1 dx) o (N dz). The Jordan product a o b has the head
        a . b and the tail head(a) tail(b) + head(b) tail(a).
        """
        z, dx, dz = self._times(self._dual, 1), self._times(primal_step, -1), self._times(dual_step, 1)
        head, tail = targets[:, None] - _dots(dx, dz), -dx[:, :1] * dz[:, 1:] - dz[:, :1] * dx[:, 1:]
        head = (z[:, :1] * head - _dots(z[:, 1:], tail)) / (self.etas**2 * _determinants(self._dual))
        return self._times(np.hstack([head, (tail - head * z[:, 1:]) / z[:, :1]]), -1)

    def dual_step(self, terms: Floats, primal_step: Floats) -> Floats:
        """The dual step dz = g - z - N^-2 dx that goes with a primal step. g is ``terms``."""
        along = 2 * _dots(_reflected(self.points), primal_step)
        return terms - self._dual - _reflected(along * self.points - primal_step) / self.etas**2

    def _times(self, vectors: Floats, power: int) -> Floats:
        """N v for the power 1, and N^-1 v for -1."""
        w, head, tail = self.points, vectors[:, :1], vectors[:, 1:]
        inner = power * _dots(w[:, 1:], tail)
        along = power * (head + inner / (1 + w[:, :1]))
        return self.etas**power * np.hstack([w[:, :1] * head + inner, tail + along * w[:, 1:]])


def inverse_max_step(points: Floats, steps: Floats) -> float:
    """The reciprocal of the longest step that keeps every row in its cone; 0 if every step does."""
    # Apply the linear map that keeps the cone and takes x to (size, 0). From there the boundary is reached at a step
    # length of size / (|tail| - head), in terms of the mapped step.
    size = np.sqrt(_determinants(points))
    head = _dots(_reflected(points), steps) / size
    along = (head + steps[:, :1]) / (points[:, :1] + size)
    return float(((tail_norms(steps - along * points)[:, None] - head) / size).max(initial=0))


def tail_norms(points: Floats) -> Floats:
    return np.sqrt(np.vecdot(points[:, 1:], points[:, 1:]))


def _determinants(points: Floats) -> Floats:
    """As a column. The factored form keeps its digits near the boundary, where the two squares nearly cancel."""
    norms = tail_norms(points)
    return ((points[:, 0] - norms) * (points[:, 0] + norms))[:, None]


def _reflected(vectors: Floats) -> Floats:
    """J v."""
    return np.hstack([vectors[:, :1], -vectors[:, 1:]])


def _dots(left: Floats, right: Floats) -> Floats:
    return np.vecdot(left, right)[:, None]
