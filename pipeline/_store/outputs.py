"""Replacing and removing the files that users open, which on Windows fails while a program such as Excel has one."""

import glob
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from marginbench._store.files import temporary_beside

_MARK = ".newer-"  # as in results.newer-1.csv


@dataclass(frozen=True)
class HeldFile:
    """A file that had to stay as it was. ``newer`` has its new content, or is None if it should be gone."""

    path: Path
    newer: Path | None

    def __str__(self) -> str:
        action, result = "replaced", f"Its new content is in {self.newer}."
        if self.newer is None:
            action, result = "removed", "It no longer applies."
        return (
            f"{self.path} is out of date and could not be {action}: it may be open in another program. {result} "
            "Close it, then run `marginbench report` on the sweep's folder."
        )


def _warn(held: HeldFile) -> None:
    print(held, file=sys.stderr)


_note: ContextVar[Callable[[HeldFile], None]] = ContextVar("note", default=_warn)


@contextmanager
def collecting_held_files() -> Iterator[list[HeldFile]]:
    """Within this, held files are listed for the caller to tell of. Otherwise each is told of on standard error."""
    held: list[HeldFile] = []
    token = _note.set(held.append)
    try:
        yield held
    finally:
        _note.reset(token)


@contextmanager
def writing_output(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of ``path`` once written, or a place beside it if that file is held."""
    with temporary_beside(path) as temporary:
        yield temporary
        earlier = _newer_copies(path)
        try:
            temporary.replace(path)
        except PermissionError:
            # Under a new number, since the user may have opened the last copy too.
            newer = path.with_name(f"{path.stem}{_MARK}{max(earlier, default=0) + 1}{path.suffix}")
            temporary.replace(newer)
            _note.get()(HeldFile(path, newer))
    _remove_copies(earlier)


def write_output(path: Path, content: str) -> None:
    with writing_output(path) as temporary:
        temporary.write_text(content, encoding="utf-8", errors="backslashreplace")


def remove_output(path: Path) -> bool:
    """Remove a file that no longer applies, and return whether it is gone."""
    _remove_copies(_newer_copies(path))
    try:
        path.unlink(missing_ok=True)
    except PermissionError:
        _note.get()(HeldFile(path, None))
        return False
    return True


def current_copy(path: Path) -> Path:
    """The file with this output's latest content, which is the path itself unless that was held."""
    if not (copies := _newer_copies(path)):
        return path
    # A copy that is open cannot be removed, and may then be older than the file itself.
    last = copies[max(copies)]
    return path if path.exists() and path.stat().st_mtime_ns > last.stat().st_mtime_ns else last


def is_copy(path: Path) -> bool:
    """Whether the file was written beside a held one."""
    return _copy_number(path) is not None


def _copy_number(path: Path) -> int | None:
    _, mark, number = path.stem.rpartition(_MARK)
    return int(number) if mark and number.isdecimal() else None


def _newer_copies(path: Path) -> dict[int, Path]:
    """The copies that were written beside the file while it was held, by their numbers."""
    found = path.parent.glob(f"{glob.escape(path.stem)}{_MARK}*{path.suffix}")
    return {number: copy for copy in found if (number := _copy_number(copy)) is not None}


def _remove_copies(copies: dict[int, Path]) -> None:
    for copy in copies.values():
        with suppress(PermissionError):  # it is open too, and goes the next time
            copy.unlink(missing_ok=True)
