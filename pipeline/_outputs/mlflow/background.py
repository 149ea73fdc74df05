"""The process that talks to MLflow for a ``Publisher``: when to publish, when to try again and when to end."""

import gc
import json
import os
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marginbench._outputs.mlflow import lifeline
from marginbench._outputs.mlflow.observer import PassInterruptedError
from marginbench._outputs.mlflow.uploads import UploadWatch
from marginbench._store.garbage import collecting_seldom

if TYPE_CHECKING:
    from marginbench._outputs.mlflow.mirror import Mirror

# The final pass gives up after failing for this long without progress. It is enough for a server to restart.
_RETRY_SECONDS = 15.0
_RETRY_PAUSE_SECONDS = 0.5
# Even a permanent error gets a second try: another sweep, or a user deleting runs, may have caused it.
_PERMANENT_TRIES = 2
_GRACE_SECONDS = 2.0  # to close the open runs once the driver has gone
_INTERVAL_SECONDS = 3.0  # the shortest wait between passes while the sweep runs
_LONGEST_BACKOFF_SECONDS = 60
_REST_PER_IDLE_SECOND = 20  # seconds of waiting per CPU second spent looking for work, which keeps that to 5% of a core
_SIGN_OF_LIFE_SECONDS = 0.2  # between two reports that an upload is still moving


class DriverConnection:
    """The pipes to the driver, which is the process that runs the sweep: commands come in and events go out.

    When the driver closes its end or dies, this process exits within ``_GRACE_SECONDS``, whatever it is doing.
    """

    def __init__(self) -> None:
        self._input, self._output = lifeline.take(0), lifeline.take(1)
        self.settings: dict[str, str] = json.loads(self._input.readline())
        self.commands: queue.SimpleQueue[str] = queue.SimpleQueue()
        self.has_open_runs = False
        self._telling, self._told = threading.Lock(), 0.0
        self._uploads = UploadWatch(self._on_sending)
        threading.Thread(target=self._listen, daemon=True).start()

    def tell(self, event: str, value: Any = True) -> None:
        with self._telling, suppress(OSError):  # the driver has died, which _listen handles
            self._told = time.monotonic()
            print(json.dumps({event: value}), file=self._output)

    def is_waiting(self) -> bool:
        """Whether the driver has sent a command that has not been handled yet."""
        return not self.commands.empty()

    @contextmanager
    def uploading(self, name: str, size: int) -> Iterator[None]:
        with self._uploads.upload(size) as silent_seconds:
            self.tell("uploading", [name, size, silent_seconds])
            try:
                yield
            finally:
                self.tell("uploaded")

    def _on_sending(self) -> None:
        if self.is_waiting():
            raise PassInterruptedError
        if time.monotonic() - self._told > _SIGN_OF_LIFE_SECONDS:
            self.tell("alive")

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
        driver.tell("failed", f"{type(error).__name__}: {error}")
    os._exit(0)  # MLflow's exit hooks may wait for a server


@collecting_seldom()
def _publish(driver: DriverConnection) -> None:
    # Imported late: it takes seconds, and we must notice if the driver dies meanwhile.
    from marginbench._outputs.mlflow.mirror import Mirror

    gc.freeze()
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
    from marginbench._outputs.mlflow.failures import describe, is_transient

    rest, permanent_errors = 0.0, 0
    while True:
        with suppress(queue.Empty):
            return driver.commands.get(timeout=rest)
        try:
            rest = max(_INTERVAL_SECONDS, _REST_PER_IDLE_SECOND * mirror.publish_finished())
            permanent_errors = 0
        except Exception as error:  # if it persists, the final pass reports it
            mirror.clear_cache()
            rest = min(2 * rest + _INTERVAL_SECONDS, _LONGEST_BACKOFF_SECONDS)
            permanent_errors += not is_transient(error)
            if permanent_errors >= _PERMANENT_TRIES:
                driver.tell("refused", describe(error, driver.settings["uri"]))


def _finish(mirror: "Mirror", driver: DriverConnection) -> None:
    """Run the final pass, retrying after errors, and tell the driver how it ended."""
    from marginbench._outputs.mlflow.failures import describe, is_transient, timed_out

    published, deadline, permanent_errors = -1, 0.0, 0
    while not driver.is_waiting():
        try:
            mirror.clear_cache()
            driver.tell("done", mirror.publish_everything())
            return
        except Exception as error:
            if len(mirror.published) > published:  # the first failure, or the first since some progress
                published, deadline, permanent_errors = len(mirror.published), time.monotonic() + _RETRY_SECONDS, 0
            permanent_errors += not is_transient(error)
            # A request that timed out has had its wait already.
            gives_up = permanent_errors >= _PERMANENT_TRIES or timed_out(error) or time.monotonic() > deadline
            driver.tell("failed" if gives_up else "retrying", describe(error, driver.settings["uri"]))
            if gives_up:
                return
        time.sleep(_RETRY_PAUSE_SECONDS)


if __name__ == "__main__":
    main()
