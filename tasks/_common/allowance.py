"""The memory and the cores that this process is allowed, which in a container or a job are less than the machine's."""

import math
import os
import sys
from functools import cache

import psutil

from marginbench.tasks._common import cgroups


def shared_memory() -> int:
    """The bytes that this process and all that it starts may use between them."""
    # Linux does not enforce RLIMIT_RSS, but Slurm sets it to the job's memory, even where it makes no cgroup.
    return int(min(psutil.virtual_memory().total, *cgroups.memory_limits().values(), _soft_limit("RLIMIT_RSS")))


def process_memory() -> float:
    """The bytes that each process may allocate, as ``ulimit`` sets them; infinite if there is no such limit."""
    return min(_soft_limit("RLIMIT_AS"), _soft_limit("RLIMIT_DATA"), _soft_limit("RLIMIT_RSS"))


@cache
def granted_cores() -> float:
    """The whole cores of a cgroup's quota, rounded up, or of a Slurm job; infinite if there is neither.

    Dask and Numba already go by the cores that the process is bound to.
    """
    quota, in_job = cgroups.cpu_quota(), os.environ.get("SLURM_CPUS_ON_NODE", "")
    cores = math.ceil(quota) if math.isfinite(quota) else quota
    return min(cores, int(in_job)) if in_job.isdecimal() and int(in_job) else cores


def _soft_limit(name: str) -> float:
    if sys.platform == "win32":
        return math.inf
    import resource

    size = resource.getrlimit(getattr(resource, name))[0]
    return size if size > 0 and size != resource.RLIM_INFINITY else math.inf
