"""The Dask tasks: a batch of fold-solves, handed one by one to a killable child, and a delivery of their data."""

import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache

from distributed import Lock, Worker, get_worker

from marginbench._run.cluster import worker_state
from marginbench._run.cluster.memory import default_memory
from marginbench._run.cluster.pool import POOL
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.answer import Answer
from marginbench.tasks._worker.host import release
from marginbench.tasks._worker.messages import Phase
from marginbench.tasks._worker.supervisor import Attempt, CancelledError, Limits, Workload

# A batch also ends once it holds this much of what `save` keeps, since the driver holds a whole reply in memory.
_BATCH_FILE_BYTES = 2 * 10**6
# A child that began a solve holding this much more than when it was new may be to blame for a lack of memory.
_INHERITED_BYTES = 50 * 10**6
_LOCK_SECONDS = 2  # between looks at whether a batch that waits for its host is still wanted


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
        exclusive: Whether to wait until no other such batch runs on the host.
    """

    release: str
    jobs: bytes
    keys: Sequence[str]
    data: str
    code: str | None
    limits: Limits
    host_threads: Mapping[str, int]
    seconds: float
    exclusive: bool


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


def run_batch(batch: Batch) -> Reply:
    worker = get_worker()
    if release() != batch.release:
        raise RuntimeError(f"worker {worker.address} has marginbench {release()}, not {batch.release}")
    cancelled = worker_state.cancellation_test(worker)
    names = [name for name in (batch.data, batch.code) if name]
    payloads = POOL.payloads(names, {})
    if missing := tuple(name for name in names if name not in payloads):
        return Reply(worker=worker.address, missing=missing)
    memory = batch.limits.memory or default_memory(worker, batch.host_threads)
    with ExitStack() as stack:
        if batch.exclusive:
            stack.enter_context(_alone_on_host(worker, cancelled))
        try:
            attempts = _run(batch, payloads, memory, cancelled)
        except OSError as error:  # such as a full temporary folder
            answer = Answer(status=Status.CRASHED, message=f"no process to solve in: {error}")
            attempts = [Attempt(key=batch.keys[0], answer=answer, phase=Phase.STARTING)]
    return Reply(worker=worker.address, attempts=attempts)


def receive(delivery: Delivery) -> None:
    POOL.payloads(delivery.needed, delivery.payloads)


@contextmanager
def _alone_on_host(worker: Worker, cancelled: Callable[[], bool]) -> Iterator[None]:
    """The scheduler takes the lock away from a worker that has fallen silent."""
    lock = _host_lock(worker)
    while not lock.acquire(timeout=_LOCK_SECONDS):
        if cancelled():
            raise CancelledError
    try:
        yield
    finally:
        lock.release()


@cache
def _host_lock(worker: Worker) -> Lock:
    return worker_state.cluster_lock(worker, f"marginbench-timing-{socket.gethostname()}")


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
            if file_bytes > _BATCH_FILE_BYTES:
                break
            if time.monotonic() > deadline or attempt.answer.traceback or not child.alive or cancelled():
                break
    return attempts


def clear_pool() -> None:
    """End this worker's idle children and forget its payloads."""
    POOL.clear()
