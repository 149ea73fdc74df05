"""The memory that a solve gets by default, and warnings about a limit that the memory cannot meet."""

import math
import os
import re
import socket
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import psutil
from distributed import Worker

from marginbench._config.cluster import ClusterSettings
from marginbench._run.cluster import worker_state
from marginbench._run.cluster.job_options import job_size
from marginbench._run.cluster.local import local_memory, local_workers
from marginbench.tasks._common import allowance, cgroups
from marginbench.tasks._common.errors import InputError

# By default solves may use this share of the memory. The rest is for the workers themselves.
MEMORY_SHARE = 0.9
_WORKER_LOCK = re.compile(r"/worker-[^/]+\.dirlock$")
_NAMED_HOSTS = 3  # in a warning; the others are counted


@dataclass(frozen=True, kw_only=True)
class WorkerMemory:
    """What bounds the memory of one worker's solves, in bytes.

    Attributes:
        shared: The host's memory and each cgroup's, by a name that is the same for all of a host's workers in it.
        each: The most for any one process.
    """

    host: str
    threads: int
    shared: Mapping[str, int]
    each: float


@dataclass(frozen=True, order=True)
class _Room:
    """So many bytes for so many solves at once."""

    size: float
    solves: int

    @property
    def share(self) -> float:
        return self.size / self.solves


def expected_memory(settings: ClusterSettings) -> float:
    """A solve's default memory on a cluster that we start; 0 on one that we join, whose workers decide."""
    return 0 if settings.address else MEMORY_SHARE * _planned_room(settings, alone=False).share


def default_memory(dask_worker: Worker, threads: Mapping[str, int]) -> int:
    """One solve's share of the host's memory, of each cgroup around the worker, and of the worker's own limit.

    ``threads`` has the cluster's threads, each under an address on their host. ``Client.run`` passes the worker to a
    parameter of this name.
    """
    host = dask_worker.address.rpartition(":")[0] + ":"
    on_host = sum(count for address, count in threads.items() if address.startswith(host))
    return int(MEMORY_SHARE * _share(dask_worker, on_host))


def memory_warnings(settings: ClusterSettings, limit: int | None, *, alone: bool = False) -> Iterator[str]:
    """For a cluster that we start. ``limit`` is ``limits.memory``; ``alone`` means one solve at a time on a host."""
    if limit and not settings.address and limit > (room := _planned_room(settings, alone=alone)).share:
        if settings.backend:
            yield _warning(limit, room, "in each job", "raise cluster.options.memory")
        else:
            yield _warning(limit, room, "on this machine", "lower cluster.workers" if room.solves > 1 else None)


def worker_memory(dask_worker: Worker) -> WorkerMemory:
    """What each worker of a cluster that we join runs, for ``joined_memory_warnings``."""
    # Every container calls its own cgroup by the same path, so they are told apart by inode.
    shared = {f"cgroup {os.stat(group).st_ino}": size for group, size in cgroups.memory_limits().items()}
    return WorkerMemory(
        host=socket.gethostname(),
        threads=dask_worker.identity()["nthreads"],
        shared={"host": psutil.virtual_memory().total, **shared},
        each=allowance.process_memory(),
    )


def joined_memory_warnings(answers: Mapping[str, object], limit: int | None, *, alone: bool = False) -> Iterator[str]:
    """At most one warning, from each worker's answer to ``worker_memory``. A worker that failed is left out."""
    if not limit:
        return
    by_host = defaultdict(list)
    for answer in answers.values():
        if isinstance(answer, WorkerMemory):
            by_host[answer.host].append(answer)
    rooms = {host: _tightest_room(workers, alone=alone) for host, workers in by_host.items()}
    if short := sorted((room.share, host) for host, room in rooms.items() if limit > room.share):
        tightest, *others = (host for _, host in short)
        room = rooms[tightest]
        warning = _warning(limit, room, f"on {tightest}", "run fewer worker threads" if room.solves > 1 else None)
        if others:
            unnamed = f" and {len(others) - _NAMED_HOSTS:,} more" if len(others) > _NAMED_HOSTS else ""
            warning += f" Memory is also short on {', '.join(others[:_NAMED_HOSTS])}{unnamed}."
        yield warning


def _planned_room(settings: ClusterSettings, *, alone: bool) -> _Room:
    if not settings.backend:
        shared = _Room(local_memory(), 1 if alone else local_workers(settings))
        return min(shared, _Room(allowance.process_memory(), 1), key=lambda room: room.share)
    try:
        job = job_size(settings)
    except InputError:  # it is raised again when the cluster starts
        return _Room(math.inf, 1)
    return _Room(job.memory, 1 if alone else job.threads)


def _tightest_room(workers: list[WorkerMemory], *, alone: bool) -> _Room:
    """Of all that bounds the workers of one host, what leaves a solve the least."""
    solves: Counter[tuple[str, int]] = Counter()
    for worker in workers:
        solves.update(dict.fromkeys(worker.shared.items(), worker.threads))
    rooms = [_Room(size, 1 if alone else count) for (_, size), count in solves.items()]
    return min(*rooms, *(_Room(worker.each, 1) for worker in workers), key=lambda room: room.share)


def _warning(limit: int, room: _Room, place: str, other_remedy: str | None) -> str:
    users = f"{room.solves:,} solves at once share" if room.solves > 1 else "a solve can have at most"
    return (
        f"Warning: limits.memory is {_size(limit)}, but {users} {_size(room.size)} {place}. The system may kill a "
        f"solve or its worker before the limit does. Lower it to {_size(MEMORY_SHARE * room.share)}"
        f"{f', or {other_remedy}' if other_remedy else ''}."
    )


def _size(size: float) -> str:
    unit, scale = next((pair for pair in (("TB", 1e12), ("GB", 1e9)) if size >= pair[1]), ("MB", 1e6))
    return f"{round(size / scale, 2):g} {unit}"


@lru_cache(maxsize=1)  # every batch asks, and the answer changes only as workers come and go
def _share(worker: Worker, on_host: int) -> float:
    own, total = worker.identity()["nthreads"], psutil.virtual_memory().total
    # The host's other workers may belong to other jobs, each with a cgroup of its own.
    of_groups = [size / _workers_in(group) / own for group, size in cgroups.memory_limits().items() if size < total]
    return min(
        total / max(on_host, own), *of_groups, worker_state.memory_per_thread(worker), allowance.process_memory()
    )


def _workers_in(group: Path) -> int:
    """The number of Dask workers in a cgroup. Each holds a lock file open beside its scratch folder."""
    locks = set()
    for process in cgroups.processes(group):
        with suppress(psutil.Error, OSError):  # it has ended, or is another user's
            locks |= {file.path for file in psutil.Process(process).open_files() if _WORKER_LOCK.search(file.path)}
    return max(len(locks), 1)
