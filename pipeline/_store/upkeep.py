"""Making a folder's ledger fit to be written: converting format 1, and repairing damage.

Both first build the new ledger as the folder's backup, and then copy that into the ledger's own file. So a kill loses
nothing, and the file keeps its owner, on whom the trust in its config rests.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from pathlib import Path

from marginbench._store import migration
from marginbench._store.connection import DamagedLedgerError, LedgerConnection, check_integrity, journal_of, new_ledger
from marginbench._store.files import copy_durably, numbered_folder
from marginbench._store.garbage import collecting_seldom
from marginbench._store.schema import (
    BACKUP,
    FILE,
    PLAN_TABLES,
    UNANSWERED,
    DamageError,
    Row,
    insert,
    new_sweep_id,
    verified,
)
from marginbench.tasks._common.errors import InputError

# The copy is not named as a ledger, so that no command takes its folder for a sweep's and repairs it.
_DAMAGED_FILE = f"{FILE}.damaged"
_TABLE = "results.csv"  # which may hold the only trace of a lost result, and is about to be written again


@collecting_seldom()
def make_sound(folder: Path, say: Callable[[str], None]) -> None:
    """Check every row of the folder's ledger, and convert or repair it if need be. The caller must hold the lock.

    A ledger that is missing or read-only is left as it is.
    """
    if not os.access(path := folder / FILE, os.W_OK):
        return
    for unfinished in folder.glob(f".{BACKUP}.*.tmp*"):  # left by a kill, and as large as the ledger
        unfinished.unlink()
    try:
        with closing(LedgerConnection(path)) as ledger:
            if ledger.format() != migration.OLD_FORMAT:
                ledger.check()
                return
            migration.convert_model(folder)
            migration.convert(ledger, folder / BACKUP)
    except DamagedLedgerError as damage:
        say(_repair(path, damage.cause))
    else:
        copy_durably(path, kept := folder / migration.OLD_FILE)
        _restore(path)
        say(f"{path} was converted to a new format. The earlier file is kept as {kept.name}, which you may delete.")


def _restore(path: Path) -> None:
    with closing(LedgerConnection(path.with_name(BACKUP))) as backup:
        backup.copy_to(path)


def _repair(path: Path, cause: str) -> str:
    """Rebuild the ledger from its sound rows and its backup's, and return what to tell the user."""
    with new_ledger(path.with_name(BACKUP), like=path) as db, ExitStack() as stack:
        files = [file for file in (path, path.with_name(BACKUP)) if file.is_file()]
        account = _rebuild(db, *(stack.enter_context(closing(_Salvage(file))) for file in files))
        with numbered_folder(path.with_name("damaged")) as (draft, kept):
            copy_durably(path, draft / _DAMAGED_FILE)
            if path.with_name(_TABLE).is_file():
                copy_durably(path.with_name(_TABLE), draft / _TABLE)
            (draft / "repair.txt").write_text(f"The ledger was damaged: {cause}.\n{account}\n", encoding="utf-8")
    # SQLite writes into no file that it cannot read, but it does into an empty one.
    os.truncate(path, 0)
    journal_of(path).unlink(missing_ok=True)
    _restore(path)
    return f"{path} was damaged: {cause}. It is now repaired, and was kept as {kept / _DAMAGED_FILE}.\n{account}"


class _Salvage:
    """The rows of a file that SQLite can still read, and that pass their checks."""

    def __init__(self, path: Path) -> None:
        self.path, self._connection = path, LedgerConnection(path)
        self._checked: Callable[[str, Row], Row] = verified
        with suppress(DamagedLedgerError), self._connection.explaining_errors():
            # SQLite then reads a file that is shorter than its header says, or has a table that it cannot parse.
            self._connection.db.execute("PRAGMA writable_schema = ON")
            if self._connection.format() == migration.OLD_FORMAT:
                self._checked = migration.RowConverter(path.parent)

    def close(self) -> None:
        self._connection.close()

    def copy_plan(self, db: sqlite3.Connection, tables: tuple[str, ...] = PLAN_TABLES) -> bool:
        """Copy those tables if all are whole. Half a plan could show a configuration as finished that lacks a fold."""
        try:
            for table in tables:
                with self._connection.explaining_errors():
                    check_integrity(self._connection.db, table)
                insert(db, table, self._whole(table))
        except (DamagedLedgerError, sqlite3.IntegrityError):
            for table in tables:
                db.execute(f"DELETE FROM {table}")
            return False
        return True

    def _whole(self, table: str) -> Iterator[Row]:
        with self._connection.explaining_errors():
            yield from (self._checked(table, row) for row in self._connection.db.execute(f"SELECT * FROM {table}"))

    def records(self) -> Iterator[Row]:
        """The sound rows of ``results``. After an unreadable page, the search goes on in ever longer strides."""
        after, stride = 0, 1
        while after <= self.path.stat().st_size:  # no file has more rows than bytes
            with suppress(DamagedLedgerError), self._connection.explaining_errors():
                for stored in self._connection.db.execute("SELECT * FROM results WHERE id > ? ORDER BY id", (after,)):
                    with suppress(DamageError):
                        yield (row := self._checked("results", stored))
                        if row[0] > after:
                            after, stride = row[0], 1
                return
            after, stride = after + stride, 2 * stride

    def latest_ids(self) -> Iterator[Row]:
        """Each key with the id of its latest record, as far as the index still has them."""
        query = "SELECT key, max(id) FROM results INDEXED BY results_by_key GROUP BY key"
        with suppress(DamagedLedgerError), self._connection.explaining_errors():
            yield from self._connection.db.execute(query)


def _rebuild(db: sqlite3.Connection, ledger: _Salvage, backup: _Salvage | None = None) -> str:
    """Fill an empty ledger, and say how much was saved."""
    notes = []
    if not ledger.copy_plan(db):
        if backup is not None and backup.copy_plan(db):
            made = datetime.fromtimestamp(backup.path.stat().st_mtime).isoformat(" ", "minutes")
            notes.append(f"The record of what was planned is the backup's, of {made}.")
        else:
            ledger.copy_plan(db, ("sweep",))
            notes.append("The record of what was planned is lost.")
        notes.append("The tables may lack saved results until each sweep that wrote to this folder is run again.")
    # Records are only ever added, so an id stands for the same one in both files.
    for source in filter(None, (ledger, backup)):
        insert(db, "results", source.records(), "ON CONFLICT DO NOTHING")
    if not db.execute("SELECT 1 FROM sweep").fetchone():
        if not db.execute("SELECT 1 FROM results").fetchone():
            raise InputError(
                f"nothing in {ledger.path} can be read as a ledger, so it was left unchanged; "
                "move it away to run the sweep afresh, or choose another output"
            )
        insert(db, "sweep", [(new_sweep_id(),)])
        notes.append("The sweep's id is lost, so MLflow will show it as a new sweep, beside its earlier runs.")
    lost = 0
    for key, id_ in ledger.latest_ids():
        if not db.execute("SELECT 1 FROM results WHERE id = ?", (id_,)).fetchone():
            lost += 1
            db.execute("DELETE FROM results WHERE key = ?", (key,))  # or an earlier record would count again
    (saved,) = db.execute("SELECT count(DISTINCT key) FROM results").fetchone()
    (unanswered,) = db.execute(f"SELECT count(*) FROM cells WHERE {UNANSWERED}").fetchone()
    lines = (
        f"Results saved: {saved:,}. Known to be lost: {lost:,}. Planned fold-solves without a result: {unanswered:,}.",
        "If the damage took a record and every trace of it, an earlier outcome of that fold-solve counts again.",
        *notes,
        "`marginbench run` solves only what is missing.",
    )
    return "\n".join(lines)
