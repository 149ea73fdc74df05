"""Scaling moves to lie on or in the unit ball. Each move is along the last axis."""

import numpy as np

from marginbench.tasks._common.types import Floats


def unit_rows(vectors: Floats) -> Floats:
    """Each vector scaled to length 1. A zero vector stays."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.finfo(float).tiny)


def within_unit_ball(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1.0)


def inner_radius(points: Floats, radius: Floats) -> Floats:
    """A radius whose moves from each point stay within ``radius``, even after the moved point has been rounded."""
    share = (points.shape[-1] + 2) * np.finfo(float).eps
    return np.maximum((1 - share) * radius - 2 * np.finfo(float).eps * np.linalg.norm(points, axis=-1), 0)
