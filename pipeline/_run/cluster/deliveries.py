"""The datasets and Python files that workers have asked for, and the order in which they are sent."""

import math
import time
from collections.abc import Mapping, Sequence

from marginbench._run.cluster.task import Delivery

# The scheduler holds a copy for each delivery under way. One delivery may be larger than this, and then travels alone.
_MOST_BYTES = 200 * 10**6


class Deliveries:
    """The delivery that each worker waits for. Until it has arrived, the worker should get no solves."""

    def __init__(self, payloads: Mapping[str, bytes]) -> None:
        self._payloads = payloads
        self.awaited: dict[str, Delivery] = {}
        self._bytes_under_way: dict[str, int] = {}
        self._arrived: dict[tuple[str, str], float] = {}

    def request(self, worker: str, missing: Sequence[str], needed: Sequence[str], since: float) -> None:
        """Note that a batch which was sent at the time ``since`` found these of its ``needed`` payloads missing."""
        # A payload that reached the worker after the batch was sent is no longer missing.
        if names := [name for name in missing if self._arrived.get((worker, name), -math.inf) < since]:
            self.awaited.setdefault(worker, Delivery(payloads={n: self._payloads[n] for n in names}, needed=needed))

    def begin(self, worker: str) -> bool:
        """Count the worker's delivery as under way, if it may be sent now."""
        size, under_way = sum(map(len, self.awaited[worker].payloads.values())), self._bytes_under_way
        if worker in under_way or (under_way and sum(under_way.values()) + size > _MOST_BYTES):
            return False
        under_way[worker] = size
        return True

    def end(self, worker: str) -> None:
        """Note that its delivery is over. If that failed, the worker will ask again."""
        del self._bytes_under_way[worker]
        self._arrived.update({(worker, name): time.monotonic() for name in self.awaited.pop(worker).payloads})
