"""Matching a set of kernels to a dataset, before any solve."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from marginbench.tasks._common.errors import InputError, unknown
from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._data.preparation import encoded, fit_encoder
from marginbench.tasks._data.scalers import Scaler
from marginbench.tasks._kernels.files import read_kernels
from marginbench.tasks._kernels.raw import UserFunction
from marginbench.tasks._kernels.spec import EVERY_VIEW, KernelSet, KernelSpec, named_set

# The most rows that a user's function is tried on before the sweep. Each fold checks it again on more.
_TRIAL_ROWS = 200


def bind(
    kernels: KernelSet, dataset: Dataset, *, scaler: Scaler | None = "range"
) -> tuple[KernelSet, dict[str, Floats]]:
    """The set with views, column names and files resolved, and its precomputed matrices by digest.

    Users' functions are tried on a few rows. They are scaled by the sweep's ``scaler``, if it scales features.
    """
    members: list[KernelSpec] = []
    matrices: dict[str, Floats] = {}
    for spec in kernels.members:
        if spec.path is not None:
            for name, matrix in read_kernels(spec.name, spec.path, len(dataset.labels)):
                digest = hashlib.sha256(matrix.astype("<f8", copy=False).data).hexdigest()[:32]
                matrices[digest] = matrix
                members.append(replace(spec, name=name, path=None, digest=digest))
        else:
            _check_inputs(spec, dataset)
            members += [with_positions(part, dataset.feature_names) for part in _by_view(spec, dataset)]
    for spec in members:
        if spec.type == "function":
            _try_function(spec, _trial_examples(dataset, scaler))
    return named_set(kernels.name, members), matrices


def with_positions(spec: KernelSpec, names: Sequence[str]) -> KernelSpec:
    """``spec`` with each of its columns as a position among ``names``."""
    if spec.columns is None:
        return spec
    positions = {name: position for position, name in enumerate(names)}
    for column in spec.columns:
        if isinstance(column, str) and column not in positions:
            raise unknown(f"column of kernel {spec.name!r},", column, names)
        if isinstance(column, int) and not 0 <= column < len(names):
            hint = f'. For the column of that name, write "{column}" in quotes' if str(column) in positions else ""
            raise InputError(
                f"kernel {spec.name!r} asks for column {column}; the features are 0 to {len(names) - 1}{hint}"
            )
    columns = (positions[column] if isinstance(column, str) else column for column in spec.columns)
    return replace(spec, columns=tuple(dict.fromkeys(columns)))


def _check_inputs(spec: KernelSpec, dataset: Dataset) -> None:
    """Refuse a kernel that needs features or sequences which the dataset lacks."""
    if spec.needs_features and not dataset.features.shape[1]:
        fix = "a sequence kernel such as protein_bank" if dataset.sequences else "a precomputed kernel"
        if dataset.holds_kernel:
            fix = f"the precomputed kernel that its file holds, with kernels: [{{path: {dataset.source!r}}}]"
        raise InputError(f"kernel {spec.name!r} needs features, and dataset {dataset.name!r} has none; use {fix}")
    if spec.type == "spectrum" and dataset.sequences is None:
        raise InputError(
            f"kernel {spec.name!r} needs sequences, and dataset {dataset.name!r} has none; use FASTA files"
        )


def _by_view(spec: KernelSpec, dataset: Dataset) -> list[KernelSpec]:
    """``spec`` with its view replaced by the view's columns; one kernel for each view if it asks for all."""
    if spec.view is None:
        return [spec]
    if not dataset.views:
        raise InputError(
            f"kernel {spec.name!r} needs views, and dataset {dataset.name!r} has none; "
            "give the dataset views, or the kernel columns"
        )
    if spec.view == EVERY_VIEW:
        return [
            replace(spec, name=f"{spec.name}_{view}", view=None, columns=tuple(map(int, columns)))
            for view, columns in dataset.views.items()
        ]
    if spec.view not in dataset.views:
        raise unknown(f"view of dataset {dataset.name!r},", spec.view, dataset.views)
    return [replace(spec, view=None, columns=tuple(map(int, dataset.views[spec.view])))]


def _trial_examples(dataset: Dataset, scaler: Scaler | None) -> Examples:
    rows = slice(None, None, 1 + (len(dataset.labels) - 1) // _TRIAL_ROWS)
    return encoded(fit_encoder(dataset, rows, scaler), dataset.features[rows])


def _try_function(spec: KernelSpec, examples: Examples) -> None:
    kernel = UserFunction(spec, examples)  # which checks a square block
    # A block that is not square also shows whether the function returns its result transposed.
    kernel.pairwise(kernel.train[:1], kernel.train)
