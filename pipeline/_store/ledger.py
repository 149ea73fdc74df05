"""The ledger: one SQLite file that is the only record of a sweep's results.

``results`` only grows, and a key's latest record is the one that counts. ``configurations`` and ``cells`` say which
keys the tables show, so a replaced result leaves the tables and stays on file.
"""

import json
import os
import shlex
import sqlite3
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from marginbench._store import choices, integrity, parsing
from marginbench._store.columns import with_added_axes
from marginbench._store.files import replacing
from marginbench._store.repair import repair
from marginbench._store.results import Results, configurations_frame, rows_frame
from marginbench._store.revisions import parts_used, revised_since
from marginbench._store.schema import BUSY_SECONDS, FILE, UNANSWERED, dump, journal_of, new_ledger, new_sweep_id
from marginbench.tasks._common.errors import InputError, MarginbenchError

_LATEST = "(SELECT max(id) FROM results WHERE results.key = cells.key)"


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


def ledger_path(folder: Path) -> Path:
    """The ledger of a folder that must have one."""
    if not (folder / FILE).is_file():
        raise InputError(f"{folder} is not a sweep's folder: it has no {FILE}")
    return folder / FILE


def _warn(message: str) -> None:
    print(message, file=sys.stderr)


class Ledger:
    """An open ledger. Only the holder of the folder's lock may write.

    That holder passes ``create``. A missing ledger is then created, and a damaged one is repaired, which is told to
    ``say``. The records are checked, and so repaired, when ``latest`` reads them. For anyone else, damage raises
    ``DamagedLedgerError``.
    """

    def __init__(self, folder: Path, *, create: bool = False, say: Callable[[str], None] = _warn) -> None:
        self.path = folder / FILE if create else ledger_path(folder)
        self._holds_lock, self._say, self._checked = create, say, False
        if not self.path.exists():
            self._create()
        self._connect()
        try:
            self._check_opening()
        except LedgerError as error:
            self.close()
            raise InputError(str(error)) from error
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def _create(self) -> None:
        # By renaming, so that an empty file is always a damaged ledger and never a new one.
        try:
            journal_of(self.path).unlink(missing_ok=True)
            with replacing(self.path) as temporary, new_ledger(temporary):
                pass
        except (sqlite3.Error, OSError) as error:
            raise InputError(f"cannot write {self.path}: {error}") from error

    def _connect(self) -> None:
        try:
            # SQLite's default rollback journal, not WAL: cluster homes are on NFS.
            self._db = sqlite3.connect(self.path, timeout=BUSY_SECONDS, isolation_level=None)
        except sqlite3.Error as error:
            raise InputError(f"cannot open {self.path}: {error}") from error
        self._db.text_factory = parsing.decoded

    def _check_opening(self) -> None:
        try:
            with self._transaction() as db:
                integrity.check_format(db, self.path)
            if self._holds_lock:
                with self._explaining_errors():
                    integrity.check_write_version(self.path)
                self._check_tables()
        except DamagedLedgerError as damage:
            self._repair(damage)

    def _check_tables(self) -> None:
        if not self._checked:
            with self._transaction() as db:
                integrity.check_tables(db)
            self._checked = True

    def _repair(self, damage: DamagedLedgerError) -> None:
        if not self._holds_lock:
            raise damage
        self.close()
        try:
            if not os.access(self.path, os.W_OK):
                raise PermissionError("it is read-only")
            account = repair(self.path, damage.cause)
        except (sqlite3.Error, OSError) as error:
            raise LedgerError(
                f"{self.path} is damaged and cannot be repaired now: {error}. It is unchanged."
            ) from error
        self._connect()
        self._say(account)

    @contextmanager
    def _explaining_errors(self, action: str = "read") -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, parsing.DamageError, UnicodeDecodeError) as error:
            if not integrity.is_damage(error):
                raise LedgerError(f"cannot {action} {self.path}: {error}") from error
            cause = str(error) if isinstance(error, parsing.DamageError) else "it is cut short or partly overwritten"
            raise DamagedLedgerError(self.path, cause) from error

    @contextmanager
    def _transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        with self._explaining_errors("write" if write else "read"), self._db:
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield self._db

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        """One transaction, for a change that spans all the tables, as a merge does."""
        return self._transaction(write=True)

    def plan(
        self,
        entries: Sequence[Entry],
        *,
        config: Mapping[str, Any],
        environment: Mapping[str, Any],
        datasets: Mapping[str, Mapping[str, Any]],
        keep_earlier: bool = True,
    ) -> list[str]:
        """Add a run's configurations to the sweep. Take out those that they replace, and return their ids."""
        with self._transaction(write=True) as db:
            run = self._add_run(config, environment)
            db.executemany("REPLACE INTO datasets VALUES (?, ?)", [(name, dump(d)) for name, d in datasets.items()])
            replaced = self._replaced(entries, keep_earlier)
            db.executemany("DELETE FROM cells WHERE configuration = ?", [(id_,) for id_ in replaced])
            # If an earlier run had more repeats, keep those that it finished and drop the rest.
            db.executemany(
                f"""DELETE FROM cells WHERE configuration = ?1 AND repeat IN
                (SELECT repeat FROM cells WHERE configuration = ?1 AND repeat > ?2 AND {UNANSWERED})""",
                [(entry.id, max(repeat for repeat, _ in entry.keys)) for entry in entries],
            )
            db.executemany(
                """INSERT INTO configurations VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
                SET run = excluded.run, labels = excluded.labels, content = excluded.content,
                entries = excluded.entries, kernel_names = excluded.kernel_names""",
                ((e.id, run, dump(e.labels), e.content, dump(e.entries), dump(e.kernel_names)) for e in entries),
            )
            # A stored key differs only if it is damaged, and its fold would then never get a row.
            db.executemany(
                """INSERT INTO cells VALUES (?, ?, ?, ?, NULL, NULL) ON CONFLICT (configuration, repeat, fold)
                DO UPDATE SET key = excluded.key WHERE excluded.key NOT NULL AND excluded.key IS NOT key""",
                ((e.id, repeat, fold, key) for e in entries for (repeat, fold), key in e.keys.items()),
            )
            # What an earlier run planned and never began is no longer wanted.
            db.execute(
                f"""DELETE FROM configurations WHERE run != ?
                AND id NOT IN (SELECT configuration FROM cells WHERE NOT {UNANSWERED})""",
                (run,),
            )
            db.execute("DELETE FROM cells WHERE configuration NOT IN (SELECT id FROM configurations)")
        return replaced

    def _add_run(self, config: Mapping[str, Any], environment: Mapping[str, Any]) -> int | None:
        described = (dump(config), yaml.safe_dump(dict(config), sort_keys=False), dump(environment))
        return self._db.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?)", described).lastrowid

    def _replaced(self, entries: Sequence[Entry], keep_earlier: bool) -> list[str]:
        """The stored configurations that were edited or renamed, or whose code these run in a new revision.

        Without ``keep_earlier``, also all others that are not among the entries.
        """
        content_by_id = {entry.id: entry.content for entry in entries}
        contents, superseded = set(content_by_id.values()), {entry.supersedes for entry in entries}
        parts = {name: content for entry in entries for name, content in entry.entries.items()}
        earlier = self._before_upgrade()
        used = {name for entry in entries for name in parts_used(entry.labels)} if earlier else set()
        replaced = []
        for id_, content, stored in self._db.execute("SELECT id, content, entries FROM configurations"):
            if id_ in content_by_id:
                stale = content_by_id[id_] != content
            elif not keep_earlier:
                stale = True
            else:
                edited = any(parts.get(name, old) != old for name, old in json.loads(stored).items())
                stale = edited or content in contents or id_ in superseded or bool(used & earlier.get(id_, set()))
            if stale:
                replaced.append(id_)
        return replaced

    def _before_upgrade(self) -> dict[str, set[str]]:
        """Each configuration that was planned under other revisions, with the revised parts that it rests on."""
        runs = self._db.execute("SELECT * FROM runs WHERE id IN (SELECT run FROM configurations)").fetchall()
        revised = {run[0]: names for run in runs if (names := revised_since(parsing.run(run)[1]))}
        stored = self._db.execute(
            "SELECT * FROM configurations WHERE run IN (SELECT value FROM json_each(?))", (dump(list(revised)),)
        )
        return {row[0]: revised[row[1]] & parts_used(parsing.configuration(row)[0]) for row in stored}

    def replaced_after_upgrade(self, entries: Iterable[Entry], keep_earlier: bool) -> tuple[int, set[str]]:
        """How many results from before an upgrade ``plan`` would take out, and the revised parts that they rest on."""
        self._check_tables()
        with self._transaction() as db:
            earlier = self._before_upgrade()
            replaced = earlier.keys() & self._replaced(list(entries), keep_earlier) if earlier else set()
            (count,) = db.execute(
                f"""SELECT count(*) FROM cells
                WHERE configuration IN (SELECT value FROM json_each(?)) AND NOT {UNANSWERED}""",
                (dump(list(replaced)),),
            ).fetchone()
        return count, {name for id_ in replaced for name in earlier[id_]}

    def choose(self, chosen: Iterable[Choice]) -> None:
        with self._transaction(write=True) as db:
            db.executemany(
                "UPDATE cells SET key = ?, selected = ?, note = ? WHERE configuration = ? AND repeat = ? AND fold = ?",
                ((c.key, dump(c.selected), c.note, c.configuration, c.repeat, c.fold) for c in chosen),
            )

    def record(self, records: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
        """Commit (key, record) pairs together. A record holds the declared measures, by name."""
        with self._transaction(write=True) as db:
            # A record equal to the latest is skipped: after an interrupt just past a commit, the driver sends it again.
            db.executemany(
                """INSERT INTO results SELECT NULL, ?1, ?2
                WHERE ?2 IS NOT (SELECT record FROM results WHERE key = ?1 ORDER BY id DESC LIMIT 1)""",
                ((key, dump(data)) for key, data in records),
            )

    def latest(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The latest record of every key, shown in the tables or not."""
        last = ""
        try:
            for last, record in self._latest_after(""):
                yield last, record
        except DamagedLedgerError as damage:
            self._repair(damage)
            yield from self._latest_after(last)

    def _latest_after(self, start: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """The latest records in the order of their keys, from the key after ``start``."""
        self._check_tables()
        with self._transaction() as db:
            found = db.execute("SELECT key, record, max(id) FROM results GROUP BY key ORDER BY key").fetchall()
            kernel_counts = dict(
                db.execute(
                    """SELECT key, json_array_length(kernel_names) FROM configurations
                    JOIN cells ON configuration = id"""
                )
            )
        with self._explaining_errors():
            for key, text, _ in found:
                if not parsing.is_key(key):
                    raise parsing.DamageError("a result's key cannot be read")
                if key > start:
                    parsing.check_weights(record := parsing.record(text), kernel_counts.get(key))
                    yield key, record

    def count_folds(self, statuses: Collection[str]) -> tuple[int, int, int]:
        """How many folds the tables plan, how many have an outcome, and how many of those have one of the statuses."""
        # By text, since SQLite's JSON functions refuse a record that holds an infinite number.
        has_status = " OR ".join("instr(record, ?)" for _ in statuses)
        with self._transaction() as db:
            return db.execute(
                f"""SELECT count(*), count(record), count(*) FILTER (WHERE {has_status})
                FROM cells LEFT JOIN results ON results.id = {_LATEST}""",
                [dump({"status": status})[1:-1] for status in statuses],
            ).fetchone()

    def origin(self, prefix: str) -> tuple[dict[str, Any], Choice]:
        """The config that planned the fold-solve whose key starts so, and its place in that grid."""
        self._check_tables()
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
        """The current results. Reading only some configurations is quick, and checks only the rows that it reads."""
        if configurations is None:
            self._check_tables()
        only = "" if configurations is None else "WHERE configurations.id IN (SELECT value FROM json_each(?))"
        wanted = () if configurations is None else (dump(list(configurations)),)
        # Fetched whole and parsed afterwards, so that a reader holds up the driver for as short a time as it can.
        with self._transaction() as db:
            sweep_id = parsing.sweep_id(db.execute("SELECT * FROM sweep"))
            config, environment = self._latest_run()
            datasets = db.execute("SELECT * FROM datasets").fetchall()
            earlier = self._before_upgrade() if configurations is None else {}
            planned = db.execute(
                f"""SELECT (SELECT count(*) FROM cells WHERE configuration = id), *
                FROM configurations {only} ORDER BY rowid""",
                wanted,
            ).fetchall()
            cells = db.execute(
                f"""SELECT configuration, repeat, fold, cells.key, selected, note, record FROM configurations
                JOIN cells ON configuration = configurations.id
                JOIN results ON results.id = {_LATEST} AND +results.key = cells.key
                {only} ORDER BY configurations.rowid, repeat, fold""",
                wanted,
            ).fetchall()
        with self._explaining_errors():
            labels, kernel_names = {}, {}
            for _, id_, *columns in planned:
                stored, kernel_names[id_] = parsing.configuration((id_, *columns))
                labels[id_] = {"configuration": id_, **with_added_axes(stored)}
            return Results(
                folder=self.path.parent,
                sweep_id=sweep_id,
                config=config,
                environment=environment,
                datasets={row[0]: parsing.dataset(row) for row in datasets},
                configurations=configurations_frame({**labels[id_], "planned": count} for count, id_, *_ in planned),
                rows=rows_frame(_row(labels[id_], kernel_names[id_], cell) for id_, *cell in cells),
                outdated={id_ for id_, parts in earlier.items() if parts},
            )

    def _latest_run(self) -> tuple[dict[str, Any], dict[str, Any]]:
        row = self._db.execute("SELECT * FROM runs ORDER BY id DESC LIMIT 1").fetchone()
        return parsing.run(row) if row else ({}, {})

    def copy_to(self, folder: Path) -> None:
        """Copy the whole ledger into another folder, as of one moment."""
        with self._explaining_errors("copy"), closing(sqlite3.connect(folder / FILE)) as copy:
            self._db.backup(copy)

    def detach(self) -> None:
        """Make a copied ledger a sweep of its own, whose report replaces none of the original's outputs.

        MLflow finds a sweep's runs by its id, so the copy gets another. It is published only on request, and writes a
        study's page into its own folder.
        """
        with self._transaction(write=True) as db:
            db.execute("UPDATE sweep SET id = ?", (new_sweep_id(),))
            config, environment = self._latest_run()
            if config:
                self._add_run(detached(config), environment)


def detached(config: Mapping[str, Any]) -> dict[str, Any]:
    """Another folder's config, changed so that it replaces neither that folder's MLflow runs nor its study's page."""
    return {**config, "tracking": {**config["tracking"], "enabled": False}, "study_output": None}


def read_results(folder: Path, *, configurations: Collection[str] | None = None) -> Results:
    """The sweep's current results, or those of some configurations. Safe while the sweep runs."""
    with closing(Ledger(folder)) as ledger:
        return ledger.results(configurations)


def repair_if_damaged(folder: Path, say: Callable[[str], None]) -> None:
    """Check all that any command reads from the ledger, and repair it if need be. The caller must hold the lock."""
    with closing(Ledger(folder, create=True, say=say)) as ledger:
        for _ in ledger.latest():
            pass


def _row(labels: Mapping[str, Any], kernel_names: list[str], cell: Sequence[Any]) -> dict[str, Any]:
    repeat, fold, key, selected, note, record = cell
    choice = parsing.selected(selected) if selected else {}
    parsing.check_weights(measures := parsing.record(record), len(kernel_names))
    row = {**measures, **labels, "repeat": repeat, "fold": fold, "key": key}
    if note:
        row["message"] = "; ".join(filter(None, (row.get("message"), note)))
    if selected:
        row |= choices.choice_columns(choice)
    if weights := row.get("kernel_weights"):
        names = choice.get(choices.KERNEL_NAMES, kernel_names)
        row["kernel_weights"] = dict(zip(names, weights, strict=True)) if len(names) == len(weights) else None
    return row
