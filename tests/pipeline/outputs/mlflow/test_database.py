"""An older store of ours is backed up and upgraded. Any other that MLflow would have to migrate is left as it is."""

import re
import shlex
import shutil
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import NullPool, create_engine

from marginbench._config.tracking import Tracking, resolve_uri, sqlite_path
from marginbench._outputs.mlflow import database
from marginbench._outputs.mlflow.publisher import Publisher
from marginbench._outputs.mlflow.runs import RunWriter
from marginbench._outputs.mlflow.ui import serve
from marginbench.tasks._common.errors import InputError

MLFLOW_2_22 = "0584bdc529eb"  # the last migration of that release
OURS = f"""INSERT INTO experiments (experiment_id, name, artifact_location, lifecycle_stage)
    VALUES (0, 'Default', 'here', 'active'), (1, 'margins', 'file:///gone/mlflow.db-artifacts', 'active');
    INSERT INTO experiment_tags VALUES ('{database.BESIDE_TAG}', 'true', 1);"""


def initial_tables(path):
    """What MLflow creates before its first migration."""
    from mlflow.store.tracking.dbmodels.initial_models import Base

    Base.metadata.create_all(create_engine(f"sqlite:///{path}", poolclass=NullPool))
    return resolve_uri(f"sqlite:///{path}")


def execute(path, script):
    with closing(sqlite3.connect(path)) as store:
        store.executescript(script)


def dump(path):
    with closing(sqlite3.connect(path)) as store:
        return list(store.iterdump())


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    path = tmp_path_factory.mktemp("older") / "mlflow.db"
    command.upgrade(_get_alembic_config(initial_tables(path)), MLFLOW_2_22)
    return path


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "script", "cause"),
    [
        ("older", "", "older than"),
        ("older", f"{OURS} INSERT INTO experiments (name) VALUES ('theirs')", "older than"),
        ("older", f"{OURS} INSERT INTO runs (run_uuid, experiment_id) VALUES ('theirs', 0)", "older than"),
        ("initial", "INSERT INTO experiments VALUES (0, 'Default', 'here', 'active')", "older than"),
        ("current", "UPDATE alembic_version SET version_num = 'f00df00df00d'", "newer than"),
        ("empty", "CREATE TABLE patients (name)", "not MLflow's"),
        ("empty", "CREATE TABLE runs (distance)", "not MLflow's"),
        ("empty", "CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('a')", "not MLflow"),
    ],
)
def test_neither_publishing_nor_the_ui_changes_a_database(start, script, cause, older, new_store, tmp_path, free_port):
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
    with pytest.raises(InputError, match=cause):
        RunWriter(uri, "margins", print)
    with pytest.raises(InputError, match=cause):
        serve(uri, free_port)
    assert (path.read_bytes(), set(tmp_path.iterdir())) == before


@pytest.mark.slow
def test_an_upgrade_that_is_cut_short_changes_nothing_and_is_made_good(older, sweep, publish, new_view, tmp_path):
    (folder := tmp_path / "é 100%41").mkdir()
    execute(path := shutil.copy(older, folder / "mlflow.db"), OURS)
    path.chmod(0o600)
    uri, before, said = resolve_uri(f"sqlite:///{str(path).replace('%', '%25')}"), dump(path), []

    def half_a_migration(arguments, **_):
        execute(sqlite_path(arguments[-1]), "DROP TABLE runs")
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("mlflow.db.commands.main", half_a_migration)
        database.prepare(uri, print)
    assert dump(path) == before

    database.prepare(uri, said.append)
    (backup,) = folder.glob("mlflow.db.before-*")
    assert (dump(backup), backup.stat().st_mode, len(said)) == (before, path.stat().st_mode, 1)
    assert backup.name in said[0]
    publish(sweep.fill(1).folder, view := new_view(uri))
    assert view.children()["c0"].info.experiment_id == "1"
    assert not list(folder.glob("*.new*"))
