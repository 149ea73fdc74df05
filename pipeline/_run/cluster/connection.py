"""Starting or joining a Dask cluster, checking that its workers run this release, and telling of its troubles."""

import logging
import math
import warnings
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

from distributed import Client
from distributed.deploy import Cluster as DaskCluster

from marginbench._config.cluster import ClusterSettings
from marginbench._run.cluster import memory, task
from marginbench._run.cluster.heartbeats import SILENT_SECONDS, Census, Heartbeats
from marginbench._run.cluster.job_queue import JobQueue
from marginbench._run.cluster.local import local_cluster
from marginbench._run.cluster.scheduler import Scheduler, connect
from marginbench.tasks._common.errors import InputError, MarginbenchError
from marginbench.tasks._worker.host import release
from marginbench.tasks._worker.software import Software, installed_software

NOISY_LOGGERS = ("distributed", "distributed.client", "distributed.gc", "tornado.application", "asyncio", "bokeh")
_LOST_SECONDS = 300.0  # for which a connected scheduler may be silent, unless cluster.connect_seconds is longer
_CLEAR_SECONDS = 2.0  # for the workers to end their idle children. They do so unasked a little later
_CLOSE_SECONDS = 3.0  # for the client to disconnect from the scheduler
_MOST_NAMED = 10  # workers in one message


class ClusterLostError(MarginbenchError):
    """The scheduler has gone."""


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
        self._heartbeats: Heartbeats
        self._census = Census()
        self._releases: dict[str, Any] = {}
        self._in_touch = True
        self._joins = given is not None or settings.address is not None
        self._checked_limits: set[tuple[int, bool]] = set()
        self._unchecked_limit: tuple[int, bool] | None = None  # until a joined cluster has workers to ask

    @cached_property
    def scheduler(self) -> Scheduler:
        client = self._connect() if self._given is None else self._given
        scheduler = Scheduler(client)
        try:
            self._heartbeats = Heartbeats(scheduler, max(self.settings.connect_seconds, SILENT_SECONDS))
        except OSError as error:
            raise ClusterLostError(f"the Dask scheduler does not list its workers ({_first_line(error)})") from error
        self._stack.callback(self._heartbeats.close)
        self._stack.callback(lambda: scheduler.tell(task.clear_pool, self._heartbeats.census.answering, _CLEAR_SECONDS))
        self._take_in(self._heartbeats.census)
        if others := self._other_releases(scheduler):
            raise InputError("; ".join(others.values()) + ". Install the driver's marginbench on every worker")
        if late := self._census.answering - self._releases.keys():
            self._say(f"No answer yet from {_workers(late)}. The sweep starts all the same.")
        if self.settings.address or self.settings.dashboard:
            link = client.dashboard_link if self._joins else client.cluster.scheduler.dashboard_link
            if link:
                self._say(f"Dask dashboard: {link}")
        return scheduler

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

    @property
    def connected(self) -> bool:
        return self.scheduler.client.status == "running"

    def census(self) -> Census:
        """The workers as last listed. Call it often while work remains, since it also looks after a job queue."""
        status, unanswered = self.scheduler.client.status, self._heartbeats.unanswered
        if status not in ("running", "connecting"):
            raise ClusterLostError("lost the Dask scheduler; cluster.connect_seconds is how long it is waited for")
        if unanswered > max(_LOST_SECONDS, self.settings.connect_seconds):
            raise ClusterLostError(f"lost the Dask scheduler: it has not answered for {unanswered:.0f} s")
        if (in_touch := status == "running" and unanswered < SILENT_SECONDS) != self._in_touch:
            self._in_touch = in_touch
            self._say(f"The Dask scheduler {'answers again' if in_touch else 'does not answer. Waiting for it'}.")
        if (census := self._heartbeats.census) is not self._census:
            self._take_in(census)
            if self._queue is not None:
                self._queue.replace_lost_jobs()
        if self._unchecked_limit and census.answering:
            (limit, alone), self._unchecked_limit = self._unchecked_limit, None
            answers = self.scheduler.ask(memory.worker_memory, census.answering)
            for warning in memory.joined_memory_warnings(answers, limit, alone=alone):
                self._say(warning)
        return census

    def _take_in(self, census: Census) -> None:
        before, self._census = self._census, census
        stalled = census.silent - before.silent
        if silent := stalled - census.not_running:
            self._say(f"No heartbeat for {SILENT_SECONDS:g} s from {_workers(silent)}: the solves there go to others.")
        if paused := stalled & census.not_running:
            self._say(f"Dask has paused {_workers(paused)} for {SILENT_SECONDS:g} s: the solves there go to others.")
        if back := before.silent & census.answering:
            self._say(f"Back at work: {_workers(back)}.")
        # A job queue's workers come and go by design.
        if self._queue is None and (gone := before.threads.keys() - census.threads.keys()):
            self._say(f"Lost {_workers(gone)}: the solves there go to others.")

    def demand(self, threads: int) -> None:
        """Tell a job queue how many worker threads could be used now."""
        if self._queue is not None:
            self._queue.demand(threads)

    def other_releases(self) -> dict[str, str]:
        """The workers whose marginbench is not the driver's, each with a sentence that says so."""
        return self._other_releases(self.scheduler)

    def _other_releases(self, scheduler: Scheduler) -> dict[str, str]:
        census = self._census
        self._releases = {address: own for address, own in self._releases.items() if address in census.threads}
        self._releases |= scheduler.ask(release, census.answering - self._releases.keys())
        return {
            address: f"worker {address} has {_release_name(own)}, and the driver has marginbench {release()}"
            for address, own in self._releases.items()
            if own != release()
        }

    def default_memory(self) -> float:
        """The most memory that any worker gives a solve when ``limits.memory`` is null; infinite if none can say."""
        if not self._joins:
            return memory.expected_memory(self.settings)
        census = self.census()
        shares = self.scheduler.ask(memory.default_memory, census.answering, threads=census.threads_by_host())
        return max((share for share in shares.values() if not isinstance(share, Exception)), default=math.inf)

    def check_memory(self, limit: int | None, *, alone: bool) -> None:
        """Warn, once, if the workers' memory cannot meet the limit. ``alone`` means one solve at a time on a host."""
        if not limit or (limit, alone) in self._checked_limits:
            return
        self._checked_limits.add((limit, alone))
        if self._joins:
            self._unchecked_limit = limit, alone
            self.census()
        else:
            for warning in memory.memory_warnings(self.settings, limit, alone=alone):
                self._say(warning)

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


def _workers(addresses: Collection[str]) -> str:
    named, more = ", ".join(sorted(addresses)[:_MOST_NAMED]), len(addresses) - _MOST_NAMED
    return f"worker{'s' if len(addresses) > 1 else ''} {named}{f' and {more:,} more' if more > 0 else ''}"


def _release_name(answer: str | BaseException) -> str:
    return f"marginbench {answer}" if isinstance(answer, str) else f"no such marginbench ({_first_line(answer)})"


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
