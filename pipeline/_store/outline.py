"""Which configurations a ledger plans and which have finished, read beside its driver and without their results.

A reader blocks the driver's commits, and every worker then waits. So each transaction here reads one page.
"""

from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from marginbench._store import parsing
from marginbench._store.columns import with_added_axes
from marginbench._store.ledger import Ledger
from marginbench._store.reading import Reading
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
        query = """SELECT rowid, (SELECT count(*) FROM cells WHERE configuration = id), *
            FROM configurations WHERE {after}"""
        with self._connection.explaining_errors():
            return configurations_frame(
                {"configuration": row[0], **with_added_axes(parsing.configuration(row)[0]), "planned": count}
                for _, count, *row in Reading(self._connection).paged(query, ["rowid"], _PAGE)
            )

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
