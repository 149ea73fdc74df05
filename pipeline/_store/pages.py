"""Reading rows from a SQLite file whose header, schema or tree pages are lost.

SQLite keeps each table and index as a tree of pages, and reaches a row only from the tree's root. A file that is cut
short loses inner pages whose leaves are still there. So a scratch copy is given a new first page, which declares two
tables. Any page that is written in the place of their root can then be read by SQLite, with all that lies below it.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from marginbench._store import parsing
from marginbench._store.integrity import is_damage
from marginbench._store.schema import create_tables

# From SQLite's file format.
MAGIC = b"SQLite format 3\0"
_HEADER_BYTES = 100
_PAGE_SIZE, _PAGE_COUNT, _USER_VERSION = slice(16, 18), slice(28, 32), slice(60, 64)
_PAGE_SIZES = {2**power: 2**power for power in range(9, 16)} | {1: 65536}  # by the header's value
_DEFAULT_PAGE_SIZE = 4096
_TABLE_LEAF = b"\x0d"  # a page's first byte

# The widest table of a ledger has six columns. Those that a row lacks read as NULL.
_TABLES = """
    CREATE TABLE plain (a, b, c, d, e, f);
    CREATE TABLE keyed (a, b, c, d, e, f, PRIMARY KEY (a, b, c)) WITHOUT ROWID;
"""
_ROOTS = {"plain": 2, "keyed": 3}


class Rows(NamedTuple):
    """The rows that could be read, and whether SQLite reached the end without an error."""

    found: list[tuple[Any, ...]]
    complete: bool


def read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def user_version(header: bytes) -> int:
    """The number that the header gives as the format, or 0 if it is not SQLite's header."""
    return int.from_bytes(header[_USER_VERSION]) if header.startswith(MAGIC) else 0


class PageReader:
    """Reads a damaged ledger through a copy at ``scratch``. The ledger itself is not changed.

    Attributes:
        listed: The root page of each table and index that the file still lists.
    """

    def __init__(self, path: Path, scratch: Path) -> None:
        self._path = scratch.absolute()
        self._size = _PAGE_SIZES.get(int.from_bytes(read_header(path)[_PAGE_SIZE]), _DEFAULT_PAGE_SIZE)
        self._count = -(-path.stat().st_size // self._size)
        first_page = self._first_page()
        shutil.copyfile(path, scratch)
        os.truncate(scratch, max(self._count, *_ROOTS.values()) * self._size)
        with ExitStack() as stack:
            self._original = stack.enter_context(path.open("rb"))
            self._copy = stack.enter_context(scratch.open("r+b"))
            self._write(1, first_page[:_HEADER_BYTES])
            self.listed: dict[str, int] = dict(self._query("SELECT name, rootpage FROM sqlite_master").found)
            self._write(1, first_page)
            self._files = stack.pop_all()
        self._roots = _usual_roots() | {name: page for name, page in self.listed.items() if self._exists(page)}

    def close(self) -> None:
        self._files.close()

    def table(self, name: str) -> Rows:
        """The rowid and six columns of a table's rows, from each end up to the first damage."""
        return self._from_both_ends(name, "plain", "SELECT rowid, * FROM plain ORDER BY rowid")

    def rowids(self, name: str) -> Rows:
        return self._from_both_ends(name, "plain", "SELECT rowid FROM plain ORDER BY rowid")

    def index(self, name: str) -> Rows:
        """The value and rowid of each entry in an index of one column, from each end up to the first damage."""
        return self._from_both_ends(name, "keyed", "SELECT a, b FROM keyed ORDER BY a")

    def starting_with(self, name: str, value: str) -> Rows:
        """The rows of a WITHOUT ROWID table that have this value in their first column."""
        self._mount("keyed", self._roots[name])
        return self._query("SELECT * FROM keyed WHERE a = ?", value)

    def leaf_rows(self) -> Iterator[tuple[Any, ...]]:
        """The rowid and six columns of each row on any table's leaf page, whether or not a tree still leads to it.

        These may include deleted rows, so use them only for tables whose rows are never changed or deleted.
        """
        for page in range(2, self._count + 1):
            if self._read(page).startswith(_TABLE_LEAF):
                self._mount("plain", page)
                rows = self._query("SELECT rowid, * FROM plain")
                yield from rows.found if rows.complete else self._one_by_one()

    def _one_by_one(self) -> Iterator[tuple[Any, ...]]:
        """The rows of a page on which some row is damaged."""
        for (count,) in self._query("SELECT count(*) FROM plain").found:
            for position in range(count):
                yield from self._query("SELECT rowid, * FROM plain LIMIT 1 OFFSET ?", position).found

    def _from_both_ends(self, name: str, table: str, ordered_query: str) -> Rows:
        self._mount(table, self._roots[name])
        forward = self._query(ordered_query)
        if forward.complete:
            return forward
        backward = self._query(f"{ordered_query} DESC")
        return Rows(list(dict.fromkeys(forward.found + backward.found[::-1])), complete=False)

    def _query(self, query: str, *values: object) -> Rows:
        found = []
        # A new connection each time, since the file changes beneath SQLite. `immutable` turns its locks off.
        with closing(sqlite3.connect(f"{self._path.as_uri()}?immutable=1", uri=True)) as db:
            db.text_factory = parsing.decoded
            try:
                for row in db.execute(query, values):
                    found.append(row)
            except (sqlite3.Error, UnicodeDecodeError) as error:
                if not is_damage(error):
                    raise
                return Rows(found, complete=False)
        return Rows(found, complete=True)

    def _first_page(self) -> bytes:
        with closing(sqlite3.connect(self._path)) as db:
            db.executescript(f"PRAGMA page_size = {self._size}; PRAGMA auto_vacuum = NONE; {_TABLES}")
        page = bytearray(self._path.read_bytes()[: self._size])
        page[_PAGE_COUNT] = bytes(4)  # SQLite then counts the pages of the file
        return bytes(page)

    def _mount(self, table: str, page: int) -> None:
        self._write(_ROOTS[table], self._read(page))

    def _exists(self, page: object) -> bool:
        return isinstance(page, int) and 1 < page <= self._count

    def _read(self, page: int) -> bytes:
        self._original.seek((page - 1) * self._size)
        return self._original.read(self._size).ljust(self._size, b"\0")

    def _write(self, page: int, content: bytes) -> None:
        self._copy.seek((page - 1) * self._size)
        self._copy.write(content)
        self._copy.flush()


def _usual_roots() -> dict[str, int]:
    """The root pages in a ledger as marginbench creates it. They never move unless someone rebuilds the file."""
    with closing(sqlite3.connect(":memory:")) as db:
        create_tables(db)
        return dict(db.execute("SELECT name, rootpage FROM sqlite_master"))
