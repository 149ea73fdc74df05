"""Which of a cluster's workers may be given work, and which of their threads are free."""

from collections import Counter, deque
from collections.abc import Callable

from distributed.comm import get_address_host

from marginbench._run.cluster.connection import Cluster
from marginbench._run.cluster.heartbeats import WorkerList

_MOST_NAMED = 10  # workers that cannot start a solve; on a large cluster, all may fail in the same way


class Roster:
    """The usable workers and their free threads.

    ``threads`` leaves out the silent and the paused, those with another release, and those that cannot start a solve.
    ``slots`` is how many tasks may run at a time. With ``exclusive``, that is one on each host.
    """

    def __init__(self, cluster: Cluster, say: Callable[[str], None], *, exclusive: bool) -> None:
        self._cluster, self._say, self._exclusive = cluster, say, exclusive
        self.listed = WorkerList()
        self.threads: dict[str, int] = {}
        self.slots = 0
        self._other_release: set[str] = set()
        self._unfit: set[str] = set()
        self._tasks: Counter[str] = Counter()
        self._free: deque[str] = deque()
        self._waiting = False

    @property
    def avoids_some(self) -> bool:
        return len(self.threads) < len(self.listed.threads)

    def refresh(self) -> bool:
        """Take in the latest list of workers, and return whether there was a new one."""
        if (listed := self._cluster.workers()) is self.listed:
            return False
        self.listed = listed
        self._other_release &= listed.threads.keys()
        self._unfit &= listed.threads.keys()
        self._recount()
        if not self.threads and not self._waiting:
            none = "No usable workers" if listed.threads else "No workers"
            self._say(f"{none} at present. Waiting for some to join; Ctrl-C stops the sweep and keeps its results.")
        self._waiting = not self.threads
        return True

    def free_worker(self) -> str | None:
        """A worker with a free thread, which counts as taken until it is given to ``release``."""
        if not self._free:
            return None
        self._tasks[worker := self._free.popleft()] += 1
        return worker

    def release(self, worker: str) -> None:
        """Free a thread. It is the next to be given work, so that solves which it handed back find their kernels."""
        self._tasks[worker] -= 1
        if self._exclusive:
            self._recount(first=worker)
        elif worker in self.threads:
            self._free.appendleft(worker)

    def has_other_release(self, worker: str) -> bool:
        """Name and avoid the workers with another release, and return whether this is one of them."""
        found = self._cluster.other_releases()
        for address in found.keys() - self._other_release:
            self._say(f"{found[address]}: it gets no work.")
        self._other_release = set(found)
        self._recount()
        return worker in found

    def exclude_unfit(self, worker: str, message: str) -> bool:
        """Avoid a worker that could not start a solve, and return whether another is left to try.

        If none is, the fault lies with the solve and not the workers, so all of them are used again.
        """
        if worker in self._unfit:
            return True
        self._unfit = self._unfit | {worker} if self.threads.keys() - {worker} else set()
        if 0 < len(self._unfit) <= _MOST_NAMED:
            self._say(f"worker {worker} cannot start a solve, so the others are tried: {message}")
        self._recount()
        return bool(self._unfit)

    def _recount(self, first: str | None = None) -> None:
        avoided = self.listed.silent | self.listed.paused | self._other_release | self._unfit
        self.threads = {worker: count for worker, count in self.listed.threads.items() if worker not in avoided}
        self._tasks = +self._tasks
        if self._exclusive:
            hosts = {get_address_host(worker): worker for worker in sorted(self.threads, key=lambda w: w == first)}
            busy = set(map(get_address_host, self._tasks))
            self.slots, self._free = len(hosts), deque(worker for host, worker in hosts.items() if host not in busy)
        else:
            # Each worker's first thread, then each one's second, so that a few tasks spread over all workers.
            turns = [(turn, worker) for worker, n in self.threads.items() for turn in range(self._tasks[worker], n)]
            self.slots, self._free = sum(self.threads.values()), deque(worker for _, worker in sorted(turns))
