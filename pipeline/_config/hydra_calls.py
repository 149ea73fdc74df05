"""The two ways to have Hydra compose the config: as the command line's application, and as a library."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from marginbench._config import hydra_plugins
from marginbench._config.sweep_file import check_spaces
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.nested import Place, texts

# Each config as plain data, with the option that it has of each group and how its interpolations were written.
Configs = list[tuple[dict[str, Any], Mapping[str, Any], dict[Place, str]]]
_MODULE, _NAME, _VERSION = "marginbench.conf", "config", "1.3"
_APART = "the sweep file"  # its name among the configs, and so in Hydra's messages
# Interpolations that would give something else when the recorded config is run.
_OF_THIS_RUN = re.compile(r"(?<!\\)\$\{\s*(?:hydra|now|output|study_output|relative_to)\b[^{}]*\}")


@dataclass(frozen=True, kw_only=True)
class Composition:
    """Merged ``content`` with its interpolations unresolved, the ``configs`` in it, and the option of each group."""

    content: dict[str, Any]
    configs: Sequence[str]
    choices: Mapping[str, str]


def as_application(overrides: Sequence[str], *, flags: Sequence[str]) -> Configs:
    """Let Hydra act on its flags, and collect each config that it would run."""
    collected: Configs = []

    @hydra.main(version_base=_VERSION, config_path=f"pkg://{_MODULE}", config_name=_NAME)
    def collect(config: DictConfig) -> None:
        collected.append((_plain(config), dict(HydraConfig.get().runtime.choices), _written(config)))

    # Hydra makes folders for its own files, which would litter the working folder.
    with tempfile.TemporaryDirectory() as scratch:
        folders = [f"hydra.{kind}.dir='{Path(scratch).as_posix()}'" for kind in ("run", "sweep")]
        with explaining_errors(), _as_command_line([*folders, *overrides, *flags]):
            collect()
    return collected


def as_library(overrides: Sequence[str]) -> Configs:
    """The one config. Unlike ``hydra.main``, this neither exits nor closes the program's logging handlers."""
    with _own_hydra(), hydra.initialize_config_module(_MODULE, version_base=_VERSION):
        config = hydra.compose(_NAME, list(overrides), return_hydra_config=True)
        own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        return [(_plain(own), dict(config.hydra.runtime.choices), _written(own))]


def compose_apart(
    node: Mapping[str, Any], folder: Path, places: Sequence[str], overrides: Sequence[str]
) -> Composition:
    """Compose ``node`` as if it were the main config, in ``folder``. Ours and those of ``places`` can be included."""
    with _own_hydra(), hydra.initialize_config_dir(str(folder), version_base=_VERSION):
        ConfigStore.instance().store(_APART, {**node, "hydra": {"searchpath": [*places, f"pkg://{_MODULE}"]}})
        try:
            merged = GlobalHydra.instance().config_loader().compute_defaults_list(_APART, list(overrides), RunMode.RUN)
        except RecursionError:
            raise InputError("a config includes itself through defaults lists; take it out of one") from None
        except (OSError, UnicodeError) as error:
            raise InputError(f"a config in defaults cannot be read as UTF-8 text: {error}") from error
        content: Any = OmegaConf.to_container(hydra.compose(_APART, list(overrides)))
    return Composition(
        content=content,
        configs=[default.config_path for default in merged.defaults if default.config_path],
        choices={group: option for group, option in merged.overrides.known_choices.items() if option},
    )


@contextmanager
def _own_hydra() -> Iterator[None]:
    outer = GlobalHydra.instance().hydra  # of a caller that is itself a Hydra application
    GlobalHydra.instance().clear()
    try:
        with explaining_errors():
            yield
    finally:
        GlobalHydra.instance().hydra = outer


def _plain(config: DictConfig) -> Any:
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)


def _written(config: DictConfig) -> dict[Place, str]:
    """Each interpolation as it was written, but with the values of the parts that hold only for this run."""

    def value(part: re.Match[str]) -> str:
        return str(OmegaConf.create({"part": part[0]}, parent=config)["part"])

    unresolved = texts(OmegaConf.to_container(config))
    return {place: kept for place, text in unresolved if "${" in (kept := _OF_THIS_RUN.sub(value, text))}


def resolved(content: Mapping[str, Any]) -> dict[str, Any]:
    """Plain data with the values of its interpolations."""
    with explaining_errors():
        return _plain(OmegaConf.create(dict(content)))


@contextmanager
def explaining_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, TypeError) as error:
        if isinstance(error.__cause__, InputError):  # from our callback, which Hydra wraps
            raise error.__cause__ from None
        if isinstance(error, MissingConfigException):
            hydra_plugins.check_missing(error)
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark and os.path.isfile(error.problem_mark.name):
            check_spaces(Path(error.problem_mark.name))
        cause = f": {str(error.__cause__).splitlines()[0]}" if error.__cause__ else ""
        raise InputError(f"{str(error).strip()}{cause}") from error


@contextmanager
def _as_command_line(arguments: Sequence[str]) -> Iterator[None]:
    """Set what ``hydra.main`` reads: ``sys.argv``, and the variable that makes it raise errors and not exit."""
    argv, environment = sys.argv, dict(os.environ)
    sys.argv, os.environ["HYDRA_FULL_ERROR"] = ["marginbench", *arguments], "1"
    try:
        yield
    finally:
        sys.argv = argv
        del os.environ["HYDRA_FULL_ERROR"]
        os.environ.update(environment)
