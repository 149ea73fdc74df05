"""Telling whether outputs are still as a run left them, so that a run with nothing new need not make them again."""

import os
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import marginbench
from marginbench._config.tracking import Tracking, artifact_folder, sqlite_path
from marginbench._store.contents import TABLES
from marginbench._store.files import write_text
from marginbench._store.ledger import Ledger
from marginbench.tasks._declarations.keys import digest

# What the last report wrote. Only those files are ever removed: the folders may also hold the user's own.
MANIFEST = ".report-files"
FileStates = set[tuple[str, int, int]]


class Stamp:
    """A file with a hash of the ledger, of our code, and of the sizes and times of the outputs.

    With ``tracking`` it also covers that SQLite store and the refitted model. No other store can be vouched for.
    """

    def __init__(self, folder: Path, tracking: Tracking | None = None) -> None:
        self._folder, self._tracking = folder, tracking
        self._store = sqlite_path(tracking.uri) if tracking else None
        self._path = folder / (".mlflow-stamp" if tracking else ".outputs-stamp")

    def holds(self) -> bool:
        return self._path.is_file() and self._path.read_bytes() == self._digest().encode()

    def renew(self) -> None:
        with suppress(OSError):  # the next run then only does more than it has to
            write_text(self._path, self._digest())

    def outputs(self) -> FileStates:
        names = [*TABLES, "report.html"]
        with suppress(OSError):
            names += (self._folder / MANIFEST).read_text(encoding="utf-8", errors="replace").splitlines()
        return _states(self._folder / name for name in names)

    def artifacts(self) -> FileStates:
        return _states(artifact_folder(self._store).rglob("*") if self._store else ())

    def _digest(self) -> str:
        paths = [self._store, Path(f"{self._store}-wal"), *self._folder.glob("model.*")] if self._store else []
        states = self.outputs() | self.artifacts() | _states(paths) | _code_states()
        with closing(Ledger(self._folder)) as ledger:
            return digest(ledger.fingerprint(), repr(self._tracking), sorted(states))


@cache
def _code_states() -> FileStates:
    folders = {Path(package.__file__ or "").parent for package in (marginbench, marginbench.tasks)}
    return _states(path for folder in folders for path in folder.rglob("*") if "__pycache__" not in path.parts)


def _states(paths: Iterable[Path]) -> FileStates:
    """The path, size and time of each that is a file."""
    found = ((os.path.abspath(path), path.stat()) for path in paths if os.path.isfile(path))
    return {(path, status.st_size, status.st_mtime_ns) for path, status in found}
