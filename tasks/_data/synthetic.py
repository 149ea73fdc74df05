"""A seeded family of problems whose classes overlap equally at every size."""

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.streams import Seed, stream

FEATURES = 6
# A tight and a broad cluster in every class: no class is linearly separable, and no one RBF width suits both.
SPREADS = np.array([0.5, 1.0])
OVERLAP = 0.15
_PROBES = 4000


def synthetic(*, examples: int, classes: int, features: int = FEATURES, seed: Seed) -> Dataset:
    """Equally large classes, each a mixture of Gaussian clusters.

    The clusters' centres lie on a sphere whose radius is chosen so that the share ``OVERLAP`` of examples is nearer
    to another class's centre than to its own. The rows take the classes in turn, and a smaller draw with the same
    seed is the start of a larger one.
    """
    check_synthetic(examples=examples, classes=classes, features=features)
    rng = stream("synthetic", seed)
    centres = rng.standard_normal((classes * len(SPREADS), features))
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    spreads = np.repeat(SPREADS, classes)
    radius = _radius(centres, spreads, classes, rng)
    clusters = np.arange(examples) % len(centres)
    return Dataset(
        name="synthetic",
        features=radius * centres[clusters] + spreads[clusters, None] * rng.standard_normal((examples, features)),
        labels=clusters % classes,
        class_names=tuple(str(number + 1) for number in range(classes)),
        feature_names=tuple(f"x{number + 1}" for number in range(features)),
        source="synthetic",
    )


def check_synthetic(*, examples: int, classes: int, features: int = FEATURES) -> None:
    if not 2 <= classes <= limits.MAX_CLASSES:
        raise InputError(f"synthetic data has 2 to {limits.MAX_CLASSES:,} classes, not {classes}")
    if examples < classes:
        raise InputError(f"synthetic data with {classes} classes needs at least {classes} examples, not {examples}")
    if features < 2:
        raise InputError(f"synthetic data needs at least 2 features, not {features}")
    limits.check_shape(max(examples, classes * len(SPREADS)), features, "the synthetic data")


def _radius(centres: Floats, spreads: Floats, classes: int, rng: np.random.Generator) -> float:
    """The factor on the unit ``centres`` that gives the overlap wanted.

    The example r c + e is nearer to r c than to r c' when r > e . (c' - c) / (1 - c . c'), so the answer is a quantile
    of the largest such bound.
    """
    own = np.arange(_PROBES) % len(centres)
    # Only the part of e in the centres' span matters, which keeps the probes small when there are many features.
    spanned = np.linalg.qr(centres.T).R.T
    along = spreads[own, None] * (rng.standard_normal((_PROBES, spanned.shape[1])) @ spanned.T)
    pull = along - along[np.arange(_PROBES), own, None]
    rival = own[:, None] % classes != np.arange(len(centres)) % classes
    bounds = np.divide(pull, 1 - (spanned @ spanned.T)[own], out=np.zeros_like(pull), where=rival)
    return float(np.quantile(bounds.max(axis=1), 1 - OVERLAP))
