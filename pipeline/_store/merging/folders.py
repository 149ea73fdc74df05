"""The ledgers of a merge. All their rows have been checked, and their JSON is copied as text."""

import json
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from marginbench._store.entries import Entry
from marginbench._store.recorded import detached, with_owner_mark
from marginbench._store.schema import UNANSWERED, Row, config_columns, config_from_yaml


@dataclass(frozen=True, eq=False)
class MergedFolder:
    """A folder as the user named it, and a connection to its ledger or to a copy of that."""

    folder: Path
    db: sqlite3.Connection

    def configurations(self) -> list["StoredConfiguration"]:
        """In the order of the tables."""
        rows = (row[:-1] for row in self.db.execute("SELECT * FROM configurations ORDER BY rowid"))
        return [StoredConfiguration(self, row, Entry.of(row), json.loads(row[3])) for row in rows]

    def record(self, key: str | None) -> tuple[int, str] | None:
        """The id and text of the key's latest record."""
        return self.db.execute("SELECT id, record FROM results WHERE key = ? ORDER BY id DESC", (key,)).fetchone()

    def run(self, id_: int, target: Path | None = None) -> Row | None:
        """A run's columns but its id. For a ``target``, its paths hold there, and it has no destination of its own."""
        run = self.db.execute("SELECT config, yaml, environment FROM runs WHERE id = ?", (id_,)).fetchone()
        if run is None or target is None:
            return run
        return *config_columns(with_owner_mark(detached(config_from_yaml(run[1]), self.folder, target), target)), run[2]


@dataclass(frozen=True, eq=False)
class StoredConfiguration:
    """A row of one folder's ``configurations``, with the revision of each part of our code that it rests on."""

    ledger: MergedFolder
    row: Row
    entry: Entry
    revisions: Mapping[str, int]

    def cells(self) -> dict[tuple[int, int], Row]:
        """The key, choice and note of each (repeat, fold)."""
        query = "SELECT repeat, fold, key, selected, note FROM cells WHERE configuration = ?"
        return {row[:2]: row[2:] for row in self.ledger.db.execute(query, (self.entry.id,))}

    def count_rows(self) -> int:
        """How many rows it has in its own folder's results.csv."""
        query = f"SELECT count(*) FROM cells WHERE configuration = ? AND NOT {UNANSWERED}"
        return self.ledger.db.execute(query, (self.entry.id,)).fetchone()[0]
