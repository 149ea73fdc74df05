"""The worker's side of a killable child process, which enforces the limits of each solve."""

import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.answer import Answer, Finished, Instruments, News, Phase, Run, ScoringFailure
from marginbench.tasks._worker.compiling import Compiled, Compiling
from marginbench.tasks._worker.host import provenance
from marginbench.tasks._worker.variables import solving_variables

STARTUP_SECONDS = 600.0  # for imports, and for each of Numba's compilations, which are not the solve's own time
_POLL_SECONDS = 0.02
_POLLS_PER_TREE = 25  # listing the child's own children reads all of /proc, so it is done less often
_EXIT_SECONDS = 1.5  # for a child that has closed its pipe to end, so that its exit status can be named
_KILL_SECONDS = 10.0  # for a killed child to end. One that waits for a hung file system cannot
_STALL_SECONDS = 1.0  # a poll that took longer than this means that the worker itself was stopped
_OUTPUT_BYTES = 4000  # how much of a failed child's last output is kept
_READ_BYTES = 40_000  # how much is read first, which leaves room for the list that `_last_output` drops


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Wall seconds for each phase, and resident bytes. A memory of None means a share of the machine's."""

    seconds: float
    memory: int | None


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A pickled list of jobs with their keys, and the pickled dataset that they run on with its payload's name."""

    jobs: bytes
    keys: Sequence[str]
    data: bytes
    data_name: str


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """A job's key, its answer, and the last phase that it began."""

    key: str
    answer: Answer
    phase: Phase


class CancelledError(Exception):
    """Nobody wants the solve any more."""


class _SolveFailedError(Exception):
    """The child died, met a limit, or sent something that is not about its job."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(kw_only=True)
class _Watch:
    """What the worker has seen of one solve: its phase, when it began on the monotonic clock, and its peak in bytes.

    Every message about it must carry its ``key``. ``provisional`` is the answer that stands if the child fails.
    ``compiling_since`` is on the same clock, and ``compile_seconds`` adds up the compiling since the solve began.
    """

    key: str
    began: float
    phase: Phase = Phase.STARTING
    peak: int = 0
    provisional: Answer | None = None
    compiling_since: float | None = None
    compile_seconds: float = 0.0


class Child:
    """A process that runs solves one after another, until one of them has to be killed.

    ``code`` is the payload with the user's Python files, if there are any. ``runs`` counts its solves.
    ``on_compiling`` is called when it meets a loop that has yet to be compiled.
    """

    def __init__(self, code: bytes | None = None) -> None:
        self.code, self.runs = code, 0
        self.on_compiling: Callable[[], None] = lambda: None
        self._compiler_bytes = 0
        self._code_folder = _unpacked(code) if code else None
        self._instruments: Instruments | None = None
        self._loaded_data: str | None = None
        self._loaded_jobs: bytes | None = None
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 - open for as long as the child lives
        folders = [self._code_folder.name] if self._code_folder else []
        reading, self._kill_switch = os.pipe()
        self._process = subprocess.Popen(
            # -P keeps files in the worker's folder from shadowing libraries.
            [sys.executable, "-P", "-m", "marginbench.tasks._worker.child", *folders],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=solving_variables(os.environ),
            start_new_session=True,
            pass_fds=(reading,) if sys.platform == "linux" else (),
        )
        _kill_group_on_close(reading, self._process.pid)
        os.close(reading)
        self._watched = psutil.Process(self._process.pid)
        self._messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._commands: queue.SimpleQueue[Run | None] = queue.SimpleQueue()
        # Either pipe can block, and a child that neither reads nor writes must still meet its time limit.
        for pump in (self._listen, self._send):
            threading.Thread(target=pump, name="marginbench-child", daemon=True).start()

    @property
    def alive(self) -> bool:
        return not self._log.closed and self._process.poll() is None

    def run(self, work: Workload, index: int, seconds: float, memory: int, cancelled: Callable[[], bool]) -> Attempt:
        """Run the job at ``index`` under those limits, and return its answer whatever happens to the process."""
        self._log.truncate(0)
        self.runs += 1
        watch = _Watch(key=work.keys[index], began=time.monotonic())
        data = None if work.data_name == self._loaded_data else work.data
        jobs = None if work.jobs == self._loaded_jobs else work.jobs
        self._loaded_data, self._loaded_jobs = work.data_name, work.jobs
        self._commands.put(Run(index=index, memory=memory, data=data, jobs=jobs))
        try:
            finished = self._await(watch, seconds, memory, cancelled)
            answer, reusable = finished.answer, not finished.leaked
            answer = replace(answer, wall_seconds=answer.wall_seconds and answer.wall_seconds - watch.compile_seconds)
        except _SolveFailedError as failure:
            answer, reusable = self._after_failure(watch, failure), False
        except BaseException:
            self.kill()
            raise
        if not reusable:
            self.kill()
        where = provenance(limit_seconds=seconds, limit_mb=memory / 1e6)
        answer = replace(answer, peak_mb=watch.peak / 1e6 or None, instruments=self._instruments, provenance=where)
        return Attempt(key=watch.key, answer=answer, phase=watch.phase)

    def _after_failure(self, watch: _Watch, failure: _SolveFailedError) -> Answer:
        waited = time.monotonic() - watch.began - watch.compile_seconds
        if watch.provisional is None:
            output = self._last_output()
            return Answer(status=failure.status, message=str(failure), traceback=output, wall_seconds=waited)
        cause = ScoringFailure(status=failure.status, message=str(failure))
        return replace(watch.provisional, scoring_failure=cause, wall_seconds=waited)

    def _await(self, watch: _Watch, seconds: float, memory: int, cancelled: Callable[[], bool]) -> Finished:
        allowed, since, polls = STARTUP_SECONDS, time.monotonic(), 0
        looked = since
        while True:
            was_compiling = watch.compiling_since is not None
            if (news := self._receive(watch)) is None:
                polls += 1
                whole_tree = polls % _POLLS_PER_TREE == 0
                if whole_tree and not self.alive:  # a process that the solve started can keep the pipe open
                    self._messages.put(None)
                if cancelled():
                    raise CancelledError
                if watch.phase is not Phase.STARTING and watch.compiling_since is None:
                    watch.peak = max(watch.peak, self._resident(whole_tree=whole_tree) - self._compiler_bytes)
            elif not isinstance(news, Phase):  # a short peak can fall between two polls
                answer = news.answer if isinstance(news, Finished) else news
                watch.peak = max(watch.peak, round((answer.peak_mb or 0) * 1e6))
            if watch.peak > memory:
                used = f"{watch.peak / 1e6:,.0f} MB while {watch.phase}, past limits.memory of {memory / 1e6:,.0f} MB"
                raise _SolveFailedError(Status.OUT_OF_MEMORY, f"reached {used}")
            before, looked = looked, time.monotonic()
            # After a stall, the child may have finished in time, or have been stopped too.
            if was_compiling or looked - before > _STALL_SECONDS:
                since += looked - before
            if watch.compiling_since and looked - watch.compiling_since > STARTUP_SECONDS:
                raise _SolveFailedError(Status.CRASHED, f"Numba was still compiling after {STARTUP_SECONDS:g} s")
            if looked - since > allowed:
                limit = f"{allowed:g} s" if watch.phase is Phase.STARTING else f"limits.seconds of {allowed:g}"
                raise _SolveFailedError(Status.TIMEOUT, f"still {watch.phase} after {limit}")
            if isinstance(news, Finished):
                return news
            if isinstance(news, Answer):
                watch.provisional = news
            if isinstance(news, Phase):
                if watch.phase is Phase.STARTING or news is Phase.PREPARING:
                    watch.began, watch.compile_seconds = time.monotonic(), 0.0
                watch.phase, allowed, since = news, seconds, time.monotonic()

    def _receive(self, watch: _Watch) -> News | None:
        """The child's next news of the solve, if there is any within one poll."""
        try:
            message = self._messages.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return None
        match message:
            case (watch.key, news):
                return news
            case Instruments():
                self._instruments = message
            case Compiling():
                watch.compiling_since = time.monotonic()
                if message.is_new:
                    self.on_compiling()
            case Compiled():
                watch.compiling_since, self._compiler_bytes = None, message.bytes
                watch.compile_seconds += message.seconds
            case None:
                raise _SolveFailedError(Status.CRASHED, f"the process {self._ending()} while {watch.phase}")
            case _:
                raise _SolveFailedError(Status.CRASHED, f"the process answered for another job while {watch.phase}")
        return None

    def kill(self) -> None:
        """End the process and all that it started."""
        if self._log.closed:
            return
        if sys.platform == "win32":
            for process in self._process_tree():
                with suppress(psutil.Error):
                    process.kill()
        else:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=_KILL_SECONDS)
        self._commands.put(None)
        os.close(self._kill_switch)
        self._log.close()
        if self._code_folder:
            self._code_folder.cleanup()

    def _send(self) -> None:
        """Write the commands, up to a None."""
        assert self._process.stdin is not None
        with suppress(OSError), self._process.stdin as stream:  # if the child has died, _await reports it
            for command in iter(self._commands.get, None):
                pickle.dump(command, stream)
                stream.flush()

    def _listen(self) -> None:
        """Read the messages, and add a None when the pipe closes."""
        assert self._process.stdout is not None
        # Bytes that are no pickle can raise nearly any exception.
        with self._process.stdout as stream, suppress(Exception):
            while True:
                self._messages.put(pickle.load(stream))
        self._messages.put(None)

    def _process_tree(self) -> list[psutil.Process]:
        try:
            return [*self._watched.children(recursive=True), self._watched]
        except psutil.Error:
            return []

    def _resident(self, *, whole_tree: bool) -> int:
        total = 0
        for process in self._process_tree() if whole_tree else [self._watched]:
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def _ending(self) -> str:
        """How the process ended, in words."""
        try:
            code = self._process.wait(timeout=_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return "stopped answering"
        if code >= 0:
            return f"exited with status {code}"
        name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
        return f"was killed by {name}" + (" (perhaps by the system, for memory)" if name == "SIGKILL" else "")

    def _last_output(self) -> str | None:
        """The end of what the child printed, which after a fatal signal is the traceback of `faulthandler`.

        That traceback is followed by a list of the loaded extension modules. It is dropped, as it can fill the space.
        """
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _READ_BYTES))
        output = re.sub(rb"(?m)^Extension modules: .*", b"", self._log.read())
        return output[-_OUTPUT_BYTES:].decode(errors="replace").strip() or None


def _unpacked(code: bytes) -> tempfile.TemporaryDirectory[str]:
    """A folder with the files of a code payload."""
    folder = tempfile.TemporaryDirectory(prefix="marginbench-code-", ignore_cleanup_errors=True)
    for relative, source in pickle.loads(code).items():
        path = Path(folder.name, relative)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source)
    return folder


def _kill_group_on_close(reading: int, group: int) -> None:
    """Have Linux kill the group when the pipe's other end closes, as it does however the worker dies.

    A child that is busy in C could not notice by itself, and PR_SET_PDEATHSIG also fires when a thread ends.
    """
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(reading, fcntl.F_SETOWN, -group)
        fcntl.fcntl(reading, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(reading, fcntl.F_SETFL, os.O_ASYNC)
