"""The ledger's file: its name, format and tables, and the checksum that ends every row."""

import json
import sqlite3
import uuid
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import yaml

from marginbench.tasks._common.yaml_aliases import check_aliases

FILE, BACKUP = "ledger.sqlite", "ledger.backup.sqlite"
FORMAT = 2  # a new format must also change SCHEMA, since this number is stored without a checksum

Row = Sequence[Any]

# Each table and index by name, in the order of their creation. docs/ledger.md says what they hold.
SCHEMA = {
    "sweep": "CREATE TABLE sweep (id TEXT NOT NULL, checksum INTEGER NOT NULL)",
    # The config is kept as YAML too, for rerunning: JSON turns the keys of a user's arguments into text.
    "runs": """CREATE TABLE runs (id INTEGER PRIMARY KEY, config TEXT NOT NULL, yaml TEXT NOT NULL,
        environment TEXT NOT NULL, checksum INTEGER NOT NULL)""",
    "datasets": "CREATE TABLE datasets (name TEXT PRIMARY KEY, description TEXT NOT NULL, checksum INTEGER NOT NULL)",
    "configurations": """CREATE TABLE configurations (id TEXT PRIMARY KEY, run INTEGER NOT NULL, content TEXT NOT NULL,
        revisions TEXT NOT NULL, description TEXT NOT NULL, checksum INTEGER NOT NULL)""",
    "cells": """CREATE TABLE cells (configuration TEXT NOT NULL, repeat INTEGER NOT NULL, fold INTEGER NOT NULL,
        key TEXT, selected TEXT, note TEXT, checksum INTEGER NOT NULL, PRIMARY KEY (configuration, repeat, fold))
        WITHOUT ROWID""",
    "results": """CREATE TABLE results (id INTEGER PRIMARY KEY, key TEXT NOT NULL, record TEXT NOT NULL,
        checksum INTEGER NOT NULL)""",
    "results_by_key": "CREATE INDEX results_by_key ON results (key)",
}
PLAN_TABLES = ("sweep", "runs", "datasets", "configurations", "cells")
TABLES = (*PLAN_TABLES, "results")
UNANSWERED = "NOT EXISTS (SELECT 1 FROM results WHERE results.key = cells.key)"

dump = json.JSONEncoder(separators=(",", ":")).encode  # a value as the JSON text that the tables hold


class DamageError(Exception):
    """Part of a ledger is not as it was written. The message says which part."""


def sealed(row: Row) -> Row:
    """The row followed by its checksum: the CRC-32 of its values, as lines of text."""
    return (*row, zlib.crc32("\n".join(map(str, row)).encode()))


def verified(table: str, stored: Row) -> Row:
    """A stored row without its checksum. Raises ``DamageError`` if the two disagree."""
    if sealed(row := stored[:-1])[-1] != stored[-1]:
        raise DamageError(f"a row of its table `{table}` fails its checksum")
    return row


def insert(db: sqlite3.Connection, table: str, rows: Iterable[Row], on_conflict: str = "") -> None:
    """Add rows with their checksums. ``on_conflict`` is an SQL clause for those whose primary key is taken."""
    places = ", ".join("?" * len(db.execute(f"SELECT * FROM {table} LIMIT 0").description))
    db.executemany(f"INSERT INTO {table} VALUES ({places}) {on_conflict}", map(sealed, rows))


def replace(db: sqlite3.Connection, table: str, row: Row) -> None:
    """Write one row with its checksum, in the place of any that has its primary key."""
    db.execute(f"REPLACE INTO {table} VALUES ({'?, ' * len(row)}?)", sealed(row))


def last_id(db: sqlite3.Connection, table: str) -> int:
    return db.execute(f"SELECT coalesce(max(id), 0) FROM {table}").fetchone()[0]


def create_tables(db: sqlite3.Connection) -> None:
    for statement in SCHEMA.values():
        db.execute(statement)
    db.execute(f"PRAGMA user_version = {FORMAT}")


def new_sweep_id() -> str:
    return uuid.uuid4().hex


def config_columns(config: Mapping[str, Any]) -> tuple[str, str]:
    """A run's config as JSON and as YAML."""
    return dump(config), yaml.safe_dump(dict(config), sort_keys=False)


def config_from_yaml(text: str) -> dict[str, Any]:
    check_aliases(text, "a config in the ledger")  # a folder may come from anyone
    return yaml.safe_load(text)
