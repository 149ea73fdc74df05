"""Everything that a sweep will compute, checked before any solve."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from marginbench._config.settings import Settings
from marginbench._plan.configuration import Configuration, configurations_of
from marginbench._plan.expansion import check_count
from marginbench._plan.inputs import read_sources
from marginbench._plan.notes import plan_notes
from marginbench._plan.user_code import read_user_code
from marginbench.tasks._common.errors import InputError


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    """A sweep's configurations, and what they need.

    Attributes:
        datasets: A description of each dataset, by name.
        payloads: What travels to the workers, by name: each dataset, and any Python files of the user's.
        code: The name of the payload with those files.
        notes: What could make the user misread the results.
    """

    settings: Settings
    configurations: Sequence[Configuration]
    datasets: Mapping[str, Mapping[str, Any]]
    payloads: Mapping[str, bytes]
    code: str | None
    notes: Sequence[str]


def make_plan(settings: Settings) -> Plan:
    check_count(settings.grids)
    code = read_user_code(settings.code_folders, settings.grids)
    sources = read_sources(settings.grids)
    by_id: dict[str, Configuration] = {}
    for grid in settings.grids:
        for configuration in configurations_of(grid, sources[grid.dataset.name], code):
            by_id.setdefault(configuration.id, configuration)
    if not (configurations := list(by_id.values())):
        raise InputError("nothing would run: only formulations that learn kernel weights have the axis sizes.kernels")
    if settings.refit:
        _check_refit([configuration for configuration in configurations if not configuration.timed])
    return Plan(
        settings=settings,
        configurations=configurations,
        datasets={name: source.description() for name, source in sources.items()},
        payloads={**{source.payload_name: source.payload() for source in sources.values()}, **code.payloads},
        code=next(iter(code.payloads), None),
        notes=list(dict.fromkeys(plan_notes(settings.grids, configurations))),
    )


def _check_refit(candidates: Sequence[Configuration]) -> None:
    if len(names := {configuration.labels["dataset"] for configuration in candidates}) != 1:
        raise InputError(f"refit needs a sweep over exactly one dataset, without sizes; this one has {len(names)}")
    for configuration in candidates:
        kernels = configuration.methods[0].kernels
        if kernels and not all(member.needs_features for member in kernels.members):
            raise InputError(f"refit makes a model that predicts from features, which kernel {kernels.name!r} cannot")
