"""The driver's side of publishing to MLflow.

MLflow runs in another process (``background.py``), so it can neither block nor crash the driver. The driver sends the
settings, and later the word ``finish``. It hears ``notice``, ``refused``, ``progress``, and at last ``done`` or
``failed``, a JSON line each. The process ends when its input is closed, however the driver ends.
"""

import json
import os
import queue
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from marginbench._config.tracking import Tracking
from marginbench.tasks._common.secrets import redact

_STOP_SECONDS = 3.0  # for the process to close the runs that it is writing
_SILENT_SECONDS = 600.0  # the limit for a store that hangs where MLflow has no timeout, as on a dead disk
# Collecting garbage during the imports would take half a second.
_PROGRAM = "import gc; gc.disable(); from marginbench._outputs.mlflow.background import main; main()"
_DEFAULTS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30", "PGCONNECT_TIMEOUT": "10"}
_OVERRIDES = {
    # MLflow's own retries take minutes, and repeating a request to create a run can create it twice.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",  # which would hide errors, and lose what is queued at the exit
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

    ``say`` is called from any thread. The caller must hold the folder's lock, since two publishers would each create
    the runs that both found missing.
    """

    def __init__(self, folder: Path, tracking: Tracking, say: Callable[[str], None] = lambda _: None) -> None:
        self._folder, self._tracking, self._say = folder.absolute(), tracking, say
        self._process: subprocess.Popen[str] | None = None
        self._events: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Start the process, unless it runs."""
        with suppress(OSError):  # finish tries again, and reports it
            self._start()

    def close(self) -> None:
        """End the process, as before timed solves, which it would disturb. ``finish`` starts another."""
        process, self._process = self._process, None
        if process is not None and process.stdin is not None:
            try:
                process.stdin.close()
                process.wait(_STOP_SECONDS)
            except (OSError, subprocess.TimeoutExpired):
                process.kill()

    def finish(self, *, patient: bool = True, progress: Callable[[int, int], None] = lambda *_: None) -> Published:
        """Publish what is left, with the folder's tables and report.

        Args:
            patient: Whether to wait for a process that has been silent for ``_SILENT_SECONDS``.
            progress: Called with the number of runs written and the number to write.
        """
        try:
            self._start()
            self._send("finish")
            return self._outcome(patient, progress)
        except OSError as error:
            return self._unpublished(str(error))
        except KeyboardInterrupt:
            self._say(self._unpublished("publishing was interrupted").message)
            raise
        finally:
            self.close()

    def _outcome(self, patient: bool, progress: Callable[[int, int], None]) -> Published:
        silent_seconds = 0
        while patient or silent_seconds < _SILENT_SECONDS:
            try:
                event, silent_seconds = self._events.get(timeout=1), 0  # Windows hears no Ctrl-C during a wait
            except queue.Empty:
                event, silent_seconds = {}, silent_seconds + 1
            match event:
                case {"done": remark}:
                    return self.success(remark)
                case {"failed": reason}:
                    return self._unpublished(reason)
                case {"progress": [written, total]}:
                    progress(written, total)
        return self._unpublished(f"no progress for {_SILENT_SECONDS:g} seconds")

    def success(self, remark: str = "") -> Published:
        return Published(ok=True, message=f"MLflow: published to {self._tracking}.{remark}")

    def _unpublished(self, reason: str) -> Published:
        return Published(
            ok=False,
            message=f"MLflow: {self._tracking} is not up to date: {redact(reason).rstrip('.')}. No result is lost; "
            f"`marginbench report {shlex.quote(str(self._folder))}` publishes later.",
        )

    def _start(self) -> None:
        if self._process is not None and self._process.poll() is None:
            return
        self.close()
        self._process, self._events = _start_process({**_DEFAULTS, **os.environ, **_OVERRIDES}), queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(self._process, self._events), daemon=True).start()
        # Not as arguments, which other users of the machine can read.
        self._send(json.dumps([str(self._folder), self._tracking.uri, self._tracking.experiment]))

    def _send(self, line: str) -> None:
        assert self._process is not None
        with suppress(OSError):  # it has died, which _listen reports
            print(line, file=self._process.stdin, flush=True)

    def _listen(self, process: subprocess.Popen[str], events: queue.SimpleQueue[dict[str, Any]]) -> None:
        """Drain the process's output, so that it never waits for the driver."""
        assert process.stdout is not None
        with process.stdout as lines, suppress(json.JSONDecodeError):  # a kill may cut the last line short
            for event in map(json.loads, lines):
                match event:
                    case {"notice": notice}:
                        self._say(notice)
                    case {"refused": reason}:
                        self._say(f"MLflow: cannot publish to {self._tracking}: {reason}. Nothing else waits for it.")
                    case _:
                        events.put(event)
        events.put({"failed": f"the publishing process ended with status {process.wait()}"})


def _start_process(environment: dict[str, str]) -> subprocess.Popen[str]:
    """Start ``background.py`` where the terminal's Ctrl-C does not reach it."""
    return subprocess.Popen(
        # -P keeps files in the user's working folder from shadowing libraries.
        [sys.executable, "-P", "-c", _PROGRAM],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # MLflow's warnings would break into the progress bar, and may quote a password
        env=environment,
        encoding="utf-8",
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
