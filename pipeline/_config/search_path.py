"""The folders in which a user's own configs are looked for."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override, Quote, QuotedString
from omegaconf import OmegaConf

from marginbench._config.hydra_calls import explaining_errors
from marginbench.tasks._common.errors import InputError

SEARCH_PATH = "hydra.searchpath"
_FILE, _PACKAGE = "file://", "pkg://"


@dataclass(frozen=True, kw_only=True)
class SearchPath:
    """Places in Hydra's spelling: ``file://`` with an absolute folder, or ``pkg://`` with a package.

    Attributes:
        folder: The sweep file's folder, which comes first.
        config_dirs: The folder of ``--config-dir``.
        listed: Those of ``hydra.searchpath``.
    """

    folder: Path
    config_dirs: Sequence[str]
    listed: Sequence[str]

    @property
    def added(self) -> list[str]:
        """The places that the user named."""
        return [*self.config_dirs, *self.listed]

    def overrides(self) -> list[str]:
        quoted = (QuotedString(text=place, quote=Quote.single).with_quotes() for place in self.listed)
        return [f"{SEARCH_PATH}=[{','.join(quoted)}]"] if self.listed else []

    def find(self, config: str) -> Path | None:
        """The first file of the config with this name, such as ``experiment/mine``."""
        found = (folder / f"{config.removesuffix('.yaml')}.yaml" for folder in self._folders())
        return next((file for file in found if os.path.isfile(file)), None)

    def has_group(self, group: str) -> bool:
        return any(os.path.isdir(folder / group) for folder in self._folders())

    def files_in(self, groups: Sequence[str]) -> list[Path]:
        """The files of these groups in the places that the user named."""
        folders = (_folder(place) / group for place in self.added for group in groups)
        return [file for folder in folders for file in sorted(folder.rglob("*.yaml"))]

    def _folders(self) -> list[Path]:
        return [self.folder, *map(_folder, self.added)]


def search_path(folder: Path, in_file: Any, overrides: Sequence[Override], flags: Sequence[str]) -> SearchPath:
    """The places of a sweep file in ``folder``. An override of ``hydra.searchpath`` replaces the one ``in_file``."""
    words = [word for flag in flags for word in (flag.split("=", 1) if flag.startswith("-") else [flag])]
    config_dirs = [place for flag, place in itertools.pairwise(words) if flag in ("--config-dir", "-cd")]
    given = [override.value() for override in overrides if override.key_or_group == SEARCH_PATH]
    listed, start = (given[-1], Path.cwd()) if given else (in_file or [], folder)
    if not isinstance(listed, list) or not all(isinstance(place, str) for place in listed):
        raise InputError(f"{SEARCH_PATH} must be a list of folders, as in [file://conf], not {listed!r}")
    with explaining_errors():
        places = [_absolute(place, start) for place in OmegaConf.create(listed)]
    return SearchPath(folder=folder, config_dirs=[_FILE + os.path.abspath(own) for own in config_dirs], listed=places)


def _absolute(place: str, start: Path) -> str:
    if not place.startswith(_PACKAGE):
        place = _FILE + os.path.abspath(start / os.path.expanduser(place.removeprefix(_FILE)))
    if not os.path.isdir(_folder(place)):
        raise InputError(f"{SEARCH_PATH}: there is no folder {_folder(place)}")
    return place


def _folder(place: str) -> Path:
    if place.startswith(_FILE):
        return Path(place.removeprefix(_FILE))
    try:
        return Path(str(files(place.removeprefix(_PACKAGE).replace("/", "."))))
    except ImportError as error:
        raise InputError(f"{SEARCH_PATH}: cannot import {place}: {error}") from error
