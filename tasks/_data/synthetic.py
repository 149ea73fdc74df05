"""A seeded family of problems whose classes overlap equally at every size."""

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.streams import Seed, stream

# The number of features in the problems of ``sizes``. Keys do not record it, so a change needs a new
# ``preparation.REVISION``. A ``datasets`` entry always states its own number, or takes the catalogue's.
FEATURES = 6
# The standard deviations of each class's two clusters. With a tight and a broad one, no class is linearly separable
# and no one RBF width suits both.
SPREADS = np.array([0.5, 1.0])
# The share of examples that lie nearest to another class's centre. Fixed, so that larger problems are no easier.
OVERLAP = 0.15
# The examples drawn to find the spacing that gives OVERLAP. This many leave it a standard error of about 0.006.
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

    An example r c + e, with centre c and deviation e, is nearer to r c than to another centre r c' when
    r > e . (c' - c) / (1 - c . c'). So r is a quantile, over random examples, of the largest such bound.
    """
    home = np.arange(_PROBES) % len(centres)
    # Only the part of e in the centres' span matters, which keeps the probes small when there are many features.
    spanned = np.linalg.qr(centres.T).R.T
    # along[i, j] is e . c_j for probe i.
    along = spreads[home, None] * (rng.standard_normal((_PROBES, spanned.shape[1])) @ spanned.T)
    towards = along - along[np.arange(_PROBES), home, None]
    other_class = home[:, None] % classes != np.arange(len(centres)) % classes
    bounds = np.divide(towards, 1 - (spanned @ spanned.T)[home], out=np.zeros_like(towards), where=other_class)
    return float(np.quantile(bounds.max(axis=1), 1 - OVERLAP))
