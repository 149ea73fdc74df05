"""The Dask task: a batch of fold-solves, handed one by one to a killable child of the worker."""

import atexit
import math
import pickle
import socket
import tempfile
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from distributed import Lock, Worker, get_worker
from distributed.comm import get_address_host
from distributed.utils import sync

from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.host import release
from marginbench.tasks._worker.supervisor import Child, Limits

# A batch hands back its unstarted solves after this long, which bounds the finished work that a kill can lose.
BATCH_SECONDS = 0.5
MEMORY_SHARE = 0.9
_IDLE_SECONDS = 20.0
_PAYLOAD_BYTES = 10**9
_INHERITED_BYTES = 50 * 10**6
_CROWD_SECONDS = 10.0


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Solves on one dataset.

    Attributes:
        jobs: A pickled list of ``count`` jobs, which only the child opens.
        data: The name of the dataset's payload.
        code: The name of the payload with the user's Python files, if there are any.
        payloads: Payloads by name. Empty until a worker asks, so that each travels to each worker once.
        exclusive: Whether to wait until no other such batch runs on the host.
    """

    release: str
    jobs: bytes
    count: int
    data: str
    code: str | None
    limits: Limits
    exclusive: bool
    payloads: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Reply:
    """The records of a batch's first solves, or the payloads that the worker lacks."""

    worker: str
    records: list[dict[str, Any]] = field(default_factory=list)
    missing: tuple[str, ...] = ()


def run_batch(batch: Batch) -> Reply:
    worker = get_worker()
    if release() != batch.release:
        raise RuntimeError(f"worker {worker.address} has marginbench {release()}, not {batch.release}")
    task = worker.state.tasks[worker.get_current_task()]
    names = [name for name in (batch.data, batch.code) if name]
    payloads = _POOL.payloads(names, batch.payloads)
    if missing := tuple(name for name in names if name not in payloads):
        return Reply(worker=worker.address, missing=missing)
    memory = batch.limits.memory or default_memory(worker, _POOL.cluster_threads(worker))
    with ExitStack() as stack:
        if batch.exclusive:
            stack.enter_context(_host_lock(worker))
        try:
            # Dask marks the task so when the driver has gone.
            records = _run(batch, payloads, memory, cancelled=lambda: task.state in ("cancelled", "forgotten"))
        except OSError as error:  # such as a full temporary folder
            records = [
                {"status": Status.CRASHED.value, "message": f"no process to solve in: {error}", "phase": "starting"}
            ]
    return Reply(worker=worker.address, records=records)


@cache
def _host_lock(worker: Worker) -> Lock:
    return Lock(f"marginbench-timing-{socket.gethostname()}", scheduler_rpc=worker.scheduler, loop=worker.loop)


def _run(
    batch: Batch, payloads: Mapping[str, bytes], memory: int, cancelled: Callable[[], bool]
) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = []
    with _POOL.child(batch.code, payloads) as child:
        child.load("data", batch.data, payloads[batch.data])
        child.load("jobs", batch.jobs, batch.jobs)
        deadline = time.monotonic() + BATCH_SECONDS
        for index in range(batch.count):
            records.append(child.run(index, batch.limits.seconds, memory, cancelled))
            if records[-1]["status"] == Status.OUT_OF_MEMORY and not child.alive and child.inherited > _INHERITED_BYTES:
                return records[:-1]  # what earlier solves left may be the cause, so it is tried again in a new child
            if time.monotonic() > deadline or records[-1].get("traceback") or not child.alive:
                break
    return records


def default_memory(worker: Worker, threads: Mapping[str, int]) -> int:
    """One solve's share of the host's memory, and of the worker's own limit where it has one."""
    host = get_address_host(worker.address)
    sharing = sum(count for address, count in threads.items() if get_address_host(address) == host)
    own = (worker.memory_manager.memory_limit or math.inf) / worker.state.nthreads
    return int(MEMORY_SHARE * min(psutil.virtual_memory().total / max(sharing, 1), own))


def rest() -> None:
    """End this worker's idle children and forget its payloads."""
    _POOL.clear()


class _Pool:
    """What a worker keeps between tasks. It lets go of all of it when no task has come for a while."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._idle: list[tuple[str | None, Child]] = []
        self._payloads: OrderedDict[str, bytes] = OrderedDict()
        self._folders: dict[str, tempfile.TemporaryDirectory[str]] = {}
        self._busy = 0
        self._used = time.monotonic()
        self._janitor: threading.Thread | None = None
        self._threads: Mapping[str, int] = {}
        self._asked = -math.inf

    def payloads(self, names: list[str], received: Mapping[str, bytes]) -> dict[str, bytes]:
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
            had, child = self._idle.pop() if self._idle else (None, None)
        try:
            if child is not None and (had != code or not child.alive):
                child.kill()
                child = None
            child = child or Child()
            if code:
                child.load("code", code, self._unpacked(code, payloads[code]).encode())
            yield child
        finally:
            with self._lock:
                self._busy -= 1
                self._touch()
                if child is not None:
                    self._idle.append((code, child))

    def cluster_threads(self, worker: Worker) -> Mapping[str, int]:
        """Every worker's threads by address, a few seconds old at most."""
        if time.monotonic() - self._asked > _CROWD_SECONDS:
            self._threads, self._asked = sync(worker.loop, worker.scheduler.ncores), time.monotonic()
        return self._threads

    def clear(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop()[1].kill()
            if not self._busy:
                self._payloads.clear()
                while self._folders:
                    self._folders.popitem()[1].cleanup()

    def _unpacked(self, name: str, payload: bytes) -> str:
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
        self._used = time.monotonic()
        if self._janitor is None:
            self._janitor = threading.Thread(target=self._tidy, name="marginbench-janitor", daemon=True)
            self._janitor.start()
            atexit.register(self.clear)

    def _tidy(self) -> None:
        while True:
            time.sleep(1)
            with self._lock:
                if not self._busy and time.monotonic() - self._used > _IDLE_SECONDS:
                    self.clear()


_POOL = _Pool()
