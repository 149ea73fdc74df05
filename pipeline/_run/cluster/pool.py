"""What a Dask worker keeps between tasks: idle child processes, datasets and the user's Python files."""

import atexit
import pickle
import tempfile
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from marginbench.tasks._worker.supervisor import Child

_IDLE_SECONDS = 20.0  # without a task, before the children are ended and the payloads forgotten
_PAYLOAD_BYTES = 10**9  # beyond this, the payloads that were used longest ago are forgotten


class WorkerPool:
    """Shared by a worker's threads. It lets go of everything when no task has come for a while."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._idle: list[Child] = []
        self._payloads: OrderedDict[str, bytes] = OrderedDict()
        self._folders: dict[str, tempfile.TemporaryDirectory[str]] = {}
        self._busy = 0
        self._used = time.monotonic()
        self._cleaner: threading.Thread | None = None

    def payloads(self, names: Sequence[str], received: Mapping[str, bytes]) -> dict[str, bytes]:
        """Keep the payloads that were just ``received``, and return those of ``names`` that are here."""
        with self._lock:
            self._touch()
            self._payloads.update(received)
            found = {name: self._payloads[name] for name in names if name in self._payloads}
            for name in found:
                self._payloads.move_to_end(name)
            while len(self._payloads) > len(found) and sum(map(len, self._payloads.values())) > _PAYLOAD_BYTES:
                self._payloads.popitem(last=False)
            return found

    @contextmanager
    def child(self, code: str | None, payloads: Mapping[str, bytes]) -> Iterator[Child]:
        """A child that has imported no other version of the user's code."""
        with self._lock:
            self._busy += 1
            child = self._idle.pop() if self._idle else None
        try:
            folder = self._unpacked(code, payloads[code]) if code else None
            if child is not None and (child.code_folder != folder or not child.alive):
                child.kill()
                child = None
            child = child or Child(folder)
            yield child
        finally:
            with self._lock:
                self._busy -= 1
                self._touch()
                if child is not None:
                    self._idle.append(child)

    def clear(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().kill()
            if not self._busy:
                self._payloads.clear()
                while self._folders:
                    self._folders.popitem()[1].cleanup()

    def _unpacked(self, name: str, payload: bytes) -> str:
        """The folder that holds the files of a code payload."""
        with self._lock:
            if name not in self._folders:
                folder = tempfile.TemporaryDirectory(prefix="marginbench-code-", ignore_cleanup_errors=True)
                for relative, source in pickle.loads(payload).items():
                    path = Path(folder.name, relative)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(source)
                self._folders[name] = folder
            return self._folders[name].name

    def _touch(self) -> None:
        """Note that the pool is in use, and on the first use start the thread that clears it."""
        self._used = time.monotonic()
        if self._cleaner is None:
            self._cleaner = threading.Thread(target=self._clear_when_idle, name="marginbench-cleaner", daemon=True)
            self._cleaner.start()
            atexit.register(self.clear)

    def _clear_when_idle(self) -> None:
        while True:
            time.sleep(1)
            with self._lock:
                if not self._busy and time.monotonic() - self._used > _IDLE_SECONDS:
                    self.clear()


POOL = WorkerPool()
