"""The memory that a solve gets by default."""

import math
from collections.abc import Mapping
from contextlib import suppress

import psutil
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Worker
from distributed.comm import get_address_host
from distributed.system import MEMORY_LIMIT

from marginbench._config.cluster import ClusterSettings
from marginbench._run.cluster import worker_state

# By default solves may use this share of the memory. The rest is for the workers themselves.
MEMORY_SHARE = 0.9


def expected_memory(settings: ClusterSettings) -> float:
    """A solve's default memory on a cluster that we start; 0 on one that we join, whose workers decide."""
    if settings.address:
        return 0
    if settings.backend:
        with suppress(KeyError, ValueError, TypeError):  # set in Dask's own config, or refused when the cluster starts
            return MEMORY_SHARE * parse_bytes(settings.options["memory"]) / settings.options["cores"]
        return math.inf
    return MEMORY_SHARE * MEMORY_LIMIT / (settings.workers or CPU_COUNT)


def default_memory(dask_worker: Worker, threads: Mapping[str, int]) -> int:
    """One solve's share of the host's memory, and of the worker's own limit where it has one.

    ``Client.run`` passes the worker to a parameter of this name.
    """
    host = get_address_host(dask_worker.address)
    sharing = sum(count for address, count in threads.items() if get_address_host(address) == host)
    of_host = psutil.virtual_memory().total / max(sharing, 1)
    return int(MEMORY_SHARE * min(of_host, worker_state.memory_per_thread(dask_worker)))
