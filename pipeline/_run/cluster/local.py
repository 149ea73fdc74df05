"""Worker processes on the driver's own machine."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec

import dask
from dask.system import CPU_COUNT
from distributed import Nanny, SpecCluster
from distributed.system import MEMORY_LIMIT

from marginbench._config.cluster import ANY_LOOPBACK_PORT, LOOPBACK, ClusterSettings
from marginbench._run.cluster import security
from marginbench._run.cluster.dashboard import TokenScheduler
from marginbench.tasks._common import allowance

# The terminal's Ctrl-C reaches local workers too, and it is for the driver to stop them.
_IGNORE_INTERRUPTS = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
# Dask would wake each process 150 times a second to sample it, on the cores that the solves need. They run in a child,
# which it cannot see.
_UNSAMPLED = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "500ms"}


def local_workers(settings: ClusterSettings) -> int:
    return settings.workers or int(min(CPU_COUNT, allowance.granted_cores()))


def local_memory() -> int:
    """The bytes that local workers share. Dask's own figure overlooks a cgroup below the root, such as a job's."""
    return min(MEMORY_LIMIT, allowance.shared_memory())


def local_cluster(settings: ClusterSettings, stack: ExitStack) -> SpecCluster:
    """Start the workers. They end with ``stack``."""
    workers = local_workers(settings)
    preload = security.private_scratch(stack) / "ignore_interrupts.py"
    preload.write_text(_IGNORE_INTERRUPTS, encoding="utf-8")
    stack.enter_context(dask.config.set(_UNSAMPLED))
    stack.enter_context(_main_not_imported_again())
    credentials = security.local_security()
    listening = {"host": LOOPBACK, "protocol": security.TLS, "security": credentials}
    scheduler = {
        "port": 0,
        "dashboard": settings.dashboard is not None,
        "dashboard_address": settings.dashboard or ANY_LOOPBACK_PORT,  # it serves HTTP even without a dashboard
    }
    worker = {
        "nthreads": 1,
        "memory_limit": local_memory() // workers,
        "dashboard_address": ANY_LOOPBACK_PORT,
        "preload": [str(preload)],
        "silence_logs": logging.CRITICAL,
    }
    # Dask's LocalCluster takes no other class of scheduler.
    cluster = SpecCluster(
        scheduler={"cls": TokenScheduler, "options": listening | scheduler},
        workers={number: {"cls": Nanny, "options": listening | worker} for number in range(workers)},
        security=credentials,
        silence_logs=logging.CRITICAL,
    )
    return stack.enter_context(cluster)


@contextmanager
def _main_not_imported_again() -> Iterator[None]:
    """Keep new worker processes from running the user's script, which would start its sweep again in each of them.

    ``multiprocessing`` imports the main module in every process that it spawns, unless its spec is called ``__main__``.
    """
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
