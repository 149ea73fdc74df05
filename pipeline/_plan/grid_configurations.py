"""A grid expanded into its configurations."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from marginbench._config.argument_grids import arguments_label, value_label, with_values
from marginbench._config.grids import Grid
from marginbench._config.settings import Settings
from marginbench._config.spaces import combinations
from marginbench._plan import expansion
from marginbench._plan.candidates import MethodGrid, Template
from marginbench._plan.configuration import Configuration, Shape, kernel_names
from marginbench._plan.expansion import KernelsAtSize
from marginbench._plan.inputs import Source
from marginbench._plan.user_code import UserCode, variant_with, variants_of
from marginbench._store.columns import FIXED_TEST
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.secrets import Secrets
from marginbench.tasks._data.folds import Split
from marginbench.tasks._data.sampling import TEST_ROWS
from marginbench.tasks._data.synthetic import FEATURES
from marginbench.tasks._declarations.axes import SCALER, SEED, TRAIN_SHARE
from marginbench.tasks._declarations.keys import digest
from marginbench.tasks._families._base.formulation import Formulation
from marginbench.tasks._worker.job import Fold, Protocol, SweepMethod


def configurations_of(grid: Grid, source: Source, code: UserCode, settings: Settings) -> Iterator[Configuration]:
    grid = replace(grid, axes={**grid.axes, SCALER.name: expansion.scalers(grid, source.dataset)})
    # A wider `_grid_` must not look like an edit, so the entry itself is known by its other arguments and their code.
    formulation = code.with_revision(replace(grid.formulation, arguments=with_values(grid.formulation.arguments, {})))
    variant = _variants(grid, source, code)
    grid_entries = code.of_values(grid.arguments) | _hidden_values(grid, settings.secrets)
    for points in expansion.kernel_choices(grid):
        by_kernel = []
        for point in points:
            kernels = point.kernels and source.bound[point.kernels]
            kernel_code = code.revision(kernels.targets) if kernels else ""
            by_kernel.append(
                SweepMethod(formulation=formulation, kernels=kernels, kernel_code=kernel_code, settings={})
            )
        yield from _configurations_at(grid, points[0], source, by_kernel, variant, settings, grid_entries)


def _variants(grid: Grid, source: Source, code: UserCode) -> Callable[[Mapping[str, Any]], Formulation]:
    """Gives the formulation as it runs on this dataset, with some values for the arguments under its ``_grid_``."""
    sampled = {point.size.classes for point in expansion.kernels_at_sizes(grid) if point.size}
    on_dataset = partial(grid.family.on_dataset, dataset=source.dataset, sampled=sampled, drawn=source.rows is None)
    checked = {arguments_label(values): on_dataset(code.with_revision(found)) for values, found in variants_of(grid)}

    def variant(values: Mapping[str, Any]) -> Formulation:
        if (label := arguments_label(values)) in checked:
            return checked[label]
        drawn = code.with_revision(variant_with(grid.formulation, values))
        with suppress(Exception, SystemExit):  # a worker meets the same error, and then only that trial fails
            return on_dataset(drawn)
        return drawn

    return variant


def _hidden_values(grid: Grid, secrets: Secrets) -> dict[str, str]:
    """The hash of each value under ``_grid_`` that its label hides, so that another value counts as an edit."""
    hashes: dict[str, str] = {}
    for name, values in grid.arguments.items():
        for text in map(value_label, values):
            if (shown := secrets.hide(text)) == text:
                continue
            if hashes.setdefault(f"value {name}={shown} of {grid.formulation.name}", digest(text)) != digest(text):
                raise InputError(f"two values of {name} under _grid_ differ only in a secret, which no label shows")
    return hashes


def _configurations_at(
    grid: Grid,
    point: KernelsAtSize,
    source: Source,
    by_kernel: Sequence[SweepMethod],
    variant: Callable[[Mapping[str, Any]], Formulation],
    settings: Settings,
    grid_entries: dict[str, str],
) -> Iterator[Configuration]:
    """The configurations at one size. ``by_kernel`` has their method without settings, for each of their kernels."""
    labels = _common_labels(grid, point, chooses_kernel=len(by_kernel) > 1)
    methods, make_protocol = MethodGrid(grid, by_kernel, variant, settings.metric), _protocols(grid, point, source)
    repeats, auto_seconds = grid.repeats, 0.0
    if (size := point.size) and grid.sizes and size.axis in grid.sizes.auto:
        repeats, auto_seconds = int(labels["size"] == grid.sizes.values[size.axis][0]), grid.sizes.seconds
    make_configuration = partial(
        Configuration,
        folds=_folds(repeats, expansion.fold_count(grid)),
        auto_seconds=auto_seconds,
        metric=settings.metric,
        inner_folds=grid.inner_folds,
        save=frozenset() if point.size else settings.save,  # a scaling sweep's few test rows show nothing
        data=source.payload_name,
        entries=_entries(grid, point, source, by_kernel) | grid_entries,
    )
    shapes = {share: _shape(grid, point, source, by_kernel, share) for share in grid.axes[TRAIN_SHARE.name]}
    templates: dict[Hashable, list[Template]] = {}
    for fold_values in combinations(expansion.fold_axes(grid)):
        if (case := tuple(value for name, value in fold_values.items() if name != SEED.name)) not in templates:
            templates[case] = list(methods.templates(fold_values, labels))
        protocol, shape = make_protocol(settings=fold_values), shapes[fold_values[TRAIN_SHARE.name]]
        yield from (
            make_configuration(template=template, protocol=protocol, shape=shape) for template in templates[case]
        )


@cache
def _folds(repeats: int, count: int) -> list[Fold]:
    return [Fold(repeat=repeat, index=index) for repeat in range(repeats) for index in range(count)]


def _entries(grid: Grid, point: KernelsAtSize, source: Source, by_kernel: Sequence[SweepMethod]) -> dict[str, str]:
    entries = {
        f"dataset {grid.dataset.name}": source.digest,
        f"formulation {grid.formulation.name}": by_kernel[0].formulation_identity,
    }
    # A bank that is generated for each size differs between sizes, which must not look like an edit.
    if point.size is None or (grid.kernels and point.size.axis != "kernels"):
        for method in by_kernel:
            if method.kernels:
                entries[f"kernel {method.kernels.name} on {grid.dataset.name}"] = method.kernels_identity
    return entries


def _protocols(grid: Grid, point: KernelsAtSize, source: Source) -> partial[Protocol]:
    """Makes the protocol that has the given ``settings``."""
    # Leave overridden settings out of the key, since they do not affect the result.
    if point.size is not None or grid.dataset.test:
        split = Split()
    else:
        split = Split(holdout=grid.split.holdout) if grid.split.holdout else grid.split
    return partial(
        Protocol,
        dataset=source.key_part(grid),
        synthetic=None if point.size else grid.dataset.synthetic,
        size=point.size,
        split=split,
        positions=source.positions,
        alias="" if point.size else source.alias,
    )


def _common_labels(grid: Grid, point: KernelsAtSize, *, chooses_kernel: bool) -> dict[str, Any]:
    labels = {
        "dataset": grid.dataset.name,
        "formulation": grid.formulation.name,
        "family": grid.formulation.family,
        "kernel": None if chooses_kernel else point.kernels and point.kernels.name,
    }
    if point.size is not None:
        return {**labels, "axis": point.size.axis, "size": getattr(point.size, point.size.axis), "base": point.base}
    split = f"holdout {grid.split.holdout:g}" if grid.split.holdout else f"{grid.split.folds} folds"
    return {**labels, "split": FIXED_TEST if grid.dataset.test else split}


def _shape(grid: Grid, point: KernelsAtSize, source: Source, by_kernel: Sequence[SweepMethod], share: float) -> Shape:
    dataset, size = source.dataset, point.size
    rows = len(dataset.labels)
    n_train = int(np.round(rows - (dataset.n_test or rows * (grid.split.holdout or 1 / grid.split.folds))))
    n_features = dataset.features.shape[1] + sum(len(words) - 1 for words in dataset.categories.values())
    return Shape(
        n_train=size.examples if size else round(share * n_train),
        n_test=TEST_ROWS if size else rows - n_train,
        n_features=(size.features or (n_features if source.rows else FEATURES)) if size else n_features,
        n_classes=size.classes if size else len(dataset.class_names),
        n_kernels=max(len(kernel_names(method)) for method in by_kernel),
    )
