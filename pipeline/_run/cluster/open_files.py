"""Raising the driver's limit on open files, which starts at 256 on macOS and often at 1,024 on Linux."""

import sys
from contextlib import suppress

import psutil

from marginbench.tasks._common.errors import InputError

_FOR_THE_REST = 40  # the scheduler's own, the ledger, MLflow's process and the files being written
_HEADROOM = 2  # more are open for a moment while workers start or are replaced


def make_room(workers: int, *, each: int) -> None:
    """Raise the soft limit to fit ``each`` more descriptors for every worker. It is never lowered."""
    if sys.platform == "win32":  # where sockets and pipes have no such limit
        return
    import resource

    others = psutil.Process().num_fds() + _FOR_THE_REST
    needed = others + workers * each
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, hard = (sys.maxsize if limit == resource.RLIM_INFINITY else limit for limit in limits)
    if soft < (wanted := min(_HEADROOM * needed, hard)):
        with suppress(ValueError, OSError):  # macOS has a ceiling of its own, below a hard limit that is infinite
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, limits[1]))
            soft = wanted
    if soft < needed:
        raise InputError(
            f"cluster.workers={workers} needs about {needed:,} open files, and the system allows {soft:,}. Have the "
            f"limit (ulimit -n) raised, or set cluster.workers to at most {max(soft - others, 0) // each}"
        )
