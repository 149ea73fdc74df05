"""What runs on a Dask worker: a batch of fold-solves, handed one by one to a killable child, and what they need."""

import atexit
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import psutil
from dask.system import CPU_COUNT
from distributed import Worker, get_worker
from distributed.comm import get_address_host
from distributed.system import MEMORY_LIMIT

from marginbench.tasks._common import allowance
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.answer import Answer, Phase
from marginbench.tasks._worker.compiling import COMPILING_TOPIC
from marginbench.tasks._worker.host import release
from marginbench.tasks._worker.supervisor import Attempt, Child, Limits, Workload

# By default solves may use this share of the memory. The rest is for the workers themselves.
MEMORY_SHARE = 0.9
# A batch also ends once it holds this much of what `save` keeps, since the driver holds a whole reply in memory.
_BATCH_FILE_BYTES = 2 * 10**6
_IDLE_SECONDS = 20.0  # without a task, before the children are ended and the payloads forgotten
_PAYLOAD_BYTES = 10**9  # beyond this, the payloads that were used longest ago are forgotten
_BATCH_PAYLOADS = 2  # a dataset and the user's code, which stay whatever their size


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
class Reply:
    """The attempts at a batch's first jobs, or the names of the payloads that the worker lacks."""

    attempts: list[Attempt] = field(default_factory=list)
    missing: tuple[str, ...] = ()


class WorkerPool:
    """The idle children, datasets and users' files that a worker's threads share, until no task comes for a while."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._idle: list[Child] = []
        self._payloads: OrderedDict[str, bytes] = OrderedDict()
        self._busy = 0
        self._cleaner = threading.Timer(_IDLE_SECONDS, self.clear)

    def keep(self, payloads: Mapping[str, bytes]) -> None:
        with self._lock:
            self._touch()
            self._payloads.update(payloads)
            while len(self._payloads) > _BATCH_PAYLOADS and sum(map(len, self._payloads.values())) > _PAYLOAD_BYTES:
                self._payloads.popitem(last=False)

    def payloads(self, names: Sequence[str]) -> dict[str, bytes]:
        """Those of them that are here."""
        with self._lock:
            self._touch()
            found = {name: self._payloads[name] for name in names if name in self._payloads}
            for name in found:
                self._payloads.move_to_end(name)
            return found

    @contextmanager
    def child(self, code: bytes | None) -> Iterator[Child]:
        """A child that has imported no other version of the user's code."""
        with self._lock:
            self._busy += 1
            child = self._idle.pop() if self._idle else None
        try:
            if child is not None and (child.code != code or not child.alive):
                child.kill()
                child = None
            child = child or Child(code)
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

    def _touch(self) -> None:
        """Begin the wait for clearing anew."""
        self._cleaner.cancel()
        self._cleaner = threading.Timer(_IDLE_SECONDS, self.clear)
        self._cleaner.daemon = True
        self._cleaner.start()


POOL = WorkerPool()
atexit.register(POOL.clear)


def run_batch(batch: Batch) -> Reply:
    worker = get_worker()
    if release() != batch.release:
        raise RuntimeError(f"it has marginbench {release()}, and the driver has {batch.release}")
    names = [name for name in (batch.data, batch.code) if name]
    payloads = POOL.payloads(names)
    if missing := tuple(name for name in names if name not in payloads):
        return Reply(missing=missing)
    memory = batch.limits.memory or default_memory(worker, batch.host_threads)
    task = worker.state.tasks[worker.get_current_task()]

    def cancelled() -> bool:
        """Whether Dask has given up the task, as when the driver has gone. No public call tells a task that."""
        return task.state in ("cancelled", "forgotten")

    try:
        return Reply(attempts=_run(batch, payloads, memory, cancelled))
    except OSError as error:  # such as a full temporary folder
        answer = Answer(status=Status.CRASHED, message=f"no process to solve in: {error}")
        return Reply(attempts=[Attempt(key=batch.keys[0], answer=answer, phase=Phase.STARTING)])


def receive(payloads: Mapping[str, bytes]) -> None:
    POOL.keep(payloads)


def clear_pool() -> None:
    POOL.clear()


def default_memory(dask_worker: Worker, host_threads: Mapping[str, int]) -> int:
    """A solve's limit when the sweep sets none: most of its share of the host, the job and the worker.

    ``Client.run`` passes the worker to a parameter of this name.
    """
    about = dask_worker.identity()
    threads, limit = about["nthreads"], about["memory_limit"]
    on_host = max(host_threads.get(get_address_host(dask_worker.address), 0), threads)
    in_job = threads
    # Dask's automatic limit overlooks most jobs' cgroups. So a worker that was not given its part of the job is taken
    # to share it with the host's others, as far as the job has cores.
    if not limit or limit == int(MEMORY_LIMIT * min(1, threads / CPU_COUNT)):
        in_job = max(threads, min(on_host, CPU_COUNT, allowance.granted_cores()))
    shares = psutil.virtual_memory().total / on_host, allowance.shared_memory() / in_job, (limit or math.inf) / threads
    return int(MEMORY_SHARE * min(*shares, allowance.process_memory()))


def _run(batch: Batch, payloads: Mapping[str, bytes], memory: int, cancelled: Callable[[], bool]) -> list[Attempt]:
    """Run the batch's jobs in turn, until its time is up, its reply is full or one fails."""
    work = Workload(jobs=batch.jobs, keys=batch.keys, data=payloads[batch.data], data_name=batch.data)
    attempts: list[Attempt] = []
    with POOL.child(payloads[batch.code] if batch.code else None) as child:
        child.on_compiling = lambda: get_worker().log_event(COMPILING_TOPIC, "")
        deadline, file_bytes = time.monotonic() + batch.seconds, 0
        for index in range(len(batch.keys)):
            attempt = child.run(work, index, batch.limits.seconds, memory, cancelled)
            if attempt.answer.status is Status.OUT_OF_MEMORY and not child.alive and child.runs > 1:
                break  # what earlier solves left may be the cause, so it is handed back, to run in a new child
            attempts.append(attempt)
            file_bytes += sum(len(content or b"") for files in attempt.answer.files for content in files.values())
            is_full = file_bytes > _BATCH_FILE_BYTES or time.monotonic() > deadline
            if is_full or attempt.answer.traceback or not child.alive or cancelled():
                break
    return attempts
