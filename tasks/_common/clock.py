"""The clock that times a step of a fold-solve."""

import sys
import time

from marginbench.tasks._common.jit import compile_seconds

if sys.platform != "win32":
    import resource


def cpu_seconds() -> float:
    """The CPU time of this process and of the programs that it has run to their end, without Numba's compiling.

    No warm-up reaches every compiled loop, so compiling is taken off the clock wherever it happens.
    """
    seconds = time.process_time() - compile_seconds()
    if sys.platform != "win32":
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds += ended.ru_utime + ended.ru_stime
    return seconds
