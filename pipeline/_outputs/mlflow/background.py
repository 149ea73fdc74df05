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

PATIENCE_SECONDS = 15.0  # of failures without a run written: long enough for a server to restart
_GRACE_SECONDS = 2.0
_INTERVAL_SECONDS = 3.0
_REST_PER_IDLE_SECOND = 20  # looking for work takes at most a twentieth of a core
_REASON_LENGTH = 300


class Driver:
    """The line to the driver. Once the driver lets go, this process ends within the grace, whatever it is doing."""

    def __init__(self) -> None:
        self._input, self._output = lifeline.take(0), lifeline.take(1)
        self.settings: dict[str, str] = json.loads(self._input.readline())
        self.commands: queue.SimpleQueue[str] = queue.SimpleQueue()
        self.has_open_runs = False
        threading.Thread(target=self._listen, daemon=True).start()

    def tell(self, event: str, value: Any = True) -> None:
        with suppress(OSError):  # it has died, which _listen handles
            print(json.dumps({event: value}), file=self._output)

    def is_waiting(self) -> bool:
        return not self.commands.empty()

    def _listen(self) -> None:
        for line in self._input:
            self.commands.put(json.loads(line))
        self.commands.put("stop")
        if self.has_open_runs:
            time.sleep(_GRACE_SECONDS)
        os._exit(0)


def main() -> None:
    driver = Driver()
    try:
        _publish(driver)
    except Exception as error:
        driver.tell("failed", _reason(error))
    os._exit(0)  # MLflow's exit hooks may wait for a server


def _publish(driver: Driver) -> None:
    # Imported late: it takes seconds, during which the driver must already be watched.
    from marginbench._outputs.mlflow.mirror import Mirror

    settings = driver.settings
    mirror = Mirror(Path(settings["folder"]), settings["uri"], settings["experiment"], driver)
    with closing(mirror):
        command = _follow(mirror, driver)
        while command == "pause":
            driver.tell("paused")
            command = driver.commands.get()
        if command == "finish":
            _finish(mirror, driver)


def _follow(mirror: "Mirror", driver: Driver) -> str:
    """Publish finished configurations now and then, until the driver sends a command."""
    rest = 0.0
    while True:
        with suppress(queue.Empty):
            return driver.commands.get(timeout=rest)
        try:
            rest = max(_INTERVAL_SECONDS, _REST_PER_IDLE_SECOND * mirror.publish_finished())
        except Exception:  # the final pass meets it again, if it lasts, and reports it
            mirror.forget()
            rest = min(2 * rest + _INTERVAL_SECONDS, 60)


def _finish(mirror: "Mirror", driver: Driver) -> None:
    from marginbench._outputs.mlflow.store import is_passing

    deadline, refusals = time.monotonic() + PATIENCE_SECONDS, 0
    while not driver.is_waiting():
        written = mirror.last_written
        try:
            mirror.forget()
            driver.tell("done", mirror.publish_everything())
            return
        except Exception as error:
            if mirror.last_written > written:
                deadline, refusals = mirror.last_written + PATIENCE_SECONDS, 0
            # One refusal may be a race, with another sweep or with a user who is deleting runs.
            refusals += not is_passing(error)
            if refusals > 1 or time.monotonic() > deadline:
                driver.tell("failed", _reason(error))
                return
        time.sleep(0.5)


def _reason(error: BaseException) -> str:
    """The error in one short line, with no password."""
    from marginbench._config.tracking import redact

    cause: BaseException | None = error
    while cause is not None:
        # "Connection refused" says more than the layers of HTTP client around it.
        if isinstance(cause, ConnectionError | TimeoutError):
            error = cause
        cause = cause.__cause__ or cause.__context__
    return " ".join(redact(str(error) or type(error).__name__).split())[:_REASON_LENGTH]


if __name__ == "__main__":
    main()
