"""The embedded store: a SQLite file, with its artifacts in a folder beside it."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from filelock import FileLock, Timeout

from marginbench._config.tracking import with_path

# Marks the experiments whose artifacts move with the file. Others' experiments are never touched.
BESIDE_TAG = "marginbench.artifacts_beside_store"
_ARTIFACT_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


def artifact_folder(path: Path) -> Path:
    return path.with_name(f"{path.name}-artifacts")


def create(uri: str, path: Path, waiting: Callable[[], None]) -> None:
    """Make the database unless it exists, calling ``waiting`` while another process is making it.

    MLflow's migrations are not atomic: two at once crash, and one cut short leaves a file that never opens again. So
    they run under a lock, on a draft that is then renamed.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    while not (path.exists() and path.stat().st_size):
        try:
            with FileLock(f"{path}.lock", timeout=1):
                if not (path.exists() and path.stat().st_size):
                    _migrate(uri, path)
        except Timeout:
            waiting()


def _migrate(uri: str, path: Path) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    draft = path.with_name(f"{path.name}.new")
    for leftover in (draft, draft.with_name(f"{draft.name}-journal")):
        leftover.unlink(missing_ok=True)
    SqlAlchemyStore(with_path(uri, draft), artifact_folder(path).as_uri()).engine.dispose()
    draft.replace(path)


def follow_move(path: Path) -> None:
    """Point the store at the artifacts beside it, if it was moved or copied with them.

    MLflow records absolute paths and has no call that changes them.
    """
    here = artifact_folder(path)
    with closing(sqlite3.connect(path, timeout=10)) as database, database:
        locations = database.execute(
            "SELECT DISTINCT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id) "
            "WHERE key = ? AND artifact_location != ?",
            (BESIDE_TAG, here.as_uri()),
        ).fetchall()
        for (old,) in locations:
            if Path(url2pathname(urlsplit(old).path)).exists() and not here.exists():
                continue  # the file moved alone
            for table, column in _ARTIFACT_COLUMNS.items():
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                    {"old": old, "new": here.as_uri()},
                )
