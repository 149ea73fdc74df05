"""Starting or joining a Dask cluster, and checking that its workers run this release."""

import logging
import math
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from importlib.machinery import ModuleSpec
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Client, LocalCluster
from distributed.deploy import Cluster as DaskCluster
from distributed.system import MEMORY_LIMIT

from marginbench._config.cluster import LOOPBACK, ClusterSettings
from marginbench._run.cluster import task
from marginbench._run.cluster.job_queue import JobQueue
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._worker.host import release
from marginbench.tasks._worker.software import Software, installed_software

NOISY_LOGGERS = ("distributed", "distributed.client", "distributed.gc", "tornado.application", "asyncio", "bokeh")
# The terminal's Ctrl-C reaches local workers too, and it is for the driver to stop them.
_IGNORE_INTERRUPTS = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"


class Cluster:
    """Connects when it is first needed, so that a sweep with nothing left to solve starts no worker.

    ``given`` is the user's own client. It replaces the settings that start or join a cluster, and stays open.
    """

    def __init__(self, settings: ClusterSettings, say: Callable[[str], None], given: Client | None = None) -> None:
        self.settings = settings
        self._say, self._given = say, given
        self._stack = ExitStack()
        self._queue: JobQueue | None = None
        self._software: set[Software] = set()

    @cached_property
    def client(self) -> Client:
        client = self._connect() if self._given is None else self._given
        self._stack.callback(_clear_workers, client)
        if others := _other_releases(client):
            raise InputError("; ".join(others.values()) + ". Install the driver's marginbench on every worker")
        if (self.settings.address or self.settings.dashboard) and client.dashboard_link:
            self._say(f"Dask dashboard: {client.dashboard_link}")
        return client

    def _connect(self) -> Client:
        settings = self.settings
        # Dask logs each lost worker and failed task at length. The sweep reports what matters in its own words.
        for name in NOISY_LOGGERS:
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", message="Sending large graph")
        try:
            target = settings.address or (self._job_queue() if settings.backend else self._local())
            client = Client(target, timeout=settings.connect_seconds, set_as_default=False)
        except InputError:
            raise
        except Exception as error:  # Dask's back ends raise many kinds, most of them about the settings
            what = f"reach the Dask scheduler at {settings.address}" if settings.address else "start the cluster"
            cause = f" ({_first_line(error.__cause__)})" if error.__cause__ else ""
            raise InputError(f"cannot {what}: {str(error).strip() or type(error).__name__}{cause}") from error
        self._stack.callback(client.close, timeout=5)
        return client

    def close(self) -> None:
        with suppress(Exception):  # results are safe by now, whatever state Dask is in
            self._stack.close()

    def wanted_tasks(self, slots: int) -> int:
        """How many tasks to keep at the scheduler. An adaptive cluster grows only while some are waiting."""
        return max(slots, self._queue.most_slots if self._queue else 1)

    def replace_lost_jobs(self) -> None:
        """On a job queue, submit again the jobs that have ended. Call it now and then while work remains."""
        if self._queue is not None:
            self._queue.replace_lost_jobs()

    def other_releases(self) -> dict[str, str]:
        return _other_releases(self.client)

    def default_memory(self) -> float:
        """The most memory that any worker gives a solve when ``limits.memory`` is null; infinite if none can say."""
        if not self.settings.address and self._given is None:
            return expected_memory(self.settings)
        shares = _ask(self.client, task.default_memory, threads=self.client.nthreads())
        return max((share for share in shares.values() if not isinstance(share, Exception)), default=math.inf)

    def note_software(self, worker: str, software: Software) -> None:
        """Say how a worker's software differs from the driver's, unless that was said of another worker."""
        if software not in self._software:
            self._software.add(software)
            if differences := software.differences(installed_software()):
                self._say(
                    f"Warning: worker {worker} is not like the driver: it has {'; '.join(differences)}. Each row "
                    "records its worker's software, and times are marked where they come from unlike workers."
                )

    def _local(self) -> DaskCluster:
        workers = self.settings.workers or CPU_COUNT
        scratch = self._stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        self._stack.enter_context(dask.config.set({"temporary-directory": scratch}))
        self._stack.enter_context(_main_not_imported_again())
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=MEMORY_LIMIT // workers,
            host=LOOPBACK,
            # Without a dashboard the scheduler still serves HTTP, by default on every interface.
            dashboard_address=self.settings.dashboard or f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": self.settings.dashboard is not None},
            preload=[_IGNORE_INTERRUPTS],
            silence_logs=logging.CRITICAL,
        )
        return self._stack.enter_context(cluster)

    def _job_queue(self) -> DaskCluster:
        self._queue = JobQueue(self.settings, self._stack, self._say)
        return self._queue.cluster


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


def expected_memory(settings: ClusterSettings) -> float:
    """A solve's default memory on a cluster that we start; 0 on one that we join, whose workers decide."""
    if settings.address:
        return 0
    if settings.backend:
        with suppress(KeyError, ValueError, TypeError):  # set in Dask's own config, or refused when the cluster starts
            return task.MEMORY_SHARE * parse_bytes(settings.options["memory"]) / settings.options["cores"]
        return math.inf
    return task.MEMORY_SHARE * MEMORY_LIMIT / (settings.workers or CPU_COUNT)


def _other_releases(client: Client) -> dict[str, str]:
    """The workers whose marginbench is not the driver's, each with a sentence that says so."""
    others = {}
    for address, answer in _ask(client, release).items():
        if answer != release():
            theirs = (
                f"marginbench {answer}" if isinstance(answer, str) else f"no such marginbench ({_first_line(answer)})"
            )
            others[address] = f"worker {address} has {theirs}, and the driver has marginbench {release()}"
    return others


def _ask(client: Client, function: Callable[..., Any], **arguments: Any) -> dict[str, Any]:
    """Run a function on every worker that can be reached, and return each one's result or exception.

    It must be a module's own function, which travels by name. Any other travels as bytecode, which another version of
    Python cannot run.
    """
    answers = client.run(function, on_error="return", **arguments)
    return {address: answer for address, answer in answers.items() if not isinstance(answer, OSError)}


def _clear_workers(client: Client) -> None:
    if client.status == "running":
        with suppress(OSError, TimeoutError):
            _ask(client, task.clear_pool)


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
