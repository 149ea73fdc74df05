"""Copying every readable row of a damaged ledger into a new one, and counting what was lost."""

import sqlite3
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from marginbench._store import parsing
from marginbench._store.pages import PageReader
from marginbench._store.parsing import DamageError, Row
from marginbench._store.schema import UNANSWERED
from marginbench.tasks._declarations.measures import HAS_MODEL
from marginbench.tasks._worker.records import completed

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Salvaged:
    """What a new ledger holds of a damaged one.

    Attributes:
        saved: The keys whose latest known record was readable.
        lost: The results that are known to be lost.
        exact: Whether every record that was written is accounted for. If not, more may be lost.
        failures: The saved results that have no model. Unless ``exact``, a lost record may have replaced one.
        unanswered: The fold-solves of the saved configurations that now have no result.
        whole_plan: Whether every configuration was saved, with its folds, dataset and config.
        same_id: Whether the sweep's id was saved.
    """

    saved: int
    lost: int
    exact: bool
    failures: int
    unanswered: int
    whole_plan: bool
    same_id: bool


def salvage(pages: PageReader, db: sqlite3.Connection) -> Salvaged:
    """Fill the new ledger ``db`` from the damaged one."""
    sweep_id = _parsed(parsing.sweep_id, [row[1:2] for row in pages.table("sweep").found])
    if sweep_id is not None:
        db.execute("UPDATE sweep SET id = ?", (sweep_id,))
    whole_plan, kernel_counts = _salvage_plan(pages, db)
    history = _History(pages, kernel_counts)
    kept = history.kept()
    for id_, key, text in _result_rows(pages):
        # A damaged file can hold a row twice, and only one of the two may be readable.
        if (id_, key) in kept and ((id_, key) not in history.unreadable or _record(text, kernel_counts.get(key))):
            db.execute("INSERT INTO results VALUES (?, ?, ?)", (kept.pop((id_, key)), key, text))
    return Salvaged(
        saved=len(history.latest),
        lost=history.lost(),
        exact=history.exact,
        failures=sum((id_, key) in history.failed for key, id_ in history.latest.items()),
        unanswered=db.execute(f"SELECT count(*) FROM cells WHERE {UNANSWERED}").fetchone()[0],
        whole_plan=whole_plan,
        same_id=sweep_id is not None,
    )


def _parsed(parse: Callable[[Any], T], stored: object) -> T | None:
    with suppress(DamageError):
        return parse(stored)
    return None


def _salvage_plan(pages: PageReader, db: sqlite3.Connection) -> tuple[bool, dict[str, int]]:
    """Copy all tables but the results. Returns whether they are whole, and the number of kernels of each cell's key."""
    runs, datasets, configurations = map(pages.table, ("runs", "datasets", "configurations"))
    sound_runs = [run for id_, _, *rest in runs.found if _parsed(parsing.run, run := (id_, *rest[:3]))]
    db.executemany("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?)", sound_runs)
    sound_datasets = {row[1]: row[2] for row in datasets.found if _parsed(parsing.dataset, row[1:3])}
    db.executemany("INSERT INTO datasets VALUES (?, ?)", sound_datasets.items())
    is_study = bool(sound_runs) and parsing.run(max(sound_runs))[0].get("study") is not None

    kernel_counts, saved = {}, set()
    for _, *row in configurations.found:
        with suppress(DamageError):
            labels, kernel_names = parsing.configuration(row)
            cells = pages.starting_with("cells", row[0])
            parsing.check_cells(cells.found)
            kernel_counts.update({key: len(kernel_names) for _, _, _, key, _, _ in cells.found})
            # With only some of its folds, a configuration would look finished. A study's page describes its datasets.
            if cells.complete and row[0] not in saved and (labels["dataset"] in sound_datasets or not is_study):
                db.execute("INSERT INTO configurations VALUES (?, ?, ?, ?, ?, ?)", row)
                db.executemany("INSERT OR IGNORE INTO cells VALUES (?, ?, ?, ?, ?, ?)", cells.found)
                saved.add(row[0])
    tables = ((runs, sound_runs), (datasets, sound_datasets), (configurations, saved))
    return all(table.complete and len(table.found) == len(sound) for table, sound in tables), kernel_counts


def _result_rows(pages: PageReader) -> Iterable[Row]:
    """The id, key and record of each row that has the shape of a result: a rowid, and two further columns."""
    for id_, first, key, text, *others in pages.leaf_rows():
        if first is None and key is not None and others == [None] * len(others):
            yield id_, key, text


def _record(text: object, kernel_count: int | None) -> Mapping[str, Any] | None:
    with suppress(DamageError):
        parsing.check_weights(record := parsing.record(text), kernel_count)
        return record
    return None


class _History:
    """Which records were written, as far as the table and its index still tell. A record is named by (id, key).

    Attributes:
        latest: The id of each key's latest record, for the keys where that record is readable.
        unreadable: The records that are listed in the table or the index, and could not be read.
        failed: The readable records that have no model.
        exact: Whether the key of every record is known.
    """

    def __init__(self, pages: PageReader, kernel_counts: Mapping[str, int]) -> None:
        index = pages.index("results_by_key")
        indexed = {(id_, key) for key, id_ in index.found if parsing.is_key(key) and isinstance(id_, int)}
        indexed_ids = {id_ for id_, _ in indexed}
        self._readable: set[tuple[int, str]] = set()
        self.failed: set[tuple[int, str]] = set()
        self.unreadable: set[tuple[int, str]] = set()
        for id_, key, text in _result_rows(pages):
            # Where the index has another key for this row, one of the two is damaged. A planned key is not.
            disputed = id_ in indexed_ids and (id_, key) not in indexed and key not in kernel_counts
            if disputed or not parsing.is_key(key):
                continue
            if (record := _record(text, kernel_counts.get(key))) is None:
                self.unreadable.add((id_, key))
                continue
            self._readable.add((id_, key))
            if not completed(record)[HAS_MODEL.name]:
                self.failed.add((id_, key))
        readable_ids = {id_ for id_, _ in self._readable}
        # A readable row that a whole index lacks is there under a damaged id, which stands for no lost record.
        misnumbered = {key for _, key in self._readable - indexed} if index.complete else set()
        self.unreadable |= {(id_, key) for id_, key in indexed if id_ not in readable_ids and key not in misnumbered}

        known = sorted(self._readable | self.unreadable)
        last = {key: id_ for id_, key in known}
        self.latest = {key: id_ for key, id_ in last.items() if (id_, key) in self._readable}
        self._lost_keys = len(last) - len(self.latest)

        # Ids count from 1 with no gaps. One that stands alone may be damaged, and says nothing of the count.
        ids, table = {id_ for id_, _ in known}, pages.rowids("results")
        listed = ids | {id_ for (id_,) in table.found}
        count = max((id_ for id_ in listed if id_ == 1 or id_ - 1 in listed), default=0)
        whole_index = index.complete and len(indexed) == len(index.found) and ids <= indexed_ids
        self._unknown = 0 if whole_index else count - sum(0 < id_ <= count for id_ in ids)
        self.exact = whole_index or (table.complete and len(table.found) == len(ids) and not self._unknown)

    def kept(self) -> dict[tuple[int, str], int]:
        """The new id of each record to keep. A key whose latest record is lost keeps none, and is solved again."""
        kept = sorted(record for record in self._readable if record[1] in self.latest)
        return {record: number for number, record in enumerate(kept, start=1)}

    def lost(self) -> int:
        return self._lost_keys + self._unknown
