"""The config's ``tracking``: which MLflow store is meant."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sqlalchemy.engine import make_url
from sqlalchemy.exc import ArgumentError

from marginbench._config.secrets import redact
from marginbench.tasks._common.checks import flag, optional, text
from marginbench.tasks._common.errors import InputError

_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_ALLOWED = "use sqlite:///FILE, http(s)://HOST:PORT, or a postgresql, mysql or mssql URI"


@dataclass(frozen=True, repr=False)
class Tracking:
    """Where to publish. ``uri`` comes from ``resolve_uri``."""

    uri: str
    experiment: str

    def __post_init__(self) -> None:
        if not self.experiment.strip() or len(self.experiment) > 256:
            raise InputError("tracking.experiment must be a name of 1 to 256 characters")

    def __repr__(self) -> str:
        return f"experiment {self.experiment!r} at {sqlite_path(self.uri) or redact(self.uri)}"


def parse_tracking(data: Mapping[str, Any]) -> Tracking | None:
    if not flag("tracking.enabled", data["enabled"]):
        return None
    uri = resolve_uri(optional(text)("tracking.uri", data["uri"]))
    return Tracking(uri=uri, experiment=text("tracking.experiment", data["experiment"]))


def resolve_uri(uri: str | None) -> str:
    """The store to use: ``uri``, else MLFLOW_TRACKING_URI, else ``mlflow.db`` in the working folder.

    A SQLite path comes back absolute. Nothing is created or contacted.
    """
    source = "tracking.uri" if uri else "MLFLOW_TRACKING_URI"
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
    scheme = _scheme(uri)
    if scheme != "sqlite" and re.search(r'[\s"<>].*@', uri, re.S):
        raise InputError(f"{source}: percent-encode spaces, quotes and angle brackets in the user name and password")
    try:
        if scheme == "sqlite":
            return _absolute(uri)
        if is_database(uri):
            make_url(uri)
        elif is_server(uri):
            _check_server(uri)
        elif scheme == "file" or ("://" not in uri and uri != "databricks"):
            raise InputError("MLflow no longer takes a folder as its store")
        elif scheme not in {"databricks", *entry_points(group="mlflow.tracking_store").names}:
            raise InputError(f"MLflow has no store of the kind {scheme!r}")
    except (ValueError, ArgumentError) as error:
        # The parsers' own messages quote parts of the URI, which may be parts of the password.
        reason = error if isinstance(error, InputError) else "it is malformed"
        raise InputError(f"{source} {redact(uri)!r} cannot be used: {reason}; {_ALLOWED}") from None
    return uri


def is_server(uri: str) -> bool:
    return _scheme(uri) in ("http", "https")


def is_database(uri: str) -> bool:
    return _scheme(uri) in _DATABASES


def sqlite_path(uri: str) -> Path | None:
    """The file of a SQLite store, and None for any other store."""
    return Path(make_url(uri).database or "") if _scheme(uri) == "sqlite" else None


def with_path(uri: str, path: Path) -> str:
    """A SQLite URI with another file."""
    return make_url(uri).set(database=path.as_posix()).render_as_string()


def _scheme(uri: str) -> str:
    return re.split("[+:]", uri, maxsplit=1)[0]


def _absolute(uri: str) -> str:
    url = make_url(uri)
    if url.host or url.database in (None, "", ":memory:"):
        raise InputError("it names no file (mind the three slashes)")
    path = Path(os.path.abspath(os.path.expanduser(url.database)))
    if path.is_dir():
        raise InputError(f"{path} is a folder")
    return with_path(uri, path)


def _check_server(uri: str) -> None:
    parts = urlsplit(uri)
    if not parts.hostname or parts.port == 0:
        raise InputError("it names no server")
