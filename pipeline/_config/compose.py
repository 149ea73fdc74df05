"""From the command line to plain config data, through Hydra. Later wins: defaults, experiment, file, overrides."""

import itertools
import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, ValueType
from hydra.errors import HydraException

from marginbench._config import hydra_calls, hydra_plugins, spelling
from marginbench._config.defaults import (
    AXIS_DEFAULTS,
    BLOCKS,
    GROUPS,
    check_dotted_key,
    check_keys,
    defaults,
    group_options,
)
from marginbench._config.long_lists import LongLists
from marginbench._config.own_configs import FileLayer, check_included, chooses_own_config, file_layers, options_of
from marginbench._config.search_path import SEARCH_PATH, SearchPath, search_path
from marginbench._config.sweep_file import read_sweep_file
from marginbench.tasks._common.errors import InputError, unknown
from marginbench.tasks._common.nested import Place

MAX_MULTIRUN = 1000


@dataclass(frozen=True, kw_only=True)
class Composed:
    """One sweep's config with absolute folders.

    Attributes:
        name: That of its file or experiment.
        optional: The (block, name) of each entry of ``per_dataset`` or ``per_formulation`` that need not match
            anything, because a later layer replaced the list of datasets or formulations.
        without_experiment: By (block, name), each such entry with only what the file and the overrides set in it.
        written: How each interpolation was written.
        recorded_in: The sweep's folder, if the file is the config that it recorded.
        paths_from_file: Those of ``relative_to.*``, ``study_output`` and ``tracking.uri`` that no override sets.
    """

    data: dict[str, Any]
    name: str | None = None
    optional: Collection[tuple[str, str]] = ()
    without_experiment: Mapping[tuple[str, str], Any] = field(default_factory=dict)
    written: Mapping[Place, str] = field(default_factory=dict)
    recorded_in: Path | None = None
    paths_from_file: Collection[Place] = ()


def compose(arguments: Sequence[str]) -> list[Composed]:
    """The sweeps that the arguments ask for: several under --multirun, and none for a flag such as --cfg."""
    path, overrides, flags = _sort_arguments(arguments)
    return _compose(path, overrides, flags, partial(hydra_calls.as_application, flags=flags))


def compose_in_python(config: Path | dict[str, Any] | None, overrides: Sequence[str]) -> Composed:
    """The sweep of a file, or of what one would hold. It leaves the calling program's Hydra and logging alone."""
    for text in overrides:
        for_hydra = text.lstrip("+").startswith(("-", "hydra")) and not text.lstrip("+").startswith(SEARCH_PATH)
        if "=" not in text or for_hydra or _parse(text).is_sweep_override():
            raise InputError(f"an override is KEY=VALUE with one value or a list, as in seed=[0,1], not {text!r}")
    (sweep,) = _compose(config, overrides, (), hydra_calls.as_library)
    return sweep


def _compose(
    config: Path | dict[str, Any] | None,
    texts: Sequence[str],
    flags: Sequence[str],
    call_hydra: Callable[[Sequence[str]], hydra_calls.Configs],
) -> list[Composed]:
    overrides = [_parse(text) for text in texts]
    path = config if isinstance(config, Path) else None
    # A flag may print the config, and an override may point into a list.
    lists = LongLists(enabled=not flags and not any(re.search(r"^[^=]*\.\d|\$\{", text) for text in texts))
    if isinstance(config, Path):
        (content, is_recorded), folder = read_sweep_file(config, lists), config.parent
    else:
        content, is_recorded, folder = lists.out_of_data(config or {}), False, Path.cwd()
    hydra_plugins.check_sweep_file(_leaves(content))
    search = search_path(folder, _take_search_path(content), overrides, flags)
    _check_multirun(overrides)
    check_included(content, overrides, search)
    own = [override for override in overrides if chooses_own_config(override, search, "defaults" in content)]
    overrides = [override for override in overrides if override not in own and override.key_or_group != SEARCH_PATH]
    if sweeping := next((override for override in own if override.is_sweep_override()), None):
        _require_multirun(sweeping, [*flags, *texts])
    keys = {key for override in overrides for key in _keys_of(override)}
    files = {f"given_{at}": file for at, file in enumerate(file_layers(content, search, own, keys))}
    for_hydra = [text for override in overrides for text in _checked(override, search)]
    ConfigStore.instance().store(name="axis_defaults", node=AXIS_DEFAULTS)
    for name, file in files.items():
        _store(name, file, keys, search, may_default=config is None)
    sweeps = []
    for data, choices, written in call_hydra([f"sweep_file={','.join(files)}", *search.overrides(), *for_hydra]):
        data = lists.restored(data)
        check_keys(data, defaults())
        layers = (set(_leaves(files[choices["sweep_file"]].content)), keys)
        _drop_overridden(data, layers)
        _spell_queue_options(data["cluster"]["options"], layers, search)
        optional = [
            (block, name)
            for block, listing in BLOCKS.items()
            for name in data[block]
            if _layer(listing, layers) > _layer(f"{block}.{name}", layers)
        ]
        given = {
            (block, name): _without_experiment(settings, f"{block}.{name}", layers)
            for block in BLOCKS
            for name, settings in data[block].items()
        }
        _make_paths_absolute(data, folder, overridden=keys)
        sweeps.append(
            Composed(
                data=data,
                name=path.stem if path else choices["experiment"],
                optional=optional,
                without_experiment=given,
                written=written,
                recorded_in=folder if is_recorded else None,
                paths_from_file=_paths_from_file(data, keys),
            )
        )
    return sweeps


def _take_search_path(content: dict[str, Any]) -> Any:
    """Remove Hydra's own keys from a file's content, and return the only one that has a use here."""
    settings = _leaves({"hydra": content.pop("hydra")}) if "hydra" in content else {}
    if others := [key for key in settings if key != SEARCH_PATH]:
        raise InputError(
            f"a sweep file takes no key of Hydra's but {SEARCH_PATH}; remove {others[0]}, and set output for the folder"
        )
    return settings.get(SEARCH_PATH)


def _store(name: str, file: FileLayer, keys: Collection[str], search: SearchPath, *, may_default: bool) -> None:
    """Make the file an option of the group ``sweep_file``. ``keys`` are those of the overrides."""
    chosen = {group: option for group, option in file.chosen.items() if group not in keys}
    given = {key.partition(".")[0] for key in (*keys, *file.content, *chosen)}
    if may_default and not given & {"experiment", "datasets", "sizes"}:
        chosen["experiment"] = "default"
    for group, option in chosen.items():
        _check_option(group, option, search)
    node = {
        **file.content,
        "defaults": [{f"override /{group}": option} for group, option in chosen.items()],
        "hydra": {"runtime": {"choices": dict(file.choices)}},  # for ${hydra:runtime.choices.GROUP}
    }
    with hydra_calls.explaining_errors():
        ConfigStore.instance().store(group="sweep_file", name=name, node=node, package="_global_")


def _sort_arguments(arguments: Sequence[str]) -> tuple[Path | None, list[str], list[str]]:
    """The sweep file, the overrides and the flags. Hydra itself refuses overrides on both sides of a flag."""
    path, overrides, flags = None, [], []
    for previous, argument in itertools.pairwise(["", *arguments]):
        is_file = argument.lower().endswith((".yaml", ".yml")) and ("=" not in argument or os.path.isfile(argument))
        if argument.startswith("-") or (previous.startswith("-") and not is_file and "=" not in argument):
            flags.append(argument)
        elif is_file and path is None:
            path = Path(argument).expanduser().absolute()
        elif "=" in argument or argument.startswith("~"):
            overrides.append(argument)
        else:
            raise InputError(
                f"{argument!r} is not KEY=VALUE, and only one sweep file (.yaml) can be given; "
                "write a list without spaces, as in datasets=[iris,wine]"
            )
    return path, overrides, flags


def _parse(text: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([text])[0]
    except HydraException as error:
        raise InputError(
            f"cannot read {text!r} ({str(error).splitlines()[0]}). Put a value with = ~ # ' ( ) or non-ASCII letters "
            """in quotes that reach marginbench, as in "datasets=['wine (red).csv']", or use a sweep file"""
        ) from error


def _spell_queue_options(options: dict[str, Any], layers: Sequence[Collection[str]], search: SearchPath) -> None:
    """Turn back into text the numbers that an override, or the user's experiment or cluster, gave for text options."""
    in_file, overridden = layers
    for name in spelling.TEXT_OPTIONS:
        key, value = f"cluster.options.{name}", options.get(name)
        if not spelling.is_number(value):
            continue
        if key in overridden:
            options[name] = str(value)
        elif key not in in_file:
            options[name] = spelling.written_in(search.files_in(GROUPS), spelling.option_places(name), value) or value


def _check_multirun(overrides: Sequence[Override]) -> None:
    for override in overrides:
        if override.value_type is ValueType.GLOB_CHOICE_SWEEP:
            raise InputError(f"{override.input_line}: glob is not supported; list the options, as in size=small,large")
    sweeps = [override for override in overrides if override.is_discrete_sweep()]
    count = math.prod(len(list(itertools.islice(sweep.sweep_iterator(), MAX_MULTIRUN + 1))) for sweep in sweeps)
    if not count:
        raise InputError("--multirun was given an empty range of values, so nothing would run")
    if count > MAX_MULTIRUN:
        raise InputError(f"--multirun takes at most {MAX_MULTIRUN:,} jobs; give the values as a list, as in c=[1,10]")


def _require_multirun(override: Override, arguments: Collection[str]) -> None:
    """Hydra would refuse this too, but in terms of ``sweep_file``."""
    if not {"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments):
        raise InputError(f"{override.input_line} names several options; add --multirun to run each")


def _check_option(group: str, name: object, search: SearchPath) -> None:
    """Refuse an experiment or a cluster that is not shipped, unless Hydra has further places to look in."""
    if name not in group_options(group) and not search.added:
        raise unknown(group, name, group_options(group))


def _checked(override: Override, search: SearchPath) -> Iterator[str]:
    """The override as Hydra should see it. An unknown key is refused here, since Hydra would suggest adding it."""
    key, text = override.key_or_group, override.input_line or ""
    if override.is_delete():
        raise InputError(f"{text}: keys cannot be removed; set the key to null or [] instead")
    if key in GROUPS and not isinstance(override.value(), dict):
        for name in options_of(override):
            _check_option(key, name, search)
        yield text.lstrip("+")
    elif key in GROUPS:  # Hydra would look for a config of that name
        yield from (f"++{path}={_spell(value)}" for path, value in _leaves({key: override.value()}).items())
    elif key.startswith("hydra.sweeper.params"):  # Hydra fails on it with an internal error
        raise InputError(f"{text}: give the values themselves as overrides, as in --multirun seed=0,1,2")
    elif key.startswith("hydra"):
        yield text
    else:
        check_dotted_key(key)
        yield f"++{text.lstrip('+')}"


def _spell(value: object) -> str:
    return yaml.safe_dump([value], default_flow_style=True, width=math.inf).strip()[1:-1]


def _keys_of(override: Override) -> Iterator[str]:
    yield from _leaves({override.key_or_group: override.value()})


def _leaves(data: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    leaves = {}
    for key, value in data.items():
        path = f"{prefix}{key}"
        leaves.update(_leaves(value, f"{path}.") if isinstance(value, Mapping) and value else {path: value})
    return leaves


def _layer(path: str, layers: Sequence[Collection[str]]) -> int:
    """The last layer that sets the key or one below it; -1 for the defaults and the experiment."""
    setting = (any(f"{key}.".startswith(f"{path}.") for key in keys) for keys in layers)
    return max((number for number, sets in enumerate(setting) if sets), default=-1)


def _without_experiment(node: Any, path: str, layers: Sequence[Collection[str]]) -> Any:
    """The part of the config at ``path``, with only the keys that one of the layers sets."""
    if not isinstance(node, dict):
        return node
    given = (key for key in node if _layer(f"{path}.{key}", layers) >= 0)
    return {key: _without_experiment(node[key], f"{path}.{key}", layers) for key in given}


def _drop_overridden(data: dict[str, Any], layers: Sequence[Collection[str]]) -> None:
    """Remove each setting for one dataset or formulation whose key a later layer sets for all of them."""

    def prune(node: dict[str, Any], special: str, general: str) -> None:
        for key in list(node):
            if not isinstance(node[key], dict) and _layer(f"{general}{key}", layers) > _layer(
                f"{special}{key}", layers
            ):
                del node[key]
            elif isinstance(node[key], dict):
                prune(node[key], f"{special}{key}.", f"{general}{key}.")

    for block in BLOCKS:
        for name, settings in data[block].items():
            if isinstance(settings, dict):
                prune(settings, f"{block}.{name}.", "")


def _is_replaced(key: str, overridden: Collection[str]) -> bool:
    """Whether an override sets the key as a whole. One that sets a field of a list's entry does not."""
    return any(re.fullmatch(rf"{re.escape(key)}(\.\D.*)?", path) for path in overridden)


def _paths_from_file(data: Mapping[str, Any], overridden: Collection[str]) -> list[Place]:
    folders = [("relative_to", key) for key in data["relative_to"] if not _is_replaced(key, overridden)]
    return [place for place in (*folders, ("study_output",), ("tracking", "uri")) if ".".join(place) not in overridden]


def _make_paths_absolute(data: dict[str, Any], folder: Path, overridden: Collection[str]) -> None:
    """Make paths absolute: from the sweep file's folder, or from the working folder where they were overridden."""

    def base(key: str) -> Path:
        return Path.cwd() if _is_replaced(key, overridden) else folder

    def absolute(key: str, value: object) -> str:
        if isinstance(value, bool | list | dict) or not str(value) or "\0" in str(value):
            raise InputError(f"{key} must be a path, not {value!r}")
        return os.path.abspath(base(key) / os.path.expanduser(str(value)))

    for key, value in data["relative_to"].items():
        # A list that was overridden starts from the working folder, unless its folder was overridden too.
        outdated = value is None or (base(key) != folder and base(f"relative_to.{key}") == folder)
        data["relative_to"][key] = str(base(key)) if outdated else absolute(f"relative_to.{key}", value)
    for key in ("output", "study_output"):
        if data[key] is not None:
            data[key] = absolute(key, data[key])
    scheme, uri = "sqlite:///", data["tracking"]["uri"]
    if isinstance(uri, str) and uri.startswith(scheme) and uri.removeprefix(scheme) not in ("", ":memory:"):
        data["tracking"]["uri"] = scheme + absolute("tracking.uri", uri.removeprefix(scheme))
