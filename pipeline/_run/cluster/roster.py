"""Which of a cluster's workers may be given work, and which of their threads are free."""

import random
from collections import Counter, deque
from collections.abc import Callable, Iterable

from distributed.comm import get_address_host

from marginbench._run.cluster.connection import Cluster
from marginbench._run.cluster.heartbeats import Census

_MOST_NAMED = 10  # workers that cannot start a solve; on a large cluster, all may fail in the same way


class Roster:
    """``threads`` has the usable workers: not the silent or paused, nor those with another release, nor the unfit.

    With ``exclusive``, each host has only one task at a time.
    """

    def __init__(self, cluster: Cluster, say: Callable[[str], None], *, exclusive: bool) -> None:
        self._cluster, self._say, self._exclusive = cluster, say, exclusive
        self.census = Census()
        self.threads: dict[str, int] = {}
        self.slots = 0
        self._other_release: set[str] = set()
        self._unfit: set[str] = set()
        self._named = 0
        self._tasks: Counter[str] = Counter()
        self._free: deque[str] = deque()
        self._waiting = False

    @property
    def avoids_some(self) -> bool:
        return len(self.threads) < len(self.census.threads)

    def refresh(self) -> bool:
        """Take in the latest census, and return whether there was a new one."""
        if (census := self._cluster.census()) is self.census:
            return False
        self.census = census
        self._other_release &= census.threads.keys()
        self._unfit &= census.threads.keys()
        self._recount()
        if not self.threads and not self._waiting:
            none = "No usable workers" if census.threads else "No workers"
            self._say(f"{none} at present. Waiting for some to join; Ctrl-C stops the sweep and keeps its results.")
        self._waiting = not self.threads
        return True

    def free_worker(self) -> str | None:
        """A worker with a free thread, which counts as taken until it is given to ``release``."""
        if not self._free:
            return None
        self._tasks[worker := self._free.popleft()] += 1
        return worker

    def idle_workers(self, most: int) -> list[str]:
        """Some of the workers with a free thread, drawn afresh each time, since any may be busy with other work."""
        return random.Random().sample(self._free, min(most, len(self._free)))

    def release(self, worker: str) -> None:
        """Its thread is the next to be given work, so that solves which it handed back find their kernels cached."""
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
        others = bool(self.threads.keys() - {worker})
        if others:
            self._unfit.add(worker)
            self._named += 1
            if self._named <= _MOST_NAMED:
                self._say(f"worker {worker} cannot start a solve, so the others are tried: {message}")
            elif self._named == _MOST_NAMED + 1:
                self._say("Further workers that cannot start a solve are not named.")
        else:
            self._unfit.clear()
        self._recount()
        return others

    def _recount(self, first: str | None = None) -> None:
        census = self.census
        avoided = census.silent | census.not_running | self._other_release | self._unfit
        self.threads = {address: count for address, count in census.threads.items() if address not in avoided}
        self._tasks = +self._tasks
        if self._exclusive:
            by_host = _by_host(sorted(self.threads, key=lambda address: address == first))
            busy = _by_host(self._tasks)
            self.slots, self._free = len(by_host), deque(own for host, own in by_host.items() if host not in busy)
        else:
            # Each worker's first thread, then each one's second, so that a few tasks spread over all workers.
            turns = [(turn, own) for own, count in self.threads.items() for turn in range(self._tasks[own], count)]
            self.slots, self._free = sum(self.threads.values()), deque(address for _, address in sorted(turns))


def _by_host(workers: Iterable[str]) -> dict[str, str]:
    """The last of these workers on each host."""
    return {get_address_host(address): address for address in workers}
