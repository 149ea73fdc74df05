"""A connection to a ledger's SQLite file: its transactions, errors, checks and copies."""

import os
import shlex
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from marginbench._store.files import replacing
from marginbench._store.schema import FILE, FORMAT, SCHEMA, TABLES, DamageError, create_tables, verified
from marginbench.tasks._common.errors import InputError, MarginbenchError

BUSY_SECONDS = 120  # how long to wait for another process's transaction, which on NFS can be slow
_CACHE_KB = 40_000  # enough for the index of a million keys, which is read in no order
# Python handles a signal only when SQLite calls it or returns, so these say how often that happens.
_STEPS, _COPIED_PAGES = 500_000, 4096
# SQLITE_ERROR is what our fixed statements meet in a file whose header or list of tables is overwritten.
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_ERROR)


class LedgerError(MarginbenchError):
    """The ledger cannot be read or written."""


class DamagedLedgerError(InputError):
    """The ledger is damaged, and needs a repair."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path} is damaged: {cause}. `marginbench report {shlex.quote(str(path.parent))}` repairs it from its "
            "backup and its sound rows. So does running the sweep again, which then solves only what was lost."
        )
        self.cause = cause


class LedgerConnection:
    """An open SQLite file. Errors name ``path``, also when ``file`` is given, which is then a copy of that ledger.

    It has SQLite's default rollback journal. WAL needs shared memory, which a cluster's network file system lacks.
    """

    def __init__(self, path: Path, file: Path | None = None, *, read_only: bool = False) -> None:
        self.path = path
        # Slashes are quoted too, since SQLite would refuse a Windows share's //server as a host.
        uri = f"file:{quote(os.fsencode(file or path), safe='')}?mode={'ro' if read_only else 'rwc'}"
        with self.explaining_errors("open"):
            self.db = sqlite3.connect(uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None)
        # Text that is no longer UTF-8 then fails its own row's checksum, and not the whole query.
        self.db.text_factory = lambda stored: stored.decode(errors="replace")
        self.db.set_progress_handler(lambda: False, _STEPS)

    def close(self) -> None:
        self.db.close()

    @contextmanager
    def explaining_errors(self, action: str = "read") -> Iterator[None]:
        """Tell damage to the file's content from a lock, a permission or a full disk."""
        try:
            yield
        except DamageError as error:
            raise DamagedLedgerError(self.path, str(error)) from error
        except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message can quote the damaged bytes
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            # The sqlite3 module drops what a signal raised in the progress handler, and ends the statement.
            if code == sqlite3.SQLITE_INTERRUPT:
                raise KeyboardInterrupt from None
            if code in _DAMAGE_CODES or isinstance(error, UnicodeDecodeError):
                raise DamagedLedgerError(self.path, "it is cut short or partly overwritten") from error
            raise LedgerError(f"cannot {action} {self.path}: {error}") from error

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """While one is open, no other process can commit. So a reader's must be short."""
        with self.explaining_errors("write" if write else "read"), self.db:
            self.db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield self.db

    def definitions(self) -> dict[str, list[str]]:
        """The words of the statement that made each table and index, by name."""
        with self.transaction() as db:
            return {name: str(sql).split() for name, sql in db.execute("SELECT name, sql FROM sqlite_master") if sql}

    def check_schema(self) -> None:
        """Check that the file has today's tables, and refuse a newer format. This reads one page."""
        found, expected = self.definitions(), {name: sql.split() for name, sql in SCHEMA.items()}
        with self.transaction() as db:
            (number,) = db.execute("PRAGMA user_version").fetchone()
            if number > FORMAT and found != expected:  # or else only the number is damaged, which is harmless
                raise InputError(f"{self.path} has format {number}, and this marginbench reads {FORMAT}: upgrade it")
            if any(found.get(name) != words for name, words in expected.items()):
                raise DamageError("its header does not describe a ledger" if found else "it is empty")
            db.execute(f"PRAGMA cache_size = -{_CACHE_KB}")

    def check_writable(self) -> None:
        """For a file that the system lets us write: SQLite also refuses one whose header is damaged."""
        try:
            with self.transaction(write=True) as db:
                db.execute("DELETE FROM sweep WHERE 0")  # it changes nothing
        except LedgerError as error:
            if getattr(error.__cause__, "sqlite_errorcode", 0) != sqlite3.SQLITE_READONLY:
                raise
            raise DamagedLedgerError(self.path, "its header says that it cannot be written") from error

    def check(self, tables: Iterable[str] = TABLES) -> None:
        """Check every page and index, and the checksums of those tables' rows, in one long transaction."""
        self.check_schema()
        with self.transaction() as db:
            check_integrity(db)
            for table in tables:
                for row in db.execute(f"SELECT * FROM {table}"):
                    verified(table, row)

    def copy_to(self, file: Path) -> None:
        """Write the whole ledger, as of one moment, into a new or existing file. A kill leaves that file as it was."""

        def give_up_if_busy(status: int, *_: int) -> None:
            if status == sqlite3.SQLITE_BUSY:  # after the timeout. Python would try again for ever
                raise LedgerError(f"cannot copy {self.path} to {file}: database is locked")

        with self.explaining_errors("copy"), closing(sqlite3.connect(file, timeout=BUSY_SECONDS)) as copy, self.db:
            # With the read lock held throughout, no commit of a driver's can make the copy start again.
            self.db.execute("BEGIN")
            self.db.execute("PRAGMA user_version").fetchall()
            self.db.backup(copy, pages=_COPIED_PAGES, progress=give_up_if_busy)


def check_integrity(db: sqlite3.Connection, table: str | None = None) -> None:
    """Find what no checksum can: a row that has gone from its page, or an index that disagrees with its table."""
    if db.execute(f"PRAGMA integrity_check({table or 1})").fetchall() != [("ok",)]:
        raise DamageError("it fails SQLite's integrity check")


@contextmanager
def new_ledger(file: Path, like: Path | None = None) -> Iterator[sqlite3.Connection]:
    """Fill an empty ledger, which then takes the place of ``file``. It gets the permissions of the file ``like``."""
    with replacing(file) as temporary, closing(LedgerConnection(file, temporary)) as connection:
        if like is not None:
            shutil.copymode(like, temporary)
        with connection.explaining_errors("write"):
            connection.db.execute("PRAGMA journal_mode = MEMORY")  # an unfinished file is discarded whole
        with connection.transaction(write=True) as db:
            create_tables(db)
            yield db


def journal_of(path: Path) -> Path:
    """SQLite's rollback journal. Remove it before a new file takes this path, or SQLite applies it to that file."""
    return path.with_name(f"{path.name}-journal")


def private_copy(path: Path, scratch: Path) -> LedgerConnection:
    """A copy of the ledger in the folder ``scratch``, taken without changing a byte beside the original."""
    copy = scratch / FILE
    try:
        with closing(LedgerConnection(path, read_only=True)) as original:
            original.copy_to(copy)
    except LedgerError as error:
        if getattr(error.__cause__, "sqlite_errorcode", 0) != sqlite3.SQLITE_READONLY_ROLLBACK:
            raise
        # A killed driver left half a transaction. With the journal beside it, SQLite rolls back the copy.
        with suppress(FileNotFoundError):
            shutil.copyfile(journal_of(path), journal_of(copy))
        shutil.copyfile(path, copy)
    return LedgerConnection(path, copy)
