"""Reading a ledger of any size beside its driver, in transactions that each take a moment.

Records are only ever added, so those up to the last id at the start are the records of that moment, however long the
reading takes. Every row is checked as it is read.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from marginbench._store.choices import KERNEL_NAMES, choice_columns
from marginbench._store.connection import LedgerConnection, LedgerError
from marginbench._store.entries import Entry, revised_since
from marginbench._store.results import Results, configurations_frame, row_table
from marginbench._store.schema import DamageError, Row, dump, last_id, verified
from marginbench.tasks._common.garbage import collecting_seldom
from marginbench.tasks._declarations.measures import HAS_MODEL, STATUS

PAGE_ROWS = 2000  # in one transaction, which then takes some tens of milliseconds
_CELL_COLUMNS = 7
_LATEST_ID = "(SELECT max(id) FROM results AS others WHERE others.key = {}.key AND id <= :last)"
_RECORDS = f"SELECT * FROM results WHERE id > :after AND id = {_LATEST_ID.format('results')} ORDER BY id LIMIT :rows"
_CELLS = f"""SELECT cells.*, results.* FROM json_each(:ids) AS wanted CROSS JOIN cells ON configuration = wanted.value
    LEFT JOIN results ON results.id = {_LATEST_ID.format("cells")} ORDER BY wanted.key, repeat, fold"""


class Reading:
    """One pass over a ledger. Use it within the connection's ``explaining_errors``."""

    def __init__(self, connection: LedgerConnection) -> None:
        self._db, self._folder = connection.db, connection.path.parent
        self._last_run, self._last_record = last_id(self._db, "runs"), last_id(self._db, "results")

    def _fetch(self, query: str, **values: Any) -> list[Any]:
        """All the rows of a query at once, since its transaction lasts until the last is fetched."""
        return self._db.execute(query, {"last": self._last_record, **values}).fetchall()

    def latest(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each key with its latest record."""
        after = 0
        while page := self._fetch(_RECORDS, after=after, rows=PAGE_ROWS):
            for stored in page:
                after, key, text = verified("results", stored)
                yield key, json.loads(text)

    def statuses(self) -> Counter[str | None]:
        """How many folds of the tables have each status, or None for no outcome yet."""
        return Counter(record[STATUS.name] if record else None for _, record in self._cells(self._planned(None)))

    def datasets(self) -> dict[str, dict[str, Any]]:
        rows = (verified("datasets", row) for row in self._fetch("SELECT * FROM datasets"))
        return {name: json.loads(description) for name, description in rows}

    @collecting_seldom()
    def results(self, wanted: Collection[str] | None) -> Results:
        if not (sweep := self._fetch("SELECT * FROM sweep")):
            raise DamageError("the sweep's id is missing")
        run = self._fetch("SELECT * FROM runs WHERE id = :id", id=self._last_run)
        _, config, _, environment = verified("runs", run[0]) if run else (0, "{}", "", "{}")
        datasets, planned = self.datasets(), self._planned(wanted)
        query = "SELECT * FROM configurations WHERE id IN (SELECT value FROM json_each(:ids)) ORDER BY rowid"
        by_id = {row[0]: verified("configurations", row) for row in self._fetch(query, ids=dump(list(planned)))}
        # Very many configurations have the same candidates and revisions, so each distinct text is parsed once.
        parsed, revised = cache(json.loads), cache(lambda text: revised_since(json.loads(text)))
        candidates = {}

        def rows() -> Iterator[dict[str, Any]]:
            entry = None
            for cell, record in self._cells(planned):
                if entry is None or entry.id != cell[0]:
                    entry = Entry.of(by_id[cell[0]])
                    columns = entry.columns
                    if entry.candidates:
                        candidates[entry.id] = parsed(dump(entry.candidates))
                if record is not None:
                    yield _row(columns, entry.kernel_names, cell, record)

        table = row_table(rows())
        return Results(
            folder=self._folder,
            sweep_id=verified("sweep", sweep[0])[0],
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

    def _planned(self, wanted: Collection[str] | None) -> dict[str, int]:
        """The number of folds of those configurations, or of all, in grid order."""
        where = "" if wanted is None else "WHERE id IN (SELECT value FROM json_each(:ids))"
        folds = "SELECT count(*) FROM cells WHERE configuration = configurations.id"
        query = f"SELECT id, ({folds}) FROM configurations {where} ORDER BY rowid"
        return dict(self._fetch(query, ids=dump(list(wanted or ()))))

    def _cells(self, planned: Mapping[str, int]) -> Iterator[tuple[Row, dict[str, Any] | None]]:
        """The cells of those configurations, each with its record if it has one."""
        ids, at_once = list(planned), PAGE_ROWS // max([1, *planned.values()]) or 1
        for start in range(0, len(ids), at_once):
            page = self._fetch(_CELLS, ids=dump(ids[start : start + at_once]))
            if last_id(self._db, "runs") != self._last_run:  # the pages would mix two plans
                raise LedgerError(f"a new run began in {self._folder} while it was read; try again")
            for row in page:
                cell, stored = verified("cells", row[:_CELL_COLUMNS]), row[_CELL_COLUMNS:]
                if stored[0] is None:
                    yield cell, None
                    continue
                _, key, text = verified("results", stored)
                if key != cell[3]:
                    raise DamageError("its index gives one key another's record")
                yield cell, json.loads(text)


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
