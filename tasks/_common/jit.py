"""Compiling hot loops with Numba, and running them on several cores."""

import logging
import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, partial
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from marginbench.tasks._common import allowance
from marginbench.tasks._common.garbage import collecting_seldom
from marginbench.tasks._common.jit_cache import SharedCache
from marginbench.tasks._common.wording import COMPILING

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
PartT = TypeVar("PartT")

# Below about this many arithmetic operations, starting threads costs more than it saves. The value is empirical.
_THREADED_WORK = 5e6


class _CompileClock(event.Listener):
    """Adds up the CPU time under Numba's compiler lock. The lock is re-entrant, so only the outermost counts."""

    seconds = 0.0
    _depth = 0
    _start = 0.0

    def on_start(self, _: object) -> None:
        if not self._depth:
            self._start = time.process_time()
        self._depth += 1

    def on_end(self, _: object) -> None:
        self._depth -= 1
        if not self._depth:
            self.seconds += time.process_time() - self._start


_CLOCK = _CompileClock()
event.register("numba:compiler_lock", _CLOCK)


def compile_seconds() -> float:
    """The CPU time that this process has spent compiling, or loading compiled code."""
    return _CLOCK.seconds


def jit(function: FunctionT) -> FunctionT:
    """Compile ``function`` at its first call, and keep the code on disk for later processes.

    The compiled code releases the GIL, divides by zero as NumPy does, and may fuse a product with a sum but not
    reorder sums.

    Numba compiles again only when the function's own file changes. So call only compiled functions of the same file
    or of ``loop_helpers.py``, and keep the constants that you may want to tune in the same file too.
    """
    return _compiled(function, {"contract"})


def jit_reordering(function: FunctionT) -> FunctionT:
    """Like ``jit``, but sums may be reordered, which lets a loop that adds up many terms use SIMD.

    The order is fixed when the function is compiled, so every run on one machine rounds alike.
    """
    return _compiled(function, {"contract", "reassoc"})


def _compiled(function: FunctionT, liberties: set[str]) -> FunctionT:
    options: Any = {"nogil": True, "error_model": "numpy", "fastmath": liberties, "no_cfunc_wrapper": True}
    compiled = numba.njit(**options)(function)
    # If no folder is writable, or this Numba is not the one we know, each process compiles for itself.
    with suppress(RuntimeError, AttributeError):
        compiled.compile = partial(_compile, compiled, compiled.compile)
        compiled._cache = SharedCache(function)
    return cast(FunctionT, compiled)


def _compile(compiled: Any, load_or_compile: Callable[[object], object], signature: object) -> object:
    """Stands in for a compiled function's ``compile``, which Numba calls when it meets a new signature."""
    is_nested, disk = global_compiler_lock.is_locked(), compiled._cache
    with global_compiler_lock, collecting_seldom():
        is_shared = isinstance(disk, SharedCache)
        is_new = not (is_shared and disk.has(signature, compiled.targetctx))
        with nullcontext() if is_nested else _observer(is_new), disk.lock() if is_shared and is_new else nullcontext():
            return load_or_compile(signature)


@cache  # so that it is said once
def _logged(is_new: bool) -> AbstractContextManager[None]:
    """A warning reaches standard error unless logging is set up, so this is one only where a person is waiting."""
    if is_new:
        is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        logging.getLogger("marginbench").log(logging.WARNING if is_watched else logging.INFO, COMPILING)
    return nullcontext()


_observer: Callable[[bool], AbstractContextManager[None]] = _logged


def observe_compiling(observer: Callable[[bool], AbstractContextManager[None]]) -> None:
    """Have each loop loaded or compiled within ``observer(is_new)``, in place of the line in the log."""
    global _observer
    _observer = observer


def _threads(parts: int, work: float | np.integer) -> int:
    if work < _THREADED_WORK:
        return 1
    threads = min(numba.config.NUMBA_NUM_THREADS, parts)  # type: ignore[attr-defined]
    if "NUMBA_NUM_THREADS" not in os.environ:  # Numba's default overlooks a container's quota
        threads = min(threads, allowance.granted_cores())
    return max(threads, 1)


def in_threads(function: Callable[[PartT], object], parts: Sequence[PartT], *, work: float | np.integer) -> None:
    """Call ``function`` on each part, on up to ``NUMBA_NUM_THREADS`` threads if the work is large enough.

    ``work`` is the total number of arithmetic operations. These are plain threads because, unlike Numba's own pool,
    they are safe after a fork and when several fits run at once.
    """
    if (threads := _threads(len(parts), work)) == 1:
        for part in parts:
            function(part)
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(function, parts))
