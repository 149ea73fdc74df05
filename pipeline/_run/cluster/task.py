"""What runs on a Dask worker: a batch of fold-solves, handed one by one to a killable child, and what they need."""

import atexit
import math
import pickle
import tempfile
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from distributed import Worker, get_worker
from distributed.comm import get_address_host

from marginbench.tasks._common import allowance
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.answer import Answer
from marginbench.tasks._worker.host import release
from marginbench.tasks._worker.messages import Phase
from marginbench.tasks._worker.supervisor import Attempt, Child, Limits, Workload

# By default solves may use this share of the memory. The rest is for the workers themselves.
MEMORY_SHARE = 0.9
# A batch also ends once it holds this much of what `save` keeps, since the driver holds a whole reply in memory.
_BATCH_FILE_BYTES = 2 * 10**6
# A child that began a solve holding this much more than when it was new may be to blame for a lack of memory.
_INHERITED_BYTES = 50 * 10**6
_IDLE_SECONDS = 20.0  # without a task, before the children are ended and the payloads forgotten
_PAYLOAD_BYTES = 10**9  # beyond this, the payloads that were used longest ago are forgotten


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Solves on one dataset.

    Attributes:
        jobs: A pickled list of jobs, which only the child opens.
        keys: Their keys, in the same order.
        data: The name of the dataset's payload.
        code: The name of the payload with the user's Python files, if there are any.
        host_threads: The worker threads on each host, among which its memory is shared.
        seconds: After this long it hands back its unstarted solves.
    """

    release: str
    jobs: bytes
    keys: Sequence[str]
    data: str
    code: str | None
    limits: Limits
    host_threads: Mapping[str, int]
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """The payloads that a worker asked for, by name. It must keep all that are ``needed`` together with them."""

    payloads: Mapping[str, bytes]
    needed: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Reply:
    """The attempts at a batch's first jobs, or the names of the payloads that the worker lacks."""

    worker: str
    attempts: list[Attempt] = field(default_factory=list)
    missing: tuple[str, ...] = ()


class WorkerPool:
    """The idle children, datasets and users' files that a worker's threads share, until no task comes for a while."""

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


def run_batch(batch: Batch) -> Reply:
    worker = get_worker()
    if release() != batch.release:
        raise RuntimeError(f"worker {worker.address} has marginbench {release()}, not {batch.release}")
    names = [name for name in (batch.data, batch.code) if name]
    payloads = POOL.payloads(names, {})
    if missing := tuple(name for name in names if name not in payloads):
        return Reply(worker=worker.address, missing=missing)
    memory = batch.limits.memory or default_memory(worker, batch.host_threads)
    task = worker.state.tasks[worker.get_current_task()]

    def cancelled() -> bool:
        """Whether Dask has given up the task, as when the driver has gone. No public call tells a task that."""
        return task.state in ("cancelled", "forgotten")

    try:
        attempts = _run(batch, payloads, memory, cancelled)
    except OSError as error:  # such as a full temporary folder
        answer = Answer(status=Status.CRASHED, message=f"no process to solve in: {error}")
        attempts = [Attempt(key=batch.keys[0], answer=answer, phase=Phase.STARTING)]
    return Reply(worker=worker.address, attempts=attempts)


def receive(delivery: Delivery) -> None:
    POOL.payloads(delivery.needed, delivery.payloads)


def clear_pool() -> None:
    POOL.clear()


def solve_room(dask_worker: Worker, host_threads: Mapping[str, int] | None) -> float:
    """One solve's share of the host's memory, and of what the worker is allowed. None means that it runs alone.

    ``Client.run`` passes the worker to a parameter of this name.
    """
    threads = on_host = 1
    if host_threads is not None:
        threads = dask_worker.identity()["nthreads"]
        on_host = max(host_threads.get(get_address_host(dask_worker.address), 0), threads)
    return min(psutil.virtual_memory().total / on_host, allowance.shared_memory() / threads, allowance.process_memory())


def default_memory(dask_worker: Worker, host_threads: Mapping[str, int]) -> int:
    """A solve's limit when the sweep sets none: most of its room, or of its share of the worker's own limit."""
    about = dask_worker.identity()
    of_worker = (about["memory_limit"] or math.inf) / about["nthreads"]
    return int(MEMORY_SHARE * min(solve_room(dask_worker, host_threads), of_worker))


def _run(batch: Batch, payloads: Mapping[str, bytes], memory: int, cancelled: Callable[[], bool]) -> list[Attempt]:
    """Run the batch's jobs in turn, until its time is up, its reply is full or one fails."""
    work = Workload(jobs=batch.jobs, keys=batch.keys, data=payloads[batch.data], data_name=batch.data)
    attempts: list[Attempt] = []
    with POOL.child(batch.code, payloads) as child:
        deadline, file_bytes = time.monotonic() + batch.seconds, 0
        for index in range(len(batch.keys)):
            attempt = child.run(work, index, batch.limits.seconds, memory, cancelled)
            if attempt.answer.status is Status.OUT_OF_MEMORY and not child.alive and child.inherited > _INHERITED_BYTES:
                break  # what earlier solves left may be the cause, so it is handed back, to run in a new child
            attempts.append(attempt)
            file_bytes += sum(len(content or b"") for files in attempt.answer.files for content in files.values())
            is_full = file_bytes > _BATCH_FILE_BYTES or time.monotonic() > deadline
            if is_full or attempt.answer.traceback or not child.alive or cancelled():
                break
    return attempts
