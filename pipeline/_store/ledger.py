"""The ledger: one SQLite file that is the only record of a sweep's results.

``results`` only grows, and a key's latest record is the one that counts. ``configurations`` and ``cells`` say which
keys the tables show, so a replaced result leaves the tables and stays on file.
"""

import json
import sqlite3
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from marginbench._store.columns import with_added_axes
from marginbench._store.results import Results, configurations_frame, rows_frame
from marginbench.tasks._common.errors import InputError, MarginbenchError

FILE = "ledger.sqlite"
FORMAT = 1
_BUSY_SECONDS = 120  # how long to wait for another process's transaction, which on NFS can be slow

_SCHEMA = (
    "CREATE TABLE sweep (id TEXT NOT NULL)",
    # The config is kept as YAML too, for rerunning: JSON turns the keys of a user's arguments into text.
    "CREATE TABLE runs (id INTEGER PRIMARY KEY, config TEXT NOT NULL, yaml TEXT NOT NULL, environment TEXT NOT NULL)",
    "CREATE TABLE datasets (name TEXT PRIMARY KEY, description TEXT NOT NULL)",
    """CREATE TABLE configurations (id TEXT PRIMARY KEY, run INTEGER NOT NULL, labels TEXT NOT NULL,
        content TEXT NOT NULL, entries TEXT NOT NULL, kernel_names TEXT NOT NULL)""",
    """CREATE TABLE cells (configuration TEXT NOT NULL, repeat INTEGER NOT NULL, fold INTEGER NOT NULL, key TEXT,
        selected TEXT, note TEXT, PRIMARY KEY (configuration, repeat, fold)) WITHOUT ROWID""",
    "CREATE TABLE results (id INTEGER PRIMARY KEY, key TEXT NOT NULL, record TEXT NOT NULL)",
    "CREATE INDEX results_by_key ON results (key)",
)
_LATEST = "(SELECT max(id) FROM results WHERE results.key = cells.key)"
_UNANSWERED = "NOT EXISTS (SELECT 1 FROM results WHERE results.key = cells.key)"


class LedgerError(MarginbenchError):
    """The ledger cannot be read or written."""


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A planned configuration, as the ledger stores it.

    Attributes:
        content: A hash of what it computes, whatever its parts are called.
        entries: The content of each named part (dataset, kernel, formulation), to notice an edit under the same name.
        keys: Each (repeat, fold)'s key; None until inner cross-validation has chosen.
        supersedes: The id of a stored configuration that it replaces, though their contents differ.
    """

    id: str
    labels: Mapping[str, Any]
    content: str
    keys: Mapping[tuple[int, int], str | None]
    entries: Mapping[str, str] = field(default_factory=dict)
    kernel_names: Sequence[str] = ()
    supersedes: str | None = None


@dataclass(frozen=True, kw_only=True)
class Choice:
    """What inner cross-validation chose for one fold, and the key of the solve that follows.

    ``note`` tells of inner solves that failed.
    """

    configuration: str
    repeat: int
    fold: int
    key: str
    selected: Mapping[str, Any]
    note: str | None = None


class Ledger:
    """An open ledger. Only the driver that holds the folder's lock may write."""

    def __init__(self, folder: Path, *, create: bool = False) -> None:
        self.path = folder / FILE
        if not create and not self.path.is_file():
            raise InputError(f"{folder} is not a sweep's folder: it has no {FILE}")
        try:
            # SQLite's default rollback journal, not WAL: cluster homes are on NFS.
            self._db = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None)
        except sqlite3.Error as error:
            raise InputError(f"cannot open {self.path}: {error}") from error
        try:
            self._check_format(create)
        except MarginbenchError as error:
            self.close()
            raise InputError(str(error)) from error

    def close(self) -> None:
        self._db.close()

    def _check_format(self, create: bool) -> None:
        with self._transaction(write=create) as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version == 0 and create:
                for statement in _SCHEMA:
                    db.execute(statement)
                db.execute("INSERT INTO sweep VALUES (?)", (uuid.uuid4().hex,))
                db.execute(f"PRAGMA user_version = {FORMAT}")
            elif version == 0:
                raise LedgerError(f"{self.path} holds no sweep yet")
            elif version != FORMAT:
                raise LedgerError(f"{self.path} has format {version}, and this marginbench reads {FORMAT}: upgrade it")

    @contextmanager
    def _transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield self._db
        except sqlite3.Error as error:
            raise LedgerError(f"cannot {'write' if write else 'read'} {self.path}: {error}") from error

    def plan(
        self,
        entries: Sequence[Entry],
        *,
        config: Mapping[str, Any],
        environment: Mapping[str, Any],
        datasets: Mapping[str, Mapping[str, Any]],
    ) -> list[str]:
        """Add a run's configurations to the sweep. Take out those that they replace, and return their ids."""
        with self._transaction(write=True) as db:
            described = (_dump(config), yaml.safe_dump(dict(config), sort_keys=False), _dump(environment))
            run = db.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?)", described).lastrowid
            db.executemany("REPLACE INTO datasets VALUES (?, ?)", [(name, _dump(d)) for name, d in datasets.items()])
            replaced = self._replaced(entries)
            db.executemany("DELETE FROM cells WHERE configuration = ?", [(id_,) for id_ in replaced])
            # If an earlier run had more repeats, keep those that it finished and drop the rest.
            db.executemany(
                f"""DELETE FROM cells WHERE configuration = ?1 AND repeat IN
                (SELECT repeat FROM cells WHERE configuration = ?1 AND repeat > ?2 AND {_UNANSWERED})""",
                [(entry.id, max(repeat for repeat, _ in entry.keys)) for entry in entries],
            )
            db.executemany(
                """INSERT INTO configurations VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
                SET run = excluded.run, content = excluded.content, entries = excluded.entries,
                kernel_names = excluded.kernel_names""",
                ((e.id, run, _dump(e.labels), e.content, _dump(e.entries), _dump(e.kernel_names)) for e in entries),
            )
            db.executemany(
                "INSERT OR IGNORE INTO cells VALUES (?, ?, ?, ?, NULL, NULL)",
                ((e.id, repeat, fold, key) for e in entries for (repeat, fold), key in e.keys.items()),
            )
            # What an earlier run planned and never began is no longer wanted.
            db.execute(
                f"""DELETE FROM configurations WHERE run != ?
                AND id NOT IN (SELECT configuration FROM cells WHERE NOT {_UNANSWERED})""",
                (run,),
            )
            db.execute("DELETE FROM cells WHERE configuration NOT IN (SELECT id FROM configurations)")
        return replaced

    def _replaced(self, entries: Sequence[Entry]) -> list[str]:
        """The stored configurations that were edited or renamed."""
        content_by_id = {entry.id: entry.content for entry in entries}
        contents, superseded = set(content_by_id.values()), {entry.supersedes for entry in entries}
        parts = {name: content for entry in entries for name, content in entry.entries.items()}
        replaced = []
        for id_, content, stored in self._db.execute("SELECT id, content, entries FROM configurations"):
            if id_ in content_by_id:
                stale = content_by_id[id_] != content
            else:
                edited = any(parts.get(name, old) != old for name, old in json.loads(stored).items())
                stale = edited or content in contents or id_ in superseded
            if stale:
                replaced.append(id_)
        return replaced

    def choose(self, choices: Iterable[Choice]) -> None:
        with self._transaction(write=True) as db:
            db.executemany(
                "UPDATE cells SET key = ?, selected = ?, note = ? WHERE configuration = ? AND repeat = ? AND fold = ?",
                ((c.key, _dump(c.selected), c.note, c.configuration, c.repeat, c.fold) for c in choices),
            )

    def record(self, records: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
        """Commit (key, record) pairs together. A record holds the declared measures, by name."""
        with self._transaction(write=True) as db:
            # A record equal to the latest is skipped: after an interrupt just past a commit, the driver sends it again.
            db.executemany(
                """INSERT INTO results SELECT NULL, ?1, ?2
                WHERE ?2 IS NOT (SELECT record FROM results WHERE key = ?1 ORDER BY id DESC LIMIT 1)""",
                ((key, _dump(data)) for key, data in records),
            )

    def latest(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The latest record of every key, shown in the tables or not."""
        with self._transaction() as db:
            found = db.execute("SELECT key, record, max(id) FROM results GROUP BY key").fetchall()
        return ((key, json.loads(record)) for key, record, _ in found)

    def origin(self, prefix: str) -> tuple[dict[str, Any], Choice]:
        """The config that planned the fold-solve whose key starts so, and its place in that grid."""
        with self._transaction() as db:
            found = db.execute(
                """SELECT yaml, configuration, repeat, fold, key, selected FROM cells
                JOIN configurations ON configurations.id = configuration JOIN runs ON runs.id = run
                WHERE substr(key, 1, length(?1)) = ?1 GROUP BY key LIMIT 2""",
                (prefix,),
            ).fetchall()
        if len(found) != 1:
            raise InputError(
                f"{'several' if found else 'no'} fold-solves in {self.path.parent} match the key {prefix!r}"
            )
        config, configuration, repeat, fold, key, selected = found[0]
        chosen = json.loads(selected or "{}")
        return yaml.safe_load(config), Choice(
            configuration=configuration, repeat=repeat, fold=fold, key=key, selected=chosen
        )

    def results(self, configurations: Collection[str] | None = None) -> Results:
        only = "" if configurations is None else "WHERE configurations.id IN (SELECT value FROM json_each(?))"
        wanted = () if configurations is None else (_dump(list(configurations)),)
        # Fetched whole and parsed afterwards, so that a reader holds up the driver for as short a time as it can.
        with self._transaction() as db:
            (sweep_id,) = db.execute("SELECT id FROM sweep").fetchone()
            latest_run = db.execute("SELECT config, environment FROM runs ORDER BY id DESC").fetchone()
            config, environment = latest_run or ("{}", "{}")
            datasets = db.execute("SELECT name, description FROM datasets").fetchall()
            planned = db.execute(
                f"""SELECT id, labels, kernel_names, (SELECT count(*) FROM cells WHERE configuration = id)
                FROM configurations {only} ORDER BY rowid""",
                wanted,
            ).fetchall()
            cells = db.execute(
                f"""SELECT configuration, repeat, fold, cells.key, selected, note, record FROM configurations
                JOIN cells ON configuration = configurations.id JOIN results ON results.id = {_LATEST}
                {only} ORDER BY configurations.rowid, repeat, fold""",
                wanted,
            ).fetchall()
        labels = {id_: {"configuration": id_, **with_added_axes(json.loads(text))} for id_, text, _, _ in planned}
        kernel_names = {id_: json.loads(names) for id_, _, names, _ in planned}
        return Results(
            folder=self.path.parent,
            sweep_id=sweep_id,
            config=json.loads(config),
            environment=json.loads(environment),
            datasets={name: json.loads(description) for name, description in datasets},
            configurations=configurations_frame({**labels[id_], "planned": count} for id_, _, _, count in planned),
            rows=rows_frame(_row(labels[id_], kernel_names[id_], cell) for id_, *cell in cells),
        )


def read_results(folder: Path, *, configurations: Collection[str] | None = None) -> Results:
    """The sweep's current results, or those of some configurations. Safe while the sweep runs."""
    with closing(Ledger(folder)) as ledger:
        return ledger.results(configurations)


def _row(labels: Mapping[str, Any], kernel_names: list[str], cell: Sequence[Any]) -> dict[str, Any]:
    repeat, fold, key, selected, note, record = cell
    row = {**json.loads(record), **labels, "repeat": repeat, "fold": fold, "key": key}
    if note:
        row["message"] = "; ".join(filter(None, (row.get("message"), note)))
    if selected:
        row["selected"] = json.loads(selected)
        row.update(row["selected"])
    if row.get("kernel_weights"):
        row["kernel_weights"] = dict(zip(kernel_names, row["kernel_weights"], strict=True))
    return row


def _dump(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
