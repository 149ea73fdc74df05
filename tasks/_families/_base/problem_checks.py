"""Checks on the arrays of a problem or a solution that a user built. Each returns the array as the families use it."""

from typing import Any

import numpy as np

from marginbench.tasks._common.checks import whole
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats


def real_array(name: str, values: Any) -> Floats:
    """``values`` as an array of floats, which may hold NaN or infinity."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:  # such as rows of unequal length
        raise InputError(f"{name} must be a dense array of real numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be a dense array of real numbers, not of {array.dtype}")
    return array.astype(np.float64, copy=False)


def finite_vector(name: str, values: Any, count: int) -> Floats:
    """A finite number for each of ``count`` examples."""
    array = real_array(name, values)
    if array.shape != (count,):
        raise InputError(f"{name} has shape {array.shape}; a problem with {count} examples needs {(count,)}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity")
    return array


def example_fields(problem: Any, count: int) -> dict[str, Any]:
    """The checked ``labels``, ``n_classes`` and ``sample_weight`` of a problem with ``count`` examples."""
    given = problem.n_classes
    n_classes = whole(2)("n_classes", int(given) if isinstance(given, np.integer) else given)
    labels = finite_vector("labels", problem.labels, count)
    found = np.unique(labels)
    if len(found) != n_classes or (found != np.arange(n_classes)).any():
        shown = np.array2string(found, threshold=10, formatter={"float_kind": "{:g}".format})
        raise InputError(f"labels must hold each whole number from 0 to {n_classes - 1} and no other, not {shown}")
    weights = finite_vector("sample_weight", problem.sample_weight, count)
    if weights.min() <= 0:
        raise InputError("every sample_weight must be positive; leave out an example of weight 0")
    return {"labels": labels.astype(np.intp), "n_classes": n_classes, "sample_weight": weights}
