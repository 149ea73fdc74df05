"""What a job queue's cluster is started with."""

import pkgutil
import shutil
from collections.abc import Callable
from typing import Any

from marginbench._config.cluster import BACKENDS, LOOPBACK, ClusterSettings
from marginbench.tasks._common.errors import InputError


def backend_and_options(settings: ClusterSettings, say: Callable[[str], None]) -> tuple[Any, dict[str, Any]]:
    """The class of dask-jobqueue, and its arguments. These always have ``cores`` and ``processes``."""
    assert settings.backend is not None
    backend = pkgutil.resolve_name(f"dask_jobqueue.{BACKENDS[settings.backend]}")
    if settings.backend != "local" and not shutil.which(command := backend.job_cls.submit_command.split()[0]):
        raise InputError(f"cluster.backend is {settings.backend}, but its command {command} is not on the PATH")
    options = dict(settings.options)
    scheduler = {"dashboard_address": settings.dashboard or f"{LOOPBACK}:0", **options.pop("scheduler_options", {})}
    if not options.get("interface") and not scheduler.keys() & {"host", "interface"}:
        scheduler["host"] = LOOPBACK
        say("The scheduler listens on loopback. For jobs on other machines, set cluster.options.interface.")
    # One worker for each core, so that each can be retired alone; the back ends' default is fewer, with threads.
    options.setdefault("processes", options.get("cores"))
    return backend, {**options, "scheduler_options": scheduler}
