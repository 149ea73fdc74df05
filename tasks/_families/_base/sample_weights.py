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
        weights *= per_example("class_weight", _weights_of_labels(y, class_weight), len(y))
    elif isinstance(class_weight, str) and class_weight == "balanced":
        labels = np.unique(y, return_inverse=True)[1]
        totals, used = np.bincount(labels, weights), weights > 0
        weights[used] *= totals.sum() / (np.count_nonzero(totals) * totals[labels[used]])
    elif class_weight is not None:
        raise InputError(f"class_weight is None, 'balanced' or a dict from class to weight, not {class_weight!r}")
    if not weights.any():
        raise InputError("every weight is zero; sample_weight and class_weight must leave some examples to fit")
    return weights


def _weights_of_labels(y: np.ndarray, class_weight: Mapping[Any, float]) -> Floats:
    """The weight of each example's class, or 1 if it has none.

    scikit-learn's ``compute_sample_weight`` reads the label "1" as a number, and then misses the key "1".
    """
    distinct, labels = np.unique(y, return_inverse=True)
    classes = distinct.tolist()
    if isinstance(classes[0], str):
        class_weight = {str(key): weight for key, weight in class_weight.items()}
    # A fold may lack a class, so a key that matches none counts as a mistake only if some class has no key.
    unweighted = [label for label in classes if label not in class_weight]
    if unweighted and (unmatched := [key for key in class_weight if key not in classes]):
        raise InputError(f"class_weight names {unmatched}, which y lacks, and gives no weight to {unweighted}")
    return np.array([class_weight.get(label, 1.0) for label in classes])[labels]
