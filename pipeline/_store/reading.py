"""Reading a ledger of any size beside its driver, in transactions that each take a moment.

Records are only ever added, so those up to the last id at the start are the records of that moment, however long the
reading takes. If another run is planned meanwhile, the reading starts again. Every row is checked as it is read.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from marginbench._store.choices import KERNEL_NAMES, TUNING, choice_columns
from marginbench._store.connection import LedgerConnection, LedgerError
from marginbench._store.entries import Entry, revised_since
from marginbench._store.garbage import collecting_seldom
from marginbench._store.results import Results, configurations_frame, row_table
from marginbench._store.schema import DamageError, Row, dump, last_id, verified
from marginbench.tasks._declarations.measures import HAS_MODEL, INNER_FAILURES, INNER_ID, INNER_SOLVES, STATUS

T = TypeVar("T")

PAGE_ROWS = 2000  # in one transaction, which then takes some tens of milliseconds
_ATTEMPTS = 5
_CELL_COLUMNS = 7
# The cells of some configurations in grid order, each with its key's latest record. The first columns are the order.
_CELLS = """SELECT configurations.rowid, repeat, fold, cells.*, results.*
    FROM configurations CROSS JOIN cells ON configuration = configurations.id LEFT JOIN results
    ON results.id = (SELECT max(id) FROM results WHERE results.key = cells.key AND id <= :last)
    WHERE configurations.rowid IN (SELECT value FROM json_each(:positions) WHERE value >= :after0) AND {after}"""


@dataclass(frozen=True, kw_only=True)
class SolveCounts:
    """The folds that the tables plan, and the inner solves that their recorded choices rest on."""

    planned: int
    recorded: int
    failed: int
    inner: int
    inner_failed: int


class _PlanChangedError(Exception):
    """A run or a merge changed the configurations between two transactions."""


class Reading:
    """One pass over a ledger. With ``same_plan``, it goes on only while no other run is planned."""

    def __init__(self, connection: LedgerConnection, *, same_plan: bool = False) -> None:
        self._connection, self._same_plan = connection, same_plan
        with connection.transaction() as db:
            self._last_record, self._last_run = last_id(db, "results"), last_id(db, "runs")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connection.transaction() as db:
            if self._same_plan and last_id(db, "runs") != self._last_run:
                raise _PlanChangedError
            yield db

    def _paged(self, query: str, order: Sequence[str], **values: Any) -> Iterator[Row]:
        """The rows of a query whose first columns are ``order``, a unique key. It has a condition ``{after}``."""
        columns, places = ", ".join(order), [f"after{place}" for place in range(len(order))]
        after = f"({columns}) > ({', '.join(f':{name}' for name in places)})"
        query = f"{query.format(after=after)} ORDER BY {columns} LIMIT {PAGE_ROWS}"
        values |= {"last": self._last_record, **dict.fromkeys(places, -1)}  # -1 sorts before any id or text
        while True:
            with self._transaction() as db:
                page = db.execute(query, values).fetchall()
            yield from (row[len(order) :] for row in page)
            if len(page) < PAGE_ROWS:
                return
            values |= zip(places, page[-1], strict=False)

    def latest(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each key with its latest record."""
        query = """SELECT id, * FROM results AS record WHERE {after}
            AND id = (SELECT max(id) FROM results WHERE key = record.key AND id <= :last)"""
        with self._connection.explaining_errors():
            for stored in self._paged(query, ["id"]):
                _, key, text = verified("results", stored)
                yield key, json.loads(text)

    def count(self, failures: Collection[str]) -> SolveCounts:
        found: Counter[str | None] = Counter()
        inner: dict[str, tuple[int, int]] = {}  # by `inner_id`, since folds may share their inner solves
        for (*_, selected, _), record in self._cells(list(self._configurations(None))):
            found[None if record is None else record[STATUS.name]] += 1
            if selected and INNER_SOLVES.name in (tuning := json.loads(selected).get(TUNING, {})):
                failed = sum(failure["status"] in failures for failure in tuning.get(INNER_FAILURES.name, ()))
                inner[tuning[INNER_ID.name]] = tuning[INNER_SOLVES.name], failed
        return SolveCounts(
            planned=found.total(),
            recorded=found.total() - found[None],
            failed=sum(found[status] for status in failures),
            inner=sum(solves for solves, _ in inner.values()),
            inner_failed=sum(failed for _, failed in inner.values()),
        )

    @collecting_seldom()
    def results(self, wanted: Collection[str] | None) -> Results:
        with self._transaction() as db:
            if (sweep := db.execute("SELECT * FROM sweep").fetchone()) is None:
                raise DamageError("the sweep's id is missing")
            run = db.execute("SELECT * FROM runs ORDER BY id DESC LIMIT 1").fetchone()
            datasets = read_datasets(db)
        _, config, _, environment = verified("runs", run) if run else (0, "{}", "", "{}")
        stored = self._configurations(wanted)
        by_id = {row[0]: row for row in stored.values()}
        planned: Counter[str] = Counter()
        # Very many configurations have the same candidates and revisions, so each distinct text is parsed once.
        parsed, revised = cache(json.loads), cache(lambda text: revised_since(json.loads(text)))
        candidates = {}

        def rows() -> Iterator[dict[str, Any]]:
            for cell, record in self._cells(list(stored)):
                if cell[0] not in planned:
                    entry = Entry.of(by_id[cell[0]])
                    columns = entry.columns
                    if entry.candidates:
                        candidates[entry.id] = parsed(dump(entry.candidates))
                planned[entry.id] += 1
                if record is not None:
                    yield _row(columns, entry.kernel_names, cell, record)

        table = row_table(rows())
        return Results(
            folder=self._connection.path.parent,
            sweep_id=verified("sweep", sweep)[0],
            config=json.loads(config),
            environment=json.loads(environment),
            datasets=datasets,
            configurations=configurations_frame(
                {**Entry.of(row).columns, "planned": planned[id_]} for id_, row in by_id.items()
            ),
            table=table,
            candidates=candidates,
            outdated={id_ for id_, _, _, revisions, _ in by_id.values() if revised(revisions)},
        )

    def _configurations(self, wanted: Collection[str] | None) -> dict[int, Row]:
        """The rows of those configurations, or of all, by their positions in grid order."""
        query = "SELECT rowid, rowid, * FROM configurations WHERE {after}"
        if wanted is not None:
            query += " AND id IN (SELECT value FROM json_each(:ids))"
        found = self._paged(query, ["rowid"], ids=dump(list(wanted or ())))
        return {row[0]: verified("configurations", row[1:]) for row in found}

    def _cells(self, positions: Sequence[int]) -> Iterator[tuple[Row, dict[str, Any] | None]]:
        """The cells of the configurations at those positions, each with its record if it has one."""
        for start in range(0, len(positions), PAGE_ROWS):
            some = dump(positions[start : start + PAGE_ROWS])
            for row in self._paged(_CELLS, ["configurations.rowid", "repeat", "fold"], positions=some):
                cell, stored = verified("cells", row[:_CELL_COLUMNS]), row[_CELL_COLUMNS:]
                if stored[0] is None:
                    yield cell, None
                    continue
                _, key, text = verified("results", stored)
                if key != cell[3]:
                    raise DamageError("its index gives one key another's record")
                yield cell, json.loads(text)


def under_one_plan(connection: LedgerConnection, read: Callable[[Reading], T]) -> T:
    """What ``read`` gives from a reading during which no other run was planned."""
    for _ in range(_ATTEMPTS):
        with suppress(_PlanChangedError), connection.explaining_errors():
            return read(Reading(connection, same_plan=True))
    raise LedgerError(f"new runs kept starting in {connection.path.parent} while it was read; try again")


def read_datasets(db: sqlite3.Connection) -> dict[str, dict[str, Any]]:
    rows = (verified("datasets", row) for row in db.execute("SELECT * FROM datasets"))
    return {name: json.loads(description) for name, description in rows}


def _row(
    labels: Mapping[str, Any], kernel_names: Sequence[str], cell: Row, record: Mapping[str, Any]
) -> dict[str, Any]:
    """A fold-solve's row of the results."""
    _, repeat, fold, key, selected, note = cell
    row = {HAS_MODEL.name: False, **record, **labels, "repeat": repeat, "fold": fold, "key": key}
    if note:
        row["message"] = "; ".join(filter(None, (row.get("message"), note)))
    if selected:
        row |= choice_columns(choice := json.loads(selected))
        kernel_names = choice.get(KERNEL_NAMES, kernel_names)
    if weights := row.get("kernel_weights"):
        fits = len(kernel_names) == len(weights)
        row["kernel_weights"] = dict(zip(kernel_names, weights, strict=True)) if fits else None
    return row
