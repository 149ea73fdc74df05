"""What MLflow's client cannot do for a database: checking its schema, upgrading it safely, and following a move.

The client migrates any database that lacks one of its tables, and the MLflow that made it then cannot open it. So
``prepare`` looks first. It relies on the place of MLflow's migrations and on the names of a few of its columns.
"""

import gc
import os
import shlex
import shutil
import sqlite3
import sys
from collections.abc import Callable
from contextlib import closing
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import mlflow.db
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from sqlalchemy import NullPool, create_engine, inspect
from sqlalchemy.exc import DBAPIError, NoSuchModuleError

from marginbench._config.tracking import artifact_folder, sqlite_path, with_path
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.secrets import redact

# Marks the experiments that we created in a SQLite file. Their artifacts lie beside it, and move with it.
BESIDE_TAG = "marginbench.artifacts_beside_store"
_OUR_EXPERIMENTS = f"SELECT experiment_id FROM experiment_tags WHERE key = '{BESIDE_TAG}'"
_BASIC_TABLES = {"experiments", "runs", "metrics", "params", "tags"}  # every MLflow has these
_ARTIFACT_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}
_BUSY_SECONDS = 20  # how long to wait for another process that is writing to the file, as MLflow does
_LOCK_SECONDS = 300  # and for one that is creating or upgrading it


def prepare(uri: str, say: Callable[[str], None], *, create: bool = True) -> None:
    """Make a database ready for the installed MLflow, or refuse it and leave it unchanged.

    An empty one is created, and an older SQLite file that holds only our experiments is backed up and upgraded.
    """
    path = sqlite_path(uri)
    name = path or redact(uri)
    try:
        state = _state(uri)
        if state == "empty" and not create:
            raise InputError(f"there is no MLflow store at {name}; `marginbench report FOLDER` makes one")
        if state in ("empty", "current") or (state == "older" and path and _is_only_ours(path)):
            if path and state != "current":
                _migrate(uri, path, say)
            if path:
                _follow_move(path)
            return
        cause = _why_refused(uri, state)
    except (DBAPIError, sqlite3.Error) as error:
        cause = " ".join(redact(str(getattr(error, "orig", error))).split())
    except (ImportError, NoSuchModuleError) as error:
        cause = f"the database's driver is missing ({error}). Install marginbench with its extra `postgresql`"
    raise InputError(f"cannot open {name} as an MLflow store: {cause}")


def _why_refused(uri: str, state: str) -> str:
    installed = version("mlflow")
    upgrade = shlex.join([sys.executable, "-m", "mlflow", "db", "upgrade", redact(uri)])
    cause, remedy = {
        "foreign": ("its tables are not MLflow's", ""),
        "newer": (f"it was made by an MLflow newer than {installed}", " Or install that MLflow beside marginbench."),
        "older": (
            f"it was made by an MLflow older than {installed}, and others may use it",
            f" Or back it up and upgrade it with `{upgrade}`; the older MLflow can then no longer open it.",
        ),
    }[state]
    another = f"give `tracking.uri=sqlite:///mlflow-{installed}.db` to `run` or `report FOLDER`, and then to `ui`"
    return f"{cause}. It is unchanged. To use another store, {another}.{remedy}"


def _state(uri: str) -> str:
    """What a database holds: "empty", "foreign", or an "older", "current" or "newer" schema. This only reads."""
    if (path := sqlite_path(uri)) and not path.exists():
        return "empty"
    waiting = {"timeout": _BUSY_SECONDS} if path else {}
    with create_engine(uri, poolclass=NullPool, connect_args=waiting).connect() as connection:
        revisions = set(MigrationContext.configure(connection).get_current_heads())
        tables = set(inspect(connection).get_table_names()) - {"alembic_version"}
    if not tables >= _BASIC_TABLES:
        return "foreign" if tables or revisions else "empty"
    if revisions == set(_migrations().get_heads()):
        return "current"
    return "older" if revisions <= {migration.revision for migration in _migrations().walk_revisions()} else "newer"


@cache
def _migrations() -> ScriptDirectory:
    return ScriptDirectory(str(files("mlflow.store.db_migrations")))


def _is_only_ours(path: Path) -> bool:
    """Whether we created every experiment in the file, apart from MLflow's default one if that has no runs."""
    others = f"""SELECT 1 FROM experiments WHERE experiment_id NOT IN ({_OUR_EXPERIMENTS})
        AND (experiment_id != 0 OR EXISTS (SELECT 1 FROM runs WHERE experiment_id = 0))"""
    with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS)) as store:
        has_tags = store.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiment_tags'").fetchone()
        return bool(has_tags and store.execute(_OUR_EXPERIMENTS).fetchone() and not store.execute(others).fetchone())


def _migrate(uri: str, path: Path, say: Callable[[str], None]) -> None:
    """Create or upgrade a SQLite file by ``mlflow db upgrade``.

    MLflow's migrations are not atomic: two at once crash, and an interrupted one leaves a file that never opens again.
    So they run under a lock, on a draft that is then copied in one transaction.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, backup = (path.with_name(f"{path.name}.{ending}") for ending in ("new", f"before-{version('mlflow')}"))
    with FileLock(f"{path}.lock", timeout=_LOCK_SECONDS):
        if (state := _state(uri)) == "current":  # another process was quicker
            return
        for leftover in (draft, Path(f"{draft}-journal")):
            leftover.unlink(missing_ok=True)
        if state == "older":
            _copy(path, backup)
            say(f"MLflow: upgrading {path} for MLflow {version('mlflow')}. An older one can still open {backup.name}.")
            _copy(path, draft)
        mlflow.db.commands.main(["upgrade", with_path(uri, draft)], standalone_mode=False)
        gc.collect()  # closes the command's connection, since Windows cannot delete an open file
        _copy(draft, path)
        draft.unlink()


def _copy(source: Path, target: Path) -> None:
    if not target.exists():
        target.touch()
        shutil.copymode(source, target)
    with closing(sqlite3.connect(source)) as reading, closing(sqlite3.connect(target)) as writing:
        reading.backup(writing)


def _follow_move(path: Path) -> None:
    """Point the store at the artifacts and the sweeps' folders beside it, if it was moved or copied with them.

    MLflow records absolute paths, and has no call that changes them. A store that has not moved is only read.
    """
    here = artifact_folder(path)
    recorded = f"SELECT DISTINCT artifact_location FROM experiments WHERE experiment_id IN ({_OUR_EXPERIMENTS})"
    of_sweeps = "key = 'folder' AND run_uuid IN (SELECT run_uuid FROM tags WHERE key = 'sweep_id')"
    with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS)) as store, store:

        def relocate(table: str, column: str, old: str, new: str, separator: str = "/", where: str = "true") -> None:
            store.execute(
                f"""UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1)
                WHERE {where} AND substr({column} || :separator, 1, length(:old) + 1) = :old || :separator""",
                {"old": old, "new": new, "separator": separator},
            )

        for (location,) in store.execute(recorded).fetchall():
            there = Path(url2pathname(urlsplit(location).path))
            artifacts_stayed = there.exists() and not here.exists()
            if there != here and not artifacts_stayed:
                for table, column in _ARTIFACT_COLUMNS.items():
                    relocate(table, column, location, here.as_uri())
                relocate("tags", "value", str(there.parent), str(here.parent), os.sep, of_sweeps)
