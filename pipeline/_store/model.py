"""The files of a folder's refitted model: the pickle, its description, and any code of the user's that it needs."""

import hashlib
import json
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from marginbench._store.files import is_inside, replacing, write_text

PICKLE, DESCRIPTION, CODE = "model.pkl", "model.json", "model_code"
HOLDS_SECRET = "holds_secret"  # of the description: whether the pickle has a credential or a variable's value in it
LAYOUT = "layout"  # of the description, and of its dataset's: see `FileLayout`
_FIELDS = {"configuration", "key", "settings", "feature_names", "code", "sha256"}


def save(folder: Path, pickled: bytes, about: Mapping[str, Any], sources: Mapping[str, bytes]) -> None:
    """Replace the folder's model. ``sources`` holds the user's Python files, by their relative paths."""
    # The description is removed first and written last, so that it never describes another model.
    withdraw(folder)
    shutil.rmtree(folder / CODE, ignore_errors=True)
    code = sorted({f"{CODE}/{name.partition('/')[0]}" for name in sources})
    files = {f"{CODE}/{name}": source for name, source in sources.items()} | {PICKLE: pickled}
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    files[DESCRIPTION] = json.dumps({**about, "code": code, "sha256": checksums}, indent=2).encode()
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as temporary:
            temporary.write_bytes(content)


def amend(folder: Path, about: Mapping[str, Any]) -> None:
    """Replace the description of the folder's model."""
    write_text(folder / DESCRIPTION, json.dumps(about, indent=2))


def withdraw(folder: Path) -> None:
    """Stop offering the folder's model as the sweep's. The pickle stays, and ``reason_not_to_use`` warns of it."""
    (folder / DESCRIPTION).unlink(missing_ok=True)


def description(folder: Path) -> dict[str, Any] | None:
    """What ``save`` was told about the folder's model. None if any of its files is missing or damaged."""
    try:
        about = json.loads((folder / DESCRIPTION).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    if not isinstance(about, dict) or not about.keys() >= _FIELDS:
        return None
    checksums = about["sha256"]
    if not isinstance(about["code"], list) or not isinstance(checksums, dict):
        return None
    present = all(_is_ours(folder, name) for name in (PICKLE, *about["code"], *checksums))
    return about if present and all(checksum(folder / name) == checksums[name] for name in checksums) else None


def _is_ours(folder: Path, name: object) -> bool:
    """Whether a name from the description is that of the model's pickle or code, with no link out of the folder."""
    if not isinstance(name, str) or "\0" in name or not (path := folder / name).exists():
        return False
    return name == PICKLE or all(is_inside(file, folder / CODE) for file in (path, *path.rglob("*")))


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def reason_not_to_use(folder: Path, replaced: Collection[str] = ()) -> str | None:
    """Why the folder's model must not be used, or None if it is sound or missing.

    ``replaced`` holds the ids of the configurations that have just left the tables.
    """
    if not (folder / PICKLE).is_file():
        return None
    if (about := description(folder)) is None:
        return f"it is out of date or damaged, since {DESCRIPTION} is missing or does not match the model's files"
    return "its configuration has left the tables" if about["configuration"] in replaced else None


def copy(folder: Path, destination: Path) -> None:
    """Copy whichever of the model's files the folder has."""
    for path in filter(Path.exists, (folder / name for name in (PICKLE, DESCRIPTION, CODE))):
        if path.is_dir():
            shutil.copytree(path, destination / path.name, symlinks=True)
        else:
            shutil.copyfile(path, destination / path.name)
