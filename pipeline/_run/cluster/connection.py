"""Starting or joining a Dask cluster, checking that its workers run this release, and telling of its troubles."""

import asyncio
import logging
import math
import warnings
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

from distributed import Client
from distributed.comm import get_address_host

from marginbench._config.cluster import ClusterSettings
from marginbench._run.cluster import memory, task
from marginbench._run.cluster.heartbeats import SILENT_SECONDS, Heartbeats, WorkerList
from marginbench._run.cluster.job_queue import JobQueue
from marginbench._run.cluster.local import local_cluster
from marginbench._run.cluster.scheduler import Scheduler, connect
from marginbench.tasks._common.errors import InputError, MarginbenchError
from marginbench.tasks._common.wording import listing
from marginbench.tasks._worker.host import release
from marginbench.tasks._worker.software import Software, installed_software

NOISY_LOGGERS = ("distributed", "distributed.client", "distributed.gc", "tornado.application", "asyncio", "bokeh")
_LOST_SECONDS = 300.0  # for which a connected scheduler may be silent, unless cluster.connect_seconds is longer
_CLOSE_SECONDS = 3.0  # for the client to disconnect from the scheduler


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
        self._stack = ExitStack()
        self._queue: JobQueue | None = None
        self._heartbeats: Heartbeats
        self._workers = WorkerList()
        self._in_touch = True
        self._releases: dict[str, Any] = {}
        self._software: set[Software] = set()
        self._checked_limits: set[tuple[int, bool]] = set()

    @cached_property
    def scheduler(self) -> Scheduler:
        scheduler = Scheduler(self._given or self._connect())
        heartbeats = self._heartbeats = Heartbeats(scheduler)
        try:
            seconds = max(self.settings.connect_seconds, SILENT_SECONDS)
            scheduler.start(asyncio.wait_for(heartbeats.refresh(), seconds)).result()
        except OSError as error:
            raise ClusterLostError(f"the Dask scheduler does not list its workers ({_first_line(error)})") from error
        self._stack.callback(scheduler.start(heartbeats.watch()).cancel)
        # Workers may outlive the sweep, and the next must not find the modules that this one imported.
        self._stack.callback(lambda: scheduler.ask(task.clear_pool, heartbeats.workers.answering))
        self._take_in(heartbeats.workers)
        if others := self.other_releases(scheduler):
            raise InputError("; ".join(others.values()) + ". Install the driver's marginbench on every worker")
        if late := self._workers.answering - self._releases.keys():
            self._say(f"No answer yet from {_named(late)}. The sweep starts all the same.")
        if self.settings.address or self.settings.dashboard:
            client = scheduler.client
            if link := client.dashboard_link if self._joins else client.cluster.scheduler.dashboard_link:
                self._say(f"Dask dashboard: {link}")
        return scheduler

    def _connect(self) -> Client:
        settings = self.settings
        # Dask logs each lost worker and failed task at length. The sweep reports what matters in its own words.
        for name in NOISY_LOGGERS:
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", message="Sending large graph")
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
        stalled = workers.silent - before.silent
        if silent := stalled - workers.paused:
            self._say(f"No heartbeat for {SILENT_SECONDS:g} s from {_named(silent)}: the solves there go to others.")
        if paused := stalled & workers.paused:
            self._say(f"Dask has paused {_named(paused)} for {SILENT_SECONDS:g} s: the solves there go to others.")
        if back := before.silent & workers.answering:
            self._say(f"Back at work: {_named(back)}.")
        # A job queue's workers come and go by design.
        if self._queue is None and (gone := before.threads.keys() - workers.threads.keys()):
            self._say(f"Lost {_named(gone)}: the solves there go to others.")

    def demand(self, threads: int) -> None:
        """Tell a job queue how many worker threads could be used now."""
        if self._queue is not None:
            self._queue.demand(threads)

    def other_releases(self, scheduler: Scheduler | None = None) -> dict[str, str]:
        """The workers whose marginbench is not the driver's, each with a sentence that says so."""
        known = {address: name for address, name in self._releases.items() if address in self._workers.threads}
        self._releases = known | (scheduler or self.scheduler).ask(release, self._workers.answering - known.keys())
        return {
            address: f"worker {address} has {_release_name(answer)}, and the driver has marginbench {release()}"
            for address, answer in self._releases.items()
            if answer != release()
        }

    def default_memory(self) -> float:
        """The most memory that any worker gives a solve when ``limits.memory`` is null; infinite if none can say."""
        if not self._joins:
            return memory.expected_memory(self.settings)
        sizes = self._ask_bytes(task.default_memory, host_threads=self.workers().host_threads)
        return max(sizes.values(), default=math.inf)

    def check_memory(self, limit: int | None, *, alone: bool) -> None:
        """Warn, once, if the workers' memory cannot meet the limit. ``alone`` means one solve at a time on a host."""
        if not limit or (limit, alone) in self._checked_limits:
            return
        self._checked_limits.add((limit, alone))
        if self._joins:
            rooms = self._ask_bytes(task.solve_room, host_threads=None if alone else self.workers().host_threads)
            if hosts := sorted({get_address_host(worker) for worker, room in rooms.items() if room < limit}):
                self._say(memory.lack_of_room(limit, min(rooms.values()), f"on {listing(hosts)}"))
        else:
            for warning in memory.memory_warnings(self.settings, limit, alone=alone):
                self._say(warning)

    def _ask_bytes(self, function: Callable[..., float], **arguments: Any) -> dict[str, float]:
        answers = self.scheduler.ask(function, self.workers().answering, **arguments)
        return {worker: size for worker, size in answers.items() if not isinstance(size, Exception)}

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


def _release_name(answer: str | BaseException) -> str:
    return f"marginbench {answer}" if isinstance(answer, str) else f"no such marginbench ({_first_line(answer)})"


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
