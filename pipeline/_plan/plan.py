"""Everything that a sweep will compute, checked before any solve."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from marginbench._config.grids import Grid
from marginbench._config.settings import Settings
from marginbench._plan.configuration import Configuration, configurations_of
from marginbench._plan.expansion import check_count
from marginbench._plan.inputs import read_sources
from marginbench._plan.user_code import read_user_code
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._families._base.axes import FEATURE_SCALING
from marginbench.tasks._families.registry import learns_kernel_weights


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
        notes=list(dict.fromkeys(_notes(settings.grids, configurations))),
    )


def _check_refit(candidates: Sequence[Configuration]) -> None:
    if len(names := {configuration.labels["dataset"] for configuration in candidates}) != 1:
        raise InputError(f"refit needs a sweep over exactly one dataset, without sizes; this one has {len(names)}")
    for configuration in candidates:
        kernels = configuration.methods[0].kernels
        if kernels and not all(member.needs_features for member in kernels.members):
            raise InputError(f"refit makes a model that predicts from features, which kernel {kernels.name!r} cannot")


def _notes(grids: Sequence[Grid], configurations: Sequence[Configuration]) -> Iterator[str]:
    for grid in grids:
        for axis in grid.family.fixed_axes(grid.formulation):
            if grid.axes[axis.name] != (axis.default,):
                yield f"{grid.formulation.name} has no axis {axis.name}: it solves with {axis.name}={axis.default}."
        if "global" in grid.axes[FEATURE_SCALING.name]:
            yield "feature_scaling=global fits the scaling on test rows too."
    chosen = {axis for configuration in configurations for axis in configuration.choices[0]}
    for name in sorted({name for grid in grids for name in grid.select} - chosen):
        yield f"select names {name}, but no formulation here has several values of it to choose from."
    on_several = [
        configuration.methods[0].formulation
        for configuration in configurations
        if configuration.shape.n_kernels > 1 and not configuration.timed
    ]
    if on_several and all(map(learns_kernel_weights, on_several)):
        yield "Learned kernel weights often lose to the plain mean; add svc or qp_unfolded to formulations to see."
