"""A checked, private copy of another folder's ledger, taken without changing a byte of that folder."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from marginbench._store import integrity, parsing
from marginbench._store.ledger import DamagedLedgerError, LedgerError, ledger_path
from marginbench._store.merging.reader import FolderReader
from marginbench._store.pages import MAGIC, read_header
from marginbench._store.schema import BUSY_SECONDS, FILE
from marginbench.tasks._common.errors import InputError

_ATTEMPTS = 3  # another is needed only if a process starts on the ledger in the middle of a copy
_JOURNAL_MODE = slice(18, 20)  # two bytes of SQLite's header, which are 1 with a rollback journal
# A journal comes before the ledger: if it is being rolled back meanwhile, the copy then still has it.
_SUFFIXES = ("-journal", "-wal", "")


@contextmanager
def snapshot(folder: Path) -> Iterator[FolderReader]:
    """The folder's ledger as of one moment. Raises ``InputError`` if it is missing, damaged or of a newer format."""
    with TemporaryDirectory(prefix="marginbench-merge-") as scratch:
        copy = Path(scratch) / FILE
        try:
            _copy(ledger_path(folder).resolve(), copy)
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"cannot copy {folder / FILE} to the temporary folder {scratch}: {error}") from error
        with closing(sqlite3.connect(copy, isolation_level=None)) as db:
            db.text_factory = parsing.decoded
            reader = FolderReader(folder, db)
            _check(reader)
            yield reader


def _copy(path: Path, copy: Path) -> None:
    for _ in range(_ATTEMPTS):
        for leftover in copy.parent.iterdir():
            leftover.unlink()
        if _copy_under_lock(path, copy) or _copy_files(path, copy):
            return
    raise InputError(f"{path} kept changing while it was copied; merge again")


def _copy_under_lock(path: Path, copy: Path) -> bool:
    """Copy between two of a driver's transactions. False if SQLite cannot read the file without writing."""
    header = read_header(path)
    # Beside a file that some tool switched to WAL, even a read-only connection would create files.
    if not header.startswith(MAGIC) or header[_JOURNAL_MODE] != b"\x01\x01":
        return False
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=BUSY_SECONDS)) as db:
            # Take the read lock here, where the timeout applies: a backup would wait for ever.
            db.execute("BEGIN")
            db.execute("PRAGMA user_version").fetchone()
            with closing(sqlite3.connect(copy)) as private:
                db.backup(private)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
            raise
        return False  # a killed driver's journal awaits its rollback, or the file is damaged
    return True


def _copy_files(path: Path, copy: Path) -> bool:
    """Copy the ledger with its journal, so that SQLite rolls back the copy. False if they changed meanwhile."""
    before = _file_states(path)
    for suffix in _SUFFIXES:
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{path}{suffix}", f"{copy}{suffix}")
    return _file_states(path) == before


def _file_states(path: Path) -> dict[str, tuple[int, int, int]]:
    states = {}
    for suffix in _SUFFIXES:
        with suppress(FileNotFoundError):
            state = Path(f"{path}{suffix}").stat()
            states[suffix] = (state.st_ino, state.st_size, state.st_mtime_ns)
    return states


def _check(reader: FolderReader) -> None:
    path = reader.folder / FILE  # errors name the original, not the copy
    try:
        integrity.check_format(reader.db, path)
        integrity.check_tables(reader.db)
        reader.check_records()
    except parsing.DamageError as error:
        raise DamagedLedgerError(path, str(error)) from error
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if integrity.is_damage(error):
            raise DamagedLedgerError(path, "it is cut short or partly overwritten") from error
        raise LedgerError(f"cannot read the temporary copy of {path}: {error}") from error
