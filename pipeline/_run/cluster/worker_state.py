"""Every use of a Dask worker's internal state. pyproject.toml bounds Dask's version for the sake of this module."""

import math
from collections.abc import Callable

from distributed import Lock, Worker


def cancellation_test(worker: Worker) -> Callable[[], bool]:
    """Within a task, a function that says whether Dask has given it up, as it does when the driver has gone."""
    task = worker.state.tasks[worker.get_current_task()]
    return lambda: task.state in ("cancelled", "forgotten")


def memory_per_thread(worker: Worker) -> float:
    """Each thread's share of the worker's own limit in bytes; infinite if it has none."""
    return (worker.memory_manager.memory_limit or math.inf) / worker.state.nthreads


def cluster_lock(worker: Worker, name: str) -> Lock:
    """A lock that the scheduler holds, without making a client."""
    return Lock(name, scheduler_rpc=worker.scheduler, loop=worker.loop)
