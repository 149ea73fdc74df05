"""Which of a cluster's workers may be given work, and which of their threads are free."""

from collections import Counter, deque
from collections.abc import Callable

from distributed.comm import get_address_host

from marginbench._run.cluster.connection import Cluster
from marginbench._run.cluster.heartbeats import WorkerList
from marginbench.tasks._common.errors import MarginbenchError

_MOST_NAMED = 10  # workers that are avoided; on a large cluster, all may fail in the same way


class Roster:
    """The usable workers and their free threads.

    ``threads`` leaves out the silent ones, and those that were given to ``avoid``.
    ``slots`` is how many tasks may run at a time. With ``exclusive``, that is one on each host.
    """

    def __init__(self, cluster: Cluster, say: Callable[[str], None], *, exclusive: bool) -> None:
        self._cluster, self._say, self._exclusive = cluster, say, exclusive
        self.listed = WorkerList()
        self.threads: dict[str, int] = {}
        self.slots = 0
        self._avoided: set[str] = set()
        self._tasks: Counter[str] = Counter()
        self._free: deque[str] = deque()
        self._waiting = False

    def refresh(self) -> bool:
        """Take in the latest list of workers, and return whether there was a new one."""
        if (listed := self._cluster.workers()) is self.listed:
            return False
        self.listed = listed
        self._avoided &= listed.threads.keys()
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

    def avoid(self, worker: str, cause: str) -> None:
        """Name a worker that cannot solve, and give it no more work. Raises if no other is left, and none can join."""
        if worker in self._avoided:
            return
        self._avoided.add(worker)
        if self._cluster.is_local and self._avoided >= self.listed.threads.keys():
            raise MarginbenchError(f"no worker can start a solve: {cause}")
        if len(self._avoided) <= _MOST_NAMED:
            self._say(f"worker {worker} cannot start a solve, so the others are tried: {cause}")
        self._recount()

    def avoid_none(self) -> None:
        self._avoided.clear()
        self._recount()

    def _recount(self, first: str | None = None) -> None:
        unusable = self.listed.silent | self._avoided
        self.threads = {worker: count for worker, count in self.listed.threads.items() if worker not in unusable}
        self._tasks = +self._tasks
        if self._exclusive:
            hosts = {get_address_host(worker): worker for worker in sorted(self.threads, key=lambda w: w == first)}
            busy = set(map(get_address_host, self._tasks))
            self.slots, self._free = len(hosts), deque(worker for host, worker in hosts.items() if host not in busy)
        else:
            # Each worker's first thread, then each one's second, so that a few tasks spread over all workers.
            turns = [(turn, worker) for worker, n in self.threads.items() for turn in range(self._tasks[worker], n)]
            self.slots, self._free = sum(self.threads.values()), deque(worker for _, worker in sorted(turns))
