"""What a formulation turns out not to do, once its code is loaded: follow an axis, or give the sweep's metric."""

from collections.abc import Sequence
from dataclasses import replace

from marginbench._config.grids import Grid
from marginbench._plan.configuration import Configuration
from marginbench._plan.user_code import blaming, variants_of
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._declarations.axes import PROBABILITIES
from marginbench.tasks._declarations.measures import Measure


def without_unusable_axes(grid: Grid) -> tuple[Grid, list[str]]:
    """The grid with each axis that a user's code cannot follow at its default, and a sentence on each."""
    if any(grid.axes[PROBABILITIES.name]) and not any(_lacks(grid, PROBABILITIES.name)):
        grid = replace(grid, axes={**grid.axes, PROBABILITIES.name: (None,)})  # it has its own
    moved = [axis for axis in grid.family.axes if grid.axes[axis.name] != (axis.default,)]
    if grid.formulation.shipped or not moved:
        return grid, []
    reasons: dict[str, str] = {}
    with blaming(grid.formulation):
        for _, formulation in variants_of(grid):
            reasons |= grid.family.unusable_axes(formulation)
    reasons |= dict.fromkeys(grid.arguments, "its own _grid_ has that argument")
    unusable = [axis for axis in moved if axis.name in reasons]
    caveats = [
        f"{grid.formulation.name} cannot follow {axis.name}, since {reasons[axis.name]}. It runs as it is, and its "
        f"{axis.name} is empty."
        for axis in unusable
    ]
    return replace(grid, axes={**grid.axes, **{axis.name: (axis.default,) for axis in unusable}}), caveats


def metric_caveats(grids: Sequence[Grid], configurations: Sequence[Configuration], metric: Measure) -> list[str]:
    """Name the formulations that cannot give the metric. Refuse one that would have to select by it."""
    if not (needs := metric.needs):
        return []
    by_name = {grid.formulation.name: grid for grid in grids if not grid.sizes}
    lacking = {name for name, grid in by_name.items() if all(_lacks(grid, needs))}
    calibrates, caveats = needs == PROBABILITIES.name, {}
    for configuration in configurations if lacking else ():
        if (name := configuration.label("formulation")) in lacking and not (calibrates and configuration.label(needs)):
            if configuration.selects:
                remedy = "set probabilities=true" if calibrates else f"set per_formulation.{name}.select=[]"
                remedy = f"leave {name} out" if configuration.label("sampler") and not calibrates else remedy
                raise InputError(
                    f"{name} has no {needs}, so its settings cannot be chosen by {metric.name}; "
                    f"take another metric, or {remedy}"
                )
            caveats[name] = f"{name} has no {needs}, so its {metric.name} is empty."
    return [caveat + " Set probabilities=true." * calibrates for caveat in caveats.values()]


def _lacks(grid: Grid, needed: str) -> list[bool]:
    """Whether each variant of the grid's formulation is known not to give that value of ``Measure.needs``."""
    with blaming(grid.formulation):
        return [needed in grid.family.never_evaluated(variant) for _, variant in variants_of(grid)]
