"""The worker's side of a killable child process, which enforces the limits of each solve.

The two exchange pickles over the child's standard input and output. The worker sends ``(command, argument)``. To
``run`` the child answers ``("clock", phase)`` as each limited phase begins, and at last ``("done", record)``. Jobs and
data stay opaque bytes here, so the worker itself imports no solver and no user's code.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import psutil

from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.host import provenance

STARTUP_SECONDS = 600.0  # for imports and Numba's first compilation, which are not the solve's own time
_POLL_SECONDS = 0.02
_FAMILY_POLLS = 25  # listing the child's own children reads all of /proc, so it is done less often
_ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "BLIS_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMBA_NUM_THREADS",
        "RAYON_NUM_THREADS",
    ),
    "1",
)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Wall seconds for each phase, and resident bytes. A memory of None means a share of the machine's."""

    seconds: float
    memory: int | None


class CancelledError(Exception):
    """Nobody wants the solve any more."""


class _FailedError(Exception):
    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class Child:
    """A process that runs solves one after another, until one of them has to be killed.

    ``inherited`` is how many more bytes it held when its latest solve began than when its first did.
    """

    def __init__(self) -> None:
        self.loaded: dict[str, object] = {}
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 - open for as long as the child lives
        reading, self._lifeline = os.pipe()
        self._process = subprocess.Popen(
            # -P keeps files in the worker's folder from shadowing libraries.
            [sys.executable, "-P", "-m", "marginbench.tasks._worker.child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **_ONE_THREAD},
            start_new_session=True,
            pass_fds=(reading,) if sys.platform == "linux" else (),
        )
        _kill_group_on_close(reading, self._process.pid)
        os.close(reading)
        self._watched = psutil.Process(self._process.pid)
        self._peak = self._fresh = self.inherited = 0
        self._messages: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._listen, name="marginbench-child", daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def load(self, kind: str, identity: object, content: bytes) -> None:
        """Give the child its ``code``, ``data`` or ``jobs``, unless it has those already."""
        if self.loaded.get(kind) != identity:
            self._send(kind, content)
            self.loaded[kind] = identity

    def run(self, index: int, seconds: float, memory: int, cancelled: Callable[[], bool]) -> dict[str, Any]:
        """Run one of the loaded jobs and return its record, whatever happens to the process.

        The record's ``phase`` is the last one that the job began.
        """
        self._log.truncate(0)
        self._peak, self._phase = 0, "starting"
        self._began = time.monotonic()
        self._send("run", (index, memory))
        try:
            record = self._await(seconds, memory, cancelled)
        except _FailedError as failure:
            record = {
                "status": failure.status.value,
                "message": str(failure),
                "traceback": self._last_output(),
                "wall_seconds": time.monotonic() - self._began,
                "peak_mb": self._peak / 1e6 or None,
            }
            self.kill()
        except BaseException:
            self.kill()
            raise
        if record.pop("leaked", False):
            self.kill()
        finished = datetime.now(UTC).isoformat(timespec="seconds")
        limits = {"limit_seconds": seconds, "limit_mb": memory / 1e6}
        return {**record, **provenance(), **limits, "finished": finished, "phase": self._phase}

    def _await(self, seconds: float, memory: int, cancelled: Callable[[], bool]) -> dict[str, Any]:
        phase, allowed, since = "starting", STARTUP_SECONDS, time.monotonic()
        polls = 0
        while True:
            try:
                kind, content = self._messages.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                polls += 1
                # A process that the solve started can keep the pipe open after the child has died.
                kind, content = ("waiting" if self.alive or polls % _FAMILY_POLLS else "closed"), None
                if cancelled():
                    raise CancelledError from None
                # Numba's compiler can take more than a small solve is allowed.
                if phase != "starting":
                    self._peak = max(self._peak, self._resident(family=polls % _FAMILY_POLLS == 0))
            if kind == "closed":
                raise _FailedError(Status.CRASHED, f"the process {self._ending()} while {phase}")
            if kind == "done":  # a short peak can fall between two polls
                self._peak = max(self._peak, round(content.get("peak_mb", 0) * 1e6))
            if self._peak > memory:
                used = f"{self._peak / 1e6:,.0f} MB while {phase}, past limits.memory of {memory / 1e6:,.0f} MB"
                raise _FailedError(Status.OUT_OF_MEMORY, f"reached {used}")
            if time.monotonic() - since > allowed:
                limit = f"{allowed:g} s" if phase == "starting" else f"limits.seconds of {allowed:g}"
                raise _FailedError(Status.TIMEOUT, f"still {phase} after {limit}")
            if kind == "done":
                return {**content, "peak_mb": self._peak / 1e6}
            if kind == "clock":
                if phase == "starting":
                    self._began = time.monotonic()
                    resident = self._resident(family=False)
                    self._fresh = self._fresh or resident
                    self.inherited = resident - self._fresh
                phase, allowed, since = content, seconds, time.monotonic()
                self._phase = phase

    def kill(self) -> None:
        """End the process and all that it started."""
        if self._log.closed:
            return
        if sys.platform == "win32":
            for process in self._family():
                with suppress(psutil.Error):
                    process.kill()
        else:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        assert self._process.stdin is not None
        with suppress(OSError):
            self._process.stdin.close()
        os.close(self._lifeline)
        self._log.close()

    def _send(self, command: str, argument: object) -> None:
        assert self._process.stdin is not None
        with suppress(OSError):  # it has died, which _await reports
            pickle.dump((command, argument), self._process.stdin)
            self._process.stdin.flush()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as stream, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._messages.put(pickle.load(stream))
        self._messages.put(("closed", None))

    def _family(self) -> list[psutil.Process]:
        try:
            return [*self._watched.children(recursive=True), self._watched]
        except psutil.Error:
            return []

    def _resident(self, *, family: bool) -> int:
        total = 0
        for process in self._family() if family else [self._watched]:
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def _ending(self) -> str:
        try:
            code = self._process.wait(timeout=1.5)
        except subprocess.TimeoutExpired:
            return "stopped answering"
        if code >= 0:
            return f"exited with status {code}"
        name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
        return f"was killed by {name}" + (" (perhaps by the system, for memory)" if name == "SIGKILL" else "")

    def _last_output(self) -> str | None:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 4000))
        return self._log.read().decode(errors="replace").strip() or None


def _kill_group_on_close(reading: int, group: int) -> None:
    """Have Linux kill the group when the pipe's other end closes, as it does however the worker dies.

    A child that is busy in C could not notice by itself, and PR_SET_PDEATHSIG also fires when a thread ends.
    """
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(reading, fcntl.F_SETOWN, -group)
        fcntl.fcntl(reading, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(reading, fcntl.F_SETFL, os.O_ASYNC)
