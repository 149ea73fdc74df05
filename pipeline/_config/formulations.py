"""An entry of the config's ``formulations``: one of ours by name, or a user's by ``_target_``."""

from typing import Any

from marginbench.tasks._common.checks import listed, one_of, text
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._families._base.axes import Stage
from marginbench.tasks._families._base.formulation import Formulation, shipped_formulation
from marginbench.tasks._families.registry import DEFAULT_FAMILY, FAMILIES


def parse_formulation(entry: Any) -> Formulation:
    if isinstance(entry, dict) and list(entry) == ["name"]:
        entry = entry["name"]
    if not isinstance(entry, dict):
        return shipped_formulation(text("a formulation", entry))
    if "_target_" not in entry:
        raise InputError(f"formulation {entry!r} needs a _target_; one of ours is given by its name alone")
    arguments = dict(entry)
    target = text("a formulation's _target_", arguments.pop("_target_"))
    name = text("a formulation's name", arguments.pop("name", target.rpartition(".")[2]))
    allowed = one_of(*(family.name for family in FAMILIES.values() if family.takes_user_code))
    family = FAMILIES[allowed(f"family of {name!r},", arguments.pop("family", DEFAULT_FAMILY.name))]
    # A user's solver takes its own options as arguments, so it may list only the axes of the other stages.
    optional = [axis.name for axis in family.optional_axes if axis.stage is not Stage.SOLVER]
    listed_axes = listed(arguments.pop("axes", [axis.name for axis in family.default_user_axes])) if optional else []
    axes = tuple(one_of(*optional)(f"axis of {name!r},", axis) for axis in listed_axes)
    return Formulation(name=name, family=family.name, target=target, axes=axes, arguments=arguments)
