"""From a command line or a Python call to plain config data. Later wins: defaults, experiment, file, overrides."""

import argparse
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

from hydra.core.override_parser.types import Override
from omegaconf import OmegaConf

from marginbench._config import hydra_calls
from marginbench._config.defaults import BLOCKS, GROUPS, check_keys, defaults, group_options, implied
from marginbench._config.hydra_calls import SEARCH_PATH
from marginbench._config.overrides import apply_override, multirun_jobs, parse_override
from marginbench._config.yaml_files import ConfigFile, read_config
from marginbench.tasks._common.checks import listed
from marginbench.tasks._common.errors import InputError, unknown
from marginbench.tasks._common.nested import Place, merged, places, value_at, without
from marginbench.tasks._families.registry import AXES

_ABOUT = """\
run    runs a sweep, or resumes or extends the one in its output folder
plan   counts what would run, and runs nothing; --measured FOLDER predicts time and memory

With no sweep file, experiment, datasets or sizes, the default sweep runs.
`marginbench list` names the experiments, datasets, kernels and formulations."""
_SQLITE = "sqlite:///"


@dataclass(frozen=True, kw_only=True)
class Composed:
    """One sweep's config. Once it is ``_resolved``, its interpolations have their values and its folders are absolute.

    Attributes:
        name: That of its file or experiment.
        folder: Where the file's paths start.
        is_recorded: Whether the file is the config that a sweep recorded in that folder.
        in_file: The places that the file, or a config that it includes, sets.
        overridden: The places that an override sets, with those above them.
        replaced: The same without overrides of an entry of a list, such as ``datasets.0.test``. Paths go by these.
        given: The keys that any source sets. A recorded config names every key, so it does not count.
        runtime: What ``${hydra:...}`` reads.
        written: How each interpolation was written.
    """

    data: dict[str, Any]
    name: str | None = None
    folder: Path = field(default_factory=Path.cwd)
    is_recorded: bool = False
    in_file: Collection[Place] = ()
    overridden: Collection[Place] = ()
    replaced: Collection[Place] = ()
    given: Collection[str] = ()
    runtime: Mapping[str, Any] = field(default_factory=dict)
    written: Mapping[Place, str] = field(default_factory=dict)

    def last_source(self, *place: Any) -> int:
        """What set a place last: 0 for the defaults or the experiment, 1 for the file, and 2 for an override."""
        return 2 if place in self.overridden else int(place in self.in_file)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; --help lists the flags")


def compose(arguments: Sequence[str]) -> list[Composed]:
    """The sweeps that the arguments ask for: several under --multirun, and none for --cfg or --help, which print."""
    parser = _parser()
    flags = parser.parse_intermixed_args(arguments)
    path, overrides = _file_and_overrides(flags.words)
    multirun = flags.multirun or "hydra.mode=MULTIRUN" in overrides
    jobs = multirun_jobs([text for text in overrides if text != "hydra.mode=MULTIRUN"], multirun=multirun)
    sweeps = _SweepFile(path, hydra_calls.search_folders(flags.config_dir, Path.cwd())).sweeps(jobs)
    if not flags.help and not flags.cfg:
        return list(map(_resolved, sweeps))
    if flags.help:
        print(f"{parser.format_help()}\nThe config as it stands:\n")
    for sweep in sweeps:
        data = hydra_calls.resolve(sweep.data, sweep.runtime)[0] if flags.resolve else sweep.data
        with hydra_calls.explaining_errors():
            print(OmegaConf.to_yaml(data), end="---\n" if multirun else "")
    return []


def compose_in_python(config: Path | dict[str, Any] | None, overrides: Sequence[str]) -> Composed:
    """The sweep of a file, or of what one would hold."""
    for text in overrides:
        if "=" not in text or text.startswith(("-", "hydra.mode")) or parse_override(text).is_sweep_override():
            raise InputError(f"an override is KEY=VALUE with one value or a list, as in seed=[0,1], not {text!r}")
    return _resolved(*_SweepFile(config, []).sweeps([overrides]))


def _parser() -> _Parser:
    parser = _Parser(
        usage="marginbench run|plan [SWEEP.yaml] [KEY=VALUE ...] [FLAGS]",
        description=_ABOUT,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("words", nargs="*", help=argparse.SUPPRESS)
    add("-m", "--multirun", action="store_true", help="run a sweep for each value, as in seed=0,1,2 or seed=range(3)")
    add("-cd", "--config-dir", action="append", default=[], metavar="DIR", help="look for configs in this folder too")
    add("-c", "--cfg", choices=["job"], help="print the composed config, and run nothing")
    add("--resolve", action="store_true", help="with --cfg, print the values of interpolations")
    add("-h", "--help", "--hydra-help", action="store_true", help="print this and the config")
    return parser


def _file_and_overrides(words: Sequence[str]) -> tuple[Path | None, list[str]]:
    path, overrides = None, []
    for word in words:
        if path is None and word.lower().endswith((".yaml", ".yml")) and ("=" not in word or os.path.isfile(word)):
            path = Path(word).expanduser().absolute()
        elif "=" in word or word.startswith("~"):
            overrides.append(word)
        else:
            raise InputError(
                f"{word!r} is not KEY=VALUE, and only one sweep file (.yaml) can be given; "
                "write a list without spaces, as in datasets=[iris,wine]"
            )
    return path, overrides


class _SweepFile:
    """A sweep file, or the dict or nothing that takes its place, and the configs that overrides make of it."""

    def __init__(self, config: Path | dict[str, Any] | None, config_dirs: Sequence[Path]) -> None:
        file = read_config(config) if isinstance(config, Path) else ConfigFile(content=config or {})
        self._is_given, self._is_recorded, self._config_dirs = config is not None, file.is_recorded, config_dirs
        self._name = config.stem if isinstance(config, Path) else None
        self._folder = config.parent if isinstance(config, Path) else Path.cwd()
        self._has_defaults = "defaults" in file.content
        self._search_path = value_at(file.content, SEARCH_PATH.split(".")) or []
        content = without(file.content, lambda place: place == tuple(SEARCH_PATH.split(".")))
        self._content = hydra_calls.with_defaults_list(content)

    def sweeps(self, overrides_of_jobs: Sequence[Sequence[str]]) -> Iterator[Composed]:
        """Each job's config, with its interpolations and paths as they were written."""
        shared = {}  # Hydra takes a tenth of a second, so jobs that choose the same configs share its work
        for number, texts in enumerate(overrides_of_jobs):
            folders, choices, settings = self._sorted(texts)
            if (chosen := (*folders, *choices)) not in shared:
                shared[chosen] = self._before_overrides(folders, choices, settings)
            data, in_file, given, options = shared[chosen]
            overridden, replaced = set[Place](), set[Place]()
            for override in settings:
                data, changed = apply_override(data, override)
                overridden.update(changed)
                if not any(key.isdecimal() for key in override.key_or_group.split(".")[1:2]):
                    replaced.update(changed)
            job = {"num": number, "override_dirname": ",".join(sorted(text for text in texts if "${" not in text))}
            groups = {"cluster": "local", "experiment": None, **options}
            yield Composed(
                data=data,
                name=self._name or groups["experiment"],
                folder=self._folder,
                is_recorded=self._is_recorded,
                in_file=in_file,
                overridden=overridden,
                replaced=replaced,
                given=given | {place[0] for place in overridden},
                runtime={"runtime": {"choices": groups, "cwd": str(Path.cwd())}, "job": job},
            )

    def _sorted(self, texts: Sequence[str]) -> tuple[list[Path], tuple[str, ...], list[Override]]:
        """The folders that the user named for configs, the overrides that choose configs, and those that set keys."""
        overrides = list(map(parse_override, texts))
        given = [override.value() for override in overrides if override.key_or_group == SEARCH_PATH]
        entries, start = (given[-1], Path.cwd()) if given else (self._search_path, self._folder)
        folders = [*self._config_dirs, *hydra_calls.search_folders(entries, start)]
        choices, settings = [], []
        for text, override in zip(texts, overrides, strict=True):
            key, value = override.key_or_group, override.value()
            if key.startswith(("hydra.", "hydra/")):
                if key != SEARCH_PATH:
                    hydra_calls.check_hydra_setting(key, value)
            elif key in GROUPS and not isinstance(value, dict) and not override.is_delete():
                if not isinstance(value, str):
                    raise unknown(key, value, group_options(key))
                choices.append(text.lstrip("+"))
            elif self._chooses_users_config(override, [self._folder, *folders]):
                choices.append(text)
            else:
                settings.append(override)
        return folders, tuple(choices), settings

    def _chooses_users_config(self, override: Override, folders: Sequence[Path]) -> bool:
        """Whether the override is about a group of the user's. One may have a key's name, such as ``limits``."""
        group = override.key_or_group
        if "." in group or not (self._has_defaults or override.is_add()):
            return False
        if group not in defaults():
            return any(os.path.isdir(folder / group) for folder in folders)
        return any(os.path.isfile(hydra_calls.config_file(folder / group, str(override.value()))) for folder in folders)

    def _before_overrides(
        self, folders: Sequence[Path], choices: Sequence[str], settings: Sequence[Override]
    ) -> tuple[dict[str, Any], set[Place], set[str], dict[str, str]]:
        """The config but for the ``settings``, its ``in_file`` and ``given``, and each group's option."""
        from_file = {key: value for key, value in self._content.items() if key != "defaults"}
        check_keys(from_file, defaults())
        # Hydra is slow on long lists, so it gets the file's keys only if they must be merged with included configs.
        content = {"defaults": self._content["defaults"]}
        if self._has_defaults or any(text.partition("=")[0] not in GROUPS for text in choices):
            content, folders = self._content, [self._folder, *folders]
            # Hydra does not tell which config set a key, so the file is first composed without the experiment.
            from_file, _ = hydra_calls.compose_configs(content, folders, [*choices, *(f"{g}=[]" for g in GROUPS)])
            _check_included(from_file)
        named = {*from_file, *(override.key_or_group.partition(".")[0] for override in settings)}
        experiment = None if self._is_given or named & {"datasets", "sizes"} else "default"
        whole, options = hydra_calls.compose_configs(content, folders, choices, experiment)
        _check_included(whole)
        below = merged(implied() if self._is_recorded else defaults(), whole)
        given = set() if self._is_recorded else {*whole, *from_file}
        return merged(below, from_file), set(places(from_file)), given, options


def _resolved(sweep: Composed) -> Composed:
    data, written = hydra_calls.resolve(sweep.data, sweep.runtime)
    keys = defaults()

    def is_cancelled(place: Place) -> bool:
        """A key that a later source sets for all cancels the settings for one dataset or formulation."""
        is_value = place[0] in BLOCKS and not isinstance(value_at(keys, place[2:]), Mapping)
        return is_value and sweep.last_source(*place[2:]) > sweep.last_source(*place)

    data = without(data, is_cancelled)
    # An axis that was set to its default looks unset, so it is listed here to keep a search from varying it.
    fixed = [name for name in sweep.given if name in AXES and AXES[name].selectable and data[name] == keys[name]]
    data["search"]["fixed"] = list(dict.fromkeys(map(str, [*listed(data["search"]["fixed"]), *sorted(fixed)])))
    _make_paths_absolute(data, sweep.folder, sweep.replaced)
    return replace(sweep, data=data, written=written)


def _check_included(content: Mapping[str, Any]) -> None:
    """Refuse unknown keys. Hydra puts the keys of a config in a folder under that folder's name."""
    for key in content.keys() - defaults().keys():
        if isinstance(content[key], dict):
            raise InputError(
                f"{unknown('key', key, defaults())}. A config in a folder needs '# @package _global_' as its first line"
            )
    check_keys(content, defaults())


def _make_paths_absolute(data: dict[str, Any], folder: Path, overridden: Collection[Place]) -> None:
    """Make paths absolute: from the sweep file's folder, or from the working folder where they were overridden."""

    def start(*place: str) -> Path:
        return Path.cwd() if place in overridden else folder

    def absolute(value: object, *place: str) -> str:
        if isinstance(value, bool | list | dict) or not str(value) or "\0" in str(value):
            raise InputError(f"{'.'.join(place)} must be a path, not {value!r}")
        return os.path.abspath(start(*place) / os.path.expanduser(str(value)))

    for key, value in data["relative_to"].items():
        # A list that was overridden starts from the working folder, unless its folder was overridden too.
        outdated = value is None or (start(key) != folder and start("relative_to", key) == folder)
        data["relative_to"][key] = str(start(key)) if outdated else absolute(value, "relative_to", key)
    for key in ("output", "study_output"):
        if data[key] is not None:
            data[key] = absolute(data[key], key)
    uri = data["tracking"]["uri"]
    if isinstance(uri, str) and uri.startswith(_SQLITE) and uri.removeprefix(_SQLITE) not in ("", ":memory:"):
        data["tracking"]["uri"] = _SQLITE + absolute(uri.removeprefix(_SQLITE), "tracking", "uri")
