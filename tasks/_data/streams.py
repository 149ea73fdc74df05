"""Independent random streams, so that no choice of folds, noise or rows disturbs another."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

# A purpose's position seeds its stream, so add new ones at the end.
Purpose = Literal["folds", "inner folds", "noise", "rows", "synthetic", "attack", "label noise", "train share"]
Seed = int | Sequence[int]


def stream(purpose: Purpose, seed: Seed, *position: int) -> np.random.Generator:
    """The generator for one purpose; ``position`` tells its uses apart, such as the repeats."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(get_args(Purpose).index(purpose), *position)))
