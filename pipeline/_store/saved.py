"""The files that ``save`` keeps under ``saved/``: each fold's predictions, and each fold's model.

A file is named by the checksum of its content, and a result's record lists its files. The file is on the disk before
the record is committed, and is never changed. So a record always goes with the very files that its solve gave.
"""

import hashlib
import os
import shutil
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from marginbench._store.files import replacing
from marginbench.tasks._common.errors import InputError

FOLDER = "saved"
FIELD = "saved"  # of a record: {"predictions": [checksum, bytes], "models": ...}, with null for what could not be saved
POSITIONS = "positions"  # of a dataset's description, and of a record with files: see `Protocol`


@dataclass(frozen=True, slots=True)
class SavedFile:
    """One file, by the SHA-256 checksum and the length of its content."""

    checksum: str
    size: int

    def path(self, folder: Path) -> Path:
        # Spread over 256 folders, because file systems slow down when one holds very many files.
        return folder / FOLDER / self.checksum[:2] / self.checksum[2:]

    def is_in(self, folder: Path) -> bool:
        """Whether the sweep's folder has it at its full length. Its content is checked only when it is read."""
        try:
            return self.path(folder).lstat().st_size == self.size
        except OSError:
            return False

    def read(self, folder: Path) -> bytes:
        path = self.path(folder)
        content = path.read_bytes() if self.is_in(folder) else b""
        if hashlib.sha256(content).hexdigest() != self.checksum:
            raise InputError(f"{path} is missing or damaged. Delete it if it is there, and run the sweep with `save`")
        return content


def write(folder: Path, content: bytes) -> SavedFile:
    """Keep the content in the sweep's folder, and wait until it is on the disk."""
    file = SavedFile(hashlib.sha256(content).hexdigest(), len(content))
    with replacing(file.path(folder)) as temporary, temporary.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    return file


def write_all(folder: Path, contents: Mapping[str, bytes | None]) -> dict[str, Any]:
    """Write a solve's files, and return the record's ``FIELD``."""
    return {kind: None if content is None else astuple(write(folder, content)) for kind, content in contents.items()}


def share(folder: Path, destination: Path) -> None:
    """Give another folder all the files. They never change, so a hard link serves where the file system has those."""

    def link_or_copy(source: str, target: str) -> None:
        try:
            os.link(source, target)
        except OSError:
            shutil.copyfile(source, target)

    if (folder / FOLDER).is_dir():
        shutil.copytree(folder / FOLDER, destination / FOLDER, symlinks=True, copy_function=link_or_copy)


def files_of(record: Mapping[str, Any]) -> dict[str, SavedFile]:
    """A record's files, by what they hold: ``predictions`` or ``models``."""
    return {kind: SavedFile(*entry) for kind, entry in (record.get(FIELD) or {}).items() if entry}
