"""The state of the allocator, the thread pools and the garbage collector in which every solve is timed.

Each is set again before every solve, since the code of an earlier one may have changed it. If a change here moves
times, raise ``TIMING_METHOD`` in ``software.py``.
"""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import joblib
import numba
from threadpoolctl import ThreadpoolController

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_GLIBC = _LIBC if hasattr(_LIBC, "malloc_trim") else None
# glibc maps a large block afresh for each request, and each page then costs a fault. It raises the size that counts as
# large whenever such a block is freed, so a solve's time would depend on what was freed before it. These are the values
# at which that adaptation ends, by their numbers in malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_ALLOCATOR_SETTINGS = {_M_MMAP_THRESHOLD: 32 * 2**20, _M_TRIM_THRESHOLD: 64 * 2**20}
_MADV_NOHUGEPAGE = 15  # from mman.h
_GC_THRESHOLDS = gc.get_threshold()


class Conditions:
    """Keeps this process's libraries in the same state for each solve."""

    def __init__(self) -> None:
        self._pools = ThreadpoolController()
        self._modules = 0

    def note_imports(self) -> None:
        """Take account of any newly loaded libraries. Call it between solves."""
        if len(sys.modules) == self._modules:
            return
        self._pools, self._modules = ThreadpoolController(), len(sys.modules)
        # A full garbage collection over the libraries' objects takes a large part of a second, inside whichever solve
        # it hits. Frozen objects are never scanned again.
        gc.collect()
        gc.freeze()

    @property
    def threads(self) -> int:
        """The most threads that a numerical library could use now."""
        return max((pool.num_threads or 1 for pool in self._pools.lib_controllers), default=1)

    @contextmanager
    def pinned(self) -> Iterator[None]:
        """One thread, the allocator's fixed thresholds, and the garbage collector as a new process has it."""
        if _GLIBC:
            for parameter, value in _ALLOCATOR_SETTINGS.items():
                _GLIBC.mallopt(parameter, value)
        gc.enable()
        gc.set_threshold(*_GC_THRESHOLDS)
        # With `n_jobs`, joblib would start processes that outlive the fit, and whose CPU time no clock here counts.
        for name in ("loky", "multiprocessing", "threading"):
            joblib.register_parallel_backend(name, _OneJobBackend)
        numba_threads, numba.config.NUMBA_NUM_THREADS = numba.config.NUMBA_NUM_THREADS, 1  # type: ignore[attr-defined]
        try:
            with self._pools.limit(limits=1), joblib.parallel_config(backend="sequential"):
                yield
        finally:
            numba.config.NUMBA_NUM_THREADS = numba_threads  # type: ignore[attr-defined]


class _OneJobBackend(joblib.ParallelBackendBase):
    """Stands in for joblib's parallel back ends, so that code which names one also runs in this thread."""

    supports_inner_max_num_threads = supports_sharedmem = supports_retrieve_callback = uses_threads = True

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        return 1


def release_memory(*, only_recent: bool = False) -> None:
    """Collect garbage, and hand freed memory back to the system.

    The next step then neither pays for the garbage of an earlier one, nor hides its own memory in what that one freed.
    ``only_recent`` skips the oldest objects, which is quicker, and enough soon after a full collection.
    """
    gc.collect(1 if only_recent else 2)
    if _GLIBC:
        _GLIBC.malloc_trim(0)
        _forget_huge_pages(_GLIBC)


def _forget_huge_pages(glibc: ctypes.CDLL) -> None:
    """Withdraw the requests for huge pages that earlier arrays made for the heap.

    NumPy asks for them for each large array, and the request outlasts the array. Small arrays that later take its place
    would then cost fewer page faults than in a new process.
    """
    if (start := _heap_start()) is not None:
        glibc.sbrk.restype = ctypes.c_size_t
        length = glibc.sbrk(ctypes.c_ssize_t(0)) - start
        glibc.madvise(ctypes.c_size_t(start), ctypes.c_size_t(length), _MADV_NOHUGEPAGE)


@cache
def _heap_start() -> int | None:
    """The heap's first address. None unless the system gives huge pages only on request, as no request matters then."""
    with suppress(OSError):
        if "[madvise]" in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text():
            lines = Path("/proc/self/maps").read_bytes().splitlines()
            return next((int(line.partition(b"-")[0], 16) for line in lines if line.endswith(b"[heap]")), None)
    return None
