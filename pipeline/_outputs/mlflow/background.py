"""The process that talks to MLflow for a ``Publisher``: when to publish, when to try again and when to end."""

import gc
import json
import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from marginbench._outputs.mlflow.mirror import Mirror

# The final pass gives up after failing for this long without progress. It is enough for a server to restart.
_RETRY_SECONDS = 15.0
_GRACE_SECONDS = 2.0  # to close the sweep's run once the driver has gone
_INTERVAL_SECONDS = 3.0  # the shortest wait between two passes
_LONGEST_BACKOFF_SECONDS = 60
_REST_PER_READING_SECOND = 20  # each pass reads the whole ledger, and this keeps that to 5% of a core


class DriverConnection:
    """The pipes to the driver, which is the process that runs the sweep: commands come in and events go out.

    When the driver closes its end or dies, ``on_exit`` gets ``_GRACE_SECONDS``, and then this process exits.
    """

    def __init__(self) -> None:
        # Private copies: libraries print, and on Windows loading a DLL hangs while a thread reads standard input.
        self._input, self._output = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
        with open(os.devnull, "r+b") as nothing:
            os.dup2(nothing.fileno(), 0)
            os.dup2(nothing.fileno(), 1)
        self.settings: dict[str, str] = json.loads(self._input.readline())
        self.commands: queue.SimpleQueue[str] = queue.SimpleQueue()
        self.on_exit: Callable[[], None] = lambda: None
        self.listener = threading.Thread(target=self._listen)
        self.listener.start()

    def tell(self, event: str, value: Any = True) -> None:
        with suppress(OSError):  # the driver has died, which _listen handles
            print(json.dumps({event: value}), file=self._output)

    def _listen(self) -> None:
        try:
            for line in self._input:
                self.commands.put(json.loads(line))
            self.commands.put("stop")
            threading.Timer(_GRACE_SECONDS, os._exit, [0]).start()
            self.on_exit()
        finally:
            os._exit(0)  # the main thread or MLflow's exit hooks may be waiting for a server


def main() -> None:
    driver = DriverConnection()
    try:
        _publish(driver)
    except Exception as error:
        driver.tell("failed", f"{type(error).__name__}: {error}")
    driver.listener.join()


def _publish(driver: DriverConnection) -> None:
    # Imported late: it takes seconds, and we must notice if the driver dies meanwhile.
    from marginbench._outputs.mlflow.mirror import Mirror

    gc.freeze()  # spares the collector a million imported objects
    folder, uri, experiment = (driver.settings[name] for name in ("folder", "uri", "experiment"))
    mirror = Mirror(Path(folder), uri, experiment, driver.tell, should_stop=lambda: not driver.commands.empty())
    driver.on_exit = mirror.close
    command = _publish_periodically(mirror, driver)
    while command == "pause":
        driver.tell("paused")
        command = driver.commands.get()
    if command == "finish":
        _finish(mirror, driver)


def _publish_periodically(mirror: "Mirror", driver: DriverConnection) -> str:
    """Publish finished configurations now and then, until the driver sends a command, which is returned."""
    from marginbench._outputs.mlflow.failures import describe

    rest, failures, has_warned = 0.0, 0, False
    while True:
        with suppress(queue.Empty):
            return driver.commands.get(timeout=rest + _REST_PER_READING_SECOND * mirror.reading_seconds)
        try:
            mirror.publish_finished()
            rest, failures = _INTERVAL_SECONDS, 0
        except Exception as error:  # if it persists, the final pass reports it
            rest, failures = min(2 * rest + _INTERVAL_SECONDS, _LONGEST_BACKOFF_SECONDS), failures + 1
            # A single failure may be another sweep's doing, or a user's who deletes runs.
            if failures > 1 and not has_warned:
                driver.tell("refused", describe(error).rstrip("."))
                has_warned = True


def _finish(mirror: "Mirror", driver: DriverConnection) -> None:
    """Run the final pass, retrying after errors, and tell the driver how it ended."""
    from marginbench._outputs.mlflow.failures import describe, is_final

    deadline = time.monotonic() + _RETRY_SECONDS
    while driver.commands.empty():
        try:
            return driver.tell("done", mirror.publish_everything())
        except Exception as error:
            if is_final(error) or time.monotonic() > max(deadline, mirror.last_written + _RETRY_SECONDS):
                return driver.tell("failed", describe(error))
        time.sleep(_INTERVAL_SECONDS)


if __name__ == "__main__":
    main()
