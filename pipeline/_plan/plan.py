"""Everything that a sweep will compute, checked before any solve."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from marginbench._config.settings import Settings
from marginbench._plan import abilities
from marginbench._plan.caveats import plan_caveats
from marginbench._plan.configuration import Configuration
from marginbench._plan.expansion import check_count
from marginbench._plan.grid_configurations import configurations_of
from marginbench._plan.inputs import read_sources, with_aliases, with_reachable_sizes
from marginbench._plan.user_code import library_versions, read_user_code
from marginbench._store import saved
from marginbench._store.contents import check_trials_file
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.load import load_dataset
from marginbench.tasks._data.spec import DatasetSpec
from marginbench.tasks._worker.job import MODELS


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    """A sweep's configurations, and what they need.

    Attributes:
        datasets: A description of each dataset, by name.
        payloads: What travels to the workers, by name: each dataset, and any Python files of the user's.
        code: The name of the payload with those files.
        packages: The top-level packages that the ``_target_``s come from or import.
        caveats: What could make the user misread the results.
    """

    settings: Settings
    configurations: Sequence[Configuration]
    datasets: Mapping[str, Mapping[str, Any]]
    payloads: Mapping[str, bytes]
    code: str | None
    packages: frozenset[str]
    caveats: Sequence[str]

    @property
    def libraries(self) -> Mapping[str, str]:
        """The driver's version of each installed library behind a ``_target_``, by its distribution's name."""
        return library_versions(self.packages)


def make_plans(sweeps: Sequence[Settings], load: Callable[[DatasetSpec], Dataset] = load_dataset) -> list[Plan]:
    """The plans of a multirun. Refuses jobs that share a folder if the later would replace the earlier's rows."""
    load = cache(load)  # a dataset's function is called once, however many jobs name it
    plans = [make_plan(settings, load) for settings in sweeps]
    for folder in dict.fromkeys(settings.output for settings in sweeps):
        sharing = [plan for plan in plans if plan.settings.output == folder]
        if len(sharing) > 1:
            remedy = "let `output` vary between the jobs of --multirun"
            if not all(plan.settings.keep_earlier for plan in sharing):
                raise InputError(f"with keep_earlier=false, each job would take the others out of {folder}; {remedy}")
            _distinct((configuration for plan in sharing for configuration in plan.configurations), remedy)
    return plans


def make_plan(settings: Settings, load: Callable[[DatasetSpec], Dataset] = load_dataset) -> Plan:
    try:
        return _checked_plan(settings, load)
    except InputError as error:  # it may quote what the user's code said of its arguments
        if (hidden := settings.secrets.hide(str(error))) == str(error):
            raise
        raise InputError(hidden) from None


def _checked_plan(settings: Settings, load: Callable[[DatasetSpec], Dataset]) -> Plan:
    check_count(settings.grids)
    check_trials_file(settings.output)
    code = read_user_code(settings.code_folders, settings.grids)
    grids, caveats = [], list(settings.caveats)
    for grid, unusable in map(abilities.without_unusable_axes, settings.grids):
        grids.append(grid)
        caveats += unusable
    sources = read_sources(grids, load)
    # Saved files are asked for by key, and come back with the names of one dataset.
    if settings.save or os.path.isdir(settings.output / saved.FOLDER):
        sources = with_aliases(sources)
    grids = [with_reachable_sizes(grid, sources[grid.dataset.name].dataset) for grid in grids]
    asked = (found for grid in grids for found in configurations_of(grid, sources[grid.dataset.name], code, settings))
    if not (configurations := _distinct(asked, remedy="run the experiment in `also` with an `output` of its own")):
        raise InputError(
            "nothing would run: only formulations that learn kernel weights have the axis sizes.kernels, and auto "
            "needs data that can fill two sizes"
        )
    untimed = [configuration for configuration in configurations if not configuration.timed]
    if settings.refit and len(names := {configuration.label("dataset") for configuration in untimed}) != 1:
        raise InputError(f"refit needs a sweep over exactly one dataset, without sizes; this one has {len(names)}")
    if settings.refit or MODELS in settings.save:
        _check_features(untimed, "refit" if settings.refit else f"save={MODELS}")
    datasets = {name: source.description() for name, source in sources.items()}
    caveats += abilities.metric_caveats(grids, untimed, settings.metric)
    caveats += plan_caveats(settings, grids, configurations, datasets)
    return Plan(
        settings=settings,
        configurations=configurations,
        datasets=datasets,
        payloads={**{source.payload_name: source.payload() for source in sources.values()}, **code.payloads},
        code=next(iter(code.payloads), None),
        packages=code.packages,
        caveats=list(dict.fromkeys(caveats)),
    )


def _distinct(configurations: Iterable[Configuration], remedy: str) -> list[Configuration]:
    """Each configuration once, with its most repeats. Refuses a name or a row's labels that stand for two things."""
    meanings: dict[str, str] = {}
    by_id: dict[str, Configuration] = {}
    for configuration in configurations:
        for name, content in configuration.entries.items():
            if meanings.setdefault(name, content) != content:
                raise InputError(f"the {name} stands for two different things; give one another `name`, or {remedy}")
        earlier = by_id.setdefault(configuration.id, configuration)
        if earlier is not configuration and earlier.content != configuration.content:
            raise InputError(
                f"{earlier.label('formulation')} on {earlier.label('dataset')} is asked for twice with settings that "
                f"no label tells apart, such as inner_folds, search.budget or metric; make them equal, or {remedy}"
            )
        if earlier is not configuration:
            seconds = max(earlier.auto_seconds, configuration.auto_seconds)
            fuller = configuration if len(configuration.folds) > len(earlier.folds) else earlier
            by_id[configuration.id] = replace(fuller, auto_seconds=seconds)
    return list(by_id.values())


def _check_features(configurations: Sequence[Configuration], key: str) -> None:
    for kernels in (method.kernels for configuration in configurations for method in configuration.template.methods):
        if kernels and not all(member.needs_features for member in kernels.members):
            raise InputError(f"{key} makes a model that predicts from features, which kernel {kernels.name!r} cannot")
