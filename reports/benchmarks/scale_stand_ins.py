"""One process with many Dask workers whose solves only sleep: ``python scale_stand_ins.py ADDRESS WORKERS FILE``.

The workers and their tasks are real. FILE has a pickled attempt, which every solve returns after its ``wall_seconds``.
When its input closes, it prints the number of solves, and when the first began and the last ended.
"""

import asyncio
import json
import os
import pickle
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import dask
from distributed import Worker

from marginbench._run.cluster import task
from marginbench.tasks._worker.supervisor import Attempt, Workload


class SleepingChild:
    """Takes the place of the process in which solves run."""

    alive = True
    seconds: float
    answer: bytes
    starts: list[float] = []  # noqa: RUF012 - shared by all

    def __init__(self, code: bytes | None) -> None:
        self.code = code

    def run(self, work: Workload, index: int, seconds: float, memory: int, cancelled: Callable[[], bool]) -> Attempt:
        self.starts.append(time.time())
        time.sleep(self.seconds)
        return replace(pickle.loads(self.answer), key=work.keys[index])

    def kill(self) -> None:
        pass


async def serve(address: str, count: int) -> None:
    # Hundreds of workers on two cores would spend them on watching themselves.
    quiet = {
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "5s",
        "distributed.admin.system-monitor.interval": "30s",
        "distributed.admin.system-monitor.gil.enabled": False,
        "distributed.worker.memory.monitor-interval": "30s",
    }
    with dask.config.set(quiet):
        for _ in range(count):
            await Worker(address, nthreads=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", memory_limit=0)
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    starts = SleepingChild.starts
    print(json.dumps([len(starts), min(starts), max(starts) + SleepingChild.seconds]), flush=True)
    os._exit(0)


if __name__ == "__main__":
    address, count, attempt_file = sys.argv[1:]
    SleepingChild.answer = Path(attempt_file).read_bytes()
    SleepingChild.seconds = pickle.loads(SleepingChild.answer).answer.wall_seconds
    task.Child = SleepingChild
    asyncio.run(serve(address, int(count)))
