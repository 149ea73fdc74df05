"""A run's recorded config: the paths in it once its folder has moved, and whether this user chose what it names.

The ledger keeps the config with absolute paths, and with the ``output`` that it ran in. Only the way from that folder
to each path counts, so a project can be copied or moved whole.

A folder may come from anyone. So the places outside it that its config names for writing, an MLflow store and
``study_output``, are used only if this user ran it in this very folder.
"""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from marginbench._store.schema import FILE
from marginbench.tasks._common.nested import Place, value_at, with_texts
from marginbench.tasks._worker.keys import digest

Config = Mapping[str, Any]

_SQLITE = "sqlite:///"
DESTINATIONS: tuple[Place, ...] = (("tracking", "uri"), ("store",), ("study_output",))
NOT_KEYS = ("store", "interpolations", "seal")  # recorded beside a sweep file's keys


def folder_identity(folder: Path) -> str:
    """The same after the folder is moved within its file system, and another for any copy."""
    return digest(folder.stat().st_ino or str(folder.resolve()))


def sealed(config: Config, folder: Path) -> dict[str, Any]:
    """The config with a mark that its destinations were chosen for this folder. The mark does not fit a copy."""
    return {**config, "seal": digest(folder_identity(folder), *(value_at(config, place) for place in DESTINATIONS))}


def is_chosen(config: Config, folder: Path) -> bool:
    """Whether this user chose the config's destinations. Without a seal, the folder must be where it ran."""
    if not config or (hasattr(os, "getuid") and (folder / FILE).stat().st_uid != os.getuid()):
        return False
    if "seal" in config:
        return config["seal"] == sealed(config, folder)["seal"]
    return config.get("output") in (os.path.abspath(folder), os.path.realpath(folder))


def destination(config: Config, folder: Path, *place: str) -> str | None:
    """One of ``DESTINATIONS``, if this user chose it. A path that is gone is taken to have moved with the folder."""
    if (recorded := value_at(config, place)) is None or not is_chosen(config, folder):
        return None
    candidates = [recorded, value_at(moved(config, folder), place)]
    paths = [Path(own.removeprefix(_SQLITE).partition("?")[0]) for own in candidates]
    if not paths[0].is_absolute() or paths[0] == paths[1]:
        return recorded
    found = [own for own, path in zip(candidates, paths, strict=True) if path.exists()]
    return found[0] if found else recorded if paths[0].parent.is_dir() else None


def moved(config: Config, folder: Path) -> dict[str, Any]:
    """The config with its paths as they are if they have all moved along with its folder, which is now ``folder``."""
    if (now := os.path.realpath(folder)) == os.path.realpath(config.get("output", now)):
        return dict(config)
    return _with_paths(_relative(config), lambda path: os.path.normpath(os.path.join(now, path)))


def detached(config: Config, source: Path, target: Path) -> dict[str, Any]:
    """The config of ``source`` for another folder, which replaces neither its MLflow runs nor its study's page."""
    store = destination(config, source, "store") or destination(config, source, "tracking", "uri")
    tracking = {**config["tracking"], "enabled": False, "uri": config["tracking"].get("uri") and store}
    changes = {"output": os.path.realpath(target), "tracking": tracking, "store": store, "study_output": None}
    return {**moved(config, source), **changes}


def as_sweep_file(config: Config) -> dict[str, Any]:
    """What a sweep file in the config's folder would hold."""
    return escaped(_relative(config))


def escaped(config: Config) -> dict[str, Any]:
    """The config's keys, in which OmegaConf takes only its interpolations for such."""
    interpolations = config.get("interpolations", ())
    keys = {key: value for key, value in config.items() if key not in NOT_KEYS}
    return with_texts(keys, lambda text: text if text in interpolations else re.sub(r"(\\*)\$\{", r"\1\1\\${", text))


def _relative(config: Config) -> dict[str, Any]:
    def from_output(path: str) -> str:
        with suppress(ValueError):  # on another of Windows' drives
            return Path(os.path.relpath(path, config["output"])).as_posix() if os.path.isabs(path) else path
        return path

    return _with_paths(config, from_output)


def _with_paths(config: Config, change: Callable[[str], str]) -> dict[str, Any]:
    def of_store(uri: str) -> str:
        is_path = uri.startswith(_SQLITE) and uri not in config.get("interpolations", ())
        return _SQLITE + change(uri.removeprefix(_SQLITE)) if is_path else uri

    changes = dict.fromkeys(("output", "study_output", "relative_to"), change) | {"store": of_store}
    changed = {key: with_texts(value, changes[key]) if key in changes else value for key, value in config.items()}
    if uri := value_at(config, ("tracking", "uri")):
        changed["tracking"] = {**config["tracking"], "uri": of_store(uri)}
    return changed
