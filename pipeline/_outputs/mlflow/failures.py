"""Why publishing failed: whether to try again, and the cause in one line with what to set."""

import re

from mlflow.exceptions import MlflowException
from requests import HTTPError
from sqlalchemy.exc import DBAPIError

from marginbench._config.secrets import redact
from marginbench.tasks._common.errors import MarginbenchError

_REASON_LENGTH = 300
_ADVICE_BY_STATUS = {
    401: "the server wants a valid user name and password (401): set MLFLOW_TRACKING_USERNAME and "
    "MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN",
    403: "the server refuses this (403). If the experiment is another user's, set tracking.experiment to a name of "
    "your own, or ask for the EDIT permission. Otherwise add the host in tracking.uri to the server's --allowed-hosts",
    404: "no server with MLflow 3 answers at this address (404): check the port and the path in tracking.uri",
    413: "the server or a proxy before it refuses an upload as too large (413): have its limit raised, such as "
    "nginx's client_max_body_size",
}


def is_final(error: Exception) -> bool:
    """Whether trying again cannot help, as it may with a server that is restarting or a database that is locked."""
    return isinstance(error, MarginbenchError) or _advice(error) is not None


def describe(error: Exception) -> str:
    """The error in one line, with no password. A library's message is cut short, and ours keep their advice."""
    if is_final(error):
        return _advice(error) or redact(str(error))
    # A database's own words, or "Connection refused", say more than the layers around them.
    cause: BaseException | None = error
    link = cause
    while link is not None:
        if isinstance(link, DBAPIError | ConnectionError | TimeoutError):
            cause = link.orig if isinstance(link, DBAPIError) else link
        link = link.__cause__ or link.__context__
    words = re.sub(r"<(style|script)\b.*?</\1>|<[!/]?\w+(\s[^<>]*)?>", " ", str(cause), flags=re.S)  # of an error page
    return " ".join(redact(words or type(cause).__name__).split())[:_REASON_LENGTH]


def _advice(error: Exception) -> str | None:
    if isinstance(error, HTTPError) and error.response is not None:  # from an upload
        return _ADVICE_BY_STATUS.get(error.response.status_code)
    if isinstance(error, MlflowException) and error.error_code != "RESOURCE_DOES_NOT_EXIST":
        return _ADVICE_BY_STATUS.get(error.get_http_status_code())
    return None
