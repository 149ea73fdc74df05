"""The part of a config that says what to solve: one checked grid for each dataset and formulation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from marginbench._config.argument_grids import ArgumentSpace, all_values, argument_spaces
from marginbench._config.defaults import BLOCKS, check_keys, defaults
from marginbench._config.formulations import parse_formulation, with_shipped_space
from marginbench._config.sizes import SCALING_AXES, Sizes, parse_sizes
from marginbench._config.spaces import RANDOM, Range, Search, is_range, parse_range, parse_search
from marginbench.tasks._common.checks import Check, each, listed, number, one_of, optional, whole
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.nested import merged
from marginbench.tasks._data.folds import Split
from marginbench.tasks._data.settings import VALUE_CHECKS
from marginbench.tasks._data.spec import DatasetSpec, parse_dataset
from marginbench.tasks._declarations.axes import KAPPA, PROBABILITIES, TRAIN_SHARE, WIDTH, Axis
from marginbench.tasks._families._base.family import Family
from marginbench.tasks._families._base.formulation import Formulation
from marginbench.tasks._families.registry import AXES, FAMILIES
from marginbench.tasks._kernels.spec import KernelSet, parse_kernels

# The keys that may also be set for one dataset or formulation.
_GRID_KEYS = (*AXES, "kernels", "folds", "holdout", "repeats", "select", "inner_folds", "search", "sizes")
KERNELS = "kernels"
_SELECTABLE = (*(axis.name for axis in AXES.values() if axis.selectable), KERNELS)


@dataclass(frozen=True, kw_only=True)
class Grid:
    """The settings of one formulation on one dataset.

    Attributes:
        axes: The values of every axis, by name, whether or not the formulation uses it.
        argument_spaces: What the formulation's ``_grid_`` lists.
        select: What is chosen by inner cross-validation, if it has several values. A ``search`` adds to the config's.
        kernels: None means the family's default.
        kernel_names: What to call a set of kernels in the results, where its own name stands for another too.
        sizes: None unless it is a scaling sweep's.
    """

    dataset: DatasetSpec
    formulation: Formulation
    axes: Mapping[str, tuple[Any, ...]]
    argument_spaces: Sequence[ArgumentSpace]
    kernels: tuple[KernelSet, ...] | None
    split: Split
    repeats: int
    select: tuple[str, ...]
    inner_folds: int
    search: Search | None
    sizes: Sizes | None
    kernel_names: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def arguments(self) -> Mapping[str, Sequence[Any]]:
        """The values of each argument in any of its spaces, by name."""
        return all_values(self.argument_spaces)

    @property
    def family(self) -> Family[Any]:
        return FAMILIES[self.formulation.family]

    @property
    def kernel_sets(self) -> tuple[KernelSet, ...]:
        """The given kernels, or else the family's default. It is empty if the family uses none."""
        default = self.family.default_kernels
        return () if default is None else self.kernels or (parse_kernels(default),)


def parse_datasets(data: Mapping[str, Any]) -> list[DatasetSpec]:
    entries = data["datasets"]
    if entries is None:
        if not any(data["sizes"][axis] for axis in SCALING_AXES):
            raise InputError("the sweep names no datasets; add some, as in datasets=[iris,mine.csv]")
        entries = "synthetic"
    folder = Path(data["relative_to"]["datasets"])
    specs = [parse_dataset(entry, folder=folder) for entry in listed(entries)]
    # `together` is not handed down: in an entry it also settles what the default leaves to chance or in doubt.
    if VALUE_CHECKS["copies"]("copies", data["copies"]) == "apart":
        specs = [spec if spec.copies or spec.synthetic else replace(spec, copies="apart") for spec in specs]
    return _distinct("datasets", specs)


def parse_formulations(data: Mapping[str, Any]) -> list[Formulation]:
    return _distinct("formulations", [parse_formulation(entry) for entry in listed(data["formulations"])])


def parse_grids(data: Mapping[str, Any]) -> list[Grid]:
    datasets, formulations = parse_datasets(data), parse_formulations(data)
    grid_defaults = {key: value for key, value in defaults().items() if key in _GRID_KEYS}
    for block in BLOCKS:
        for name, settings in data[block].items():
            check_keys({name: settings}, {name: grid_defaults}, f"{block}.")
    arguments = [name for formulation in formulations for name in _argument_names(formulation)]
    selectable = one_of(*dict.fromkeys([*_SELECTABLE, *arguments]))
    grids = []
    for dataset in datasets:
        for formulation in formulations:
            keys, fixed = data, set(each("search.fixed", data["search"]["fixed"], one_of(*AXES), may_be_empty=True))
            for block, name in (("per_dataset", dataset.name), ("per_formulation", formulation.name)):
                special = data[block].get(name, {})
                keys = merged(keys, special) | {axis: special[axis] for axis in special.keys() & AXES}  # ranges whole
                fixed |= {key for key, value in special.items() if value is not None}
            if keys["search"]["budget"] is None:
                grids.append(_grid(dataset, formulation, keys, selectable))
            else:
                fixed |= {key for key, default in grid_defaults.items() if keys[key] != default}
                keys = {**keys, **_family_space(formulation, fixed)}
                grids.append(_grid(dataset, with_shipped_space(formulation), keys, selectable))
    if data["search"]["sampler"] != RANDOM and not any(grid.search for grid in grids):
        raise InputError(f"search.sampler={data['search']['sampler']} needs a budget, such as search.budget=20")
    return grids


def _argument_names(formulation: Formulation) -> list[str]:
    return list(all_values(argument_spaces(with_shipped_space(formulation).arguments)))


def _family_space(formulation: Formulation, fixed: set[str]) -> dict[str, Any]:
    """The keys of its family's space that the formulation uses, and that the config has not ``fixed``."""
    family = FAMILIES[formulation.family]
    free = {KERNELS, *(axis.name for axis in family.axes_of(formulation))} - fixed
    free -= {WIDTH.name} if KAPPA.name in fixed else set()
    return {key: value for key, value in family.space.items() if key in free}


def with_label_blind_rules(grid: Grid) -> Grid:
    """The grid with the default beside each value that looks at the true label, so that a refit has rows to go by."""
    axes = dict(grid.axes)
    for name, values in grid.axes.items():
        if set(values) & set(AXES[name].label_aware) and AXES[name].typed_default not in values:
            axes[name] = (*values, AXES[name].typed_default)
    return grid if grid.sizes else replace(grid, axes=axes)


def _distinct(key: str, entries: list[Any]) -> list[Any]:
    """The entries without repeats. Names tell rows apart, so two different entries cannot share one."""
    if not entries:
        raise InputError(f"{key} is an empty list, so nothing would run; give it at least one value")
    by_name: dict[str, Any] = {}
    for entry in entries:
        if by_name.setdefault(entry.name, entry) != entry:
            raise InputError(f"two different {key} are called {entry.name!r}; give one of them another `name`")
    return list(by_name.values())


def _grid(dataset: DatasetSpec, formulation: Formulation, data: Mapping[str, Any], selectable: Check[str]) -> Grid:
    kernels = None
    if data["kernels"] is not None:
        folder = Path(data["relative_to"]["kernels"])
        kernels = _distinct("kernels", [parse_kernels(entry, folder=folder) for entry in listed(data["kernels"])])
    sizes = parse_sizes(data["sizes"])
    select = each("select", data["select"] or [], selectable, may_be_empty=True)
    axes = {name: _axis_values(axis, data[name]) for name, axis in AXES.items()}
    spaces, search = argument_spaces(formulation.arguments), parse_search(data["search"])
    arguments = all_values(spaces)
    ranged = [name for name, values in (*axes.items(), *arguments.items()) if any(isinstance(v, Range) for v in values)]
    if sizes:
        unfixed = {"select": select, "search": search, TRAIN_SHARE.name: axes[TRAIN_SHARE.name] != (1,)}
        for key in filter(unfixed.get, unfixed):
            raise InputError(f"{key} cannot be combined with sizes: an exponent is measured at fixed settings")
        axes[PROBABILITIES.name] = (None,)  # nothing is scored
    used = {axis.name for axis in FAMILIES[formulation.family].axes_of(formulation)} | arguments.keys()
    for name in (name for name in ranged if name in used and not search):
        raise InputError(
            f"{name} of {formulation.name} is a range, which needs a search; set search.budget, such as to 20"
        )
    holdout = optional(number(above=0, below=1))("holdout", data["holdout"])
    return Grid(
        dataset=dataset,
        formulation=formulation,
        axes=axes,
        argument_spaces=spaces,
        kernels=None if kernels is None else tuple(kernels),
        split=Split(folds=whole(2)("folds", data["folds"]), holdout=holdout),
        repeats=whole(1)("repeats", data["repeats"]),
        select=tuple(sorted({*select, *ranged, *arguments} if search else select)),
        search=search,
        inner_folds=whole(2)("inner_folds", data["inner_folds"]),
        sizes=sizes,
    )


def _axis_values(axis: Axis[Any], given: Any) -> tuple[Any, ...]:
    if not any(map(is_range, listed(given))):
        return each(axis.name, given, axis.check_config)
    if not (axis.selectable and axis.type is float):
        allowed = ", ".join(other.name for other in AXES.values() if other.selectable and other.type is float)
        raise InputError(f"{axis.name} takes a value or a list, and no range; these axes take one: {allowed}")
    if isinstance(given, list):
        raise InputError(f"{axis.name} has a range inside a list; give the range alone")
    return (parse_range(axis.name, given, axis.check),)
