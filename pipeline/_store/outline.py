"""Finding one's way in a large ledger while the sweep runs, without reading its results.

A reader blocks the driver's commits, and every worker then waits. So each transaction here reads one page.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from marginbench._store import parsing
from marginbench._store.columns import with_added_axes
from marginbench._store.ledger import Ledger
from marginbench._store.results import configurations_frame
from marginbench._store.schema import UNANSWERED, dump

_PAGE = 500  # configurations


class LedgerOutline(Ledger):
    """A ledger that can also say which configurations it plans, and which of them have finished."""

    def sweep_id(self) -> str:
        with self._transaction() as db:
            return parsing.sweep_id(db.execute("SELECT * FROM sweep"))

    def planned(self) -> pd.DataFrame:
        """The same table as ``Results.configurations``."""
        return configurations_frame(self._planned_rows())

    def _planned_rows(self) -> Iterator[dict[str, Any]]:
        last = 0
        while page := self._page_after(last):
            last = max(page)
            yield from page.values()

    def _page_after(self, rowid: int) -> dict[int, dict[str, Any]]:
        with self._transaction() as db:
            found = db.execute(
                """SELECT rowid, (SELECT count(*) FROM cells WHERE configuration = id), * FROM configurations
                WHERE rowid > ? ORDER BY rowid LIMIT ?""",
                (rowid, _PAGE),
            )
            return {
                place: {"configuration": row[0], **with_added_axes(parsing.configuration(row)[0]), "planned": count}
                for place, count, *row in found.fetchall()
            }

    def finished(self, configurations: Sequence[str]) -> list[str]:
        """Those of the configurations whose every fold has an outcome."""
        found: list[str] = []
        for start in range(0, len(configurations), _PAGE):
            with self._transaction() as db:
                rows = db.execute(
                    f"""SELECT wanted.value FROM json_each(?) AS wanted
                    WHERE NOT EXISTS (SELECT 1 FROM cells WHERE configuration = wanted.value AND {UNANSWERED})""",
                    (dump(configurations[start : start + _PAGE]),),
                )
                found += (id_ for (id_,) in rows)
        return found


def in_parts(sizes: Iterable[tuple[str, int]], most_rows: int) -> Iterator[list[str]]:
    """Group configurations, given with their numbers of folds, into parts of ``most_rows`` or of one configuration."""
    part: list[str] = []
    rows = 0
    for configuration, folds in sizes:
        if part and rows + folds > most_rows:
            yield part
            part, rows = [], 0
        part.append(configuration)
        rows += folds
    if part:
        yield part
