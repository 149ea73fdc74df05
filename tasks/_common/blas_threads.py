"""Keeping NumPy's and SciPy's threads from competing during a fit.

Their wheels each bring a BLAS with a thread for every core. Those threads spin for a while after a call, so code that
alternates between the two libraries runs several times slower than on one thread. SciPy's keeps its threads, since it
does the large factorisations. Where both libraries share one BLAS, as in conda, nothing changes.
"""

import threading
from contextlib import ContextDecorator
from functools import cache
from pathlib import Path

from threadpoolctl import LibController, ThreadpoolController


@cache
def _numpys_blas() -> list[LibController]:
    pools = ThreadpoolController().select(user_api="blas").lib_controllers
    # The folder is numpy.libs, or on macOS numpy/.dylibs.
    return [pool for pool in pools if {"numpy.libs", "numpy"} & set(Path(pool.filepath).parts[-3:-1])]


class _NumPyOnOneThread(ContextDecorator):
    """The limit is the whole process's, so of several fits at once the first sets it and the last lifts it."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._before: list[tuple[LibController, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = [(pool, pool.num_threads) for pool in _numpys_blas()]
                for pool, _ in self._before:
                    pool.set_num_threads(1)
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for pool, threads in self._before:
                    pool.set_num_threads(threads)


numpy_on_one_thread = _NumPyOnOneThread()
