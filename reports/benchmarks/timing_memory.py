"""Gives a page fault the same cost in every process of the timing benchmark. Linux only.

A virtual machine may hand free memory back to its host within seconds, and the next process to touch it then pays for
fetching it. That cost depends on what ran just before, and would hide any difference between the ways of timing.
"""

import ctypes
import mmap
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_PR_SET_THP_DISABLE = 41  # from prctl.h
_BLOCK_BYTES = 2**18  # the system hands back only free blocks of 2 MB or more
_PROBE_MB = 200
IDLE_SECONDS = 5


def touch_seconds_per_mb() -> tuple[float, float]:
    """The CPU time to fill new memory after the machine has been idle, and again straight after freeing it."""

    def once() -> float:
        start = time.process_time()
        np.ones(_PROBE_MB * 10**6, dtype=np.uint8)
        return (time.process_time() - start) / _PROBE_MB

    time.sleep(IDLE_SECONDS)
    return once(), once()


@contextmanager
def steady_page_faults(megabytes: int) -> Iterator[None]:
    """Keep that much memory free, in blocks too small to hand back, for this process and those that it starts.

    Huge pages are turned off, since they cannot come from such blocks.
    """
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    with mmap.mmap(-1, megabytes * 2**20, flags=mmap.MAP_PRIVATE) as memory:
        np.frombuffer(memory, dtype=np.uint8)[:: mmap.PAGESIZE] = 1
        for start in range(0, len(memory), _BLOCK_BYTES):  # the first page of each block stays in use
            memory.madvise(mmap.MADV_DONTNEED, start + mmap.PAGESIZE, _BLOCK_BYTES - mmap.PAGESIZE)
        try:
            yield
        finally:
            prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (0, 0, 0, 0)))
