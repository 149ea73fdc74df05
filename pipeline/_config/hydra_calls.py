"""What Hydra does for a sweep: following ``defaults`` lists through its compose API, and resolving interpolations."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import hydra
import hydra.version
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from marginbench._config.defaults import CONF, GROUPS
from marginbench._config.yaml_files import ConfigFile, read_config
from marginbench.tasks._common.errors import InputError, unknown
from marginbench.tasks._common.nested import Place, places, texts, value_at, with_texts

SEARCH_PATH = "hydra.searchpath"
_PRIMARY = "the sweep file"  # its name among the configs, and so in Hydra's messages
# Hydra only composes configs, and the solves run afterwards on Dask. So another launcher would start processes that
# solve nothing, and another sweeper would get no score to optimise.
_IN_PLACE_OF = {
    "launcher": "the solves already run in parallel, with cluster.workers=N on this machine or with cluster=slurm",
    "sweeper": "set search.budget=20 for a search, or list the values to try, as in c=[0.1,1,10] select=[c]",
}
# Interpolations that would give something else when the recorded config is run.
_OF_THIS_RUN = re.compile(r"(?<!\\)\$\{\s*(?:hydra|now|output|study_output|relative_to)\b[^{}]*\}")


def compose_configs(
    content: Mapping[str, Any], folders: Sequence[Path], choices: Sequence[str], experiment: str | None = None
) -> tuple[dict[str, Any], dict[str, str]]:
    """A sweep file merged with its cluster, its experiment and all that it includes, and the option of each group.

    Args:
        content: From ``with_defaults_list``.
        folders: Where configs are looked for before ours.
        choices: The overrides that choose options of groups, such as ``+size=small``.
        experiment: The one to take if nothing chooses another.
    """
    primary = {
        **content,
        "defaults": [{"cluster": None}, {"experiment": experiment}, *content["defaults"]],
        "hydra": {"searchpath": [f"{_Folder.scheme()}://{folder}" for folder in (*folders, CONF)]},
    }
    try:
        with explaining_errors(), _initialized():
            Plugins.instance().register(_Folder)
            ConfigStore.instance().store(_PRIMARY, primary)
            config: Any = OmegaConf.to_container(hydra.compose(_PRIMARY, list(choices), return_hydra_config=True))
    except RecursionError:
        raise InputError("a config includes itself through defaults lists; take it out of one") from None
    options = config.pop("hydra")["runtime"]["choices"]
    return config, {group: option for group, option in options.items() if isinstance(option, str)}


@contextmanager
def _initialized() -> Iterator[None]:
    """Initialise Hydra, and afterwards give a caller that is itself a Hydra application its global state back."""
    outer, job_name, base = GlobalHydra.instance().hydra, JobRuntime().conf.get("name"), hydra.version.getbase()
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize(version_base="1.3", job_name=job_name):
            yield
    finally:
        GlobalHydra.instance().hydra = outer
        hydra.version.VersionBase.instance().version_base = base


class _Folder(ConfigSource):
    """A folder of configs, which Hydra reads through ``read_config``."""

    @staticmethod
    def scheme() -> str:
        return "marginbench"

    def load_config(self, config_path: str) -> ConfigResult:
        path = config_file(Path(self.path), config_path)
        # Our defaults lie below every sweep anyway. Included again, they would undo its experiment.
        file = ConfigFile(content={}) if path == CONF / "config.yaml" else read_config(path)
        is_global = file.package == "_global_" or "/" not in config_path
        config = OmegaConf.create(with_defaults_list(file.content) if is_global else file.content)
        return ConfigResult(config=config, path=self.path, provider=self.provider, header={"package": file.package})

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return os.path.isdir(Path(self.path, config_path))

    def is_config(self, config_path: str) -> bool:
        return os.path.isfile(config_file(Path(self.path), config_path))

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return [path.stem for path in Path(self.path, config_path).glob("*.yaml")]


def config_file(folder: Path, name: str) -> Path:
    """The file of a config such as ``experiment/mine``."""
    return folder / f"{name.removesuffix('.yaml')}.yaml"


def with_defaults_list(content: Mapping[str, Any]) -> dict[str, Any]:
    """The config with a ``defaults`` list in the form that Hydra needs, and with none of Hydra's settings.

    A user may choose the experiment and the cluster by a key, or in the list with or without ``override``.
    """
    keys = dict(content)
    settings = {"hydra": keys.pop("hydra", None) or {}}
    for place in places(settings):
        if not isinstance(value := value_at(settings, place), dict):
            check_hydra_setting(".".join(map(str, place)), value)
    if not isinstance(entries := keys.pop("defaults", None) or [], list):
        raise InputError(f"defaults must be a list, as in [base, _self_], not {entries!r}")
    included, replaced = [], {}
    for entry in entries:
        key, option = next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else ("", None)
        group = str(key).removeprefix("override ").lstrip("/")
        if group.startswith("hydra/"):
            check_hydra_setting(group, option)
        elif group in GROUPS:
            replaced[f"override /{group}"] = option
        elif str(key).startswith("override "):
            replaced[key] = option
        else:
            included.append(entry)
    replaced |= {f"override /{group}": keys.pop(group) for group in GROUPS if isinstance(keys.get(group), str)}
    last = [] if "_self_" in included else ["_self_"]
    return {**keys, "defaults": [*included, *last, *({key: option} for key, option in replaced.items())]}


def check_hydra_setting(key: str, value: object) -> None:
    """Refuse a setting of Hydra's own, such as ``hydra/launcher``, since none would have an effect."""
    kind = re.split("[./]", f"{key}.")[1]
    if kind not in _IN_PLACE_OF:
        raise InputError(
            f"a sweep takes no key of Hydra's but {SEARCH_PATH}; remove {key}, and set output for the folder"
        )
    if value != "basic":
        raise InputError(
            f"Hydra's {kind} cannot be set, as {key}={value} does. Leave that out: --multirun works without it, "
            f"and {_IN_PLACE_OF[kind]}"
        )


def search_folders(entries: object, start: Path) -> list[Path]:
    """The folders of a ``hydra.searchpath``, whose relative paths begin at ``start``."""
    if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
        raise InputError(f"{SEARCH_PATH} must be a list of folders, as in [file://conf], not {entries!r}")
    folders = []
    for entry in resolved({"entries": entries})["entries"]:
        try:
            is_package = entry.startswith("pkg://")
            path = (
                files(entry.removeprefix("pkg://").replace("/", ".")) if is_package else entry.removeprefix("file://")
            )
        except (ImportError, ValueError, TypeError) as error:
            raise InputError(f"{SEARCH_PATH}: cannot import {entry}: {error}") from error
        if not os.path.isdir(folder := os.path.abspath(start / os.path.expanduser(str(path)))):
            raise InputError(f"there is no folder {folder} to look for configs in")
        folders.append(Path(folder))
    return folders


def resolved(data: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of plain data, with the values of its interpolations."""
    return resolve(data, {})[0]


def resolve(data: Mapping[str, Any], runtime: Mapping[str, Any]) -> tuple[dict[str, Any], dict[Place, str]]:
    """A resolved copy of the data, and each interpolation as written, but for the parts that hold only for this run.

    ``runtime`` is what ``${hydra:...}`` reads. Hydra's own resolver of that name works only under ``hydra.main``.
    """
    if not any("${" in text or text == "???" for _, text in texts(data)):  # OmegaConf is slow on long lists
        return with_texts(data, str), {}
    unresolved = with_texts(data, lambda text: re.sub(r"(?<!\\)\$\{\s*hydra\s*:\s*", "${hydra.", text))
    with explaining_errors():
        config = OmegaConf.create({**unresolved, "hydra": dict(runtime)})
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)

        def value_of(part: re.Match[str]) -> str:
            return str(OmegaConf.create({"part": part[0]}, parent=config)["part"])

        kept = {place: _OF_THIS_RUN.sub(value_of, text) for place, text in texts(unresolved)}
    return {key: values[key] for key in data}, {place: text for place, text in kept.items() if "${" in text}


@contextmanager
def explaining_errors() -> Iterator[None]:
    """Turn the errors of Hydra and OmegaConf into InputError."""
    try:
        yield
    except InputError:
        raise
    except (HydraException, OmegaConfBaseException, ValueError, TypeError) as error:
        if isinstance(error, MissingConfigException) and error.options:
            group, _, option = (error.missing_cfg_file or "").rpartition("/")
            raise unknown(group, option, error.options) from error
        if "Interpolation key 'hydra." in str(error):
            known = "runtime.choices.GROUP, runtime.cwd, job.num and job.override_dirname"
            raise InputError(f"{str(error).splitlines()[0]}: ${{hydra:...}} has only {known}") from error
        cause = f": {str(error.__cause__).splitlines()[0]}" if error.__cause__ else ""
        raise InputError(f"{str(error).strip()}{cause}") from error
