"""Which of a cluster's workers may be given work."""

import math
import time
from collections.abc import Callable

from distributed.comm import get_address_host

from marginbench._run.cluster.connection import Cluster
from marginbench.tasks._common.errors import MarginbenchError

_REFRESH_SECONDS = 1.0


class ClusterLostError(MarginbenchError):
    """The scheduler has gone."""


class Roster:
    """``threads`` has the usable workers: not those with another release, nor those that could not start a solve."""

    def __init__(self, cluster: Cluster, say: Callable[[str], None]) -> None:
        self._cluster, self._say = cluster, say
        self.threads: dict[str, int] = {}
        self._other_release: set[str] = set()
        self._unfit: set[str] = set()
        self._refreshed = -math.inf
        self._waiting = False
        self.refresh()

    @property
    def avoids_some(self) -> bool:
        """Whether some worker must be avoided."""
        return bool(self._other_release or self._unfit)

    def slots(self, *, exclusive: bool) -> int:
        """How many tasks to keep at the scheduler."""
        if self.avoids_some and not self.threads:
            return 0
        present = sum(self.threads.values())
        wanted = self._cluster.wanted_tasks(present)
        # On a single host, a second exclusive task would only wait for the host's lock.
        return 1 if exclusive and wanted == present and len(set(map(get_address_host, self.threads))) == 1 else wanted

    def refresh(self, *, now: bool = False) -> bool:
        """Ask the scheduler for its workers, unless it was asked a moment ago. Returns whether it was asked."""
        client = self._cluster.client
        if not now and time.monotonic() - self._refreshed < _REFRESH_SECONDS and client.status == "running":
            return False
        try:
            if client.status != "running":
                raise OSError(f"the client is {client.status}")
            threads = client.nthreads()
        except OSError as error:
            raise ClusterLostError(f"lost the Dask scheduler ({error})") from error
        self._cluster.replace_lost_jobs()
        self._other_release &= threads.keys()
        self._unfit &= threads.keys()
        self.threads = {address: threads[address] for address in threads.keys() - self._other_release - self._unfit}
        self._refreshed = time.monotonic()
        if not self.threads and not self._waiting:
            self._say("No workers at present. Waiting for some to join; Ctrl-C stops the sweep and keeps its results.")
        self._waiting = not self.threads
        return True

    def find_other_releases(self) -> bool:
        """Name and avoid the workers with another release. Returns whether there are any."""
        self.refresh(now=True)
        found = self._cluster.other_releases()
        for address in found.keys() - self._other_release:
            self._say(f"{found[address]}: it gets no work.")
        self._other_release = set(found)
        self.refresh(now=True)
        return bool(found)

    def exclude_unfit(self, worker: str, message: str) -> bool:
        """Avoid a worker that could not start a solve, and return whether another is left to try.

        If none is, the fault lies with the solve and not the workers, so all of them are used again.
        """
        self.refresh(now=True)
        if worker in self._unfit:
            return True
        others = bool(self.threads.keys() - {worker})
        if others:
            self._unfit.add(worker)
            self._say(f"worker {worker} cannot start a solve, so the others are tried: {message}")
        else:
            self._unfit.clear()
        self.refresh(now=True)
        return others
