"""Keeping NumPy's and SciPy's threads from competing during a fit.

Their wheels each bring a BLAS with a thread for every core. Those threads spin for a while after a call, so code that
alternates between the two libraries runs several times slower than on one thread. SciPy's keeps its threads, since it
does the large factorisations. Where both libraries share one BLAS, as in conda, nothing changes.
"""

import threading
from contextlib import ContextDecorator, ExitStack
from functools import cache
from pathlib import Path

from threadpoolctl import ThreadpoolController


@cache
def _numpys_blas() -> ThreadpoolController:
    pools = ThreadpoolController().select(user_api="blas")
    paths = [pool["filepath"] for pool in pools.info()]
    # The folder is numpy.libs, or on macOS numpy/.dylibs.
    return pools.select(filepath=[path for path in paths if {"numpy.libs", "numpy"} & set(Path(path).parts[-3:-1])])


class _NumPyOnOneThread(ContextDecorator):
    """The limit is the whole process's, so of several fits at once the first sets it and the last lifts it."""

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit.enter_context(_numpys_blas().limit(limits=1))
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


numpy_on_one_thread = _NumPyOnOneThread()
