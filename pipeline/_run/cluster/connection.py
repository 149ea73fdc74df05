"""Starting or joining a Dask cluster, checking that its workers run this release, and telling of its troubles.

Dask is slow to import, so what needs it is imported only once there is something to solve.
"""

from __future__ import annotations

import asyncio
import logging
import math
import sys
import warnings
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from marginbench._config.cluster import ClusterSettings
from marginbench._run.cluster import memory
from marginbench._run.cluster.heartbeats import SILENT_SECONDS, Heartbeats, WorkerList
from marginbench._run.cluster.scheduler import Scheduler, connect
from marginbench.tasks._common.errors import InputError, MarginbenchError
from marginbench.tasks._common.wording import COMPILING, listing
from marginbench.tasks._worker.compiling import COMPILING_TOPIC
from marginbench.tasks._worker.host import release
from marginbench.tasks._worker.software import Software, installed_software

if TYPE_CHECKING:
    from distributed import Client

    from marginbench._run.cluster.job_queue import JobQueue

NOISY_LOGGERS = ("distributed", "distributed.client", "distributed.gc", "tornado.application", "asyncio", "bokeh")
_LOST_SECONDS = 300.0  # for which a connected scheduler may be silent, unless cluster.connect_seconds is longer
_CLOSE_SECONDS = 3.0  # for the client to disconnect from the scheduler
_OPEN_FILES = 10_240 if sys.platform == "darwin" else 65_536  # macOS refuses more, whatever its hard limit says


class ClusterLostError(MarginbenchError):
    """The scheduler has gone."""


class Cluster:
    """A sweep's cluster. It connects when first needed, so that a sweep with nothing left to solve starts no worker.

    ``given`` is the user's own client. It replaces the settings that start or join a cluster, and stays open.
    """

    def __init__(self, settings: ClusterSettings, say: Callable[[str], None], given: Client | None = None) -> None:
        self.settings = settings
        self._say, self._given = say, given
        self._joins = given is not None or settings.address is not None
        self.is_local = not self._joins and settings.backend is None
        self._stack = ExitStack()
        self._queue: JobQueue | None = None
        self._heartbeats: Heartbeats
        self._workers = WorkerList()
        self._in_touch = True
        self._software: set[Software] = set()
        self._said: set[str] = set()

    @cached_property
    def scheduler(self) -> Scheduler:
        from marginbench._run.cluster.task import clear_pool

        scheduler = Scheduler(self._given or self._connect())
        scheduler.client.subscribe_topic(COMPILING_TOPIC, lambda _: self._say_once(COMPILING))
        self._stack.callback(scheduler.client.unsubscribe_topic, COMPILING_TOPIC)
        heartbeats = self._heartbeats = Heartbeats(scheduler)
        try:
            seconds = max(self.settings.connect_seconds, SILENT_SECONDS)
            scheduler.start(asyncio.wait_for(heartbeats.refresh(), seconds)).result()
        except OSError as error:
            raise ClusterLostError(f"the Dask scheduler does not list its workers ({_first_line(error)})") from error
        self._stack.callback(scheduler.start(heartbeats.watch()).cancel)
        # Workers may outlive the sweep, and the next must not find the modules that this one imported.
        self._stack.callback(lambda: scheduler.ask(clear_pool, heartbeats.workers.answering))
        self._take_in(heartbeats.workers)
        _check_releases(scheduler, self._workers.answering)
        if self.settings.address or self.settings.dashboard:
            client = scheduler.client
            if link := client.dashboard_link if self._joins else client.cluster.scheduler.dashboard_link:
                self._say(f"Dask dashboard: {link}")
        return scheduler

    def _connect(self) -> Client:
        from marginbench._run.cluster.job_queue import JobQueue
        from marginbench._run.cluster.local import local_cluster

        settings = self.settings
        # Dask logs each lost worker and failed task at length. The sweep reports what matters in its own words.
        for name in NOISY_LOGGERS:
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", message="Sending large graph")
        _allow_open_files()
        try:
            self._queue = JobQueue(settings, self._stack, self._say) if settings.backend else None
            target = self._queue.cluster if self._queue else settings.address or local_cluster(settings, self._stack)
            client = connect(target, settings.connect_seconds)
        except InputError:
            raise
        except Exception as error:  # Dask's back ends raise many kinds, most of them about the settings
            what = f"reach the Dask scheduler at {settings.address}" if settings.address else "start the cluster"
            cause = f" ({_first_line(error.__cause__)})" if error.__cause__ else ""
            raise InputError(f"cannot {what}: {str(error).strip() or type(error).__name__}{cause}") from error
        self._stack.callback(client.close, timeout=_CLOSE_SECONDS)
        return client

    def close(self) -> None:
        with suppress(Exception):  # results are safe by now, whatever state Dask is in
            self._stack.close()

    def workers(self) -> WorkerList:
        """The workers as last listed. Says what has changed, and raises if the scheduler is lost."""
        status, unanswered = self.scheduler.client.status, self._heartbeats.unanswered
        if status not in ("running", "connecting"):
            raise ClusterLostError("lost the Dask scheduler; cluster.connect_seconds is how long it is waited for")
        if unanswered > max(_LOST_SECONDS, self.settings.connect_seconds):
            raise ClusterLostError(f"lost the Dask scheduler: it has not answered for {unanswered:.0f} s")
        if (in_touch := status == "running" and unanswered < SILENT_SECONDS) != self._in_touch:
            self._in_touch = in_touch
            self._say(f"The Dask scheduler {'answers again' if in_touch else 'does not answer. Waiting for it'}.")
        if (workers := self._heartbeats.workers) is not self._workers:
            self._take_in(workers)
        return workers

    def _take_in(self, workers: WorkerList) -> None:
        before, self._workers = self._workers, workers
        if silent := workers.silent - before.silent:
            cause = f"No heartbeat for {SILENT_SECONDS:g} s from {_named(silent)}, or a pause as long"
            self._say(f"{cause}: the solves there go to others.")
        if back := before.silent & workers.answering:
            self._say(f"Back at work: {_named(back)}.")
        # A job queue's workers come and go by design.
        if self._queue is None and (gone := before.threads.keys() - workers.threads.keys()):
            self._say(f"Lost {_named(gone)}: the solves there go to others.")

    def demand(self, threads: int) -> None:
        """Tell a job queue how many worker threads could be used now."""
        if self._queue is not None:
            self._queue.demand(threads)

    def default_memory(self) -> float:
        """The most memory that any worker gives a solve when ``limits.memory`` is null; infinite if none can say."""
        if not self._joins:
            return memory.expected_memory(self.settings)
        from marginbench._run.cluster.task import default_memory

        workers = self.workers()
        sizes = self.scheduler.ask(default_memory, workers.answering, host_threads=workers.host_threads)
        return max((size for size in sizes.values() if not isinstance(size, Exception)), default=math.inf)

    def check_memory(self, limit: int | None, *, alone: bool) -> None:
        """Warn, once, if workers that we start cannot meet the limit. ``alone`` means one solve at a time on a host."""
        for warning in () if self._joins else memory.memory_warnings(self.settings, limit, alone=alone):
            self._say_once(warning)

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._say(message)

    def note_software(self, worker: str, software: Software) -> None:
        """Say how a worker's software differs from the driver's, unless that was said of another worker."""
        if software not in self._software:
            self._software.add(software)
            if differences := software.differences(installed_software()):
                self._say(
                    f"Warning: worker {worker} is not like the driver: it has {'; '.join(differences)}. Each row "
                    "records its worker's software, and times are marked where they come from unlike workers."
                )


def _named(workers: Collection[str]) -> str:
    return f"worker{'s' if len(workers) > 1 else ''} {listing(sorted(workers))}"


def _check_releases(scheduler: Scheduler, workers: Collection[str]) -> None:
    """Refuse workers whose marginbench is not the driver's. One that joins later refuses its batches itself."""
    answers = scheduler.ask(release, workers)
    if others := [worker for worker, answer in answers.items() if answer != release()]:
        answer = answers[min(others)]
        found = f"marginbench {answer}" if isinstance(answer, str) else f"no such marginbench ({_first_line(answer)})"
        raise InputError(
            f"the driver has marginbench {release()}, unlike {_named(others)}, where it found {found}. "
            "Install the driver's marginbench on every worker"
        )


def _allow_open_files() -> None:
    """Raise the soft limit, often 256 or 1,024, as far as allowed. The driver holds several files for each worker."""
    if sys.platform != "win32":  # where sockets and pipes have no such limit
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        if soft != resource.RLIM_INFINITY and soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
