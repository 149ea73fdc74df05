"""The datasets and Python files that workers have asked for, and the order in which they are sent."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from marginbench._run.cluster.task import Delivery

# The scheduler holds a copy for each delivery under way. One delivery may be larger than this, and then travels alone.
_MOST_BYTES = 200 * 10**6


@dataclass(frozen=True, kw_only=True)
class _Request:
    delivery: Delivery
    size: int


class Deliveries:
    """Each worker waits for at most one delivery. Until it has arrived, the worker should get no solves."""

    def __init__(self, payloads: Mapping[str, bytes]) -> None:
        self._payloads = payloads
        self._waiting: dict[str, _Request] = {}
        self._under_way: dict[str, _Request] = {}
        self._bytes = 0
        self._arrived: dict[tuple[str, str], float] = {}

    def awaited_by(self, worker: str) -> bool:
        return worker in self._waiting or worker in self._under_way

    def request(self, worker: str, missing: Sequence[str], needed: Sequence[str], since: float) -> None:
        """Note that a batch which was sent at the time ``since`` found these of its ``needed`` payloads missing."""
        # A payload that reached the worker after the batch was sent is no longer missing.
        names = [name for name in missing if self._arrived.get((worker, name), -math.inf) < since]
        if names and not self.awaited_by(worker):
            payloads = {name: self._payloads[name] for name in names}
            size = sum(map(len, payloads.values()))
            self._waiting[worker] = _Request(delivery=Delivery(payloads=payloads, needed=needed), size=size)

    def begin(self, worker: str) -> Delivery | None:
        """The worker's delivery, if it has one that may be sent now."""
        request = self._waiting.get(worker)
        if request is None or (self._under_way and self._bytes + request.size > _MOST_BYTES):
            return None
        self._under_way[worker] = self._waiting.pop(worker)
        self._bytes += request.size
        return request.delivery

    def end(self, worker: str) -> None:
        """Its delivery is over. If that failed, the worker will ask again."""
        request = self._under_way.pop(worker)
        self._bytes -= request.size
        self._arrived.update({(worker, name): time.monotonic() for name in request.delivery.payloads})
