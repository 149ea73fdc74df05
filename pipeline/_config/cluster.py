"""The config's ``cluster``, checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from marginbench.tasks._common.checks import flag, number, one_of, text, whole
from marginbench.tasks._common.errors import InputError

LOOPBACK = "127.0.0.1"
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


def parse_cluster(data: Mapping[str, Any]) -> ClusterSettings:
    positive = number("a positive number of seconds", lambda x: x > 0)
    settings = ClusterSettings(
        workers=whole(1, words=(None,))("cluster.workers", data["workers"]),
        address=None if data["address"] is None else text("cluster.address", data["address"]),
        backend=None if data["backend"] is None else one_of(*BACKENDS)("cluster.backend", data["backend"]),
        options={key: value for key, value in data["options"].items() if value is not None},
        min_workers=whole(0)("cluster.min_workers", data["min_workers"]),
        dashboard=None if data["dashboard"] is None else text("cluster.dashboard", data["dashboard"]),
        connect_seconds=positive("cluster.connect_seconds", data["connect_seconds"]),
        time_alone=flag("cluster.time_alone", data["time_alone"]),
    )
    if settings.address and settings.backend:
        raise InputError("cluster.address joins a running cluster and cluster.backend starts one; give only one")
    if settings.options and not settings.backend:
        raise InputError(f"cluster.options needs cluster.backend, one of {', '.join(BACKENDS)}")
    if settings.backend and (settings.workers or 0) < max(settings.min_workers, 1):
        raise InputError("with cluster.backend, set cluster.workers to the most workers wanted, at least min_workers")
    return settings
