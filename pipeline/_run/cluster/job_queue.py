"""Workers as jobs of a queue such as Slurm's, through dask-jobqueue."""

import getpass
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack

import dask
from dask.utils import parse_timedelta

from marginbench._config.cluster import ClusterSettings
from marginbench._run.cluster.job_options import backend_and_options
from marginbench.tasks._common.errors import MarginbenchError

_QUEUE_SECONDS = 30.0  # between calls of squeue, which busy sites ask users to spare
_SQUEUE_TIMEOUT_SECONDS = 20
_SPARE_SECONDS = 2  # added to Dask's own timeout, so that it has surely passed
_MOST_DEATHS = 10  # calls of squeue that may find dead jobs, with no worker connecting in between, before we give up


class JobQueue:
    """An adaptive cluster, closed with ``stack``. ``most_slots`` is its worker threads at its largest."""

    def __init__(self, settings: ClusterSettings, stack: ExitStack, say: Callable[[str], None]) -> None:
        assert settings.workers is not None
        backend, options = backend_and_options(settings, say)
        self.cluster = stack.enter_context(backend(**options))
        self.cluster.sync(self._submit_first)
        # With so short a target, every waiting task asks for a worker. One is retired after 15 idle checks.
        self.cluster.adapt(
            minimum=settings.min_workers, maximum=settings.workers, target_duration="10ms", wait_count=15
        )
        self.most_slots = settings.workers * max(1, options["cores"] // options["processes"])
        self._last_seen: dict[str, float] = {}
        self._asks_slurm = settings.backend == "slurm"
        self._asked, self._deaths = time.monotonic(), 0
        # Until this long after losing a worker, Dask would close any new job that took over its name.
        self._lost_after = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout")) + _SPARE_SECONDS

    async def _submit_first(self) -> None:
        """Submit one job, so that a wrong queue or account raises at once. Adaptive scaling would only log it."""
        self.cluster.scale(jobs=1)
        await self.cluster

    def replace_lost_jobs(self) -> None:
        """Make Dask submit new jobs for those that have ended, as at their wall time. It would wait for them."""
        now, observed = time.monotonic(), self.cluster.observed
        jobs = {
            job: {f"{job}{suffix}" for suffix in spec.get("group", [""])}
            for job, spec in list(self.cluster.worker_spec.items())
        }
        self._last_seen = {job: seen for job, seen in self._last_seen.items() if job in jobs}
        lost = {worker for job in self._never_connected() for worker in jobs.get(job, ())}
        for job, workers in jobs.items():
            if workers & observed:
                self._last_seen[job], self._deaths = now, 0
            elif now - self._last_seen.get(job, now) > self._lost_after:
                del self._last_seen[job]
                lost |= workers
        if lost or self.cluster.plan != self.cluster.requested:
            # This also submits again any planned job that Dask has closed.
            self.cluster.loop.add_callback(self.cluster.scale_down, lost)

    def _never_connected(self) -> list[str]:
        """The jobs that left Slurm's queue before a worker of theirs connected."""
        if not self._asks_slurm or time.monotonic() - self._asked < _QUEUE_SECONDS:
            return []
        self._asked = time.monotonic()
        workers = list(self.cluster.workers.items())
        unseen = {name: job.job_id for name, job in workers if job.job_id and name not in self._last_seen}
        try:
            command = ["squeue", "--noheader", "--format=%i", f"--user={getpass.getuser()}"]
            queued = (
                subprocess.check_output(command, text=True, timeout=_SQUEUE_TIMEOUT_SECONDS).split() if unseen else []
            )
        except (OSError, subprocess.SubprocessError):  # a busy controller says nothing about the jobs
            return []
        dead = [name for name, job_id in unseen.items() if job_id not in queued]
        self._deaths += bool(dead)
        if self._deaths >= _MOST_DEATHS:
            raise MarginbenchError(f"jobs keep ending before their workers connect; read slurm-{unseen[dead[0]]}.out")
        return dead
