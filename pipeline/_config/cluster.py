"""The config's ``cluster``, checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from marginbench.tasks._common.checks import Check, flag, one_of, optional, positive, text, whole
from marginbench.tasks._common.errors import InputError

LOOPBACK = "127.0.0.1"
ANY_LOOPBACK_PORT = f"{LOOPBACK}:0"
# Each back end's class in dask_jobqueue. `local` runs its job scripts on this machine, to try a set-up.
BACKENDS = {
    "slurm": "SLURMCluster",
    "pbs": "PBSCluster",
    "sge": "SGECluster",
    "lsf": "LSFCluster",
    "oar": "OARCluster",
    "moab": "MoabCluster",
    "htcondor": "HTCondorCluster",
    "local": "local.LocalCluster",
}
_LEAST_MEMORY = 10**6  # less is surely a number that lacks its unit


@dataclass(frozen=True, kw_only=True)
class ClusterSettings:
    workers: int | None
    address: str | None
    backend: str | None
    options: Mapping[str, Any] = field(hash=False)
    min_workers: int
    dashboard: str | None
    connect_seconds: float
    time_alone: bool


_CHECKS: dict[str, Check[Any]] = {
    "workers": optional(whole(1)),
    "address": optional(text),
    "backend": optional(one_of(*BACKENDS)),
    "options": lambda _, options: {key: value for key, value in options.items() if value is not None},
    "min_workers": whole(0),
    "dashboard": optional(text),
    "connect_seconds": positive,
    "time_alone": flag,
}


def parse_cluster(data: Mapping[str, Any]) -> ClusterSettings:
    settings = ClusterSettings(**{key: check(f"cluster.{key}", data[key]) for key, check in _CHECKS.items()})
    if settings.address and settings.backend:
        raise InputError("cluster.address joins a running cluster and cluster.backend starts one; give only one")
    if settings.options and not settings.backend:
        raise InputError(f"cluster.options needs cluster.backend, one of {', '.join(BACKENDS)}")
    if settings.backend and (settings.workers or 0) < max(settings.min_workers, 1):
        raise InputError("with cluster.backend, set cluster.workers to the most workers wanted, at least min_workers")
    return settings


def memory_bytes(size: object) -> int | None:
    """The bytes in an amount of memory such as 4GB, or None if it is not one."""
    from dask.utils import parse_bytes  # slow to import

    try:
        count = parse_bytes(str(size))
    except (ValueError, OverflowError):
        return None
    return count if count >= _LEAST_MEMORY else None
