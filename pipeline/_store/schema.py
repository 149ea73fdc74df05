"""The ledger's file: its name, its format and tables, and how a new one is written."""

import json
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

FILE = "ledger.sqlite"
FORMAT = 1
BUSY_SECONDS = 120  # how long to wait for another process's transaction, which on NFS can be slow

# Each table and index by name, in the order of their creation.
SCHEMA = {
    "sweep": "CREATE TABLE sweep (id TEXT NOT NULL)",
    # The config is kept as YAML too, for rerunning: JSON turns the keys of a user's arguments into text.
    "runs": "CREATE TABLE runs (id INTEGER PRIMARY KEY, config TEXT NOT NULL, yaml TEXT NOT NULL, "
    "environment TEXT NOT NULL)",
    "datasets": "CREATE TABLE datasets (name TEXT PRIMARY KEY, description TEXT NOT NULL)",
    "configurations": """CREATE TABLE configurations (id TEXT PRIMARY KEY, run INTEGER NOT NULL, labels TEXT NOT NULL,
        content TEXT NOT NULL, entries TEXT NOT NULL, kernel_names TEXT NOT NULL)""",
    "cells": """CREATE TABLE cells (configuration TEXT NOT NULL, repeat INTEGER NOT NULL, fold INTEGER NOT NULL, \
key TEXT,
        selected TEXT, note TEXT, PRIMARY KEY (configuration, repeat, fold)) WITHOUT ROWID""",
    "results": "CREATE TABLE results (id INTEGER PRIMARY KEY, key TEXT NOT NULL, record TEXT NOT NULL)",
    "results_by_key": "CREATE INDEX results_by_key ON results (key)",
}
_as_json = json.JSONEncoder(separators=(",", ":")).encode
UNANSWERED = "NOT EXISTS (SELECT 1 FROM results WHERE results.key = cells.key)"


def dump(value: object) -> str:
    """A value as the JSON text that the tables hold."""
    return _as_json(value)


def new_sweep_id() -> str:
    return uuid.uuid4().hex


def create_tables(db: sqlite3.Connection) -> None:
    for statement in SCHEMA.values():
        db.execute(statement)
    db.execute(f"PRAGMA user_version = {FORMAT}")


@contextmanager
def new_ledger(path: Path) -> Iterator[sqlite3.Connection]:
    """Write a ledger at a temporary path, in one transaction. It is on the disk when the block ends."""
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path, isolation_level=None)) as db, db:
        db.execute("PRAGMA journal_mode = MEMORY")  # an unfinished file is discarded whole
        db.execute("BEGIN")
        create_tables(db)
        db.execute("INSERT INTO sweep VALUES (?)", (new_sweep_id(),))
        yield db


def journal_of(path: Path) -> Path:
    """SQLite's rollback journal. Remove it before a new file takes this path, or SQLite applies it to that file."""
    return path.with_name(f"{path.name}-journal")
