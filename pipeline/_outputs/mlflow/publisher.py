"""The driver's side of publishing to MLflow.

MLflow runs in another process (``background.py``), so it can neither block nor crash the driver. The driver sends the
settings and then the commands ``pause`` and ``finish``, a JSON line each. It hears ``alive``, ``paused``, ``refused``,
``progress``, ``uploading``, ``uploaded``, ``retrying``, and at last ``done`` or ``failed``.
"""

import json
import queue
import shlex
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

from marginbench._config.secrets import redact
from marginbench._config.tracking import Tracking, is_server
from marginbench._outputs.mlflow import lifeline, uploads

STALL_SECONDS = 18.0  # with no answer from the store and no work done, before the driver gives up
STOP_SECONDS = 3.0  # for the process to close the runs that it is writing
_PAUSE_SECONDS = 1.0  # for it to pause. Otherwise it is ended, and another does the final pass
_BUSY_CPU_SECONDS = 0.5  # a silent process that has used this much more CPU time is working, and has not hung
# A server is slow once writing has taken longer than the first of these, plus the second for each run.
_SLOW_START_SECONDS, _SLOW_SECONDS_PER_RUN = 18.0, 1.0
_LARGE_BYTES = 10_000_000  # uploading more to a server can take long enough to look like a hang
_ENVIRONMENT = {
    # MLflow's own retries take minutes, and repeating a request to create a run can create it twice.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    uploads.TIMEOUT_VARIABLE: str(uploads.REQUEST_SECONDS),
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # which costs a request per run
    "MLFLOW_UV_AUTO_DETECT": "false",  # the working folder's project is not the model's
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


@dataclass(frozen=True, kw_only=True)
class Published:
    """Whether MLflow now matches the ledger, and what to tell the user."""

    ok: bool
    message: str


class Publisher:
    """Publishes a sweep's finished configurations while it is entered, and everything on ``finish``.

    ``say`` is told, from any thread, of a store that refuses us while the sweep runs, of large uploads, and of an
    interrupt during ``finish``.
    """

    def __init__(self, folder: Path, tracking: Tracking, say: Callable[[str], None] = lambda _: None) -> None:
        self._folder = folder.absolute()
        self._tracking = tracking
        self._say = say
        self._has_warned = False
        self._background: _BackgroundProcess | None = None

    def __enter__(self) -> Self:
        with suppress(OSError):  # finish tries again, and reports it
            self._background = _BackgroundProcess(self._folder, self._tracking, self._warn)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def pause(self) -> None:
        """End background work for good, so that it cannot disturb timed solves. Takes a few seconds at most."""
        if self._background is None:
            return
        self._background.ask("pause")
        deadline = time.monotonic() + _PAUSE_SECONDS
        while time.monotonic() < deadline:
            if "paused" in self._background.receive():
                return
        self._stop()

    def finish(
        self,
        *,
        interrupted: bool = False,
        patient: bool = True,
        progress: Callable[[int, int], None] | None = None,
    ) -> Published:
        """Publish what is left, with the folder's tables and report.

        Args:
            interrupted: Only close the runs that are open, within a few seconds.
            patient: Whether to wait for a server that answers, but takes over a second for each run.
            progress: Called with the number of runs written and the number to write.
        """
        if interrupted:
            self._stop()
            return self._unpublished("the sweep was interrupted")
        try:
            if self._background is None or self._background.process.poll() is not None:
                self._stop()
                self._background = _BackgroundProcess(self._folder, self._tracking, self._warn)
            self._background.ask("finish")
            return self._outcome(self._background, patient or not is_server(self._tracking.uri), progress)
        except (OSError, psutil.Error) as error:
            return self._unpublished(str(error))
        except KeyboardInterrupt:
            self._say(self._unpublished("publishing was interrupted").message)
            raise
        finally:
            self._stop()

    def _outcome(
        self, background: "_BackgroundProcess", patient: bool, progress: Callable[[int, int], None] | None
    ) -> Published:
        heard, worked = time.monotonic(), background.cpu_seconds()
        allowed, last_error = STALL_SECONDS, ""
        while time.monotonic() - heard < allowed:
            match event := background.receive():
                case {"done": remarks}:
                    return Published(ok=True, message=f"MLflow: published to {self._tracking}.{remarks}")
                case {"failed": reason}:
                    return self._unpublished(reason)
                case {"retrying": reason}:
                    last_error = f", after this error: {reason}"
                case {"progress": [written, total, seconds]}:
                    last_error = ""
                    if progress is not None:
                        progress(written, total)
                    is_slow = seconds > _SLOW_START_SECONDS + _SLOW_SECONDS_PER_RUN * written
                    if is_slow and not patient and written < total:
                        return self._unpublished(f"the server is slow, with {total - written:,} runs still to write")
                case {"uploading": [name, size, silent_seconds]}:
                    allowed = STALL_SECONDS + silent_seconds
                    if size > _LARGE_BYTES and is_server(self._tracking.uri):
                        self._say(f"uploading {name} to MLflow, {size / 1e6:,.0f} MB")
                case {"uploaded": _}:
                    allowed = STALL_SECONDS
            # Importing, migrating and reading are silent, and slow on a busy machine, but they use the CPU.
            if event or background.cpu_seconds() - worked > _BUSY_CPU_SECONDS:
                heard, worked = time.monotonic(), background.cpu_seconds()
        return self._unpublished(f"no answer for {allowed:g} seconds{last_error}")

    def _warn(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._say(f"MLflow: cannot publish to {self._tracking}: {reason.rstrip('.')}. Nothing else waits for it.")

    def _unpublished(self, reason: str) -> Published:
        return Published(
            ok=False,
            message=f"MLflow: {self._tracking} is not up to date: {redact(reason).rstrip('.')}. No result is lost; "
            f"`marginbench report {shlex.quote(str(self._folder))}` publishes later.",
        )

    def _stop(self) -> None:
        if self._background is not None:
            lifeline.stop(self._background.process, STOP_SECONDS)
            self._background = None


class _BackgroundProcess:
    """The publishing process. A thread drains its output, so that it never waits for the driver."""

    def __init__(self, folder: Path, tracking: Tracking, on_refusal: Callable[[str], None]) -> None:
        self._on_refusal = on_refusal
        self._keeps_events = False
        self.process = lifeline.start("marginbench._outputs.mlflow.background", _ENVIRONMENT)
        self._events: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._listen, name="mlflow-publisher", daemon=True).start()
        # Not as arguments, which other users of the machine can read.
        self._send({"folder": str(folder), "uri": tracking.uri, "experiment": tracking.experiment})

    def ask(self, command: str) -> None:
        """Send a command. Events are kept only from the first one on, since nobody reads those of the hours before."""
        self._keeps_events = True
        self._send(command)

    def _send(self, message: object) -> None:
        with suppress(OSError):  # it has died, which _listen reports
            print(json.dumps(message), file=self.process.stdin, flush=True)

    def receive(self) -> dict[str, Any]:
        """The next event, or an empty one after a short wait."""
        try:
            return self._events.get(timeout=0.2)
        except queue.Empty:
            return {}

    def cpu_seconds(self) -> float:
        try:
            # On Windows a virtual environment's python.exe is a launcher, and its child does the work.
            process = psutil.Process(self.process.pid)
            times = [member.cpu_times() for member in (process, *process.children())]
            return sum(spent.user + spent.system for spent in times)
        except psutil.Error:
            return 0.0

    def _listen(self) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as lines:
            for line in lines:
                with suppress(json.JSONDecodeError):  # cut short by a kill
                    event = json.loads(line)
                    if "refused" in event:
                        self._on_refusal(event["refused"])
                    elif self._keeps_events or "failed" in event:
                        self._events.put(event)
        self._events.put({"failed": f"the publishing process ended with status {self.process.wait()}"})
