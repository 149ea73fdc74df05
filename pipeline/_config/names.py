"""Keeping apart different datasets, kernels and formulations that reach one sweep under the same name.

Within one list such a clash is refused. Between lists the user may not have written both entries, so one is renamed.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from marginbench._config.compose import Composed
from marginbench._config.defaults import BLOCKS
from marginbench._config.grids import Grid, parse_datasets, parse_formulations
from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._common.nested import without
from marginbench.tasks._families.registry import learns_kernel_weights
from marginbench.tasks._kernels.spec import BANK, KernelSet, KernelSpec, parse_kernels

# What was done about a clash, as a sentence for the user.
Caveats = list[str]


def without_misdirected_settings(sweep: Composed) -> tuple[dict[str, Any], Caveats]:
    """The config, less what its experiment sets for a shipped dataset or formulation whose name another has taken."""
    datasets, formulations = parse_datasets(sweep.data), parse_formulations(sweep.data)
    users = {
        "per_dataset": [
            spec.name for spec in datasets if spec.name != ("synthetic" if spec.synthetic else spec.shipped)
        ],
        "per_formulation": [entry.name for entry in formulations if entry.name != entry.catalog_name],
    }
    taken = {(block, name) for block in BLOCKS for name in users[block] if name in catalog(BLOCKS[block])}
    data = without(sweep.data, lambda place: len(place) > 2 and place[:2] in taken and sweep.last_source(*place) == 0)
    return data, [
        f"The experiment's {block}.{name} is for the shipped {name}, and is not applied to yours."
        for block, name in sorted(taken)
        if data[block].get(name) != sweep.data[block].get(name)
    ]


def with_distinct_kernels(grids: Sequence[Grid], data: Mapping[str, Any]) -> tuple[list[Grid], Caveats]:
    """The grids, with the formulation added to the name of its own kernel where a dataset has another so called."""
    renamed, caveats = [], []
    for grid in grids:
        if "kernels" in data["per_formulation"].get(grid.formulation.name, {}):
            rivals = [other for other in grids if other.dataset.name == grid.dataset.name]
            names = _new_kernel_names(grid, rivals, grid.formulation.name)
            caveats += [_renaming("kernel", old, new, f"{grid.formulation.name}'s") for old, new in names.items()]
            renamed.append(replace(grid, kernel_names=names))
        else:
            renamed.append(grid)
    return renamed, caveats


def joined(first: Sequence[Grid], others: Sequence[Grid], experiment: str) -> tuple[list[Grid], Caveats]:
    """A sweep's grids, followed by those of the experiment that ``also`` names.

    The experiment's datasets and kernels give way. Of two formulations the user's does, since one of ours is known by
    its name, in keys and beside published exponents.
    """
    grids, caveats = [], []
    formulations = {grid.formulation.name: grid.formulation for grid in others}
    for grid in first:
        formulation = grid.formulation
        if formulations.get(formulation.name, formulation) != formulation:
            name = _qualified(formulation.name, "own", {other.formulation.name for other in first})
            caveats.append(_renaming("formulation", formulation.name, name, "yours"))
            formulation = replace(formulation, name=name)
        grids.append(replace(grid, formulation=formulation))
    datasets, whose = {grid.dataset.name: grid.dataset for grid in first}, f"the experiment {experiment}'s"
    for grid in others:
        dataset = grid.dataset
        if datasets.get(dataset.name, dataset) != dataset:
            name = _qualified(dataset.name, experiment, datasets)
            caveats.append(_renaming("dataset", dataset.name, name, whose))
            dataset = replace(dataset, name=name)
        names = _new_kernel_names(grid, first, experiment)
        caveats += [_renaming("kernel", old, new, whose) for old, new in names.items()]
        grids.append(replace(grid, dataset=dataset, kernel_names=names))
    return grids, caveats


def kernel_meaning(kernels: KernelSet) -> list[KernelSpec]:
    """Equal for sets that differ only in names."""
    return [replace(member, name="") for member in kernels.members]


def _new_kernel_names(grid: Grid, rivals: Sequence[Grid], owner: str) -> dict[str, str]:
    """A new name for each of the grid's kernels whose name stands for something else in one of the ``rivals``."""
    theirs = [_kernel_meanings(rival) for rival in rivals if rival is not grid]
    taken = {name for meanings in theirs for name in meanings}
    return {
        name: _qualified(name, owner, taken)
        for name, meaning in _kernel_meanings(grid).items()
        if any(meanings.get(name, meaning) != meaning for meanings in theirs)
    }


def _kernel_meanings(grid: Grid) -> dict[str, list[KernelSpec]]:
    """The kernels that each of the grid's names stands for."""
    scales_kernels = grid.sizes and "kernels" in grid.sizes.values and learns_kernel_weights(grid.formulation)
    sets = (parse_kernels(BANK), *grid.kernel_sets) if scales_kernels else grid.kernel_sets
    return {grid.kernel_names.get(kernels.name, kernels.name): kernel_meaning(kernels) for kernels in sets}


def _qualified(name: str, owner: str, taken: Collection[str]) -> str:
    """``iris (default)``: the name with its owner's, as often as it takes to make it new."""
    qualified = f"{name} ({owner})"
    return _qualified(qualified, owner, taken) if qualified in taken else qualified


def _renaming(kind: str, old: str, new: str, whose: str) -> str:
    return f"Different {kind}s are called {old!r}, so {whose} appears as {new!r}."
