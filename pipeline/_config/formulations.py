"""An entry of the config's ``formulations``: one of ours or a baseline by name, or a user's by ``_target_``."""

from dataclasses import replace
from typing import Any

from marginbench._config.argument_grids import GRID, all_values, argument_spaces
from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._common.checks import listed, one_of, text
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._declarations.axes import Stage
from marginbench.tasks._families._base.formulation import Formulation, shipped_formulation
from marginbench.tasks._families.registry import DEFAULT_FAMILY, FAMILIES


def parse_formulation(entry: Any) -> Formulation:
    if not isinstance(entry, dict):
        entry = {"name": text("a formulation", entry)}
    if "_target_" not in entry:
        name = text("a formulation", entry.get("formulation", entry.get("name", "?")))
        return _baseline(name, entry) if name in catalog("baselines") else _renamed(entry)
    arguments = dict(entry)
    target = text("a formulation's _target_", arguments.pop("_target_"))
    name = text("a formulation's name", arguments.pop("name", target.rpartition(".")[2]))
    allowed = one_of(*(family.name for family in FAMILIES.values() if family.takes_user_code))
    family = FAMILIES[allowed(f"family of {name!r},", arguments.pop("family", DEFAULT_FAMILY.name))]
    # A user's solver takes its own options as arguments, so it may list only the axes of the other stages.
    optional = [axis.name for axis in family.optional_axes if axis.stage is not Stage.SOLVER]
    listed_axes = listed(arguments.pop("axes", [axis.name for axis in family.default_user_axes])) if optional else []
    axes = tuple(one_of(*optional)(f"axis of {name!r},", axis) for axis in listed_axes)
    formulation = Formulation(name=name, family=family.name, target=target, axes=axes, arguments=arguments)
    _check_grid(formulation)
    return formulation


def with_shipped_space(formulation: Formulation) -> Formulation:
    """A baseline with its catalogue's space under ``_grid_``, but for the arguments that its entry gives."""
    if not formulation.baseline:
        return formulation
    arguments = formulation.arguments
    shipped = {
        name: v for name, v in catalog("baselines")[formulation.baseline]["space"].items() if name not in arguments
    }
    return replace(
        formulation, arguments={**arguments, GRID: [shipped | own for own in listed(arguments.get(GRID, {}))]}
    )


def _baseline(name: str, entry: dict[str, Any]) -> Formulation:
    """A standard classifier, with any further arguments of the entry."""
    varied = all_values(argument_spaces(entry))
    shipped = {key: v for key, v in catalog("baselines")[name].items() if key not in ("about", "space", *varied)}
    own = {key: value for key, value in entry.items() if key != "formulation"}
    return replace(parse_formulation({"name": name, **shipped, **own}), baseline=name)


def _renamed(entry: dict[str, Any]) -> Formulation:
    """One of ours under another ``name``, so that ``per_formulation`` can give it a second grid."""
    if "name" not in entry or entry.keys() - {"name", "formulation"}:
        raise InputError(
            f"formulation {entry!r} needs a _target_; one of ours is given by its name, or as "
            "{name: NEW_NAME, formulation: OURS}, and its own settings under per_formulation"
        )
    name = text("a formulation's name", entry["name"])
    return replace(shipped_formulation(text("a formulation", entry.get("formulation", name))), name=name)


def _check_grid(formulation: Formulation) -> None:
    """Refuse a malformed ``_grid_``, and an argument in it whose name the family's own settings have."""
    family = FAMILIES[formulation.family]
    sweep_keys = (
        {axis.name for axis in family.axes_of(formulation)} | {"kernels"} if family is not DEFAULT_FAMILY else set()
    )
    try:
        if taken := sorted(sweep_keys & all_values(argument_spaces(formulation.arguments)).keys()):
            raise InputError(f"{taken[0]} is a key of the sweep, so list its values there or under per_formulation")
    except InputError as error:
        raise InputError(f"formulation {formulation.name!r}: {error}") from None
