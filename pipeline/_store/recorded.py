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

from marginbench._store.files import is_inside
from marginbench._store.schema import FILE
from marginbench.tasks._common.nested import value_at, with_texts
from marginbench.tasks._declarations.keys import digest

Config = Mapping[str, Any]

_SQLITE = "sqlite:///"
_DESTINATIONS = (("tracking", "uri"), ("store",), ("study_output",))
_PROJECT = ("relative_to", "datasets")  # the folder of the sweep file, or the working folder
# What a recorded config holds beside a sweep file's keys.
ADDED_FIELDS = ("store", "interpolations", "owner_mark", "project_id")


def folder_identity(folder: Path) -> str:
    """The same after the folder is moved within its file system, and another for any copy that exists beside it."""
    return digest(folder.stat().st_ino or str(folder.resolve()))


def of_new_run(config: Config, folder: Path) -> dict[str, Any]:
    """The config ``with_owner_mark``, and with what tells its project's folder from a copy."""
    project = Path(value_at(config, _PROJECT))
    return with_owner_mark({**config, "project_id": project.is_dir() and folder_identity(project)}, folder)


def with_owner_mark(config: Config, folder: Path) -> dict[str, Any]:
    """The config with a mark that its destinations were chosen for this folder. The mark does not fit a copy."""
    destinations = (value_at(config, place) for place in _DESTINATIONS)
    return {**config, "owner_mark": digest(folder_identity(folder), *destinations)}


def is_trusted(config: Config, folder: Path) -> bool:
    """Whether this user recorded the config in this folder."""
    if not config or (hasattr(os, "getuid") and (folder / FILE).stat().st_uid != os.getuid()):
        return False
    return config.get("owner_mark") == with_owner_mark(config, folder)["owner_mark"]


def located(config: Config, folder: Path) -> dict[str, Any]:
    """The config with its paths as they are now: where they were if the folder left its project, and else beside it."""
    if "output" not in config or _left_its_project(config, folder):
        return {**config, "output": os.path.abspath(folder)}
    return along_with(config, os.path.abspath(folder) if _project_around(config, folder) else os.path.realpath(folder))


def along_with(config: Config, output: str) -> dict[str, Any]:
    """The config with each path as far from this ``output`` as it was from its own."""
    return _with_paths(_relative(config), lambda path: os.path.normpath(os.path.join(output, path)))


def _project_around(config: Config, folder: Path) -> Path | None:
    """The folder in which this one has the place that it had in its project, such as ``sweeps/mine``."""
    project, ran_in, here = value_at(config, _PROJECT), Path(config["output"]), Path(os.path.abspath(folder))
    if project is None or not ran_in.is_relative_to(project):
        return None
    depth = len(here.parts) - len(way := ran_in.relative_to(project).parts)
    return Path(*here.parts[:depth]) if depth > 0 and here.parts[depth:] == way else None


def _left_its_project(config: Config, folder: Path) -> bool:
    """Whether the folder has moved alone, or not at all, so that its project is still where the config says."""
    project, around = value_at(config, _PROJECT), _project_around(config, folder)
    if project is None or not os.path.isdir(project):
        return False
    if "project_id" not in config:  # as in a merge's
        return around is None
    # Through a link such as `sweeps`, the copy of a project leads to the very folder of the original.
    is_linked = around is not None and not is_inside(folder, around)
    return not is_linked and config["project_id"] == folder_identity(Path(project)) and is_trusted(config, folder)


def destination(config: Config, folder: Path, *place: str) -> str | None:
    """The store or the study's folder at that place in the config, if this user chose it and it can still be found."""
    if (recorded := value_at(config, place)) is None or not is_trusted(config, folder):
        return None
    moved = value_at(located(config, folder), place)
    now, before = (Path(text.removeprefix(_SQLITE).partition("?")[0]) for text in (moved, recorded))
    if not before.is_absolute():  # a server, or an interpolation
        return recorded
    if now == before or now.exists():
        return moved
    return recorded if before.parent.is_dir() else None


def detached(config: Config, source: Path, target: Path) -> dict[str, Any]:
    """A config of ``source`` for another folder, which replaces neither its MLflow runs nor its study's page."""
    store = destination(config, source, "store") or destination(config, source, "tracking", "uri")
    tracking = {**config["tracking"], "enabled": False, "uri": config["tracking"].get("uri") and store}
    ran_in = os.path.abspath(source) if _left_its_project(config, source) else config["output"]
    with suppress(ValueError):  # on another of Windows' drives
        ran_in = os.path.normpath(os.path.join(ran_in, os.path.relpath(target, source)))
    kept = {key: value for key, value in config.items() if key != "project_id"}
    return kept | {"output": ran_in, "tracking": tracking, "store": store, "study_output": None}


def as_sweep_file(config: Config) -> dict[str, Any]:
    """What a sweep file in the config's folder would hold."""
    return escaped(_relative(config))


def escaped(config: Config) -> dict[str, Any]:
    """The config's keys, with each ``${`` escaped unless its text is listed under ``interpolations``."""
    interpolations = config.get("interpolations", ())
    keys = {key: value for key, value in config.items() if key not in ADDED_FIELDS}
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
