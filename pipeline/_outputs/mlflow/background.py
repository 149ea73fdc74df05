"""The process that talks to MLflow for a ``Publisher``: when to publish, when to try again and when to end."""

import gc
import json
import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy.exc import DBAPIError

from marginbench._outputs.mlflow.mirror import Mirror
from marginbench.tasks._common.errors import MarginbenchError
from marginbench.tasks._common.garbage import SELDOM
from marginbench.tasks._common.secrets import redact

# The final pass gives up after failing for this long without progress. It is enough for a server to restart.
_RETRY_SECONDS = 15.0
_GRACE_SECONDS = 2.0  # to close the sweep's run once the driver has gone
_INTERVAL_SECONDS = 3.0  # the shortest wait between two passes
_REST_PER_READING_SECOND = 20  # each pass reads the whole ledger and all its runs, and this keeps that to 5% of a core
_REASON_LENGTH = 300


def main() -> None:
    """Publish in a thread, and exit when the driver closes our input or dies."""
    # Private copies: libraries print, and on Windows loading a DLL hangs while a thread reads standard input.
    commands, events = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    with open(os.devnull, "r+b") as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(nothing.fileno(), 1)
    gc.freeze()  # spares the collector a million imported objects
    gc.set_threshold(SELDOM)
    gc.enable()

    def tell(event: str, value: Any) -> None:
        with suppress(OSError):  # the driver has died
            print(json.dumps({event: value}), file=events)

    folder, uri, experiment = json.loads(commands.readline())
    finishing = threading.Event()
    mirror = Mirror(Path(folder), uri, experiment, tell)
    threading.Thread(target=_publish, args=(mirror, finishing, tell)).start()
    try:
        for _ in commands:
            finishing.set()
        threading.Timer(_GRACE_SECONDS, os._exit, [0]).start()
        mirror.close()
    finally:
        os._exit(0)  # the other thread or MLflow's exit hooks may be waiting for a server


def _publish(mirror: Mirror, finishing: threading.Event, tell: Callable[[str, Any], None]) -> None:
    """Publish finished configurations now and then. Once asked to finish, publish everything, and tell how it went."""
    rest, failures = 0.0, 0
    while not finishing.wait(rest):
        try:
            mirror.publish_finished(should_stop=finishing.is_set)
        except Exception as error:  # if it persists, the final pass reports it
            if (failures := failures + 1) == 2:  # one may be another sweep's doing, or a user's who deletes runs
                tell("refused", describe(error))
        rest = _INTERVAL_SECONDS + _REST_PER_READING_SECOND * mirror.reading_seconds
    started = time.monotonic()
    while True:
        try:
            return tell("done", mirror.publish_everything())
        except Exception as error:
            stalled_seconds = time.monotonic() - max(started, mirror.last_written)
            if isinstance(error, MarginbenchError) or stalled_seconds > _RETRY_SECONDS:
                return tell("failed", describe(error))
        time.sleep(_INTERVAL_SECONDS)


def describe(error: Exception) -> str:
    """The error in one line, with no password. A library's message is cut short, and ours keep their advice."""
    if isinstance(error, MarginbenchError):
        return redact(str(error)).rstrip(".")
    # A database's own words, or "Connection refused", say more than the layers around them.
    cause: BaseException | None = error
    link = cause
    while link is not None:
        if isinstance(link, DBAPIError | ConnectionError | TimeoutError):
            cause = link.orig if isinstance(link, DBAPIError) else link
        link = link.__cause__ or link.__context__
    words = re.sub(r"<(style|script)\b.*?</\1>|<[!/]?\w+(\s[^<>]*)?>", " ", str(cause), flags=re.S)  # of an error page
    return " ".join(redact(words or type(cause).__name__).split())[:_REASON_LENGTH].rstrip(".")
