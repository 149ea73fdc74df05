"""Running Python code in a fork of a process that has already done its slow imports.

Importing CVXPY, Numba, Dask or MLflow takes seconds, and most of the processes that the tests start do little else.
"""

import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager, suppress

# Elsewhere it is unsafe or impossible to fork after these imports, so each process starts afresh.
CAN_FORK = sys.platform == "linux"
_MOST_BYTES = 2**17
_MOST_DESCRIPTORS = 16


class ForkServer:
    """A process that runs the code ``preload`` and then forks on request. It ends when this process does."""

    def __init__(self, preload, env=None):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            # The requests arrive on standard input. Collecting garbage would only slow the imports.
            code = f"import gc\ngc.disable()\n{preload}\ngc.freeze()\ngc.enable()"
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, code], stdin=theirs, env=env, start_new_session=True
            )

    def start(self, code, *arguments, cwd=None, env=None, pass_fds=(), text=False, **streams):
        """Like ``python -c code arguments`` in a new session, with the options of ``Popen``."""
        request = (code, arguments, cwd or os.getcwd(), dict(os.environ if env is None else env))
        pipes, descriptors = {}, []
        with ExitStack() as theirs:
            for name in ("stdin", "stdout", "stderr", "status"):
                stream = subprocess.PIPE if name == "status" else streams.get(name)
                if stream == subprocess.PIPE:
                    reading, writing = os.pipe()
                    own, other, mode = (writing, reading, "w") if name == "stdin" else (reading, writing, "r")
                    pipes[name] = os.fdopen(own, mode if text else f"{mode}b")
                    theirs.callback(os.close, other)
                    descriptors.append(other)
                else:
                    descriptors.append((stream or theirs.enter_context(open(os.devnull, "r+b"))).fileno())
            socket.send_fds(self._socket, [pickle.dumps(request)], [*descriptors, *pass_fds])
        return ForkedProcess(**pipes)

    def close(self):
        self._socket.close()
        self._process.kill()
        self._process.wait()


def start_afresh(code, *arguments, **options):
    """What ``ForkServer.start`` does, in a new interpreter."""
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return subprocess.Popen([sys.executable, "-c", code, *arguments], start_new_session=True, **streams | options)


@contextmanager
def preloaded(code):
    """Gives a function that starts processes, which have run ``code`` already if this platform can fork."""
    if CAN_FORK:
        with closing(ForkServer(code)) as server:
            yield server.start
    else:
        yield start_afresh


class ForkedProcess:
    """The part of ``Popen`` that marginbench and the tests use. ``status`` gives its id, and then its exit status."""

    def __init__(self, status, stdin=None, stdout=None, stderr=None):
        self.stdin, self.stdout, self.stderr, self.returncode = stdin, stdout, stderr, None
        self._status = status
        self._lock = threading.Lock()  # several threads may wait, and the status can be read only once
        self.pid = _read_number(status)

    def poll(self):
        with self._lock:
            if self.returncode is None and select.select([self._status], [], [], 0)[0]:
                self.returncode = _read_number(self._status)
            return self.returncode

    def wait(self, timeout=None):
        select.select([self._status], [], [], timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
        return self.returncode

    def kill(self):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def __del__(self):
        self._status.close()


def _read_number(pipe):
    if not (text := os.read(pipe.fileno(), 16)):
        raise RuntimeError("the fork server has ended")
    return int(text)


def _write_number(descriptor, number):
    with suppress(BrokenPipeError):
        os.write(descriptor, b"%16d" % number)


def _serve(preload):
    exec(preload, {})
    requests = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the forks need not be waited for
    while True:
        message, descriptors, *_ = socket.recv_fds(requests, _MOST_BYTES, _MOST_DESCRIPTORS)
        if not message:
            return
        if not os.fork():
            requests.detach()
            _start_and_watch(pickle.loads(message), descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _start_and_watch(request, descriptors):
    """Fork once more, because only a process's parent can learn its exit status."""
    streams, status = descriptors[:3], descriptors.pop(3)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        for descriptor in (0, *descriptors):
            os.close(descriptor)
        _write_number(status, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.setsid()
    _write_number(status, os.getpid())
    os.close(status)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    code, sys.argv[1:], cwd, env = request
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    exec(code, {})
    sys.exit()


if __name__ == "__main__":
    _serve(sys.argv[1])
