"""The ledger: one SQLite file that is the only record of a sweep's results.

``results`` only grows, and a key's latest record is the one that counts. ``configurations`` and ``cells`` say which
keys the tables show, so a replaced result leaves the tables and stays on file.
"""

import json
import os
import sqlite3
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import yaml

from marginbench._store import integrity, parsing
from marginbench._store.choices import TUNING
from marginbench._store.columns import MAY_HOLD_SECRETS
from marginbench._store.connection import DamagedLedgerError as DamagedLedgerError
from marginbench._store.connection import LedgerConnection
from marginbench._store.connection import LedgerError as LedgerError
from marginbench._store.files import replacing
from marginbench._store.folder import check_links, is_held
from marginbench._store.garbage import collecting_seldom
from marginbench._store.reading import RUNS_IN_USE, Reading, revised_runs, under_one_plan
from marginbench._store.recorded import detached, with_owner_mark
from marginbench._store.repair import repair
from marginbench._store.results import Results
from marginbench._store.revisions import parts_used
from marginbench._store.schema import FILE, UNANSWERED, dump, journal_of, new_ledger, new_sweep_id
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.nested import with_texts
from marginbench.tasks._declarations.measures import INNER_FAILURES
from marginbench.tasks._worker.tuning import InnerFailure

_RECORDS_AT_ONCE = 400  # in one statement, whose values older versions of SQLite limit to 999
_CACHE_KB = 40_000  # enough for the index of a million keys, which is read in no order
_COPIED_PAGES = 4096  # between two chances for a signal to end a copy


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A planned configuration, as the ledger stores it.

    Attributes:
        content: A hash of what it computes, whatever its parts are called.
        entries: The content of each named part (dataset, kernel, formulation), to notice an edit under the same name.
        keys: Each (repeat, fold)'s key; None until inner cross-validation has chosen.
        candidates: The values that ``select`` chooses among, by the name of the axis or argument, or "kernels".
        supersedes: The id of a stored configuration that it replaces, though their contents differ.
    """

    id: str
    labels: Mapping[str, Any]
    content: str
    keys: Mapping[tuple[int, int], str | None]
    entries: Mapping[str, str] = field(default_factory=dict)
    kernel_names: Sequence[str] = ()
    candidates: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    supersedes: str | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Choice:
    """What inner cross-validation chose for one fold, and the key of the solve that follows.

    ``tuning`` has the measures of its inner solves, and ``note`` sums up those that failed.
    """

    configuration: str
    repeat: int
    fold: int
    key: str
    selected: Mapping[str, Any]
    note: str | None = None
    tuning: Mapping[str, Any] = field(default_factory=dict)


def ledger_path(folder: Path) -> Path:
    """The ledger of a folder that must have one."""
    if not (folder / FILE).is_file():
        raise InputError(f"{folder} is not a sweep's folder: it has no {FILE}")
    check_links(folder)
    return folder / FILE


def _warn(message: str) -> None:
    print(message, file=sys.stderr)


class Ledger:
    """An open ledger. Only the holder of the folder's lock may write.

    That holder passes ``create``. A missing ledger is then created, and a damaged one is repaired, which is told to
    ``say``. The records are checked, and so repaired, when ``latest`` reads them. For anyone else, damage raises
    ``DamagedLedgerError``.

    ``hide`` takes the secrets out of each text to be stored that may quote the arguments of a user's code.
    """

    def __init__(
        self,
        folder: Path,
        *,
        create: bool = False,
        say: Callable[[str], None] = _warn,
        hide: Callable[[str], str] = str,
    ) -> None:
        self.path = folder / FILE if create else ledger_path(folder)
        self._holds_lock, self._say, self._hide, self._checked = create, say, hide, False
        if not self.path.exists():
            self._create()
        self._connection = LedgerConnection(self.path)
        try:
            self._check_opening()
        except LedgerError as error:
            self.close()
            raise InputError(str(error)) from error
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    def _create(self) -> None:
        # By renaming, so that an empty file is always a damaged ledger and never a new one.
        try:
            journal_of(self.path).unlink(missing_ok=True)
            with replacing(self.path) as temporary, new_ledger(temporary):
                pass
        except (sqlite3.Error, OSError) as error:
            raise InputError(f"cannot write {self.path}: {error}") from error

    def _check_opening(self) -> None:
        try:
            with self._transaction() as db:
                integrity.check_format(db, self.path)
                db.execute(f"PRAGMA cache_size = -{_CACHE_KB}")
            if self._holds_lock:
                with self._connection.explaining_errors():
                    integrity.check_write_version(self.path)
                self._check_tables()
        except DamagedLedgerError as damage:
            self._repair(damage)

    def _check_tables(self) -> None:
        # This takes one long transaction, which would stall a driver. Whoever holds the folder has checked them.
        if not self._checked and (self._holds_lock or not is_held(self.path.parent)):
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
        self._connection = LedgerConnection(self.path)
        self._say(account)

    def _dump(self, values: Mapping[str, Any]) -> str:
        return dump(self._without_secrets(values))

    def _without_secrets(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        hidden = {name: with_texts(values[name], self._hide) for name in values.keys() & MAY_HOLD_SECRETS}
        return {**values, **hidden} if hidden else values

    def _dump_choice(self, choice: Choice) -> str:
        tuning = dict(choice.tuning)
        if failures := tuning.get(INNER_FAILURES.name):
            tuning[INNER_FAILURES.name] = list(map(self._without_secrets, failures))
        return self._dump({**choice.selected, TUNING: tuning} if tuning else choice.selected)

    def _transaction(self, *, write: bool = False) -> AbstractContextManager[sqlite3.Connection]:
        return self._connection.transaction(write=write)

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
            run = _add_run(db, config, environment)
            db.executemany("REPLACE INTO datasets VALUES (?, ?)", [(n, self._dump(d)) for n, d in datasets.items()])
            replaced = _replaced(db, entries, keep_earlier)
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
                ((e.id, run, self._dump(e.labels), e.content, dump(e.entries), dump(e.kernel_names)) for e in entries),
            )
            in_table_order = sorted(entries, key=lambda entry: entry.id)  # so that each page is written once
            # A stored key differs only if it is damaged, and its fold would then never get a row.
            db.executemany(
                """INSERT INTO cells VALUES (?, ?, ?, ?, NULL, NULL) ON CONFLICT (configuration, repeat, fold)
                DO UPDATE SET key = excluded.key WHERE excluded.key NOT NULL AND excluded.key IS NOT key""",
                ((e.id, repeat, fold, key) for e in in_table_order for (repeat, fold), key in e.keys.items()),
            )
            # What an earlier run planned and never began is no longer wanted.
            db.execute(
                f"""DELETE FROM configurations WHERE run != ?
                AND id NOT IN (SELECT configuration FROM cells WHERE NOT {UNANSWERED})""",
                (run,),
            )
            db.execute("DELETE FROM cells WHERE configuration NOT IN (SELECT id FROM configurations)")
        return replaced

    def replaced_after_upgrade(self, entries: Iterable[Entry], keep_earlier: bool) -> tuple[int, set[str]]:
        """How many results from before an upgrade ``plan`` would take out, and the revised parts that they rest on."""
        self._check_tables()
        with self._transaction() as db:
            runs = db.execute(RUNS_IN_USE).fetchall()
        with self._connection.explaining_errors():
            if not revised_runs(runs):
                return 0, set()
        planned = list(entries)
        with self._transaction() as db:
            earlier = _before_upgrade(db)
            replaced = earlier.keys() & _replaced(db, planned, keep_earlier)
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
                (
                    (c.key, self._dump_choice(c), c.note and self._hide(c.note), c.configuration, c.repeat, c.fold)
                    for c in chosen
                ),
            )

    def record(self, records: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
        """Commit (key, record) pairs together. A record holds the declared measures, by name."""
        texts = ((key, self._dump(data)) for key, data in records)
        with self._transaction(write=True) as db:
            while some := list(islice(texts, _RECORDS_AT_ONCE)):
                _add_records(db, some)

    def latest(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The latest record of every key, shown in the tables or not. They are read as they are asked for."""
        last = ""
        try:
            self._check_tables()
            for last, record in Reading(self._connection).latest():
                yield last, record
        except DamagedLedgerError as damage:
            self._repair(damage)
            self._check_tables()
            yield from Reading(self._connection).latest(last)

    def datasets(self) -> dict[str, dict[str, Any]]:
        """Each dataset's description, by name."""
        with self._transaction() as db:
            return {row[0]: parsing.dataset(row) for row in db.execute("SELECT * FROM datasets")}

    def count_folds(self, statuses: Collection[str]) -> tuple[int, int, int]:
        """How many folds the tables plan, how many have an outcome, and how many of those have one of the statuses."""
        return under_one_plan(self._connection, lambda reading: reading.count_folds(statuses))

    def count_inner(self, statuses: Collection[str]) -> tuple[int, int]:
        """How many inner solves the recorded choices rest on, and how many of those have one of the statuses."""
        return under_one_plan(self._connection, lambda reading: reading.count_inner(statuses))

    def origin(self, prefix: str) -> tuple[dict[str, Any], Choice, InnerFailure | None]:
        """The config that planned the fold-solve whose key starts so, and its fold in that grid.

        The third value is for an inner solve: one that failed and has the key, or the first that left the fold without
        a choice.
        """
        self._check_tables()
        found: dict[str, tuple[int, Choice, InnerFailure | None]] = {}
        query = """SELECT run, configuration, repeat, fold, key, selected FROM cells
            JOIN configurations ON configurations.id = configuration JOIN runs ON runs.id = run
            WHERE substr(key, 1, length(?1)) = ?1 OR instr(selected, '"key":"' || ?1)"""
        with self._transaction() as db, closing(db.execute(query, (prefix,))) as cells:
            for run, configuration, repeat, fold, key, selected in cells:
                chosen = parsing.selected(selected or "{}")
                failures = chosen.pop(TUNING, {}).get(INNER_FAILURES.name, ())
                place = Choice(configuration=configuration, repeat=repeat, fold=fold, key=key, selected=chosen)
                solves = {key: failures[0] if failures and not chosen else None, **{f["key"]: f for f in failures}}
                found = {key: (run, place, inner) for key, inner in solves.items() if key.startswith(prefix)} | found
                if len(found) > 1:
                    break
            if len(found) != 1:
                raise InputError(
                    f"{'several' if found else 'no'} fold-solves in {self.path.parent} match the key {prefix!r}"
                )
            ((run, place, inner),) = found.values()
            (config,) = db.execute("SELECT yaml FROM runs WHERE id = ?", (run,)).fetchone()
        return yaml.safe_load(config), place, inner

    def results(self, configurations: Collection[str] | None = None) -> Results:
        """The current results. Reading only some configurations is quick, and checks only the rows that it reads."""
        if configurations is None:
            self._check_tables()
        return under_one_plan(self._connection, lambda reading: reading.results(configurations))

    def copy_to(self, folder: Path) -> None:
        """Copy the whole ledger into another folder, as of one moment."""
        with (
            self._transaction() as db,
            self._connection.explaining_errors("copy"),
            closing(sqlite3.connect(folder / FILE)) as copy,
        ):
            db.backup(copy, pages=_COPIED_PAGES, progress=lambda *_: None)

    def detach(self, original: Path, folder: Path) -> None:
        """Make a copied ledger a sweep of its own in ``folder``, whose report replaces none of the original's.

        MLflow finds a sweep's runs by its id, so the copy gets another. It is published only on request, and writes a
        study's page into its own folder.
        """
        with self._transaction(write=True) as db:
            db.execute("UPDATE sweep SET id = ?", (new_sweep_id(),))
            for id_, as_yaml in db.execute("SELECT id, yaml FROM runs").fetchall():
                if config := yaml.safe_load(as_yaml):
                    config = with_owner_mark(detached(config, original, folder), self.path.parent)
                    db.execute("UPDATE runs SET config = ?, yaml = ? WHERE id = ?", (*config_columns(config), id_))


def config_columns(config: Mapping[str, Any]) -> tuple[str, str]:
    """A run's config as JSON and as YAML."""
    return dump(config), yaml.safe_dump(dict(config), sort_keys=False)


def _add_run(db: sqlite3.Connection, config: Mapping[str, Any], environment: Mapping[str, Any]) -> int | None:
    described = (*config_columns(config), dump(environment))
    return db.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?)", described).lastrowid


def _replaced(db: sqlite3.Connection, entries: Sequence[Entry], keep_earlier: bool) -> list[str]:
    """The stored configurations that were edited or renamed, or whose code these run in a new revision.

    Without ``keep_earlier``, also all others that are not among the entries.
    """
    content_by_id = {entry.id: entry.content for entry in entries}
    contents, superseded = set(content_by_id.values()), {entry.supersedes for entry in entries}
    parts = {name: content for entry in entries for name, content in entry.entries.items()}
    earlier = _before_upgrade(db)
    used = {name for entry in entries for name in parts_used(entry.labels)} if earlier else set()
    replaced = []
    for id_, content, stored in db.execute("SELECT id, content, entries FROM configurations"):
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


def _before_upgrade(db: sqlite3.Connection) -> dict[str, set[str]]:
    """Each configuration that was planned under other revisions, with the revised parts that it rests on."""
    revised = revised_runs(db.execute(RUNS_IN_USE).fetchall())
    stored = db.execute(
        "SELECT * FROM configurations WHERE run IN (SELECT value FROM json_each(?))", (dump(list(revised)),)
    )
    return {row[0]: revised[row[1]] & parts_used(parsing.configuration(row)[0]) for row in stored}


def _add_records(db: sqlite3.Connection, texts: Sequence[tuple[str, str]]) -> None:
    # Two statements for them all, since after each one the driver waits its turn with the scheduler's thread.
    stored = f"SELECT key, record, max(id) FROM results WHERE key IN ({','.join('?' * len(texts))}) GROUP BY key"
    latest = {key: text for key, text, _ in db.execute(stored, [key for key, _ in texts])}
    new = []
    for key, text in texts:
        # A record equal to the latest is skipped: after an interrupt just past a commit, the driver sends it again.
        if latest.get(key) != text:
            latest[key] = text
            new.append((key, text))
    if new:
        db.execute(f"INSERT INTO results VALUES {','.join(['(NULL, ?, ?)'] * len(new))}", list(chain(*new)))


def read_results(folder: Path, *, configurations: Collection[str] | None = None) -> Results:
    """The sweep's current results, or those of some configurations. Safe while the sweep runs."""
    with closing(Ledger(folder)) as ledger:
        return ledger.results(configurations)


@collecting_seldom()
def repair_if_damaged(folder: Path, say: Callable[[str], None]) -> None:
    """Check all that any command reads from the ledger, and repair it if need be. The caller must hold the lock."""
    with closing(Ledger(folder, create=True, say=say)) as ledger:
        for _ in ledger.latest():
            pass
