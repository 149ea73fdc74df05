"""Making a folder's ledger fit to be written: converting format 1, and repairing damage.

Both first build the new ledger as the folder's backup, and then copy that into the ledger's own file. So a kill loses
nothing, and the file keeps its owner, on whom the trust in its config rests.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from marginbench._store import migration
from marginbench._store.connection import DamagedLedgerError, LedgerConnection, check_integrity, journal_of, new_ledger
from marginbench._store.files import copy_durably, numbered_folder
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


def make_sound(folder: Path, say: Callable[[str], None]) -> None:
    """Check every row of the folder's ledger, and convert or repair it if need be. The caller must hold the lock.

    A ledger that is missing or read-only is left as it is.
    """
    if not (path := folder / FILE).exists():
        return
    if not os.access(path, os.W_OK):
        convert_model_only(folder)
        return
    for unfinished in folder.glob(".ledger.*.tmp*"):  # left by a kill, and as large as the ledger
        unfinished.unlink()
    try:
        with closing(LedgerConnection(path)) as ledger:
            if not migration.is_old(ledger):
                ledger.check()
                ledger.check_writable()
                return
            ledger.check_writable()
            migration.convert_model(ledger)
            migration.convert(ledger, folder / BACKUP)
        with closing(LedgerConnection(path, folder / BACKUP)) as converted:
            converted.check()
    except DamagedLedgerError as damage:
        say(_repair(path, damage.cause))
    else:
        copy_durably(path, kept := folder / migration.OLD_FILE)
        _restore(path)
        say(f"{path} was converted to a new format. The earlier file is kept as {kept.name}, which you may delete.")


def convert_model_only(folder: Path) -> None:
    """If the folder's ledger has format 1, convert the description of its model and leave the ledger as it is."""
    if (folder / FILE).is_file():
        with closing(LedgerConnection(folder / FILE, read_only=True)) as ledger:
            if migration.is_old(ledger):
                migration.convert_model(ledger)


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
            if migration.is_old(self._connection):
                migration.convert_model(self._connection)
                self._checked = migration.RowConverter(self._connection)
            else:
                self._connection.check_schema()  # which refuses a newer format

    def close(self) -> None:
        self._connection.close()

    def sweep_id(self) -> str | None:
        with suppress(DamagedLedgerError):
            return next((id_ for (id_,) in self._whole("sweep")), None)
        return None

    def copy_plan(self, db: sqlite3.Connection) -> bool:
        """Copy the plan's tables if all are whole. Half a plan could show an unfinished configuration as finished."""
        db.execute("SAVEPOINT plan")
        try:
            for table in PLAN_TABLES:
                insert(db, table, self._whole(table))
        except (DamagedLedgerError, sqlite3.IntegrityError):
            db.execute("ROLLBACK TO plan")
            return False
        return True

    def _whole(self, table: str) -> Iterator[Row]:
        with self._connection.explaining_errors():
            check_integrity(self._connection.db, table)
            yield from (self._checked(table, row) for row in self._connection.db.execute(f"SELECT * FROM {table}"))

    def records(self) -> Iterator[Row]:
        """The sound rows of ``results``. After an unreadable page, the search goes on in ever longer strides."""
        # By rowid, since the column `id` is empty if the table's definition is damaged.
        query, after, stride = "SELECT rowid, * FROM results WHERE rowid > ? ORDER BY rowid", 0, 1
        while after <= self.path.stat().st_size:  # no file has more rows than bytes
            with suppress(DamagedLedgerError), self._connection.explaining_errors():
                for id_, _, *stored in self._connection.db.execute(query, (after,)):
                    with suppress(DamageError):
                        yield (row := self._checked("results", (id_, *stored)))
                        if row[0] > after:
                            after, stride = row[0], 1
                return
            after, stride = after + stride, 2 * stride


def _rebuild(db: sqlite3.Connection, ledger: _Salvage, backup: _Salvage | None = None) -> str:
    """Fill an empty ledger, and say how much was saved."""
    sweep_id, notes = ledger.sweep_id(), []
    # If the user put another sweep's ledger here, the backup is still that of the one before.
    sources = [ledger, backup] if backup and sweep_id in (None, backup.sweep_id()) else [ledger]
    planner = next((source for source in sources if source.copy_plan(db)), None)
    if planner is not ledger:
        plan = "the backup's" if planner else "lost"
        notes.append(f"The record of what was planned is {plan}: run each sweep of this folder again to see all rows.")
    # Records are only ever added, so an id stands for the same one in both files.
    for source in sources:
        insert(db, "results", source.records(), "ON CONFLICT DO NOTHING")
    (saved,) = db.execute("SELECT count(DISTINCT key) FROM results").fetchone()
    if not (saved or planner or sweep_id):
        raise InputError(
            f"nothing in {ledger.path} can be read as a ledger, so it was left unchanged; "
            "move it away to run the sweep afresh, or choose another output"
        )
    if not db.execute("SELECT 1 FROM sweep").fetchone():
        insert(db, "sweep", [(sweep_id or new_sweep_id(),)])
    (unanswered,) = db.execute(f"SELECT count(*) FROM cells WHERE {UNANSWERED}").fetchone()
    lines = (
        f"Results saved: {saved:,}. Planned fold-solves without a result: {unanswered:,}.",
        *notes,
        "Where a lost record had replaced an earlier outcome, such as a timeout, the tables show that one again.",
        "`marginbench run` solves only what is missing.",
    )
    return "\n".join(lines)
