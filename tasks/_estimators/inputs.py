"""From an estimator's X, which holds features or precomputed kernels, to kernels and examples."""

from dataclasses import replace

import numpy as np

from marginbench.tasks._errors import InputError
from marginbench.tasks._kernels.binding import with_positions
from marginbench.tasks._kernels.checks import checked_block, checked_kernel
from marginbench.tasks._kernels.examples import Examples
from marginbench.tasks._kernels.fitted import FittedKernels
from marginbench.tasks._kernels.spec import KernelSet, KernelSpec
from marginbench.tasks._types import Floats, Ints


def fit_to_features(kernels: KernelSet, X: Floats, rows: Ints, names: tuple[str, ...]) -> FittedKernels:
    for spec in kernels.members:
        if not spec.needs_features or spec.view is not None:
            raise InputError(
                f"kernel {spec.name!r} needs a dataset's views, sequences or files, and an estimator has only X; "
                "give each kernel its columns, or pass the matrices as X with 'precomputed'"
            )
    members = tuple(with_positions(spec, names) for spec in kernels.members)
    return FittedKernels(replace(kernels, members=members), Examples(features=X[rows]))


def fit_to_matrices(X: Floats, rows: Ints) -> FittedKernels:
    matrices = {name: checked_kernel(name, layer, len(X)) for name, layer in _layers(X).items()}
    members = tuple(KernelSpec(name=name, type="precomputed", digest=name) for name in matrices)
    train = Examples(features=np.empty((len(rows), 0)), index=rows, matrices=matrices)
    return FittedKernels(KernelSet("precomputed", members), train)


def matrix_examples(X: Floats) -> Examples:
    """New examples, from their kernel values against the training set."""
    matrices = {name: checked_block(name, layer, layer.shape) for name, layer in _layers(X).items()}
    return Examples(features=np.empty((len(X), 0)), index=np.arange(len(X)), matrices=matrices)


def _layers(X: Floats) -> dict[str, Floats]:
    return {f"precomputed_{k}": layer for k, layer in enumerate(np.moveaxis(np.atleast_3d(X), 2, 0))}
