"""Replacing and removing the files that users open, which on Windows fails while a program such as Excel has one.

Such a file is named on standard error and stays as it was, so that it costs no other output.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from marginbench._store.files import temporary_beside


@contextmanager
def writing_output(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of ``path`` once written, unless that is held or read-only."""
    with temporary_beside(path) as temporary:
        try:
            yield temporary
            temporary.replace(path)
        except PermissionError:
            _name_held_file(path, "replaced")


def write_output(path: Path, content: str) -> None:
    with writing_output(path) as temporary:
        temporary.write_text(content, encoding="utf-8", errors="backslashreplace")


def remove_output(path: Path) -> bool:
    """Remove a file that no longer applies, and return whether it is gone."""
    try:
        path.unlink(missing_ok=True)
    except PermissionError:
        _name_held_file(path, "removed")
        return False
    return True


def _name_held_file(path: Path, action: str) -> None:
    print(
        f"{path} is out of date and could not be {action}: it may be open in another program, or its folder may "
        "be read-only. Mend that, then run `marginbench report` on the sweep's folder.",
        file=sys.stderr,
    )
