"""MLflow's database: checking its schema, and keeping a SQLite file with its artifacts in a folder beside it.

This module and ``database_runs.py`` use MLflow's internals: its SQLAlchemy store, models and migrations, and its
registry of artifact repositories. They can change in any release, which is why pyproject.toml bounds MLflow's version.
Each function imports MLflow itself, because that takes seconds and the driver imports this module too.
"""

import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from filelock import FileLock, Timeout
from sqlalchemy import (
    URL,
    Connection,
    Engine,
    NullPool,
    Select,
    String,
    create_engine,
    func,
    inspect,
    make_url,
    select,
    update,
)
from sqlalchemy.exc import NoSuchModuleError

from marginbench._config.secrets import redact
from marginbench._config.tracking import sqlite_path, with_path
from marginbench.tasks._common.errors import InputError, MarginbenchError

if TYPE_CHECKING:
    from mlflow.store.artifact.artifact_repo import ArtifactRepository
    from sqlalchemy.orm import Session

# Marks the experiments whose artifacts move with the file. Experiments without it are never changed.
BESIDE_TAG = "marginbench.artifacts_beside_store"
_BUSY_SECONDS = 10  # how long to wait for another process that is writing to the file, or for a connection
_CREATION_SECONDS = 120  # how long to wait for another process that is creating the file, which takes it a few seconds
# The argument that limits how long a connection may take, by kind of database.
_TIMEOUT_ARGUMENTS = {"sqlite": "timeout", "postgresql": "connect_timeout", "mysql": "connect_timeout"}
# The package to install for a driver, where it has another name.
_DRIVER_PACKAGES = {"psycopg": "psycopg[binary]", "psycopg2": "psycopg2-binary", "mysqldb": "mysqlclient"}


class IncompatibleStoreError(InputError):
    """A database that the installed MLflow would have to change before it could use it."""


def artifact_folder(path: Path) -> Path:
    return path.with_name(f"{path.name}-artifacts")


def check_schema(uri: str) -> bool:
    """Refuse a database that has other tables than the installed MLflow's. Returns False if it has no store yet.

    Call this before MLflow opens the database. MLflow migrates any database that lacks one of its tables, and the
    MLflow that made it then cannot open it. This only reads.
    """
    from alembic.migration import MigrationContext
    from mlflow.store.tracking.dbmodels.initial_models import Base

    with _engine(uri).connect() as connection:
        revisions = set(MigrationContext.configure(connection).get_current_heads())
        tables = set(inspect(connection).get_table_names()) - {"alembic_version"}
        if not revisions and all(_is_unused_initial_table(connection, name) for name in tables):
            return False
    latest, known = _migrations()
    if revisions == latest:
        return True
    ours, name = version("mlflow"), sqlite_path(uri) or redact(uri)
    if not tables >= Base.metadata.tables.keys():
        cause, remedy = "its tables are not MLflow's", ""
    elif revisions <= known:
        upgrade = shlex.join([sys.executable, "-m", "mlflow", "db", "upgrade", redact(uri)])
        cause = f"it was made by an MLflow older than {ours}"
        remedy = f" Or back it up and upgrade it with `{upgrade}`; the older MLflow can then no longer open it."
    else:
        cause = f"it was made by an MLflow newer than {ours}"
        remedy = " Or install that version of MLflow beside marginbench."
    raise IncompatibleStoreError(
        f"cannot open {name} as an MLflow store, and left it unchanged: {cause}. To use another store, give "
        f"`tracking.uri=sqlite:///mlflow-{ours}.db` to `marginbench run` or `marginbench report FOLDER`, and then to "
        f"`marginbench ui`.{remedy}"
    )


def _engine(uri: str) -> Engine:
    """An engine whose connections have a deadline. Says what to install if the database's driver is missing."""
    url = make_url(uri)
    timeout = _TIMEOUT_ARGUMENTS.get(url.get_backend_name())
    try:
        driver = url.get_driver_name()
        # pg8000 has a name of its own for the limit.
        options = {timeout: _BUSY_SECONDS} if timeout and timeout not in url.query and driver != "pg8000" else {}
        return create_engine(url, poolclass=NullPool, connect_args=options)
    except ImportError as error:
        install = shlex.join([sys.executable, "-m", "pip", "install", _DRIVER_PACKAGES.get(driver, driver)])
        extra = ", or install marginbench with its extra `postgresql`" if driver == "psycopg" else ""
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"the database's driver is missing ({cause}): run `{install}`{extra}") from None
    except NoSuchModuleError:
        raise InputError(f"SQLAlchemy has no driver for {url.drivername}://; check tracking.uri") from None


@cache
def _migrations() -> tuple[set[str], set[str]]:
    """The installed MLflow's latest revisions of the schema, and all that it knows."""
    from alembic.script import ScriptDirectory
    from mlflow.store.db.utils import _get_alembic_config

    migrations = ScriptDirectory.from_config(_get_alembic_config(""))
    return set(migrations.get_heads()), {migration.revision for migration in migrations.walk_revisions()}


def _is_unused_initial_table(connection: Connection, name: str) -> bool:
    """Whether this is an empty table of those that MLflow creates before it migrates, as a killed creation leaves."""
    from mlflow.store.tracking.dbmodels.initial_models import Base

    table = Base.metadata.tables.get(name)
    columns = {column["name"] for column in inspect(connection).get_columns(name)}
    if table is None or not columns >= set(table.columns.keys()):
        return False
    return connection.execute(select(table).limit(1)).first() is None


def create(uri: str, path: Path, waiting: Callable[[], None]) -> None:
    """Create the database unless it exists, calling ``waiting`` while another process is creating it.

    MLflow's migrations are not atomic: two at once crash, and an interrupted one leaves a file that never opens again.
    So they run under a lock, on a temporary file that is then renamed.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + _CREATION_SECONDS
    while not (path.exists() and path.stat().st_size):
        try:
            with FileLock(f"{path}.lock", timeout=1):
                if not (path.exists() and path.stat().st_size):
                    _migrate(uri, path)
        except Timeout:
            if time.monotonic() > deadline:
                raise MarginbenchError(f"another process has been creating {path} for minutes; end it") from None
            waiting()


def _migrate(uri: str, path: Path) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    draft = path.with_name(f"{path.name}.new")
    for leftover in (draft, draft.with_name(f"{draft.name}-journal")):
        leftover.unlink(missing_ok=True)
    SqlAlchemyStore(with_path(uri, draft), artifact_folder(path).as_uri()).engine.dispose()
    draft.replace(path)


def follow_move(path: Path) -> None:
    """Point the store at the artifacts and the sweeps' folders beside it, if it was moved or copied with them.

    MLflow records absolute paths and has no public call that changes them. A store that has not moved is only read.
    """
    from mlflow.store.tracking.dbmodels.models import SqlExperiment, SqlExperimentTag, SqlTag

    here = artifact_folder(path)
    recorded_elsewhere: Select[Any] = (
        select(SqlExperiment.artifact_location)
        .join(SqlExperimentTag, SqlExperimentTag.experiment_id == SqlExperiment.experiment_id)
        .where(SqlExperimentTag.key == BESIDE_TAG, SqlExperiment.artifact_location != here.as_uri())
        .distinct()
    )
    with _transaction(path) as session:
        for old in session.scalars(recorded_elsewhere).all():
            there = Path(url2pathname(urlsplit(old).path))
            artifacts_stayed = there.exists() and not here.exists()
            if not artifacts_stayed:
                _relocate_artifacts(session, old, here.as_uri())
                of_sweeps: Select[Any] = select(SqlTag.run_uuid).where(SqlTag.key == "sweep_id")
                is_folder: Any = (SqlTag.key == "folder") & SqlTag.run_uuid.in_(of_sweeps)
                _relocate(session, SqlTag.value, str(there.parent), str(here.parent), is_folder, os.sep)


def _relocate_artifacts(session: "Session", old: str, new: str) -> None:
    """Replace the folder ``old`` by ``new`` in every artifact location that is that folder or lies under it."""
    from mlflow.store.model_registry.dbmodels.models import SqlModelVersion
    from mlflow.store.tracking.dbmodels.models import SqlExperiment, SqlLoggedModel, SqlRun

    columns: tuple[Any, ...] = (
        SqlExperiment.artifact_location,
        SqlRun.artifact_uri,
        SqlLoggedModel.artifact_location,
        SqlModelVersion.storage_location,
    )
    for location in columns:
        _relocate(session, location, old, new)


def _relocate(session: "Session", column: Any, old: str, new: str, where: Any = True, separator: str = "/") -> None:
    # Not startswith(), which ignores case in SQLite.
    is_inside = func.substr(column + separator, 1, len(old) + 1) == old + separator
    moved = new + func.substr(column, len(old) + 1, type_=String)
    change = update(column.class_).where(is_inside, where).values({column: moved})
    session.execute(change, execution_options={"synchronize_session": False})


def latest_experiment(path: Path) -> str | None:
    """The id of the experiment whose run ended last, or None if the store has no runs. Deleted runs do not count."""
    from mlflow.store.tracking.dbmodels.models import SqlRun

    active: Select[Any] = select(SqlRun.experiment_id).where(SqlRun.lifecycle_stage == "active")
    with _transaction(path) as session:
        found = session.scalar(active.order_by(SqlRun.end_time.desc()).limit(1))
    return None if found is None else str(found)


@contextmanager
def _transaction(path: Path) -> Iterator["Session"]:
    """A session for MLflow's models. Its queries raise ``DBAPIError`` if the file is not an MLflow store.

    It does not come from a ``SqlAlchemyStore``, since opening one adds MLflow's tables to any file that lacks them.
    """
    from sqlalchemy.orm import Session

    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, poolclass=NullPool, connect_args={"timeout": _BUSY_SECONDS})
    with Session(engine) as session, session.begin():
        yield session


def artifact_repository(location: str, tracking_uri: str) -> "ArtifactRepository":
    """The files at a run's artifact location, in a store of any kind. MLflow's client cannot delete a file."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(location, tracking_uri=tracking_uri)
