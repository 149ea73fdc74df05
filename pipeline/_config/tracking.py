"""The config's ``tracking``: which MLflow store is meant."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from marginbench.tasks._common.checks import flag, optional, text
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.secrets import redact

_ALLOWED = "use sqlite:///FILE, postgresql://HOST/NAME, or an MLflow server's http(s)://HOST:PORT"
# SQLAlchemy is slow to import, and a URI such as this needs none of its quoting.
_PLAIN_SQLITE = re.compile(r"sqlite:///([\w./-]+)", re.ASCII)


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
        if scheme == "postgresql":
            _url(uri)
        elif not is_server(uri):
            raise InputError("marginbench does not publish to this kind of store")
        elif not urlsplit(uri).hostname or urlsplit(uri).port == 0:
            raise InputError("it names no server")
    except ValueError as error:
        # The parsers' own messages quote parts of the URI, which may be parts of the password.
        reason = error if isinstance(error, InputError) else "it is malformed"
        raise InputError(f"{source} {redact(uri)!r} cannot be used: {reason}; {_ALLOWED}") from None
    return uri


def is_server(uri: str) -> bool:
    return _scheme(uri) in ("http", "https")


def sqlite_path(uri: str) -> Path | None:
    """The file of a SQLite store, and None for any other store."""
    if plain := _PLAIN_SQLITE.fullmatch(uri):
        return Path(plain[1])
    return Path(_url(uri).database or "") if _scheme(uri) == "sqlite" else None


def artifact_folder(path: Path) -> Path:
    """Where our experiments in a SQLite store keep their files."""
    return path.with_name(f"{path.name}-artifacts")


def with_path(uri: str, path: Path) -> str:
    """A SQLite URI with another file."""
    if _PLAIN_SQLITE.fullmatch(uri) and _PLAIN_SQLITE.fullmatch(plain := f"sqlite:///{path.as_posix()}"):
        return plain
    return _url(uri).set(database=path.as_posix()).render_as_string()


def _url(uri: str) -> Any:
    import sqlalchemy

    try:
        return sqlalchemy.make_url(uri)
    except sqlalchemy.exc.ArgumentError:
        raise ValueError from None


def _scheme(uri: str) -> str:
    return re.split("[+:]", uri, maxsplit=1)[0]


def _absolute(uri: str) -> str:
    if not _PLAIN_SQLITE.fullmatch(uri) and ((url := _url(uri)).host or url.database in (None, "", ":memory:")):
        raise InputError("it names no file (mind the three slashes)")
    path = Path(os.path.abspath(os.path.expanduser(sqlite_path(uri) or "")))
    if path.is_dir():
        raise InputError(f"{path} is a folder")
    return with_path(uri, path)
