"""Why publishing failed: whether to try again, and the cause in one line with what to set."""

import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import TypeVar

from mlflow.exceptions import MlflowException
from requests import HTTPError
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError

from marginbench._config.secrets import redact
from marginbench._config.tracking import is_server
from marginbench.tasks._common.errors import MarginbenchError

_REASON_LENGTH = 300
# Drivers raise one class of error for a database that is down and for one that says no, and give a failed connection
# no code. These are the words of PostgreSQL, MySQL, SQL Server and SQLite for the second kind.
_DATABASE_REFUSAL = re.compile(
    "password|authentication|pg_hba|does not exist|not permitted|permission denied|access denied|unknown database"
    "|login failed|readonly",
    re.I,
)
_SIGN_IN = "set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN"
_ADVICE: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: f"the server wants a valid user name and password (401): {_SIGN_IN}",
    HTTPStatus.FORBIDDEN: "the server does not let this user write to the experiment (403), which belongs to whoever "
    "created it: set tracking.experiment to a name of your own, or ask its owner for the EDIT permission",
    HTTPStatus.NOT_FOUND: "no MLflow server answers at this address (404): check the port and the path in tracking.uri",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "the runs are published, but the server or a proxy before it refuses a file "
    "as too large (413): have its limit raised, such as nginx's client_max_body_size",
}
_UNKNOWN_HOST = (
    "the server refuses the host name in tracking.uri (403): use another of its names, or add this one to the "
    "server's --allowed-hosts"
)
_Error = TypeVar("_Error", bound=BaseException)


def is_transient(error: Exception) -> bool:
    """Whether trying again may help, as with a server that is restarting or a database that is locked."""
    if database := _cause(error, DBAPIError):
        is_operational = isinstance(database, OperationalError | InterfaceError)
        return is_operational and not _DATABASE_REFUSAL.search(str(database.orig))
    if status := _http_status(error):
        return status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS
    return isinstance(error, OSError) and not isinstance(error, PermissionError | NotADirectoryError | FileExistsError)


def timed_out(error: Exception) -> bool:
    return _cause(error, TimeoutError) is not None


def is_missing_endpoint(error: Exception) -> bool:
    """Whether the server does not know the request at all, as opposed to the run or model that it names."""
    if isinstance(error, MlflowException):
        return error.error_code in ("ENDPOINT_NOT_FOUND", "NOT_FOUND")
    return False


def describe(error: Exception, uri: str) -> str:
    """The error in one line, with no password. A library's message is cut short, and ours keep their advice."""
    if isinstance(error, MarginbenchError):
        return redact(str(error))
    if is_server(uri) and (advice := _server_advice(error)):
        return advice
    # The driver's own words, or "Connection refused", say more than the layers around them.
    database = _cause(error, DBAPIError)
    cause = database.orig if database else _cause(error, ConnectionError) or _cause(error, TimeoutError) or error
    words = re.sub(r"<(style|script)\b.*?</\1>|<[!/]?\w+(\s[^<>]*)?>", " ", str(cause), flags=re.S)  # of an error page
    return " ".join(redact(words or type(cause).__name__).split())[:_REASON_LENGTH]


def _server_advice(error: Exception) -> str | None:
    status = _http_status(error)
    if status == HTTPStatus.FORBIDDEN and "Host header" in str(error):
        return _UNKNOWN_HOST
    if status is None or (status == HTTPStatus.NOT_FOUND and not is_missing_endpoint(error)):
        return None
    return _ADVICE.get(status)


def _http_status(error: Exception) -> int | None:
    if (refused := _cause(error, HTTPError)) and refused.response is not None:  # from an artifact store
        return refused.response.status_code
    return error.get_http_status_code() if isinstance(error, MlflowException) else None


def _cause(error: BaseException, kind: type[_Error]) -> _Error | None:
    """The innermost error of this kind among those that led to ``error``."""
    return next((cause for cause in reversed(list(_chain(error))) if isinstance(cause, kind)), None)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
