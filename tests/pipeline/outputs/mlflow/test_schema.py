"""A database that the installed MLflow would have to migrate is left as it is."""

import re
import shlex
import shutil
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import NullPool, create_engine

from marginbench._config.tracking import Tracking, resolve_uri, sqlite_path
from marginbench._outputs.mlflow import ui
from marginbench._outputs.mlflow.database import IncompatibleStoreError, check_schema
from marginbench._outputs.mlflow.publisher import Publisher

MLFLOW_2_22 = "0584bdc529eb"  # the last migration of that release


def initial_tables(path):
    """What MLflow creates before its first migration."""
    from mlflow.store.tracking.dbmodels.initial_models import Base

    Base.metadata.create_all(create_engine(f"sqlite:///{path}", poolclass=NullPool))
    return resolve_uri(f"sqlite:///{path}")


def execute(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    path = tmp_path_factory.mktemp("older") / "mlflow.db"
    command.upgrade(_get_alembic_config(initial_tables(path)), MLFLOW_2_22)
    return path


def test_an_older_store_is_left_alone_and_the_advice_works(older, sweep, helpers, new_view, start_mlflow, tmp_path):
    path = shutil.copy(older, tmp_path / "my runs.db")
    tracking = Tracking(resolve_uri(f"sqlite:///{path}"), "margins")
    with Publisher(sweep.fill(1).folder, tracking) as publisher:
        refused = publisher.finish()
    assert (refused.ok, path.read_bytes()) == (False, older.read_bytes())
    assert "made by an MLflow older than" in refused.message
    assert "tracking.uri=sqlite:///" in refused.message

    _, *module, db, upgrade, uri = shlex.split(re.search(r"upgrade it with `(.*?)`", refused.message)[1])
    assert module == ["-m", "mlflow"]
    assert start_mlflow("from mlflow.cli import cli; cli()", db, upgrade, uri).wait() == 0
    with Publisher(sweep.folder, tracking) as publisher:
        assert publisher.finish().ok
    assert set(new_view(tracking.uri).children()) == {"c0"}


@pytest.mark.parametrize(
    ("start", "script", "cause"),
    [
        ("older", "", "older than"),
        ("initial", "INSERT INTO experiments VALUES (0, 'Default', 'here', 'active')", "older than"),
        ("current", "UPDATE alembic_version SET version_num = 'f00df00df00d'", "newer than"),
        ("empty", "CREATE TABLE patients (name)", "not MLflow's"),
        ("empty", "CREATE TABLE runs (distance)", "not MLflow's"),
        ("empty", "CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('a')", "not MLflow"),
    ],
)
def test_neither_publishing_nor_the_ui_changes_a_database(start, script, cause, older, new_store, tmp_path):
    from marginbench._outputs.mlflow.store import Store

    path = tmp_path / "mlflow.db"
    makers = {
        "older": lambda: shutil.copy(older, path),
        "initial": lambda: initial_tables(path),
        "current": lambda: new_store(tmp_path),
        "empty": path.touch,
    }
    makers[start]()
    execute(path, script)
    uri, before = resolve_uri(f"sqlite:///{path}"), (path.read_bytes(), set(tmp_path.iterdir()))
    with pytest.raises(IncompatibleStoreError, match=cause):
        Store(uri, "margins", lambda: None)
    assert cause in ui._open_store(uri)["refusal"]
    assert (path.read_bytes(), set(tmp_path.iterdir())) == before


def test_a_creation_that_was_killed_counts_as_an_empty_database(tmp_path):
    uri = initial_tables(tmp_path / "mlflow.db")
    execute(sqlite_path(uri), "DROP TABLE metrics")
    assert check_schema(uri) is False
    assert "it is empty" in ui._open_store(uri)["refusal"]
