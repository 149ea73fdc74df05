"""Reading the rows of one of a merge's ledgers. Their JSON stays text, so that it is copied exactly as it is."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from marginbench._store import parsing
from marginbench._store.ledger import config_columns
from marginbench._store.recorded import detached, with_owner_mark
from marginbench._store.revisions import parts_used
from marginbench._store.schema import UNANSWERED
from marginbench.tasks._declarations.keys import declared_revisions
from marginbench.tasks._released import format_1


class RunRow(NamedTuple):
    """A row of ``runs``, without its id."""

    config: str
    yaml: str
    environment: str

    def for_folder(self, source: Path, target: Path) -> "RunRow":
        """The run of ``source`` as ``target`` records it: with paths that hold there, and no destination of its own."""
        config = with_owner_mark(detached(yaml.safe_load(self.yaml), source, target), target)
        return RunRow(*config_columns(config), self.environment)


class CellRow(NamedTuple):
    """What a row of ``cells`` says of its fold."""

    key: str | None
    selected: str | None
    note: str | None


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredConfiguration:
    """A row of one folder's ``configurations``. ``Entry`` explains ``content`` and ``entries``.

    Attributes:
        run: The run that planned it, unless a repair lost that.
        revisions: The revision of each part of our code that its results rest on.
        columns: The row's columns after ``id`` and ``run``.
    """

    reader: "FolderReader"
    id: str
    run: RunRow | None
    labels: Mapping[str, Any]
    content: str
    entries: Mapping[str, str]
    revisions: Mapping[str, int]
    columns: tuple[str, ...]

    @property
    def folder(self) -> Path:
        return self.reader.folder

    def cells(self) -> dict[tuple[int, int], CellRow]:
        """By (repeat, fold)."""
        query = "SELECT repeat, fold, key, selected, note FROM cells WHERE configuration = ?"
        return {(repeat, fold): CellRow(*rest) for repeat, fold, *rest in self.reader.db.execute(query, (self.id,))}

    def count_rows(self) -> int:
        """How many rows it has in its own folder's results.csv."""
        query = f"SELECT count(*) FROM cells WHERE configuration = ? AND NOT {UNANSWERED}"
        return self.reader.db.execute(query, (self.id,)).fetchone()[0]


@dataclass(frozen=True, eq=False)
class FolderReader:
    """A folder as the user named it, and a connection to its ledger or to a copy of that."""

    folder: Path
    db: sqlite3.Connection

    def configurations(self) -> list[StoredConfiguration]:
        """In the order of the tables."""
        runs = {id_: RunRow(*columns) for id_, *columns in self.db.execute("SELECT * FROM runs")}
        revisions = {id_: json.loads(run.environment).get("revisions", {}) for id_, run in runs.items()}
        found = []
        for row in self.db.execute("SELECT * FROM configurations ORDER BY rowid"):
            id_, run, _, content, entries, _ = row
            labels, _ = parsing.configuration(row)
            # A repair can lose a run and save its configurations. Like the tables, take those for current.
            recorded = revisions.get(run, declared_revisions())
            found.append(
                StoredConfiguration(
                    reader=self,
                    id=id_,
                    run=runs.get(run),
                    labels=labels,
                    content=content,
                    entries=json.loads(entries),
                    revisions={part: recorded.get(part, format_1.REVISION) for part in parts_used(labels)},
                    columns=row[2:],
                )
            )
        return found

    def latest_run(self) -> RunRow | None:
        row = self.db.execute("SELECT config, yaml, environment FROM runs ORDER BY id DESC LIMIT 1").fetchone()
        return RunRow(*row) if row else None

    def dataset(self, name: str) -> str | None:
        """The dataset's description, which a repair may have lost."""
        row = self.db.execute("SELECT description FROM datasets WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def record(self, key: str | None) -> str | None:
        """The key's latest record."""
        row = self.db.execute("SELECT record FROM results WHERE key = ? ORDER BY id DESC LIMIT 1", (key,)).fetchone()
        return row[0] if row else None

    def records(self) -> Iterator[tuple[str, str]]:
        """Each key with its latest record, one at a time and in the order of the keys."""
        for key, text, _ in self.db.execute("SELECT key, record, max(id) FROM results GROUP BY key ORDER BY key"):
            yield key, text

    def check_records(self) -> None:
        """Raise ``DamageError`` where ``Ledger.latest`` would, without holding all the records in memory."""
        for key, text in self.records():
            if not parsing.is_key(key):
                raise parsing.DamageError("a result's key cannot be read")
            parsing.record(text)
        shown = "SELECT key, json_array_length(kernel_names) FROM configurations JOIN cells ON configuration = id"
        for key, kernel_count in self.db.execute(shown):
            if (record := self.record(key)) and "kernel_weights" in record:
                parsing.check_weights(json.loads(record), kernel_count)
