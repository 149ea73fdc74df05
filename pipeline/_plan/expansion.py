"""Which axes a formulation uses and the values that they take: all that is needed to count a grid."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from marginbench._config.argument_grids import ArgumentSpace, all_values, arguments_label
from marginbench._config.grids import KERNELS, Grid
from marginbench._config.spaces import combinations, range_in, size_of, varies
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.scalers import Scaler
from marginbench.tasks._declarations.axes import FEATURE_SCALING, KAPPA, SCALER, SCALER_FOR_OWN_DATA, WIDTH
from marginbench.tasks._families.registry import AXES, FOLD_AXES, FOLLOWED_AXES, learns_kernel_weights
from marginbench.tasks._kernels.spec import BANK, KernelSet, bank
from marginbench.tasks._worker.job import Size

MAX_FOLD_SOLVES = 1_000_000

AxisValues = Mapping[str, Sequence[Any]]


@dataclass(frozen=True, kw_only=True)
class KernelsAtSize:
    """A set of kernels, at one size if the grid has sizes. ``base`` is the label of the sizes that are held fixed."""

    kernels: KernelSet | None
    size: Size | None = None
    base: str | None = None


def kernels_at_sizes(grid: Grid) -> Iterator[KernelsAtSize]:
    """Each set of kernels at each size. A bank that a family uses by default has ``sizes.kernels`` widths."""

    def named(kernels: KernelSet) -> KernelSet:
        return replace(kernels, name=grid.kernel_names.get(kernels.name, kernels.name))

    default = grid.family.default_kernels
    given = tuple(map(named, grid.kernel_sets)) or (None,)
    if (sizes := grid.sizes) is None:
        yield from (KernelsAtSize(kernels=kernels) for kernels in given)
        return
    for axis, values in sizes.values.items():
        if axis == "kernels" and not learns_kernel_weights(grid.formulation):
            continue
        banked = axis == "kernels" or (grid.kernels is None and default == BANK)
        fixed = [name for name in sizes.base if name != axis and (banked or name != "kernels")]
        base = " ".join(f"{name}={sizes.base[name]}" for name in fixed)
        for value in values:
            size = Size(axis=axis, **{**sizes.base, axis: value})
            sets = (named(KernelSet(BANK, bank(size.kernels).members)),) if banked else given
            yield from (KernelsAtSize(kernels=kernels, size=size, base=base) for kernels in sets)


def kernel_choices(grid: Grid) -> list[list[KernelsAtSize]]:
    """``kernels_at_sizes``, with those that ``select`` chooses among in one list."""
    points = list(kernels_at_sizes(grid))
    return [points] if KERNELS in grid.select else [[point] for point in points]


def argument_rows(grid: Grid) -> Iterator[tuple[dict[str, Any], list[ArgumentSpace]]]:
    """For each configuration that the ``_grid_`` makes: its own arguments, and the spaces of those that it chooses."""
    rows: dict[str | None, tuple[dict[str, Any], list[ArgumentSpace]]] = {}
    for space in grid.argument_spaces:
        chosen = {name: space[name] for name in grid.select if name in space}
        for own in combinations({name: values for name, values in space.items() if name not in chosen}):
            rows.setdefault(arguments_label(own), (own, []))[1].append(chosen)
    for own, spaces in rows.values():
        everywhere = {name: values for name, values in all_values(spaces).items() if all(name in s for s in spaces)}
        single = {name: values[0] for name, values in everywhere.items() if not varies(values)}
        left = [{name: values for name, values in space.items() if name not in single} for space in spaces]
        yield {**own, **single}, list({repr(space): space for space in left}.values())


def fold_axes(grid: Grid) -> AxisValues:
    return {axis.name: grid.axes[axis.name] for axis in FOLD_AXES}


def scalers(grid: Grid, dataset: Dataset) -> tuple[Scaler, ...]:
    """The grid's scalers. Null is the papers' ``range``, except where a user's own features are scaled."""
    is_own = grid.dataset.shipped is None and grid.dataset.synthetic is None
    is_scaled = dataset.features.shape[1] and grid.axes[FEATURE_SCALING.name] != ("none",)
    default = SCALER_FOR_OWN_DATA if is_own and is_scaled else SCALER.implied
    return tuple(scaler or default for scaler in grid.axes[SCALER.name])


def method_axes(grid: Grid, kernels: KernelSet | None, fold_values: Mapping[str, Any]) -> AxisValues:
    """The distinct values of each axis that the formulation uses, with automatic defaults worked out."""
    family = grid.family
    values = {
        axis.name: tuple(
            dict.fromkeys(axis.resolve(given, fold_values, family.defaults) for given in grid.axes[axis.name])
        )
        for axis in family.axes_of(grid.formulation)
    }
    if kernels is not None and not kernels.has_kappa:
        values = {name: listed for name, listed in values.items() if name not in (KAPPA.name, WIDTH.name)}
    always_set = {name: True for name, listed in values.items() if None not in listed}
    return without_overridden(values, always_set)


def without_overridden(values: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """``values`` less each axis whose place is taken by another that is set in ``settings``."""
    return {
        name: value
        for name, value in values.items()
        if (other := AXES[name].overridden_by) is None or settings.get(other) is None
    }


def candidates(grid: Grid, values: AxisValues) -> AxisValues:
    """The axes to choose by inner cross-validation, each with its candidates from the smallest."""
    several = [name for name in grid.select if varies(values.get(name, ()))]
    return {name: sorted(values[name], key=lambda value: (value is not None, value)) for name in several}


def with_distinct_effects(
    name: str, values: Sequence[Any], fold_values: Mapping[str, Any], kernels: KernelSet | None
) -> list[Any]:
    """The values of an axis, less each that poses the same problem as an earlier one. The kernels must be bound."""
    if (effect := AXES[name].effect) is None:
        return list(values)
    if span := range_in(values):
        at_low, at_high = (effect(end, fold_values, kernels) for end in (span.low, span.high))
        return [span.low] if at_low == at_high else [span]
    first: dict[Hashable, Any] = {}
    for value in values:
        first.setdefault(effect(value, fold_values, kernels), value)
    return list(first.values())


def fold_count(grid: Grid) -> int:
    return 1 if grid.sizes or grid.dataset.test or grid.split.holdout else grid.split.folds


def distinct_method_axes(grid: Grid, kernels: KernelSet | None) -> Iterator[tuple[int, AxisValues]]:
    """Each result that ``method_axes`` can have, with how many combinations of the fold's axes lead to it.

    Only the fold axes that another axis follows are expanded, so this stays quick for a grid of any size.
    """
    followed = set(FOLLOWED_AXES.values())
    fold = fold_axes(grid)
    others = math.prod(len(values) for name, values in fold.items() if name not in followed)
    for fold_values in combinations({name: values for name, values in fold.items() if name in followed}):
        yield others, method_axes(grid, kernels, fold_values)


def check_count(grids: Sequence[Grid]) -> None:
    """Refuse too large a sweep by arithmetic, before any data is read or any configuration is made."""
    total = 0
    for grid in grids:
        arguments = [_rows_and_candidates(grid, space) for space in grid.argument_spaces]
        if grid.search:  # it makes one configuration of them all
            arguments = [(1, sum(count for _, count in arguments))]
        for points in kernel_choices(grid):
            for cases in zip(*(distinct_method_axes(grid, point.kernels) for point in points), strict=True):
                rows, counts = zip(*(_rows_and_candidates(grid, values) for _, values in cases), strict=True)
                folds = cases[0][0] * max(rows) * grid.repeats * fold_count(grid)
                for row_count, argument_count in arguments:
                    count = sum(counts) * argument_count
                    trials = min(count, grid.search.budget) if grid.search else count
                    total += folds * row_count * (1 + trials * grid.inner_folds if count > 1 else 1)
    if total > MAX_FOLD_SOLVES:
        raise InputError(f"this grid has {total:,} fold-solves, and the limit is {MAX_FOLD_SOLVES:,}; split the sweep")


def _rows_and_candidates(grid: Grid, space: AxisValues) -> tuple[Any, Any]:
    """How many configurations these settings make, and how many candidates each has."""
    chosen = {name: values for name, values in space.items() if name in grid.select}
    return size_of({name: values for name, values in space.items() if name not in chosen}), size_of(chosen)
