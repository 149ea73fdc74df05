"""A connection to the ledger that explains its errors, and whose waits and long statements a signal can end."""

import shlex
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from marginbench._store import integrity, parsing
from marginbench._store.schema import BUSY_SECONDS
from marginbench.tasks._common.errors import InputError, MarginbenchError

# Python handles a signal only when SQLite calls it or returns, so these say how often that happens.
_WAIT_SECONDS = 0.25
_STEPS = 500_000  # of SQLite's virtual machine, which take some tens of milliseconds
_STOPPING_SECONDS = 3  # how long to wait for another process once the user has asked this one to stop


class LedgerError(MarginbenchError):
    """The ledger cannot be read or written."""


class DamagedLedgerError(InputError):
    """The ledger is damaged, and whoever met the damage may not repair it."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path} is damaged: {cause}. `marginbench report {shlex.quote(str(path.parent))}` keeps a copy of it and "
            "saves every readable result. So does running the sweep again, which then solves only what was lost."
        )
        self.cause = cause


class LedgerConnection:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            # SQLite's default rollback journal, not WAL: cluster homes are on NFS.
            self._db = sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)
        except sqlite3.Error as error:
            raise InputError(f"cannot open {path}: {error}") from error
        self._db.text_factory = parsing.decoded
        self._db.set_progress_handler(lambda: False, _STEPS)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def explaining_errors(self, action: str = "read") -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, parsing.DamageError, UnicodeDecodeError) as error:
            # The sqlite3 module drops what a signal raised in the progress handler, and ends the statement.
            if _code(error) == sqlite3.SQLITE_INTERRUPT:
                raise KeyboardInterrupt from None
            if not integrity.is_damage(error):
                raise LedgerError(f"cannot {action} {self.path}: {error}") from error
            cause = str(error) if isinstance(error, parsing.DamageError) else "it is cut short or partly overwritten"
            raise DamagedLedgerError(self.path, cause) from error

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """While one is open, no other process can commit. So a reader's must be short."""
        patience = _STOPPING_SECONDS if _is_stopping() else BUSY_SECONDS
        with self.explaining_errors("write" if write else "read"):
            try:
                self._when_free("BEGIN IMMEDIATE" if write else "BEGIN", patience)
                self._when_free("PRAGMA user_version", patience)  # the first read is what takes a reader's lock
                yield self._db
                self._when_free("COMMIT", patience)
            finally:
                self._db.rollback()

    def _when_free(self, statement: str, seconds: float) -> None:
        """Run a statement that needs a lock, waiting for other processes for up to ``seconds``."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                self._db.execute(statement).fetchall()
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_stopping() -> bool:
    """Whether this runs while an interrupt is being handled, as the driver's last commit does."""
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
