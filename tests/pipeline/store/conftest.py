import sqlite3
from contextlib import closing
from pathlib import Path

import pytest


@pytest.fixture
def old_folder(tmp_path):
    """A folder with the ledger of a real sweep, in format 1. It has 12 results, of which 4 are in the tables."""
    (folder := tmp_path / "old").mkdir()
    with closing(sqlite3.connect(folder / "ledger.sqlite")) as db:
        db.executescript(Path(__file__).with_name("ledger_format_1.sql").read_text())
    return folder
