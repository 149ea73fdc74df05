"""The numbers that a fit takes for each example."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats


def per_example(name: str, values: ArrayLike, count: int) -> Floats:
    """A non-negative number for each example, from as many or from one."""
    array = np.asarray(values, dtype=np.float64)
    if array.shape not in ((), (count,)):
        raise InputError(f"{name}: expected shape {(count,)}, received {array.shape}")
    if not (np.isfinite(array) & (array >= 0)).all():
        raise InputError(f"every {name} must be finite and not negative")
    return np.broadcast_to(array, count).copy()


def example_weights(y: np.ndarray, sample_weight: ArrayLike | None, class_weight: Any) -> Floats:
    """Each example's weight times its class's. ``balanced`` gives every class the same total."""
    weights = per_example("sample_weight", 1.0 if sample_weight is None else sample_weight, len(y))
    if isinstance(class_weight, Mapping):
        from sklearn.utils.class_weight import compute_sample_weight  # slow to import, and no sweep needs it

        weights *= per_example("class_weight", compute_sample_weight(dict(class_weight), y), len(y))
    elif isinstance(class_weight, str) and class_weight == "balanced":
        labels = np.unique(y, return_inverse=True)[1]
        totals, used = np.bincount(labels, weights), weights > 0
        weights[used] *= totals.sum() / (np.count_nonzero(totals) * totals[labels[used]])
    elif class_weight is not None:
        raise InputError(f"class_weight is None, 'balanced' or a dict from class to weight, not {class_weight!r}")
    if not weights.any():
        raise InputError("every weight is zero; sample_weight and class_weight must leave some examples to fit")
    return weights
