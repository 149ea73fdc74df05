"""The process that talks to MLflow for a ``Publisher``: when to publish, when to try again and when to end."""

import json
import os
import queue
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marginbench._outputs.mlflow import lifeline

if TYPE_CHECKING:
    from marginbench._outputs.mlflow.mirror import Mirror

# The final pass gives up after failing for this long without writing a run. It is enough for a server to restart.
_RETRY_SECONDS = 15.0
_RETRY_PAUSE_SECONDS = 0.5
_GRACE_SECONDS = 2.0  # to close the open runs once the driver has gone
_INTERVAL_SECONDS = 3.0  # the shortest wait between passes while the sweep runs
_LONGEST_BACKOFF_SECONDS = 60
_REST_PER_IDLE_SECOND = 20  # seconds of waiting per CPU second spent looking for work, which keeps that to 5% of a core
_REASON_LENGTH = 300


class DriverConnection:
    """The pipes to the driver, which is the process that runs the sweep: commands come in and events go out.

    When the driver closes its end or dies, this process exits within ``_GRACE_SECONDS``, whatever it is doing.
    """

    def __init__(self) -> None:
        self._input, self._output = lifeline.take(0), lifeline.take(1)
        self.settings: dict[str, str] = json.loads(self._input.readline())
        self.commands: queue.SimpleQueue[str] = queue.SimpleQueue()
        self.has_open_runs = False
        threading.Thread(target=self._listen, daemon=True).start()

    def tell(self, event: str, value: Any = True) -> None:
        with suppress(OSError):  # the driver has died, which _listen handles
            print(json.dumps({event: value}), file=self._output)

    def is_waiting(self) -> bool:
        """Whether the driver has sent a command that has not been handled yet."""
        return not self.commands.empty()

    def _listen(self) -> None:
        for line in self._input:
            self.commands.put(json.loads(line))
        self.commands.put("stop")
        if self.has_open_runs:
            time.sleep(_GRACE_SECONDS)
        os._exit(0)


def main() -> None:
    driver = DriverConnection()
    try:
        _publish(driver)
    except Exception as error:
        driver.tell("failed", _describe_error(error))
    os._exit(0)  # MLflow's exit hooks may wait for a server


def _publish(driver: DriverConnection) -> None:
    # Imported late: it takes seconds, and we must notice if the driver dies meanwhile.
    from marginbench._outputs.mlflow.mirror import Mirror

    settings = driver.settings
    mirror = Mirror(Path(settings["folder"]), settings["uri"], settings["experiment"], driver)
    with closing(mirror):
        command = _publish_periodically(mirror, driver)
        while command == "pause":
            driver.tell("paused")
            command = driver.commands.get()
        if command == "finish":
            _finish(mirror, driver)


def _publish_periodically(mirror: "Mirror", driver: DriverConnection) -> str:
    """Publish finished configurations now and then, until the driver sends a command."""
    rest = 0.0
    while True:
        with suppress(queue.Empty):
            return driver.commands.get(timeout=rest)
        try:
            rest = max(_INTERVAL_SECONDS, _REST_PER_IDLE_SECOND * mirror.publish_finished())
        except Exception:  # if the error persists, the final pass reports it
            mirror.clear_cache()
            rest = min(2 * rest + _INTERVAL_SECONDS, _LONGEST_BACKOFF_SECONDS)


def _finish(mirror: "Mirror", driver: DriverConnection) -> None:
    """Run the final pass, retrying after errors, and tell the driver how it ended."""
    from marginbench._outputs.mlflow.store import is_transient

    deadline, permanent_errors = time.monotonic() + _RETRY_SECONDS, 0
    while not driver.is_waiting():
        written = mirror.last_written
        try:
            mirror.clear_cache()
            driver.tell("done", mirror.publish_everything())
            return
        except Exception as error:
            if mirror.last_written > written:
                deadline, permanent_errors = mirror.last_written + _RETRY_SECONDS, 0
            # Retry even a permanent error once: another sweep, or a user deleting runs, may have caused it.
            permanent_errors += not is_transient(error)
            if permanent_errors > 1 or time.monotonic() > deadline:
                driver.tell("failed", _describe_error(error))
                return
        time.sleep(_RETRY_PAUSE_SECONDS)


def _describe_error(error: BaseException) -> str:
    """The error in one line, with no password. A library's message is cut short, and ours keep their advice."""
    from marginbench._config.tracking import redact
    from marginbench.tasks._common.errors import MarginbenchError

    if isinstance(error, MarginbenchError):
        return redact(str(error))
    cause: BaseException | None = error
    while cause is not None:
        # "Connection refused" says more than the layers of HTTP client around it.
        if isinstance(cause, ConnectionError | TimeoutError):
            error = cause
        cause = cause.__cause__ or cause.__context__
    return " ".join(redact(str(error) or type(error).__name__).split())[:_REASON_LENGTH]


if __name__ == "__main__":
    main()
