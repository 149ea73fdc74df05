"""The ledger: one SQLite file that is the only record of a sweep's results.

``results`` only grows, and a key's latest record is the one that counts. ``configurations`` and ``cells`` say which
keys the tables show, so a replaced result leaves the tables and stays on file.
"""

import json
import shutil
import sqlite3
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from marginbench._store import migration, schema
from marginbench._store.choices import TUNING, Choice
from marginbench._store.columns import without_secrets
from marginbench._store.connection import LedgerConnection, journal_of, new_ledger
from marginbench._store.contents import check_links
from marginbench._store.entries import Entry, revised_since
from marginbench._store.files import replacing
from marginbench._store.folder import is_held
from marginbench._store.reading import Reading
from marginbench._store.results import Results
from marginbench._store.schema import BACKUP, FILE, PLAN_TABLES, UNANSWERED, dump, insert, last_id, sealed, verified
from marginbench.tasks._common.errors import InputError, MarginbenchError
from marginbench.tasks._declarations.measures import INNER_FAILURES, TRIALS
from marginbench.tasks._worker.records import InnerFailure

_LEAST_BACKUP_SECONDS = 60  # between two backups
_BACKUP_SHARE = 0.02  # the most of the driver's time that they may take


def ledger_path(folder: Path) -> Path:
    """The ledger of a folder that must have one."""
    if not (folder / FILE).is_file():
        _refuse_lone_backup(folder)
        raise InputError(f"{folder} is not a sweep's folder: it has no {FILE}")
    check_links(folder)
    return folder / FILE


def _refuse_lone_backup(folder: Path) -> None:
    if (folder / BACKUP).exists():
        raise InputError(f"{folder} has {BACKUP} and no {FILE}. Rename it to that, or delete it to start afresh")


def _warn(message: str) -> None:
    print(message, file=sys.stderr)


class Ledger:
    """An open ledger. Damage raises ``DamagedLedgerError``, and ``upkeep.make_sound`` repairs it.

    Only the holder of the folder's lock may write. It passes ``create``, and a missing ledger is then created. Anyone
    else reads a ledger of format 1 from a converted temporary copy.

    ``say`` is told if a backup fails. ``hide`` takes the secrets out of each text to be stored that may quote the
    arguments of a user's code.
    """

    def __init__(
        self,
        folder: Path,
        *,
        create: bool = False,
        say: Callable[[str], None] = _warn,
        hide: Callable[[str], str] = str,
    ) -> None:
        if create and not (folder / FILE).exists():
            _refuse_lone_backup(folder)
            journal_of(folder / FILE).unlink(missing_ok=True)
            with new_ledger(folder / FILE) as db:  # by renaming, so that an empty file is always a damaged ledger
                insert(db, "sweep", [(schema.new_sweep_id(),)])
        self.path, self._say, self._hide, self._checked = ledger_path(folder), say, hide, False
        self._next_backup = time.monotonic() + _LEAST_BACKUP_SECONDS
        with ExitStack() as stack:
            self._connection = stack.enter_context(closing(LedgerConnection(self.path)))
            if migration.is_old(self._connection):
                if create:
                    raise InputError(f"cannot write {self.path}: it is read-only")
                scratch = Path(stack.enter_context(TemporaryDirectory(prefix="marginbench-")))
                self._connection = stack.enter_context(closing(migration.converted_copy(self.path, scratch)))
            self._connection.check_schema()
            self._resources = stack.pop_all()
        self._backed_up = 0  # the connection's count of changes at the latest backup

    def close(self) -> None:
        """Back up what has changed, unless an error or an interrupt is ending the command."""
        with self._resources:
            if sys.exception() is None:
                self._back_up()

    def _back_up(self) -> None:
        """Replace the backup by a copy that has passed every check. A failure is told of, and ends no sweep."""
        if (changes := self._connection.db.total_changes) == self._backed_up:
            return
        start = time.monotonic()
        try:
            with replacing(self.path.with_name(BACKUP)) as temporary:
                temporary.touch()
                shutil.copymode(self.path, temporary)
                self._connection.copy_to(temporary)
                with closing(LedgerConnection(self.path, temporary)) as copy:
                    copy.check()
        except (MarginbenchError, OSError) as error:
            self._say(f"The ledger's backup was not renewed: {error}")
        pause = max(_LEAST_BACKUP_SECONDS, (time.monotonic() - start) / _BACKUP_SHARE)
        self._backed_up, self._next_backup = changes, time.monotonic() + pause

    def _check(self) -> None:
        # This takes one long transaction, which would stall a driver. Whoever holds the folder has checked it.
        if not self._checked and not is_held(self.path.parent):
            self._connection.check(PLAN_TABLES)
            self._checked = True

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        """One transaction that changes the ledger."""
        return self._connection.transaction(write=True)

    def _dump(self, values: Mapping[str, Any]) -> str:
        return dump(without_secrets(values, self._hide))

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
        with self.writing() as db:
            run = last_id(db, "runs") + 1
            insert(db, "runs", [(run, *schema.config_columns(config), dump(environment))])
            for name, description in datasets.items():
                schema.replace(db, "datasets", (name, self._dump(description)))
            replaced = [id_ for id_, _, _ in _replaced(db, entries, keep_earlier)]
            db.executemany("DELETE FROM cells WHERE configuration = ?", [(id_,) for id_ in replaced])
            # If an earlier run had more repeats, keep those that it finished and drop the rest.
            db.executemany(
                f"""DELETE FROM cells WHERE configuration = ?1 AND repeat IN
                (SELECT repeat FROM cells WHERE configuration = ?1 AND repeat > ?2 AND {UNANSWERED})""",
                [(entry.id, max((repeat for repeat, _ in entry.keys), default=-1)) for entry in entries],
            )
            self._insert(db, entries, run, environment.get("revisions", {}))
            # What an earlier run planned and never began is no longer wanted.
            db.execute(
                f"""DELETE FROM configurations WHERE run != ?
                AND id NOT IN (SELECT configuration FROM cells WHERE NOT {UNANSWERED})""",
                (run,),
            )
            db.execute("DELETE FROM cells WHERE configuration NOT IN (SELECT id FROM configurations)")
            db.execute("DELETE FROM configurations WHERE id NOT IN (SELECT configuration FROM cells)")
        return replaced

    def extend(self, entries: Sequence[Entry]) -> None:
        """Add to the latest run's plan the sizes and repeats that it has chosen since."""
        with self.writing() as db:
            run, environment = db.execute("SELECT id, environment FROM runs ORDER BY id DESC").fetchone()
            self._insert(db, entries, run, json.loads(environment).get("revisions", {}))

    def _insert(self, db: sqlite3.Connection, entries: Sequence[Entry], run: int, revisions: Mapping[str, int]) -> None:
        # An update, so that a configuration keeps its place in the tables.
        insert(
            db,
            "configurations",
            (entry.row(run, revisions, self._hide) for entry in entries),
            """ON CONFLICT (id) DO UPDATE SET run = excluded.run, content = excluded.content,
            revisions = excluded.revisions, description = excluded.description, checksum = excluded.checksum""",
        )
        in_table_order = sorted(entries, key=lambda entry: entry.id)  # so that each page is written once
        cells = ((entry.id, *fold, key, None, None) for entry in in_table_order for fold, key in entry.keys.items())
        # A choice stays. A stored key that differs is wrong, and its fold would never get a row.
        insert(
            db,
            "cells",
            cells,
            """ON CONFLICT (configuration, repeat, fold) DO UPDATE SET key = excluded.key,
            checksum = excluded.checksum WHERE excluded.key NOT NULL AND excluded.key IS NOT key""",
        )

    def choose(self, choices: Iterable[Choice]) -> None:
        """Record what inner cross-validation chose for those folds."""
        with self.writing() as db:
            db.executemany(
                """UPDATE cells SET key = ?4, selected = ?5, note = ?6, checksum = ?7
                WHERE configuration = ?1 AND repeat = ?2 AND fold = ?3""",
                (sealed(self._cell(choice)) for choice in choices),
            )

    def _cell(self, choice: Choice) -> schema.Row:
        tuning = dict(choice.tuning)
        for name in tuning.keys() & {INNER_FAILURES.name, TRIALS.name}:
            tuning[name] = [without_secrets(each, self._hide) for each in tuning[name]]
        selected = self._dump({**choice.selected, TUNING: tuning} if tuning else choice.selected)
        note = choice.note and self._hide(choice.note)
        return choice.configuration, choice.repeat, choice.fold, choice.key, selected, note

    def record(self, records: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
        """Commit (key, record) pairs together, and renew the backup if that is due. A record holds measures by name."""
        with self.writing() as db:
            numbered = enumerate(records, last_id(db, "results") + 1)
            rows = [sealed((id_, key, self._dump(record))) for id_, (key, record) in numbered]
            # One statement for them all, since after each one the driver waits its turn with the scheduler's thread.
            values = ", ".join(f"json_extract(value, '$[{place}]')" for place in range(4))
            db.execute(f"INSERT INTO results SELECT {values} FROM json_each(?)", (dump(rows),))
        if time.monotonic() > self._next_backup and sys.exception() is None:
            self._back_up()

    def latest(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The latest record of every key, shown in the tables or not. They are read as they are asked for."""
        self._check()
        with self._connection.explaining_errors():
            yield from Reading(self._connection).latest()

    def datasets(self) -> dict[str, dict[str, Any]]:
        """Each dataset's description, by name."""
        with self._connection.explaining_errors():
            return Reading(self._connection).datasets()

    def fingerprint(self) -> list[schema.Row]:
        """What changes whenever ``results`` would, but not when the same run is planned again. It is quick to read."""
        queries = (
            "SELECT config, environment FROM runs ORDER BY id DESC LIMIT 1",
            "SELECT id, content, revisions, description FROM configurations ORDER BY rowid",
            "SELECT count(*), max(id) FROM results",
            *(f"SELECT count(*), sum(checksum) FROM {table}" for table in ("sweep", "datasets", "cells")),
        )
        with self._connection.transaction() as db:
            return [row for query in queries for row in db.execute(query)]

    def contents(self) -> dict[str, str]:
        """Each configuration's ``Entry.content``, by its id."""
        with self._connection.transaction() as db:
            return dict(db.execute("SELECT id, content FROM configurations"))

    def results(self, configurations: Collection[str] | None = None) -> Results:
        """The current results. Reading only some configurations is quick, and checks only the rows that it reads."""
        if configurations is None:
            self._check()
        with self._connection.explaining_errors():
            return Reading(self._connection).results(configurations)

    def statuses(self) -> Counter[str | None]:
        """Count the tables' fold-solves by status without making their table. Those without an outcome have None."""
        self._check()
        with self._connection.explaining_errors():
            return Reading(self._connection).statuses()

    def replaced_after_upgrade(self, entries: Iterable[Entry], keep_earlier: bool) -> tuple[int, set[str]]:
        """How many results from before an upgrade ``plan`` would take out, and the revised parts that they rest on."""
        self._check()
        with self._connection.transaction() as db:
            runs = db.execute("SELECT * FROM runs WHERE id IN (SELECT run FROM configurations)")
            environments = {row[0]: json.loads(verified("runs", row)[-1]) for row in runs}
        if not (earlier := {run for run, about in environments.items() if revised_since(about.get("revisions", {}))}):
            return 0, set()
        planned = list(entries)
        with self._connection.transaction() as db:
            replaced = {id_: parts for id_, run, parts in _replaced(db, planned, keep_earlier) if run in earlier}
            return sum(count_rows(db, id_) for id_ in replaced), set().union(*replaced.values())

    def origin(self, prefix: str) -> tuple[dict[str, Any], Choice, InnerFailure | None]:
        """The config that planned the fold-solve whose key starts so, and its fold in that grid.

        The third value is for an inner solve: one that failed and has the key, or the first that left the fold without
        a choice.
        """
        self._check()
        found: dict[str, tuple[int, Choice, InnerFailure | None]] = {}
        query = """SELECT run, cells.* FROM cells
            JOIN configurations ON configurations.id = configuration JOIN runs ON runs.id = run
            WHERE substr(key, 1, length(?1)) = ?1 OR instr(selected, '"key":"' || ?1)"""
        with self._connection.transaction() as db, closing(db.execute(query, (prefix,))) as cells:
            for run, *cell in cells:
                configuration, repeat, fold, key, selected, _ = verified("cells", cell)
                chosen = json.loads(selected or "{}")
                failures = chosen.pop(TUNING, {}).get(INNER_FAILURES.name, ())
                failed = {failure["key"]: failure for failure in failures if "key" in failure}
                place = Choice(configuration=configuration, repeat=repeat, fold=fold, key=key, selected=chosen)
                solves = {key: None if chosen else next(iter(failed.values()), None), **failed}
                found = {key: (run, place, inner) for key, inner in solves.items() if key.startswith(prefix)} | found
                if len(found) > 1:
                    break
            if len(found) != 1:
                raise InputError(
                    f"{'several' if found else 'no'} fold-solves in {self.path.parent} match the key {prefix!r}"
                )
            ((run, place, inner),) = found.values()
            _, _, as_yaml, _ = verified("runs", db.execute("SELECT * FROM runs WHERE id = ?", (run,)).fetchone())
        return schema.config_from_yaml(as_yaml), place, inner


def _replaced(
    db: sqlite3.Connection, entries: Sequence[Entry], keep_earlier: bool
) -> Iterator[tuple[str, int, set[str]]]:
    """The stored configurations that were edited or renamed, or whose code these run in a new revision.

    Without ``keep_earlier``, also all others that are not among the entries. Each id comes with its run, and with the
    parts of our code that have been revised since.
    """
    content_by_id = {entry.id: entry.content for entry in entries}
    contents, revised = set(content_by_id.values()), cache(lambda text: revised_since(json.loads(text)))
    parts = {name: content for entry in entries for name, content in entry.entries.items()}
    used = {part for entry in entries for part in entry.parts_used}
    for stored in db.execute("SELECT * FROM configurations"):
        id_, run, content, revisions, _ = row = verified("configurations", stored)
        if id_ in content_by_id:
            stale = content_by_id[id_] != content
        else:
            edited = any(parts.get(name, old) != old for name, old in Entry.of(row).entries.items())
            stale = not keep_earlier or edited or content in contents or bool(used & revised(revisions))
        if stale:
            yield id_, run, revised(revisions)


def count_rows(db: sqlite3.Connection, configuration: str) -> int:
    """How many rows a configuration has in results.csv."""
    query = f"SELECT count(*) FROM cells WHERE configuration = ? AND NOT {UNANSWERED}"
    return db.execute(query, (configuration,)).fetchone()[0]


def read_results(folder: Path, *, configurations: Collection[str] | None = None) -> Results:
    """The sweep's current results, or those of some configurations. Safe while the sweep runs."""
    with closing(Ledger(folder)) as ledger:
        return ledger.results(configurations)
