"""Telling a damaged ledger from a sound one, and from one that is only busy, unwritable or of a newer format."""

import sqlite3
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from marginbench._store import parsing
from marginbench._store.parsing import DamageError
from marginbench._store.schema import FORMAT, SCHEMA
from marginbench.tasks._common.errors import InputError

_LAST_FORMAT = 999  # a higher number is an overwritten header, and not a later release
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_TOOBIG)
_WRITE_VERSION_OFFSET = 18  # of a byte in SQLite's header that is 1 or 2


def is_damage(error: Exception) -> bool:
    """Whether an error comes from the file's content, and not from a lock, a permission or the disk."""
    code = getattr(error, "sqlite_errorcode", None)
    if code is None:
        return isinstance(error, DamageError | UnicodeDecodeError)  # SQLite's message can quote the damaged bytes
    return code & 0xFF in _DAMAGE_CODES or str(error) == "unsupported file format"


def check_write_version(path: Path) -> None:
    """Check the one byte of the header whose damage SQLite reports as a read-only file."""
    with path.open("rb") as file:
        if file.read(_WRITE_VERSION_OFFSET + 1)[_WRITE_VERSION_OFFSET:] > b"\x02":
            raise DamageError("its header is overwritten")


def refuse_newer(version: int, path: Path) -> None:
    if FORMAT < version <= _LAST_FORMAT:
        raise InputError(f"{path} has format {version}, and this marginbench reads {FORMAT}: upgrade it")


def check_format(db: sqlite3.Connection, path: Path) -> None:
    """Check the format's number and the definitions of the tables. This reads one page."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    refuse_newer(version, path)
    found = {name: str(statement).split() for name, statement in db.execute("SELECT name, sql FROM sqlite_master")}
    if not found:
        raise DamageError("it is empty")
    if version != FORMAT or any(found.get(name) != statement.split() for name, statement in SCHEMA.items()):
        raise DamageError("its header does not describe a ledger")


def check_tables(db: sqlite3.Connection) -> None:
    """Check every page and index, and every row but the records, which are checked as they are read."""
    # Unlike quick_check, this compares each index with its table. A wrong index can give one key another's record.
    if db.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
        raise DamageError("it fails SQLite's integrity check")
    parsing.sweep_id(db.execute("SELECT * FROM sweep"))
    for row in db.execute("SELECT * FROM runs"):
        parsing.run(row)
    for row in db.execute("SELECT * FROM datasets"):
        parsing.dataset(row)
    without_cells = set()
    for row in db.execute("SELECT * FROM configurations"):
        parsing.configuration(row)
        without_cells.add(row[0])
    for configuration, cells in groupby(db.execute("SELECT * FROM cells"), itemgetter(0)):
        if configuration not in without_cells:
            raise DamageError("a fold belongs to no configuration")
        parsing.check_cells(cells)
        without_cells.remove(configuration)
    if without_cells:
        raise DamageError("a configuration has no folds")
