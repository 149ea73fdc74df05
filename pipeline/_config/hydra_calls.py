"""The two ways to have Hydra compose the config: as the command line's application, and as a library."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from marginbench._config import hydra_plugins
from marginbench.tasks._common.errors import InputError

# Each config as plain data, with the name of its experiment.
Configs = list[tuple[dict[str, Any], str | None]]
_MODULE, _NAME, _VERSION = "marginbench.conf", "config", "1.3"


def as_application(overrides: Sequence[str], *, flags: Sequence[str]) -> Configs:
    """Let Hydra act on its flags, and collect each config that it would run."""
    collected: Configs = []

    @hydra.main(version_base=_VERSION, config_path=f"pkg://{_MODULE}", config_name=_NAME)
    def collect(config: DictConfig) -> None:
        collected.append((_plain(config), HydraConfig.get().runtime.choices["experiment"]))

    # Hydra makes folders for its own files, which would litter the working folder.
    with tempfile.TemporaryDirectory() as scratch:
        folders = [f"hydra.{kind}.dir='{Path(scratch).as_posix()}'" for kind in ("run", "sweep")]
        with explaining_errors(), _as_command_line([*folders, *overrides, *flags]):
            collect()
    return collected


def as_library(overrides: Sequence[str]) -> Configs:
    """The one config. Unlike ``hydra.main``, this neither exits nor closes the program's logging handlers."""
    outer = GlobalHydra.instance().hydra  # of a caller that is itself a Hydra application
    GlobalHydra.instance().clear()
    try:
        with explaining_errors(), hydra.initialize_config_module(_MODULE, version_base=_VERSION):
            config = hydra.compose(_NAME, list(overrides), return_hydra_config=True)
            own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
            return [(_plain(own), config.hydra.runtime.choices["experiment"])]
    finally:
        GlobalHydra.instance().hydra = outer


def _plain(config: DictConfig) -> Any:
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)


@contextmanager
def explaining_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, ValueError, TypeError) as error:
        if isinstance(error.__cause__, InputError):  # from our callback, which Hydra wraps
            raise error.__cause__ from None
        if isinstance(error, MissingConfigException):
            hydra_plugins.check_missing(error)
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
