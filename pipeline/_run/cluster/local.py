"""Worker processes on the driver's own machine."""

import logging
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec

import dask
from dask.system import CPU_COUNT
from distributed import LocalCluster
from distributed.system import MEMORY_LIMIT

from marginbench._config.cluster import LOOPBACK, ClusterSettings

# The terminal's Ctrl-C reaches local workers too, and it is for the driver to stop them.
_IGNORE_INTERRUPTS = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"


def local_cluster(settings: ClusterSettings, stack: ExitStack) -> LocalCluster:
    """Start the workers. They end with ``stack``."""
    workers = settings.workers or CPU_COUNT
    scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
    stack.enter_context(dask.config.set({"temporary-directory": scratch}))
    stack.enter_context(_main_not_imported_again())
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=MEMORY_LIMIT // workers,
        host=LOOPBACK,
        # Without a dashboard the scheduler still serves HTTP, by default on every interface.
        dashboard_address=settings.dashboard or f"{LOOPBACK}:0",
        scheduler_kwargs={"dashboard": settings.dashboard is not None},
        preload=[_IGNORE_INTERRUPTS],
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
