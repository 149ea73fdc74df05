"""Reading a ledger of any size beside its driver, in transactions that each take a moment.

Records are only ever added, so those up to the last id at the start are the records of that moment, however long the
reading takes. If another run is planned meanwhile, the reading starts again.
"""

import sqlite3
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, TypeVar

from marginbench._store import choices, parsing
from marginbench._store.columns import with_added_axes
from marginbench._store.connection import LedgerConnection, LedgerError
from marginbench._store.garbage import collecting_seldom
from marginbench._store.parsing import Row
from marginbench._store.results import Results, configurations_frame, row_table
from marginbench._store.revisions import parts_used, revised_since
from marginbench._store.schema import dump
from marginbench.tasks._declarations.measures import INNER_FAILURES, INNER_ID, INNER_SOLVES

T = TypeVar("T")

PAGE_ROWS = 2000  # in one transaction, which then takes some tens of milliseconds
_ATTEMPTS = 5
# Joins each cell with its latest record, if it has one. The keys are compared again in case the index is damaged.
_WITH_RECORD = """LEFT JOIN results ON +results.key = cells.key
    AND results.id = (SELECT max(id) FROM results WHERE results.key = cells.key AND id <= :last)"""
_CELL_ORDER = ("configuration", "repeat", "fold")
LATEST_RUN = "SELECT * FROM runs ORDER BY id DESC LIMIT 1"
RUNS_IN_USE = "SELECT * FROM runs WHERE id IN (SELECT run FROM configurations)"
_PLAN = "SELECT (SELECT max(id) FROM runs), (SELECT max(rowid) FROM configurations), count(*) FROM configurations"


class _PlanChangedError(Exception):
    """A run or a merge changed the configurations between two transactions."""


class Reading:
    """One pass over a ledger. With ``same_plan``, it goes on only while the configurations stay as they were."""

    def __init__(self, connection: LedgerConnection, *, same_plan: bool = False) -> None:
        self._connection = connection
        with connection.transaction() as db:
            (self._last,) = db.execute("SELECT coalesce(max(id), 0) FROM results").fetchone()
            self._plan = db.execute(_PLAN).fetchone() if same_plan else None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connection.transaction() as db:
            if self._plan is not None and db.execute(_PLAN).fetchone() != self._plan:
                raise _PlanChangedError
            yield db

    def paged(self, query: str, order: Sequence[str], page_rows: int | None = None, **values: Any) -> Iterator[Row]:
        """The rows of a query whose first columns are ``order``, a unique key. It has a condition ``{after}``."""
        limit = page_rows or PAGE_ROWS
        columns, places = ", ".join(order), [f"after{place}" for place in range(len(order))]
        after, values = "TRUE", {**values, "last": self._last}
        while True:
            with self._transaction() as db:
                page = db.execute(f"{query.format(after=after)} ORDER BY {columns} LIMIT {limit}", values).fetchall()
            yield from page
            if len(page) < limit:
                return
            after = f"({columns}) > ({', '.join(f':{name}' for name in places)})"
            values |= zip(places, page[-1], strict=False)

    def latest(self, start: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
        """The latest records in the order of their keys, from the key after ``start``."""
        cells = """SELECT configuration, repeat, fold, key, json_array_length(kernel_names)
            FROM cells CROSS JOIN configurations ON configuration = id WHERE {after}"""
        records = "SELECT key, record, max(id) FROM results WHERE {after} AND +id <= :last GROUP BY key"
        with self._connection.explaining_errors():
            kernel_counts = {key: count for *_, key, count in self.paged(cells, _CELL_ORDER) if count}
            for key, text, _ in self.paged(records, ["key"]):
                if not parsing.is_key(key):
                    raise parsing.DamageError("a result's key cannot be read")
                if key > start:
                    parsing.check_weights(record := parsing.record(text), kernel_counts.pop(key, None))
                    yield key, record

    def count_folds(self, statuses: Collection[str]) -> tuple[int, int, int]:
        # By text, since SQLite's JSON functions refuse a record that holds an infinite number.
        start = f"substr(record, instr(record, :name) + length(:name), {max(map(len, statuses)) + 1})"
        query = f"SELECT configuration, repeat, fold, {start} FROM cells {_WITH_RECORD} WHERE {{after}}"
        found = (row[-1] for row in self.paged(query, _CELL_ORDER, name='"status":"'))  # None without a record
        counts = Counter(text.partition('"')[0] if isinstance(text, str) else text for text in found)
        return counts.total(), counts.total() - counts[None], sum(counts[status] for status in statuses)

    def count_inner(self, statuses: Collection[str]) -> tuple[int, int]:
        counts: dict[str, tuple[int, int]] = {}
        query = "SELECT configuration, repeat, fold, selected FROM cells WHERE {after}"
        with self._connection.explaining_errors():
            for *_, selected in self.paged(query, _CELL_ORDER):
                if selected and (tuning := parsing.selected(selected).get(choices.TUNING)):
                    failed = sum(failure["status"] in statuses for failure in tuning.get(INNER_FAILURES.name, ()))
                    counts[tuning[INNER_ID.name]] = tuning[INNER_SOLVES.name], failed
        return sum(solves for solves, _ in counts.values()), sum(failed for _, failed in counts.values())

    @collecting_seldom()
    def results(self, wanted: Collection[str] | None) -> Results:
        with self._transaction() as db:
            sweep = db.execute("SELECT * FROM sweep").fetchall()
            latest_run = db.execute(LATEST_RUN).fetchone()
            datasets = db.execute("SELECT * FROM datasets").fetchall()
            runs = db.execute(RUNS_IN_USE).fetchall() if wanted is None else []
        with self._connection.explaining_errors():
            sweep_id, revised = parsing.sweep_id(sweep), revised_runs(runs)
            config, environment = parsing.run(latest_run) if latest_run else ({}, {})
            stored = {row[0]: row for row in self._configurations(wanted)}
            planned: Counter[str] = Counter()

            @lru_cache(maxsize=1)
            def described(id_: str) -> tuple[dict[str, Any], list[str]]:
                labels, kernel_names = parsing.configuration(stored[id_])
                return {"configuration": id_, **with_added_axes(labels)}, kernel_names

            def rows() -> Iterator[dict[str, Any]]:
                for id_, *cell in self._cells(list(stored)):
                    planned[id_] += 1
                    if cell[-1] is not None:
                        yield _row(*described(id_), cell)

            table = row_table(rows())
            return Results(
                folder=self._connection.path.parent,
                sweep_id=sweep_id,
                config=config,
                environment=environment,
                datasets={row[0]: parsing.dataset(row) for row in datasets},
                configurations=configurations_frame({**described(id_)[0], "planned": planned[id_]} for id_ in stored),
                table=table,
                outdated={
                    id_
                    for id_, run, *_ in stored.values()
                    if run in revised and revised[run] & parts_used(described(id_)[0])
                },
            )

    def _configurations(self, wanted: Collection[str] | None) -> Iterator[Row]:
        """The rows of those configurations, or of all, in grid order."""
        if wanted is None:
            found = list(self.paged("SELECT rowid, * FROM configurations WHERE {after}", ["rowid"]))
        else:
            query = "SELECT rowid, * FROM configurations WHERE id IN (SELECT value FROM json_each(?))"
            ids, found = list(wanted), []
            for start in range(0, len(ids), PAGE_ROWS):
                with self._transaction() as db:
                    found += db.execute(query, (dump(ids[start : start + PAGE_ROWS]),))
        return (row[1:] for row in sorted(found, key=lambda row: row[0]))

    def _cells(self, configurations: Sequence[str]) -> Iterator[Row]:
        """Their cells with any records. A configuration that fits in a page is read in one transaction."""
        query = f"""SELECT configuration, repeat, fold, cells.key, selected, note, record FROM cells {_WITH_RECORD}
            WHERE configuration = :id AND (repeat, fold) > (:repeat, :fold) ORDER BY repeat, fold LIMIT {PAGE_ROWS}"""
        waiting, start = deque(configurations), {"repeat": -1, "fold": -1}
        after = start
        while waiting:
            page: list[Row] = []
            with self._transaction() as db:
                while waiting and len(page) < PAGE_ROWS:
                    page += (found := db.execute(query, {"id": waiting[0], "last": self._last, **after}).fetchall())
                    if len(found) == PAGE_ROWS:
                        after = {"repeat": found[-1][1], "fold": found[-1][2]}
                    else:
                        waiting.popleft()
                        after = start
            yield from page


def under_one_plan(connection: LedgerConnection, read: Callable[[Reading], T]) -> T:
    """What ``read`` gives from a reading during which no other run was planned."""
    for _ in range(_ATTEMPTS):
        with suppress(_PlanChangedError):
            return read(Reading(connection, same_plan=True))
    raise LedgerError(f"new runs kept starting in {connection.path.parent} while it was read; try again")


def revised_runs(runs: Sequence[Row]) -> dict[int, set[str]]:
    """Each of these runs that was planned under other revisions, by its id, with the parts revised since."""
    return {run[0]: names for run in runs if (names := revised_since(parsing.run(run)[1]))}


def _row(labels: Mapping[str, Any], kernel_names: list[str], cell: Sequence[Any]) -> dict[str, Any]:
    repeat, fold, key, selected, note, record = cell
    choice = parsing.selected(selected) if selected else {}
    parsing.check_weights(measures := parsing.record(record), len(kernel_names))
    row = {**measures, **labels, "repeat": repeat, "fold": fold, "key": key}
    if note:
        row["message"] = "; ".join(filter(None, (row.get("message"), note)))
    if selected:
        row |= {**choices.choice_columns(choice), **choices.tuning_columns(choice, note, key)}
    if weights := row.get("kernel_weights"):
        names = choice.get(choices.KERNEL_NAMES, kernel_names)
        row["kernel_weights"] = dict(zip(names, weights, strict=True)) if len(names) == len(weights) else None
    return row
