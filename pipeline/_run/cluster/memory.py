"""The memory that a solve has room for on a cluster that we start, and the warning about a limit beyond it."""

import math
from collections.abc import Iterator

from rich.filesize import decimal

from marginbench._config.cluster import ClusterSettings
from marginbench._run.cluster.job_options import job_memory_and_threads
from marginbench._run.cluster.local import local_memory, local_workers
from marginbench._run.cluster.task import MEMORY_SHARE
from marginbench.tasks._common import allowance
from marginbench.tasks._common.errors import InputError


def expected_memory(settings: ClusterSettings) -> float:
    """A solve's default memory on a cluster that we start; 0 on one that we join, whose workers decide."""
    return 0 if settings.address else MEMORY_SHARE * _planned_room(settings, alone=False)


def memory_warnings(settings: ClusterSettings, limit: int | None, *, alone: bool = False) -> Iterator[str]:
    """Warn if a cluster that we start cannot meet ``limits.memory``. ``alone`` means one solve at a time on a host."""
    if limit and not settings.address and limit > (room := _planned_room(settings, alone=alone)):
        place = "in a job" if settings.backend else "on this machine"
        yield (
            f"Warning: limits.memory is {decimal(limit)}, but each solve has room for {decimal(int(room))} {place}. "
            "The system may kill a solve or its worker before the limit does. "
            f"Lower it to {decimal(int(MEMORY_SHARE * room))}, or give each worker more memory."
        )


def _planned_room(settings: ClusterSettings, *, alone: bool) -> float:
    if not settings.backend:
        return min(local_memory() / (1 if alone else local_workers(settings)), allowance.process_memory())
    try:
        memory, threads = job_memory_and_threads(settings)
    except InputError:  # it is raised again when the cluster starts
        return math.inf
    return memory / (1 if alone else threads)
