"""Workers as jobs of a queue such as Slurm's, through dask-jobqueue."""

import asyncio
import math
import os
import re
import shlex
import tempfile
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Adaptive, SpecCluster

from marginbench._config.cluster import ClusterSettings
from marginbench._run.cluster import security
from marginbench._run.cluster.dashboard import TokenScheduler
from marginbench._run.cluster.job_options import backend_and_options
from marginbench.tasks._common.errors import MarginbenchError

_IDLE_CHECKS = 15  # a second apart, before a job that is not needed is retired
_QUEUE_SECONDS = 30.0  # between calls of squeue, which busy sites ask users to spare
_SQUEUE_TIMEOUT_SECONDS = 20
_QUIET_SECONDS, _SUBMIT_SECONDS = 10, 300  # for the queue to take the first job: before we say so, and in all
_CANCEL_SECONDS = 10  # for it to cancel the jobs at the end; a fifth as long again if that fails
_SPARE_SECONDS = 2  # added to Dask's own timeout, so that it has surely passed
_MOST_DEATHS = 10  # calls of squeue that may find dead jobs, with no worker connecting in between, before we give up


class _WholeJobs(Adaptive):
    """Grows to the ``wanted`` number of workers, and retires a job only once all of its workers are idle.

    Dask's own rule picks single idle workers, and the queue can only cancel their whole job.
    """

    wanted = 1

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._idle_checks: dict[Hashable, int] = {}

    async def target(self) -> int:
        return self.wanted

    async def recommendations(self, target: int) -> dict[str, Any]:
        if target >= len(self.plan):
            self._idle_checks = {}
            return await super().recommendations(target)
        cluster: Any = self.cluster
        jobs = _workers_by_job(cluster)
        busy = {worker.name for worker in cluster.scheduler.workers.values() if worker.processing or worker.has_what}
        self._idle_checks = {job: self._idle_checks.get(job, 0) + 1 for job, own in jobs.items() if not own & busy}
        idle = [jobs[job] for job, checks in self._idle_checks.items() if checks >= self.wait_count]
        idle.sort(key=lambda workers: len(workers & self.observed))  # jobs that still wait in the queue go first
        spare = (len(self.plan) - target) * len(jobs) // len(self.plan)
        retired = [worker for workers in idle[:spare] for worker in workers]
        return {"status": "down", "workers": retired} if retired else {"status": "same"}


class JobQueue:
    """An adaptive cluster, closed with ``stack``."""

    def __init__(self, settings: ClusterSettings, stack: ExitStack, say: Callable[[str], None]) -> None:
        backend, options = backend_and_options(settings, say)
        self._say = say
        options = security.job_scratch(settings.backend, stack) | options
        options |= security.job_security(options, stack, say)
        self.cluster = backend(job_cls=_job_class(backend.job_cls), scheduler_cls=TokenScheduler, **options)
        stack.callback(self._close)
        self._submit_first()
        self._adaptive = self.cluster.adapt(
            Adaptive=_WholeJobs, minimum=settings.min_workers, maximum=settings.workers, wait_count=_IDLE_CHECKS
        )
        self._worker_threads = max(1, options["cores"] // options["processes"])
        self._last_seen: dict[Hashable, float] = {}
        self._asks_slurm = settings.backend == "slurm"
        self._asked, self._deaths = time.monotonic(), 0
        self._unqueued: Future[dict[Hashable, str]] | None = None
        # Until this long after losing a worker, Dask would close any new job that took over its name.
        self._lost_after = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout")) + _SPARE_SECONDS

    def _submit_first(self) -> None:
        """Submit one job, so that a wrong queue or account raises at once. Adaptive scaling would only log it."""

        async def submit() -> None:
            self.cluster.scale(jobs=1)
            await self.cluster

        submitted = asyncio.run_coroutine_threadsafe(submit(), self.cluster.loop.asyncio_loop)
        if not wait([submitted], _QUIET_SECONDS).done:
            self._say(f"The job queue has yet to take the first job. Waiting for it, up to {_SUBMIT_SECONDS:g} s.")
            if not wait([submitted], _SUBMIT_SECONDS).done:
                raise TimeoutError("the job queue does not answer")
        submitted.result()

    def _close(self) -> None:
        try:
            self.cluster.close(timeout=_CANCEL_SECONDS)
        except TimeoutError:
            self.cluster.shutdown_on_close = False  # or Dask would wait again as Python exits
            # Dask cancels nothing while a submission hangs.
            jobs, loop = list(self.cluster.workers.values()), self.cluster.loop.asyncio_loop
            wait([asyncio.run_coroutine_threadsafe(job.close(), loop) for job in jobs], _CANCEL_SECONDS / 5)
            known = f" Those known are: {' '.join(str(job.job_id) for job in jobs)}" if jobs else ""
            self._say(f"The job queue has not confirmed that the jobs are cancelled. Cancel any that are left.{known}")

    def demand(self, threads: int) -> None:
        self._adaptive.wanted = math.ceil(threads / self._worker_threads)

    def replace_lost_jobs(self) -> None:
        """Make Dask submit new jobs for those that have ended, as at their wall time. It would wait for them."""
        now, observed, jobs = time.monotonic(), self.cluster.observed, _workers_by_job(self.cluster)
        self._last_seen = {job: seen for job, seen in self._last_seen.items() if job in jobs}
        lost = set()
        for job, workers in jobs.items():
            if workers & observed:
                self._last_seen[job], self._deaths = now, 0
            elif now - self._last_seen.get(job, now) > self._lost_after:
                del self._last_seen[job]
                lost |= workers
        lost |= {worker for job in self._never_connected() for worker in jobs.get(job, ())}
        if lost or self.cluster.plan != self.cluster.requested:
            # This also submits again any planned job that Dask has closed.
            self.cluster.loop.add_callback(self.cluster.scale_down, lost)

    def _never_connected(self) -> list[Hashable]:
        """The jobs that left Slurm's queue before a worker of theirs connected. Slurm's answer is not waited for."""
        if self._unqueued is None:
            if self._asks_slurm and time.monotonic() - self._asked >= _QUEUE_SECONDS:
                self._asked, submitted = time.monotonic(), list(self.cluster.workers.items())
                unseen = {name: job.job_id for name, job in submitted if job.job_id and name not in self._last_seen}
                self._unqueued = asyncio.run_coroutine_threadsafe(_not_in_slurm(unseen), self.cluster.loop.asyncio_loop)
            return []
        if not self._unqueued.done():
            return []
        dead, self._unqueued = self._unqueued.result(), None
        self._deaths += bool(dead)
        if self._deaths >= _MOST_DEATHS:
            job_id = next(iter(dead.values()))
            raise MarginbenchError(f"jobs keep ending before their workers connect; read slurm-{job_id}.out")
        return list(dead)


def _job_class(base: Any) -> type:
    """The back end's class of job, made safe from other users and from this user's filters."""

    class QueuedJob(base):
        cancel_command = shlex.join(_unfiltered("scancel")) if base.cancel_command == "scancel" else base.cancel_command

        @contextmanager
        def job_file(self) -> Iterator[str]:
            # dask-jobqueue picks a name in the shared temporary folder, which another user could take first.
            with tempfile.TemporaryDirectory() as folder:
                (script := Path(folder, "job.sh")).write_text(self.job_script())
                yield str(script)

    return QueuedJob


def _unfiltered(slurm_command: str) -> list[str]:
    """The command without its own variables, such as SQUEUE_PARTITION, which make it pass over some of our jobs."""
    variables = [name for name in os.environ if name.startswith(f"{slurm_command.upper()}_")]
    return ["/usr/bin/env", *(f"-u{name}" for name in variables), slurm_command]


def _workers_by_job(cluster: SpecCluster) -> dict[Hashable, set[str]]:
    """The names of the workers of each planned job."""
    planned = list(cluster.worker_spec.items())
    return {job: {f"{job}{suffix}" for suffix in spec.get("group", [""])} for job, spec in planned}


async def _not_in_slurm(job_ids: Mapping[Hashable, str]) -> dict[Hashable, str]:
    """Those of the jobs that Slurm no longer lists. A busy controller says nothing about any."""
    if not job_ids:
        return {}
    # Without --all, the jobs of hidden partitions are left out.
    command = [*_unfiltered("squeue"), "--all", "--noheader", "--format=%i", f"--user={os.getuid()}"]
    with suppress(OSError):
        squeue = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        try:
            listed, _ = await asyncio.wait_for(squeue.communicate(), _SQUEUE_TIMEOUT_SECONDS)
        finally:
            if squeue.returncode is None:
                squeue.kill()
        if squeue.returncode == 0:
            queued = set(re.findall(r"^\d+", listed.decode(), re.MULTILINE))  # an array's jobs are 7_1, 7_2 and so on
            return {name: job_id for name, job_id in job_ids.items() if job_id not in queued}
    return {}
