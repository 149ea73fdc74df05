"""What a formulation turns out not to do, once its code is loaded: follow an axis, or give the sweep's metric."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from marginbench._config.grids import Grid
from marginbench._plan.configuration import Configuration
from marginbench._plan.user_code import blaming, variants_of
from marginbench.tasks._common.catalog import locate
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._declarations.measure import Measure
from marginbench.tasks._families._base.list_arguments import grid_advice, list_arguments


def without_unusable_axes(grid: Grid) -> tuple[Grid, list[str]]:
    """The grid with each axis that a user's code cannot follow at its default, and a sentence on each."""
    moved = [axis for axis in grid.family.axes if grid.axes[axis.name] != (axis.default,)]
    if grid.formulation.shipped or not moved:
        return grid, []
    reasons: dict[str, str] = {}
    with blaming(grid.formulation):
        for _, formulation in variants_of(grid):
            reasons |= grid.family.unusable_axes(formulation)
    reasons |= dict.fromkeys(grid.arguments, "its own _grid_ has that argument")
    unusable = [axis for axis in moved if axis.name in reasons]
    notes = [
        f"{grid.formulation.name} cannot follow {axis.name}, since {reasons[axis.name]}. It runs as it is, and its "
        f"{axis.name} is empty."
        for axis in unusable
    ]
    return replace(grid, axes={**grid.axes, **{axis.name: (axis.default,) for axis in unusable}}), notes


def metric_notes(grids: Sequence[Grid], configurations: Sequence[Configuration], metric: Measure[Any]) -> list[str]:
    """Name the formulations that cannot give the metric. Refuse one that would have to select by it."""
    lacking = []
    for name, grid in {grid.formulation.name: grid for grid in grids if metric.needs and not grid.sizes}.items():
        with blaming(grid.formulation):
            if all(metric.needs in grid.family.never_evaluated(variant) for _, variant in variants_of(grid)):
                lacking.append(name)
    for configuration in configurations if lacking else ():
        if configuration.selects and (name := configuration.labels["formulation"]) in lacking:
            raise InputError(
                f"{name} has no {metric.needs}, so select cannot choose its settings by {metric.name}; "
                f"take another metric, or set per_formulation.{name}.select=[]"
            )
    return [f"{name} has no {metric.needs}, so its {metric.name} is empty." for name in lacking]


def list_argument_notes(grid: Grid) -> Iterator[str]:
    """Point to ``_grid_`` where a list is given for an argument whose default is a single number."""
    for _, formulation in variants_of(grid) if not grid.formulation.shipped else ():
        for node, name in list_arguments({"_target_": formulation.target, **formulation.arguments}):
            if name not in grid.arguments and type(_default(node["_target_"], name)) in (int, float):
                yield f"{formulation.name} gets the list under {name} as one value. {grid_advice(name, node[name])}"


def _default(target: str, name: str) -> object:
    try:
        return inspect.signature(locate(target)).parameters[name].default
    except (KeyError, ValueError, TypeError):  # it has no such parameter, or no signature
        return None
