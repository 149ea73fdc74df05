"""From an estimator's X, which holds features or precomputed kernels, to kernels and examples."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Features, Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels.binding import with_positions
from marginbench.tasks._kernels.checks import checked_block, checked_kernels
from marginbench.tasks._kernels.fitted import FittedKernels
from marginbench.tasks._kernels.gram import Gram
from marginbench.tasks._kernels.pairwise import slices
from marginbench.tasks._kernels.raw import UserFunction
from marginbench.tasks._kernels.spec import KernelSet, KernelSpec
from marginbench.tasks._kernels.stack import DenseStack

# On more rows, computing all of a function's values can take longer than a fit, which may need only a few columns.
_MOST_HASHED_ROWS = 4000
_HASHED_BLOCK_ROWS = 256


def as_features(X: Any) -> Features:
    """A checked X as an array, or as a sparse array in which no entry is stored twice."""
    if not sparse.issparse(X):
        return X
    features = sparse.csr_array(X, copy=not X.has_canonical_format)
    features.sum_duplicates()
    return features


def same(one: Features, other: Features) -> bool:
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return type(one) is type(other) and np.array_equal(one, other)
    return one.shape == other.shape and not (one != other).nnz


def same_kernels(one: KernelSet | None, other: KernelSet | None) -> bool:
    """Whether they have the same settings. A user's objects go by identity, since == fails on arrays."""

    def settings(spec: KernelSpec) -> tuple[object, ...]:
        arguments = {name: id(value) for name, value in spec.arguments.items()}
        return replace(spec, target=None, arguments=arguments), id(spec.target)

    if one is None or other is None:
        return one is other
    return list(map(settings, one.members)) == list(map(settings, other.members))


def function_digest(gram: Gram) -> bytes | None:
    """A hash of the values of the user's kernel functions on the training rows; None if those are too many.

    A function can change while it stays the same object, through its attributes, its arguments or any variable that
    it reads. Only its values show that.
    """
    digest = hashlib.sha256()
    for raw in (member.raw for member in gram.members if isinstance(member.raw, UserFunction)):
        if gram.order > _MOST_HASHED_ROWS:
            return None
        for rows in slices(gram.order, _HASHED_BLOCK_ROWS):
            digest.update(raw.pairwise(raw.train[rows], raw.train[: rows.stop]).tobytes())
    return digest.digest()


def bound_to_columns(kernels: KernelSet, names: Sequence[str]) -> KernelSet:
    """The kernels with their columns as positions among ``names``."""
    for spec in kernels.members:
        if not spec.needs_features or spec.view is not None:
            raise InputError(
                f"kernel {spec.name!r} needs a dataset's views, sequences or files, and an estimator has only X; "
                "give each kernel its columns, or pass the matrices as X with 'precomputed'"
            )
    return replace(kernels, members=tuple(with_positions(spec, names) for spec in kernels.members))


def fitted_kernels(
    kernels: KernelSet | None, X: Features, rows: Ints, check: bool = True
) -> tuple[FittedKernels, Examples]:
    """The kernels, or if they are None one for each matrix in X, and those rows as their training examples.

    Without ``check``, the user's matrices and functions are taken to be symmetric and positive semidefinite, and the
    result may share its memory with X.
    """
    if kernels is not None:
        if not check:
            kernels = replace(kernels, members=tuple(replace(spec, trusted=True) for spec in kernels.members))
        train = Examples(features=X[rows])
        return FittedKernels(kernels, train), train
    names = list(_layers(X))
    stack = checked_kernels(names, np.atleast_3d(X), trusted=not check)
    members = tuple(KernelSpec(name=name, type="precomputed", digest=name) for name in names)
    train = Examples(features=np.empty((len(rows), 0)), index=rows, matrices=dict(zip(names, stack, strict=True)))
    whole = DenseStack(stack) if len(rows) == len(X) else None
    return FittedKernels(KernelSet("precomputed", members), train, whole), train


def check_training_matrices(X: Floats, count: int) -> None:
    if X.shape[:2] != (count, count) or X.ndim > 3 or not X.size:
        _check_finite(X)  # scikit-learn's estimators report that first
        raise InputError(
            f"precomputed kernels for {count} labels: expected shape {(count, count)}, "
            f"or ({count}, {count}, p) for p kernels, received {X.shape}"
        )


def matrix_examples(X: Floats, order: int, count: int, estimator: str) -> Examples:
    """New examples, from the values of ``count`` kernels against the ``order`` training examples."""
    _check_finite(X)
    if np.atleast_3d(X).shape[1:] != (order, count):
        expected = f"(m, {order}, {count})" if count > 1 else f"(m, {order})"
        # The first clause is worded as scikit-learn's estimators word it.
        cause = f"X has {X.shape[1]} features, but {estimator} is expecting {order} features as input"
        raise InputError(
            f"{cause if X.shape[1] != order else 'X has the wrong number of kernels'}: expected shape {expected}, "
            f"received {X.shape}; a row is a new example, and a column a training example"
        )
    return Examples(features=np.empty((len(X), 0)), index=np.arange(len(X)), matrices=_layers(X))


def _check_finite(X: Floats) -> None:
    for name, layer in _layers(X).items():
        checked_block(name, layer, X.shape[:2])


def _layers(X: Floats) -> dict[str, Floats]:
    return {f"precomputed_{k}": layer for k, layer in enumerate(np.moveaxis(np.atleast_3d(X), 2, 0))}
