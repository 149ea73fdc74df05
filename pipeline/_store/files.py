"""Writing a sweep's files so that neither a reader nor a kill meets half of one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def is_inside(path: Path, folder: Path) -> bool:
    """Whether the path still lies in the folder once its symbolic links and its ``..`` are followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    """Name the path in an error of the system's that has none, as that of a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno is not None and error.filename is None:
            error.filename = str(path)
        raise


@contextmanager
def temporary_beside(path: Path) -> Iterator[Path]:
    """A hidden path in the same folder, which is cleared afterwards."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    temporary.unlink(missing_ok=True)  # writing would follow a link of that name
    try:
        with _errors_naming(path):
            yield temporary
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of ``path`` once written, so that no reader sees half a file."""
    with temporary_beside(path) as temporary:
        yield temporary
        temporary.replace(path)


def write_text(path: Path, content: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(content, encoding="utf-8", errors="backslashreplace")


def copy_durably(source: Path, target: Path) -> None:
    """Copy a file with its permissions, and wait until the copy is on the disk, so that the source may change."""
    with replacing(target) as temporary:
        shutil.copyfile(source, temporary)
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        shutil.copymode(source, temporary)


@contextmanager
def numbered_folder(parent: Path) -> Iterator[tuple[Path, Path]]:
    """A folder to fill, and the path that it gets once filled: ``parent/1``, or the next unused number.

    Only the holder of the sweep's lock may call this.
    """
    draft = parent / ".draft"  # a fixed name, so that the next use clears what a kill left
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    numbers = [int(path.name) for path in parent.iterdir() if path.name.isdecimal()]
    final = parent / str(max(numbers, default=0) + 1)
    try:
        with _errors_naming(draft):
            yield draft, final
        draft.rename(final)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
