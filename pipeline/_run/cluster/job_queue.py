"""Workers as jobs of a queue such as Slurm's, through dask-jobqueue."""

import asyncio
import math
import os
import pkgutil
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Adaptive

from marginbench._config.cluster import BACKENDS, ClusterSettings
from marginbench._run.cluster import security
from marginbench._run.cluster.dashboard import TokenScheduler
from marginbench._run.cluster.job_options import job_options
from marginbench.tasks._common.errors import InputError, MarginbenchError

_IDLE_CHECKS = 15  # a second apart, before a job that is not needed is retired
_QUEUE_SECONDS = 30.0  # between calls of squeue, which busy sites ask users to spare
_SQUEUE_TIMEOUT_SECONDS = 20
_SUBMIT_SECONDS = 300  # for the queue to take the first job
_CANCEL_SECONDS = 10  # for it to cancel the jobs at the end
_SPARE_SECONDS = 2  # added to Dask's own timeout, so that it has surely passed
_MOST_DEATHS = 10  # calls of squeue that may find dead jobs, with no worker connecting in between, before we give up

WorkerNames = Mapping[Hashable, set[str]]  # by the name of their job


class JobQueue:
    """An adaptive cluster, closed with ``stack``."""

    def __init__(self, settings: ClusterSettings, stack: ExitStack, say: Callable[[str], None]) -> None:
        assert settings.backend is not None and settings.workers is not None
        backend = _backend(settings.backend)
        options = job_options(settings, say)
        if scratch := security.job_scratch(settings.backend, stack):
            options.setdefault("local_directory", scratch)
        options.update(security.job_security(options, stack, say))
        self.cluster = backend(job_cls=_job_class(backend.job_cls), scheduler_cls=TokenScheduler, **options.maps[0])
        stack.callback(self._close, say)
        # The first job is submitted here, so that a wrong queue or account raises. Adaptive scaling would only log it.
        try:
            self.cluster.sync(self._submit_first, callback_timeout=_SUBMIT_SECONDS)
        except TimeoutError:
            raise TimeoutError("the job queue does not answer") from None
        self._scaling = self.cluster.adapt(
            Adaptive=_JobScaling,
            minimum=settings.min_workers,
            maximum=settings.workers,
            wait_count=_IDLE_CHECKS,
            is_slurm=settings.backend == "slurm",
        )
        self._worker_threads = options["cores"] // options["processes"]

    def demand(self, threads: int) -> None:
        """Scale to that many worker threads, as far as the settings allow. Raises if jobs keep dying unconnected."""
        self._scaling.wanted = math.ceil(threads / self._worker_threads)
        if threads and len(dead := self._scaling.dead_job_ids) >= _MOST_DEATHS:
            raise MarginbenchError(f"jobs keep ending before their workers connect; read slurm-{dead[-1]}.out")

    async def _submit_first(self) -> None:
        self.cluster.scale(jobs=1)
        await self.cluster

    def _close(self, say: Callable[[str], None]) -> None:
        try:
            self.cluster.close(timeout=_CANCEL_SECONDS)
        except TimeoutError:
            self.cluster.shutdown_on_close = False  # or Dask would wait again as Python exits
            job_ids = " ".join(str(job.job_id) for job in list(self.cluster.workers.values())) or "none"
            say(f"The job queue has not confirmed that the jobs are cancelled. Cancel any left. Known ids: {job_ids}")


class _JobScaling(Adaptive):
    """Grows to the ``wanted`` number of workers, replaces jobs that end, and retires those whose workers are all idle.

    Dask's own rule picks single idle workers, whose whole job the queue then cancels, and it waits for a dead job.
    ``dead_job_ids`` has one job for each call of squeue that found some dead since a worker was last connected.
    """

    def __init__(self, cluster: Any, *, is_slurm: bool, **options: Any) -> None:
        super().__init__(cluster, **options)
        self.wanted = 1
        self.dead_job_ids: list[str] = []
        self._jobs = cluster
        self._idle_checks: dict[Hashable, int] = {}
        self._last_seen: dict[Hashable, float] = {}
        self._next_squeue = time.monotonic() + _QUEUE_SECONDS if is_slurm else math.inf
        # Until this long after losing a worker, Dask would close any new job that took over its name.
        self._lost_after = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout")) + _SPARE_SECONDS

    async def target(self) -> int:
        return self.wanted

    async def recommendations(self, target: int) -> dict[str, Any]:
        specs = self._jobs.worker_spec
        jobs = {job: {f"{job}{suffix}" for suffix in spec.get("group", [""])} for job, spec in specs.items()}
        if (ended := self._ended(jobs) + await self._never_connected()) or self.plan != self.requested:
            # This also submits again any planned job that Dask has closed.
            await self._jobs.scale_down([worker for job in ended for worker in jobs.get(job, ())])
            return {"status": "same"}
        if target >= len(self.plan):
            self._idle_checks = {}
            return await super().recommendations(target)
        spare = (len(self.plan) - target) * len(jobs) // len(self.plan)
        retired = [worker for job in self._idle(jobs)[:spare] for worker in jobs[job]]
        return {"status": "down", "workers": retired} if retired else {"status": "same"}

    def _idle(self, jobs: WorkerNames) -> list[Hashable]:
        """The jobs that have long been without a task or a result. Those that still wait in the queue come first."""
        busy = {worker.name for worker in self._jobs.scheduler.workers.values() if worker.processing or worker.has_what}
        self._idle_checks = {job: self._idle_checks.get(job, 0) + 1 for job in jobs if not jobs[job] & busy}
        idle, connected = [job for job, checks in self._idle_checks.items() if checks >= self.wait_count], self.observed
        return sorted(idle, key=lambda job: len(jobs[job] & connected))

    def _ended(self, jobs: WorkerNames) -> list[Hashable]:
        """The jobs whose workers have all gone, as at their wall time."""
        now, connected = time.monotonic(), self.observed
        self._last_seen = {job: seen for job, seen in self._last_seen.items() if job in jobs}
        self._last_seen |= {job: now for job in jobs if jobs[job] & connected}
        if connected:
            self.dead_job_ids = []
        return [job for job, seen in self._last_seen.items() if now - seen > self._lost_after]

    async def _never_connected(self) -> list[Hashable]:
        """The jobs that left Slurm's queue before a worker of theirs connected. A busy controller tells of none."""
        unseen = {name: job.job_id for name, job in self._jobs.workers.items() if name not in self._last_seen}
        if not any(unseen.values()) or time.monotonic() < self._next_squeue:
            return []
        queued = await asyncio.to_thread(_slurm_job_ids)
        self._next_squeue = time.monotonic() + _QUEUE_SECONDS
        dead = [name for name, job_id in unseen.items() if job_id and queued is not None and job_id not in queued]
        self.dead_job_ids += [unseen[name] for name in dead[:1]]
        return dead


def _backend(name: str) -> Any:
    """dask-jobqueue's class of cluster for a queue."""
    handler = signal.getsignal(signal.SIGINT)
    backend = pkgutil.resolve_name(f"dask_jobqueue.{BACKENDS[name]}")
    if signal.getsignal(signal.SIGINT) is not handler:  # the import makes Ctrl-C exit with status 0, as if all was done
        signal.signal(signal.SIGINT, handler)
    if name != "local" and not shutil.which(command := backend.job_cls.submit_command.split()[0]):
        raise InputError(f"cluster.backend is {name}, but its command {command} is not on the PATH")
    return backend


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


def _slurm_job_ids() -> set[str] | None:
    """The ids of this user's jobs, or None if Slurm does not say."""
    # Without --all, the jobs of hidden partitions are left out.
    command = [*_unfiltered("squeue"), "--all", "--noheader", "--format=%i", f"--user={os.getuid()}"]
    try:
        listed = subprocess.check_output(command, text=True, timeout=_SQUEUE_TIMEOUT_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return None
    return set(re.findall(r"^\d+", listed, re.MULTILINE))  # an array's jobs are 7_1, 7_2 and so on
