"""Starting or joining a Dask cluster, and checking that its workers run this release."""

import logging
import math
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

from distributed import Client
from distributed.deploy import Cluster as DaskCluster

from marginbench._config.cluster import ClusterSettings
from marginbench._run.cluster import task
from marginbench._run.cluster.job_queue import JobQueue
from marginbench._run.cluster.local import local_cluster
from marginbench._run.cluster.memory import default_memory, expected_memory
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._worker.host import release
from marginbench.tasks._worker.software import Software, installed_software

NOISY_LOGGERS = ("distributed", "distributed.client", "distributed.gc", "tornado.application", "asyncio", "bokeh")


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
            target = settings.address or (
                self._job_queue() if settings.backend else local_cluster(settings, self._stack)
            )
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
        shares = _ask(self.client, default_memory, threads=self.client.nthreads())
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

    def _job_queue(self) -> DaskCluster:
        self._queue = JobQueue(self.settings, self._stack, self._say)
        return self._queue.cluster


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
