"""The memory that a solve has room for on a cluster that we start, and the warning about a limit beyond it."""

import math
from collections.abc import Iterator

from rich.filesize import decimal

from marginbench._config.cluster import ClusterSettings
from marginbench.tasks._common import allowance
from marginbench.tasks._common.errors import InputError


def expected_memory(settings: ClusterSettings) -> float:
    """A solve's default memory on a cluster that we start; 0 on one that we join, whose workers decide."""
    return 0 if settings.address else _planned_room(settings, alone=False)[1]


def memory_warnings(settings: ClusterSettings, limit: int | None, *, alone: bool = False) -> Iterator[str]:
    """Warn if a cluster that we start cannot meet ``limits.memory``. ``alone`` means one solve at a time on a host."""
    room, default = _planned_room(settings, alone=alone) if limit and not settings.address else (math.inf, math.inf)
    if limit and limit > room:
        place = "in a job" if settings.backend else "on this machine"
        yield (
            f"Warning: limits.memory is {decimal(limit)}, but each solve has room for {decimal(int(room))} {place}. "
            "The system may kill a solve or its worker before the limit does. "
            f"Lower it to {decimal(int(default))}, or give each worker more memory."
        )


def _planned_room(settings: ClusterSettings, *, alone: bool) -> tuple[float, float]:
    """The bytes that there are for each solve, and those that it may use by default."""
    # These bring Dask, which is slow to import.
    from marginbench._run.cluster.job_options import job_memory_and_threads
    from marginbench._run.cluster.local import local_memory, local_workers
    from marginbench._run.cluster.task import MEMORY_SHARE

    try:
        memory, threads = (
            job_memory_and_threads(settings) if settings.backend else (local_memory(), local_workers(settings))
        )
    except InputError:  # it is raised again when the cluster starts
        return math.inf, math.inf
    room = min(memory / (1 if alone else threads), math.inf if settings.backend else allowance.process_memory())
    return room, MEMORY_SHARE * room
